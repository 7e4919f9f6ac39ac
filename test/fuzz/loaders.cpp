// Any file as a guest's kernel: it is loaded if and only if `cairn check` passes it, and then
// nothing is lost that the guest needs.
#include "test/fuzz/fuzz.hpp"
#include "test/host/loaders/images.hpp"
#include "vmm/loaders/loader.hpp"
#include "vmm/platform.hpp"
#include <algorithm>

namespace cairn::fuzz {
namespace {

using namespace vmm;

constexpr u64 ram_size = 21 * MiB;

/// Where each protocol tells of the initrd.
u32 initrd_address(const GuestMemory& memory, const CpuState& entry) {
    auto word = [&](u64 address) { return memory.read<u32>({address}).value(); };
    u64 information = entry.gpr[rbx];
    if (entry.gpr[rsi])
        return word(entry.gpr[rsi] + 0x218);
    if (entry.gpr[rax] == 0)
        return word(word(information + 16));
    if (entry.gpr[rax] == 0x2bad'b002)
        return word(word(information + 24));
    u64 tag = information + 8;
    for (; word(tag) != 3; tag += align_up(word(tag + 4), 8))
        require(word(tag) != 0, "Multiboot2's information has the module");
    return word(tag + 8);
}

void load(Bytes file) {
    static Input ram(ram_size);
    static const Input initrd(5000, 0x5a), tables(platform::acpi_tables_size, 0xac);
    constexpr std::string_view command_line = "console=ttyS0";
    GuestMemory memory(ram, platform::device_hole);
    require(memory.write_bytes(platform::acpi_tables, tables), "the tables fit");
    auto holds = [&](u64 address, const Input& bytes) {
        return fits(address, bytes.size(), ram_size) &&
               std::memcmp(&ram[address], bytes.data(), bytes.size()) == 0;
    };

    CpuState entry{};
    auto checked = check_guest(file, {ram_size, initrd.size(), command_line.size()});
    auto loaded = load_guest(memory, {file, initrd, command_line}, entry);
    require(holds(platform::acpi_tables.value, tables), "the ACPI tables stay");
    if (!loaded) {
        std::string_view text = loaded.error().text();
        require(!checked && checked.error().text() == text, "the check gives the same refusal");
        return require(is_printable(text) && text.contains("; "), "a refusal names a way out");
    }
    require(checked.has_value(), "the check passes what is loaded");
    require(entry.rip < ram_size, "the guest starts in RAM");
    require(holds(initrd_address(memory, entry), initrd), "the initrd is where the guest is told");
}

std::vector<Input> seeds() {
    std::vector<Input> inputs;
    for (const test::Image& image : test::every_format())
        inputs.push_back(image);
    return inputs;
}

const Target target("loaders", load, seeds, 10'000);

}  // namespace
}  // namespace cairn::fuzz
