// Root's end of <cairn/backend.hpp>: what a driver needs because its process is a VMM.
#pragma once

#include "root/assignment.hpp"
#include "root/driver_kind.hpp"

namespace cairn::root {

/// Its function reaches its RAM alone, and its guest reaches what a native driver's function would.
/// The RAM stays through all lives, so no guest can take what a restart needs.
class DriverVm final : public DriverKind {
public:
    using DriverKind::DriverKind;

    Result<void, Refusal> open(bool allows_no_iommu, u64 table_pages) override;
    Result<void> serve(const DriverClient&) override { return {}; }
    Result<void> allow(Range, PhysicalRange) const override { return Error::unsupported; }
    bool needs_client() const override { return true; }
    Result<void> furnish(ServiceStart common, const std::optional<DriverClient>& client) override;
    void disconnect() override { assignment_.disconnect(); }

private:
    Assignment assignment_{memory_, holding_, service_.process().handler_cpus()};
};

}  // namespace cairn::root
