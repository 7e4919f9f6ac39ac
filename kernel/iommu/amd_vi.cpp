// AMD's IOMMU. Sections are those of its specification, revision 3.07.
#include "kernel/iommu/unit.hpp"
#include "kernel/memory/kernel_space.hpp"

#include <algorithm>

namespace cairn::kernel::iommu {
namespace {

/// Section 3.4.
enum Register : u64 {
    device_table = 0x00,
    command_buffer = 0x08,
    event_log = 0x10,
    control = 0x18,
    exclusion_base = 0x20,
    exclusion_limit = 0x28,
    extended_features = 0x30,
    event_interrupt = 0x170,
    command_head = 0x2000,
    command_tail = 0x2008,
    event_head = 0x2010,
    event_tail = 0x2018,
    status = 0x2020,
};

// In the control register, and in the status register.
constexpr u64 enabled = bit(0), logs_events = bit(2), interrupts_on_events = bit(3),
              coherent = bit(10), takes_commands = bit(12), long_interrupt_entries = bit(17),
              wide_destinations = bit(50), uses_event_interrupt = bit(51);
constexpr u32 log_overflow = 1 << 0, log_interrupt = 1 << 1, log_runs = 1 << 3,
              commands_run = 1 << 4;

// Commands (section 2.4).
constexpr u64 wait_and_write = u64{1} << 60 | 1, forget_device = u64{2} << 60,
              forget_pages = u64{3} << 60, forget_interrupts = u64{5} << 60,
              forget_all = u64{8} << 60;

/// Section 2.2.2.1. An entry that is not valid would let everything through.
struct DeviceEntry {
    static constexpr u64 valid = 3, four_levels = 4 << 9, read_write = bit(61) | bit(62);
    static constexpr u64 checks_interrupts = 1, remaps_256 = u64{2} << 60 | 8 << 1;

    Entry translation, interrupts;
};

constexpr u64 device_count = 0x1'0000, vector_count = 256, event_count = 256;

class AmdVi final : public Unit {
public:
    AmdVi(const Topology& topology, unsigned index, const AmdVi* sibling, Bytes mcfg)
        : Unit(topology.units.items[index], command_tail),
          function_(Registers::of_function(mcfg, description_.function)) {
        u32 header = function_ ? function_->read32(description_.capability & 0xfc) : ~u32{0};
        u64 features = registers_.read64(extended_features);
        forgets_all_ = features & bit(6);
        has_long_entries_ = features & bit(7);
        bool has_counters = features & bit(9), translates = bits(features, 11, 10) != 3;
        abilities_ = {
            .usable = translates,
            .remaps_interrupts = true,
            .serves_x2apic = has_long_entries_ && (features & bit(2)),
            .four_levels = true,
            .snoops_tables = true,
            .forces_snooping = true,
            .misses_new_entries = bool(header & bit(26)),
            .address_bits = 48,
            .largest_level = 2,
            .tag_count = 0x1'0000,
            .register_size = has_counters && translates ? 512 * KiB : description_.size,
        };

        devices_ = sibling ? sibling->devices_
                           : reinterpret_cast<DeviceEntry*>(allocate(2 * device_count));
        for (u64 device = 0; device < device_count; ++device)
            devices_[device].translation.low = DeviceEntry::valid;

        // The chipset's system management messages must pass. INIT and NMI never do.
        for (const Topology::Scope& scope : topology.scopes)
            if (u64 passes = bits(scope.settings, 5, 4); passes && scope.unit == index)
                for (u64 device = scope.devices.first; device <= scope.devices.last; ++device)
                    devices_[u16(device)].translation.high = passes << 40;
    }

    void attach(u16 requester, const Context* context) override {
        Entry& entry = devices_[requester].translation;
        Entry value{DeviceEntry::valid, entry.high & ~u64{0xffff}};
        if (context) {
            value.low |=
                context->four_levels.value | DeviceEntry::four_levels | DeviceEntry::read_write;
            value.high |= context->tag;
        }
        store(entry, value);
        submit({{forget_device | requester}});
    }

    void flush(u16 tag) override {
        constexpr u64 all_pages_and_tables = 0x7fff'ffff'ffff'f003;
        submit({{forget_pages | u64{tag} << 32, all_pages_and_tables}});
    }

    // Section 2.2.5. The source is checked by giving each device a table of its own.
    Result<InterruptMessage> route(const Route& route, Route::State state) override {
        u16 requester = u16(route.source.requester);
        auto* user = std::ranges::find(table_users_, requester);
        if (user == std::end(table_users_))
            user = std::ranges::find(table_users_, std::optional<u16>());
        if (user == std::end(table_users_))
            return Error::occupied;
        std::span table(tables_ + (user - table_users_) * vector_count, vector_count);

        constexpr u64 remaps = 1, no_faults = 2;
        Entry entry{state == Route::State::muted ? no_faults : 0};
        if (state == Route::State::open)
            entry = {remaps | bits(route.apic_id, 23, 0) << 8,
                     route.vector | bits(route.apic_id, 31, 24) << 56};
        if (has_long_entries_)
            store(table[route.vector], entry);
        else
            reinterpret_cast<volatile u32*>(table.data())[route.vector] =
                u32(entry.low | entry.high << 16);

        bool is_used = state != Route::State::closed ||
                       std::ranges::any_of(table, [](Entry any) { return any.low | any.high; });
        *user = is_used ? std::optional(requester) : std::nullopt;
        u64 pointer = is_used ? address_of(table.data()) | DeviceEntry::remaps_256 : 0;
        store(devices_[requester].interrupts, {DeviceEntry::checks_interrupts | pointer});
        submit({{forget_device | requester}, {forget_interrupts | requester}});
        return InterruptMessage::plain(0, route.vector);
    }

