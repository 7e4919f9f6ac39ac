// All that the console has of the world outside it.
#pragma once

#include "services/console/history.hpp"
#include <cairn/network.hpp>

namespace cairn::console {

class Peers {
public:
    virtual void wake(u32 client) = 0;
    virtual void ask_root(ManagementRequest request) = 0;

protected:
    ~Peers() = default;
};

struct Signal {
    Peers* peers = nullptr;
    u32 client = 0;

    void up() const { peers->wake(client); }
};

/// Where a client number is expected, this stands for none.
inline constexpr u32 nobody = 0;

struct Context {
    const ConsoleStart& start;
    ConsoleChannel* channels;
    const SystemStatus& status;
    Lasting& lasting;
    Peers& peers;
    const NetView* networks;

    u64 now = 0;
    u64 deadline = never;  ///< When the console wants to run again.

    std::string_view name_of(u32 client) const { return start.names[client].view(); }

    bool is_guest(u32 client) const {
        return client >= ConsoleStart::first_guest && client < start.guest_end;
    }

    /// The other guests are users' own components.
    bool has_vmm(u32 client) const {
        return is_guest(client) && client < start.guest_end - start.component_count;
    }

    u32 find_guest(std::string_view name) const {
        for (u32 client = ConsoleStart::first_guest; client < start.guest_end; ++client) {
            if (name_of(client) == name)
                return client;
        }
        return nobody;
    }

    RingReader<Signal> reader(u32 client, ByteRing ConsoleChannel::* ring) const {
        return {channels[client].*ring, {&peers, client}};
    }

    RingWriter<Signal> writer(u32 client) const {
        return {channels[client].input, {&peers, client}};
    }

    u64 after_milliseconds(u64 count) const { return now + start.tsc_hz / 1000 * count; }

    /// Whether `time` has come. If not, asks to be called then.
    bool has_come(u64 time) {
        if (now < time)
            deadline = std::min(deadline, time);
        return now >= time;
    }
};

}  // namespace cairn::console
