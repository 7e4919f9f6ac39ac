#include "vmm/ahci/controller.hpp"

#include <new>

namespace cairn::vmm::ahci {
namespace {

/// Intel's ICH9, for which no system needs a driver beyond its generic one.
constexpr pci::Identity identity{0x8086, 0x2922, pci_class, 2};

constexpr u32 capabilities =
    (max_slots - 1) << Capabilities::slots_shift | link_generation << Capabilities::speed_shift |
    Capabilities::multiple_pio_blocks | Capabilities::ahci_only | Capabilities::list_override |
    Capabilities::queueing | Capabilities::wide_addresses;

}  // namespace

Controller::Controller() : Function(identity) {
    add_bar(register_bar, pci::Space::memory, page_size);
    add_intx();
    add_msi();
}

Controller& Controller::create_beside_port(const GuestDisk& grant) {
    constexpr u64 offset = align_up(sizeof(Port), alignof(Controller));
    static_assert(offset + sizeof(Controller) <= GuestDisk::storage_size);
    return *new (grant.storage.bytes().data() + offset) Controller;
}

Port& Controller::add_port(GuestMemory& memory, const GuestDisk& grant, unsigned disk_number) {
    auto* port =
        new (grant.storage.bytes().data()) Port(*this, port_count_, memory, grant, disk_number);
    ports_[port_count_++] = port;
    return *port;
}

void Controller::write_configuration(unsigned offset, unsigned size, u32 value) {
    bool was_bus_master = is_bus_master();
    Function::write_configuration(offset, size, value);
    if (was_bus_master != is_bus_master()) {
        for (Port* port : ports())
            port->follow_controller();
    }
}

void Controller::set_quiesced(bool quiesced) {
    state_.is_quiesced = quiesced;
    for (Port* port : ports())
        port->follow_controller();
}

Port* Controller::port_at(u32 offset) const {
    u32 number = (offset - registers::first_port) / registers::port_size;
    return number < port_count_ ? ports_[number] : nullptr;
}

u64 Controller::read_register(unsigned /*bar*/, u64 offset, unsigned size) {
    if (offset % size != 0)
        return 0;
    if (size == 8)
        return read_word(offset) | u64{read_word(offset + 4)} << 32;
    return pci::read_part(read_word(offset & ~3U), offset % 4, size);
}

void Controller::write_register(unsigned /*bar*/, u64 offset, unsigned size, u64 value) {
    if (size % 4 != 0 || offset % size != 0)
        return;
    write_word(offset, u32(value));
    if (size == 8)
        write_word(offset + 4, u32(value >> 32));
}

u32 Controller::read_word(u32 offset) {
    if (const Port* port = port_at(offset))
        return port->read(offset % registers::port_size);
    switch (offset) {
    case registers::capabilities: return capabilities | (port_count_ - 1);
    case registers::control: return read_control();
    case registers::interrupts: return state_.pending;
    case registers::ports: return u32(bit(port_count_) - 1);
    case registers::version: return version_1_3_1;
    default: return 0;
    }
}

/// A port's bit in `interrupts` stays while the port has the event, and a driver that leaves one
/// there when it writes that register gets another message (10.7.2).
void Controller::write_word(u32 offset, u32 value) {
    if (Port* port = port_at(offset))
        port->write(offset % registers::port_size, value);
    else if (offset == registers::interrupts && state_.pending != 0)
        update_interrupt(true);
    else if (offset == registers::control)
        write_control(value);
}

/// The driver must wait until a reset has ended (10.4.3), so no vCPU needs to.
u32 Controller::read_control() {
    state_.is_resetting &= std::ranges::any_of(ports(), &Port::is_stopping);
    return Control::ahci | (state_.interrupts ? Control::interrupts : 0) |
           (state_.is_resetting ? Control::reset : 0);
}

void Controller::write_control(u32 value) {
    if (value & Control::reset) {
        value = 0;
        state_.is_resetting = true;
        for (Port* port : ports())
            port->reset();
    }
    bool had_interrupts = std::exchange(state_.interrupts, value & Control::interrupts);
    update_interrupt(!had_interrupts);
}

void Controller::set_pending(unsigned port, bool pending) {
    if (bool(state_.pending & bit(port)) == pending)
        return;
    state_.pending ^= u32(bit(port));
    update_interrupt(pending);
}

void Controller::update_interrupt(bool is_news) {
    bool level = state_.interrupts && state_.pending != 0;
    set_intx(level);
    if (level && is_news && uses_msi())
        signal(0);
}

}  // namespace cairn::vmm::ahci
