#include "root/pci_control.hpp"

namespace cairn::root::pci {
namespace {

namespace express {  // Section 7.5.3.
constexpr u8 flags = 0x02, device_capabilities = 0x04, device_control = 0x08, device_status = 0x0a,
             link_control = 0x10, device_control_2 = 0x28;
constexpr u32 can_reset = 1 << 28;
constexpr u16 reset = 1 << 15, no_snoop = 1 << 11, transactions_pending = 1 << 5;
}  // namespace express

namespace power {  // Section 7.5.2.
constexpr u8 control = 0x04;
constexpr u16 d0 = 0, d3_hot = 3, state_mask = 3, keeps_state = 1 << 3;
}  // namespace power

namespace advanced {  // The ECN "Advanced Capabilities for Conventional PCI".
constexpr u8 capabilities = 0x02, control = 0x04;
constexpr u16 can_reset = 3 << 8, reset = 1 << 0, transactions_pending = 1 << 8;
}  // namespace advanced

// Sections 5.9 and 6.6.2.
constexpr u64 power_delay = 10, reset_delay = 100, longest_drain = 100, longest_recovery = 60'000;

// Section 6.6.1. Conventional PCI gives a function a second, and so that is safe without knowing
// when a link has come up.
constexpr u64 bus_hold = 2, bus_delay = 1000;

}  // namespace

Control::Control(ConfigSpace& space, Device device, const Bars& bars)
    : space_(space), device_(device), power_(find_capability(space, device, CapabilityId::power)),
      msi_(find_capability(space, device, CapabilityId::msi)),
      msi_x_(find_capability(space, device, CapabilityId::msi_x)),
      express_(find_capability(space, device, CapabilityId::express)),
      advanced_(find_capability(space, device, CapabilityId::advanced_features)),
      reset_(choose_reset()) {
    for (unsigned index = 0; index < bar_count; ++index)
        saved_bars_[index] = space.read32(device, u8(offset::bars + 4 * index));
    if (express_) {
        device_control_ =
            read(express_ + express::device_control) & ~(express::reset | express::no_snoop);
        link_control_ = read(express_ + express::link_control);
        if (bits(read(express_ + express::flags), 3, 0) >= 2)
            device_control_2_ = read(express_ + express::device_control_2);
    }
    if (msi_x_) {
        u32 place = space.read32(device, msi_x_ + msi::table);
        u32 bar = place & 7, start = place & ~7U;
        table_size_ = unsigned(bits(read(msi_x_ + msi::control), 10, 0)) + 1;
        if (bar < bar_count && fits(start, table_size_ * msi::x_entry_size, bars[bar].size))
            table_ = bars[bar].base + start;
    }
}

Control::Reset Control::choose_reset() const {
    if (express_ &&
        (space_.read32(device_, express_ + express::device_capabilities) & express::can_reset))
        return Reset::function;
    if (advanced_ &&
        (read(advanced_ + advanced::capabilities) & advanced::can_reset) == advanced::can_reset)
        return Reset::advanced;
    return power_ && !(read(power_ + power::control) & power::keeps_state) ? Reset::power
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
        write(msi_x_ + msi::control,
              read(msi_x_ + msi::control) & msi::x_enable ? msi::x_enable | msi::x_mask_all : 0);
    if (grace && !can_reset())
        enter(Stage::finishing, now, grace);
    else
        drain(now);
}

/// Those that share a bus reset cannot see each other's requests, so they all wait the longest.
u64 Control::drain(u64 now) {
    write(offset::command, command::no_pin);
    return enter(Stage::draining, now, reset_ == Reset::bus ? longest_drain : 0);
}

bool Control::has_pending_requests() const {
    if (express_)
        return read(express_ + express::device_status) & express::transactions_pending;
    return advanced_ && (read(advanced_ + advanced::control) & advanced::transactions_pending);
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
        if (space_.read32(device_, offset::command) != ~0U)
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
        return enter(Stage::recovering, now, reset_delay);
    case Reset::advanced:
        space_.write8(device_, advanced_ + advanced::control, advanced::reset);
        return enter(Stage::recovering, now, reset_delay);
    case Reset::power:
        set_power_state(power::d3_hot);
        return enter(Stage::asleep, now, power_delay);
    case Reset::bus: hold_bus(true); return enter(Stage::held, now, bus_hold);
    case Reset::none: break;
    }
    bool is_asleep = power_ && (read(power_ + power::control) & power::state_mask);
    return is_asleep ? enter(Stage::asleep, now, power_delay) : enter(Stage::recovering, now, 0);
}

void Control::hold_bus(bool is_held) const {
    constexpr u16 secondary_reset = 1 << 6;
    u16 others = space_.read16(bridge_, offset::bridge_control) & ~secondary_reset;
    space_.write16(bridge_, offset::bridge_control, others | (is_held ? secondary_reset : 0));
}

void Control::set_power_state(u16 state) const {
    write(power_ + power::control, state);
}

// Starting.

void Control::restore() {
    stage_ = Stage::running;
    control_access(space_, device_);
    if (express_) {
        write(express_ + express::device_control, device_control_);
        write(express_ + express::link_control, link_control_);
        if (device_control_2_)
            write(express_ + express::device_control_2, device_control_2_);
    }
    for (unsigned index = 0; index < bar_count; ++index)
        space_.write32(device_, u8(offset::bars + 4 * index), saved_bars_[index]);
    write(offset::command, command::no_pin | command::memory);
}

void Control::hand_over(Message for_msi) {
    restore();
    if (msi_x_)
        write(msi_x_ + msi::control, 0);
    if (msi_)
        set_up_msi(for_msi);
}

void Control::start(std::optional<Message> message, volatile u32* table) {
    if (message && table_) {
        restore();
        write(msi_x_ + msi::control, msi::x_enable | msi::x_mask_all);
        table[0] = u32(message->address);
        table[1] = u32(message->address >> 32);
        table[2] = u32(message->data);
        table[3] = table[3] & ~1U;  // Unmasks it. The read also completes the writes before.
        write(msi_x_ + msi::control, msi::x_enable);
    } else if (message) {
        hand_over(*message);
        write(msi_ + msi::control, msi::enable);
    } else {
        restore();
    }
    write(offset::command, command::no_pin | command::memory | command::bus_master);
}

void Control::set_up_msi(Message message) const {
    u16 flags = read(msi_ + msi::control);
    space_.write32(device_, msi_ + msi::address, u32(message.address));
    if (flags & msi::is_wide)
        space_.write32(device_, msi_ + msi::address + 4, u32(message.address >> 32));
    write(msi_ + msi::data(flags), u16(message.data));
    if (flags & msi::can_mask)
        space_.write32(device_, msi_ + msi::mask(flags), 0);
}

}  // namespace cairn::root::pci
