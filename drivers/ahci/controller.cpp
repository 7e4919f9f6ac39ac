#include "drivers/ahci/controller.hpp"

#include "lib/log.hpp"
#include "lib/pci_capabilities.hpp"

namespace cairn::ahci {
namespace {

constexpr u64 reset_timeout = 1 * Waiter::second;  // 10.4.3
constexpr u64 handoff_notice = 25 * Waiter::millisecond,
              handoff_timeout = 2 * Waiter::second;  // 10.6.3

constexpr u32 absent = 0xffff'ffff;  ///< What PCI answers for a device that is gone.

}  // namespace

Controller::Controller(Platform& platform, const DriverStart& start)
    : platform_(platform), start_(start), waiter_(platform, start.service.tsc_hz) {}

Outcome<u32> Controller::read_control() const {
    u32 control = read(registers::control);
    if (control != absent)
        return control;
    log("the controller does not answer; it was removed or has lost its link");
    return Ending::failed;
}

Outcome<> Controller::check_health() const {
    if ((TRY(read_control()) & control_) == control_)
        return {};
    log("the controller has lost its settings");
    return Ending::failed;
}

// Bring-up, in the order of 10.1.2.

Outcome<> Controller::bring_up() {
    if (u64 size = start_.bars[register_bar].size; size < registers::of_port(1)) {
        log("BAR {} has {} bytes, too few for an AHCI controller; set the firmware's SATA mode to "
            "AHCI, or check class= or id=",
            register_bar, size);
        return Ending::refused;
    }
    TRY(enter_ahci_mode());
    TRY(take_from_firmware());
    TRY(reset());
    TRY(check_fitness());
    enable_interrupts();
    return {};
}

/// Some controllers need to be told more than once.
Outcome<> Controller::enter_ahci_mode() {
    auto has_entered = [&]() -> Outcome<bool> {
        if (TRY(read_control()) & Control::ahci)
            return true;
        write(registers::control, Control::ahci);
        return false;
    };
    if (TRY(waiter_.await(reset_timeout, has_entered)))
        return {};
    log("the controller does not enter AHCI mode; set the firmware's SATA mode to AHCI");
    return Ending::failed;
}

Outcome<> Controller::take_from_firmware() {
    if (read(registers::version) < version_1_2 ||
        !(read(registers::more_capabilities) & Capabilities::handoff))
        return {};
    auto is_clear = [&](u32 flags) { return !(read(registers::handoff) & flags); };
    write(registers::handoff,
          (read(registers::handoff) & ~Handoff::has_changed) | Handoff::system_owns);

    // Firmware that has commands to finish says so at once, and then gets longer.
    auto is_ours = [&] { return is_clear(Handoff::firmware_owns | Handoff::firmware_busy); };
    if (!TRY(waiter_.await(handoff_notice, is_ours)) && !is_clear(Handoff::firmware_busy) &&
        !TRY(waiter_.await(handoff_timeout, is_ours)))
        log("the firmware does not hand the controller over; taking it");
    return {};
}

Outcome<> Controller::reset() {
    // The firmware has written these two once, and some controllers forget them in a reset.
    capabilities_ = read(registers::capabilities);
    ports_ = read(registers::ports);
    if (ports_ == 0)  // As root's reset of the function may have left it.
        ports_ = u32(bit(capabilities_ % max_ports + 1) - 1);

    write(registers::control, Control::ahci | Control::reset);
    auto has_ended = [&]() -> Outcome<bool> { return !(TRY(read_control()) & Control::reset); };
    if (!TRY(waiter_.await(reset_timeout, has_ended))) {
        log("the controller did not finish its reset within {} ms", reset_timeout / 1000);
        return Ending::failed;
    }
    TRY(enter_ahci_mode());
    write(registers::capabilities, capabilities_);
    write(registers::ports, ports_);
    return {};
}

Outcome<> Controller::check_fitness() {
    if (registers::of_port(unsigned(std::bit_width(ports_))) > start_.bars[register_bar].size)
        log("cannot use the controller: its ports ({:#x}) lie outside BAR {}", ports_,
            register_bar);
    else if (!can_reach(start_.dma.device_address, sizeof(DmaMemory)))
        log("cannot use the controller: it reaches only the first 4 GiB, and no memory was free "
            "there; load fewer or smaller files");
    else
        return {};
    return Ending::refused;
}

void Controller::enable_interrupts() {
    // Root sets up one vector. With MSI all ports then share it (10.7.2), but with MSI-X each may
    // keep to its own.
    needs_polling_ = start_.vectors == 0;
    pci::for_each_capability(start_.configuration, pci::capability::msix, [&](Bytes capability) {
        u16 control = read_at<u16>(capability, 2).value_or(0);
        bool is_enabled = control & bit(15), has_several_vectors = bits(control, 10, 0) != 0;
        needs_polling_ |= is_enabled && has_several_vectors;
    });

    // Without messages, the interrupt would be on a pin that others share.
    if (start_.vectors != 0)
        control_ |= Control::interrupts;
    write(registers::control, control_);
}

}  // namespace cairn::ahci
