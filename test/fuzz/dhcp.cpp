// Any DHCP messages from guests and from the uplink: a guest is offered no address but its own, and
// whatever a server has said, a good one can still give netsvc a lease.
#include "test/fuzz/gateway.hpp"

namespace cairn::fuzz {
namespace {

class Script : GatewayScript {
public:
    using GatewayScript::GatewayScript;

    void play() {
        set_uplink({}, 0, 0);
        for (boot(); !is_over();) {
            listen();
            switch (below(5)) {
            case 0: disturb(); break;
            case 1: ask(Side{below(outside)}); break;
            default: answer(); break;
            }
        }

        leap(366 * 86400);
        require(!held().address, "every lease ends");
        set_link(false);
        set_link(true);
        for (Dhcp::Type type : {Dhcp::offer, Dhcp::ack}) {
            listen();
            send(outside, from_dhcp_server(dhcp_answer(asked_, type, 1000).bytes()));
        }
        require(held() == Prefix{{own}, 24}, "a good server's lease is taken");
    }

private:
    Prefix held() const { return control.networks[0].address; }

    u32 any_number() {
        return one_of({0U, 1U, 3U, 100U, own, router, lan_gateway, address_of[web], address_of[db],
                       0xffff'ff00, 0xe000'0001, ~0U});
    }

    Buffer vary(Dhcp message) {
        for (u32 count = 0; count < 8 && one_in(3); ++count) {
            u8 code = one_of<u8>({1, 3, 6, 50, 51, 52, 54, 58, 59, 61, byte()});
            if (one_in(4))
                message.options.erase(code);
            else
                message.options[code] = one_in(4) ? Buffer(byte(), byte()) : number(any_number());
        }
        Buffer bytes = message.bytes();
        spoil(bytes, one_in(4) ? 0 : 230);
        return bytes;
    }

    void ask(Side port) {
        Dhcp message{.flags = u16(byte() << 8),
                     .client = one_of({0U, address_of[port], any_number()}),
                     .mac = mac_of(one_in(8) ? db : port),
                     .options = {{53, {u8(below(10))}}}};
        if (one_in(2))
            message.options[50] = number(address_of[below(outside)]);
        send(port, to_dhcp_server(vary(message)));
        require(arrived[port].size() <= 1, "a request has one answer at most");
        for (Packet& packet : take(port)) {
            require(packet.is_right() && packet.ip().total_size <= 576, "any client can read it");
            Dhcp answer = Dhcp::of(packet);
            require(answer.mac == mac_of(port) &&
                        (!answer.yours || answer.yours == address_of[port]),
                    "a guest is offered its own address only");
        }
        require(is_quiet(), "nobody else hears of a guest's request");
    }

    void answer() {
        u8 expected = asked_.type() == Dhcp::discover ? Dhcp::offer : Dhcp::ack;
        Dhcp message = dhcp_answer(asked_, one_in(6) ? u8(below(10)) : expected,
                                   one_in(2) ? any_number() : 8, one_in(4) ? any_number() : own);
        Packet packet = datagram({one_in(8) ? any_number() : router, 67},
                                 {one_in(4) ? any_number() : ~0U, 68}, vary(message));
        if (one_in(2))
            packet.ethernet().destination = Mac::broadcast();
        send(outside, packet);
    }

    void listen() {
        for (Packet& packet : take(outside)) {
            if (packet.is_arp())
                continue;
            require(packet.is_right() && packet.ip().protocol == udp && packet.source().port == 68,
                    "the client says nothing but DHCP");
            asked_ = Dhcp::of(packet);
        }
        require(is_quiet(), "no guest hears of the uplink's DHCP");
        u32 first_byte = held().address.value >> 24;
        require(!held().address || (first_byte != 0 && first_byte != 127 && first_byte < 224 &&
                                    held().length >= 1 && held().length <= 32),
                "the uplink's address is a host's");
    }

    Dhcp asked_;
};

const Target target("dhcp", play<Script>, noise<150, 600>);

}  // namespace
}  // namespace cairn::fuzz
