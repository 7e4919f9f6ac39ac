// Any queries and answers: they pass unchanged, between the name server and the guest that asked,
// and netsvc's own answers are no longer than the query.
#include "test/fuzz/gateway.hpp"

namespace cairn::fuzz {
namespace {

class Script : GatewayScript {
public:
    using GatewayScript::GatewayScript;

    void play() {
        set_uplink({{own}, 24}, router, has_server_ ? name_server : 0);
        for (boot(); !is_over();) {
            switch (below(8)) {
            case 0: leap(below(12)); break;
            case 1: boot(); break;
            case 2:
            case 3:
            case 4: ask(one_of({web, db, jumbo, firewall})); break;
            default: answer(); break;
            }
            require(is_quiet(), "nobody else hears of it");
        }
        leap(11);
        require(flows(web) + flows(db) + flows(jumbo) + flows(firewall) == 0, "queries end");
    }

private:
    struct Query {
        Side port;
        End from, resolver, mapped;
        bool is_answered;
    };

    Buffer any_message(bool is_answer) {
        Buffer message = dns_message(byte(), is_answer);
        for (u32 labels = one_in(4) ? below(6) : 0; labels != 0; --labels) {
            u8 size = u8(below(66));
            message.insert(message.begin() + 12, size + 1, size);
        }
        spoil(message, 0);
        return message;
    }

    void ask(Side port) {
        End from{address_of[port], one_of<u16>({40000, 40001, 53})};
        End resolver{start.networks[start.ports[port].network].subnet.address.value, 53};
        Buffer query = any_message(false);
        u64 drops_before = all_drops();
        send(port, datagram(from, resolver, query));
        require(!arrived[outside].empty() || all_drops() != drops_before,
                "it leaves or is counted");

        for (Packet& packet : take(outside)) {
            require(packet.is_right() && packet.destination() == End{name_server, 53} &&
                        packet.data() == query && query.size() >= 12 && !(query[2] & 0x80),
                    "only queries leave, unchanged and to the name server");
            queries_.push_back({port, from, resolver, packet.source(), false});
        }
        for (Packet& packet : take(port)) {
            Buffer failure = packet.data();
            require(!has_server_ && packet.is_right() && packet.source() == resolver &&
                        packet.destination() == from,
                    "netsvc answers by itself only without a name server");
            require(failure.size() >= 12 && failure.size() <= query.size() &&
                        failure[1] == query[1] && failure[2] & 0x80 && failure[3] & 0xf &&
                        std::equal(failure.begin() + 12, failure.end(), query.begin() + 12),
                    "its answer is an error that repeats at most the question");
        }
    }

    void answer() {
        End to = queries_.empty() ? End{own, 1024} : queries_[below(u32(queries_.size()))].mapped;
        End from = one_in(8) ? one_of<End>({{far, 53}, {name_server, 54}}) : End{name_server, 53};
        Buffer message = any_message(true);
        send(outside, datagram(from, to, message));
        for (Side port : {web, db, jumbo, firewall}) {
            for (Packet& packet : take(port)) {
                auto query = std::ranges::find_if(queries_, [&](const Query& it) {
                    return !it.is_answered && it.port == port && it.mapped == to &&
                           it.from == packet.destination() && it.resolver == packet.source();
                });
                require(query != queries_.end(),
                        "a query has one answer, for the guest that asked");
                require(from == End{name_server, 53} && packet.is_right() &&
                            packet.data() == message,
                        "an answer is the name server's, unchanged");
                query->is_answered = true;
            }
        }
    }

    bool has_server_ = !one_in(3);
    std::vector<Query> queries_;
};

const Target target("dns", play<Script>, noise<150, 600>);

}  // namespace
}  // namespace cairn::fuzz
