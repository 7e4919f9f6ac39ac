// Sorts what the switch hands in: netsvc's own traffic is answered, and the rest goes through NAT
// or to the guests' sockets.
#include "services/netsvc/gateway/dhcp_server.hpp"
#include "services/netsvc/gateway/translator.hpp"
#include <cairn/abi.hpp>
#include <new>

namespace cairn::netsvc {
namespace {

using net::IcmpHeader, net::Ipv4Header, net::Offloads, net::UdpHeader;
namespace protocol = net::protocol;

struct Lasting {
    Stack::Leases leases;
    FlowTable::Memory flows;
};
static_assert(sizeof(Lasting) <= Gateway::lasting_size);

class Router final : public Gateway {
public:
    Router(const GatewayContext& context, Lasting& lasting, StartSockets* start_sockets, u64 now)
        : site_(context), secret_(context.start.seed), stack_(site_, secret_, lasting.leases, now),
          nat_(site_, secret_, ports_, lasting.flows, now),
          host_(context.start.socket_client_count == 0
                    ? nullptr
                    : Host::start({site_, secret_, stack_, ports_, nat_, identifications_, waiting_,
                                   *start_sockets},
                                  now)) {
        deadline = never;
        schedule(now);
    }

    Fate from_port(u32 port, Frame& frame, u64 now) override {
        return receive({site_, frame, Place::port(port), now, false});
    }

    Fate from_outside(u32 network, Frame& frame, u64 now) override {
        return receive({site_, frame, Place::outside(network), now, false});
    }

    void set_link(u32 network, bool is_up, Mac mac, u64 now) override {
        stack_.set_link(Place::outside(network), is_up, mac, now);
        if (has_host(Place::outside(network)))
            host_->set_link(Place::outside(network), is_up, now);
    }

    u64 serve_sockets(u64 now, u64 signals) override { return host_->serve(now, signals); }

    void run_timers(u64 now) override {
        if (now < deadline)
            return;
        stack_.tick(now);
        if (host_)
            host_->tick(now);
        nat_.sweep(now);
        waiting_.expire(now);
        serve_waiting(now);
        egress_.ask_again(now);

        // Ticks keep their pace, but those that were missed are not made up for.
        u64 due = std::exchange(deadline, never);
        schedule(now - due < tick() ? due : now);
    }

private:
    bool has_host(Place place) const { return host_ && host_->is_at(place); }

    u64 tick() const { return site_.seconds(1) / Stack::ticks_per_second; }

    void schedule(u64 now) {
        if (site_.party_count > site_.guest_count || !waiting_.is_empty())
            deadline = std::min(deadline, now + tick());
    }

    Fate receive(const Packet& packet) {
        Fate fate = take(packet);
        if (!waiting_.is_empty()) [[unlikely]] {
            serve_waiting(packet.now);
            schedule(packet.now);
        }
        return fate;
    }

    Fate take(const Packet& packet) {
        u16 type = packet.frame.ethernet().type;
        if (type == net::ether_type::ipv4) [[likely]]
            return sort(packet);
        return type == net::ether_type::arp ? take_arp(packet) : host_->take_ipv6(packet);
    }

    [[gnu::noinline]] void serve_waiting(u64 now) {
        waiting_.serve([&](Place from, Frame& frame, bool is_overdue) {
            take({site_, frame, from, now, is_overdue});
        });
    }

    [[gnu::noinline]] Fate take_arp(const Packet& packet) {
        const auto& arp = packet.frame.at<net::ArpPacket>(ip_start);
        if (!packet.from.is_outside() && arp.target != site_.address_at(packet.from))
            return Fate::done;
        if (arp.sender_mac.is_group() || packet.frame.ethernet().source.is_group())
            return packet.drop(Drop::malformed);
        stack_.take(packet.from, {packet.frame.head, ip_start + sizeof(arp)});
        if (packet.from.is_outside())
            egress_.note_neighbour(packet.from, arp.sender, packet.now);
        if (has_host(packet.from))
            host_->note_neighbour();
        return Fate::done;
    }

