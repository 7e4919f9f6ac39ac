// Notices a service that has stopped answering.
#pragma once

#include "root/process.hpp"
#include <cairn/backend.hpp>

namespace cairn::root {

/// Has the memory that a service shares with root, which starts with a ServiceControl. Services
/// run above all guests on a budget of their own, so one that is silent is not just waiting its
/// turn.
class Watchdog {
public:
    void open(PhysicalRange pages) { pages_ = pages; }

    template <typename Control = ServiceControl>
    Control& control() const {
        return view_as<Control>(pages_);
    }

    /// For each new life.
    Result<void> connect(const Process& service, u64 address = control_address) {
        missed_ = 0;
        ping();
        control().shuts_down = 0;
        return service.map_shared(address, pages_, read_write);
    }

    /// For each life of a driver VM. Its answers count only once its boot has been noted.
    void await_boot(unsigned seconds) {
        is_booting_ = true;
        max_missed_ = seconds;
    }
    void note_boot() {
        if (!std::exchange(is_booting_, false))
            return;
        missed_ = 0;
        max_missed_ = backend::max_missed_pings;
    }
    bool is_booting() const { return is_booting_; }

    /// Counts rounds and not time, so that a machine that stood still finds nobody hanging.
    bool finds_hang(Semaphore service) {
        if (now_ms() < due_)
            return false;
        missed_ = control().pong == ping_ && !is_booting_ ? 0 : missed_ + 1;
        ping();
        (void)service.up();
        return missed_ >= max_missed_;
    }

    u64 due() const { return due_; }

private:
    static constexpr u64 interval_ms = 1000;

    void ping() {
        control().ping = ++ping_;
        due_ = now_ms() + interval_ms;
    }

    PhysicalRange pages_{};
    u64 ping_ = 0, due_ = 0;
    unsigned missed_ = 0, max_missed_ = 3;
    bool is_booting_ = false;
};

}  // namespace cairn::root
