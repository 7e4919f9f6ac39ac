// From characters to the glyphs of code page 437, which is all that VGA's text mode has.
#pragma once

#include <cairn/types.hpp>
#include <string_view>

namespace cairn::screen {

inline constexpr char32_t bad_character = 0xfffd;

/// How many cells programs expect it to take. These are the large blocks only.
constexpr int width_of(char32_t character) {
    auto is_in = [&](char32_t first, char32_t last) {
        return character >= first && character <= last;
    };
    if (is_in(0x80, 0x9f) || is_in(0x300, 0x36f) || is_in(0x200b, 0x200f) || is_in(0xfe00, 0xfe0f))
        return 0;
    bool is_wide = is_in(0x2e80, 0xa4cf) || is_in(0xac00, 0xd7a3) || is_in(0xff00, 0xff60) ||
                   is_in(0x1f300, 0x1faff) || is_in(0x20000, 0x3fffd);
    return is_wide ? 2 : 1;
}

/// Its own glyph, or one that looks like it, or else a question mark.
constexpr u8 glyph_of(char32_t character) {
    // A question mark stands where the font lacks the glyph.
    constexpr std::u32string_view upper_half =
        U"ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥??áíóúñÑªº¿?¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
        U"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀?ß????µ??????????±????÷≈°?·??²?\u00a0";
    constexpr std::u32string_view others = U"ÀÁÂÃÈÊËÌÍÎÏÒÓÔÕØÙÚÛÝãõøý×‐‑–—−‘’“”…•●◆→←↑↓≤≥✓✗μ━┃╭╮╯╰",
                                  likeness =
                                      U"AAAAEEEIIIIOOOOOUUUYaooyx-----''\"\".·**><^v<>vxµ─│┌┐┘└";
    static_assert(upper_half.size() == 128 && others.size() == likeness.size());
    if (size_t at = character < 0x80 ? others.npos : others.find(character); at != others.npos)
        character = likeness[at];
    if (character < 0x80)
        return u8(character);
    size_t at = upper_half.find(character);
    return at == upper_half.npos ? '?' : u8(0x80 + at);
}

/// The VT100's special graphics, which take the places of the lower-case letters.
constexpr char32_t line_drawing(char32_t character) {
    constexpr std::u32string_view graphics = U"◆▒????°±??┘┐┌└┼─────├┤┴┬│≤≥??£·";
    return character - '`' < graphics.size() ? graphics[character - '`'] : character;
}

}  // namespace cairn::screen
