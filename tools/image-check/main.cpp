// Runs the VMM's own checks of a guest's kernel on the build machine, for `cairn check`. Given only
// a file, it runs root's check of a component's program.
//
// Status 0: it would be loaded. Status 2: it would not, and the one line of output gives the
// setting at fault, a colon and the reason. Status 1: the check could not be made.
#include "vmm/loaders/loader.hpp"
#include <cairn/component.hpp>
#include <cairn/elf.hpp>
#include <charconv>
#include <cstdio>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace {

using namespace cairn;
using vmm::Refusal;

bool parse_size(std::string_view text, u64& size) {
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    return error == std::errc{} && end == text.data() + text.size();
}

/// Mapped, so that a disk image named by mistake is not read whole. Failure leaves `errno` set.
std::optional<Bytes> map_file(const char* path) {
    int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    struct stat status{};
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return std::nullopt;
    if (status.st_size == 0)
        return Bytes{};
    void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED)
        return std::nullopt;
    return Bytes(static_cast<const u8*>(start), status.st_size);
}

const char* key(Refusal::Subject subject) {
    switch (subject) {
    case Refusal::Subject::memory: return "memory";
    case Refusal::Subject::command_line: return "cmdline";
    case Refusal::Subject::initrd: return "initrd";
    default: return "kernel";
    }
}

}  // namespace

int main(int count, char** arguments) {
    vmm::BootSizes sizes{};
    bool has_sizes = count == 5 && parse_size(arguments[2], sizes.memory) &&
                     parse_size(arguments[3], sizes.initrd) &&
                     parse_size(arguments[4], sizes.command_line);
    if (count != 2 && !has_sizes) {
        std::fputs("usage: cairn-image-check FILE [MEMORY_BYTES INITRD_BYTES CMDLINE_BYTES]\n",
                   stderr);
        return 1;
    }
    auto file = map_file(arguments[1]);
    if (!file) {
        std::perror(arguments[1]);
        return 1;
    }

    if (!has_sizes) {
        if (elf::Program::parse(*file, image_limit))
            return 0;
        std::puts("program: it is not a Cairn component, or is cut short; build it with the SDK");
        return 2;
    }
    auto outcome = vmm::check_guest(*file, sizes);
    if (outcome)
        return 0;
    std::string_view text = outcome.error().text();
    std::printf("%s: %.*s\n", key(outcome.error().subject()), int(text.size()), text.data());
    return 2;
}
