#include "kernel/x86/fpu.hpp"

#include "kernel/base/panic.hpp"
#include "kernel/x86/features.hpp"
#include "kernel/x86/instructions.hpp"

#include <algorithm>

namespace cairn::kernel::fpu {
namespace {

/// x87, SSE, AVX, AVX-512 and the protection keys.
constexpr u64 known_components = 0x2e7;
constexpr Area initial_area{.control_word = 0x37f, .mxcsr = 0x1f80};

u64 host_xcr0;
u32 mxcsr_mask;

void write_xcr0(u64 value) {
    asm volatile("xsetbv" : : "c"(0), "a"(u32(value)), "d"(0));
}

u64 read_xcr0() {
    u32 value;
    asm volatile("xgetbv" : "=a"(value) : "c"(0) : "edx");
    return value;
}

void restore(const Area& area) {
    // Older AMD CPUs restore the x87 error pointers only while an exception is pending.
    asm volatile("fninit");
    if (host_xcr0)
        asm volatile("xrstor64 %0" : : "m"(area), "a"(u32(host_xcr0)), "d"(0));
    else
        asm volatile("fxrstor64 %0" : : "m"(area));
}

}  // namespace

void Area::reset() {
    *this = initial_area;
}

bool Area::is_valid() const {
    return !(mxcsr & ~fpu::mxcsr_mask) && !(components_in_use & ~host_xcr0) &&
           std::ranges::all_of(reserved, [](u64 word) { return word == 0; });
}

void start() {
    if (features.xsave) {
        host_xcr0 = cpuid(0xd).eax & known_components;
        write_xcr0(host_xcr0);
        ASSERT(cpuid(0xd).ebx <= sizeof(Area));
    }
    unlock();
    wipe();
    Area probe{};
    save(probe);
    mxcsr_mask = probe.mxcsr_mask ? probe.mxcsr_mask : 0xffbf;
    lock();
}

u64 components() {
    return host_xcr0;
}

void lock() {
    write_cr<0>(locked_cr0);
}

void unlock() {
    asm volatile("clts");
}

void load(const Area& area, u64 xcr0) {
    restore(area);
    if (xcr0 != host_xcr0)
        write_xcr0(xcr0);
}

u64 save(Area& area) {
    // A guest can use components that its XCR0 leaves out, such as SSE and the protection keys.
    u64 xcr0 = host_xcr0 ? read_xcr0() : 0;
    if (xcr0 != host_xcr0)
        write_xcr0(host_xcr0);
    if (host_xcr0)
        asm volatile("xsave64 %0" : "+m"(area) : "a"(u32(host_xcr0)), "d"(0));
    else
        asm volatile("fxsave64 %0" : "+m"(area));
    return xcr0;
}

void wipe() {
    restore(initial_area);
}

}  // namespace cairn::kernel::fpu
