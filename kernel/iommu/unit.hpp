#pragma once

#include "kernel/base/spinlock.hpp"
#include "kernel/iommu/platform.hpp"
#include "kernel/iommu/topology.hpp"

namespace cairn::kernel::iommu {

class Unit;

/// Where a device's requests arrive, and under what name. Without a unit, nothing checks them.
struct Source {
    Unit* unit = nullptr;
    Device requester = 0;
};

/// The page table that a device uses, and the tag of what a unit caches from it.
struct Context {
    Physical three_levels, four_levels;
    u16 tag;
};

/// What a device writes to raise an interrupt.
struct InterruptMessage {
    u64 address;
    u32 data;

    static InterruptMessage plain(u32 apic_id, u8 vector) {
        return {0xfee0'0000 | u64(u8(apic_id)) << 12, vector};
    }
};

/// An interrupt's way to a CPU. Its index in a remapping table is its vector, so that the I/O
/// APICs recognize the CPU's end of interrupt.
struct Route {
    enum class State { closed, muted, open };  ///< Muted: blocked with no fault.

    Source source;
    u32 apic_id;
    u8 vector;
    bool is_level;
};

struct Fault {
    DeviceFault what;
    u64 address;
};

/// One IOMMU. Each change is complete when its function returns. `route` needs the interrupt lock,
/// and the rest the kernel lock.
class Unit {
public:
    struct Abilities {
        bool usable, remaps_interrupts, serves_x2apic, four_levels;
        bool snoops_tables, forces_snooping;
        bool misses_new_entries;  ///< So that mapping needs a flush too.
        unsigned address_bits, largest_level;
        u32 tag_count;
        u64 register_size;
    };

    struct Setup {
        u64 patience;  ///< For each wait, in ticks of the TSC.
        bool remap_interrupts, x2apic;
        InterruptMessage on_fault;
    };

    const Abilities& abilities() const { return abilities_; }
    bool can_address(u32 apic_id) const { return apic_id < 0xff || has_wide_destinations_; }

    /// Takes the hardware over, with what was attached so far. One that fails or is not usable
    /// is turned off.
    bool start(const Setup& setup);

    /// Without a context the device reaches nothing. The caller flushes the old and the new tag.
    virtual void attach(u16 requester, const Context* context) = 0;

    /// Drops all that is cached under a tag, and waits for the DMA that has used it.
    virtual void flush(u16 tag) = 0;

    /// Only the opening of a closed route can fail.
    virtual Result<InterruptMessage> route(const Route& route, Route::State state) = 0;

    /// Faults wait in the hardware, which interrupts again only once this has returned nothing.
    virtual std::optional<Fault> take_fault() = 0;

protected:
    Unit(const Topology::Unit& description, u64 tail_register);
    ~Unit() = default;

    /// Runs commands and waits for their end. Does nothing before the queue is turned on.
    void submit(std::initializer_list<Entry> commands);

    /// At the boot, a unit that does not answer is given up. Later there is no safe way on.
    void await(auto is_done) {
        for (u64 begin = read_tsc(); !has_failed_; pause()) {
            bool is_late = read_tsc() - begin > patience_;
            if (is_done())
                return;
            if (is_late)
                give_up();
        }
    }

    Fault fault(u16 requester, DeviceFault::Kind kind, u64 reason, u64 address);
    static Entry* allocate(u64 count);
    static u64 address_of(const volatile void* memory);

    static constexpr u64 queue_length = 256;

    Topology::Unit description_;
    Registers registers_;
    Abilities abilities_{};
    Entry* queue_ = allocate(queue_length);
    bool queue_is_on_ = false, has_dropped_faults_ = false, has_wide_destinations_ = false;
    bool has_failed_ = false;

private:
    virtual void take_over(const Setup& setup) = 0;
    virtual void turn_off() = 0;

    /// The command that writes 1 to `address` once those before it are complete.
    virtual Entry completion(u64 address) const = 0;
    void give_up();

    Spinlock queue_lock_;
    u64 tail_register_, tail_ = 0, patience_ = 0;
    volatile u64 completed_ = 0;
    bool has_started_ = false;
};

/// These read the unit's abilities and change nothing yet. A `sibling` is an earlier unit of the
/// same PCI segment, whose table of devices is shared.
Unit* create_vt_d(const Topology::Unit& description, Unit* sibling);
Unit* create_amd_vi(const Topology& topology, unsigned index, Unit* sibling, Bytes mcfg);

}  // namespace cairn::kernel::iommu
