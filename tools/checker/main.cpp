// Root's check of the module list, as a program for the host. See docs/module-list.md.
#include "root/module_list.hpp"

#include <charconv>
#include <deque>
#include <iostream>
#include <string>

int main() {
    static cairn::root::Module room[cairn::root::max_modules];
    cairn::root::ModuleList list(room);
    std::deque<std::string> lines;
    while (std::getline(std::cin, lines.emplace_back())) {
        const std::string& line = lines.back();
        const char* end = line.data() + line.size();
        cairn::u64 size = 0;
        auto [rest, error] = std::from_chars(line.data(), end, size);
        if (error != std::errc() || (rest != end && *rest != ' ')) {
            std::cerr << "cairn-checker: line " << lines.size()
                      << " does not start with a size; write \"SIZE COMMAND-LINE\"\n";
            return 1;
        }
        list.add(size, {rest, end});
    }
    list.finish();

    int status = 0;
    list.for_each_problem([&](size_t module, const cairn::root::Problem& problem) {
        std::cout << module << '\t' << problem.key.view() << '\t' << problem.message.view() << '\n';
        status = 2;
    });
    return status;
}
