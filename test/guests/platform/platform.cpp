#include "test/guests/platform/platform.hpp"

namespace guest {

extern "C" u64 gdt[];
extern "C" const char trap_entries[];

Attempt attempt;
volatile u32 arrivals[256];
void (*volatile on_interrupt)();
volatile u64 interrupted_at;
volatile u32 eoi_flag;

struct Frame {
    u64 vector, error_code, rip, cs, rflags, rsp, ss;
};

namespace {

constexpr u16 kernel_code = 8, kernel_data = 16, task_selector = 40;

u64 idt[256][2];
u32 task_state[26];
alignas(16) u8 trap_stack[8192];
bool x2apic_mode;

void handle_interrupt(const Frame& frame) {
    constexpr u8 pic_end_of_interrupt = 0x20;
    arrivals[frame.vector] = arrivals[frame.vector] + 1;
    interrupted_at = frame.rip;
    if (on_interrupt)
        on_interrupt();
    if (frame.vector >= pic_vector + 16) {
        if (!__atomic_exchange_n(&eoi_flag, 0, __ATOMIC_RELAXED))
            apic::write(apic::end_of_interrupt, 0);
    } else if (frame.vector >= pic_vector) {
        if (frame.vector >= pic_vector + 8)
            out(0xa0, pic_end_of_interrupt);
        out(0x20, pic_end_of_interrupt);
    }
}

}  // namespace

extern "C" void handle_trap(Frame& frame) {
    if (frame.vector >= pic_vector || frame.vector == exception::nmi)
        return handle_interrupt(frame);
    if (!attempt.end) {
        print("FAILED: no stray exception: got ", frame.vector, " (", frame.error_code, ") at ",
              frame.rip);
        power_off();
    }
    attempt.trap = {frame.vector, frame.error_code, frame.rip - attempt.start, READ_REGISTER(cr2),
                    READ_REGISTER(dr6)};
    WRITE_REGISTER(dr6, 0xffff'0ff0);
    frame.rip = attempt.end;
    frame.cs = kernel_code;
    frame.ss = kernel_data;
    frame.rflags = rflags::always_one;
}

void set_up_traps() {
    constexpr u64 interrupt_gate = 0x8e, available_task = 0x89;
    for (unsigned vector = 0; vector < 256; ++vector) {
        u64 entry = reinterpret_cast<u64>(trap_entries) + 16 * vector;
        idt[vector][0] = bits(entry, 15, 0) | kernel_code << 16 | interrupt_gate << 40 |
                         bits(entry, 31, 16) << 48;
    }
    TablePointer pointer{sizeof(idt) - 1, idt};
    asm volatile("lidt %0" : : "m"(pointer) : "memory");

    task_state[1] = u32(reinterpret_cast<u64>(trap_stack + sizeof(trap_stack)));
    task_state[25] = sizeof(task_state) << 16;  // No I/O permission bitmap.
    gdt[task_selector / 8] =
        (sizeof(task_state) - 1) | reinterpret_cast<u64>(task_state) << 16 | available_task << 40;
    asm volatile("ltr %0" : : "r"(task_selector) : "memory");
}

void check_trap(const char* behaviour, const Trap& trap, u64 vector, u64 error_code, u64 offset) {
    check(behaviour, trap.vector << 32 | trap.error_code << 16 | u16(trap.offset),
          vector << 32 | error_code << 16 | offset);
}

u32 apic::read(u32 offset) {
    return x2apic_mode ? u32(read_msr(msr::x2apic + offset / 16)) : peek<u32>(local_apic + offset);
}

void apic::write(u32 offset, u32 value) {
    if (x2apic_mode)
        write_msr(msr::x2apic + offset / 16, value);
    else
        poke(local_apic + offset, value);
}

void apic::enter_x2apic_mode() {
    write_msr(msr::apic_base, read_msr(msr::apic_base) | bit(10));
    x2apic_mode = true;
}

void await(u8 vector, u32 count) {
    while (arrivals[vector] < count)
        asm volatile("sti; hlt; cli" : : : "memory");
}

void delay(u64 microseconds) {
    u16 port = pm_timer_port();
    u32 last = in<u32>(port);
    for (u64 ticks = 0; ticks < microseconds * pm_timer_hz / 1'000'000;) {
        u32 now = in<u32>(port);
        ticks += bits(now - std::exchange(last, now), 23, 0);
    }
}

u8 read_rtc(u8 index) {
    out(0x70, index);
    return in(0x71);
}

void route(unsigned pin, u32 entry) {
    poke(io_apic, 0x11 + 2 * pin);
    poke(io_apic + 0x10, 0);
    poke(io_apic, 0x10 + 2 * pin);
    poke(io_apic + 0x10, entry);
}

void triple_fault() {
    TablePointer nothing{};
    asm volatile("lidt %0; ud2" : : "m"(nothing));
}

void set_up_platform() {
    constexpr u32 apic_enabled = 1 << 8;
    set_up_traps();
    out(0x21, 0xff);
    out(0xa1, 0xff);
    apic::write(apic::spurious, apic_enabled | 0xff);
    apic::write(apic::divider, apic::undivided);
}

}  // namespace guest
