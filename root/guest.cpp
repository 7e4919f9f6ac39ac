#include "root/guest.hpp"

#include "root/vmm.hpp"

namespace cairn::root {

Guest::Guest(Memory& memory, Terminal& terminal, Devices& devices, Storage& storage,
             Networks& networks, const Module& module, size_t module_number)
    : memory_(memory), terminal_(terminal), storage_(storage), networks_(networks), module_(module),
      module_number_(module_number), client_(terminal.add_guest(module)),
      disks_(storage.add_guest(module, client_)),
      process_(memory, {.name = module.name,
                        .program = module.is_vm() ? "vmm" : module.name.view(),
                        .image = memory.module(module_number),
                        .quota_pages = vmm_quota_pages(module, module.function_count) +
                                       Trust::vmm_quota_pages(memory, module),
                        .share = {module.priority, module.budget_percent, module.period_ms},
                        .handler_cpus = {cpus_, module.is_vm() ? module.cpu_count : 0U}}),
      holding_(memory, devices, {pci::Owner::Kind::guest, module.name, client_}),
      life_(module.restart, module.stop_timeout_ms) {
    networks.add_guest(module, client_);
    for (const Module::Function& wanted : std::span(module.functions, module.function_count)) {
        if (auto taken = holding_.take(wanted); !taken && assigned_)
            assigned_ = taken;
    }
}

void Guest::place(Placer& placer) {
    placed_ = placer.place(module_, cpus_);
    process_.set_cpu(cpus_[0]);
}

void Guest::open() {
    if (!module_.function_count || !assigned_ || !placed_)
        return;
    assigned_ = assignment_.open(process_, terminal_.wakeup(client_), module_.memory);
    for (const Holding::Function& function : holding_.functions()) {
        if (assigned_ && !function.control.can_reset())
            log("{}: device {} has no reset, and keeps its state when the guest restarts", title(),
                pci_name(function.entry.device));
    }
}

u64 Guest::supervise(WallClock clock) {
    if (auto report = process_.report())
        end(report->end(), report->cause(), process_.backtrace(*report));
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
            log("{}: stopping", title());
        life_.stop(now_ms());
    }
    if (verb == Verb::start || verb == Verb::restart)
        life_.start(now_ms());
    if (verb == Verb::kill)
        life_.kill(now_ms());
    if (life_.state() == RunState::stopped)
        process_.destroy();  // It may have been about to start.
}

// Starting.

/// Returns early, to be called again, while it is zeroing the RAM.
void Guest::start(WallClock clock) {
    if (process_.ram().empty()) {
        if (auto reserved = reserve(); !reserved)
            return refuse(reserved.error());
    }
    if (!process_.zero_ram(module_.function_count != 0))
        return;
    if (auto created = create(clock); !created)
        return refuse(Text<320>("module {}: {}", module_number_, explain(created.error())));
    log_start();
    terminal_.drain_root();
    storage_.begin(disks_);
    must(process_.start(), "start a guest");
    life_.started(now_ms());
}

void Guest::refuse(std::string_view cause) {
    process_.halt();
    assignment_.disconnect();
    holding_.shut_down();
    reclaim();
    life_.ended(End::refused, now_ms());
    log("{}: refused: {}", title(), cause);
}

Result<void, Text<320>> Guest::reserve() {
    if (std::string_view problem = virtualization_problem(); module_.is_vm() && !problem.empty())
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
    if (auto reserved = reserve_vm(memory_, process_, module_); !reserved)
        return Text<320>("module {}: {}", module_number_, reserved.error());
    return {};
}

Result<void> Guest::create(WallClock clock) {
    TRY(process_.create());
    TRY(terminal_.connect(process_, client_));
    if (!module_.is_vm()) {
        control_ = TRY(furnish_component(process_, module_, life_.starts() + 1, clock));
        return {};
    }
    auto [start, control] = TRY(furnish_vmm(memory_, process_, module_, clock));
    control_ = control;
    if (module_.function_count)
        TRY(assignment_.connect(process_, *start));
    TRY(networks_.connect(module_, process_, *start));
    return storage_.connect(disks_, process_, *start);
}

void Guest::log_start() const {
    Text<5 * max_vcpus> cpus("{}", cpus_[0]);
    for (u16 cpu : std::span(cpus_, module_.cpu_count).subspan(1))
        cpus.append(",{}", cpu);
    log("{}: started on CPU {} with {} MiB", title(), cpus, module_.memory / MiB);
    if (life_.starts())
        return;

    u64 own = (process_.private_bytes() - module_.memory + sizeof(ConsoleChannel)) / KiB;
    u64 quota = process_.quota_bytes() / KiB, image = process_.image_bytes() / KiB;
    log("{}: overhead {} KiB ({} private, {} kernel quota, {} shared image)", title(),
        own + quota + image, own, quota, image);
}

// Ending.

void Guest::press_button() {
    ++control_->button_presses;
    terminal_.signal(client_);
}

void Guest::end(End end, const Text<160>& cause, const Backtrace& backtrace) {
    process_.halt();
    assignment_.disconnect();
    control_ = nullptr;
    storage_.end(disks_);
    networks_.end(module_);
    farewell_ = {end, cause, backtrace, now_ms() + terminal_.patience_ms()};
}

void Guest::reclaim() {
    storage_.withdraw(disks_);
    process_.destroy();
    control_ = nullptr;
}

void Guest::announce(const Farewell& farewell) {
    bool was_told_to = life_.state() == RunState::stopping;
    u64 now = now_ms();
    life_.ended(farewell.end, now);

    switch (farewell.end) {
    case End::killed: return log("{}: killed", title());
    case End::refused:
        return log("{}: refused: module {}: {} last line says why", title(), module_number_,
                   module_.is_vm() ? "its VMM cannot boot it; the VMM's" : "its");
    case End::reboot:
        return log("{}: {}", title(),
                   was_told_to       ? "stopped"
                   : module_.is_vm() ? "rebooting"
                                     : "starts again");
    case End::powered_off:
        log("{}: {}", title(), module_.is_vm() ? "powered off" : "finished");
        break;
    case End::crashed: log_crash(title(), farewell.cause, farewell.backtrace);
    }
    if (was_told_to)
        log("{}: stopped", title());
    else if (life_.state() == RunState::waiting)
        log("{}: starts again in {} ms", title(), life_.due() - now);
    else if (life_.state() == RunState::crashed)
        log("{}: stays down", title());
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
    ComponentStatus::Usage usage = process_.usage();
    for (const auto& vcpu : std::span(control_->vcpus, process_.handler_cpus().size())) {
        for (unsigned reason = 0; reason < exit_count; ++reason)
            usage.exits[reason] += vcpu.exits[reason];
    }
    return usage;
}

}  // namespace cairn::root
