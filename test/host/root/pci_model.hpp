// A model of configuration space.
#pragma once

#include "root/pci_control.hpp"

#include <doctest/doctest.h>
#include <map>
#include <vector>

using namespace cairn;
using namespace cairn::root::pci;

constexpr u8 express_at = 0x40, power_at = 0x80, msi_at = 0x90, msi_x_at = 0xb0;
constexpr u8 advanced_at = 0xc0;
constexpr PortType endpoint{0};
constexpr Device nvme = 0x0100, port = 0x0008;

struct Model : ConfigSpace {
    struct Registers {
        u32 value[1024] = {}, writable[1024] = {};
        u64 back_at = 0;  ///< It must not be touched before.
        u64 ready_at = 0;
    };

    Registers& add(Device device, u8 type = 0) {
        Registers& registers = functions[device];
        registers.value[0] = 0x0010'1b36;
        registers.value[3] = u32{type} << 16;
        registers.writable[1] = 0xffff;
        std::fill(registers.writable + 16, std::end(registers.writable), ~0U);
        return registers;
    }

    void add_capability(Device device, u8 at, u8 id, u16 flags = 0, u32 next_word = 0) {
        Registers& registers = functions[device];
        registers.value[1] |= 1 << 20;
        u32 next = std::exchange(registers.value[13], at);
        registers.value[at / 4] = u32{flags} << 16 | next << 8 | id;
        registers.value[at / 4 + 1] = next_word;
    }

    /// A function with messages, which is a bridge if it has a `secondary` bus.
    void plug(Device device, PortType type = endpoint, bool has_acs = false, u8 secondary = 0) {
        Registers& registers = add(device, 0x80 | (secondary != 0));
        registers.value[6] = secondary << 8;
        add_capability(device, msi_at, capability::msi);
        if (type != PortType::conventional)
            add_capability(device, express_at, capability::express, u16(u8(type) << 4 | 2));
        if (has_acs) {
            registers.value[0x100 / 4] = 0x1401'0001;
            registers.value[0x140 / 4] = 0x0001'000d;
            registers.value[0x144 / 4] = 0x5f;
        }
    }

    /// A function behind a root port, with a 64-bit BAR of 16 KiB.
    Model() {
        add(port, 1).value[6] = 0x01'01'00;
        functions[port].value[9] = 0x8001'8001;
        functions[port].value[10] = functions[port].value[11] = 0x38;
        add_capability(port, express_at, capability::express, 4 << 4);
        Registers& registers = add(nvme);
        registers.value[4] = 0x8000'4004;
        registers.value[5] = 0x38;
        registers.writable[4] = ~0x3fffU;
        registers.writable[5] = ~0U;
    }

    virtual ~Model() = default;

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
        if (device == port && offset == bridge_header::control)
            reset_bus(value);
        bool is_function_reset = offset == express_at + 8 && (value & 0x8000);
        if (has_resets && (is_function_reset || offset == power_at + 4)) {
            registers.back_at = now + (is_function_reset ? 100 : 10);
            registers.value[4] &= 0xf;
            registers.value[5] = registers.value[express_at / 4 + 2] = 0;
            resets.push_back(value);
        }
    }

    void write8(Device device, u16 offset, u8 value) override {
        write(device, offset, u32{value} << offset % 4 * 8, 0xffU << offset % 4 * 8);
        if (has_resets && offset == advanced_at + 4 && (value & 1)) {
            functions.at(device).back_at = now + 100;
            resets.push_back(value);
        }
    }

    void reset_bus(u16 control) {
        resets.push_back(control);
        for (auto& [device, registers] : functions) {
            if (device >> 8 == nvme >> 8) {
                registers.back_at = control & 0x40 ? never : now + 1000;
                registers.value[4] &= 0xf;
            }
        }
    }

    void write(Device device, u16 offset, u32 value, u32 mask) {
        Registers& registers = functions.at(device);
        CHECK(now >= registers.back_at);
        mask &= registers.writable[offset / 4];
        registers.value[offset / 4] = (registers.value[offset / 4] & ~mask) | (value & mask);
    }

    void settle(Control& control, u64 grace = 0) {
        control.stop(now, grace);
        for (u64 due; (due = control.advance(now)) != never;)
            now = std::max(now, due);
    }

    Buses all[1] = {{0, 0, 255}};
    std::map<Device, Registers> functions;
    std::vector<u16> resets;
    bool has_resets = true;  ///< At the places above, whatever capabilities there are.
    u64 now = 1;
};
