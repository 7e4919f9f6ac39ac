// Intel's IOMMU in legacy mode. Sections are those of the VT-d specification, revision 4.1.
#include "kernel/iommu/unit.hpp"
#include "kernel/memory/kernel_space.hpp"

#include <algorithm>
#include <bit>

namespace cairn::kernel::iommu {
namespace {

/// Section 11.4.
enum Register : u64 {
    capability = 0x08,
    extended_capability = 0x10,
    global_command = 0x18,
    global_status = 0x1c,
    root_table = 0x20,
    fault_status = 0x34,
    fault_control = 0x38,
    fault_data = 0x3c,
    fault_address = 0x40,
    fault_upper_address = 0x44,
    protected_memory = 0x64,
    queue_head = 0x80,
    queue_tail = 0x88,
    queue_address = 0x90,
    interrupt_table = 0xb8,
};

// In the global command and status.
constexpr u32 translation = 1U << 31, set_root_table = 1 << 30, flush_write_buffer = 1 << 27,
              queued_invalidation = 1 << 26, interrupt_remapping = 1 << 25,
              set_interrupt_table = 1 << 24, compatibility_format = 1 << 23;
constexpr u32 lasting_commands =
    translation | queued_invalidation | interrupt_remapping | compatibility_format;

// Invalidation descriptors (section 6.5.2).
constexpr u64 all_contexts = 0x11, all_translations = 0x12, translations_of_tag = 0x22,
              all_interrupts = 0x04, one_interrupt = 0x14, wait_and_write = 0x65;

constexpr u64 present = 1, bus_count = 256, functions_per_bus = 256, vector_count = 256;

class VtD final : public Unit {
public:
    VtD(const Topology::Unit& description, const VtD* sibling)
        : Unit(description, queue_tail), capability_(registers_.read64(capability)) {
        u64 extended = registers_.read64(extended_capability);
        bool has_queue = extended & bit(1), caching_mode = capability_ & bit(7);
        bool three_levels = capability_ & bit(9), four_levels = capability_ & bit(10);
        abilities_ = {
            .usable = ~capability_ && has_queue && (three_levels || four_levels),
            .remaps_interrupts = bool(extended & bit(3)),
            .serves_x2apic = bool(extended & bit(4)),
            .four_levels = four_levels,
            .snoops_tables = bool(extended & bit(0)),
            .forces_snooping = bool(extended & bit(7)),
            .misses_new_entries = caching_mode || buffers_writes(),
            .address_bits =
                std::min(unsigned(bits(capability_, 21, 16)) + 1, four_levels ? 48U : 39),
            .largest_level = unsigned(std::countr_one(bits(capability_, 35, 34))),
            .tag_count = 16U << 2 * bits(capability_, 2, 0),
            .register_size = std::max({description.size, fault_record(fault_record_count()),
                                       (bits(extended, 17, 8) + 1) * sizeof(Entry)}),
        };

        // Every bus has its context table from the start, so that assigning needs no memory.
        roots_ = sibling ? sibling->roots_ : allocate(bus_count * (1 + functions_per_bus));
        for (u64 bus = 0; bus < bus_count; ++bus)
            roots_[bus].low = address_of(&context_of(u16(bus * functions_per_bus))) | present;
    }

    // Section 9.3.
    void attach(u16 requester, const Context* context) override {
        Entry entry{};
        if (context && abilities_.four_levels)
            entry = {context->four_levels.value | present, u64{context->tag} << 8 | 2};
        else if (context)
            entry = {context->three_levels.value | present, u64{context->tag} << 8 | 1};
        store(context_of(requester), entry);
        invalidate({all_contexts});
    }

    void flush(u16 tag) override { invalidate({translations_of_tag | drain() | u64{tag} << 16}); }

    // Sections 5.1.2 and 9.9.
    Result<InterruptMessage> route(const Route& route, Route::State state) override {
        constexpr u64 no_faults = bit(1), level = bit(4), verify_requester = bit(18),
                      remappable = bit(4);
        Entry entry{state == Route::State::muted ? no_faults : 0};
        if (state == Route::State::open)
            entry = {present | (route.is_level ? level : 0) | u64{route.vector} << 16 |
                         u64{route.apic_id} << (has_wide_destinations_ ? 32 : 40),
                     verify_requester | u16(route.source.requester)};
        store(interrupts_[route.vector], entry);
        invalidate({one_interrupt | u64{route.vector} << 32});

        auto message = InterruptMessage::plain(0, route.vector);
        message.address |= u64{route.vector} << 5 | remappable;
        return message;
    }

