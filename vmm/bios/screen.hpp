// Shows the text screen on a line that may end in a terminal or in a log.
#pragma once

#include "lib/format.hpp"
#include "vmm/bios/low_memory.hpp"
#include "vmm/serial_link.hpp"
#include <array>

namespace cairn::vmm::bios {

/// Sends the rows of the guest's text buffer that have changed, from top to bottom. Without its
/// escape sequences, which the console filters from a log, the output is still lines of text: a row
/// only ever grows, or is sent again whole on a line of its own. The cursor moves by relative
/// steps, so that a terminal keeps its history and need not be of any exact size.
class Screen final : public SerialLink::Source {
public:
    static constexpr int columns = 80, rows = 25;

    struct Cell {
        u8 character = ' ';  ///< In code page 437.
        u8 colours = 0x07;   ///< Light grey on black.

        bool is_blank() const { return (character == ' ' || character == 0) && !(colours & 0x70); }
    };
    using Row = std::array<Cell, columns>;

    static constexpr Variable<Cell> cells{text_buffer};
    static constexpr Variable<Row> lines{text_buffer};

    explicit Screen(const GuestMemory& memory) : memory_(memory) {}

    /// The cursor in the data area, forced onto the screen.
    Position cursor() const;

    /// Has pending() look at all rows again.
    void review() { next_row_ = 0; }

    Bytes pending() override;
    void consume(size_t count) override { sent_ += count; }

    /// These two follow a change of the text buffer. What it held before stays on the terminal.
    void note_scroll(int count);
    void note_clearing();

    /// While the screen is muted, others may do anything to the terminal. Afterwards it is shown
    /// anew.
    bool is_muted() const { return is_muted_; }
    void mute() { is_muted_ = true; }
    void unmute();

private:
    void update_row(int row);
    void place_cursor();
    void move_to(int row, int column);
    void end_line();
    void put_cells(const Row& row, int end);

    const GuestMemory& memory_;
    std::array<Row, rows> shown_{};
    int next_row_ = rows + 1;  ///< To look at. The cursor's turn comes after the last row's.
    bool is_muted_ = false;

    // The terminal, in rows of the screen. They are negative for those that have scrolled away.
    int row_ = 0, column_ = 0;
    int lowest_row_ = 0;  ///< It takes line feeds to get below this one.
    int written_ = 0;     ///< How many cells have been sent since the last line feed.

    Text<columns * 16 + 128> output_;  ///< For one row, with other colours in each cell.
    size_t sent_ = 0;
};

}  // namespace cairn::vmm::bios
