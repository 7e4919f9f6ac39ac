// IP packets of either version, as the sockets' stack reads and writes them.
#pragma once

#include "services/netsvc/gateway/datagram.hpp"
#include "services/netsvc/sockets/namespace.hpp"

namespace cairn::netsvc {

/// RFC 4443, RFC 2710, RFC 3810 and RFC 4861.
namespace icmp6 {
inline constexpr u8 unreachable = 1, too_big = 2, time_exceeded = 3, bad_header = 4, echo = 128,
                    echo_reply = 129, listener_query = 130, listener_report = 131,
                    router_solicitation = 133, router_advertisement = 134,
                    neighbour_solicitation = 135, neighbour_advertisement = 136,
                    listener_report2 = 143;

/// A code of `unreachable`.
inline constexpr u8 no_port = 4;
}  // namespace icmp6

/// RFC 8200, section 4.5.
struct FragmentHeader {
    static constexpr u8 protocol = 44;
    static constexpr u16 more = 1, offset_mask = 0xfff8;

    u8 next_header, zero;
    net::Big<u16> offset_and_more;
    net::Big<u32> identification;
};

inline constexpr u32 ipv6_size = sizeof(net::Ipv6Header), min_ipv6_mtu = 1280;

constexpr u32 ip_size_for(const Address& address) {
    return address.is_ipv4() ? ip_size : ipv6_size;
}

constexpr u8 icmp_for(const Address& address) {
    return address.is_ipv4() ? net::protocol::icmp : net::protocol::icmp6;
}

constexpr net::Offloads segmentation_for(const Address& address) {
    return address.is_ipv4() ? net::Offloads::tcp4 : net::Offloads::tcp6;
}

constexpr u8 time_to_live_of(Namespace::Marks marks) {
    return marks.time_to_live ? marks.time_to_live : initial_time_to_live;
}

/// These count a packet from a guest's sockets, or to them, with `size` bytes after IP's header.
inline void count_in(Namespace& space, const Address& either_end, size_t size) {
    ++space.control.counters.frames_in;
    space.control.counters.bytes_in += ip_size_for(either_end) + size;
}

inline void count_out(Namespace& space, const Address& either_end, size_t size) {
    ++space.control.counters.frames_out;
    space.control.counters.bytes_out += ip_size_for(either_end) + size;
}

template <typename T>
Bytes bytes_of(const T& object) {
    return {reinterpret_cast<const u8*>(&object), sizeof(object)};
}

/// What an IP header says.
struct Heading {
    Address source, destination;
    u8 protocol;
    Namespace::Marks marks;

    /// What the checksum of `size` bytes starts from. The prefix of a mapped address adds nothing.
    net::Checksum pseudo_header(u32 size) const {
        if (protocol == net::protocol::icmp)
            return {};
        u64 sum = protocol + size;
        for (u64 half : {source.high, source.low, destination.high, destination.low})
            sum += u64{std::byteswap(u32(half))} + std::byteswap(u32(half >> 32));
        return net::Checksum().add(u32(sum)).add(u32(sum >> 32));
    }

    /// The header of an ICMP message, with its checksum.
    net::IcmpHeader summed(net::IcmpHeader header, Bytes rest) const {
        header.checksum = 0;
        u32 size = u32(sizeof(header) + rest.size());
        header.checksum = pseudo_header(size).add(bytes_of(header)).add(rest).finished();
        return header;
    }
};

/// A frame of netsvc's own, which is written from front to back.
struct Outgoing : Frame {
    /// Starts a packet with `size` bytes after IP's header. The MACs are left to fill in.
    [[gnu::always_inline]] Outgoing(const Heading& heading, u32 size) {
        u8 life = time_to_live_of(heading.marks);
        u8 service = heading.marks.type_of_service;
        head_size = ip_start;
        if (heading.destination.is_ipv4()) {
            ethernet().type = net::ether_type::ipv4;
            seal(add(net::Ipv4Header{plain_ipv4, service, u16(ip_size + size), 0,
                                     net::Ipv4Header::dont_fragment, life, heading.protocol, 0,
                                     heading.source.ipv4(), heading.destination.ipv4()}));
        } else {
            ethernet().type = net::ether_type::ipv6;
            add(net::Ipv6Header{6U << 28 | u32{service} << 20, u16(size), heading.protocol, life,
                                heading.source.bytes(), heading.destination.bytes()});
        }
        work = {.size = head_size + size};
        body = head;
    }

    template <typename Header>
    Header& add(const Header& header) {
        return at<Header>(std::exchange(head_size, head_size + u32{sizeof(header)})) = header;
    }

    /// The rest of the packet, which is not copied.
    void end_with(const u8* rest) {
        if (size() != head_size)
            body = reinterpret_cast<const u8*>(reinterpret_cast<u64>(rest) - head_size);
    }

    /// Leaves the checksum of TCP's or UDP's header, which starts at `start`, to the receiver.
    void leave_checksum(const Heading& heading, u32 start, u32 offset) {
        at<net::Big<u16>>(start + offset) = heading.pseudo_header(size() - start).folded();
        work.offloads = net::Offloads::checksum;
        work.checksum_start = u16(start);
        work.checksum_offset = u16(offset);
        work.network_start = ip_start;
    }

    /// Ends an ICMP message.
    void end_with(const Heading& heading, const net::IcmpHeader& header, Bytes rest) {
        add(heading.summed(header, rest));
        end_with(rest.data());
    }
};

/// A packet from an outside.
struct Incoming : Heading {
    /// All after IP's headers. Its sender may still change it.
    Bytes bytes;
    bool is_verified;
    Mac sender;

    bool is_intact() const {
        return is_verified || pseudo_header(u32(bytes.size())).add(bytes).finished() == 0;
    }

    Heading reversed() const { return {destination, source, protocol, {}}; }
};

}  // namespace cairn::netsvc
