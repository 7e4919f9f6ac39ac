// Formatting into fixed buffers. A field is {} or {:[#][0][WIDTH][x]}, as in std::format.
#pragma once

#include <algorithm>
#include <array>
#include <cairn/bytes.hpp>
#include <cairn/result.hpp>
#include <concepts>
#include <string_view>

namespace cairn {

inline Bytes bytes_of(std::string_view text) {
    return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

constexpr std::string_view describe(Error error) {
    switch (error) {
    case Error::bad_hypercall: return "bad_hypercall";
    case Error::bad_capability: return "bad_capability";
    case Error::bad_argument: return "bad_argument";
    case Error::bad_cpu: return "bad_cpu";
    case Error::no_memory: return "no_memory";
    case Error::occupied: return "occupied";
    case Error::not_found: return "not_found";
    case Error::busy: return "busy";
    case Error::too_deep: return "too_deep";
    case Error::timeout: return "timeout";
    case Error::dead: return "dead";
    case Error::deadlock: return "deadlock";
    case Error::no_caller: return "no_caller";
    case Error::unsupported: return "unsupported";
    }
    return "unknown error";
}

/// A value to print: text, an integer, or an enum. An enum with a `describe` prints as that.
struct FormatArgument {
    template <typename T>
    FormatArgument(const T& value) {
        if constexpr (std::convertible_to<const T&, std::string_view>) {
            text = value;
        } else if constexpr (requires { describe(value); }) {
            text = describe(value);
        } else if constexpr (std::same_as<T, char>) {
            text = {&value, 1};
        } else {
            static_assert(std::is_integral_v<T> || std::is_enum_v<T>, "this type cannot print");
            is_number = true;
            magnitude = u64(value);  // NOLINT(bugprone-signed-char-misuse): the sign is wanted.
            if constexpr (std::is_signed_v<T>) {
                negative = value < 0;
                magnitude = negative ? -magnitude : magnitude;
            }
        }
    }

    std::string_view text;
    u64 magnitude = 0;
    bool is_number = false, negative = false;
};

/// Has no definition: the name is the compiler's error message.
void fields_do_not_match_arguments();

/// A format that is checked against its arguments at compile time.
template <size_t argument_count>
struct Format {
    consteval Format(const char* format) : text(format) {
        size_t fields = 0;
        bool open = false;
        for (char character : text) {
            fields += open && character == '}';
            open = character == '{' || (open && character != '}');
        }
        if (open || fields != argument_count)
            fields_do_not_match_arguments();
    }

    std::string_view text;
};

/// Writes to a buffer, and drops what does not fit.
class Formatter {
public:
    explicit Formatter(std::span<char> buffer) : buffer_(buffer) {}

    /// Returns how many characters the buffer now holds.
    [[gnu::noinline]] size_t print(std::string_view format,
                                   std::span<const FormatArgument> arguments) {
        for (const FormatArgument& argument : arguments) {
            size_t open = format.find('{'), close = format.find('}', open);
            put(format.substr(0, open));
            if (argument.is_number)
                put_number(argument, format.substr(open + 1, close - open - 1));
            else
                put(argument.text);
            format.remove_prefix(close + 1);
        }
        put(format);
        return size_;
    }

private:
    void put(char character) {
        if (size_ < buffer_.size())
            buffer_[size_++] = character;
    }

    void put(std::string_view text) {
        for (char character : text)
            put(character);
    }

    void put_number(const FormatArgument& number, std::string_view style) {
        u64 base = 10, width = 0;
        std::string_view prefix;
        bool zeroes = false;
        for (char option : style) {
            if (option == 'x')
                base = 16;
            else if (option == '#')
                prefix = "0x";
            else if (option == '0' && width == 0)
                zeroes = true;
            else if (option >= '0' && option <= '9')
                width = width * 10 + u64(option - '0');
        }

        char digits[20];
        size_t count = 0;
        for (u64 rest = number.magnitude; rest || !count; rest /= base)
            digits[count++] = "0123456789abcdef"[rest % base];

        size_t length = number.negative + prefix.size() + count;
        for (; !zeroes && length < width; ++length)
            put(' ');
        put(number.negative ? "-" : "");
        put(prefix);
        for (; length < width; ++length)
            put('0');
        while (count)
            put(digits[--count]);
    }

    std::span<char> buffer_;
    size_t size_ = 0;
};

/// A string that holds its own characters.
template <size_t capacity>
class Text {
public:
    Text() = default;

    template <typename... Arguments>
    explicit Text(Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
        append(format, arguments...);
    }

    template <typename... Arguments>
    void append(Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
        std::array<FormatArgument, sizeof...(Arguments)> list{FormatArgument(arguments)...};
        size_ += Formatter(std::span(characters_).subspan(size_)).print(format.text, list);
    }

    std::string_view view() const { return {characters_, size_}; }
    operator std::string_view() const { return view(); }

private:
    char characters_[capacity] = {};
    size_t size_ = 0;
};

/// Foreign text made fit for a message: short, and percent-encoded where it is not printable ASCII.
template <size_t limit = 64>
Text<limit + 8> printable(std::string_view text) {
    Text<limit + 8> result;
    for (char character : text) {
        if (result.view().size() >= limit) {
            result.append("...");
            break;
        }
        if (u8(character) >= ' ' && u8(character) < 0x7f)
            result.append("{}", character);
        else
            result.append("%{:02x}", u8(character));
    }
    return result;
}

/// The same for a name in a field of fixed size, which may be padded with spaces and zeroes.
template <size_t limit>
Text<limit + 8> label(std::string_view field) {
    field = field.substr(0, field.find('\0'));
    field = field.substr(0, field.find_last_not_of(' ') + 1);
    return printable<limit>(field.substr(std::min(field.find_first_not_of(' '), field.size())));
}

}  // namespace cairn
