// The boot, from top to bottom. Other CPUs are idle until root gives them work, so it needs no
// lock.
#include "kernel/base/log.hpp"
#include "kernel/boot/boot_memory.hpp"
#include "kernel/boot/calibration.hpp"
#include "kernel/boot/consoles.hpp"
#include "kernel/boot/other_cpus.hpp"
#include "kernel/boot/root.hpp"
#include "kernel/iommu/iommus.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/virtualization/virtualization.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/features.hpp"
#include "kernel/x86/interrupts.hpp"
#include "kernel/x86/reset.hpp"
#include "kernel/x86/speculation.hpp"

#include <algorithm>
#include <cairn/acpi.hpp>

extern "C" cairn::u64 __stack_chk_guard;

namespace cairn::kernel {
namespace {

/// `map` makes a device's memory reachable, or gives null. Returns false if a UART that was asked
/// for does not answer; COM1 is then the only other place where somebody may be listening.
bool start_consoles(Bytes information, const Options& options, auto map, auto map_table) {
    if (ScreenInfo screen = screen_of(information); screen.address && options.uses_screen)
        log_to(screen, map(Physical{screen.address}, screen.size()));
    if (options.uart_address == 0U && !options.uart_function)
        return true;
    UartInfo uart =
        choose_uart(options, acpi::find_table(information, acpi::signature("SPCR"), map_table));
    if (log_to(uart, uart.is_in_memory() ? map(Physical{uart.address}, uart.size()) : nullptr))
        return true;
    log_to(choose_uart({.uart_address = com1.address, .baud = options.baud}, {}), nullptr);
    return !options.uart_address && !options.uart_function;
}

/// For a panic before the kernel has page tables of its own.
void start_low_consoles(Bytes information, const Options& options) {
    auto map = [](Physical address, u64 size) {
        return fits(address.value, size, 4 * GiB) ? reinterpret_cast<u8*>(address.value) : nullptr;
    };
    start_consoles(information, options, map, [&](Physical address, u64 size) {
        return map(address, size) ? Bytes(map(address, size), size) : Bytes();
    });
}

void greet(Bytes information, const Options& options) {
    auto map = [](Physical address, u64 size) {
        bool exists = fits(address.value, size, bit(features.physical_bits));
        return exists ? kernel_space::map_device(address, size) : nullptr;
    };
    bool has_uart = start_consoles(information, options, map, kernel_space::map_firmware);
    print("\r\n");
    if (!has_uart)
        log("no UART answers where console= says; correct that, or enable it in the firmware");
    if (options.has_unknown_word)
        log("ignoring a word of the kernel's command line; write console=com1, com2, none, "
            "0x3e8 or 03:00.0, baud=N, clock=N, screen=none, and panic=halt or reboot");
}

u64 random_number() {
    u64 number = 0;
    if (features.rdrand)
        asm volatile("rdrand %0" : "=r"(number) : : "cc");
    return number ^ read_tsc() * 0x9e37'79b9'7f4a'7c15;
}

void reserve(BootInfo& boot_info, PhysicalRange range) {
    if (boot_info.reserved_count == std::size(boot_info.reserved))
        panic("the firmware lists too many I/O APICs and IOMMUs");
    boot_info.reserved[boot_info.reserved_count++] = range;
}

void start_interrupt_controllers(Bytes madt, BootInfo& boot_info) {
    constexpr PhysicalRange interrupt_messages{0xfee0'0000, 1 * MiB};
    reserve(boot_info, interrupt_messages);
    reserve(boot_info, {apic::physical_base().value, page_size});
    apic::map();
    interrupts::start();
    acpi::for_each_io_apic(madt, [&](const acpi::IoApic& io_apic) {
        reserve(boot_info, {align_down(io_apic.address, page_size), page_size});
        interrupts::add_io_apic({io_apic.address}, io_apic.first_interrupt, io_apic.id);
    });
}

/// Devices are not promised to reach a CPU in x2APIC mode without remapping (SDM 3, 12.12.6).
void choose_apic_mode(Bytes madt, bool remapping_serves_x2apic) {
    bool has_wide_ids = false;
    acpi::for_each_cpu(madt, [&](u32 id) { has_wide_ids |= id >= 0xff; });
    features.x2apic &=
        remapping_serves_x2apic || features.is_virtual || has_wide_ids || apic::is_in_x2apic_mode();
}

void start_iommus(iommu::Iommus& iommus, BootInfo& boot_info) {
    boot_info.iommu = iommus.start(boot_info.tsc_hz, features.x2apic, interrupts::fault_message());
    boot_info.remaps_interrupts = iommus.remaps_interrupts();
    for (PhysicalRange registers : iommus.registers())
        reserve(boot_info, registers);
    static_assert(std::extent_v<decltype(BootInfo::dma_regions)> == iommu::Topology::max_regions);
    for (PhysicalRange* next = boot_info.dma_regions; const auto& region : iommus.regions())
        *next++ = {region.first_page * page_size,
                   (region.end_page - region.first_page) * page_size};
    if (boot_info.iommu != Iommu::absent)
        iommu::iommus = &iommus;
}

[[noreturn, gnu::noinline]] void boot(Bytes loader_information, Options options, Physical address,
                                      Physical image) {
    PhysicalRange image_range{image.value, kernel_space::image_size()};
    ScreenInfo screen = screen_of(loader_information);
    PhysicalRange in_use[] = {
        image_range, {address.value, loader_information.size()}, {screen.address, screen.size()}};
    PhysicalRange pool = place_pool(loader_information, in_use).value_or(PhysicalRange{});
    if (!pool.size)
        panic("the modules leave no memory for the kernel; add memory or make them smaller");
    kernel_space::start(image, pool);

    void* copy = kernel_space::allocate(loader_information.size());
    __builtin_memcpy(copy, loader_information.data(), loader_information.size());
    Bytes information(static_cast<u8*>(copy), loader_information.size());
    greet(information, options);
    BootInfo& boot_info = *new (kernel_space::allocate(sizeof(BootInfo))) BootInfo{};
    reserve(boot_info, image_range);
    reserve(boot_info, pool);

    auto table = [&](const char(&name)[5]) {
        return acpi::find_table(information, acpi::signature(name), kernel_space::map_firmware);
    };
    Bytes madt = table("APIC"), fadt = table("FACP");
    reset::prepare(fadt, options.reboots_on_panic);
    if (madt.empty())
        panic("the firmware gives no ACPI MADT; turn ACPI on in its setup");
    start_interrupt_controllers(madt, boot_info);
    auto& iommus = *new (kernel_space::allocate(sizeof(iommu::Iommus))) iommu::Iommus;
    choose_apic_mode(madt, iommus.discover({table("DMAR"), table("IVRS"), table("MCFG"),
                                            information, interrupts::io_apic_ids()}));

    virtualization::detect();
    Cpu& cpu = Cpu::create();
    cpu.start();
    boot_info.tsc_hz = calibrate_clocks(fadt, table("HPET"));
    reset::set_clock(boot_info.tsc_hz);
    boot_info.vcpu = virtualization::vcpu_features();
    start_other_cpus(information, madt, image, boot_info.tsc_hz);
    descriptors::use_task_stacks();
    boot_info.cpu_count = Cpu::count();
    for (unsigned number = 0; number < Cpu::count(); ++number)
        boot_info.apic_id[number] = (*Cpu::find(number))->apic_id;

    log("Cairn at ", Hex{image.value}, ": ", Cpu::count(), Cpu::count() == 1 ? " CPU" : " CPUs",
        ", TSC ", boot_info.tsc_hz / 1000, " kHz, pool ", pool.size / MiB, " MiB");
    boot_info.speculation = speculation::describe();
    start_iommus(iommus, boot_info);
    boot_info.console = console_info();
    create_root(information, boot_info);
    cpu.dispatch();
}

}  // namespace

extern "C" [[noreturn, gnu::used]] void start_kernel(u32 magic, Physical address, Physical image) {
    descriptors::build();
    descriptors::load();
    if (magic != multiboot2::loader_magic) {
        log_to(com1, nullptr);
        panic("not started by Multiboot2; load the kernel with GRUB's multiboot2 command");
    }
    detect_features();
    undo_tsc_adjustment();
    __stack_chk_guard = random_number();

    const u8* start = kernel_space::boot_data(address);
    Bytes information(start, *read_at<u32>({start, sizeof(u32)}, 0));
    Options options = Options::of(information);
    start_low_consoles(information, options);
    boot(information, options, address, image);
}

}  // namespace cairn::kernel
