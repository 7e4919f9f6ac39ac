#include "vmm/backend/device.hpp"

#include "vmm/machine.hpp"

namespace cairn::vmm {
namespace {

constexpr u32 other_system_peripheral = 0x08'80'00, register_bar_size = 16;

static_assert(sizeof(Backend) <= GuestBackend::storage_size);
static_assert(backend::slot == platform::slot::backend &&
              backend::driven_slot == platform::slot::assigned);
static_assert(backend::start_address >= platform::pci_window_end.value &&
              backend::windows_address + max_windows_size <= platform::io_apic.value);

}  // namespace

Backend::Backend(Machine& machine, const GuestBackend& grant)
    : Function({backend::vendor_id, backend::device_id, other_system_peripheral, 0}),
      machine_(machine), grant_(grant) {
    add_bar(0, pci::Space::ports, register_bar_size);
    add_intx();
}

Result<void> Backend::map_memory() const {
    constexpr Rights shared = Rights::read | Rights::write;
    TRY(host::map(grant_.start, {backend::start_address}, Rights::read));
    TRY(host::map(grant_.control, {backend::control_address}, shared));
    TRY(host::map(grant_.channel, {backend::channel_address}, shared));
    return host::map(grant_.windows, {backend::windows_address}, shared);
}

void Backend::write_register(unsigned, u64 offset, unsigned size, u64 value) {
    if (size != sizeof(u32))
        return;
    switch (backend::Register(offset)) {
    case backend::Register::signal: return host::signal_client();
    case backend::Register::acknowledge: return acknowledge();
    case backend::Register::finish: return machine_.stop(Ending{value});
    }
}

void Backend::acknowledge() {
    set<u16>(pci::header::command, get<u16>(pci::header::command) & ~pci::command::no_intx);
    set_intx(false);
}

}  // namespace cairn::vmm
