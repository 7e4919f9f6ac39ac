#include "root/guest.hpp"

#include "root/vmm.hpp"

namespace cairn::root {

Guest::Guest(Memory& memory, Terminal& terminal, Devices& devices, Storage& storage,
             Networks& networks, const Module& module, size_t module_number)
    : memory_(memory), terminal_(terminal), storage_(storage), networks_(networks), module_(module),
      module_number_(module_number), client_(terminal.add_guest(module)),
      disks_(storage.add_guest(module, client_)),
      vmm_(memory, {.name = module.name,
                    .program = "vmm",
                    .image = memory.module(module_number),
                    .quota_pages = vmm_quota_pages(module, module.function_count) +
                                   Trust::vmm_quota_pages(memory, module),
                    .share = {module.priority, module.budget_percent, module.period_ms},
                    .handler_cpus = {cpus_, module.cpu_count}}),
      holding_(memory, devices, {pci::Owner::Kind::guest, module.name, client_}),
      life_(module.restart, module.stop_timeout_ms) {
    networks.add_guest(module, client_);
    for (const Module::Function& wanted : std::span(module.functions, module.function_count)) {
        if (auto taken = holding_.take(wanted); !taken && assigned_)
            assigned_ = taken;
    }
}

void Guest::open() {
    if (!module_.function_count || !assigned_ || !placed_)
        return;
    assigned_ = assignment_.open(vmm_, terminal_.wakeup(client_), module_.memory);
    for (const Holding::Function& function : holding_.functions()) {
        if (assigned_ && !function.control.can_reset())
            log("guest {}: device {} has no reset, and keeps its state when the guest restarts",
                module_.name, pci_name(function.entry.device));
    }
}

u64 Guest::supervise(WallClock clock) {
    if (auto report = vmm_.report())
        end(report->end(), report->cause(), vmm_.backtrace(*report));
    if (u64 due = holding_.advance(); due != never)
        return due;
    if (farewell_) {
        bool is_quiet = terminal_.is_drained(client_) && networks_.is_settled(module_);
        if (!storage_.is_settled(disks_) || (!is_quiet && now_ms() < farewell_->deadline))
            return now_ms() + poll_interval_ms;
        networks_.wipe(module_);
        reclaim();
        announce(*farewell_);
        farewell_.reset();
    }
    switch (life_.next_step(now_ms())) {
    case Lifecycle::Step::start: start(clock); break;
    case Lifecycle::Step::press_button: press_button(); break;
    case Lifecycle::Step::kill: end(End::killed); break;
    case Lifecycle::Step::none: break;
    }
    return farewell_ ? 0 : std::min(life_.due(), holding_.advance());
}

void Guest::command(Verb verb) {
    if (verb == Verb::stop || verb == Verb::restart) {
        if (life_.state() == RunState::running)
            log("guest {}: stopping", module_.name);
        life_.stop(now_ms());
    }
    if (verb == Verb::start || verb == Verb::restart)
        life_.start(now_ms());
    if (verb == Verb::kill)
        life_.kill(now_ms());
    if (life_.state() == RunState::stopped)
        vmm_.destroy();  // It may have been about to start.
}

// Starting.

/// Returns early, to be called again, while it is zeroing the RAM.
void Guest::start(WallClock clock) {
    if (vmm_.ram().empty()) {
        if (auto reserved = reserve(); !reserved)
            return refuse(reserved.error());
    }
    if (!vmm_.zero_ram(module_.function_count != 0))
        return;
    if (auto created = create(clock); !created)
        return refuse(Text<320>("module {}: {}", module_number_, explain(created.error())));
    log_start();
    terminal_.drain_root();
    storage_.begin(disks_);
    must(vmm_.start(), "start a VMM");
    life_.started(now_ms());
}

void Guest::refuse(std::string_view cause) {
    vmm_.halt();
    assignment_.disconnect();
    holding_.shut_down();
    reclaim();
    life_.ended(End::refused, now_ms());
    log("guest {}: refused: {}", module_.name, cause);
}

Result<void, Text<320>> Guest::reserve() {
    if (std::string_view problem = virtualization_problem(); !problem.empty())
        return Text<320>("{}", problem);
    if (!placed_)
        return Text<320>("module {}: {}", module_number_, placed_.error());
    if (!assigned_)
        return Text<320>("module {}: {}", module_number_, assigned_.error());
    if (!holding_.is_ready())
        return Text<320>("module {}: a device of its own does not come back from a reset; check "
                         "that it is seated",
                         module_number_);
    if (disks_.count && !storage_.is_usable())
        return Text<320>("module {}: it has disks, but blksvc is refused; mend that",
                         module_number_);
    if (auto served = networks_.check(module_); !served)
        return Text<320>("module {}: {}", module_number_, served.error());
    if (auto reserved = reserve_vm(memory_, vmm_, module_); !reserved)
        return Text<320>("module {}: {}", module_number_, reserved.error());
    return {};
}

Result<void> Guest::create(WallClock clock) {
    TRY(vmm_.create());
    TRY(terminal_.connect(vmm_, client_));
    auto [start, control] = TRY(furnish_vmm(memory_, vmm_, module_, clock));
    control_ = control;
    if (module_.function_count)
        TRY(assignment_.connect(vmm_, *start));
    TRY(networks_.connect(module_, vmm_, *start));
    return storage_.connect(disks_, vmm_, *start);
}

void Guest::log_start() const {
    Text<5 * max_vcpus> cpus("{}", cpus_[0]);
    for (u16 cpu : std::span(cpus_, module_.cpu_count).subspan(1))
        cpus.append(",{}", cpu);
    log("guest {}: started on CPU {} with {} MiB", module_.name, cpus, module_.memory / MiB);
    if (life_.starts())
        return;

    u64 own = (vmm_.private_bytes() - module_.memory + sizeof(ConsoleChannel)) / KiB;
    u64 quota = vmm_.quota_bytes() / KiB, image = vmm_.image_bytes() / KiB;
    log("guest {}: overhead {} KiB ({} private, {} kernel quota, {} shared image)", module_.name,
        own + quota + image, own, quota, image);
}

// Ending.

void Guest::press_button() {
    ++control_->button_presses;
    terminal_.signal(client_);
}

void Guest::end(End end, const Text<160>& cause, const Backtrace& backtrace) {
    vmm_.halt();
    assignment_.disconnect();
    control_ = nullptr;
    storage_.end(disks_);
    networks_.end(module_);
    farewell_ = {end, cause, backtrace, now_ms() + terminal_.patience_ms()};
}

void Guest::reclaim() {
    storage_.withdraw(disks_);
    vmm_.destroy();
    control_ = nullptr;
}

void Guest::announce(const Farewell& farewell) {
    std::string_view name = module_.name;
    bool was_told_to = life_.state() == RunState::stopping;
    u64 now = now_ms();
    life_.ended(farewell.end, now);

    switch (farewell.end) {
    case End::killed: return log("guest {}: killed", name);
    case End::refused:
        return log("guest {}: refused: module {}: its VMM cannot boot it; the VMM's last line says "
                   "why",
                   name, module_number_);
    case End::reboot: return log("guest {}: {}", name, was_told_to ? "stopped" : "rebooting");
    case End::powered_off: log("guest {}: powered off", name); break;
    case End::crashed: log_crash(Text<48>("guest {}", name), farewell.cause, farewell.backtrace);
    }
    if (was_told_to)
        log("guest {}: stopped", name);
    else if (life_.state() == RunState::waiting)
        log("guest {}: starts again in {} ms", name, life_.due() - now);
    else if (life_.state() == RunState::crashed)
        log("guest {}: stays down", name);
}

// Showing.

void Guest::describe(ComponentStatus& status) const {
    life_.describe(status);
    status.cpu_count = module_.cpu_count;
    std::ranges::copy(cpus_, status.host_cpu);
    status.memory = module_.memory;
}

ComponentStatus::Usage Guest::usage() const {
    if (!control_)
        return {};
    ComponentStatus::Usage usage = vmm_.usage();
    for (const auto& vcpu : std::span(control_->vcpus, module_.cpu_count)) {
        for (unsigned reason = 0; reason < exit_count; ++reason)
            usage.exits[reason] += vcpu.exits[reason];
    }
    return usage;
}

}  // namespace cairn::root
