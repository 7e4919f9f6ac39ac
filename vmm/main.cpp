// The VMM's first thread: it loads the guest, wires up its vCPUs and hands them their time.
#include "vmm/acpi/tables.hpp"
#include "vmm/bios/rom.hpp"
#include "vmm/cpu/virtual_cpu.hpp"
#include "vmm/loaders/loader.hpp"
#include "vmm/objects.hpp"
#include <new>

namespace cairn::vmm {
namespace {

GuestControl& control() {
    return *reinterpret_cast<GuestControl*>(control_address);
}

/// A guest's only vCPU needs no lock. Each exit has an entry of its own, which knows at compile
/// time what state has arrived.
template <Exit exit, bool tells_length>
[[noreturn, gnu::hot]] void on_exit(u64 label, u64, u64) {
    ++control().vcpus[0].exits[std::to_underlying(exit)];
    reply(reinterpret_cast<VirtualCpu*>(label)->handle(exit, descriptor(exit, tells_length)));
}

template <bool tells_length>
[[noreturn, gnu::hot]] void on_shared_exit(u64 label, u64 number, u64) {
    auto& cpu = *reinterpret_cast<VirtualCpu*>(label);
    auto exit = Exit(number);
    ++control().vcpus[cpu.number()].exits[number];
    reply(cpu.handle_shared(exit, descriptor(exit, tells_length)));
}

template <bool tells_length, unsigned... numbers>
constexpr std::array<PortalEntry, handled_exits>
entries_for(std::integer_sequence<unsigned, numbers...>) {
    return {on_exit<Exit{numbers}, tells_length>...};
}

template <bool tells_length>
PortalEntry entry_for(unsigned exit, bool shared) {
    static constexpr auto entries =
        entries_for<tells_length>(std::make_integer_sequence<unsigned, handled_exits>());
    return shared ? on_shared_exit<tells_length> : entries[exit];
}

CpuState& state_of(VcpuSlot slot) {
    return reinterpret_cast<Message*>(slot.handler().message())->state;
}

Result<void> create_vcpu(const GuestStart& start, Machine& machine, VcpuSlot slot) {
    static_assert(sizeof(VirtualCpu) <= ThreadSlot::storage_size);
    auto* cpu = new (reinterpret_cast<void*>(slot.handler().storage()))
        VirtualCpu(machine, slot.number, state_of(slot),
                   CpuidTable(cpuid, start.vcpu, start.tsc_hz, {slot.number, start.cpu_count}));

    Thread handler{{{slot.handler().thread()}}};
    bool tells_length = start.vcpu.flags & VcpuFeatures::tells_length;
    for (unsigned exit = 0; exit < handled_exits; ++exit) {
        auto entry = (tells_length ? entry_for<true> : entry_for<false>)(exit, machine.is_shared());
        TRY(Portal::create(slot.event_base() + exit, handler, entry, reinterpret_cast<u64>(cpu),
                           descriptor(Exit{exit}, tells_length)));
    }
    if (slot.number != 0)
        TRY(Semaphore::create(slot.wakeup().selector, own_domain));
    TRY(Vcpu::create(slot.vcpu(), own_domain,
                     {start.host_cpu[slot.number], 0, u32(slot.event_base())}, slot.wakeup()));
    return {};
}

void load(const GuestStart& start, Machine& machine, CpuState& entry) {
    std::array<u8, platform::acpi_tables_size> tables{};
    if (!write_acpi_tables(tables, platform::acpi_tables, machine.equipment) ||
        !machine.memory.write_bytes(platform::acpi_tables, tables))
        panic("the ACPI tables do not fit");
    bios::install_rom(machine.memory, start.name.view());
    if (start.bios_storage.size != 0)
        return bios::Bios::first_entry.apply(entry);

    BootFiles files{
        start.kernel.bytes(), start.initrd.bytes(), {start.command_line, start.command_line_size}};
    if (auto loaded = load_guest(machine.memory, files, entry); !loaded) {
        log("{}", loaded.error().text());
        finish(Ending::refused);
    }
}

Result<void> launch(const GuestStart& start) {
    static Machine machine(start, control(), &console_channel());
    load(start, machine, state_of({0}));
    if (!machine.attach_disks({start.disks, start.disk_count}))
        finish(Ending::refused);
    if (start.bios_storage.size != 0)
        machine.attach_bios(start.bios_storage);
    machine.attach_nics({start.nics, start.nic_count});
    if (!machine.attach_functions({start.functions, start.function_count}))
        finish(Ending::refused);
    if (start.trust.program_count != 0)
        machine.attach_trust(start);
    if (start.backend.is_present())
        TRY(machine.attach_backend(start.backend));
    TRY(machine.map_memory(start.ram));

    TRY(Semaphore::create(lock_semaphore.selector, own_domain));
    for (unsigned number = 0; number < start.cpu_count; ++number)
        TRY(create_vcpu(start, machine, {number}));

    // This thread runs on the SC of vCPU 0, so that goes last.
    if (start.backend.is_present())
        TRY(SchedulingContext{{selectors::idle_time}}.bind(Vcpu{{{VcpuSlot{0}.vcpu()}}}));
    for (unsigned number = start.cpu_count; number-- > 0;) {
        VcpuSlot slot{number};
        TRY(SchedulingContext{{slot.handler().sc()}}.bind(Vcpu{{{slot.vcpu()}}}));
    }
    return {};
}

}  // namespace
}  // namespace cairn::vmm

void cairn::component_main(Message*) {
    log_to_console();
    if (auto launched = vmm::launch(start_info<GuestStart>()); !launched) {
        log("cannot create the virtual machine: {}", launched.error());
        finish(Ending::failed);
    }
    panic("the first thread ran after it gave its SC away");
}