    // Section 7.2.1.
    std::optional<Fault> take_fault() override {
        constexpr u32 overflow = 1;
        u32 status = registers_.read32(fault_status);
        has_dropped_faults_ |= status & overflow;
        registers_.write32(fault_status, status & overflow);
        for (u64 step = 0; step < fault_record_count(); ++step) {
            u64 record = fault_record((bits(status, 15, 8) + step) % fault_record_count());
            if (!(registers_.read32(record + 12) & bit(31)))
                continue;
            u64 address = registers_.read64(record), what = registers_.read64(record + 8);
            registers_.write32(record + 12, u32(bit(31)));

            using enum DeviceFault::Kind;
            u64 reason = bits(what, 39, 32);
            if (reason >> 4 == 2)
                return fault(u16(what), interrupt, reason, address >> 48);
            return fault(u16(what), what & bit(62) ? read : write, reason,
                         align_down(address, page_size));
        }
        return std::nullopt;
    }

private:
    // Translation that the firmware left on stays on, so there is no moment without protection.
    void take_over(const Setup& setup) override {
        constexpr u32 masked = 1U << 31, all_errors = 0x7d, queue_errors = 0x70;
        constexpr u64 wide = bit(11), size_256 = 7;
        registers_.write32(fault_control, masked);
        // A queue that has stopped at an error would meet it again, so its rest is dropped.
        if (registers_.read32(fault_status) & queue_errors)
            registers_.write32(queue_tail, registers_.read32(queue_head));
        registers_.write32(fault_status, all_errors);
        command(interrupt_remapping, false);
        command(compatibility_format, false);
        if (bool is_scalable = bits(registers_.read64(root_table), 11, 10); is_scalable)
            command(translation, false);
        if (registers_.read32(global_status) & queued_invalidation)
            await([&] { return registers_.read32(queue_head) == registers_.read32(queue_tail); });
        command(queued_invalidation, false);

        if (!abilities_.snoops_tables) {
            write_back(roots_, bus_count * (1 + functions_per_bus) * sizeof(Entry));
            write_back(interrupts_, vector_count * sizeof(Entry));
        }
        registers_.write32(queue_tail, 0);
        registers_.write64(queue_address, address_of(queue_));
        command(queued_invalidation, true);
        queue_is_on_ = true;

        registers_.write64(root_table, address_of(roots_));
        command(set_root_table, true);
        invalidate({all_contexts});
        invalidate({all_translations | drain()});
        command(translation, true);

        if (setup.remap_interrupts) {
            registers_.write64(interrupt_table, address_of(interrupts_) |
                                                    (has_wide_destinations_ ? wide : 0) | size_256);
            command(set_interrupt_table, true);
            invalidate({all_interrupts});
            command(interrupt_remapping, true);
        }
        open_protected_regions();

        registers_.write32(fault_data, setup.on_fault.data);
        registers_.write32(fault_address, u32(setup.on_fault.address));
        registers_.write32(fault_upper_address, 0);
        registers_.write32(fault_control, 0);
    }

    void turn_off() override {
        command(translation, false);
        command(interrupt_remapping, false);
        open_protected_regions();
    }

    void open_protected_regions() {
        constexpr u32 protection_is_on = 1;
        if (bool has_protected_regions = bits(capability_, 6, 5); has_protected_regions) {
            registers_.write32(protected_memory, 0);
            await([&] { return !(registers_.read32(protected_memory) & protection_is_on); });
        }
    }

    /// The hardware takes one change at a time (section 11.4.4).
    void command(u32 which, bool on) {
        if (has_failed_)
            return;
        u32 others = registers_.read32(global_status) & lasting_commands & ~which;
        registers_.write32(global_command, others | (on ? which : 0));
        bool wanted = on && which != flush_write_buffer;
        await([&] { return bool(registers_.read32(global_status) & which) == wanted; });
    }

    void invalidate(Entry descriptor) {
        if (buffers_writes() && queue_is_on_) {
            LockGuard guard(command_lock_);
            command(flush_write_buffer, true);
        }
        submit({descriptor});
    }

    Entry completion(u64 address) const override { return {wait_and_write | bit(32), address}; }
    Entry& context_of(u16 requester) const { return roots_[bus_count + requester]; }
    bool buffers_writes() const { return capability_ & bit(4); }
    u64 drain() const { return bits(capability_, 55, 54) << 6; }
    u64 fault_record_count() const { return bits(capability_, 47, 40) + 1; }
    u64 fault_record(u64 index) const {
        return (bits(capability_, 33, 24) + index) * sizeof(Entry);
    }

    u64 capability_;
    Entry* roots_;  ///< The context tables follow.
    Entry* interrupts_ = allocate(vector_count);
    Spinlock command_lock_;
};

}  // namespace

Unit* create_vt_d(const Topology::Unit& description, Unit* sibling) {
    return new (kernel_space::allocate(sizeof(VtD))) VtD(description, static_cast<VtD*>(sibling));
}

}  // namespace cairn::kernel::iommu
