// A US keyboard: from scan code set 1 to what a terminal sends.
#pragma once

#include "lib/format.hpp"

namespace cairn::screen {

class Keymap {
public:
    using Keys = Text<8>;

    /// `has_application_keys` is the terminal's mode for the cursor keys.
    Keys take(u8 byte, bool has_application_keys) {
        if (byte == extend || byte == pause_prefix) {
            is_extended_ = byte == extend;
            to_skip_ = is_extended_ ? 0 : 2;
            return {};
        }
        if (to_skip_) {
            --to_skip_;
            return {};
        }
        u8 code = byte & ~release;
        bool is_extended = std::exchange(is_extended_, false), is_down = !(byte & release);
        if (note_modifier(is_extended ? code | extended : code, is_down) || !is_down)
            return {};
        if (code >= first_pad_key && code <= last_pad_key && (is_extended || !num_lock_))
            return cursor_key(code, has_application_keys);
        if (is_extended)  // The keypad's Enter and slash. The rest are for media and the like.
            return code == 0x1c ? Keys("\r") : code == 0x35 ? Keys("/") : Keys();
        return code < plain.size() && plain[code] ? character_key(code) : function_key(code);
    }

private:
    static constexpr u8 extend = 0xe0, pause_prefix = 0xe1, release = 0x80, extended = 0x80;
    static constexpr u8 first_pad_key = 0x47, last_pad_key = 0x53;

    // By scan code.
    static constexpr std::string_view plain{
        "\0\0331234567890-=\177\tqwertyuiop[]\r\0asdfghjkl;'`\0\\"
        "zxcvbnm,./\0*\0 \0\0\0\0\0\0\0\0\0\0\0\0\0"
        "789-456+1230.",
        last_pad_key + 1};
    static constexpr std::string_view shifted{
        "\0\033!@#$%^&*()_+\177\tQWERTYUIOP{}\r\0ASDFGHJKL:\"~\0|"
        "ZXCVBNM<>?",
        0x36};

    enum Modifier : u8 { shift = 0x03, control = 0x0c, alt = 0x30, caps = 0x40, num = 0x80 };

    /// The left and the right key each have a bit. A lock that is held down does not repeat.
    bool note_modifier(u8 key, bool is_down) {
        constexpr u8 keys[] = {0x2a, 0x36, 0x1d, 0x1d | extended, 0x38, 0x38 | extended,
                               0x3a, 0x45};
        const u8* found = std::ranges::find(keys, key);
        if (found == std::end(keys))
            return false;
        u8 mask = u8(bit(found - keys)), pressed = is_down ? mask & ~held_ : 0;
        caps_lock_ ^= pressed == caps;
        num_lock_ ^= pressed == num;
        held_ = is_down ? held_ | mask : held_ & ~mask;
        return true;
    }

    Keys character_key(u8 code) const {
        bool is_letter = plain[code] >= 'a' && plain[code] <= 'z';
        bool is_shifted = bool(held_ & shift) != (is_letter && caps_lock_);
        char character = is_shifted && code < shifted.size() ? shifted[code] : plain[code];
        if ((held_ & control) && (character == ' ' || (character >= '@' && character <= 'z')))
            character &= 0x1f;
        return Keys("{}{}", held_ & alt ? "\033" : "", character);
    }

    static Keys cursor_key(u8 code, bool has_application_keys) {
        char key = "HA5-D C+FB623"[code - first_pad_key];
        if (key >= 'A')
            return Keys("\033{}{}", has_application_keys ? 'O' : '[', key);
        return key >= '0' ? Keys("\033[{}~", key) : key == ' ' ? Keys() : Keys("{}", key);
    }

    static Keys function_key(u8 code) {
        constexpr u8 f1 = 0x3b, f5 = 0x3f, f10 = 0x44, f11 = 0x57, f12 = 0x58;
        if (code >= f1 && code < f5)
            return Keys("\033O{}", char('P' + code - f1));
        if (code >= f5 && code <= f10)
            return Keys("\033[{}~", code == f5 ? 15 : 16 + code - f5);
        return code == f11 || code == f12 ? Keys("\033[{}~", 23 + code - f11) : Keys();
    }

    u8 held_ = 0, to_skip_ = 0;
    bool is_extended_ = false, caps_lock_ = false, num_lock_ = true;
};

}  // namespace cairn::screen
