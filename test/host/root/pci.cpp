// PCI enumeration and resets, against a model of configuration space.
#include "root/pci_control.hpp"

#include <doctest/doctest.h>
#include <map>
#include <random>
#include <vector>

using namespace cairn;
using namespace cairn::root::pci;

namespace {

constexpr u8 express_at = 0x40, power_at = 0x80, msi_at = 0x90, msi_x_at = 0xb0;
constexpr Device nvme = 0x0100, port = 0x0008;

struct Model final : ConfigSpace {
    struct Registers {
        u32 value[1024] = {}, writable[1024] = {};
        u64 back_at = 0;  ///< It must not be touched before.
        u64 ready_at = 0;
    };

    Registers& add(Device device, u8 header = 0) {
        Registers& registers = functions[device];
        registers.value[0] = 0x0010'1b36;
        registers.value[3] = u32{header} << 16;
        registers.writable[1] = 0xffff;
        std::fill(registers.writable + 16, std::end(registers.writable), ~0U);
        return registers;
    }

    void add_capability(Device device, u8 at, CapabilityId id, u16 flags = 0, u32 next_word = 0) {
        Registers& registers = functions[device];
        registers.value[1] |= 1 << 20;
        u32 next = std::exchange(registers.value[13], at);
        registers.value[at / 4] = u32{flags} << 16 | next << 8 | u8(id);
        registers.value[at / 4 + 1] = next_word;
    }

    /// A function behind a root port, with a 64-bit BAR of 16 KiB.
    Model() {
        add(port, 1).value[6] = 0x01'01'00;
        functions[port].value[9] = 0x8001'8001;
        functions[port].value[10] = functions[port].value[11] = 0x38;
        add_capability(port, express_at, CapabilityId::express, 4 << 4);
        Registers& registers = add(nvme);
        registers.value[4] = 0x8000'4004;
        registers.value[5] = 0x38;
        registers.writable[4] = ~0x3fffU;
        registers.writable[5] = ~0U;
    }

    std::span<const Buses> buses() const override { return all; }

    u32 read32(Device device, u16 offset) override {
        auto found = functions.find(device);
        if (found == functions.end())
            return ~0U;
        CHECK(now >= found->second.back_at);
        return now < found->second.ready_at ? ~0U : found->second.value[offset / 4];
    }

    void write32(Device device, u16 offset, u32 value) override {
        write(device, offset, value, ~0U);
    }

    void write16(Device device, u16 offset, u16 value) override {
        write(device, offset, u32{value} << offset % 4 * 8, 0xffffU << offset % 4 * 8);
        Registers& registers = functions.at(device);
        bool is_function_reset = offset == express_at + 8 && (value & 0x8000);
        if (is_function_reset || offset == power_at + 4) {
            registers.back_at = now + (is_function_reset ? 100 : 10);
            registers.value[4] &= 0xf;
            registers.value[5] = registers.value[express_at / 4 + 2] = 0;
            resets.push_back(value);
        }
    }

    void write8(Device device, u16 offset, u8 value) override {
        write(device, offset, u32{value} << offset % 4 * 8, 0xffU << offset % 4 * 8);
    }

    void write(Device device, u16 offset, u32 value, u32 mask) {
        Registers& registers = functions.at(device);
        CHECK(now >= registers.back_at);
        mask &= registers.writable[offset / 4];
        registers.value[offset / 4] = (registers.value[offset / 4] & ~mask) | (value & mask);
    }

    void settle(Control& control) {
        control.stop(now);
        for (u64 due; (due = control.advance(now)) != never;)
            now = std::max(now, due);
    }

