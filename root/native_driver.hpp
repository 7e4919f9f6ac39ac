// What a driver needs because it is a program that drives its function itself.
#pragma once

#include "root/driver_kind.hpp"

namespace cairn::root {

/// Its function reaches its own memory for DMA, and what its client brings.
class NativeDriver final : public DriverKind {
public:
    using DriverKind::DriverKind;

    Result<void, Refusal> open(bool allows_no_iommu, u64 table_pages) override;
    Result<void> serve(const DriverClient& client) override;
    Result<void> allow(Range source, PhysicalRange pages) const override;
    bool needs_client() const override { return module_.serves == Protocol::net; }
    Result<void> furnish(ServiceStart common, const std::optional<DriverClient>& client) override;
    void disconnect() override {}

private:
    Result<void> create_lasting_parts(u64 table_pages);
    Result<void> allow(PhysicalRange pages) const;

    bool allows_no_iommu_ = false;
    std::optional<Holding::Message> message_;
    volatile u32* table_ = nullptr;
    PhysicalRange dma_{};
};

}  // namespace cairn::root
