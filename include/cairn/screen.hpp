// Draws characters, for the kernel, root and the screen driver. Video memory is never read.
#pragma once

#include <cairn/boot_info.hpp>

namespace cairn {

/// Code page 437, as VGA has it. A byte is a line of pixels, with the leftmost in its top bit.
extern "C" const u8 font[256][ScreenInfo::glyph_height];

/// The colours are VGA's: bits for blue, green, red and brightness.
struct Cell {
    u8 glyph = ' ';
    u8 foreground : 4 = 7;
    u8 background : 4 = 0;

    bool operator==(const Cell&) const = default;
};

class Screen {
public:
    constexpr Screen() = default;
    Screen(const ScreenInfo& info, volatile void* memory)
        : info_(info), memory_(static_cast<volatile u8*>(memory)) {}

    void draw(u32 column, u32 row, Cell cell) const {
        if (info_.is_text()) {  // A bright background would blink.
            *reinterpret_cast<volatile u16*>(memory_ + row * info_.pitch + column * 2) =
                cell.glyph | cell.foreground << 8 | (cell.background & 7) << 12;
            return;
        }
        const u32 pixels[] = {pixel(cell.background), pixel(cell.foreground)};
        u32 word_count = info_.scale * info_.pixel_size;
        volatile u8* line = memory_ + row * info_.row_size() + column * word_count * sizeof(u64);
        for (u8 shape : font[cell.glyph]) {
            // Each store to video memory is a transaction on the bus, so they are made wide.
            u64 words[ScreenInfo::max_scale * sizeof(u32) + 1];
            u8* next = reinterpret_cast<u8*>(words);
            for (unsigned x = 0; x < 8U * info_.scale; ++x, next += info_.pixel_size)
                __builtin_memcpy(next, &pixels[shape >> (7 - x / info_.scale) & 1], sizeof(u32));
            for (unsigned copy = 0; copy < info_.scale; ++copy, line += info_.pitch) {
                for (u32 index = 0; index < word_count; ++index)
                    reinterpret_cast<volatile Unaligned*>(line)[index].word = words[index];
            }
        }
    }

    /// For lines that no driver shows. They are white on blue, so that they stand out from what
    /// they cover. Nothing can scroll, so after the last row comes the first.
    void print(char character) {
        if (character == '\n')
            column_ = 0;
        if (u8(character) < ' ' || !memory_)
            return;
        if (column_ % info_.columns == 0) {
            row_ = std::exchange(next_row_, (next_row_ + 1) % info_.rows);
            for (u32 column = 0; column < info_.columns; ++column) {
                draw(column, row_, {' ', white, blue});
                if (next_row_ != 0)
                    draw(column, next_row_, {});
            }
        }
        draw(column_++ % info_.columns, row_, {u8(character), white, blue});
    }

private:
    static constexpr u8 blue = 1, white = 15;

    struct [[gnu::packed]] Unaligned {
        u64 word;
    };

    u32 pixel(u8 colour) const {
        u32 value = 0;
        for (unsigned part = 0; part < 3; ++part) {
            u32 level = (colour & 4 >> part ? 0xaaaa : 0) + (colour & 8 ? 0x5555 : 0);
            value |= level >> (16 - info_.colours[part].size) << info_.colours[part].position;
        }
        return value;
    }

    ScreenInfo info_{};
    volatile u8* memory_ = nullptr;
    u32 column_ = 0, row_ = 0, next_row_ = 0;
};

}  // namespace cairn
