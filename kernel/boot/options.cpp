#include "kernel/boot/options.hpp"

#include <algorithm>
#include <cairn/multiboot2.hpp>
#include <functional>

namespace cairn::kernel {
namespace {

void apply(Bytes word, Options& options) {
    auto is = [&]<size_t Size>(const char(&text)[Size]) {
        return std::ranges::equal(word, std::span(text, Size - 1), std::equal_to());
    };
    if (is("console=com1") || is("console=com2") || is("console=none"))
        options.console_port = word.back() == '1'   ? Options::com1
                               : word.back() == '2' ? Options::com2
                                                    : 0;
    else if (is("panic=halt") || is("panic=reboot"))
        options.reboots_on_panic = is("panic=reboot");
    else if (!word.empty() && word[0] != '/')  // Other loaders than GRUB start with the path.
        options.has_unknown_word = true;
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