    // Section 2.5.
    std::optional<Fault> take_fault() override {
        auto is_empty = [&] { return registers_.read32(event_tail) == head_ * sizeof(Entry); };
        if (is_empty()) {
            if (registers_.read32(status) & log_overflow)
                restart_log();
            registers_.write32(status, log_interrupt);
            if (is_empty())  // Otherwise an event came while the interrupt was still held back.
                return std::nullopt;
        }

        // On some chips the tail moves before the event arrives.
        volatile Entry& event = events_[head_];
        for (unsigned poll = 0; poll < 10'000 && !event.low; ++poll)
            pause();
        u64 what = event.low, address = event.high;
        event.low = 0;
        head_ = (head_ + 1) % event_count;
        registers_.write32(event_head, u32(head_ * sizeof(Entry)));

        using enum DeviceFault::Kind;
        constexpr u64 page_fault = 2;
        auto kind = what & bit(51) ? interrupt : what & bit(53) ? write : read;
        return fault(u16(what), what >> 60 == page_fault ? kind : other, what >> 60, address);
    }

private:
    // The base registers may change only while the unit is off.
    void take_over(const Setup& setup) override {
        constexpr u64 length_256 = u64{8} << 56;
        turn_off();

        for (u64 device = 0; setup.remap_interrupts && device < device_count; ++device)
            devices_[device].interrupts.low = DeviceEntry::checks_interrupts;
        registers_.write64(device_table, address_of(devices_) |
                                             (device_count * sizeof(DeviceEntry) / page_size - 1));
        registers_.write64(command_buffer, address_of(queue_) | length_256);
        registers_.write64(event_log, address_of(events_) | length_256);
        for (Register cleared :
             {exclusion_base, exclusion_limit, command_head, command_tail, event_head, event_tail})
            registers_.write64(cleared, 0);
        registers_.write32(status, log_overflow | log_interrupt);
        enable_message(setup.on_fault);

        // The firmware recommends HtTunEn, PassPW, ResPassPW and Isoc.
        u64 flags = description_.flags;
        u64 link = bits(flags, 0, 0) << 1 | bits(flags, 2, 1) << 8 | bits(flags, 3, 3) << 11;
        u64 settings = registers_.read64(control) | link | coherent |
                       (has_long_entries_ ? long_interrupt_entries : 0) |
                       (has_wide_destinations_ ? wide_destinations | uses_event_interrupt : 0);
        registers_.write64(control, settings);
        registers_.write64(control, settings | takes_commands | logs_events | interrupts_on_events |
                                        enabled);
        queue_is_on_ = true;

        if (forgets_all_)
            return submit({{forget_all}});
        for (u64 number = 0; number < device_count; ++number)
            submit({{forget_device | number}, {forget_interrupts | number}});
        for (u64 tag = 0; tag < abilities_.tag_count; ++tag)
            flush(u16(tag));
    }

    void turn_off() override {
        constexpr u64 firmware_keeps = 0xfff0'ffe3'c1c0'0000;  // Filters and tuning, but no mode.
        registers_.write64(control, registers_.read64(control) & firmware_keeps);
        await([&] { return !(registers_.read32(status) & (log_runs | commands_run)); });
    }

    /// The unit interrupts as a PCI function, by MSI (PCI 3.0, section 6.8.1). In x2APIC mode a
    /// register of its own takes the place of that.
    void enable_message(InterruptMessage message) const {
        if (has_wide_destinations_)
            return registers_.write64(event_interrupt,
                                      bits(message.address, 19, 12) << 8 | u64{message.data} << 32);

        constexpr u32 first_capability = 0x34, msi = 5, msi_enabled = 1 << 16, is_64_bit = 1 << 23;
        u32 at = function_ ? function_->read32(first_capability) & 0xfc : 0;
        for (unsigned hops = 0; at && hops < 48; ++hops) {
            u32 header = function_->read32(at);
            if (u8(header) == msi) {
                function_->write32(at + 4, u32(message.address));
                function_->write32(at + 8, 0);
                function_->write32(at + (header & is_64_bit ? 12 : 8), message.data);
                return function_->write32(at, header | msi_enabled);
            }
            at = header >> 8 & 0xfc;
        }
    }

    void restart_log() {
        has_dropped_faults_ = true;
        u64 settings = registers_.read64(control);
        registers_.write64(control, settings & ~logs_events);
        registers_.write32(status, log_overflow);
        registers_.write64(control, settings);
    }

    Entry completion(u64 address) const override { return {wait_and_write | address, 1}; }

    std::optional<Registers> function_;
    bool forgets_all_, has_long_entries_;
    u64 head_ = 0;
    DeviceEntry* devices_;
    Entry* events_ = allocate(event_count);
    std::optional<u16> table_users_[64];
    Entry* tables_ = allocate(std::size(table_users_) * vector_count);
};

}  // namespace

Unit* create_amd_vi(const Topology& topology, unsigned index, Unit* sibling, Bytes mcfg) {
    return new (kernel_space::allocate(sizeof(AmdVi)))
        AmdVi(topology, index, static_cast<AmdVi*>(sibling), mcfg);
}

}  // namespace cairn::kernel::iommu
