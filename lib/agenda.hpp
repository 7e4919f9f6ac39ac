// The clients that a service has to look at, so that idle ones cost it nothing. Also usable on the
// host.
#pragma once

#include <bit>
#include <cairn/service.hpp>
#include <span>

namespace cairn {

/// Signals for a service that is to look at all of its clients.
inline constexpr u64 all_signals = ~u64{0};

/// Clients are numbers below `capacity`. One joins at the back when its badge or root's signals, or
/// when the service has news for it.
class Agenda {
public:
    static constexpr u32 capacity = 128;

    /// Where a client goes after its turn.
    enum class Place : u8 { off, same, back };

    /// Once for each client, which then has a first turn.
    void enrol(u32 client, u8 badge) {
        u8* link = &first_with_badge_[badge];
        while (*link)
            link = &next_with_badge_[*link - 1];
        *link = u8(client + 1);
        badges_ |= bit(badge);
        add(client);
    }

    void add(u32 client) {
        if (!std::exchange(is_listed_[client], true))
            list_[count_++] = u8(client);
    }

    void add_signalled(u64 signals) {
        for (u64 left = signals & bit(root_badge) ? badges_ : signals & badges_; left;
             left &= left - 1) {
            for (u32 link = first_with_badge_[std::countr_zero(left)]; link;
                 link = next_with_badge_[link - 1])
                add(link - 1);
        }
    }

    /// `turn(client)` gives a Place, and adds nobody.
    void go_through(auto turn) {
        u8 behind[capacity];
        u32 kept = 0, behind_count = 0;
        for (u8 client : std::span(list_, count_)) {
            Place place = turn(client);
            if (place == Place::off)
                is_listed_[client] = false;
            else
                (place == Place::same ? list_[kept++] : behind[behind_count++]) = client;
        }
        for (u8 client : std::span(behind, behind_count))
            list_[kept++] = client;
        count_ = kept;
    }

private:
    u32 count_ = 0;
    u64 badges_ = 0;
    u8 list_[capacity] = {};
    bool is_listed_[capacity] = {};

    /// Each is a client plus 1, or 0 at the end of a chain.
    u8 first_with_badge_[badge_count] = {}, next_with_badge_[capacity] = {};
};

}  // namespace cairn
