// Netsvc as an IP host on its outsides, for the guests that have sockets there. It gets what the
// gateway has no use for, and hands each packet to the guest that has its port.
#pragma once

#include "lib/agenda.hpp"
#include "services/netsvc/gateway/identifications.hpp"
#include "services/netsvc/gateway/nat.hpp"
#include "services/netsvc/gateway/stack.hpp"
#include "services/netsvc/gateway/waiting_room.hpp"
#include "services/netsvc/sockets/stack/reassembly.hpp"

namespace cairn::netsvc {

class Interface;
class Space;

class Host {
public:
    /// What it shares with the gateway.
    struct Parts {
        const Site& site;
        Secret& secret;
        Stack& stack;
        Ports& ports;
        const Nat& nat;
        Identifications& identifications;
        WaitingRoom& waiting;
        StartSockets& start_sockets;
    };

    /// Makes it in the arenas, so that a system without sockets pays nothing.
    static Host* start(const Parts& parts, u64 now);

    /// `arena` is the first guest's.
    Host(const Parts& parts, Arena& arena, u64 now);

    bool is_at(Place place) const { return place.is_outside() && interfaces_[place.number()]; }

    // All of these are only for places that it is at.

    /// TCP, UDP, an echo reply or an ICMP error, whole or as its first fragment, that is for
    /// netsvc's address and of no flow.
    Fate take_ipv4(const Packet& packet);

    /// A whole TCP segment for netsvc's address. Returns false unless it is intact and of an open
    /// connection. NAT has no flow with the ends of one, and its peer has been checked.
    [[nodiscard]] bool take_if_connected(const Packet& packet);

    /// Returns false if its first fragment has not been here.
    [[nodiscard]] bool take_later_fragment(const Packet& packet);

    /// Any at all.
    Fate take_ipv6(const Packet& packet);

    void note_neighbour();
    void set_link(Place outside, bool is_up, u64 now);

    /// With the gateway's.
    void tick(u64 now);

    /// Gives a turn to each guest that has signalled, has had a visit, or is due. Returns when to
    /// call again.
    u64 serve(u64 now, u64 signals);

private:
    /// Whose port a packet is for or about.
    struct Addressee {
        cairn_kind kind;
        Ends ends;
    };

    static std::optional<Addressee> addressee_of(const Heading& heading, Bytes bytes,
                                                 bool is_quoted);
    Space* owner_of(const Packet& packet, const Addressee& addressee) const;
    std::span<Space* const> spaces() const { return {spaces_, site_.start.socket_client_count}; }

    Fate take(const Packet& packet, const Incoming& incoming);
    Fate take_first_fragment(const Packet& packet, Incoming incoming, const Tuple& name);
    bool take_later_fragment(const Packet& packet, Incoming incoming,
                             const Reassembly::Fragment& fragment);
    void assemble(const Packet& packet, Incoming incoming, const Reassembly::Fragment& fragment,
                  Space& owner);
    Fate take_fragment6(const Packet& packet, Incoming incoming);
    Fate take_for_link(const Packet& packet, Incoming incoming);
    Fate take_error(const Packet& packet, const Incoming& incoming);
    Fate refuse(const Packet& packet, const Incoming& incoming);
    void answer(const Packet& packet, Frame& frame) const;

    const Site& site_;
    const Secret& secret_;
    const Ports& ports_;
    WaitingRoom& waiting_;
    Allowance refusals_{site_};
    Interface* interfaces_[max_networks]{};
    Space* spaces_[max_guests]{};
    Agenda agenda_;
    u64 due_[max_guests]{};  ///< When each needs a turn if nothing happens.
    u64 first_due_ = 0;      ///< The earliest of those.
    u8 scratch_[Reassembly::max_size];
};

}  // namespace cairn::netsvc
