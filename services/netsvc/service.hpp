// One turn of netsvc's event loop.
#pragma once

#include "lib/agenda.hpp"
#include "services/netsvc/switch.hpp"
#include <cairn/abi.hpp>

namespace cairn::netsvc {

/// Too large for a stack.
class Service {
public:
    static constexpr i32 quantum = Wires::quantum;
    static constexpr u32 port_speed = 10'000;

    /// How long an uplink must be down before a guest is told. A driver restarts sooner.
    static constexpr u64 carrier_delay_seconds = 3;

    Service(const Context& context, u64 now);
    Service(const Service&) = delete;

    /// Does a bounded amount of work. Returns when to call again if no signal comes, which is `now`
    /// if work is left.
    u64 serve(u64 now, u64 signals = all_signals);

private:
    /// Whoever comes first gets the most of a full outlet. So a busy port keeps its place for this
    /// many bytes, and one that has had less comes first for longer.
    static constexpr u64 stint_bytes = 256 * KiB;

    u64 take_turn(Endpoint& source, u64 now);
    u64 wait_for_blocker(Account& account, u64 now);
    void follow_link(Endpoint& endpoint, u32 speed, u64 now);
    void drop_backlog(Endpoint& port, u64 now);
    void show_carrier(Endpoint& port, u64 now);
    void show_carriers(u64 now);
    void wake(const Endpoint& endpoint);

    const Context context_;
    Agenda ports_;  ///< Uplinks are few, and each has every turn.
    static_assert(max_nics <= Agenda::capacity);
    u64 carriers_due_ = never;
    Switch switch_;
};

}  // namespace cairn::netsvc
