// The names of the control functions are those of ECMA-48, section 8.3, and of DEC's manuals.
#include "drivers/screen/terminal.hpp"

#include <cairn/console.hpp>

namespace cairn::screen {
namespace {

constexpr u8 bright = 8;

/// ANSI has red in the lowest bit, and VGA blue.
u8 ansi_colour(int number) {
    return u8((number & (2 | bright)) | (number & 1) << 2 | (number & 4) >> 2);
}

u8 nearest_colour(int red, int green, int blue) {
    int most = std::max({red, green, blue});
    auto has = [&](int part) { return 2 * part > most; };
    if (most < 96)
        return most < 48 ? 0 : bright;
    return u8(has(red) << 2 | has(green) << 1 | has(blue) | (most > 215 ? bright : 0));
}

/// Xterm's table: the 16 colours, a cube of 6 levels, and 24 greys.
u8 indexed_colour(int index) {
    int cube = index - 16, grey = 8 + 10 * (index - 232);
    auto level = [](int step) { return step ? 55 + 40 * step : 0; };
    return index < 16    ? ansi_colour(index)
           : index < 232 ? nearest_colour(level(cube / 36), level(cube / 6 % 6), level(cube % 6))
                         : nearest_colour(grey, grey, grey);
}

Cell inverse(Cell cell) {
    return {cell.glyph, cell.background, cell.foreground};
}

}  // namespace

void Terminal::receive(u8 byte) {
    bool was_escaped = std::exchange(is_escaped_, byte == wire::escape);
    if (byte == wire::tagged)
        start_tagged_line();
    else if (is_in_piece_ && !was_escaped)  // All that is ever escaped means nothing here.
        put(byte);
    if (byte == wire::tagged || byte == wire::attached || byte == '\n')
        is_in_piece_ = byte != '\n';
}

void Terminal::start_tagged_line() {
    parser_ = {};
    modes_ = {};
    cursor_.pen = {};
    move_to(0, cursor_.row);
    erase_in_row(0);
}

Cell Terminal::at(int column, int row) const {
    Cell cell = grid_.at(column, row);
    return modes_.shows_cursor && column == cursor_.column && row == cursor_.row ? inverse(cell)
                                                                                 : cell;
}

// What the parser has found.

void Terminal::print(char32_t character) {
    if (modes_.draws_lines[modes_.character_set])
        character = line_drawing(character);
    for (int part = 0; part < width_of(character); ++part)
        place(part ? ' ' : glyph_of(character));
}

void Terminal::control(u8 byte) {
    constexpr u8 shift_out = 0x0e, shift_in = 0x0f;
    switch (byte) {
    case '\b': return move_to(cursor_.column - 1, cursor_.row);
    case '\t': return move_to((cursor_.column | 7) + 1, cursor_.row);
    case '\r': return move_to(0, cursor_.row);
    case '\n':
    case '\v':
    case '\f': return feed_line(1);
    case shift_out:
    case shift_in: modes_.character_set = byte == shift_out; return;
    default: return;
    }
}

void Terminal::escape(const Sequence& sequence) {
    if (sequence.prefix == '(' || sequence.prefix == ')')
        modes_.draws_lines[sequence.prefix == ')'] = sequence.final == '0';
    switch (sequence.prefix ? 0 : sequence.final) {
    case '7': saved_ = cursor_; return;                      // DECSC
    case '8': return restore_cursor();                       // DECRC
    case 'D': return feed_line(1);                           // IND
    case 'E': move_to(0, cursor_.row); return feed_line(1);  // NEL
    case 'M': return feed_line(-1);                          // RI
    case 'c':                                                // RIS
        modes_ = {};
        saved_ = {};
        has_application_keys_ = false;
        restore_cursor();
        return erase_in_grid(2);
    default: return;
    }
}

void Terminal::command(const Sequence& sequence) {
    auto parameters = std::span(sequence.parameters).first(sequence.last + 1);
    int first = sequence.parameters[0], second = sequence.parameters[1];
    int count = std::max(first, 1), column = cursor_.column, row = cursor_.row;
    if (sequence.prefix == '?' && (sequence.final == 'h' || sequence.final == 'l')) {
        for (int mode : parameters)
            set_mode(mode, sequence.final == 'h');
    }
    switch (sequence.prefix ? 0 : sequence.final) {
    case 'A': return move_to(column, row - count);     // CUU
    case 'B': return move_to(column, row + count);     // CUD
    case 'C': return move_to(column + count, row);     // CUF
    case 'D': return move_to(column - count, row);     // CUB
    case 'E': return move_to(0, row + count);          // CNL
    case 'F': return move_to(0, row - count);          // CPL
    case 'G': return move_to(count - 1, row);          // CHA
    case 'd': return move_to(column, count - 1);       // VPA
    case 'H':                                          // CUP
    case 'f': return move_to(second - 1, count - 1);   // HVP
    case 'J': return erase_in_grid(first);             // ED
    case 'K': return erase_in_row(first);              // EL
    case 'L': return scroll_from(row, -count);         // IL
    case 'M': return scroll_from(row, count);          // DL
    case 'S': return scroll_from(modes_.top, count);   // SU
    case 'T': return scroll_from(modes_.top, -count);  // SD
    case '@': return shift_row(-count);                // ICH
    case 'P': return shift_row(count);                 // DCH
    case 'm': return set_pen(parameters);              // SGR
    case 's': saved_ = cursor_; return;                // SCOSC
    case 'u': return restore_cursor();                 // SCORC
    case 'X':                                          // ECH
        std::fill_n(&grid_.row(row)[column], std::min(count, grid_.columns() - column), blank());
        return;
    case 'h':  // SM
    case 'l':  // RM
        modes_.inserts = first == 4 ? sequence.final == 'h' : modes_.inserts;
        return;
    case 'r':  // DECSTBM
        if (int end = second ? std::min(second, grid_.rows()) : grid_.rows(); count < end) {
            modes_.top = count - 1;
            modes_.bottom = end;
            move_to(0, 0);
        }
        return;
    default: return;
    }
}

// The steps.

void Terminal::place(u8 glyph) {
    if (is_row_full_ && modes_.wraps) {
        move_to(0, cursor_.row);
        feed_line(1);
    }
    if (modes_.inserts)
        shift_row(-1);
    const Pen& pen = cursor_.pen;
    Cell cell{glyph, u8(pen.foreground | (pen.is_bold ? bright : 0)), pen.background};
    grid_.row(cursor_.row)[cursor_.column] = pen.is_inverse ? inverse(cell) : cell;
    is_row_full_ = cursor_.column + 1 == grid_.columns();
    cursor_.column += !is_row_full_;
}

void Terminal::move_to(int column, int row) {
    cursor_.column = std::clamp(column, 0, grid_.columns() - 1);
    cursor_.row = std::clamp(row, 0, grid_.rows() - 1);
    is_row_full_ = false;
}

void Terminal::feed_line(int direction) {
    bool scrolls = cursor_.row == (direction > 0 ? bottom() - 1 : modes_.top);
    if (scrolls)
        scroll_from(modes_.top, direction);
    move_to(cursor_.column, cursor_.row + (scrolls ? 0 : direction));
}

void Terminal::scroll_from(int row, int distance) {
    if (row >= modes_.top && row < bottom())
        grid_.scroll(row, bottom(), distance, blank());
}

void Terminal::shift_row(int distance) {
    std::ranges::fill(shift(grid_.row(cursor_.row).subspan(cursor_.column), distance), blank());
}

/// Part 0 is from the cursor on, 1 is up to it, and 2 is all.
void Terminal::erase_in_row(int part) {
    std::span<Cell> row = grid_.row(cursor_.row);
    if (part == 0 || part == 2)
        std::ranges::fill(row.subspan(cursor_.column), blank());
    if (part == 1 || part == 2)
        std::ranges::fill(row.first(cursor_.column + 1), blank());
}

void Terminal::erase_in_grid(int part) {
    erase_in_row(part);
    if (part == 0 || part == 2)
        grid_.erase(cursor_.row + 1, grid_.rows(), blank());
    if (part == 1 || part == 2)
        grid_.erase(0, cursor_.row, blank());
}

void Terminal::set_mode(int mode, bool is_on) {
    constexpr int cursor_keys = 1, wrap = 7, cursor = 25, alternate_screen = 1049;
    if (mode == cursor_keys) {
        has_application_keys_ = is_on;
    } else if (mode == wrap) {
        modes_.wraps = is_on;
    } else if (mode == cursor) {
        modes_.shows_cursor = is_on;
    } else if (mode == alternate_screen) {  // There is one grid, so each of the two starts empty.
        move_to(0, 0);
        erase_in_grid(2);
    }
}

void Terminal::set_pen(std::span<const int> parameters) {
    Pen& pen = cursor_.pen;
    auto take = [&] {
        return parameters.empty() ? 0 : std::exchange(parameters, parameters.subspan(1)).front();
    };
    auto take_colour = [&] {
        constexpr int direct = 2;
        if (take() != direct)
            return indexed_colour(take());
        int red = take(), green = take();
        return nearest_colour(red, green, take());
    };
    while (!parameters.empty()) {
        int code = take(), group = code / 10, number = code % 10;
        if (code == 0)
            pen = {};
        else if (code == 1 || code == 22)
            pen.is_bold = code == 1;
        else if (code == 7 || code == 27)
            pen.is_inverse = code == 7;
        else if (code == 38 || code == 48)
            (code == 38 ? pen.foreground : pen.background) = take_colour();
        else if (group == 3 || group == 9)
            pen.foreground =
                number > 7 ? Pen().foreground : ansi_colour(number + (group == 9) * bright);
        else if (group == 4 || group == 10)
            pen.background =
                number > 7 ? Pen().background : ansi_colour(number + (group == 10) * bright);
    }
}

void Terminal::restore_cursor() {
    cursor_.pen = saved_.pen;
    move_to(saved_.column, saved_.row);
}

}  // namespace cairn::screen
