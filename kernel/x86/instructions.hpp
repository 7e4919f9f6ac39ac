// Privileged instructions.
#pragma once

#include <cairn/x86.hpp>

namespace cairn::kernel {

inline u64 read_msr(u32 number) {
    u32 low, high;
    asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(number));
    return u64{high} << 32 | low;
}

inline void write_msr(u32 number, u64 value) {
    asm volatile("wrmsr" : : "c"(number), "a"(u32(value)), "d"(u32(value >> 32)) : "memory");
}

template <unsigned Number>
u64 read_cr() {
    u64 value;
    asm volatile("mov %%cr%c1, %0" : "=r"(value) : "i"(Number));
    return value;
}

template <unsigned Number>
void write_cr(u64 value) {
    asm volatile("mov %0, %%cr%c1" : : "r"(value), "i"(Number) : "memory");
}

template <unsigned Number>
u64 read_dr() {
    u64 value;
    asm volatile("mov %%dr%c1, %0" : "=r"(value) : "i"(Number));
    return value;
}

template <unsigned Number>
void write_dr(u64 value) {
    asm volatile("mov %0, %%dr%c1" : : "r"(value), "i"(Number));
}

inline void spin_for(u64 ticks) {
    for (u64 start = read_tsc(); read_tsc() - start < ticks;)
        pause();
}

/// Takes the interrupts that are pending. STI holds them off for one more instruction.
inline void admit_interrupts() {
    asm volatile("sti; nop; cli" : : : "memory");
}

inline void wait_for_interrupt() {
    asm volatile("sti; hlt; cli" : : : "memory");
}

}  // namespace cairn::kernel
