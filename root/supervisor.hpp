// Root's main loop: keeps the components running, and carries out the console's requests.
#pragma once

#include "root/guest.hpp"
#include "root/power.hpp"
#include "root/screen_driver.hpp"

namespace cairn::root {

enum class ExitStatus : u8 { success = 0, crashed = 1, refused = 2 };

class Supervisor {
public:
    Supervisor(Memory& memory, Terminal& terminal, std::span<const SchedulingContext> own_time)
        : memory_(memory), terminal_(terminal), own_time_(own_time), devices_(memory),
          storage_(memory, terminal), networks_(memory, terminal) {}

    /// Returns when nothing is left to run, with the serial line back in root's hands.
    ExitStatus run(const ModuleList& list, const Power& power);

    /// Root also shuts down by itself, when it gives up on the console.
    bool was_told_to_end() const {
        return shutdown_ && terminal_.life().state() != RunState::crashed;
    }

    bool wants_reboot() const { return shutdown_ == Verb::reboot; }

private:
    void add_guests(const ModuleList& list);
    void add_services(const ModuleList& list);
    void open_services(const ModuleList& list);
    ExitStatus exit_status() const;
    void serve_requests();
    Verdict carry_out(ManagementRequest request);
    void shut_down(Verb verb);
    bool has_work() const;
    bool any_guest_is(RunState state) const;
    void describe(SystemStatus& status) const;
    void measure(SystemStatus& status) const;

    Memory& memory_;
    Terminal& terminal_;
    std::span<const SchedulingContext> own_time_;
    const u64 started_at_ = read_tsc();
    Devices devices_;
    Drivers drivers_;
    Storage storage_;
    Networks networks_;
    std::optional<ScreenDriver> screen_;
    Service* service_slots_[max_services] = {};
    std::span<Service*> services_;  ///< In the order of their client numbers.
    std::optional<Guest> slots_[max_guests];
    std::span<std::optional<Guest>> guests_;
    std::optional<Verb> shutdown_;
};

}  // namespace cairn::root
