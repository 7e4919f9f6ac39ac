// One guest's TCP connections: their memory, their ports, and the table that finds them.
#pragma once

#include "services/netsvc/sockets/list.hpp"
#include "services/netsvc/sockets/lwip.hpp"
#include "services/netsvc/sockets/stack/interface.hpp"

namespace cairn::netsvc {

/// The kinds of lists: of a stage of life, of those that wait for room, and of those that owe an
/// acknowledgement.
struct Staged;
struct Stalled;
struct Owing;

struct Connection : tcp_pcb, sockets::Link<Staged>, sockets::Link<Stalled>, sockets::Link<Owing> {
    static Connection& of(const tcp_pcb& pcb) {
        return static_cast<Connection&>(const_cast<tcp_pcb&>(pcb));
    }

    sockets::Link<Staged>& stage() { return *this; }
    sockets::Link<Stalled>& stall() { return *this; }
    sockets::Link<Owing>& debt() { return *this; }

    Connection* next_in_bucket;
    u32 expiry;        ///< Of TIME-WAIT, in lwIP's ticks.
    u32 recovery_end;  ///< How far the loss that it is recovering from may reach.
    u16 claimed_port;
    bool is_recovering;
    bool is_waiting;  ///< It is half open or in TIME-WAIT, so it has no socket.
    bool is_resting;
};

class Connections {
public:
    using Stage = sockets::List<Connection, Staged>;

    Connections(Secret& secret, const Interface& interface, Namespace& space)
        : interface_(interface), space_(space),
          factors_{secret.random(), secret.random(), secret.random()} {
        size_t count = std::bit_ceil(2U * space.client.sockets);
        void* memory = space.arena.set_aside(count * sizeof(void*)).data();
        buckets_ = {static_cast<Connection**>(memory), count};
    }

    /// The oldest that is waiting makes room, if need be. One that `is_unasked` for gets none of
    /// the arena's reserve.
    Connection* allocate(bool is_unasked) {
        u32 limit = std::max<u32>(space_.client.sockets, min_limit);
        bool is_crowded = count_ >= 2 * limit || (is_unasked && space_.arena.is_tight());
        if ((is_crowded || waiting_ >= limit) && !make_room() && is_crowded)
            return nullptr;
        void* block = space_.arena.allocate(sizeof(Connection));
        if (!block)
            return nullptr;
        ++count_;
        return new (block) Connection{};
    }

    void free(Connection& connection) {
        remove(connection);
        connection.stall().unlink();
        connection.debt().unlink();
        if (connection.claimed_port)
            space_.release(CAIRN_TCP, connection.claimed_port);
        if (current == &connection)
            current = nullptr;
        --count_;
        space_.arena.free(&connection);
    }

    /// Its ends are known now.
    void add(Connection& connection) {
        Ends ends = ends_of(connection);
        connection.next_in_bucket = std::exchange(bucket(ends), &connection);
        follow_state(connection);
        if (!connection.claimed_port && !interface_.is_local(ends.remote.address) &&
            space_.claim(CAIRN_TCP, ends.local.port))
            connection.claimed_port = ends.local.port;
    }

    void follow_state(Connection& connection) {
        Stage& stage = connection.state == SYN_RCVD    ? half_open
                       : connection.state == TIME_WAIT ? time_wait
                                                       : open;
        stage.push(connection);
        connection.is_resting = false;
        set_waiting(connection, &stage != &open);
    }

    /// Takes an open one out of the timers' way, until `rouse`.
    void rest(Connection& connection) {
        resting.push(connection);
        connection.is_resting = true;
    }

    void rouse(Connection& connection) {
        if (std::exchange(connection.is_resting, false))
            open.push(connection);
    }

    void remove(Connection& connection) {
        if (!connection.stage().is_linked())
            return;
        connection.stage().unlink();
        connection.is_resting = false;
        set_waiting(connection, false);
        Connection** link = &bucket(ends_of(connection));
        while (*link != &connection)
            link = &(*link)->next_in_bucket;
        *link = connection.next_in_bucket;
    }

    Connection* find(const Ends& ends) const {
        Connection* connection = bucket(ends);
        while (connection && ends_of(*connection) != ends)
            connection = connection->next_in_bucket;
        return connection;
    }

    /// Returns whether a new connection may have these ends. Loopback has no stray segments to wait
    /// for.
    bool vacate(const Ends& ends) {
        if (interface_.is_translated(CAIRN_TCP, ends))
            return false;
        Connection* old = find(ends);
        if (old && (old->state != TIME_WAIT || !interface_.is_local(ends.remote.address)))
            return false;
        if (old)
            tcp_abort(old);
        return true;
    }

    void rouse_all() {
        while (!resting.is_empty())
            rouse(*resting.begin());
    }

    /// Visits all that neither rest nor are in TIME-WAIT. A visit may end any of them.
    template <typename Visit>
    void for_each_active(Visit visit) {
        for (Stage* stage : {&half_open, &open}) {
            Stage rest;
            while (Connection* connection = stage->pop())
                rest.push(*connection);
            while (Connection* connection = rest.pop()) {
                stage->push(*connection);
                visit(*connection);
            }
        }
    }

    u32 waiting() const { return waiting_; }

    Stage half_open, open, resting, time_wait;  ///< The oldest are first.

    /// The one that lwIP is working on, for as long as it lives.
    Connection* current = nullptr;

private:
    /// A guest with few sockets still needs room for a burst of clients.
    static constexpr u32 min_limit = 128;

    Connection*& bucket(const Ends& ends) const {
        const Address& remote = ends.remote.address;
        u64 hash = factors_[0] * std::byteswap(remote.high) +
                   factors_[1] * std::byteswap(remote.low) +
                   factors_[2] * (u32{ends.local.port} << 16 | ends.remote.port);
        return buckets_[u64(u128{hash} * buckets_.size() >> 64)];
    }

    void set_waiting(Connection& connection, bool is_waiting) {
        waiting_ += is_waiting - std::exchange(connection.is_waiting, is_waiting);
    }

    bool make_room() {
        Stage& stage = time_wait.is_empty() ? half_open : time_wait;
        if (stage.is_empty() || &*stage.begin() == current)
            return false;
        tcp_abandon(&*stage.begin(), false);
        return true;
    }

    const Interface& interface_;
    Namespace& space_;
    const std::array<u64, 3> factors_;
    std::span<Connection*> buckets_;
    u32 count_ = 0, waiting_ = 0;
};

}  // namespace cairn::netsvc
