// Takes a terminal's input apart: UTF-8 (RFC 3629) and control functions (ECMA-48, section 5).
#pragma once

#include "drivers/screen/glyphs.hpp"
#include <algorithm>
#include <array>

namespace cairn::screen {

/// An escape sequence or a control sequence, with bounded parameters.
struct Sequence {
    static constexpr int max_value = 9999;

    char prefix = 0;  ///< The last intermediate or private byte.
    char final = 0;
    size_t last = 0;  ///< The index of the last parameter.
    std::array<int, 16> parameters{};
};

/// Calls the target's `print(char32_t)`, `control(u8)`, `escape(Sequence)` and `command(Sequence)`.
/// Any bytes are safe, and a line feed ends a string that was never closed.
class Parser {
public:
    void put(u8 byte, auto& target) {
        if (missing_ && (byte & 0xc0) == 0x80)
            return continue_character(byte, target);
        if (std::exchange(missing_, 0))
            target.print(bad_character);

        if (byte == escape) {
            state_ = State::escape;
            sequence_ = {};
        } else if (byte < ' ') {
            if (byte == cancel || byte == substitute ||
                (state_ == State::string && (byte == '\a' || byte == '\n')))
                state_ = State::text;
            target.control(byte);
        } else if (state_ == State::string || byte == delete_character) {
            return;
        } else if (state_ == State::text || byte >= 0x80) {
            start_character(byte, target);
        } else if (state_ == State::escape) {
            continue_escape(char(byte), target);
        } else {
            continue_command(char(byte), target);
        }
    }

private:
    static constexpr u8 cancel = 0x18, substitute = 0x1a, escape = 0x1b, delete_character = 0x7f;

    enum class State : u8 { text, escape, command, string };

    void start_character(u8 byte, auto& target) {
        state_ = State::text;
        if (byte < 0xc2 || byte > 0xf4)
            return target.print(byte < 0x80 ? char32_t{byte} : bad_character);
        missing_ = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
        character_ = byte & (0x3f >> missing_);
        lowest_ = missing_ == 1 ? 0x80 : missing_ == 2 ? 0x800 : 0x10000;
    }

    void continue_character(u8 byte, auto& target) {
        character_ = character_ << 6 | (byte & 0x3f);
        if (--missing_ == 0)
            target.print(character_ < lowest_ ? bad_character : character_);
    }

    void continue_escape(char byte, auto& target) {
        if (byte < '0') {
            sequence_.prefix = byte;
        } else if (!sequence_.prefix && byte == '[') {
            state_ = State::command;
        } else if (!sequence_.prefix && std::string_view("]PX^_").contains(byte)) {
            state_ = State::string;
        } else {
            state_ = State::text;
            sequence_.final = byte;
            target.escape(sequence_);
        }
    }

    void continue_command(char byte, auto& target) {
        if (byte >= '0' && byte <= '9') {
            int& value = sequence_.parameters[sequence_.last];
            value = std::min(value * 10 + (byte - '0'), Sequence::max_value);
        } else if (byte == ';' && sequence_.last + 1 < sequence_.parameters.size()) {
            ++sequence_.last;
        } else if (byte < '@') {
            sequence_.prefix = byte;  // With a colon or one parameter too many, no command has it.
        } else {
            state_ = State::text;
            sequence_.final = byte;
            target.command(sequence_);
        }
    }

    State state_ = State::text;
    Sequence sequence_;
    char32_t character_ = 0, lowest_ = 0;
    unsigned missing_ = 0;
};

}  // namespace cairn::screen