    Buses all[1] = {{0, 0, 255}};
    std::map<Device, Registers> functions;
    std::vector<u16> resets;
    u64 now = 1;
};

constexpr Control::Message message{0xfee0'0018, 0x41};

}  // namespace

TEST_CASE("every bus is searched, and further functions only where the first announces them") {
    Model model;
    model.add(nvme | 1);
    model.add(0xfff8, 0x80);
    model.add(0xffff);
    std::vector<Device> found;
    for_each_function(model, [&](const Function& function) { found.push_back(function.device); });
    CHECK(found == std::vector<Device>{port, nvme, 0xfff8, 0xffff});
    CHECK(pci_name(0x2'ffff).view() == "0002:ff:1f.7");
}

TEST_CASE("a 64-bit BAR is measured and left as it was, and the bridge above is opened") {
    Model model;
    for (int round = 0; round < 2; ++round) {
        Bars bars = measure_bars(model, nvme);
        CHECK((bars[0].base == 0x38'8000'4000 && bars[0].size == 16 * KiB && bars[1].size == 0));
    }
}

TEST_CASE("a function-level reset is waited for in full, and its losses are made good") {
    Model model;
    model.add_capability(nvme, express_at, CapabilityId::express, 2, 1 << 28);
    model.add_capability(nvme, msi_x_at, CapabilityId::msi_x, 0, 0x2000);
    model.functions[nvme].value[express_at / 4 + 2] = 0x0020'2820;  // Transactions stay pending.
    Control control(model, nvme, measure_bars(model, nvme));
    CHECK(control.table_address() == 0x38'8000'6000);

    model.settle(control);
    CHECK((control.is_ready() && control.can_reset() && model.now >= 200));
    CHECK(model.read16(nvme, offset::command) == command::no_pin);

    u32 table[4] = {0, 0, 0, 1};
    control.start(message, table);
    CHECK((table[0] == message.address && table[2] == message.data && table[3] == 0));
    CHECK(model.read16(nvme, msi_x_at + 2) == 0x8000);
    CHECK(model.read16(nvme, express_at + 8) == 0x2020);
    CHECK(model.read32(nvme, offset::bars) == 0x8000'4004);
    CHECK((model.read16(nvme, offset::command) & command::bus_master) != 0);

    control.stop(model.now);
    CHECK(model.read16(nvme, offset::command) == command::no_pin);
    CHECK(model.read16(nvme, msi_x_at + 2) == 0xc000);
}

TEST_CASE("without that, a function goes through D3 if this resets it, and gets MSI") {
    Model model;
    model.add_capability(nvme, power_at, CapabilityId::power);
    model.add_capability(nvme, msi_at, CapabilityId::msi, 1 << 7);
    model.functions[nvme].writable[msi_at / 4] = 0x0001'0000;
    Control control(model, nvme, measure_bars(model, nvme));
    model.settle(control);
    CHECK((control.can_reset() && model.resets == std::vector<u16>{3, 0}));
    control.start(message, nullptr);
    CHECK(model.read32(nvme, msi_at + 4) == message.address);
    CHECK(model.read16(nvme, msi_at + 12) == message.data);
    CHECK(model.read16(nvme, msi_at + 2) == 0x81);
}

TEST_CASE("a function that is slow to come back is awaited, but not for ever") {
    for (u64 ready_at : {u64{5000}, never}) {
        Model model;
        Control control(model, nvme, measure_bars(model, nvme));
        model.functions[nvme].ready_at = ready_at;
        model.settle(control);
        CHECK(control.is_ready() == (ready_at != never));
        CHECK(!control.can_reset());
    }
}

TEST_CASE("no configuration space makes root loop, or find a table outside a BAR") {
    std::minstd_rand random(1);
    unsigned tables = 0;
    for (int round = 0; round < 5000; ++round) {
        Model model;
        model.add_capability(nvme, msi_x_at, CapabilityId::msi_x);
        Bars bars = measure_bars(model, nvme);
        for (u32& word : std::span(model.functions[nvme].value).subspan(16, 48))
            word = random() & (random() % 2 ? 0x7ff1 : 0xfc11);
        if (auto table = Control(model, nvme, bars).table_address()) {
            REQUIRE(fits(*table - bars[0].base, 16, bars[0].size));
            ++tables;
        }
    }
    CHECK(tables > 0);
}
