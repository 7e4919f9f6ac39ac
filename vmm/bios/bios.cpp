#include "vmm/bios/bios.hpp"

#include "vmm/loaders/memory_map.hpp"

namespace cairn::vmm::bios {
namespace {

namespace port = platform::port;

enum Vector : u8 {
    primary_irqs = 0x08,
    timer = primary_irqs,
    video = 0x10,
    equipment_list = 0x11,
    memory_size = 0x12,
    disk = 0x13,
    system = 0x15,
    keyboard = 0x16,
    next_bootstrap = 0x18,
    bootstrap = 0x19,
    clock = 0x1a,
    user_timer = 0x1c,
    secondary_irqs = 0x70,
};

constexpr bool is_irq(u8 vector) {
    return (vector & ~7) == primary_irqs || (vector & ~7) == secondary_irqs;
}

// clang-format off
constexpr u8 service_stub[] = {
    0x0f, 0x09,  // wbinvd
    0xcf,        // iret
};
constexpr u8 timer_stub[] = {
    0x0f, 0x09,               // wbinvd
    0xcd, user_timer,         // int $0x1c
    0x50,                     // push %ax
    0xb0, pic::ocw2::eoi,     // mov $0x20, %al
    0xe6, port::primary_pic,  // out %al, $0x20
    0x58,                     // pop %ax
    0xcf,                     // iret
};
// clang-format on

/// A vector for which the BIOS has nothing to do leads straight to the IRET.
void install_stubs(GuestMemory& memory) {
    for (unsigned vector = 0; vector < rom::stub_count; ++vector) {
        Bytes code = vector == timer ? Bytes(timer_stub) : Bytes(service_stub);
        FarPointer stub = rom::stub(vector);
        (void)memory.write_bytes(stub.address(),
                                 vector <= clock || is_irq(vector) ? code : code.last(1));
        interrupt_vectors[vector].set(memory, stub);
    }
}

void describe_equipment(GuestMemory& memory, platform::Equipment equipment) {
    constexpr u16 has_fpu = 0x02, colour_text = 0x20, one_serial_port = 0x200;
    data::serial_ports[0].set(memory, port::com1);
    data::serial_ports[1].set(memory, equipment.has_com2 ? port::com2 : 0);
    data::equipment.set(memory, has_fpu | colour_text | (1 + equipment.has_com2) * one_serial_port);
    data::memory_kib.set(memory, loaders::BasicMemory::of(memory.size()).lower);
}

/// Whether the power button has been pressed while no system listens to it.
bool is_turned_off(Chipset& chipset) {
    auto has_button = [&](unsigned offset) {
        return chipset.read_port(port::power_management + offset, 2) & power::event::power_button;
    };
    return has_button(power::status) && !has_button(power::enable);
}

}  // namespace

Bios::Bios(GuestMemory& memory, Chipset& chipset, SerialLink& com1, std::span<Drive* const> drives,
           platform::Equipment equipment, u64 tsc_hz)
    : memory_(memory), chipset_(chipset), tsc_hz_(tsc_hz), system_(memory, chipset, tsc_hz),
      disks_(memory, drives), keyboard_(memory, chipset, tsc_hz), video_(memory, com1, tsc_hz) {
    install_stubs(memory);
    describe_equipment(memory, equipment);
}

std::optional<u8> Bios::vector_of(const CpuState& state) {
    u64 offset = state.segment[cs].base + state.rip - rom::stub(0).address().value;
    if ((state.cr0 & cr0::pe) || offset % rom::stub_size != 0 ||
        offset >= rom::stub_count * rom::stub_size)
        return std::nullopt;
    return u8(offset / rom::stub_size);
}

void Bios::serve(u8 vector, Call& call) {
    if (is_turned_off(chipset_)) {
        call.ending = Ending::powered_off;
    } else if (is_busy_) {
        call.repeat_by = host::now() + tsc_hz_ / 1000;
    } else {
        is_busy_ = true;
        dispatch(vector, call);
        is_busy_ = false;
    }
}

void Bios::dispatch(u8 vector, Call& call) {
    video_.watch_line();
    switch (vector) {
    case timer: system_.count_tick(); return video_.note_tick();
    case video: keyboard_.note_work(); return video_.serve(call);
    case equipment_list: call.ax = data::equipment.get(memory_); return;
    case memory_size: call.ax = data::memory_kib.get(memory_); return;
    case disk: keyboard_.note_work(); return disks_.serve(call);
    case system: return system_.serve(call);
    case keyboard: video_.note_pause(); return keyboard_.serve(call);
    case next_bootstrap: video_.note_pause(); return disks_.boot_next(call);
    case bootstrap: return disks_.boot_first(call);
    case clock: return system_.serve_clock(call);
    case exception::divide:
    case exception::invalid_opcode: return crash(vector, call);
    case exception::stack:
    case exception::general_protection:  // IRQs 4 and 5 have the same vectors.
        if (!end_interrupt(vector))
            crash(vector, call);
        return;
    default:
        if (is_irq(vector))
            end_interrupt(vector);
    }
}

/// Ends an interrupt that the guest has unmasked but does not handle, and masks it, since it might
/// come again at once. Returns false if it is not in service.
bool Bios::end_interrupt(u8 vector) {
    u16 chip = vector >= secondary_irqs ? port::secondary_pic : port::primary_pic;
    u32 line = u32(bit(vector % 8));
    constexpr u8 select = pic::ocw3::tag | pic::ocw3::select_register;
    chipset_.write_port(chip, 1, select | pic::ocw3::in_service);
    bool is_in_service = chipset_.read_port(chip, 1) & line;
    chipset_.write_port(chip, 1, select);
    if (is_in_service) {
        u16 mask_port = chip + pic::data_port;
        chipset_.write_port(mask_port, 1, chipset_.read_port(mask_port, 1) | line);
        chipset_.write_port(chip, 1, pic::ocw2::eoi);
    }
    if (chip == port::secondary_pic)
        chipset_.write_port(port::primary_pic, 1, pic::ocw2::eoi);
    return is_in_service;
}

/// To return from a fault would be to suffer it again, for ever.
void Bios::crash(u8 vector, Call& call) {
    FarPointer place = Variable<FarPointer>{call.frame()}.get(memory_);
    log("BIOS: exception {} in real mode at {:04x}:{:04x}: the guest has crashed", vector,
        place.segment, place.offset);
    call.ending = Ending::failed;
}

}  // namespace cairn::vmm::bios
