#include "root/pci_control.hpp"

#include <bit>

namespace cairn::root::pci {
namespace {

/// These offer a function-level reset, and then hang or are not reset.
constexpr u32 bad_function_resets[] = {0x1022'1487, 0x1022'148c, 0x1022'149c, 0x1022'1502,
                                       0x1022'17f0, 0x1022'7901, 0x144d'a804, 0x14c3'0616,
                                       0x14c3'7925, 0x8086'1502, 0x8086'1503};

/// These NVMe drives answer in time after one, but do not start if they are used that soon.
constexpr u32 slow_function_resets[] = {0x025e'f1ac, 0x8086'0953, 0x8086'0a54};
constexpr u64 slow_reset_delay = 350;

/// Section 7.8.6. Each BAR has two words, and the first control word also has their count.
namespace resizable {
constexpr u16 id = 0x0015, control = 8, stride = 8;
}

// Sections 5.9 and 6.6.2.
constexpr u64 power_delay = 10, reset_delay = 100, longest_drain = 100, longest_recovery = 60'000;

// Section 6.6.1. Conventional PCI gives a function a second, and so that is safe without knowing
// when a link has come up.
constexpr u64 bus_hold = 2, bus_delay = 1000;

}  // namespace

Control::Control(ConfigSpace& space, Device device, const Bars& bars, bool reports_errors)
    : space_(space), device_(device), power_(find_capability(space, device, capability::power)),
      msi_(find_capability(space, device, capability::msi)),
      msi_x_(find_capability(space, device, capability::msix)),
      express_(find_capability(space, device, capability::express)),
      advanced_(find_capability(space, device, capability::advanced_features)),
      id_(std::rotl(space.read32(device, header::vendor), 16)), reset_(choose_reset()) {
    for (unsigned index = 0; index < bar_count; ++index)
        saved_bars_[index] = space.read32(device, u8(header::bars + 4 * index));
    if (express_) {
        device_control_ =
            read(express_ + express::device_control) & ~(express::reset | express::no_snoop);
        device_control_ &= reports_errors ? 0xffff : ~express::report_errors;
        link_control_ = read(express_ + express::link_control);
        if ((read(express_ + express::flags) & express::version) >= 2)
            device_control_2_ = read(express_ + express::device_control_2);
    }
    if (u16 at = find_extended_capability(space, device, resizable::id);
        at && fits(at, resizable::control + bar_count * resizable::stride, page_size)) {
        sizes_at_ = at + resizable::control;
        size_count_ = u8(std::min<u64>(bits(space.read32(device, sizes_at_), 7, 5), bar_count));
        for (unsigned index = 0; index < size_count_; ++index)
            saved_sizes_[index] = space.read32(device, u16(sizes_at_ + index * resizable::stride));
    }
    if (msi_x_) {
        u32 place = space.read32(device, msi_x_ + msix::table);
        u32 bar = place & msix::bar, start = place & ~msix::bar;
        table_size_ = msix::vector_count(read(msi_x_ + msix::control));
        if (bar < bar_count && fits(start, table_size_ * sizeof(msix::Entry), bars[bar].size))
            table_ = bars[bar].base + start;
    }
}

Control::Reset Control::choose_reset() const {
    bool is_sound = !std::ranges::count(bad_function_resets, id_);
    if (is_sound && express_ &&
        (space_.read32(device_, express_ + express::device_abilities) & express::can_reset))
        return Reset::function;
    if (is_sound && advanced_ &&
        (read(advanced_ + advanced_features::abilities) & advanced_features::can_reset) ==
            advanced_features::can_reset)
        return Reset::advanced;
    return power_ && !(read(power_ + power::control) & power::keeps_settings) ? Reset::power
                                                                              : Reset::none;
}

void Control::reset_through(Device bridge) {
    reset_ = Reset::bus;
    bridge_ = bridge;
}

// Stopping.

void Control::stop(u64 now, u64 grace) {
    if (stage_ == Stage::finishing && !grace)
        drain(now);
    if (stage_ != Stage::running && stage_ != Stage::ready && stage_ != Stage::lost)
        return;  // It must not be touched in the middle of a reset.
    if (msi_)
        write(msi_ + msi::control, 0);

    // MSI-X that is in use is only masked. QEMU 7.2 aborts if it goes off while its 82574 holds
    // a message back.
    if (msi_x_)
        write(msi_x_ + msix::control,
              read(msi_x_ + msix::control) & msix::enabled ? msix::enabled | msix::masked : 0);
    if (grace && !can_reset())
        enter(Stage::finishing, now, grace);
    else
        drain(now);
}

/// Those that share a bus reset cannot see each other's requests, so they all wait the longest.
u64 Control::drain(u64 now) {
    write(header::command, command::no_intx);
    return enter(Stage::draining, now, reset_ == Reset::bus ? longest_drain : 0);
}

bool Control::has_pending_requests() const {
    if (express_)
        return read(express_ + express::device_status) & express::transactions_pending;
    return advanced_ &&
           (read(advanced_ + advanced_features::control) & advanced_features::transactions_pending);
}

/// The clock may be just about to tick, so a delay takes one more.
u64 Control::enter(Stage stage, u64 now, u64 delay) {
    stage_ = stage;
    since_ = now;
    until_ = delay ? now + delay + 1 : now;
    return until_;
}

u64 Control::advance(u64 now) {
    if (now < until_)
        return until_;
    if (stage_ == Stage::finishing)
        return drain(now);
    if (stage_ == Stage::draining)
        return now <= since_ + longest_drain && has_pending_requests() ? now + 1 : begin_reset(now);
    if (stage_ == Stage::held) {
        hold_bus(false);
        return enter(Stage::recovering, now, bus_delay);
    }
    if (stage_ == Stage::asleep) {
        set_power_state(power::d0);
        return enter(Stage::recovering, now, power_delay);
    }
    if (stage_ == Stage::recovering) {
        // The vendor's ID can read as 1 while a function is not ready, so ask another register.
        if (space_.read32(device_, header::command) != ~0U)
            stage_ = Stage::ready;
        else if (now > since_ + longest_recovery)
            stage_ = Stage::lost;
        else
            return now + power_delay;
    }
    return never;
}

u64 Control::begin_reset(u64 now) {
    switch (reset_) {
    case Reset::function:
        write(express_ + express::device_control, device_control_ | express::reset);
        return enter(Stage::recovering, now,
                     std::ranges::count(slow_function_resets, id_) ? slow_reset_delay
                                                                   : reset_delay);
    case Reset::advanced:
        space_.write8(device_, advanced_ + advanced_features::control, advanced_features::reset);
        return enter(Stage::recovering, now, reset_delay);
    case Reset::power:
        set_power_state(power::d3_hot);
        return enter(Stage::asleep, now, power_delay);
    case Reset::bus: hold_bus(true); return enter(Stage::held, now, bus_hold);
    case Reset::none: break;
    }
    bool is_asleep = power_ && (read(power_ + power::control) & power::state);
    return is_asleep ? enter(Stage::asleep, now, power_delay) : enter(Stage::recovering, now, 0);
}

void Control::hold_bus(bool is_held) const {
    u16 others = space_.read16(bridge_, bridge_header::control) & ~bridge_header::secondary_reset;
    space_.write16(bridge_, bridge_header::control,
                   others | (is_held ? bridge_header::secondary_reset : 0));
}

void Control::set_power_state(u16 state) const {
    write(power_ + power::control, state);
}

// Starting.

void Control::restore(std::optional<Message> for_msi) const {
    control_access(space_, device_);
    if (express_) {
        write(express_ + express::device_control, device_control_);
        write(express_ + express::link_control, link_control_);
        if (device_control_2_)
            write(express_ + express::device_control_2, device_control_2_);
    }
    for (unsigned index = 0; index < size_count_; ++index)
        space_.write32(device_, u16(sizes_at_ + index * resizable::stride), saved_sizes_[index]);
    for (unsigned index = 0; index < bar_count; ++index)
        space_.write32(device_, u8(header::bars + 4 * index), saved_bars_[index]);
    write(header::command, command::no_intx | command::memory);
    if (msi_ && for_msi)
        set_up_msi(*for_msi);
}

void Control::hand_over(Message for_msi) {
    stage_ = Stage::running;
    restore(for_msi);
    if (msi_x_)
        write(msi_x_ + msix::control, 0);
}

void Control::start(std::optional<Message> message, volatile u32* table) {
    stage_ = Stage::running;
    restore(std::nullopt);
    if (message && table_) {
        write(msi_x_ + msix::control, msix::enabled | msix::masked);
        table[0] = u32(message->address);
        table[1] = u32(message->address >> 32);
        table[2] = u32(message->data);
        table[3] = table[3] & ~1U;  // Unmasks it. The read also completes the writes before.
        write(msi_x_ + msix::control, msix::enabled);
    } else if (message) {
        if (msi_x_)
            write(msi_x_ + msix::control, 0);
        set_up_msi(*message);
        write(msi_ + msi::control, msi::enabled);
    }
    write(header::command, command::no_intx | command::memory | command::bus_master);
}

void Control::set_up_msi(Message message) const {
    u16 flags = read(msi_ + msi::control);
    space_.write32(device_, msi_ + msi::address_low, u32(message.address));
    if (flags & msi::wide)
        space_.write32(device_, msi_ + msi::address_high, u32(message.address >> 32));
    write(msi_ + msi::data(flags), u16(message.data));
    if (flags & msi::maskable)
        space_.write32(device_, msi_ + msi::mask(flags), 0);
}

}  // namespace cairn::root::pci
