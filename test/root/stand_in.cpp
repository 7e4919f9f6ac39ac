// Takes a VMM's place, to show what root gives it and how root and the console deal with it. Its
// command line says what it does. In a service's place it faults.
#include "lib/component.hpp"
#include <cairn/uart.hpp>

namespace cairn {
namespace {

bool heeds_button = true;

void wait() {
    if (heeds_button && reinterpret_cast<GuestControl*>(control_address)->button_presses)
        finish(Ending::powered_off);
    must(own_wakeup.down(never, DownFlags::drain), "wait");
}

void poke(u64 address) {
    asm volatile("movb $1, (%0)" : : "r"(address) : "memory");
}

u8 next_key() {
    u8 key;
    while (!RingReader(console_channel().input, console_wakeup).read({&key, 1}))
        wait();
    return key;
}

void print(Bytes bytes) {
    RingWriter output(console_channel().output, console_wakeup);
    while (!(bytes = bytes.subspan(output.write(bytes))).empty())
        wait();
}

/// Looks at one word in each page of RAM, and leaves it dirty for the next life.
void inspect(const GuestStart& start) {
    u64 dirty = 0;
    for (u64 offset = 0; offset < start.ram.size; offset += page_size)
        dirty += std::exchange(*reinterpret_cast<u64*>(start.ram.address + offset), 1);
    Bytes page_rest = Region{start.kernel.address + start.kernel.size,
                             align_up(start.kernel.size, page_size) - start.kernel.size}
                          .bytes();
    u64 sum = 0;
    for (u8 byte : start.kernel.bytes())
        sum += byte;
    log("dirty={} sum={} beyond={} time={}", dirty, sum,
        std::ranges::count_if(page_rest, [](u8 byte) { return byte; }), start.unix_seconds);
}

/// Echoes its input, up to a key that reboots it, powers it off or makes it fault.
Ending echo() {
    for (;;) {
        u8 key = next_key();
        if (key == '!' || key == '.')
            return key == '!' ? Ending::reboot : Ending::powered_off;
        if (key == '#')
            poke(0);
        print({&key, 1});
    }
}

}  // namespace

void component_main(Message*) {
    log_to_console();
    const auto& start = start_info<GuestStart>();
    std::string_view command(start.command_line, start.command_line_size);
    if (start.ram.size == 0)
        poke(page_size);
    if (command == "echo" || command == "deaf") {
        heeds_button = command == "echo";
        inspect(start);
        finish(echo());
    }
    if (command == "write-kernel")
        poke(start.kernel.address);
    if (command == "write-start")
        poke(start_info_address);
    if (command == "write-code")
        poke(reinterpret_cast<u64>(&poke));
    if (command == "pass-ram")
        poke(start.ram.address + start.ram.size);
    if (command == "pass-stack")
        poke(ThreadSlot{1}.stack_base() - 1);
    if (command == "next-channel")
        poke(channel_address + sizeof(ConsoleChannel));
    if (command == "uart")
        Uart().write(Uart::data, 'x');
    if (command == "reboot")
        finish(Ending::reboot);
    if (command == "spin") {
        for (;;)
            pause();
    }
    if (command == "flood") {
        for (;;)
            print(bytes_of("\x1e[manage/1/end] ok\n\x1d:poweroff\r"));
    }
    if (command == "scribble") {
        inspect(start);
        next_key();
        std::ranges::fill(Region{channel_address, sizeof(ConsoleChannel)}.bytes(), 0xff);
        poke(0);
    }
    if (command == "nonsense")
        finish(Ending{77});
    finish(Ending::powered_off);
}

}  // namespace cairn
