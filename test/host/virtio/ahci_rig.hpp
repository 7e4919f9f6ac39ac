// A driver for the AHCI controller's one port. It spells out the specifications' numbers.
#pragma once

#include "test/host/virtio/rig.hpp"

namespace cairn::vmm::test {

/// Offsets in the controller's BAR. Those from `clb` on are the first port's.
namespace hba {
inline constexpr u32 cap = 0, ghc = 4, is = 8, pi = 12, vs = 16, clb = 0x100, fb = 0x108,
                     port_is = 0x110, ie = 0x114, cmd = 0x118, tfd = 0x120, sig = 0x124,
                     ssts = 0x128, sctl = 0x12c, sact = 0x134, ci = 0x138;
inline constexpr u32 st = 1, fre = 1 << 4, cr = 1 << 15;  ///< In `cmd`.
}  // namespace hba

struct Piece {
    u64 address;
    u32 size;
};

struct Ata {
    u8 command;
    u64 lba = 0;
    u16 count = 0, features = 0;
    u8 device = 0x40;

    static Ata queued(bool writes, u8 tag, u64 lba, u16 count) {
        return {u8(writes ? 0x61 : 0x60), lba, u16(tag << 3), count};
    }
};

struct AhciDriver {
    static constexpr u8 vector = 0x42;
    static constexpr u64 list = 0x1000, frames = 0x1400, tables = 0x2000;

    /// Places the BAR, and turns on bus mastering and MSI.
    explicit AhciDriver(Rig& owner) : rig(owner) {
        unsigned msi = rig.read_configuration(Rig::ahci_slot, 0x34, 1);
        configure(0x24, u32(bar));
        configure(4, 6);
        configure(msi + 4, 0xfee0'0000);
        configure(msi + 8, 0);
        configure(msi + 12, vector);
        configure(msi, 1 << 16);
    }

    void configure(unsigned offset, u32 value) {
        rig.write_configuration(Rig::ahci_slot, offset, value);
    }

    u32 read(u32 offset) { return u32(rig.chipset.read_memory(0, {bar + offset}, 4)); }
    void write(u32 offset, u64 value, unsigned size = 4) {
        rig.chipset.write_memory(0, {bar + offset}, size, value);
    }

    /// Also after an error.
    void start() {
        write(hba::cmd, 0);
        write(hba::clb, list, 8);
        write(hba::fb, frames, 8);
        write(hba::port_is, ~0U);
        write(hba::ie, ~0U);
        write(hba::ghc, 0x8000'0002);
        write(hba::cmd, hba::fre | hba::st);
    }

    /// A table with more than 24 regions runs into the next slots'.
    static u64 table_of(u64 slot) { return tables + 512 * slot; }

    void prepare(u64 slot, const Ata& ata, const std::vector<Piece>& data = {}) {
        u64 table = table_of(slot);
        const u64 header[] = {5 | data.size() << 16, table};
        const u64 fis[] = {0x8027 | u64{ata.command} << 16 | bits(ata.features, 7, 0) << 24 |
                               bits(ata.lba, 23, 0) << 32 | u64{ata.device} << 56,
                           bits(ata.lba, 47, 24) | bits(ata.features, 15, 8) << 24 |
                               u64{ata.count} << 32};
        rig.poke(list + 32 * slot, header);
        rig.poke(table, fis);
        for (u64 place = table + 0x70; const Piece& piece : data)
            rig.poke(place += 16, std::array{piece.address, u64{piece.size - 1} << 32});
    }

    void send(u64 slot, const Ata& ata, const std::vector<Piece>& data = {}) {
        prepare(slot, ata, data);
        if ((ata.command & 0xfe) == 0x60)
            write(hba::sact, bit(slot));
        write(hba::ci, bit(slot));
    }

    Rig& rig;
    u64 bar = 0xd000'0000;
};

}  // namespace cairn::vmm::test
