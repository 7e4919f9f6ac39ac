#include "drivers/e1000/chip.hpp"

#include "lib/log.hpp"
#include "lib/pci_capabilities.hpp"

namespace cairn::e1000 {
namespace {

// In microseconds. The chips give no sign when the first three have passed.
constexpr u64 drain_time = 10'000, load_time_82540 = 5'000, phy_load_time_82574 = 25'000;
constexpr u64 master_timeout = 80'000, load_timeout = 100'000, access_timeout = 100'000;
constexpr u64 interrupt_interval = 50;

}  // namespace

Chip::Chip(Platform& platform, const DriverStart& start, Waiter& waiter)
    : platform_(platform), start_(start), waiter_(waiter),
      is_82574_(start.device_id == id_82574l || start.device_id == id_82574la) {}

// Registers.

/// A register may hold all ones, but the status never does.
Outcome<u32> Chip::read_present(u32 offset) {
    u32 value = platform_.read(offset);
    if (value != absent || (offset != status::offset && platform_.read(status::offset) != absent))
        return value;
    log("the NIC does not answer; it was removed or has lost its PCI link");
    return Ending::failed;
}

Outcome<u32> Chip::await_bits(u32 offset, u32 mask, u64 timeout, const char* action) {
    u32 value = 0;
    auto is_set = [&]() -> Outcome<bool> {
        value = TRY(read_present(offset));
        return (value & mask) == mask;
    };
    if (TRY(waiter_.await(timeout, is_set)))
        return value;
    log("the NIC did not {} within {} ms", action, timeout / Waiter::millisecond);
    return Ending::failed;
}

void Chip::change(u32 offset, u32 clear, u32 set) {
    platform_.write(offset, (platform_.read(offset) & ~clear) | set);
}

// Bring-up. An emulator's reset may keep the registers, so none is taken to have its default if an
// earlier life changes it.

Outcome<> Chip::bring_up() {
    TRY(identify());
    TRY(stop());
    TRY(reset());
    TRY(read_eeprom());
    set_up_mac();
    TRY(set_up_phy());
    if (has_interrupt_)
        set_up_interrupt();

    net::Statistics from_before{};
    return count(from_before);
}

Outcome<> Chip::identify() {
    if (start_.vendor_id != vendor || (!is_82574_ && start_.device_id != id_82540em)) {
        log("{:04x}:{:04x} is neither an 82540EM nor an 82574; check id=", start_.vendor_id,
            start_.device_id);
        return Ending::refused;
    }
    if (start_.bars[0].size < register_space) {
        log("BAR 0 has {} bytes, too few for an {}", start_.bars[0].size, name());
        return Ending::refused;
    }
    if (!is_82574_)
        return {};  // It may offer MSI, which does not work reliably.

    pci::for_each_capability(start_.configuration, pci::capability::msix,
                             [&](Bytes) { has_interrupt_ = start_.vectors != 0; });
    pci::for_each_capability(start_.configuration, pci::capability::express, [](Bytes capability) {
        constexpr u8 link_control = 0x10, power_states = 3;
        if (read_at<u8>(capability, link_control).value_or(0) & power_states)
            log("ASPM is on, with which an 82574 can lose frames or hang; turn it off in the "
                "firmware's settings");
    });
    return {};
}

Outcome<> Chip::stop() {
    TRY(read_present(status::offset));
    if (is_82574_) {
        // A reset amid a request can hang the PCI Express link. If the requests never end, it is
        // still the one thing left to try.
        auto is_quiet = [&]() -> Outcome<bool> {
            return !(TRY(read_present(status::offset)) & status::is_master);
        };
        change(control::offset, 0, control::master_disable);
        if (!TRY(waiter_.await(master_timeout, is_quiet)))
            log("the NIC's DMA did not end within {} ms", master_timeout / Waiter::millisecond);
    }
    platform_.write(interrupts::disable, ~0U);
    platform_.write(receive_control::offset, 0);
    platform_.write(transmit_control::offset, transmit_control::pad);
    TRY(read_present(status::offset));  // The time counts from when the writes have arrived.
    waiter_.pause(drain_time);
    return {};
}

Outcome<> Chip::reset() {
    // The division takes effect with the reset, and outlasts it.
    platform_.write(packet_buffer::offset,
                    is_82574_ ? packet_buffer::share_82574 : packet_buffer::share_82540);
    if (!is_82574_) {
        change(control::offset, 0, control::reset);
        waiter_.pause(load_time_82540);
    } else {
        // Firmware must not be amid an access to the PHY, but one that hangs needs the reset most.
        (void)take_phy();
        bool has_flash = !(~platform_.read(eeprom_control::offset) & eeprom_control::is_flash);
        change(control::offset, 0, control::reset);
        waiter_.pause(Waiter::millisecond);  // It takes no access at first.
        release_phy();
        if (has_flash)
            change(extended_control::offset, 0, extended_control::reload_eeprom);
        TRY(await_bits(eeprom_control::offset, eeprom_control::is_loaded, load_timeout,
                       "load its EEPROM"));
        waiter_.pause(phy_load_time_82574);
        if (has_flash)  // An erratum: updates that the chip starts by itself can damage the flash.
            change(eeprom_control::offset, eeprom_control::updates_flash, 0);
    }
    platform_.write(interrupts::disable, ~0U);
    platform_.write(interrupts::causes, ~0U);
    return {};
}

Outcome<> Chip::read_eeprom() {
    using namespace eeprom_read;
    u16 words[summed_words], total = 0;
    for (u32 address = 0; address < summed_words; ++address) {
        platform_.write(offset,
                        address << (is_82574_ ? address_shift_82574 : address_shift_82540) | start);
        u32 answer = TRY(await_bits(offset, is_82574_ ? done_82574 : done_82540, access_timeout,
                                    "read its EEPROM"));
        words[address] = u16(answer >> data_shift);
        total += words[address];
    }
    __builtin_memcpy(&mac_, words, sizeof(mac_));
    if (total == sum && !mac_.is_group() && mac_ != Mac{})
        return {};
    log("the NIC's EEPROM has {}; it must be programmed anew",
        total == sum ? "no valid MAC address" : "a wrong checksum");
    return Ending::refused;
}

void Chip::set_up_mac() {
    if (is_82574_)
        apply_82574_errata();
    else
        change(management::offset, management::takes_arp, 0);
    platform_.write(wake_up_control, 0);

    // Speed and duplex follow the PHY. With flow control, one slow guest could hold up a whole LAN.
    using namespace control;
    change(offset,
           master_disable | link_reset | invert_signal | force_speed | force_duplex | flow_control |
               strip_vlan | phy_reset,
           set_link_up);

    platform_.write(own_address::low, *read_at<u32>(mac_.bytes, 0));
    platform_.write(own_address::high, *read_at<u16>(mac_.bytes, 4) | own_address::is_valid);
}

/// What the datasheet and the specification update require of software after each reset.
void Chip::apply_82574_errata() {
    change(transmit_policy::offset, 0, transmit_policy::must_be_set);
    change(transmit_policy::second_queue, 0, transmit_policy::must_be_set);
    change(arbitration::offset, arbitration::must_be_clear, arbitration::must_be_set);
    change(control::offset, control::must_be_clear, 0);
    change(extended_control::offset, extended_control::must_be_clear,
           extended_control::must_be_set | extended_control::driver_loaded);
    change(express::control, 0, express::must_be_set | express::l1_without_l0s);
    change(express::control_2, 0, express::reliable_completions);

    // With MSI-X, the detection of TCP's acknowledgements causes stray interrupts.
    change(receive_filter::offset, receive_filter::extended_descriptors,
           receive_filter::no_ack_interrupts);
}

/// A message masks its causes and clears those of the rings, so serving them takes no read.
void Chip::set_up_interrupt() {
    using namespace interrupts;
    platform_.write(routes, all_to_vector_0);
    platform_.write(interval, interrupt_interval * 1000 / interval_nanoseconds);
    platform_.write(auto_clear, interrupts::received | sent);
    platform_.write(auto_mask, interrupts::received | sent | other);
    change(extended_control::offset, extended_control::mask_on_read,
           extended_control::mask_on_message | extended_control::pending_bits);
}

void Chip::place_ring(u32 ring, u64 device_address, u32 size) {
    platform_.write(ring + ring::address_low, u32(device_address));
    platform_.write(ring + ring::address_high, u32(device_address >> 32));
    platform_.write(ring + ring::size, size);
    platform_.write(ring + ring::head, 0);
    platform_.write(ring + ring::tail, 0);
}

void Chip::enable_transmitter() {
    using namespace transmit_control;
    change(transmit_policy::offset, transmit_policy::threshold_field,
           transmit_policy::write_back_each);
    platform_.write(transmit_gap::offset, transmit_gap::copper);
    change(offset, collision_fields, enable | pad | standard_collisions | retry_late_collisions);
}

void Chip::enable_receiver() {
    using namespace receive_control;
    platform_.write(receive_checksum::offset, receive_checksum::ip | receive_checksum::tcp_and_udp);
    platform_.write(offset, enable | all_unicast | all_multicast | broadcast | long_frames |
                                drop_pauses | strip_crc);
}

/// Segmentation can hang an 82540, and an 82574 below its full speed.
net::Offloads Chip::offloads_at(u32 speed) const {
    using enum net::Offloads;
    return is_82574_ && speed == 1000 ? checksum | tcp4 | tcp6 : checksum;
}

// The PHY.

/// An 82574 shares it with management firmware. A life that was killed may have left it ours.
Outcome<> Chip::take_phy() {
    auto is_ours = [&]() -> Outcome<bool> {
        change(ownership::offset, 0, ownership::software);
        return (TRY(read_present(ownership::offset)) & ownership::software) != 0;
    };
    if (!is_82574_ || TRY(waiter_.await(access_timeout, is_ours)))
        return {};
    release_phy();  // The request would stand otherwise.
    log("the NIC's firmware did not let go of the PHY within {} ms",
        access_timeout / Waiter::millisecond);
    return Ending::failed;
}

void Chip::release_phy() {
    if (is_82574_)
        change(ownership::offset, ownership::software, 0);
}

Outcome<u16> Chip::access_phy(u32 operation, u8 number, u16 value) {
    TRY(take_phy());
    platform_.write(mdi::offset,
                    operation | mdi::internal_phy | u32{number} << mdi::register_shift | value);
    auto outcome = await_bits(mdi::offset, mdi::ready, access_timeout, "reach its PHY");
    release_phy();
    u32 answer = TRY(outcome);
    if (!(answer & mdi::error))
        return u16(answer);
    log("the PHY refused an access to its register {}", number);
    return Ending::failed;
}

/// Negotiation takes seconds, so a PHY that an earlier life has set up keeps its link.
Outcome<> Chip::set_up_phy() {
    using namespace phy;
    constexpr u16 unusable = isolate | power_down | loop_back;

    if (is_82574_)
        TRY(access_phy(mdi::write, page, 0));
    u16 mode = TRY(access_phy(mdi::read, phy::control));
    bool is_changed = false;

    // Settings count from the PHY's next reset. Turning negotiation off before the first of them
    // tells a later life that this is still to come.
    auto adjust = [&](u8 number, u16 clear, u16 set) -> Outcome<> {
        u16 before = TRY(access_phy(mdi::read, number)), after = (before & ~clear) | set;
        if (after == before)
            return {};
        if (!std::exchange(is_changed, true))
            TRY(access_phy(mdi::write, phy::control, mode & ~(negotiate | phy::reset | restart)));
        TRY(access_phy(mdi::write, number, after));
        return {};
    };
    TRY(adjust(copper_control, 0, auto_crossover | carrier_or_downshift));
    if (!is_82574_)
        TRY(adjust(extended_copper_control, 0, clock_25_mhz));
    TRY(adjust(advertisement, pauses, all_10_and_100));
    TRY(adjust(gigabit_control, gigabit_half, gigabit_full));
    if (!is_changed && (mode & (unusable | negotiate)) == negotiate)
        return {};

    if (is_82574_) {  // Intel's values for the transmitter's bias.
        TRY(access_phy(mdi::write, bias_1, 3));
        TRY(access_phy(mdi::write, bias_2, 0));
    }
    TRY(access_phy(mdi::write, phy::control,
                   (mode & ~unusable) | negotiate | restart | phy::reset));
    return {};
}

/// An erratum of the 82574. The sign is that both of the PHY's error counters are full, twice.
Outcome<> Chip::check_phy() {
    if (!is_82574_)
        return {};
    bool seems_hung = TRY(access_phy(mdi::read, phy::receive_errors)) == 0xffff &&
                      !(~TRY(access_phy(mdi::read, phy::gigabit_status)) & phy::idle_errors);
    if (!std::exchange(seemed_hung_, seems_hung) || !seems_hung)
        return {};
    log("the PHY hangs; resetting it");
    change(control::offset, 0, control::phy_reset);
    waiter_.pause(Waiter::millisecond);
    change(control::offset, control::phy_reset, 0);
    return Ending::failed;
}

// While it runs.

Outcome<u32> Chip::link_speed() {
    if (has_interrupt_) {
        platform_.write(interrupts::causes, ~(interrupts::received | interrupts::sent));
        platform_.write(interrupts::enable, interrupts::link | interrupts::other);
    }
    u32 state = TRY(read_present(status::offset));
    if (!(state & status::link_up))
        return 0U;
    return state & status::speed_1000 ? 1000U : state & status::speed_100 ? 100U : 10U;
}

Outcome<> Chip::count(net::Statistics& statistics) {
    statistics.missed += TRY(read_present(counters::missed));
    for (u32 counter : counters::damaged)
        statistics.damaged += TRY(read_present(counter));
    for (u32 counter : counters::unsent)
        statistics.unsent += TRY(read_present(counter));
    return {};
}

Outcome<> Chip::shut_down() {
    TRY(stop());
    if (is_82574_)
        change(extended_control::offset, extended_control::driver_loaded, 0);
    return {};
}

}  // namespace cairn::e1000
