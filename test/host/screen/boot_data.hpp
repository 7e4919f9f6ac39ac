// What firmware and boot loaders say about consoles, put together by the specifications' layouts.
#pragma once

#include "test/host/kernel/firmware.hpp"
#include <string_view>

namespace cairn::kernel::test {

inline Blob information_with(u32 tag, const Blob& body) {
    return Blob(u32(16 + body.size()), u32{0}, tag, u32(8 + body.size()), body);
}

inline Blob command_line(std::string_view line) {
    Blob body;
    body.assign(line.begin(), line.end());
    return information_with(1, Blob(body, u8{0}));
}

struct Mode {
    u64 address = 0x40'0000'0000;
    u32 pitch = 4096, width = 1024, height = 768;
    u8 bits = 32, type = 1;
    Blob colours{u8{16}, u8{8}, u8{8}, u8{8}, u8{0}, u8{8}};

    Blob information() const {
        return information_with(8,
                                Blob(address, pitch, width, height, bits, type, u16{0}, colours));
    }
};

struct Spcr {
    u8 revision = 2, type = 0, space = 1, bits = 8, access = 1;
    u64 address = 0x2f8;
    u8 interrupt_type = 0, irq = 0;
    u32 interrupt = 0;
    u8 baud = 7;
    u32 clock = 0, precise_baud = 0;

    Blob table() const {
        Blob header(u64{0}, revision), pci;
        header.resize(36);
        pci.resize(17);
        return Blob(header, u32{type}, space, bits, u8{0}, access, address, interrupt_type, irq,
                    interrupt, baud, pci, clock, precise_baud);
    }
};

}  // namespace cairn::kernel::test
