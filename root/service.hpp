// A driver or a service other than the serial line's, through all of its lives.
#pragma once

#include "root/terminal.hpp"

namespace cairn::root {

/// Root's side of a Link: one client's lives, as one server knows them.
class Lease {
public:
    /// The server may have to wait for a driver VM that takes `boot_seconds` to boot.
    void bind(Link& link, u64 boot_seconds) {
        link_ = &link;
        patience_ms_ = (request_seconds + boot_seconds) * 1000;
    }

    u32 next_life() const { return life_ + 1; }

    void begin() {
        link_->client_life = ++life_;
        is_cleared_ = false;
    }

    /// Returns whether there was a life to end.
    bool end() {
        if (!has_client())
            return false;
        link_->client_life = ++life_;
        deadline_ = now_ms() + patience_ms_;
        return true;
    }

    bool has_client() const { return life_ % 2; }
    bool is_settled() const { return is_cleared_ || is_confirmed(); }

    /// Whether the server's present or last life has got as far as settling this one.
    bool is_confirmed() const { return link_->settled_life == life_; }

    /// Root knows without the server's word that no request can still run.
    void clear() { is_cleared_ = !has_client(); }

    bool is_overdue() const { return !has_client() && !is_settled() && now_ms() >= deadline_; }

    /// For a new server, whose predecessor may have written anything there.
    void renew() {
        link_->client_life = life_;
        link_->settled_life = ~life_;
        deadline_ = now_ms() + patience_ms_;
    }

private:
    /// Longer than a device may take to give up on a request.
    static constexpr u64 request_seconds = 120;

    Link* link_ = nullptr;
    u32 life_ = 0;
    bool is_cleared_ = true;
    u64 patience_ms_ = 0, deadline_ = 0;
};

/// Its owner calls `watch` in each round, and `start` when `is_due`.
class Service {
public:
    struct Settings {
        Text<max_name_length> name;
        std::string_view program;
        size_t module;
        u64 quota_pages;
        bool may_refuse = false;  ///< Only a driver can meet what no restart would mend.
        u16 boot_seconds = 0;     ///< For a driver VM: how long it may take until it serves.

        bool is_vm() const { return boot_seconds != 0; }
    };

    /// Where a driver VM has its control, since a VMM's own is at the usual address.
    static constexpr u64 vm_control_address = lasting_address;

    Service(Memory& memory, Terminal& terminal, const Settings& settings);

    /// `control` is the memory that it shares with root, and starts with a ServiceControl. `peers`
    /// is the number of services, itself included, among which the CPU time is divided.
    void open(PhysicalRange control, size_t peers) {
        process_.set_share(shares::service(peers));
        watchdog_.open(control);
    }

    template <typename Control>
    Control& control() const {
        return watchdog_.control<Control>();
    }

    /// Destroys it if it has ended, hangs or is to be killed, and returns whether it did.
    bool watch(bool has_missed_deadline);

    /// A driver VM boots from its start until its owner notes that it serves.
    bool is_booting() const { return life_.is_alive() && watchdog_.is_booting(); }
    void note_boot() { watchdog_.note_boot(); }
    u16 boot_seconds() const { return settings_.boot_seconds; }

    bool is_due() const { return life_.state() == RunState::waiting && now_ms() >= life_.due(); }

    /// When to call again, in milliseconds, if nothing happens before.
    u64 due() const { return std::min(life_.due(), life_.is_alive() ? watchdog_.due() : never); }

    /// `furnish(Process&, ServiceStart)` gives it what is particular to it.
    bool start(auto furnish) {
        auto made = create();
        if (made)
            made = furnish(process_, ServiceStart{boot_info().tsc_hz, u32(life_.starts() + 1),
                                                  u32(life_.crashes())});
        return launch(made);
    }

    void refuse(std::string_view cause);

    /// Has it killed and started again at once.
    void restart();

    /// The first asks this life and any later one to finish, and the last destroys it for good.
    void ask_to_finish();
    bool has_finished() const { return !life_.is_alive() || process_.report(); }
    void destroy() { process_.destroy(); }

    /// Fills in all but the usage.
    void describe(ComponentStatus& status) const;

    void signal() const { terminal_.signal(client_); }
    Semaphore wakeup() const { return terminal_.wakeup(client_); }
    u32 client() const { return client_; }
    std::string_view name() const { return settings_.name; }
    const Lifecycle& life() const { return life_; }
    const Process& process() const { return process_; }
    Process& process() { return process_; }

private:
    Result<void> create();
    bool launch(Result<void> made);
    void end(End end);
    Text<160> describe_hang() const;

    Terminal& terminal_;
    const Settings settings_;
    const u32 client_;
    Process process_;
    Watchdog watchdog_;
    Lifecycle life_{Restart::always, 0};
    bool is_to_finish_ = false;
};

}  // namespace cairn::root
