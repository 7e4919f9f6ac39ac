// IOMMUs as their specifications allow them to be at worst: they keep all that they have ever read
// until it is invalidated. They decode by the manuals' rules, not by the kernel's constants.
#pragma once

#include "kernel/iommu/unit.hpp"
#include "test/host/kernel/machine.hpp"

namespace cairn::kernel::test {

/// Registers that hold what is written, at a physical address or as a PCI function's.
struct RegisterFile {
    virtual ~RegisterFile() = default;
    virtual void write(u64 offset, u64 value) { values[offset] = value; }

    std::map<u64, u64> values;
};

/// What kernel/iommu/platform.hpp reaches. One exists at a time.
struct Board {
    explicit Board(PagePool* kernel_pool = nullptr);
    ~Board();

    PagePool* pool;
    std::map<u64, RegisterFile*> units;
    std::map<Device, RegisterFile> functions;
    std::function<void(u64 address)> on_line_written_back = [](u64) {};
    std::string log;
};

class IommuModel : public RegisterFile {
public:
    struct Delivery {
        u8 vector;
        u32 apic_id;

        bool operator==(const Delivery&) const = default;
    };

    /// The physical address, unless the access is blocked.
    std::optional<u64> dma(u16 requester, u64 address, bool is_write = false);
    virtual std::optional<Delivery> interrupt(u16 requester, iommu::InterruptMessage message) = 0;

    /// Whether it has cached anything from the page at this physical address.
    bool has_cached(u64 page) const;

    bool is_dead = false, has_stalled_queue = false;
    unsigned fault_interrupts = 0;

protected:
    /// A context, or an entry of a page table.
    struct Step {
        bool may_read, may_write;
        u64 address;
        unsigned levels_below;
        u16 tag = 0;
    };

    virtual bool is_on() = 0;
    virtual Step context_of(u16 requester) = 0;
    virtual Step decode(u64 entry, unsigned level) = 0;
    virtual void note_fault(u16 requester, u64 address, bool is_write) = 0;
    virtual u64 load(u64 address) { return memory(address); }

    static u64& memory(u64 address);
    u64 load_cached(std::map<u64, u64>& cache, u64 address, u64 present_bits);

    bool caches_absence_ = false;
    std::map<u64, u64> contexts_, interrupts_;
    std::map<u16, std::map<u64, u64>> translations_;  ///< By tag.
};

class VtDModel final : public IommuModel {
public:
    // In the capability register, and in the extended one.
    static constexpr u64 buffers_writes = bit(4), protected_regions = bit(5), caching_mode = bit(7),
                         three_levels = bit(9), four_levels = bit(10), large_pages = bit(34);
    static constexpr u64 snoops = bit(0), queue = bit(1), remaps = bit(3), wide = bit(4);

    VtDModel(Board& board, u64 base, u64 capability, u64 extended);
    void write(u64 offset, u64 value) override;
    std::optional<Delivery> interrupt(u16 requester, iommu::InterruptMessage message) override;

    bool was_turned_off = false, has_locked_regions = false;

private:
    bool is_on() override { return values[0x1c] & bit(31); }
    Step context_of(u16 requester) override;
    Step decode(u64 entry, unsigned level) override;
    void note_fault(u16 requester, u64 address, bool is_write) override;
    u64 load(u64 address) override;
    void record(u64 low, u64 high);
    void run_command(u64 command);
    void run_queue();

    u64 root_ = 0, interrupt_table_ = 0, next_record_ = 0;
    std::map<u64, u64> buffered_, visible_;  ///< Without snooping, what was written back.
};

class AmdViModel final : public IommuModel {
public:
    static constexpr u64 wide = bit(2), invalidates_all = bit(6), long_entries = bit(7);

    AmdViModel(Board& board, u64 base, u64 features, bool caches_absence);
    void write(u64 offset, u64 value) override;
    std::optional<Delivery> interrupt(u16 requester, iommu::InterruptMessage message) override;

    u64 device_word(u16 requester, unsigned word);

    /// Where its own interrupt goes, if anywhere.
    std::optional<Delivery> event_interrupt();

private:
    bool is_on() override { return values[0x18] & 1; }
    Step context_of(u16 requester) override;
    Step decode(u64 entry, unsigned level) override;
    void note_fault(u16 requester, u64 address, bool is_write) override;
    void log_event(u64 what, u64 address);
    void run_queue();

    std::map<u16, std::map<u64, u64>> interrupts_of_;
};

}  // namespace cairn::kernel::test