    [[gnu::noinline]] Fate sort(const Packet& packet) {
        Ipv4Header& ip = packet.ip();
        const net::EthernetHeader& ethernet = packet.frame.ethernet();
        bool is_for_all = ethernet.destination.is_group();
        if (is_for_all && !is_dhcp(packet)) [[unlikely]]
            return Fate::done;  // It is the other receivers' business.

        // Source routes would get around the checks on destinations.
        if (ip.version_and_size != plain_ipv4) [[unlikely]]
            return packet.drop(Drop::unsupported);

        // A sender that leaves segmentation to others need not sum a header that they replace.
        if (!has(packet.frame.work.offloads, Offloads::tcp4) && header_checksum(ip) != 0)
            [[unlikely]]
            return packet.drop(Drop::bad_checksum);
        if (ip.is_fragment()) [[unlikely]] {
            if (!packet.is_sound_fragment())
                return packet.drop(Drop::fragment);
            if (offset_of(ip) != 0)
                return translator_.follow_first_fragment(packet);
        } else if (ip.protocol == protocol::udp) {
            if (u32 size = after<UdpHeader>(ip).size; size != packet.data_size()) [[unlikely]]
                return packet.drop(size > packet.data_size() ? Drop::truncated : Drop::malformed);
            if (is_dhcp(packet)) [[unlikely]]
                return take_dhcp(packet);
        }

        u32 own = site_.address_at(packet.from);
        if (!is_unicast(ip.source) || ip.source == own || ethernet.source.is_group()) [[unlikely]]
            return packet.drop(Drop::foreign_address);
        if (packet.from.is_outside() && (ip.destination != own || own == 0)) [[unlikely]]
            return packet.drop(Drop::no_destination);
        if (ip.protocol != protocol::tcp && ip.protocol != protocol::udp) [[unlikely]]
            return ip.protocol == protocol::icmp
                       ? take_icmp(packet)
                       : refusals_.refuse(packet, Drop::unsupported, icmp::no_protocol);
        if (!packet.from.is_outside() && ip.destination == own) [[unlikely]]
            return take_query(packet);
        if (has_host(packet.from) && ip.protocol == protocol::tcp && !ip.is_fragment() &&
            host_->take_if_connected(packet))
            return Fate::done;
        return translator_.translate(packet);
    }

    bool is_dhcp(const Packet& packet) const {
        Ipv4Header& ip = packet.ip();
        if (ip.protocol != protocol::udp || ip.is_fragment())
            return false;
        const auto& udp = packet.frame.at<UdpHeader>(ip_start + ip.size());
        if (packet.from.is_outside())
            return udp.destination == dhcp::client_port && udp.source == dhcp::server_port &&
                   site_.outsides[packet.from.number()].uses_dhcp;
        return udp.destination == dhcp::server_port && site_.network_of(packet.from).serves_dhcp &&
               (packet.frame.ethernet().destination.is_group() || ip.destination == ~0U ||
                ip.destination == site_.address_at(packet.from));
    }

    [[gnu::noinline]] Fate take_dhcp(const Packet& packet) {
        if (!copy_.copy_intact(packet.frame))
            return packet.drop(Drop::bad_checksum);
        auto taken = packet.from.is_outside()
                         ? take_dhcp_answer(packet)
                         : server_.serve(packet.from, copy_.from(data_start), packet.now);
        return taken ? Fate::done : packet.drop(taken.error());
    }

    /// lwIP would not tell what is wrong with one.
    Result<void, Drop> take_dhcp_answer(const Packet& packet) {
        dhcp::Parsed answer =
            TRY(dhcp::Parsed::parse(copy_.from(data_start), dhcp::Message::reply));
        if (answer.message.mac != site_.mac_at(packet.from) &&
            packet.frame.ethernet().destination.is_group())
            return {};
        if (!stack_.take_dhcp(packet.from, copy_.from(0), answer.server, packet.now))
            return Drop::no_flow;
        return {};
    }

