// The screen driver: a terminal on the console's wire format, with a PS/2 keyboard. One semaphore
// brings both the keyboard's interrupt and the console's signals.
#include "drivers/screen/i8042.hpp"
#include "drivers/screen/keymap.hpp"
#include "drivers/screen/painter.hpp"

namespace cairn {

void component_main(Message*) {
    using namespace screen;
    log_to_console();
    const auto& start = start_info<ScreenStart>();
    const ScreenInfo& info = start.screen;
    static Terminal terminal(info.columns, info.rows);
    static Painter painter(
        info, reinterpret_cast<u8*>(console_device_address + info.address % page_size));
    for (u8 byte : bytes_of(start.text))
        terminal.put(byte);

    Keymap keymap;
    bool has_keyboard = start.has_keyboard && I8042(start.tsc_hz).start();
    if (start.has_keyboard && !has_keyboard)
        log("the PS/2 controller does not answer, so nothing can be typed at the screen");

    RingReader to_show(console_channel().input, console_wakeup);
    RingWriter typed(console_channel().output, console_wakeup);
    auto take_key = [&](u8 byte) {
        Keymap::Keys keys = keymap.take(byte, terminal.has_application_keys());
        if (typed.space(0) >= keys.view().size())
            typed.write(bytes_of(keys));
    };
    InterruptOrPoll events(start.tsc_hz / (has_keyboard ? 100 : 1));
    for (;;) {
        if (has_keyboard)
            I8042::drain(take_key);
        u8 bytes[1024];
        size_t count = to_show.read(bytes);
        for (u8 byte : Bytes(bytes, count))
            terminal.receive(byte);
        if (count)
            painter.notice_change();
        bool has_more = painter.paint_row(terminal) || count == sizeof(bytes);
        events.await(has_more ? 0 : never);
    }
}

}  // namespace cairn
