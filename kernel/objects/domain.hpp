#pragma once

#include "kernel/iommu/dma_space.hpp"
#include "kernel/memory/pcids.hpp"
#include "kernel/objects/capability_space.hpp"
#include "kernel/objects/memory_space.hpp"
#include "kernel/objects/port_space.hpp"

namespace cairn::kernel {

/// How this machine addresses memory.
struct AddressFormats {
    PageFormat host, guest;
    u64 physical_pages;
    const PageTable* kernel_table;
    iommu::Iommus* iommus = nullptr;
    Pcids* pcids = nullptr;  ///< Null if the CPUs have none.
};

/// A protection domain: a quota and six spaces. It is also the unit of trust, so nothing is
/// flushed between a vCPU and the threads of its PD.
class Domain final : public Object {
public:
    static constexpr Rights rights = Rights::create | Rights::receive;

    /// The PD's own page and its quota both come out of `payer`.
    static Result<Domain*> create(Quota& payer, u64 quota_pages, const AddressFormats& formats) {
        if (quota_pages >= payer.available())
            return Error::no_memory;
        Domain* domain = TRY(payer.create<Domain>(payer, quota_pages, formats));
        if (auto prepared = domain->memory_.table().prepare(); !prepared) {
            payer.destroy(domain);
            return prepared.error();
        }
        domain->memory_.table().share_top_of(*formats.kernel_table);
        domain->cr3_ |= domain->memory_.table().root().value;
        return domain;
    }

    Domain(Quota& payer, u64 quota_pages, const AddressFormats& formats)
        : Object(payer), cr3_(formats.pcids ? formats.pcids->take() : 0), pcids_(formats.pcids),
          quota_(payer, quota_pages), capabilities_(quota_, cpus_), ports_(quota_, cpus_),
          physical_(quota_, formats.physical_pages),
          memory_(quota_, user_limit / page_size, formats.host, cpus_, shootdown::Scope::host),
          guest_(quota_, guest_limit / page_size, formats.guest, cpus_, shootdown::Scope::guests),
          dma_(quota_, formats.iommus) {}

    ~Domain() override {
        if (pcids_)
            pcids_->give_back(cr3_);
    }

    Quota& quota() { return quota_; }
    CapabilitySpace& capabilities() { return capabilities_; }
    PortSpace& ports() { return ports_; }
    MemorySpace& memory() { return memory_; }
    MemorySpace& guest() { return guest_; }
    iommu::DmaSpace& dma() { return dma_; }
    u64 cr3() const { return cr3_; }  ///< What a switch to this PD writes.

    Result<RangeSpace*> space(Space kind) {
        switch (kind) {
        case Space::capability: return &capabilities_;
        case Space::port: return &ports_;
        case Space::physical: return &physical_;
        case Space::memory: return &memory_;
        case Space::guest: return &guest_;
        case Space::dma: return &dma_;
        default: return Error::bad_argument;
        }
    }

    /// Shootdowns go only to CPUs on which this PD has had an EC.
    void add_cpu(unsigned cpu) { cpus_.add(cpu); }
    bool has_used(unsigned cpu) const { return cpus_.contains(cpu); }

    void stop() override { dma_.close(); }

    /// A child of root answers for the requests that it and all PDs below it make of other CPUs.
    Domain* family = this;
    u64 requests_paid_by = 0;  ///< The time by which the family will have earned them all.

    Range* next_dependency() const override {
        if (Range* original = Object::next_dependency())
            return original;
        const RangeSpace* spaces[] = {&capabilities_, &ports_, &physical_,
                                      &memory_,       &guest_, &dma_};
        for (const RangeSpace* space : spaces)
            if (Range* range = space->first())
                return range;
        return nullptr;
    }

private:
    u64 cr3_;
    Pcids* pcids_;
    CpuSet cpus_;
    Quota quota_;
    CapabilitySpace capabilities_;
    PortSpace ports_;
    RangeSpace physical_;
    MemorySpace memory_;
    MemorySpace guest_;
    iommu::DmaSpace dma_;
};

}  // namespace cairn::kernel