    [[gnu::noinline]] Fate take_icmp(const Packet& packet) {
        Ipv4Header& ip = packet.ip();
        Place from = packet.from;
        u8 type = after<IcmpHeader>(ip).type;
        bool is_for_netsvc =
            ip.destination == site_.address_at(from) ||
            (site_.is_nat_port(from) && ip.destination == site_.address_at(site_.outside_of(from)));
        if (icmp::is_error(type))
            return translator_.translate_error(packet);
        if (type == icmp::echo && is_for_netsvc && is_unicast(ip.destination))
            return answer_echo(packet);
        if (type == (from.is_outside() ? icmp::echo_reply : icmp::echo))
            return translator_.translate_rarely(packet);
        return packet.drop(type == icmp::echo_reply ? Drop::no_flow : Drop::unsupported);
    }

    /// One in fragments is sent back piece by piece, like any other datagram that passes.
    Fate answer_echo(const Packet& packet) {
        if (is_broadcast(site_.prefix_at(packet.from), packet.ip().source))
            return packet.drop(Drop::foreign_address);
        if (!packet.ip().is_fragment()) {
            if (!copy_.copy_intact(packet.frame))
                return packet.drop(Drop::bad_checksum);
            stack_.take(packet.from, copy_.from(0));
            return Fate::done;
        }
        auto& echo = after<IcmpHeader>(packet.ip());
        Tuple back = tuple_of(packet.ip(), packet.from).reversed();
        Mac asker = packet.frame.ethernet().source;
        echo.checksum = net::Checksum::resume(echo.checksum).replace(icmp::echo << 8, 0).finished();
        echo.type = icmp::echo_reply;
        packet.ip().time_to_live = initial_time_to_live;
        return translator_.pass_first_fragment(packet, {back, &asker});
    }

    /// TCP or UDP from a guest to netsvc's address, where only DNS is served.
    [[gnu::noinline]] Fate take_query(const Packet& packet) {
        Tuple tuple = tuple_of(packet.ip(), packet.from);
        bool is_udp = tuple.protocol == protocol::udp;
        if (tuple.destination_port != dns::port || !site_.is_nat_port(packet.from))
            return refusals_.refuse(packet, Drop::no_destination, icmp::no_port);
        if (is_udp && !packet.is_dns(false))
            return packet.drop(Drop::malformed);
        if (nat_.server_for(packet.from))
            return translator_.translate_rarely(packet);
        if (!is_udp || packet.ip().is_fragment())
            return refusals_.refuse(packet, Drop::no_destination, icmp::no_port);

        if (!copy_.copy_intact(packet.frame))
            return packet.drop(Drop::bad_checksum);
        packet.reply(draft_, tuple.reversed(),
                     dns::write_failure(copy_.from(data_start), draft_.room()));
        return packet.drop(Drop::no_destination);
    }

    Site site_;
    Secret secret_;
    Stack stack_;
    Ports ports_{site_};
    Identifications identifications_{site_, secret_};
    Nat nat_;
    WaitingRoom waiting_{site_};
    Host* const host_;
    Datagram copy_, draft_;  ///< The packet at hand, and the answer to it.
    dhcp::Server server_{site_, draft_};
    Refusals refusals_{site_, draft_};
    Egress egress_{site_, identifications_, stack_, waiting_, refusals_, copy_};
    Translator translator_{site_, nat_, host_, egress_, waiting_, refusals_, copy_};
};

}  // namespace

Gateway& start_gateway(const GatewayContext& context, u64 now, StartSockets* start_sockets) {
    alignas(Router) static u8 storage[sizeof(Router)];
    static Router* router;
    if (router)
        router->~Router();
    router = new (storage)
        Router(context, *reinterpret_cast<Lasting*>(context.lasting.data()), start_sockets, now);
    return *router;
}

}  // namespace cairn::netsvc
