// Root's end of <cairn/backend.hpp>: what a driver needs because its process is a VMM.
#pragma once

#include "root/assignment.hpp"
#include "root/service.hpp"

namespace cairn::root {

/// A driver's one client.
struct DriverClient {
    PhysicalRange channel;
    PhysicalRange windows;  ///< Where a disk's data lies. A NIC's is in the channel.
    Semaphore wakeup;
};

/// Its function reaches its RAM alone, and its guest reaches what a native driver's function would.
/// The RAM stays through all lives, so no guest can take what a restart needs.
class DriverVm {
public:
    /// All of these must outlive it.
    DriverVm(Memory& memory, Holding& holding, Service& service, const Module& module)
        : memory_(memory), module_(module), service_(service),
          assignment_(memory, holding, service.process().handler_cpus()) {}

    /// Claims the function and the RAM. `table_pages` is for mapping the client's memory.
    Result<void, Refusal> open(u64 table_pages);

    /// For each life, once the function is ready and the RAM zeroed.
    Result<void> furnish(ServiceStart common, Device device, const DriverClient& client);

    /// After each life, and after `furnish` has failed. Stops the function.
    void disconnect() { assignment_.disconnect(); }

private:
    Memory& memory_;
    const Module& module_;
    Service& service_;
    Assignment assignment_;
};

}  // namespace cairn::root
