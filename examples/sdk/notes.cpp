// A component that keeps the lines that are typed at it. It also takes "list", "crash" and "quit".
#include "lib/component.hpp"

using namespace cairn;

namespace {

using Line = Text<80>;

/// Waits while the console is behind, which `log` never does.
void print(std::string_view text) {
    RingWriter output(console_channel().output, console_wakeup);
    for (;; (void)own_wakeup.down()) {
        text.remove_prefix(output.write(bytes_of(text)));
        if (text.empty())
            return;
    }
}

char read_key() {
    RingReader input(console_channel().input, console_wakeup);
    for (u8 key; !is_asked_to_stop(); (void)own_wakeup.down()) {
        if (input.read({&key, 1}))
            return char(key);
    }
    finish(Ending::powered_off);
}

Line read_line() {
    Line line;
    for (char key = read_key(); key != '\r' && key != '\n'; key = read_key()) {
        line.append("{}", key);
        print({&key, 1});
    }
    print("\r\n");
    return line;
}

}  // namespace

void cairn::component_main(Message*) {
    log_to_console();
    const auto& start = start_info<ComponentStart>();
    std::span room(reinterpret_cast<Line*>(start.memory.address), start.memory.size / sizeof(Line));
    log("{}: room for {} notes in life {}", start.command_line, room.size(), start.life);

    for (size_t count = 0;;) {
        Line line = read_line();
        if (line.view() == "quit") {
            finish(Ending::powered_off);
        } else if (line.view() == "crash") {
            panic("{} notes are lost", count);
        } else if (line.view() == "list") {
            for (size_t index = 0; index < count; ++index)
                print(Text<100>("{}. {}\r\n", index + 1, room[index]));
        } else if (count == room.size()) {
            print("There is no room left.\r\n");
        } else {
            room[count++] = line;
        }
    }
}
