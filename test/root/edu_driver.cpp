// Takes a VMM's place, and drives the guest's `edu` devices (QEMU's docs/specs/edu.txt) with what
// root has given it. It ends each life at the worst moment.
#include "lib/component.hpp"
#include <cairn/x86.hpp>

namespace cairn {
namespace {

constexpr u8 command = 0x04, first_bar = 0x10, msi_control = 0x42;
constexpr u32 bus_master = 1 << 2;
constexpr u64 secret = 0x5ec2'e75e'c2e7;

struct Edu {
    enum Register : u8 { raise = 0x60, source = 0x80, target = 0x88, length = 0x90, run = 0x98 };
    static constexpr u64 buffer = 0x4'0000, fetch = 1, store = 3;

    u32 configure(u8 offset, u8 size, std::optional<u32> value = {}) const {
        ConfigurationAccess access{index, offset, size, value.has_value(), value.value_or(0)};
        Portal root{{ThreadSlot{0}.functions()}};
        return u32(must(root.call(std::bit_cast<u64>(access)), "call root").word);
    }

    template <typename T = u64>
    volatile T& at(Register offset) const {
        return *reinterpret_cast<volatile T*>(given().bars[0].address + offset);
    }

    void begin(u64 how, u64 address) const {
        at(source) = how == fetch ? address : buffer;
        at(target) = how == fetch ? buffer : address;
        at(length) = sizeof(u64);
        at(run) = how;
    }

    void await() const {
        while (at(run) & 1)
            (void)Semaphore{{selectors::timer}}.down(read_tsc() + start().tsc_hz / 100);
    }

    static const GuestStart& start() { return start_info<GuestStart>(); }
    const GuestFunction& given() const { return start().functions[index]; }

    u8 index;
};

volatile u64& ram(u64 offset) {
    return *reinterpret_cast<volatile u64*>(Edu::start().ram.address + offset);
}

/// Copies the RAM's last word to its first, takes an interrupt, and aims beyond the RAM.
void try_out(Edu edu) {
    u64 size = Edu::start().ram.size;
    u64 end = size > guest_hole ? guest_high_ram + size - guest_hole : size;
    u32 found = edu.configure(command, 2), bar = edu.configure(first_bar, 4);
    edu.configure(first_bar, 4, ~0U);
    edu.configure(command, 2, bus_master);
    edu.await();
    u64 stale = ram(page_size);

    ram(0) = 0;
    ram(size - sizeof(u64)) = secret;
    for (auto [how, address] :
         {std::pair{Edu::fetch, end - sizeof(u64)}, {Edu::store, 0}, {Edu::store, end}}) {
        edu.begin(how, address);
        edu.await();
    }
    edu.configure(msi_control, 2, 1);
    edu.at<u32>(Edu::raise) = 1;
    while (!(must(own_wakeup.down(), "wait") & bit(edu.given().first_badge))) {
    }
    log("function {}: command={:#x} moved={} stale={:#x} copied={}", edu.index, found,
        edu.configure(first_bar, 4) != bar, stale, ram(0) == secret);
}

}  // namespace

void component_main(Message*) {
    log_to_console();
    for (u32 index = 0; index < Edu::start().function_count; ++index)
        try_out({u8(index)});
    if (Edu{max_guest_functions}.configure(0, 4) != ~0U)
        finish(Ending::failed);

    // At a key it leaves a transfer behind. Until then, a kill is likely to find it in root.
    for (u8 key; !RingReader(console_channel().input, console_wakeup).read({&key, 1});) {
        Edu{0}.configure(command, 2, bus_master);
        if (reinterpret_cast<GuestControl*>(control_address)->button_presses)
            finish(Ending::powered_off);
    }
    Edu{0}.begin(Edu::store, page_size);
    finish(Ending::reboot);
}

}  // namespace cairn
