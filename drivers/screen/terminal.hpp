// A terminal for the console's wire format (docs/console.md).
#pragma once

#include "drivers/screen/grid.hpp"
#include "drivers/screen/parser.hpp"

namespace cairn::screen {

/// The common part of the VT100 and its successors. It never answers, so what a guest writes
/// cannot come back as keys, and no byte costs more than clearing the grid does.
class Terminal {
public:
    Terminal(int columns, int rows) : grid_(columns, rows) {}

    /// Takes a byte of the wire format. What is not within a piece is dropped, since it is the rest
    /// of one whose start was lost.
    void receive(u8 byte);

    /// Takes a byte of plain output.
    void put(u8 byte) { parser_.put(byte, *this); }

    /// With the cursor in it.
    Cell at(int column, int row) const;

    bool has_application_keys() const { return has_application_keys_; }

private:
    friend Parser;

    struct Pen {
        u8 foreground = 7, background = 0;
        bool is_bold = false, is_inverse = false;
    };

    struct Cursor {
        int column = 0, row = 0;
        Pen pen;
    };

    /// With the pen, all by which a guest could hide the text that follows its own.
    struct Modes {
        int top = 0, bottom = ScreenInfo::max_rows;  ///< Of the rows that scroll; `bottom` is not.
        bool wraps = true, inserts = false, shows_cursor = true;
        bool draws_lines[2] = {};  ///< Of the character sets G0 and G1.
        u8 character_set = 0;
    };

    void print(char32_t character);
    void control(u8 byte);
    void escape(const Sequence& sequence);
    void command(const Sequence& sequence);

    void start_tagged_line();
    void place(u8 glyph);
    void move_to(int column, int row);
    void feed_line(int direction);
    void scroll_from(int row, int distance);
    void shift_row(int distance);
    void erase_in_row(int part);
    void erase_in_grid(int part);
    void set_mode(int mode, bool is_on);
    void set_pen(std::span<const int> parameters);
    void restore_cursor();

    int bottom() const { return std::min(modes_.bottom, grid_.rows()); }
    Cell blank() const { return {' ', 7, cursor_.pen.background}; }

    Grid grid_;
    Parser parser_;
    Cursor cursor_, saved_;
    Modes modes_;
    bool is_row_full_ = false;  ///< The cursor stays in the last column until the next character.
    bool has_application_keys_ = false;
    bool is_in_piece_ = false, is_escaped_ = false;
};

}  // namespace cairn::screen
