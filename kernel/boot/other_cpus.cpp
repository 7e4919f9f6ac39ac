#include "kernel/boot/other_cpus.hpp"

#include "kernel/base/log.hpp"
#include "kernel/boot/boot_memory.hpp"
#include "kernel/boot/cpu_checks.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/virtualization/virtualization.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/cpu.hpp"
#include "kernel/x86/features.hpp"

#include <algorithm>
#include <cairn/acpi.hpp>

namespace cairn::kernel {

extern "C" {
extern const u8 trampoline[], trampoline_addresses[], trampoline_end[];
[[noreturn]] void halt_forever();

/// Whoever takes this first, the new CPU or the first one giving up, decides whether it starts.
[[gnu::used]] constinit std::atomic<Cpu*> starting_cpu = nullptr;
}

namespace {

constinit InstructionSet boot_cpus_instructions;
constinit std::atomic<u64> boot_cpus_time = 1;  ///< The starting CPU asks by making it 0.
constinit std::atomic<bool> is_left_out = false;

u64 read_tsc_in_order() {
    asm volatile("mfence; lfence" : : : "memory");
    return read_tsc();
}

u64 ask_for_time() {
    for (boot_cpus_time = 0; !boot_cpus_time;)
        pause();
    return boot_cpus_time;
}

/// Only the first way loses no time between the read and the write.
void move_tsc(u64 ticks) {
    u32 number = features.tsc_adjust ? msr::tsc_adjust : msr::tsc;
    write_msr(number, read_msr(number) + ticks);
}

/// Runs on a new CPU, before that relies on any of the boot CPU's features.
bool is_like_boot_cpu() {
    auto leave_out = [](auto... reason) {
        u32 id = cpuid_or_zero(0xb).ebx ? cpuid(0xb).edx : cpuid(1).ebx >> 24;
        log("the CPU with APIC ID ", id, " stays unused: its ", reason...,
            " differs from the boot CPU's");
        return false;
    };
    lift_cpuid_limit();
    if (u32 leaf = InstructionSet::read(cpuid_or_zero).difference(boot_cpus_instructions))
        return leave_out("CPUID leaf ", Hex{leaf});
    if (!virtualization::is_as_detected())
        return leave_out("VT-x or AMD-V");
    if (apic::is_in_x2apic_mode() && !features.x2apic)
        return leave_out("APIC mode");
    undo_tsc_adjustment();
    return align_tsc(read_tsc_in_order, ask_for_time, move_tsc) || leave_out("TSC");
}

/// The enabled CPUs other than this one, each once.
std::span<u32> list_cpus(Bytes madt) {
    static u32 ids[max_cpus - 1];
    size_t count = 0;
    acpi::for_each_cpu(madt, [&](u32 id) {
        if (id == apic::id() || std::find(ids, ids + count, id) != ids + count)
            return;
        if (!apic::can_address(id))
            log("the CPU with APIC ID ", id, " stays unused: it needs x2APIC mode");
        else if (count == std::size(ids))
            log("too many CPUs; the one with APIC ID ", id, " stays unused");
        else
            ids[count++] = id;
    });
    return {ids, count};
}

/// Meanwhile it tells the time to the CPU that is starting.
bool wait(u64 ticks, auto is_done) {
    for (u64 start = read_tsc();; pause()) {
        bool is_late = read_tsc() - start > ticks;
        if (!boot_cpus_time)
            boot_cpus_time = read_tsc_in_order();
        if (is_done())
            return true;
        if (is_late)
            return false;
    }
}

/// The CPU has had its INIT (SDM 3, 10.4.4). If it stays unused it gets another, after which it
/// takes no NMI.
void start_cpu(u32 id, Physical page, u64 tsc_hz) {
    unsigned number = Cpu::count();
    is_left_out = false;
    starting_cpu = &Cpu::create();
    auto has_arrived = [] { return !starting_cpu; };
    apic::send(id, apic::startup | u32(page.page()));
    if (!wait(tsc_hz / 5000, has_arrived))
        apic::send(id, apic::startup | u32(page.page()));

    if (!wait(10 * tsc_hz, has_arrived) && starting_cpu.exchange(nullptr))
        log("the CPU with APIC ID ", id, " stays unused: it does not start");
    else if (!wait(60 * tsc_hz, [&] { return Cpu::count() > number || is_left_out; }))
        panic("a CPU stopped while it was starting");
    if (Cpu::count() == number)
        apic::send(id, apic::init);
}

}  // namespace

extern "C" [[noreturn, gnu::used]] void start_other_cpu(Cpu* cpu) {
    descriptors::load();
    write_cr<3>(kernel_space::table().root().value);
    if (!is_like_boot_cpu()) {
        is_left_out = true;
        halt_forever();
    }
    cpu->start();
    cpu->dispatch();
}

void start_other_cpus(Bytes information, Bytes madt, Physical image, u64 tsc_hz) {
    std::span<u32> ids = list_cpus(madt);
    auto page = find_low_page(information);
    if (ids.empty())
        return;
    if (!page)
        return log("there is no RAM below 1 MiB to start other CPUs from; they stay unused");

    // A module may lie there, so the page is only borrowed.
    u8 borrowed[128];
    u8* code = kernel_space::boot_data(*page);
    auto size = u64(trampoline_end) - u64(trampoline);
    ASSERT(size <= sizeof(borrowed));
    __builtin_memcpy(borrowed, code, size);
    __builtin_memcpy(code, trampoline, size);
    auto* addresses = reinterpret_cast<u32*>(code + (u64(trampoline_addresses) - u64(trampoline)));
    for (u32& address : std::span(addresses, 3))
        address += u32(image.value);

    boot_cpus_instructions = InstructionSet::read(cpuid_or_zero);
    for (u32 id : ids)
        apic::send(id, apic::init);
    wait(tsc_hz / 100, [] { return false; });
    for (u32 id : ids)
        start_cpu(id, *page, tsc_hz);
    __builtin_memcpy(code, borrowed, size);
}

}  // namespace cairn::kernel
