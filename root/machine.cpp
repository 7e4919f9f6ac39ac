#include "root/machine.hpp"

#include "lib/random.hpp"
#include "root/memory.hpp"
#include "root/processor.hpp"
#include <cairn/acpi.hpp>

namespace cairn::root {
namespace {

u8 read_cmos(u8 index) {
    port_write<u8>(0x70, index);
    return port_read<u8>(0x71);
}

/// Gives nothing during an update.
std::optional<RtcRegisters> read_rtc() {
    constexpr u8 status_a = 0x0a, updating = 0x80;
    if (read_cmos(status_a) & updating)
        return std::nullopt;
    return RtcRegisters{.second = read_cmos(0x00),
                        .minute = read_cmos(0x02),
                        .hour = read_cmos(0x04),
                        .day = read_cmos(0x07),
                        .month = read_cmos(0x08),
                        .year = read_cmos(0x09),
                        .status_b = read_cmos(0x0b)};
}

}  // namespace

Bytes find_table(const char (&signature)[5]) {
    return acpi::find_table(multiboot_information(), acpi::signature(signature), map_firmware);
}

WallClock read_wall_clock() {
    std::optional<RtcRegisters> registers;
    bool steady = wait_until(milliseconds(50), [&] {
        registers = read_rtc();
        return registers && registers == read_rtc();
    });
    return {steady ? unix_time(*registers).value_or(0) : 0, read_tsc()};
}

// A BIOS, which leaves the screen in text mode, emulates one for USB whatever its FADT says.
bool has_keyboard_controller() {
    constexpr u8 empty_bus = 0xff;
    const ScreenInfo& screen = boot_info().console.screen;
    bool is_bios = screen.address && screen.is_text();
    return (is_bios || !denies_keyboard_controller(find_table("FACP"))) &&
           port_read<u8>(ps2::command_port) != empty_bus;
}

bool fill_random(std::span<u8, 32> bytes) {
    if (!(cpuid(1).ecx & bit(30)))
        return false;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(u64)) {
        auto word = random_word();
        if (!word)
            return false;
        __builtin_memcpy(&bytes[offset], &*word, sizeof(u64));
    }
    return true;
}

Placer make_placer(bool shares_cores) {
    return {{boot_info().apic_id, boot_info().cpu_count}, Processor().thread_bits(), shares_cores};
}

std::string_view virtualization_problem() {
    switch (boot_info().vcpu.virtualization) {
    case Virtualization::amd_v:
    case Virtualization::vt_x: return {};
    case Virtualization::disabled:
        return "the firmware has turned virtualization off; enable VT-x or SVM in its set-up";
    case Virtualization::no_nested_paging:
        return "this CPU has no nested paging (NPT, or EPT with unrestricted guests); use a newer "
               "CPU, or enable that in the emulator";
    case Virtualization::absent: break;
    }
    return "this CPU has no virtualization (VT-x or AMD-V); use one that has, or enable nested "
           "virtualization if this is a virtual machine";
}

InterruptRoute route_isa_interrupt(u8 irq) {
    return route_isa_interrupt(find_table("APIC"), irq);
}

}  // namespace cairn::root
