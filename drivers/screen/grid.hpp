// The characters that a terminal holds.
#pragma once

#include <algorithm>
#include <cairn/screen.hpp>
#include <numeric>
#include <span>

namespace cairn::screen {

/// Moves the items of `range` toward its start by `distance`, or toward its end if that is
/// negative. Returns the places that are left, which hold what was pushed out.
template <typename T>
std::span<T> shift(std::span<T> range, int distance) {
    size_t count = std::min<size_t>(distance < 0 ? -distance : distance, range.size());
    std::ranges::rotate(range, distance < 0 ? range.end() - count : range.begin() + count);
    return distance < 0 ? range.first(count) : range.last(count);
}

/// Rows are reached through a table, so that scrolling copies no cells.
class Grid {
public:
    Grid(int columns, int rows) : columns_(columns), rows_(rows) {
        std::iota(std::begin(order_), std::end(order_), u8{0});
        erase(0, rows, {});
    }

    int columns() const { return columns_; }
    int rows() const { return rows_; }

    std::span<Cell> row(int number) { return {cells_[order_[number]], size_t(columns_)}; }
    Cell at(int column, int row) const { return cells_[order_[row]][column]; }

    void erase(int first_row, int end_row, Cell blank) {
        for (int number = first_row; number < end_row; ++number)
            std::ranges::fill(row(number), blank);
    }

    /// Upward for a positive `distance`.
    void scroll(int first_row, int end_row, int distance, Cell blank) {
        for (u8 place : shift(std::span(order_ + first_row, order_ + end_row), distance))
            std::fill_n(cells_[place], columns_, blank);
    }

private:
    int columns_, rows_;
    u8 order_[ScreenInfo::max_rows];
    Cell cells_[ScreenInfo::max_rows][ScreenInfo::max_columns];
};

}  // namespace cairn::screen
