// Where the switch meets the gateway, which is all in netsvc that has an IP address.
//
// Ports, networks and uplinks go by their numbers in NetStart. NAT networks with the same uplink
// and VLAN share one outside, which goes by the number of the first of them.
#pragma once

#include "services/netsvc/frame.hpp"
#include <cairn/network.hpp>

namespace cairn::netsvc {

enum class Fate : u8 {
    done,  ///< Passed on, used up, or dropped and counted.

    /// The receiver has no room yet. The switch will offer the same frame again, as it was before
    /// any rewriting, so whatever was done for it must bear repeating.
    must_wait,
};

/// Netsvc's own MAC among a network's guests. It is the same in all lives.
constexpr Mac gateway_mac(const NetStart::Network& network) {
    u32 hash = 0x811c'9dc5;  // FNV-1a
    for (char character : network.name.view())
        hash = (hash ^ u8(character)) * 0x0100'0193;
    return {{0x06, 0xca, u8(hash >> 24), u8(hash >> 16), u8(hash >> 8), u8(hash)}};
}

/// What a network needs of its outside. A site sends full frames, and cuts fragments to their size,
/// however small the guests' MTU is.
constexpr u16 outside_mtu(const NetStart::Network& network) {
    return std::max<u16>(network.mtu, 1500);
}

/// What the switch does for the gateway.
class Wires {
public:
    /// What each sender may spend in a turn, in bytes. One that overdraws pays in its next turns.
    static constexpr i32 quantum = 66 * KiB;

    /// Beyond its bytes, what reading a frame and each copy or drop of it take from a turn.
    static constexpr i32 frame_cost = 256;

    /// These add the VLAN's tag, finish the offloads that the receiver cannot take, copy the frame
    /// once, and count it or its drop. One that is too large for the receiver's network is dropped.
    /// Only the very Frame that the switch has handed in, rewritten in place, may have to wait: any
    /// other is dropped if there is no room. They never call the gateway.
    virtual Fate to_port(u32 port, Frame& frame) = 0;
    virtual Fate to_outside(u32 network, Frame& frame) = 0;

    /// As `to_outside`, for a guest's sockets, which have a share of their own in each queue.
    /// Unless the switch has to segment it, the frame waits if the uplink has no room.
    virtual Fate from_client(u32 client, u32 network, Frame& frame) = 0;

    /// Whether an outside's NIC would cut a frame into such segments.
    virtual bool has_segmentation(u32 network, net::Offloads kind, u32 segment_size) = 0;

    /// Whether the frame that had to wait would go now. If not, a signal comes when the receiver
    /// has taken some, unless it has long been stuck.
    virtual bool has_room_for_client(u32 client) = 0;
    virtual void wake_client(u32 client) = 0;

    /// Count a drop where the frame came from. An outside's may be a bridged guest's.
    virtual void drop_from_port(u32 port, Drop reason) = 0;
    virtual void drop_from_outside(u32 network, Drop reason) = 0;

protected:
    ~Wires() = default;
};

/// The switch hands in ARP and IPv4 only, sent to the gateway's MAC or to all, without tags. It has
/// checked and pulled this much, from either side:
///
/// - ARP is whole, and for IPv4 on Ethernet.
/// - IPv4's header is whole, and `total_size` covers it and fits the frame, which may be padded. If
///   the offset is 0, a header of TCP (with its options), UDP or ICMP lies within `total_size`.
///   No checksum has been verified, not even the header's, and UDP's size has not been looked at.
/// - The frame, or each of its segments, fits the MTU. An outside has the largest `outside_mtu`.
/// - Offloads are only on TCP or UDP, not on fragments or padded frames, and point at that header's
///   checksum. `total_size` is then that of the whole.
/// - Unless the port is a router's, the sources are its own, or 0.0.0.0 in DHCP and ARP probes.
///
/// An outside with sockets also gets IPv6, multicast included, of which `find_headers` approves.
/// DHCP requests on a network where netsvc serves them go to the gateway alone.
class Gateway {
public:
    /// Of `NetStart::lasting_size`. The rest is the switch's.
    static constexpr u64 lasting_size = 1600 * KiB;

    /// Only from networks whose `subnet` has an address.
    virtual Fate from_port(u32 port, Frame& frame, u64 now) = 0;
    virtual Fate from_outside(u32 network, Frame& frame, u64 now) = 0;

    /// Each outside is down at first. Its MAC is the NIC's own, and means nothing while it is down.
    /// A driver's restart shows as a short time down.
    virtual void set_link(u32 network, bool is_up, Mac mac, u64 now) = 0;

    /// The switch calls this once `deadline` has come.
    virtual void run_timers(u64 now) = 0;

    /// If any guest has sockets, this is called in each round, with the badges that have signalled.
    /// Returns when to call again.
    virtual u64 serve_sockets(u64 now, u64 signals) = 0;

    /// By the TSC. Any of the calls may change it.
    u64 deadline = 0;

protected:
    ~Gateway() = default;
};

/// In `control`, the gateway writes `networks`, and each port's `flows` and `lease_end`.
struct GatewayContext {
    const NetStart& start;
    NetControl& control;
    std::span<u8, Gateway::lasting_size> lasting;  ///< Page-aligned, and zeroes in the first life.
    Wires& wires;
};

class Namespace;
class Sockets;
using StartSockets = Sockets&(Namespace& space);

/// Makes the process's one gateway, and with `start_sockets` the sockets of each guest that has
/// some. It sends nothing before the first call to it.
Gateway& start_gateway(const GatewayContext& context, u64 now,
                       StartSockets* start_sockets = nullptr);

}  // namespace cairn::netsvc
