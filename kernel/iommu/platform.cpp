#include "kernel/iommu/platform.hpp"

#include "kernel/memory/kernel_space.hpp"

#include <cairn/acpi.hpp>

namespace cairn::kernel::iommu {
namespace {

template <typename T>
volatile T& at(volatile void* base, u64 offset) {
    asm volatile("" : : : "memory");
    return static_cast<volatile T*>(base)[offset / sizeof(T)];
}

}  // namespace

Registers Registers::map(Physical address, u64 size) {
    return {kernel_space::map_device(address, size)};
}

std::optional<Registers> Registers::of_function(Bytes mcfg, Device device) {
    std::optional<Registers> found;
    u64 bus = bits(device, 15, 8);
    acpi::for_each_ecam(mcfg, [&](const acpi::Ecam& ecam) {
        if (!found && ecam.segment == device >> 16 && ecam.first_bus <= bus && bus <= ecam.last_bus)
            found = map({ecam.address + u16(device) * page_size}, page_size);
    });
    return found;
}

u32 Registers::read32(u64 offset) const {
    return at<u32>(base, offset);
}

u64 Registers::read64(u64 offset) const {
    return at<u64>(base, offset);
}

void Registers::write32(u64 offset, u32 value) const {
    at<u32>(base, offset) = value;
}

void Registers::write64(u64 offset, u64 value) const {
    at<u64>(base, offset) = value;
}

void write_back(const void* memory, u64 size) {
    constexpr u64 line_size = 64;
    auto start = reinterpret_cast<u64>(memory);
    for (u64 line = align_down(start, line_size); line < start + size; line += line_size)
        asm volatile("clflush (%0)" : : "r"(line) : "memory");
    asm volatile("mfence" : : : "memory");
}

}  // namespace cairn::kernel::iommu
