// Brings the screen into line with a terminal.
#pragma once

#include "drivers/screen/terminal.hpp"

namespace cairn::screen {

/// Draws only the cells that differ from what it has drawn, a row at a time. When output comes
/// faster than video memory takes it, the states in between are never drawn.
class Painter {
public:
    Painter(const ScreenInfo& info, volatile void* memory)
        : screen_(info, memory), shown_(info.columns, info.rows) {
        shown_.erase(0, info.rows, {.glyph = 0});  // No terminal holds this one.
    }

    void notice_change() { rows_to_check_ = shown_.rows(); }

    /// Draws the next row that differs. Returns false if there is none.
    bool paint_row(const Terminal& terminal) {
        bool has_drawn = false;
        for (; rows_to_check_ && !has_drawn; --rows_to_check_, row_ = (row_ + 1) % shown_.rows()) {
            for (int column = 0; Cell & shown : shown_.row(row_)) {
                if (Cell wanted = terminal.at(column, row_); wanted != shown) {
                    screen_.draw(column, row_, shown = wanted);
                    has_drawn = true;
                }
                ++column;
            }
        }
        return has_drawn;
    }

private:
    const Screen screen_;
    Grid shown_;
    int row_ = 0, rows_to_check_ = shown_.rows();
};

}  // namespace cairn::screen
