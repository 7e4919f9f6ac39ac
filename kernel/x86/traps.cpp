// Exceptions and interrupts.
#include "kernel/base/log.hpp"
#include "kernel/objects/thread.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/interrupts.hpp"
#include "kernel/x86/machine_check.hpp"

namespace cairn::kernel {

/// As entry.S builds it.
struct TrapFrame {
    u64 gpr[16];
    u64 vector, error_code;
    u64 rip, cs, rflags, rsp, ss;
};
static_assert(offsetof(TrapFrame, cs) == 152);

namespace {

/// In the kernel this runs only where interrupts are admitted, and leaves the rest to `dispatch`.
void handle_interrupt(Cpu& cpu, unsigned vector) {
    if (vector == apic::spurious_vector)
        return;
    if (vector == apic::timer_vector)
        cpu.scheduler.note_timer_interrupt();
    else
        interrupts::deliver(vector);
    apic::end_of_interrupt();
    cpu.interrupted = true;
}

[[noreturn]] void handle_fatal_exception(const TrapFrame& frame) {
    if (frame.vector == exception::machine_check)
        machine_check::handle();
    print("\r\n");
    log("exception ", frame.vector, " at ", Hex{frame.rip}, ", error code ", Hex{frame.error_code},
        ", CR2 ", Hex{read_cr<2>()}, ", RSP ", Hex{frame.rsp});
    panic_at("exception in the kernel", frame.rip, frame.rsp);
}

}  // namespace

extern "C" [[gnu::used]] void handle_trap(const TrapFrame& frame) {
    bool from_user = frame.cs & 3;
    bool is_interrupt = frame.vector >= exception_count;
    if (!is_interrupt && (!from_user || frame.vector == exception::double_fault ||
                          frame.vector == exception::machine_check))
        handle_fatal_exception(frame);

    Cpu& cpu = Cpu::local();
    if (is_interrupt)
        handle_interrupt(cpu, unsigned(frame.vector));
    if (!from_user)
        return;

    Thread& thread = Thread::current(cpu);
    Registers& registers = thread.interrupt();
    __builtin_memcpy(registers.gpr, frame.gpr, sizeof(frame.gpr));
    registers.gpr[rsp] = frame.rsp;
    registers.rip = frame.rip;
    registers.rflags = frame.rflags;
    if (is_interrupt)
        cpu.dispatch();
    thread.handle_exception(unsigned(frame.vector), frame.error_code);
}

}  // namespace cairn::kernel
