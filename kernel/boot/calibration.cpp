#include "kernel/boot/calibration.hpp"

#include "kernel/base/panic.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/features.hpp"

#include <cairn/acpi.hpp>

namespace cairn::kernel {
namespace {

/// A clock's reading, and the TSC's at that moment.
struct Sample {
    u64 clock, tsc;
};

/// Keeps the reading that took least time, since an SMI can delay any one of them.
Sample sample(auto read_clock) {
    Sample best{};
    u64 shortest = ~u64{0};
    for (unsigned attempt = 0; attempt < 16; ++attempt) {
        u64 before = read_tsc();
        u64 clock = read_clock();
        if (u64 took = read_tsc() - before; took < shortest) {
            shortest = took;
            best = {clock, before + took / 2};
        }
    }
    return best;
}

/// Takes 50 ms. Returns 0 if the clock, which wraps beyond `mask`, does not run.
u64 measure_against(auto read_clock, u64 hz, u64 mask) {
    constexpr u64 most_polls_per_tick = 10'000;
    Sample start = sample(read_clock);
    for (u64 poll = 0, ticks = 0; ticks < hz / 20; ticks = (read_clock() - start.clock) & mask)
        if (++poll > most_polls_per_tick * (ticks + 1))
            return 0;
    Sample end = sample(read_clock);
    u64 ticks = (end.clock - start.clock) & mask;
    return ticks ? (end.tsc - start.tsc) * hz / ticks : 0;
}

/// ACPI 6.5, table 5.9: X_PM_TMR_BLK if that is a port, or else PM_TMR_BLK.
u64 measure_against_pm_timer(Bytes fadt) {
    auto wide = read_at<acpi::GenericAddress>(fadt, 208);
    bool is_port = wide && wide->is_usable() && wide->space == acpi::GenericAddress::Space::port;
    u16 port = u16(is_port ? wide->address : read_at<u32>(fadt, 76).value_or(0));
    auto read = [&] { return port_read<u32>(port); };
    return port ? measure_against(read, 3'579'545, bit(24) - 1) : 0;
}

/// HPET specification 1.0a, sections 2.3 and 3.2.4.
u64 measure_against_hpet(Bytes table) {
    constexpr u64 period = 1, configuration = 4, counter = 60;  // In words of 32 bits.
    constexpr u64 femtoseconds = 1'000'000'000'000'000, shortest = 1'000'000, longest = 100'000'000;
    u64 address = read_at<u64>(table, 44).value_or(0);
    if (!address || address % KiB || address >> features.physical_bits)
        return 0;
    auto* hpet = static_cast<volatile u32*>(kernel_space::map_device({address}));
    u32 tick = hpet[period], before = hpet[configuration];
    if (tick < shortest || tick > longest)
        return 0;
    hpet[configuration] = before | 1;
    u64 hz = measure_against([&] { return hpet[counter]; }, femtoseconds / tick, bit(32) - 1);
    hpet[configuration] = before;
    return hz;
}

/// Some CPUs name no crystal, and their TSC runs at their base frequency (SDM 3, 20.7.3).
u64 frequency_from_cpuid() {
    auto [denominator, numerator, crystal_hz, unused] = cpuid_or_zero(0x15);
    return denominator && crystal_hz ? u64{crystal_hz} * numerator / denominator
                                     : u16(cpuid_or_zero(0x16).eax) * u64{1'000'000};
}

}  // namespace

u64 calibrate_clocks(Bytes fadt, Bytes hpet) {
    Sample start = sample(apic::read_timer);
    u64 tsc_hz = measure_against_pm_timer(fadt);
    if (!tsc_hz)
        tsc_hz = measure_against_hpet(hpet);
    if (!tsc_hz)
        tsc_hz = frequency_from_cpuid();
    if (!tsc_hz)
        panic("cannot measure the TSC; turn the ACPI PM timer or the HPET on in the firmware");

    while (read_tsc() - start.tsc < tsc_hz / 100)
        pause();
    Sample end = sample(apic::read_timer);
    apic::set_rate(u32(end.clock - start.clock), end.tsc - start.tsc);
    return tsc_hz;
}

}  // namespace cairn::kernel
