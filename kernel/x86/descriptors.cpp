#include "kernel/x86/descriptors.hpp"

#include "kernel/x86/constants.h"

#include <cairn/x86.hpp>

extern "C" const char trap_stubs[];

namespace cairn::kernel::descriptors {
namespace {

struct Gate {
    u16 offset_low, selector;
    u8 stack, attributes;
    u16 offset_middle;
    u64 offset_high;
};
static_assert(sizeof(Gate) == 16);

struct [[gnu::packed]] TablePointer {
    u16 limit;
    u64 base;
};

/// A VT-x exit sets the GDT's limit to 64 KiB, so all of that must be descriptors.
alignas(64) u64 gdt[8192];
alignas(64) Gate idt[256];

}  // namespace

void build() {
    // There is no 32-bit code segment, so components cannot leave 64-bit mode.
    gdt[SELECTOR_KERNEL_CODE / 8] = 0x00af'9b00'0000'ffff;
    gdt[SELECTOR_KERNEL_DATA / 8] = 0x00cf'9300'0000'ffff;
    gdt[SELECTOR_USER_DATA / 8] = 0x00cf'f300'0000'ffff;
    gdt[SELECTOR_USER_CODE / 8] = 0x00af'fb00'0000'ffff;

    constexpr u8 interrupt_gate = 0x8e, open_to_ring_3 = 0x60;
    for (unsigned vector = 0; vector < 256; ++vector) {
        u64 stub = reinterpret_cast<u64>(trap_stubs) + vector * TRAP_STUB_SIZE;
        u8 attributes = interrupt_gate | (vector == exception::breakpoint ? open_to_ring_3 : 0);
        idt[vector] = {u16(stub), SELECTOR_KERNEL_CODE, 0, attributes, u16(stub >> 16), stub >> 32};
    }
}

// These vectors can arrive on a user's stack, a guest's registers or a broken stack.
void use_task_stacks() {
    idt[exception::debug].stack = 1;
    idt[exception::nmi].stack = 2;
    idt[exception::double_fault].stack = idt[exception::machine_check].stack = 3;
}

void load() {
    TablePointer global{sizeof(gdt) - 1, gdt_base()}, interrupts{sizeof(idt) - 1, idt_base()};
    // The boot code's selectors mean the same here, so the segment registers can stay.
    asm volatile("lgdt %0; lidt %1; lldt %w2" : : "m"(global), "m"(interrupts), "r"(0) : "memory");
}

u64 gdt_base() {
    return reinterpret_cast<u64>(gdt);
}

u64 idt_base() {
    return reinterpret_cast<u64>(idt);
}

u16 task_selector(unsigned cpu) {
    return u16(0x40 + cpu * 16);
}

void load_task(unsigned cpu, const TaskState& task) {
    constexpr u64 limit = offsetof(TaskState, end_of_bitmap) - offsetof(TaskState, start);
    constexpr u64 available_tss = 0x89;
    u64 base = reinterpret_cast<u64>(&task.start);
    u16 selector = task_selector(cpu);
    gdt[selector / 8] =
        limit | bits(base, 23, 0) << 16 | available_tss << 40 | bits(base, 31, 24) << 56;
    gdt[selector / 8 + 1] = base >> 32;
    asm volatile("ltr %0" : : "r"(selector) : "memory");
}

}  // namespace cairn::kernel::descriptors
