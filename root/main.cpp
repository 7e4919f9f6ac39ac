// The root partition manager: starts what the module list names, supervises it, and powers the
// machine off when no guest is left. All of it runs on the first thread, except the portals'
// entries.
#include "lib/runtime.hpp"
#include "root/direct_output.hpp"
#include "root/hardware_report.hpp"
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

/// What is on the screen goes when the power does.
void leave_time_to_read() {
    constexpr u64 minutes = 2;
    const ConsoleInfo& console = boot_info().console;
    if (!console.screen.address || (console.uart.address && !list->find(Role::screen)))
        return;
    log("nothing is left to run; the machine goes off in {} minutes", minutes);
    (void)timer.down(read_tsc() + milliseconds(minutes * 60'000));
}

/// Ends by withdrawing the portals, so that the fault comes again and makes the kernel panic.
[[noreturn]] void report_own_crash(u64, u64 vector, u64) {
    Report report = Report::of_call(0, Report::Kind::exception, vector);
    Stack stack{reinterpret_cast<u64>(+stack_begin), {+stack_begin, +stack_end}};
    Region code{reinterpret_cast<u64>(+code_begin), Bytes(+code_begin, +code_end).size()};
    if (terminal) {
        terminal->seize_screen();
        terminal->seize();
    }
    log_crash("root", report.cause(), trace_back("root", report.rip, report.rsp, stack, code));
    log("exit status {}", ExitStatus::crashed);
    must(release({Space::capability, 0, exception_count}), "give up root's exception portals");
    reply();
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

void report_hardware(const Power& power) {
    static u32 signatures[256];
    size_t count = 0;
    acpi::for_each_table(multiboot_information(), map_firmware, [&](Physical table) {
        if (auto signature = read_at<u32>(map_firmware(table, sizeof(u32)), 0);
            signature && count < std::size(signatures))
            signatures[count++] = *signature;
    });
    u16 core_count = make_placer(false).core_count();
    Devices devices(memory);
    log_hardware_report({.boot = boot_info(),
                         .multiboot = multiboot_information(),
                         .processor = Processor(),
                         .virtualization_problem = virtualization_problem(),
                         .core_count = core_count,
                         .free_memory = memory.free_bytes(),
                         .tables = {signatures, count},
                         .fadt = find_table("FACP"),
                         .has_sleep_types = power.find_sleep_types().has_value(),
                         .has_date = read_wall_clock().unix_seconds != 0,
                         .has_keyboard = has_keyboard_controller(),
                         .devices = devices.inventory(),
                         .modules = list->modules()});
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

    Power power;
    if (list->modules()[0].reports) {
        report_hardware(power);
        direct::turn_pages();
    }
    ExitStatus status = supervisor.emplace(memory, *terminal, own_time).run(*list, power);
    if (supervisor->wants_reboot())
        reset_machine();
    if (status != ExitStatus::success && !supervisor->was_told_to_end())
        leave_time_to_read();
    log("exit status {}", status);
    power.turn_off();
}
