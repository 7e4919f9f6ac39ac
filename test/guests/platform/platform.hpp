// The 64-bit guest that tests its platform from inside. Its command line names one suite.
#pragma once

#include "test/guests/runtime.hpp"
#include <cairn/x86.hpp>

namespace guest {

using cairn::bit, cairn::bits, cairn::cpuid, cairn::read_tsc;
namespace cr0 = cairn::cr0;
namespace cr4 = cairn::cr4;
namespace exception = cairn::exception;
namespace msr = cairn::msr;
namespace rflags = cairn::rflags;

void test_instructions();
void test_emulation();
void test_interrupts();
void interrupt_self_for_ever();
void test_naps();
void test_input();
void test_clocks();
void test_memory(const BootInformation& boot);
void test_smp();
void test_virtio();
void read_pages(u32 count);
void drive_edu();
void run_network(const char* role);
void test_state(u64 seed);

inline constexpr u16 uart_scratch = com1 + 7;
inline constexpr u64 pm_timer_hz = 3'579'545;

/// KVM's paravirtual clock, for one CPU (Documentation/virt/kvm/x86/msr.rst).
struct alignas(32) ClockRecord {
    volatile u32 version, padding;
    volatile u64 tsc, nanoseconds;
    volatile u32 multiplier;
    volatile int8_t shift;
    volatile u8 flags;

    void enable() { write_msr(0x4b56'4d01, reinterpret_cast<u64>(this) | 1); }

    u64 now() const {
        for (;;) {
            u32 before = version;
            asm volatile("lfence" : : : "memory");
            u64 cycles = read_tsc() - tsc;
            cycles = shift < 0 ? cycles >> -shift : cycles << shift;
            u64 time = nanoseconds + u64(cairn::u128{cycles} * multiplier >> 32);
            if (before % 2 == 0 && before == version)
                return time;
        }
    }
};

struct [[gnu::packed]] TablePointer {
    u16 limit;
    const void* base;
};

/// The page-table entries of the first 16 MiB.
extern "C" volatile u64 ram_pages[];

inline void map(u64 page, u64 entry) {
    ram_pages[page / 4096] = entry;
    asm volatile("invlpg (%0)" : : "r"(page) : "memory");
}

/// The registers that an attempt starts with, and afterwards those that it ended with.
struct Registers {
    u64 rax = 0, rbx = 0, rcx = 0, rdx = 0, rsi = 0, rdi = 0;
};

struct Trap {
    static constexpr u64 none = 0xffff;

    u64 vector = none, error_code = 0;
    u64 offset = 0;  ///< Of the saved RIP from the start of the attempted code.
    u64 cr2 = 0, dr6 = 0;
};

/// Shared between ATTEMPT and the handler of exceptions.
struct Attempt {
    u64 start, end;
    Trap trap;
};
extern Attempt attempt;

/// Runs `setup` and then `code`, up to its first exception, and yields the Trap. After an exception
/// the guest is in ring 0 and the flags are clear. Both may use R8.
#define ATTEMPT_AFTER(setup, code, registers)                                                      \
    ({                                                                                             \
        attempt.trap = {};                                                                         \
        asm volatile("movq $98f, %[start]; movq $99f, %[end];" setup "; 98:" code                  \
                     "; 99: movq $0, %[end]"                                                       \
                     : [start] "=m"(attempt.start), [end] "=m"(attempt.end),                       \
                       "+a"((registers).rax), "+b"((registers).rbx), "+c"((registers).rcx),        \
                       "+d"((registers).rdx), "+S"((registers).rsi), "+D"((registers).rdi)         \
                     :                                                                             \
                     : "r8", "cc", "memory");                                                      \
        attempt.trap;                                                                              \
    })

#define ATTEMPT(code, registers) ATTEMPT_AFTER("", code, registers)

/// The same in ring 3 with these flags, where code that does not trap ends in #UD.
#define ATTEMPT_IN_RING_3(flags, code, registers)                                                  \
    ATTEMPT_AFTER("mov %%rsp, %%r8; push $0x23; push %%r8; push $" #flags                          \
                  "; push $0x1b; push $98f; iretq",                                                \
                  code "; ud2", registers)

/// Checks the vector, the error code and the saved RIP, shown as one number of 16 bits each.
void check_trap(const char* behaviour, const Trap& trap, u64 vector, u64 error_code = 0,
                u64 offset = 0);

namespace apic {
inline constexpr u32 id = 0x20, task_priority = 0x80, end_of_interrupt = 0xb0,
                     logical_destination = 0xd0, spurious = 0xf0, command = 0x300,
                     destination = 0x310, timer = 0x320, lint0 = 0x350, initial_count = 0x380,
                     current_count = 0x390, divider = 0x3e0, self_ipi = 0x3f0;
inline constexpr u32 masked = 1 << 16, undivided = 0xb;

u32 read(u32 offset);
void write(u32 offset, u32 value);
void enter_x2apic_mode();
}  // namespace apic

/// The PICs have the 16 vectors from here. All others are acknowledged at the local APIC.
inline constexpr u8 pic_vector = 0x20;

/// How often each interrupt and NMI has arrived.
extern volatile u32 arrivals[256];

/// If set, it runs for each interrupt and NMI before that is acknowledged.
extern void (*volatile on_interrupt)();

/// The RIP that the latest one saved.
extern volatile u64 interrupted_at;

/// While it is registered, the VMM may set this to spare the guest its next EOI.
extern volatile u32 eoi_flag;

void set_up_traps();

/// That, with the PICs masked and the local APIC on.
void set_up_platform();

void triple_fault();

/// Halts until `vector` has arrived `count` times. Interrupts are off before and after.
void await(u8 vector, u32 count = 1);

/// Spins on the PM timer.
void delay(u64 microseconds);

/// Read the RTC and route an input of the I/O APIC.
u8 read_rtc(u8 index);
void route(unsigned pin, u32 entry);

}  // namespace guest
