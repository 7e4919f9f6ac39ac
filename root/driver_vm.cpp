#include "root/driver_vm.hpp"

#include "root/vmm.hpp"

namespace cairn::root {
namespace {

// The VMM's memory space, around the driver's control.
constexpr u64 start_address = Service::vm_control_address + page_size,
              storage_address = start_address + 2 * page_size,
              windows_address = link_address + 2 * large_page_size;

static_assert(link_address + sizeof(net::Channel) <= windows_address);

}  // namespace

Result<void, Refusal> DriverVm::open(bool, u64 table_pages) {
    Process& vmm = service_.process();
    if (std::string_view problem = virtualization_problem(); !problem.empty())
        return Refusal("{}", problem);
    TRY(assignment_.open(vmm, service_.wakeup(), module_.memory));
    if (auto reserved = reserve_vm(memory_, vmm, module_); !reserved) {
        vmm.destroy();
        return Refusal("{}", reserved.error());
    }
    vmm.keep_ram();
    vmm.add_quota(table_pages);
    return {};
}

Result<void> DriverVm::furnish(ServiceStart common, const std::optional<DriverClient>& client) {
    Process& vmm = service_.process();
    Device device = function().entry.device;
    GuestStart& start = *TRY(furnish_vmm(memory_, vmm, module_, WallClock{})).start;
    start.backend = {.start = {start_address, page_size},
                     .control = {Service::vm_control_address, page_size},
                     .channel = {link_address, client->channel.size},
                     .windows = {windows_address, client->windows.size},
                     .storage = {storage_address, GuestBackend::storage_size}};

    auto shown = TRY(vmm.map_private(start_address, sizeof(backend::Start), Rights::read));
    *reinterpret_cast<backend::Start*>(shown.data()) = {
        common, device, {{backend::windows_address, client->windows.size}, client->windows.base}};
    TRY(vmm.map_shared(windows_address, client->windows, read_write));
    TRY(vmm.map_private(storage_address, GuestBackend::storage_size, read_write));
    return assignment_.connect(vmm, start);
}

}  // namespace cairn::root
