#include "vmm/bios/screen.hpp"

namespace cairn::vmm::bios {
namespace {

// Code page 437 below and above ASCII's printable characters.
constexpr std::u16string_view low_glyphs = u" ☺☻♥♦♣♠•◘○◙♂♀♪♫☼►◄↕‼¶§▬↨↑↓→←∟↔▲▼";
constexpr std::u16string_view high_glyphs = u"⌂ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒ"
                                            u"áíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
                                            u"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀"
                                            u"αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■ ";
constexpr u8 first_high_glyph = 0x7f;
static_assert(low_glyphs.size() == ' ' && high_glyphs.size() == 256 - first_high_glyph);

void put_glyph(auto& output, u8 character) {
    unsigned code = character < ' '                ? low_glyphs[character]
                    : character < first_high_glyph ? character
                                                   : high_glyphs[character - first_high_glyph];
    auto continuation = [&](unsigned shift) { return char(0x80 | (code >> shift & 0x3f)); };
    if (code < 0x80)
        output.append("{}", char(code));
    else if (code < 0x800)
        output.append("{}{}", char(0xc0 | code >> 6), continuation(0));
    else
        output.append("{}{}{}", char(0xe0 | code >> 12), continuation(6), continuation(0));
}

/// Light grey on black stands for the terminal's own colours. Nothing blinks.
void put_colours(auto& output, u8 colours) {
    constexpr u8 ansi[] = {0, 4, 2, 6, 1, 5, 3, 7}, bright = 0x08;
    unsigned foreground = (colours & bright ? 90 : 30) + ansi[colours & 7];
    if (unsigned background = ansi[colours >> 4 & 7])
        output.append("\x1b[0;{};{}m", foreground, 40 + background);
    else if (foreground != 37)
        output.append("\x1b[0;{}m", foreground);
    else
        output.append("\x1b[0m");
}

bool look_alike(Screen::Cell left, Screen::Cell right) {
    return (left.is_blank() && right.is_blank()) ||
           (left.character == right.character && left.colours == right.colours);
}

/// Without the blanks at its end.
int length_of(const Screen::Row& row) {
    int length = Screen::columns;
    while (length > 0 && row[length - 1].is_blank())
        --length;
    return length;
}

}  // namespace

Position Screen::cursor() const {
    Position cursor = data::cursor.get(memory_);
    return {std::min<u8>(cursor.column, columns - 1), std::min<u8>(cursor.row, rows - 1)};
}

Bytes Screen::pending() {
    while (sent_ == output_.view().size() && next_row_ <= rows && !is_muted_) {
        if (std::exchange(sent_, 0) != 0)
            output_ = {};
        if (int row = next_row_++; row < rows)
            update_row(row);
        else
            place_cursor();
    }
    return bytes_of(output_.view().substr(sent_));
}

void Screen::note_scroll(int count) {
    if (is_muted_)
        return;
    std::fill(std::shift_left(shown_.begin(), shown_.end(), count), shown_.end(), Row{});
    row_ -= count;
    lowest_row_ -= count;
}

void Screen::note_clearing() {
    int used = rows;
    while (used > 0 && length_of(shown_[used - 1]) == 0)
        --used;
    note_scroll(used);
}

void Screen::unmute() {
    is_muted_ = false;
    shown_.fill({});
    row_ = lowest_row_ = -1;
    written_ = 0;
}

void Screen::update_row(int row) {
    Row now = lines[row].get(memory_);
    Row& shown = shown_[row];
    auto change = int(std::ranges::mismatch(now, shown, look_alike).in1 - now.begin());
    if (change == columns)
        return;
    if (row != row_ || change < written_)
        end_line();
    move_to(row, written_);
    if (length_of(shown) > written_)
        output_.append("\x1b[K");
    shown = now;
    put_cells(shown, length_of(shown));
}

/// A prompt gets the space at its end.
void Screen::place_cursor() {
    auto [column, row] = cursor();
    if (row != row_) {
        end_line();
    } else if (written_ != 0 && written_ < column) {
        move_to(row, written_);
        put_cells(shown_[row], column);
    }
    move_to(row, column);
}

void Screen::end_line() {
    if (std::exchange(written_, 0) == 0)
        return;
    output_.append("\r\n");
    column_ = 0;
    lowest_row_ = std::max(lowest_row_, ++row_);
}

void Screen::move_to(int row, int column) {
    if (int steps = std::min(row, lowest_row_) - row_; steps != 0)
        output_.append("\x1b[{}{}", steps < 0 ? -steps : steps, steps < 0 ? 'A' : 'B');
    for (; lowest_row_ < row; ++lowest_row_) {
        output_.append("\r\n");
        column_ = 0;
    }
    if (column != column_)
        output_.append("\x1b[{}G", column + 1);
    row_ = row;
    column_ = column;
}

/// Goes on from `written_`, where the terminal's cursor is, and leaves its colours as they were.
void Screen::put_cells(const Row& row, int end) {
    constexpr u8 plain = Cell{}.colours;
    u8 colours = plain;
    for (; written_ < end; column_ = ++written_) {
        Cell cell = row[written_].is_blank() ? Cell{} : row[written_];
        if (std::exchange(colours, cell.colours) != cell.colours)
            put_colours(output_, colours);
        put_glyph(output_, cell.character);
    }
    if (colours != plain)
        put_colours(output_, plain);
}

}  // namespace cairn::vmm::bios
