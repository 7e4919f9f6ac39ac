// PCI enumeration, resets, and the filter of guests' configuration accesses.
#include "root/pci_filter.hpp"
#include "test/host/root/pci_model.hpp"

namespace {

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

TEST_CASE("a 64-bit BAR is measured and left as it was") {
    Model model;
    for (int round = 0; round < 2; ++round) {
        Bars bars = measure_bars(model, nvme);
        CHECK((bars[0].base == 0x38'8000'4000 && bars[0].size == 16 * KiB && bars[1].size == 0));
    }
}

TEST_CASE("a function-level reset is waited for in full, and its losses are made good") {
    Model model;
    model.add_capability(nvme, express_at, capability::express, 2, 1 << 28);
    model.add_capability(nvme, msi_x_at, capability::msix, 0, 0x2000);
    model.functions[nvme].value[express_at / 4 + 2] = 0x0020'2820;  // Transactions stay pending.
    Control control(model, nvme, measure_bars(model, nvme));
    CHECK(control.table_address() == 0x38'8000'6000);

    model.settle(control);
    CHECK((control.is_ready() && control.can_reset() && model.now >= 200));
    CHECK(model.read16(nvme, header::command) == command::no_intx);

    u32 table[4] = {0, 0, 0, 1};
    control.start(message, table);
    CHECK((table[0] == message.address && table[2] == message.data && table[3] == 0));
    CHECK(model.read16(nvme, msi_x_at + 2) == 0x8000);
    CHECK(model.read16(nvme, express_at + 8) == 0x2020);
    CHECK(model.read32(nvme, header::bars) == 0x8000'4004);
    CHECK((model.read16(nvme, header::command) & command::bus_master) != 0);

    control.stop(model.now);
    CHECK(model.read16(nvme, header::command) == command::no_intx);
    CHECK(model.read16(nvme, msi_x_at + 2) == 0xc000);
}

TEST_CASE("without that, a function goes through D3 if this resets it, and gets MSI") {
    Model model;
    model.add_capability(nvme, power_at, capability::power);
    model.add_capability(nvme, msi_at, capability::msi, 1 << 7);
    model.functions[nvme].writable[msi_at / 4] = 0x0001'0000;
    Control control(model, nvme, measure_bars(model, nvme));
    model.settle(control);
    CHECK((control.can_reset() && model.resets == std::vector<u16>{3, 0}));
    control.start(message, nullptr);
    CHECK(model.read32(nvme, msi_at + 4) == message.address);
    CHECK(model.read16(nvme, msi_at + 12) == message.data);
    CHECK(model.read16(nvme, msi_at + 2) == 0x81);
}

TEST_CASE("a conventional function is reset by its advanced features, and handed over idle") {
    Model model;
    model.add_capability(nvme, advanced_at, capability::advanced_features, 0x0306);
    model.add_capability(nvme, msi_at, capability::msi);
    model.add_capability(nvme, msi_x_at, capability::msix, 0x8000 | 4, 0x2000);
    model.functions[nvme].writable[msi_x_at / 4] = 0xc000'0000;
    Control control(model, nvme, measure_bars(model, nvme));
    model.settle(control, 5000);
    CHECK((control.can_reset() && model.resets.size() == 1 && model.now < 5000));
    control.hand_over(message);
    CHECK(control.message_count() == 5);
    CHECK(model.read16(nvme, header::command) == (command::no_intx | command::memory));
    CHECK((model.read16(nvme, msi_at + 2) == 0 && model.read16(nvme, msi_x_at + 2) == 4));
    CHECK(model.read16(nvme, msi_at + 8) == message.data);
}

TEST_CASE("functions that share a bus reset go through it together, even if stopped again") {
    Model model;
    model.plug(nvme | 1);
    model.functions[nvme | 1].value[express_at / 4 + 2] = 0x0020'0000;  // Transactions are pending.
    model.functions[port].writable[bridge_header::control / 4] = ~0U;
    model.functions[port].value[bridge_header::control / 4] = 0x0002'0000;
    Control controls[] = {{model, nvme, measure_bars(model, nvme)}, {model, nvme | 1, {}}};
    for (Control& control : controls)
        control.reset_through(port);
    for (; !controls[0].is_ready(); ++model.now) {
        for (Control& control : controls) {
            control.stop(model.now);
            control.advance(model.now);
        }
    }
    CHECK(controls[1].is_ready());
    CHECK(model.resets == std::vector<u16>{0x42, 0x42, 0x02, 0x02});
    controls[0].hand_over(message);
    CHECK(model.read32(nvme, header::bars) == 0x8000'4004);
}

TEST_CASE("a function with no reset loses its messages at once, and its DMA after the grace") {
    Model model;
    model.add_capability(nvme, msi_at, capability::msi);
    Control control(model, nvme, measure_bars(model, nvme));
    auto is_master = [&] { return model.read16(nvme, header::command) & command::bus_master; };
    control.start(message, nullptr);
    control.stop(0, 500);
    CHECK((control.advance(500) != never && is_master() && model.read16(nvme, msi_at + 2) == 0));
    while (control.advance(501) != never) {
    }
    CHECK((control.is_ready() && !is_master()));

    control.start(message, nullptr);
    control.stop(600, 500);
    control.stop(600);
    CHECK(!is_master());
}

TEST_CASE(
    "a guest writes only the bits of bus mastering and messages, and the device's own bytes") {
    constexpr u8 vendor_at = 0xc0, unknown_at = 0xd0, last_at = 0xf0;
    for (u8 size : {1, 2, 4}) {
        Model model;
        model.add_capability(nvme, express_at, capability::express, 2);
        model.add_capability(nvme, power_at, capability::power);
        model.add_capability(nvme, msi_at, capability::msi, msi::wide | msi::maskable);
        model.add_capability(nvme, msi_x_at, capability::msix);
        model.add_capability(nvme, last_at, capability::product_data);
        model.add_capability(nvme, vendor_at, capability::vendor_specific, 16);
        model.add_capability(nvme, unknown_at, 0x7f);
        Model::Registers& registers = model.functions[nvme];
        std::ranges::fill(registers.writable, ~0U);
        registers.writable[msi_at / 4] = ~(u32{msi::wide} << 16);
        registers.value[1] |= command::memory;
        auto wanted = std::bit_cast<std::array<u8, page_size>>(registers.value);
        wanted[header::command] = command::memory | command::bus_master;
        wanted[msi_at + 2] |= 1;
        wanted[msi_at + 16] = 1;
        wanted[msi_x_at + 3] = 0xc0;
        for (auto [begin, end] : {std::pair{0x74, 0x80},
                                  {0x88, 0x90},
                                  {0xa8, 0xb0},
                                  {0xbc, 0xc0},
                                  {0xc3, 0xd0},
                                  {0xf8, 0x100}})
            std::fill(&wanted[begin], &wanted[end], 0xff);

        model.has_resets = false;
        Control control(model, nvme, {});
        Filter filter(model, control, message);
        for (unsigned offset = 0; offset < 256; ++offset)
            filter.carry_out({0, u8(offset), size, 1, ~0U});
        CHECK(std::bit_cast<std::array<u8, page_size>>(registers.value) == wanted);
        filter.carry_out({0, header::command, size, 1, 0});
        CHECK(model.read16(nvme, header::command) == command::memory);
    }
}

TEST_CASE("after a reset that a guest has caused, its next write puts root's settings back") {
    constexpr u16 sizes_at = 0x108, device_control = express_at + express::device_control;
    Model model;
    model.plug(nvme);
    u32* words = model.functions[nvme].value;
    words[device_control / 4] = 0x282f;
    words[0x100 / 4] = 0x0001'0015;
    words[sizes_at / 4] = 0x0820;
    Control control(model, nvme, measure_bars(model, nvme), false);
    Filter filter(model, control, message);
    control.hand_over(message);

    words[1] &= ~0xffffU;
    words[4] &= 0xf;
    words[sizes_at / 4] = words[msi_at / 4 + 1] = 0;
    words[device_control / 4] = express::no_snoop;
    filter.carry_out({0, header::command, 2, 1, command::bus_master});
    CHECK((words[4] == 0x8000'4004 && words[sizes_at / 4] == 0x0820));
    CHECK((words[device_control / 4] == 0x2020 && words[msi_at / 4 + 1] == message.address));
    CHECK(u16(words[1]) == (command::no_intx | command::memory | command::bus_master));
}

TEST_CASE("a function-level reset that is known to hang is not used") {
    for (u32 identity : {0x7901'1022U, 0xa804'144dU, 0x7900'1022U}) {
        Model model;
        model.functions[nvme].value[0] = identity;
        model.add_capability(nvme, express_at, capability::express, 2, express::can_reset);
        model.add_capability(nvme, advanced_at, capability::advanced_features, 0x0306);
        CHECK(Control(model, nvme, {}).can_reset() == (identity == 0x7900'1022));
    }
}

TEST_CASE("a drive that is known to need longer after a function-level reset gets that") {
    for (auto [identity, delay] : {std::pair<u32, u64>{0x0953'8086, 350}, {0x0954'8086, 100}}) {
        Model model;
        model.functions[nvme].value[0] = identity;
        model.add_capability(nvme, express_at, capability::express, 2, express::can_reset);
        Control control(model, nvme, {});
        control.stop(0);
        CHECK(control.advance(0) == delay + 1);
    }
}

TEST_CASE("a guest reads any bytes of a word, and a malformed access does nothing") {
    Model model;
    Control control(model, nvme, {});
    Filter filter(model, control, message);
    CHECK(filter.carry_out({0, 0, 4}) == 0x0010'1b36);
    CHECK(filter.carry_out({0, 1, 2}) == 0x101b);
    CHECK(filter.carry_out({0, 1, 1}) == 0x1b);
    for (auto [offset, size] :
         {std::pair<u8, u8>{0x40, 0}, {0x40, 3}, {0x40, 8}, {0x43, 2}, {0xfe, 4}}) {
        CHECK(filter.carry_out({0, offset, size}) == ~0U);
        filter.carry_out({0, offset, size, 1, ~0U});
        CHECK(model.read32(nvme, offset & ~3) == 0);
    }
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

TEST_CASE_FIXTURE(Model, "DMA that the firmware left on ends, unless it may serve the console") {
    auto after_stop = [&](u32 class_code) {
        functions[nvme].value[1] = command::memory | command::bus_master;
        functions[nvme].value[2] = class_code << 8;
        stop_firmware_dma(*this, *probe(*this, nvme));
        return functions[nvme].value[1];
    };
    for (u32 stopped : {0x01'0802, 0x02'0000, 0x0c'0010, 0xff'0000})
        CHECK(after_stop(stopped) == command::memory);
    for (u32 kept : {0x03'0000, 0x06'0100, 0x08'0600, 0x0c'0330})
        CHECK(after_stop(kept) == (command::memory | command::bus_master));
}
