#include "root/words.hpp"

#include <cairn/component.hpp>

namespace cairn::root {
namespace {

bool is_blank(char character) {
    return character == ' ' || character == '\t' || character == '\r' || character == '\n';
}

/// Whether `text` starts with one of the pairs that GRUB writes for a backslash or a quote.
bool starts_with_escape(std::string_view text) {
    return text.starts_with("\\\\") || text.starts_with("\\\"") || text.starts_with("\\'");
}

std::optional<u32> parse_digits(std::string_view text, u32 base) {
    u32 value = 0;
    for (char character : text) {
        auto digit = digit_value(character, base);
        if (!digit || __builtin_mul_overflow(value, base, &value) ||
            __builtin_add_overflow(value, *digit, &value))
            return std::nullopt;
    }
    return text.empty() ? std::nullopt : std::optional(value);
}

/// Returns how many characters it wrote.
Result<size_t, WordError> decode(std::string_view word, std::span<char> buffer, bool keep_quotes) {
    size_t size = 0;
    bool quoted = false;
    while (!word.empty()) {
        char character = word[0];
        if (starts_with_escape(word)) {
            character = word[1];
            word.remove_prefix(2);
        } else if (character == '%') {
            auto code = word.size() < 3 ? std::nullopt : parse_digits(word.substr(1, 2), 16);
            if (!code)
                return WordError::bad_percent;
            character = char(*code);
            word.remove_prefix(3);
        } else {
            word.remove_prefix(1);
            quoted ^= character == '"';
            if (character == '"' && !keep_quotes)
                continue;
        }
        if (size == buffer.size())
            return WordError::too_long;
        buffer[size++] = character;
    }
    if (quoted)
        return WordError::open_quote;
    return size;
}

}  // namespace

std::string_view Words::next() {
    while (!rest_.empty() && is_blank(rest_[0]))
        rest_.remove_prefix(1);
    size_t end = 0;
    for (bool quoted = false; end < rest_.size() && (quoted || !is_blank(rest_[end]));) {
        quoted ^= rest_[end] == '"';
        end += starts_with_escape(rest_.substr(end)) ? 2 : 1;
    }
    std::string_view word = rest_.substr(0, end);
    rest_.remove_prefix(end);
    return word;
}

std::string_view describe(WordError error) {
    static_assert(max_command_line == 4095);
    switch (error) {
    case WordError::too_long: return "is too long; shorten it to 4095 bytes";
    case WordError::bad_percent:
        return "has a % without two hexadecimal digits; write %25 for a percent sign";
    case WordError::open_quote: return "has a quote that is not closed; close it, or write %22";
    case WordError::zero_byte: return "holds a zero byte; remove the %00";
    }
    return "is malformed";
}

Result<std::string_view, WordError> decode_word(std::string_view word, std::span<char> buffer) {
    return std::string_view(buffer.data(), TRY(decode(word, buffer, false)));
}

Result<std::string_view, WordError> decode_command_line(Words words, std::span<char> buffer) {
    size_t size = 0;
    for (auto word = words.next(); !word.empty(); word = words.next()) {
        if (size != 0)
            size += TRY(decode(" ", buffer.subspan(size), true));
        size += TRY(decode(word, buffer.subspan(size), true));
    }
    std::string_view line(buffer.data(), size);
    if (line.contains('\0'))
        return WordError::zero_byte;
    return line;
}

std::string_view take_field(std::string_view& text, char separator) {
    std::string_view field = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(field.size() + 1, text.size()));
    return field;
}

std::optional<u32> digit_value(char character, u32 base) {
    if (character >= 'A' && character <= 'F')
        character = char(character - 'A' + 'a');
    size_t value = std::string_view("0123456789abcdef", base).find(character);
    return value < base ? std::optional(u32(value)) : std::nullopt;
}

std::optional<u32> parse_number(std::string_view text) {
    return text.starts_with("0x") ? parse_digits(text.substr(2), 16) : parse_digits(text, 10);
}

std::optional<u32> parse_decimal(std::string_view text, u32 lowest, u32 highest) {
    auto number = text.size() > 1 && text[0] == '0' ? std::nullopt : parse_number(text);
    return number >= lowest && number <= highest ? number : std::nullopt;
}

std::optional<Ipv4> parse_ipv4(std::string_view text) {
    bool is_whole = std::ranges::count(text, '.') == 3;
    u32 address = 0;
    for (unsigned part = 0; part < 4; ++part) {
        auto byte = parse_decimal(take_field(text, '.'), 0, 255);
        is_whole &= byte.has_value();
        address = address << 8 | byte.value_or(0);
    }
    return is_whole ? std::optional(Ipv4{address}) : std::nullopt;
}

}  // namespace cairn::root
