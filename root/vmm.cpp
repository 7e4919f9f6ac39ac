#include "root/vmm.hpp"

#include "root/assignment.hpp"

namespace cairn::root {
namespace {

// The VMM's memory space. Modules lie below 4 GiB, so each fits its window.
constexpr u64 kernel_window = 8 * GiB, initrd_window = 16 * GiB, guest_ram_address = 32 * GiB;

/// The file keeps its offset within a large page, so it needs few page tables whatever its size.
Result<Region> map_file(Process& vmm, u64 window, PhysicalRange file) {
    u64 address = window + align_down(file.base % large_page_size, page_size);
    TRY(vmm.map_constant(address, file, Rights::read));
    return Region{address, file.size};
}

}  // namespace

/// Parts for the VMM, each vCPU, disk and NIC, and a directory per GiB in each of two spaces.
u64 vmm_quota_pages(const Module& module, size_t function_count) {
    return 64 + 16 * u64{module.cpu_count} + 2 * u64{module.disk_count} +
           3 * u64{module.nic_count} + 2 * (align_up(module.memory, GiB) / GiB) +
           Assignment::vmm_quota_pages(function_count);
}

Result<void, Text<160>> reserve_vm(const Memory& memory, Process& vmm, const Module& module) {
    if (!vmm.is_loadable())
        return Text<160>("{}", not_loadable);
    if (u64 free = memory.free_bytes(); free < module.memory + MiB)
        return Text<160>("memory is {} MiB, but the machine has only {} MiB left for it; give it "
                         "less, or add memory",
                         module.memory / MiB, std::max(free, MiB) / MiB - 1);
    if (auto reserved = vmm.reserve_ram(module.memory); !reserved)
        return explain(reserved.error());
    return {};
}

Result<Furnishings> furnish_vmm(const Memory& memory, Process& vmm, const Module& module,
                                WallClock clock) {
    TRY(vmm.grant(vmm.domain(), selectors::domain, Rights::create | Rights::receive));
    auto control =
        TRY(vmm.map_private(control_address, GuestControl::size_for(module.cpu_count), read_write));

    GuestStart& start = *TRY(vmm.map_start_info<GuestStart>());
    start.name = Name::of(vmm.name());
    start.tsc_hz = boot_info().tsc_hz;
    start.vcpu = boot_info().vcpu;
    start.cpu_count = module.cpu_count;
    std::ranges::copy(vmm.handler_cpus(), start.host_cpu);
    start.manages = module.manages;
    start.has_seed = fill_random(start.seed);
    start.unix_seconds = clock.unix_seconds;
    start.unix_tsc = clock.tsc;
    auto command_line =
        decode_command_line(Words(module.command_line), {start.command_line, max_command_line});
    if (!command_line)
        return Error::bad_argument;
    start.command_line_size = u32(command_line->size());

    if (module.kernel) {
        start.kernel = TRY(map_file(vmm, kernel_window, memory.module(module.kernel)));
    } else {
        start.bios_storage = {kernel_window, GuestStart::bios_storage_size};
        TRY(vmm.map_private(kernel_window, start.bios_storage.size, read_write));
    }
    if (module.initrd)
        start.initrd = TRY(map_file(vmm, initrd_window, memory.module(module.initrd)));
    start.ram = {guest_ram_address, module.memory};
    TRY(vmm.map_ram(start.ram.address, read_write | Rights::execute));
    return Furnishings{&start, reinterpret_cast<GuestControl*>(control.data())};
}

Result<GuestControl*> furnish_component(Process& component, const Module& module, u64 life,
                                        WallClock clock) {
    ComponentStart& start = *TRY(component.map_start_info<ComponentStart>());
    start.name = Name::of(component.name());
    start.tsc_hz = boot_info().tsc_hz;
    start.life = life;
    start.unix_seconds = clock.unix_seconds;
    start.unix_tsc = clock.tsc;
    if (!decode_command_line(Words(module.command_line), {start.command_line, max_command_line}))
        return Error::bad_argument;
    start.memory = {guest_ram_address, module.memory};
    TRY(component.map_ram(start.memory.address, read_write));
    auto control =
        TRY(component.map_private(control_address, GuestControl::size_for(0), read_write));
    return reinterpret_cast<GuestControl*>(control.data());
}

}  // namespace cairn::root
