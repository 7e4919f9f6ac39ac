// One PCI function, the memory that it may reach, and its driver.
#pragma once

#include "root/driver_vm.hpp"
#include "root/native_driver.hpp"

namespace cairn::root {

/// The driver is a native program, or a VMM whose guest does the driving.
class Driver {
public:
    Driver(Memory& memory, Terminal& terminal, Devices& devices, pci::Entry& function,
           const Module& module, size_t module_number, const Text<max_name_length>& name);

    /// Takes the function from the firmware, or says why it cannot and stays refused.
    /// `table_pages` is for what others will let it reach.
    void open(bool allows_no_iommu, u64 table_pages, size_t service_count);

    /// Does what is due. Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    /// Joins it to its one client, before its first start.
    Result<void> serve(const DriverClient& client);

    /// Lets the function reach pages at their physical addresses, until the `source` is revoked.
    /// That of a driver VM never may.
    Result<void> allow(Range source, PhysicalRange pages) const {
        return kind_.allow(source, pages);
    }

    /// The machine is going down. Call the second until it says that `shut_down` may follow.
    void ask_to_finish();
    bool advance_finish();

    /// Destroys the driver and stops the function, for good.
    void shut_down();

    bool is_open() const { return is_open_; }
    bool is_gone() const { return service_.life().state() == RunState::refused && !is_stopping_; }
    const Module& module() const { return module_; }
    Device device() const { return device_; }
    Service& service() { return service_; }
    Lease& lease() { return lease_; }

private:
    Result<void, Refusal> claim(bool allows_no_iommu, u64 table_pages, size_t service_count);
    void note_end(bool has_crashed);
    void stop_function();
    void start();
    Result<void> furnish(Process& process, ServiceStart common);

    Memory& memory_;
    const Device device_;
    const Module& module_;
    Service service_;
    Holding holding_;
    std::optional<NativeDriver> native_;
    std::optional<DriverVm> vm_;
    DriverKind& kind_;  ///< The one of those two that there is.

    bool is_open_ = false, is_stopping_ = false;
    u64 stopped_at_ = 0;
    unsigned failed_starts_ = 0;  ///< Lives in a row that crashed before they served.

    std::optional<DriverClient> client_;
    Lease lease_;
};

}  // namespace cairn::root
