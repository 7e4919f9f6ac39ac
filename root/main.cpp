// The root partition manager: starts what the module list names, supervises it, and powers the
// machine off when no guest is left. All of it runs on the first thread, except the portals'
// entries.
#include "lib/runtime.hpp"
#include "root/direct_output.hpp"
#include "root/supervisor.hpp"

extern "C" const cairn::u8 code_begin[], code_end[], stack_begin[], stack_end[];

namespace cairn::root {
namespace {

Memory memory;
std::optional<ModuleList> list;
std::optional<Terminal> terminal;
std::optional<Supervisor> supervisor;

[[noreturn]] void sleep_for_ever() {
    for (;;)
        (void)timer.down();
}

[[noreturn]] void exit_with(ExitStatus status) {
    log("exit status {}", status);
    log("cannot power off: {}; it is now safe to turn the machine off", power_off());
    sleep_for_ever();
}

/// What is on the screen goes when the power does.
void leave_time_to_read() {
    constexpr u64 minutes = 2;
    const ConsoleInfo& console = boot_info().console;
    if (!console.screen.address || (console.uart.address && !list->find(Role::screen)))
        return;
    log("nothing is left to run; the machine goes off in {} minutes", minutes);
    (void)timer.down(read_tsc() + milliseconds(minutes * 60'000));
}

[[noreturn]] void report_own_crash(u64, u64 vector, u64) {
    Report report = Report::of_call(0, Report::Kind::exception, vector);
    Stack stack{reinterpret_cast<u64>(+stack_begin), {+stack_begin, +stack_end}};
    Region code{reinterpret_cast<u64>(+code_begin), Bytes(+code_begin, +code_end).size()};
    if (terminal) {
        terminal->seize_screen();
        terminal->seize();
    }
    log_crash("root", report.cause(), trace_back("root", report.rip, report.rsp, stack, code));
    exit_with(ExitStatus::crashed);
}

Result<void> catch_own_exceptions() {
    Thread handler = TRY(handler_on(memory, 0));
    for (Selector vector = 0; vector < exception_count; ++vector)
        TRY(Portal::create(vector, handler, report_own_crash, 0, Report::state));
    return {};
}

/// The SC that root starts on has the highest priority and no budget, and cannot be destroyed. So
/// it goes to a thread that sleeps.
Result<std::array<SchedulingContext, 2>> take_own_shares() {
    std::array contexts{TRY(shares::root.create(free_selectors.take(), 0)),
                        TRY(shares::idle.create(free_selectors.take(), 0))};
    for (SchedulingContext context : contexts)
        TRY(context.bind({{root_thread}}));

    alignas(16) static u64 stack[64];
    Thread sleeper = TRY(Thread::create(
        free_selectors.take(), machine_domain, {0, 0, 0}, ThreadSlot{parking_slot}.message(),
        reinterpret_cast<u64>(std::end(stack) - 1), reinterpret_cast<u64>(&sleep_for_ever)));
    TRY(SchedulingContext{{root_sc}}.bind(sleeper));
    return contexts;
}

}  // namespace
}  // namespace cairn::root

void cairn::component_main(Message*) {
    using namespace root;
    direct::open();
    log_sink = direct::write;
    must(Semaphore::create(events.selector, machine_domain), "create a semaphore");
    must(Semaphore::create(timer.selector, machine_domain), "create a semaphore");
    list.emplace(memory.discover());
    must(catch_own_exceptions(), "create root's exception portals");
    auto own_time = must(take_own_shares(), "create root's SCs");
    Process::audits = list->modules()[0].audits;
    terminal.emplace(memory, *list);
    log_sink = [](std::string_view line) { terminal->write_line(line); };

    ExitStatus status = supervisor.emplace(memory, *terminal, own_time).run(*list);
    if (supervisor->wants_reboot()) {
        log("rebooting the machine");
        reset_machine();
        log("the machine ignored each request to reset");
    }
    if (status != ExitStatus::success && !supervisor->was_told_to_end())
        leave_time_to_read();
    exit_with(status);
}
