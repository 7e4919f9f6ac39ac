// The GDT and IDT, which all CPUs share, and each CPU's TSS.
#pragma once

#include <cairn/types.hpp>

namespace cairn::kernel {

/// SDM 3, 10.7. It starts 4 bytes into this, so that its 64-bit fields are aligned.
struct TaskState {
    u32 padding, start;
    u64 ring_stack[3];
    u64 reserved_1;
    u64 debug_stack, nmi_stack, abort_stack, more_stacks[4];
    u64 reserved_2;
    u16 reserved_3, bitmap_offset;
    u32 padding_2;
    u64 port_bitmap[1024];
    u8 end_of_bitmap;

    static constexpr u16 bitmap_on = 108, bitmap_off = 0xffff;
};
static_assert(offsetof(TaskState, bitmap_offset) - offsetof(TaskState, start) == 102 &&
              offsetof(TaskState, port_bitmap) - offsetof(TaskState, start) ==
                  TaskState::bitmap_on);

namespace descriptors {

/// Once loaded, the tables serve ring 0 even without a TSS, so that an early NMI does no harm.
void build();
void load();

/// Runs when every CPU has its TSS, and before any leaves ring 0.
void use_task_stacks();

u64 gdt_base();
u64 idt_base();
u16 task_selector(unsigned cpu);

/// Also restores the TSS's limit, which a VT-x exit cuts short.
void load_task(unsigned cpu, const TaskState& task);

}  // namespace descriptors
}  // namespace cairn::kernel
