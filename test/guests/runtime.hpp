// What every test guest has: its boot information, COM1, and ACPI power-off. For 32 and 64 bits.
//
// The guests take layouts and numbers from the specifications, never from the VMM's headers, so
// that they also run on a bare PC and cannot share a mistake with what they test.
#pragma once

#include <stdint.h>

namespace guest {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

inline constexpr u16 com1 = 0x3f8;
inline constexpr uintptr_t io_apic = 0xfec0'0000, local_apic = 0xfee0'0000;

struct MemoryRange {
    u64 base, size;
    u32 type;
};

struct BootInformation {
    const char* protocol;
    const char* command_line;
    uintptr_t module, module_size;
    uintptr_t rsdp;
    MemoryRange ranges[32];
    unsigned range_count;
};

void read_boot_information(BootInformation& boot, u32 eax, u32 ebx, u32 esi);

/// Each guest defines this. When it returns, the run-time prints "done" and powers off.
void guest_main(const BootInformation& boot);

/// An ACPI table, or 0.
uintptr_t find_table(const char* signature);

/// The port of the ACPI PM timer.
u16 pm_timer_port();

[[noreturn]] void power_off();

void put(const char* text);
void put(u64 number);  ///< In hexadecimal, with 0x.

void print(auto... parts) {
    (put(parts), ...);
    put("\n");
}

/// These print "ok: BEHAVIOUR" or "FAILED: BEHAVIOUR: ...".
void check(const char* behaviour, u64 actual, u64 expected);
void check_between(const char* behaviour, u64 actual, u64 lowest, u64 highest);

bool starts_with(const char* text, const char* start);

/// The decimal number that the text starts with.
u32 number_in(const char* text);

/// Memory or a device register, at any alignment.
template <typename T>
T peek(uintptr_t address) {
    using Unaligned [[gnu::aligned(1), gnu::may_alias]] = T;
    return *reinterpret_cast<const volatile Unaligned*>(address);
}

inline void poke(uintptr_t address, u32 value) {
    *reinterpret_cast<volatile u32*>(address) = value;
}

template <typename T = u8>
T in(u16 port) {
    T value;
    asm volatile("in %1, %0" : "=a"(value) : "d"(port) : "memory");
    return value;
}

template <typename T = u8>
void out(u16 port, u32 value) {
    asm volatile("out %0, %1" : : "a"(T(value)), "d"(port) : "memory");
}

inline u64 read_msr(u32 number) {
    u32 low, high;
    asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(number) : "memory");
    return u64{high} << 32 | low;
}

inline void write_msr(u32 number, u64 value) {
    asm volatile("wrmsr" : : "c"(number), "a"(u32(value)), "d"(u32(value >> 32)) : "memory");
}

}  // namespace guest

/// For control and debug registers, such as READ_REGISTER(cr0).
#define READ_REGISTER(name)                                                                        \
    ({                                                                                             \
        uintptr_t content;                                                                         \
        asm volatile("mov %%" #name ", %0" : "=r"(content) : : "memory");                          \
        content;                                                                                   \
    })
#define WRITE_REGISTER(name, value)                                                                \
    asm volatile("mov %0, %%" #name : : "r"(uintptr_t(value)) : "memory")
