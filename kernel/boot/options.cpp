#include "kernel/boot/options.hpp"

#include <algorithm>
#include <cairn/multiboot2.hpp>

namespace cairn::kernel {
namespace {

/// Whether `word` fits the pattern, in which % stands for a decimal number and # for a hexadecimal
/// one. Those go to `numbers`.
bool match(Bytes word, const char* pattern, u64* numbers) {
    auto next = word.begin();
    for (; *pattern; ++pattern) {
        u64 radix = *pattern == '%' ? 10 : *pattern == '#' ? 16 : 0, number = 0;
        if (!radix) {
            if (next == word.end() || *next != u8(*pattern))
                return false;
            ++next;
            continue;
        }
        auto first = next;
        for (; next != word.end() && number < bit(48); ++next) {
            u64 digit = *next <= '9'   ? *next - '0'
                        : *next >= 'A' ? (*next | ' ') - 'a' + 10
                                       : radix;
            if (digit >= radix)
                break;
            number = number * radix + digit;
        }
        if (next == first)
            return false;
        *numbers++ = number;
    }
    return next == word.end();
}

void apply(Bytes word, Options& options) {
    u64 number[3] = {};
    auto is = [&](const char* pattern) { return match(word, pattern, number); };
    if (is("console=none") || is("console=com1") || is("console=com2") || is("console=0x#")) {
        options.uart_address = is("console=com1") ? 0x3f8 : is("console=com2") ? 0x2f8 : number[0];
        options.uart_function.reset();
    } else if (is("console=#:#.#") && number[0] < 256 && number[1] < 32 && number[2] < 8) {
        options.uart_function = Device(number[0] << 8 | number[1] << 3 | number[2]);
    } else if (is("baud=%") && number[0] >= 1200 && number[0] < bit(32)) {
        options.baud = u32(number[0]);
    } else if (is("clock=%") && number[0] < bit(32)) {
        options.clock_hz = u32(number[0]);
    } else if (is("screen=none")) {
        options.uses_screen = false;
    } else if (is("panic=halt") || is("panic=reboot")) {
        options.reboots_on_panic = is("panic=reboot");
    } else if (!word.empty() && word[0] != '/') {  // Other loaders than GRUB start with the path.
        options.has_unknown_word = true;
    }
}

}  // namespace

Options Options::of(Bytes boot_information) {
    Options options;
    multiboot2::for_each_tag(boot_information, multiboot2::Tag::command_line, [&](Bytes body) {
        Bytes rest(body.begin(), std::ranges::find(body, 0));
        while (!rest.empty()) {
            Bytes word(rest.begin(), std::ranges::find(rest, ' '));
            apply(word, options);
            rest = rest.subspan(std::min(word.size() + 1, rest.size()));
        }
    });
    return options;
}

}  // namespace cairn::kernel
