// What differs between a native driver and a driver VM.
#pragma once

#include "root/holding.hpp"
#include "root/service.hpp"

namespace cairn::root {

/// A driver's one client.
struct DriverClient {
    PhysicalRange channel;
    PhysicalRange windows;  ///< Where a disk's data lies. A NIC's is in the channel.
    Semaphore wakeup;
};

class DriverKind {
public:
    /// All of these must outlive it.
    DriverKind(Memory& memory, Holding& holding, Service& service, const Module& module)
        : memory_(memory), holding_(holding), service_(service), module_(module) {}

    /// Claims the function, and what lasts through all lives. `table_pages` is for mapping the
    /// client's memory.
    virtual Result<void, Refusal> open(bool allows_no_iommu, u64 table_pages) = 0;

    /// These two are Driver's.
    virtual Result<void> serve(const DriverClient& client) = 0;
    virtual Result<void> allow(Range source, PhysicalRange pages) const = 0;

    virtual bool needs_client() const = 0;

    /// For each life, once the function is ready and any RAM zeroed.
    virtual Result<void> furnish(ServiceStart common,
                                 const std::optional<DriverClient>& client) = 0;

    /// After each life, and after `furnish` has failed.
    virtual void disconnect() = 0;

protected:
    ~DriverKind() = default;

    /// Once it has been claimed.
    Holding::Function& function() const { return holding_.functions().front(); }

    Memory& memory_;
    Holding& holding_;
    Service& service_;
    const Module& module_;
};

}  // namespace cairn::root
