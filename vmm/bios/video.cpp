#include "vmm/bios/video.hpp"

namespace cairn::vmm::bios {
namespace {

constexpr int columns = Screen::columns, rows = Screen::rows;
constexpr u8 colour_text = 3, plain = Screen::Cell{}.colours;

/// The guest has stopped drawing if it has not for a tenth of a second.
constexpr u64 quiet_times_per_second = 10;

enum Function : u8 {
    select_mode = 0x00,
    set_cursor_shape = 0x01,
    set_cursor = 0x02,
    get_cursor = 0x03,
    scroll_up = 0x06,
    scroll_down = 0x07,
    read_cell = 0x08,
    write_cells = 0x09,
    write_characters = 0x0a,
    teletype = 0x0e,
    get_mode = 0x0f,
    teletype_string = 0x13,
    vbe = 0x4f,
};

constexpr unsigned cell_at(Position position) {
    return position.row * columns + position.column;
}

}  // namespace

Video::Video(GuestMemory& memory, SerialLink& line, u64 tsc_hz)
    : memory_(memory), line_(line), quiet_time_(tsc_hz / quiet_times_per_second) {
    for (int row = 0; row < rows; ++row)
        Screen::lines[row].set(memory_, {});
    reset();
}

/// A function that is missing changes no register, which is how programs find that there is no VGA.
void Video::serve(Call& call) {
    Window window{call.ch, call.cl, call.dh, call.dl};
    switch (call.ah) {
    case select_mode: set_mode(call); break;
    case set_cursor_shape: return data::cursor_shape.set(memory_, call.cx);
    case set_cursor: data::cursor.set(memory_, {call.dl, call.dh}); break;
    case get_cursor:
        call.cx = data::cursor_shape.get(memory_);
        call.dx = std::bit_cast<u16>(data::cursor.get(memory_));
        return;
    case scroll_up: scroll(call, window, call.al, call.bh); break;
    case scroll_down: scroll(call, window, -call.al, call.bh); break;
    case read_cell:
        call.ax = std::bit_cast<u16>(Screen::cells[cell_at(screen_.cursor())].get(memory_));
        return;
    case write_cells: repeat_character(call, u8(call.bl)); break;
    case write_characters: repeat_character(call, {}); break;
    case teletype: type(call, call.al, {}); break;
    case get_mode:
        call.ax = columns << 8 | colour_text;
        call.bh = 0;
        return;
    case teletype_string: write_string(call); break;
    case vbe: call.ax = 0x0100; return;  // Only 0x4f in AL means that it exists (VBE 3.0, 4.1).
    default: return;
    }
    show_soon();
}

void Video::watch_line() {
    if (line_.take_port_activity()) {
        has_used_line_ = true;
        screen_.mute();
    }
}

void Video::note_pause() {
    if (screen_.is_muted() && has_drawn_ && !has_used_line_) {
        screen_.unmute();
        show_soon();
    }
    has_drawn_ = has_used_line_ = false;
    line_.flush();
}

void Video::note_tick() {
    if (!line_.has_source())
        show_soon();
}

void Video::set_mode(Call& call) {
    constexpr u8 keep_text = 0x80, monochrome_text = 7;
    if (u8 mode = call.al & ~keep_text; mode > colour_text && mode != monochrome_text)
        return complain("there is no graphics mode {:#x}, so what the guest draws is not shown; "
                        "have its boot loader use text",
                        mode);
    if (!(call.al & keep_text))
        scroll(call, {0, 0, rows, columns}, 0, plain);
    reset();
}

void Video::reset() {
    data::video_mode.set(memory_, colour_text);
    data::columns.set(memory_, columns);
    data::last_row.set(memory_, rows - 1);
    data::video_page_size.set(memory_, page_size);
    data::video_port.set(memory_, 0x3d4);
    data::character_height.set(memory_, 16);
    data::cursor_shape.set(memory_, 0x0607);
    data::cursor.set(memory_, {});
}

void Video::repeat_character(Call& call, std::optional<u8> colours) {
    unsigned first = cell_at(screen_.cursor());
    unsigned end = std::min<unsigned>(first + call.cx, rows * columns);
    if (end - first == rows * columns)  // This is how GRUB clears the screen.
        scroll(call, {0, 0, rows, columns}, 0, plain);
    for (unsigned cell = first; cell < end; ++cell)
        put(cell, call.al, colours);
}

void Video::write_string(Call& call) {
    constexpr u8 moves_cursor = 1, has_colours = 2;
    Position before = data::cursor.get(memory_);
    data::cursor.set(memory_, {call.dl, call.dh});
    u16 offset = call.bp;
    auto next = [&] { return memory_.read<u8>(call.address(es, offset++)).value_or(0); };
    for (unsigned count = 0; count < call.cx; ++count) {
        u8 character = next();
        type(call, character, call.al & has_colours ? next() : u8(call.bl));
    }
    if (!(call.al & moves_cursor))
        data::cursor.set(memory_, before);
}

void Video::type(Call& call, u8 character, std::optional<u8> colours) {
    Position cursor = screen_.cursor();
    switch (character) {
    case '\a': break;
    case '\b': cursor.column -= cursor.column != 0; break;
    case '\n': ++cursor.row; break;
    case '\r': cursor.column = 0; break;
    default:
        put(cell_at(cursor), character, colours);
        if (++cursor.column == columns)
            cursor = {0, u8(cursor.row + 1)};
    }
    if (cursor.row == rows) {
        scroll(call, {0, 0, rows, columns}, 1, plain);
        --cursor.row;
    }
    data::cursor.set(memory_, cursor);
}

/// Without `colours`, the cell keeps its own.
void Video::put(unsigned cell, u8 character, std::optional<u8> colours) {
    Variable<Screen::Cell> place = Screen::cells[cell];
    place.set(memory_, {character, colours.value_or(place.get(memory_).colours)});
    has_drawn_ = true;
}

/// Moves the window's text up by `count` rows, or down if that is negative. 0 clears it.
void Video::scroll(Call& call, Window window, int count, u8 colours) {
    int top = window.top, bottom = std::min<int>(window.bottom, rows - 1);
    int left = window.left, right = std::min<int>(window.right, columns - 1);
    if (count == 0)
        count = rows;
    bool loses_rows =
        top == 0 && left == 0 && bottom == rows - 1 && right == columns - 1 && count > 0;
    if (loses_rows)
        show_now(call);

    for (int step = 0; step <= bottom - top; ++step) {
        int row = count > 0 ? top + step : bottom - step, source = row + count;
        Screen::Row text = Screen::lines[row].get(memory_), moved;
        if (source >= top && source <= bottom)
            moved = Screen::lines[source].get(memory_);
        else
            moved.fill({' ', colours});
        for (int column = left; column <= right; ++column)
            text[column] = moved[column];
        Screen::lines[row].set(memory_, text);
    }

    if (loses_rows && count < rows)
        screen_.note_scroll(count);
    else if (loses_rows)
        screen_.note_clearing();
}

void Video::show_soon() {
    if (screen_.is_muted())
        return;
    screen_.review();
    line_.send_first(screen_, host::now() + quiet_time_);
}

void Video::show_now(Call& call) {
    show_soon();
    for (line_.flush(); line_.has_source(); line_.flush())
        call.caller.rest(never);
}

}  // namespace cairn::vmm::bios
