#include "services/netsvc/gateway/fragments.hpp"
#include "services/netsvc/headers.hpp"
#include "services/netsvc/sockets/stack/space.hpp"

namespace cairn::netsvc {
namespace {

using net::IcmpHeader, net::Ipv4Header, net::Ipv6Header, net::TcpHeader, net::UdpHeader;
namespace protocol = net::protocol;

/// The arena lies at the start of its own memory.
Arena& make_arena(const NetStart::SocketClient& client) {
    std::span<u8> memory = client.arena.bytes();
    return *new (memory.data()) Arena(memory.subspan(sizeof(Arena)));
}

Heading heading_of(const Ipv4Header& ip) {
    return {Address::of(Ipv4{ip.source}),
            Address::of(Ipv4{ip.destination}),
            ip.protocol,
            {ip.time_to_live, ip.service}};
}

Heading heading_of(const Ipv6Header& ip) {
    return {Address::of(ip.source),
            Address::of(ip.destination),
            ip.next_header,
            {ip.hop_limit, u8(ip.version_and_flow >> 20)}};
}

/// A checksum that is left to do shows that the frame has been on no wire.
Incoming incoming_of(const Frame& frame, const Heading& heading, u32 start, u32 end) {
    bool is_transport = heading.protocol == protocol::tcp || heading.protocol == protocol::udp;
    return {heading,
            {frame.body + start, end - start},
            is_transport && (frame.work.is_verified || frame.work.offloads != net::Offloads::none),
            frame.ethernet().source};
}

Incoming incoming_of(const Packet& packet) {
    return incoming_of(packet.frame, heading_of(packet.ip()), transport_start,
                       transport_start + packet.data_size());
}

bool is_error(const Incoming& packet, u8 type) {
    return packet.protocol == protocol::icmp
               ? icmp::is_error(type)
               : type >= icmp6::unreachable && type <= icmp6::bad_header;
}

/// What Linux makes of an ICMP error.
Space::Failure failure_of(bool is_ipv4, const IcmpHeader& header) {
    using enum Errno;
    constexpr Space::Failure codes4[] = {{network_unreachable, false}, {host_unreachable, false},
                                         {no_protocol, true},          {refused, true},
                                         {message_size, true},         {not_supported, false},
                                         {network_unreachable, true},  {host_down, true},
                                         {no_network, true},           {network_unreachable, true},
                                         {host_unreachable, true},     {network_unreachable, false},
                                         {host_unreachable, false},    {host_unreachable, true},
                                         {host_unreachable, true},     {host_unreachable, true}};
    constexpr Space::Failure codes6[] = {{network_unreachable, false},
                                         {access, true},
                                         {host_unreachable, false},
                                         {host_unreachable, false},
                                         {refused, true},
                                         {access, true},
                                         {access, true}};

    if (header.type == (is_ipv4 ? icmp::bad_header : icmp6::bad_header))
        return {Errno::protocol, true};
    if (!is_ipv4 && header.type == icmp6::too_big)
        return {message_size, true};
    std::span<const Space::Failure> codes = codes6;
    if (is_ipv4)
        codes = codes4;
    if (header.type == (is_ipv4 ? icmp::unreachable : icmp6::unreachable) &&
        header.code < codes.size())
        return codes[header.code];
    return {host_unreachable, false};
}

/// Takes the IP headers off the start of a packet that an error quotes.
std::optional<Heading> read_quotation(bool is_ipv4, Bytes& bytes) {
    if (is_ipv4) {
        auto ip = read_at<Ipv4Header>(bytes, 0);
        if (!ip || ip->version_and_size != plain_ipv4 || offset_of(*ip) != 0)
            return std::nullopt;
        bytes = bytes.subspan(ip_size);
        return heading_of(*ip);
    }
    auto ip = read_at<Ipv6Header>(bytes, 0);
    if (!ip || !is_routable6(Address::of(ip->destination)))
        return std::nullopt;
    bytes = bytes.subspan(ipv6_size);
    if (auto fragment = read_at<FragmentHeader>(bytes, 0);
        fragment && ip->next_header == FragmentHeader::protocol &&
        !(fragment->offset_and_more & FragmentHeader::offset_mask)) {
        ip->next_header = fragment->next_header;
        bytes = bytes.subspan(sizeof(*fragment));
    }
    return heading_of(*ip);
}

}  // namespace

Host* Host::start(const Parts& parts, u64 now) {
    Arena& arena = make_arena(parts.site.start.socket_clients[0]);
    return &arena.make<Host>(parts, arena, now);
}

Host::Host(const Parts& parts, Arena& first_arena, u64 now)
    : site_(parts.site), secret_(parts.secret), ports_(parts.ports), waiting_(parts.waiting) {
    for (u32 number = 0; number < spaces().size(); ++number) {
        const NetStart::SocketClient& client = site_.start.socket_clients[number];
        Arena& arena = number == 0 ? first_arena : make_arena(client);
        Place outside = site_.outside_of(client.network);
        Interface*& interface = interfaces_[outside.number()];
        if (!interface)
            interface = &arena.make<Interface>(site_, parts.stack, parts.nat, outside, now);
        spaces_[number] =
            &arena.make<Space>(parts, *interface, number, arena, scratch_, agenda_, now);
        agenda_.enrol(number, client_badge(site_.start.port_count + number));
    }
}

u64 Host::serve(u64 now, u64 signals) {
    agenda_.add_signalled(signals);
    if (now >= first_due_) [[unlikely]] {
        for (u32 number = 0; number < spaces().size(); ++number) {
            if (now >= due_[number])
                agenda_.add(number);
        }
    }

    bool is_postponed = false;
    agenda_.go_through([&](u32 number) {
        Space& space = *spaces_[number];
        u64 due = space.serve(now);
        is_postponed |= std::exchange(due_[number], due) == first_due_ && due > first_due_;
        first_due_ = std::min(first_due_, due);

        // It is the driver that signals when an uplink has room again.
        return due <= now || space.transmitter.is_blocked() ? Agenda::Place::same
                                                            : Agenda::Place::off;
    });
    if (is_postponed)
        first_due_ = std::ranges::min(std::span(due_, spaces().size()));
    return first_due_;
}

void Host::tick(u64 now) {
    for (Interface* interface : interfaces_) {
        if (!interface || !interface->tick(now))
            continue;
        for (Space* space : spaces()) {
            Space::Visit visit(*space, now);
            space->tcp.follow_addresses();
        }
    }
    constexpr Address global{0x20, 0};  // 2000::, which is closer to those than to local ones.
    for (Space* space : spaces()) {
        if (space->reassembly.tick())
            space->ask_for_turn();  // Its streams may be waiting for that memory.
        space->control.address6 = space->interface.source_for(global, now).bytes();
    }
}

void Host::set_link(Place outside, bool is_up, u64 now) {
    interfaces_[outside.number()]->set_link(is_up, now);
    agenda_.add_signalled(all_signals);
}

void Host::note_neighbour() {
    for (Space* space : spaces())
        space->transmitter.note_neighbour();
    agenda_.add_signalled(all_signals);
}

[[gnu::noinline]] Fate Host::take_ipv4(const Packet& packet) {
    if (packet.ip().is_fragment()) [[unlikely]]
        return take_first_fragment(packet, incoming_of(packet),
                                   Fragments::name_of(packet.ip(), packet.from));
    return take(packet, incoming_of(packet));
}

[[gnu::noinline, gnu::flatten]] bool Host::take_if_connected(const Packet& packet) {
    const auto& tcp = after<TcpHeader>(packet.ip());
    auto client = ports_.owner(packet.from, CAIRN_TCP, tcp.destination);
    if (!client)
        return false;
    Space& owner = *spaces_[*client];
    Incoming incoming = incoming_of(packet);
    Ends ends{{incoming.destination, tcp.destination}, {incoming.source, tcp.source}};
    Connection* connection = owner.tcp.connections.find(ends);
    if (!connection || connection->is_waiting || !incoming.is_intact())
        return false;
    Space::Visit visit(owner, packet.now);
    return owner.take_segment(connection, ends, incoming);
}

[[gnu::noinline]] bool Host::take_later_fragment(const Packet& packet) {
    const Ipv4Header& ip = packet.ip();
    Incoming incoming = incoming_of(packet);
    return take_later_fragment(packet, incoming,
                               {Fragments::name_of(ip, packet.from), offset_of(ip),
                                !(ip.fragment & Ipv4Header::more_fragments), incoming.bytes});
}

[[gnu::noinline]] Fate Host::take_ipv6(const Packet& packet) {
    Layout layout;
    if (Verdict verdict = find_headers(packet.frame, layout); !verdict)
        return packet.drop(verdict.error());
    Heading heading = heading_of(packet.frame.at<Ipv6Header>(ip_start));
    const Interface& interface = *interfaces_[packet.from.number()];
    bool is_for_group = heading.destination.is_multicast6();
    if (is_for_group && (layout.protocol != protocol::icmp6 || layout.is_fragment))
        return Fate::done;  // It is the other receivers' business.

    // From here on, a mapped address is sure to have come in IPv4.
    const Address& source = heading.source;
    if (!is_for_group && (heading.destination.is_ipv4() || !interface.is_own(heading.destination)))
        return packet.drop(Drop::no_destination);
    if (!(is_routable6(source) || source.is_link_local6() ||
          (is_for_group && source == Address{})) ||
        interface.is_own(source) || packet.frame.ethernet().source.is_group())
        return packet.drop(Drop::foreign_address);

    if (heading.protocol == FragmentHeader::protocol)
        return take_fragment6(packet,
                              incoming_of(packet.frame, heading, ip_start + ipv6_size, layout.end));
    if (layout.is_fragment || layout.transport == 0)
        return packet.drop(Drop::unsupported);
    heading.protocol = layout.protocol;
    Incoming incoming = incoming_of(packet.frame, heading, layout.transport, layout.end);
    if (heading.protocol == protocol::icmp6) {
        u8 type = packet.frame.head[layout.transport];
        if (is_for_group || (type != icmp6::echo_reply && !is_error(incoming, type)))
            return take_for_link(packet, incoming);
    }
    return take(packet, incoming);
}

/// Discovery and ping.
Fate Host::take_for_link(const Packet& packet, Incoming incoming) {
    std::ranges::copy(incoming.bytes, scratch_);
    incoming.bytes = {scratch_, incoming.bytes.size()};
    if (!incoming.is_intact())
        return packet.drop(Drop::bad_checksum);
    IcmpHeader header = *read_at<IcmpHeader>(incoming.bytes, 0);
    if (header.type != icmp6::echo) {
        interfaces_[packet.from.number()]->ipv6.take(incoming, packet.now);
        note_neighbour();
    } else if (!incoming.destination.is_multicast6()) {
        header.type = icmp6::echo_reply;
        Outgoing frame(incoming.reversed(), u32(incoming.bytes.size()));
        frame.end_with(incoming.reversed(), header, incoming.bytes.subspan(sizeof(header)));
        answer(packet, frame);
    }
    return Fate::done;
}

/// From the first bytes of a packet that came, or of one that left and `is_quoted`.
std::optional<Host::Addressee> Host::addressee_of(const Heading& heading, Bytes bytes,
                                                  bool is_quoted) {
    auto ports = read_at<UdpHeader>(bytes, 0);
    if (!ports)
        return std::nullopt;
    Addressee found{heading.protocol == protocol::tcp ? CAIRN_TCP : CAIRN_UDP,
                    {{heading.destination, ports->destination}, {heading.source, ports->source}}};
    if (is_quoted)
        std::swap(found.ends.local, found.ends.remote);
    if (heading.protocol == protocol::tcp || heading.protocol == protocol::udp) [[likely]]
        return found;

    auto echo = std::bit_cast<IcmpHeader>(*ports);
    u8 type = heading.source.is_ipv4() ? (is_quoted ? icmp::echo : icmp::echo_reply)
                                       : (is_quoted ? icmp6::echo : icmp6::echo_reply);
    if (heading.protocol != icmp_for(heading.source) || echo.type != type)
        return std::nullopt;
    found.kind = CAIRN_PING;
    found.ends.local.port = echo.identifier;
    found.ends.remote.port = 0;
    return found;
}

Space* Host::owner_of(const Packet& packet, const Addressee& addressee) const {
    const Interface& interface = *interfaces_[packet.from.number()];
    const SocketAddress& remote = addressee.ends.remote;
    if (!interface.is_remote(remote.address) &&
        (addressee.kind != CAIRN_UDP ||
         remote != SocketAddress{interface.name_server(), dns::port}))
        return nullptr;
    auto client = ports_.owner(packet.from, addressee.kind, addressee.ends.local.port);
    return client ? spaces_[*client] : nullptr;
}

Fate Host::take(const Packet& packet, const Incoming& incoming) {
    auto addressee = addressee_of(incoming, incoming.bytes, false);
    if (!addressee) [[unlikely]]
        return take_error(packet, incoming);
    bool has_checksum = true;
    if (addressee->kind == CAIRN_UDP) {
        UdpHeader udp = *read_at<UdpHeader>(incoming.bytes, 0);
        if (udp.size != incoming.bytes.size())
            return packet.drop(Drop::malformed);
        has_checksum = udp.checksum != 0 || !incoming.source.is_ipv4();
    } else if (addressee->kind == CAIRN_TCP && incoming.bytes.size() < sizeof(TcpHeader)) {
        return packet.drop(Drop::truncated);
    }

    Space* owner = owner_of(packet, *addressee);
    if (!owner && !refusals_.is_left(packet.from, packet.now))
        return packet.drop(Drop::no_flow);
    if (has_checksum && !incoming.is_intact())
        return packet.drop(Drop::bad_checksum);
    if (owner) {
        Space::Visit visit(*owner, packet.now);
        if (owner->take(addressee->kind, addressee->ends, incoming))
            return Fate::done;
    }
    return refuse(packet, incoming);
}

Fate Host::take_error(const Packet& packet, const Incoming& incoming) {
    bool is_ipv4 = incoming.source.is_ipv4();
    auto header = read_at<IcmpHeader>(incoming.bytes, 0);
    if (!header || incoming.protocol != icmp_for(incoming.source) ||
        !is_error(incoming, header->type))
        return packet.drop(Drop::unsupported);
    if (!incoming.is_intact())
        return packet.drop(Drop::bad_checksum);

    Bytes quoted = incoming.bytes.subspan(sizeof(*header));
    auto heading = read_quotation(is_ipv4, quoted);
    auto addressee = heading && heading->source == incoming.destination
                         ? addressee_of(*heading, quoted, true)
                         : std::nullopt;
    Space* owner = addressee ? owner_of(packet, *addressee) : nullptr;
    if (!owner)
        return packet.drop(Drop::no_flow);
    Space::Visit visit(*owner, packet.now);
    owner->take_error(addressee->kind, addressee->ends,
                      u32{*read_at<net::Big<u32>>(quoted, offsetof(TcpHeader, sequence))},
                      failure_of(is_ipv4, *header),
                      (is_ipv4 ? 0 : u32{header->identifier} << 16) | header->sequence);
    return Fate::done;
}

/// Tells the sender that nobody has the port (RFC 9293, section 3.10.7.1; RFC 1122, section
/// 4.1.3.1), so that a peer also learns of a connection that netsvc's last life had.
Fate Host::refuse(const Packet& packet, const Incoming& incoming) {
    Heading back = incoming.reversed();
    auto tcp = read_at<TcpHeader>(incoming.bytes, 0);
    bool is_tcp = back.protocol == protocol::tcp;
    if ((is_tcp ? tcp->flags & TcpHeader::rst : back.protocol != protocol::udp) ||
        !interfaces_[packet.from.number()]->is_remote(incoming.source) ||
        !refusals_.is_left(packet.from, packet.now))
        return packet.drop(Drop::no_flow);

    // A guest behind NAT may be about to open the same connection (RFC 5382, REQ-4).
    if (is_tcp && tcp->flags & TcpHeader::syn && back.source.is_ipv4() && site_.guest_count != 0 &&
        tcp->destination >= Ports::first_unprivileged &&
        ports_.is_left_to_nat({0, 0, 0, tcp->destination, protocol::tcp, packet.from}))
        return packet.drop(Drop::no_flow);
    refusals_.spend(packet.from, packet.now);

    u32 size = u32(incoming.bytes.size());
    if (is_tcp) {
        TcpHeader reset{tcp->destination,       tcp->source,   0, 0,
                        sizeof(reset) / 4 << 4, TcpHeader::rst};
        if (tcp->flags & TcpHeader::ack) {
            reset.sequence = tcp->acknowledgement;
        } else {
            reset.flags |= TcpHeader::ack;
            reset.acknowledgement = tcp->sequence + size - tcp->size() +
                                    bool(tcp->flags & TcpHeader::syn) +
                                    bool(tcp->flags & TcpHeader::fin);
        }
        reset.checksum = back.pseudo_header(sizeof(reset)).add(bytes_of(reset)).finished();
        Outgoing frame(back, sizeof(reset));
        frame.add(reset);
        answer(packet, frame);
    } else {
        // The header is written anew, since the datagram may have come in fragments.
        Outgoing quoted(incoming, size);
        quoted.add(*read_at<UdpHeader>(incoming.bytes, 0));
        Bytes quotation = Bytes(quoted.head, quoted.head_size).subspan(ip_start);
        back.protocol = icmp_for(back.source);
        Outgoing frame(back, u32(sizeof(IcmpHeader) + quotation.size()));
        frame.end_with(back,
                       back.source.is_ipv4() ? IcmpHeader{icmp::unreachable, icmp::no_port}
                                             : IcmpHeader{icmp6::unreachable, icmp6::no_port},
                       quotation);
        answer(packet, frame);
    }
    return packet.drop(Drop::no_flow);
}

void Host::answer(const Packet& packet, Frame& frame) const {
    frame.ethernet().destination = packet.frame.ethernet().source;
    frame.ethernet().source = site_.mac_at(packet.from);
    site_.send(packet.from, frame);
}

Fate Host::take_fragment6(const Packet& packet, Incoming incoming) {
    const auto& header = packet.frame.at<FragmentHeader>(ip_start + ipv6_size);
    incoming.protocol = header.next_header;
    incoming.bytes = incoming.bytes.subspan(sizeof(header));
    u32 offset = header.offset_and_more & FragmentHeader::offset_mask;
    bool is_last = !(header.offset_and_more & FragmentHeader::more);
    if (offset == 0 && is_last)
        return take(packet, incoming);  // RFC 6946

    u64 hash = secret_.hash(
        {secret_.hash({incoming.source.high, incoming.source.low}), incoming.destination.high});
    u32 number = header.identification;
    Tuple name{
        u32(hash), u32(hash >> 32), u16(number), u16(number >> 16), incoming.protocol, packet.from,
        6};
    if (offset == 0)
        return take_first_fragment(packet, incoming, name);
    if (take_later_fragment(packet, incoming, {name, offset, is_last, incoming.bytes}) ||
        (!packet.is_overdue && waiting_.hold(packet, name)))
        return Fate::done;
    return packet.drop(Drop::fragment);
}

Fate Host::take_first_fragment(const Packet& packet, Incoming incoming, const Tuple& name) {
    auto addressee = addressee_of(incoming, incoming.bytes, false);
    Space* owner = addressee ? owner_of(packet, *addressee) : nullptr;
    if (!owner)
        return packet.drop(Drop::no_flow);
    assemble(packet, incoming, {name, 0, false, incoming.bytes}, *owner);
    waiting_.wake(name, packet.from);
    return Fate::done;
}

bool Host::take_later_fragment(const Packet& packet, Incoming incoming,
                               const Reassembly::Fragment& fragment) {
    auto owner = std::ranges::find_if(
        spaces(), [&](Space* space) { return space->reassembly.awaits(fragment.name); });
    if (owner == spaces().end())
        return false;
    assemble(packet, incoming, fragment, **owner);
    return true;
}

void Host::assemble(const Packet& packet, Incoming incoming, const Reassembly::Fragment& fragment,
                    Space& owner) {
    owner.ask_for_turn();  // As in `tick`.
    if (auto size = owner.reassembly.add(fragment, scratch_)) {
        incoming.bytes = {scratch_, *size};
        incoming.is_verified = false;
        take(packet, incoming);
    }
}

}  // namespace cairn::netsvc
