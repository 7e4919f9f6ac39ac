// The words of a module's command line, as GRUB quotes them and docs/module-list.md encodes them.
#pragma once

#include "lib/format.hpp"
#include <cairn/internet.hpp>

namespace cairn::root {

/// Splits at blanks that are not within double quotes.
class Words {
public:
    explicit Words(std::string_view line) : rest_(line) {}

    /// The next word, still encoded, or nothing at the end.
    std::string_view next();

    std::string_view rest() const { return rest_; }

private:
    std::string_view rest_;
};

enum class WordError : u8 { too_long, bad_percent, open_quote, zero_byte };

std::string_view describe(WordError error);

/// Undoes GRUB's quoting and the percent encoding. The result lies in `buffer`.
Result<std::string_view, WordError> decode_word(std::string_view word, std::span<char> buffer);

/// Decodes all remaining words and joins them with spaces. GRUB's quotes stay.
Result<std::string_view, WordError> decode_command_line(Words words, std::span<char> buffer);

/// Removes all up to the first separator from `text`, and returns what came before it.
std::string_view take_field(std::string_view& text, char separator);

std::optional<u32> digit_value(char character, u32 base);

/// Decimal, or hexadecimal after "0x".
std::optional<u32> parse_number(std::string_view text);

/// Leading zeroes are refused, because other programs read them as octal.
std::optional<u32> parse_decimal(std::string_view text, u32 lowest, u32 highest);

std::optional<Ipv4> parse_ipv4(std::string_view text);

}  // namespace cairn::root
