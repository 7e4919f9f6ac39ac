// One PCI function, the memory that it may reach, and its driver.
#pragma once

#include "root/holding.hpp"
#include "root/service.hpp"

namespace cairn::root {

class Driver {
public:
    Driver(Memory& memory, Terminal& terminal, Devices& devices, pci::Entry& function,
           const Module& module, size_t module_number, const Text<max_name_length>& name);

    /// Takes the function from the firmware, or says why it cannot and stays refused.
    /// `table_pages` is for what others will let it reach.
    void open(bool allows_no_iommu, u64 table_pages, size_t service_count);

    /// Does what is due. Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    /// Lets the function reach pages at their physical addresses, until the `source` is revoked.
    Result<void> allow(Range source, PhysicalRange pages) const;
    Result<void> allow(PhysicalRange pages) const {
        return allow({Space::physical, pages.base / page_size, pages.size / page_size}, pages);
    }

    /// Joins it to its one client, before its first start.
    void serve(PhysicalRange channel, Semaphore client) { client_ = {channel, client}; }

    /// Destroys the driver and stops the function, for good.
    void shut_down();

    bool is_open() const { return is_open_; }
    bool is_gone() const { return service_.life().state() == RunState::refused && !is_stopping_; }
    const Module& module() const { return module_; }
    Device device() const { return device_; }
    Service& service() { return service_; }
    Lease& lease() { return lease_; }

private:
    struct Client {
        PhysicalRange channel;
        Semaphore wakeup;
    };

    Result<void, Refusal> claim(u64 table_pages, size_t service_count);
    Result<void> create_lasting_parts(u64 table_pages, size_t service_count);
    Holding::Function& function() const { return holding_.functions().front(); }
    void note_end(bool has_crashed);
    void stop_function();
    void start();
    Result<void> furnish(Process& process, DriverStart& start, ServiceStart common);

    Memory& memory_;
    const Device device_;
    const Module& module_;
    Service service_;
    Holding holding_;

    bool allows_no_iommu_ = false, is_open_ = false, is_stopping_ = false;
    std::optional<Holding::Message> message_;
    volatile u32* table_ = nullptr;
    PhysicalRange dma_{};
    u64 stopped_at_ = 0;
    unsigned failed_starts_ = 0;  ///< Lives in a row that crashed before they served.

    std::optional<Client> client_;
    Lease lease_;
};

}  // namespace cairn::root
