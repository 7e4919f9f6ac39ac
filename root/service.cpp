#include "root/service.hpp"

namespace cairn::root {
namespace {

/// A driver VM has one vCPU, where the other services are.
constexpr u16 vm_cpus[] = {0};

}  // namespace

Service::Service(Memory& memory, Terminal& terminal, const Settings& settings)
    : terminal_(terminal), settings_(settings), client_(terminal.add_service(settings.name)),
      process_(memory, {settings_.name, settings.program, memory.module(settings.module),
                        settings.quota_pages, shares::idle,
                        std::span(vm_cpus, settings.is_vm() ? 1 : 0)}) {}

Result<void> Service::create() {
    TRY(process_.create());
    TRY(terminal_.connect(process_, client_));
    if (!settings_.is_vm())
        return watchdog_.connect(process_);
    watchdog_.await_boot(settings_.boot_seconds);
    return watchdog_.connect(process_, vm_control_address);
}

bool Service::launch(Result<void> made) {
    if (!made) {
        process_.destroy();
        refuse(process_.is_loadable() ? explain(made.error()) : Text<160>("{}", not_loadable));
        return false;
    }
    control<ServiceControl>().shuts_down = is_to_finish_;
    must(process_.start(), "start a service");
    life_.started(now_ms());
    return true;
}

void Service::refuse(std::string_view cause) {
    life_.ended(End::refused, now_ms());
    log("{}: refused: module {}: {}", name(), settings_.module, cause);
}

void Service::restart() {
    life_.kill(now_ms());
    life_.start(now_ms());
}

bool Service::watch(bool has_missed_deadline) {
    if (!life_.is_alive())
        return false;
    if (auto report = process_.report()) {
        if (report->end() == End::refused && settings_.may_refuse) {
            process_.destroy();
            refuse("its last line says why");
            return true;
        }
        Backtrace backtrace = process_.backtrace(*report);
        log_crash(name(), report->cause(), backtrace);
        end(End::crashed);
    } else if (life_.state() == RunState::stopping) {
        end(End::killed);
        log("{}: killed", name());
    } else if (watchdog_.finds_hang(terminal_.signaller(client_)) || has_missed_deadline) {
        log_crash(
            name(),
            has_missed_deadline ? Text<160>("it did not let go of a client") : describe_hang(), "");
        end(End::crashed);
    } else {
        return false;
    }
    return true;
}

Text<160> Service::describe_hang() const {
    if (!is_booting())
        return Text<160>("it hangs");
    return Text<160>("it has not begun to serve within {} s; see its log, or raise start_timeout",
                     settings_.boot_seconds);
}

void Service::end(End end) {
    u64 now = now_ms();
    process_.destroy();
    life_.ended(end, now);
    if (life_.due() > now)
        log("{}: starts again in {} ms", name(), life_.due() - now);
}

void Service::ask_to_finish() {
    is_to_finish_ = true;
    if (life_.is_alive()) {
        control<ServiceControl>().shuts_down = 1;
        signal();
    }
}

void Service::describe(ComponentStatus& status) const {
    life_.describe(status);
    status.cpu_count = u16(process_.handler_cpus().size());
    status.memory = process_.ram_bytes();
}

}  // namespace cairn::root
