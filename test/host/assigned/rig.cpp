#include "test/host/assigned/rig.hpp"

#include "lib/log.hpp"
#include "vmm/host.hpp"
#include <cstdlib>

namespace cairn::vmm::test {

RealFunction RealFunction::nic() {
    RealFunction nic{.bar_sizes = {128 * KiB, 0, 0, 16 * KiB}};
    const std::pair<unsigned, u32> words[] = {
        {0x00, 0x10fb'8086},
        {0x04, 0x0010'0402},
        {0x08, 0x0200'0001},
        {0x0c, 0x8080'4010},  // With a self-test, and other functions.
        {0x10, 0x8000'000c},
        {0x14, 0x38},
        {0x18, 0xc001},
        {0x1c, 0xfe00'0000},
        {0x2c, 0x000c'8086},
        {0x30, 0xfd00'0000},
        {0x34, power},
        {0x3c, 0x010b},
        {power, 0xfe23'0001 | msi << 8},
        {msi, 0x0186'0005 | msix << 8},  // Eight vectors, with masks.
        {msi + 4, 0xfee0'0418},
        {msi + 12, 0x21},
        {msix, 0x0007'0011 | vendor << 8},
        {msix + 4, table | 3},
        {msix + 8, pending_bits | 3},
        {vendor, 0x0108'0009 | product_data << 8},
        {vendor + 4, 0x1234'5678},
        {product_data, 0x03 | express << 8},
        {express, 0x0002'0010},
        {express + 4, 0x1000'8cc2},
        {express + 8, 0x2010},
    };
    for (auto [offset, value] : words)
        nic.put(offset, value);
    return nic;
}

Rig::Rig(std::vector<RealFunction> functions)
    : devices(std::move(functions)),
      chipset({[] { return u64{0}; }, 1'000'000'000}, 0,
              {.cpu_count = 2, .high_pci_window = assigned::high_window(*start)}) {
    current = this;
    log_sink = [](std::string_view line) { current->logged.emplace_back(line); };
    for (unsigned cpu : {0, 1})
        chipset.write_memory(cpu, {0xfee0'00f0}, 4, 0x1ff);
    for (unsigned number = 0; number < devices.size() && has_room; ++number) {
        assigned.push_back(std::make_unique<assigned::Function>(start->functions[number], number));
        has_room = chipset.pci().attach(first_slot + number, *assigned.back());
    }
    writes.clear();
}

/// Each BAR ends where its allocation does, so the sanitizer sees an access beyond it.
std::unique_ptr<GuestStart> Rig::grant() {
    auto grants = std::make_unique<GuestStart>();
    grants->ram.size = ram_size;
    u8 badge = first_function_badge;
    for (const RealFunction& device : devices) {
        GuestFunction& function = grants->functions[grants->function_count++];
        function.first_badge = badge;
        function.message_count = device.message_count;
        for (u64 message = 0; message < device.message_count; ++message, ++badge)
            function.messages[message] = {0x7'fee0'0000 + 32 * u64{badge}, badge};
        for (unsigned number = 0; number < 6; ++number) {
            u64 size = device.bar_sizes[number],
                lead = size < page_size ? device.offset_in_page : 0;
            void* memory = nullptr;
            if (size != 0 && size <= largest_backed_bar &&
                posix_memalign(&memory, page_size, lead + size) == 0) {
                registers.emplace_back(static_cast<u8*>(memory), std::free);
                std::memset(memory, 0, lead + size);
            }
            function.bars[number] = {reinterpret_cast<u64>(memory) + lead, size};
        }
    }
    return grants;
}

u16 Rig::select(unsigned function, unsigned offset) {
    chipset.write_port(0xcf8, 4, 1U << 31 | (first_slot + function) << 11 | (offset & 0xfc));
    return 0xcfc + offset % 4;
}

u32 Rig::get(unsigned offset, unsigned size, unsigned function) {
    return chipset.read_port(select(function, offset), size);
}

void Rig::set(unsigned offset, u32 value, unsigned size, unsigned function) {
    chipset.write_port(select(function, offset), size, value);
}

u64 Rig::bar(unsigned number, unsigned function) {
    u32 low = get(0x10 + 4 * number, 4, function);
    return (low & 4 ? u64{get(0x14 + 4 * number, 4, function)} << 32 : 0) | (low & ~0xfU);
}

std::vector<unsigned> Rig::capabilities(unsigned function) {
    std::vector<unsigned> offsets;
    for (unsigned at = get(0x34, 1, function); at != 0 && offsets.size() <= 48;
         at = get(at + 1, 1, function))
        offsets.push_back(at);
    return offsets;
}

const u32* Rig::mapped(u64 address) const {
    auto mapping = mappings.at(address);
    return mapping ? reinterpret_cast<const u32*>(mapping->memory.address) : nullptr;
}

void Rig::signal(u64 badges) {
    for (auto& function : assigned)
        function->answer_signals(badges);
}

}  // namespace cairn::vmm::test

namespace cairn::vmm::host {

u32 configure(ConfigurationAccess access) {
    test::Rig& rig = *test::Rig::current;
    if (access.offset % 4 + access.size > 4)
        std::abort();
    u32 value = 0;
    if (access.is_write)
        rig.writes.push_back(access);
    else
        std::memcpy(&value, rig.devices.at(access.function).space + access.offset, access.size);
    return value;
}

}  // namespace cairn::vmm::host
