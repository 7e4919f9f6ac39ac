// A hostile driver against the AHCI controller, beside the BIOS, with a blksvc that fails, dies and
// lies. Each request that reaches blksvc is checked.
#include "test/fuzz/device_script.hpp"
#include "test/host/virtio/ahci_rig.hpp"

namespace cairn::fuzz {
namespace {

class AhciScript : DeviceScript {
public:
    explicit AhciScript(Bytes input) : DeviceScript(input), rig_(disk_setup(DiskBus::ahci)) {
        driver_.start();
    }

    void play() {
        while (!is_over())
            step();
        recover();
    }

private:
    /// One that is sound but for a field here and there.
    void command() {
        constexpr u8 codes[] = {0x06, 0x20, 0x25, 0x2f, 0x35, 0x3d, 0xc6, 0xca, 0xea, 0xec, 0xef};
        u8 slot = u8(below(32));
        u16 count = u16(mostly(1 + below(8)));
        Ata ata = Ata::queued(below(2), u8(mostly(slot)), mostly(below(16)), count);
        ata.device = u8(mostly(0x40 | below(2) << 7));
        if (below(3) == 2)
            ata = {u8(mostly(one_of(codes))), ata.lba, count, u16(mostly(below(4)))};
        std::vector<Piece> data(below(4));
        for (Piece& piece : data)
            piece = {buffer(), u32(mostly(256 << below(6)))};
        if (below(8) == 7)
            data.resize(below(500), {buffer(), u32(2 + 2 * below(16))});
        data.push_back({mostly(4 * GiB), u32(mostly(32 * KiB))});
        if (ata.command == 0x06)
            rig_.poke(4 * GiB + 8 * below(64), mostly(u64{below(8)} << 48 | below(16)));

        driver_.prepare(slot, ata, data);
        if (below(16) == 15)
            rig_.poke(below(2) ? AhciDriver::list + 32 * slot + below(16)
                               : AhciDriver::table_of(slot) + below(16),
                      u8(below(256)));
        driver_.write(hba::sact, u32(mostly(bit(slot))));
        driver_.write(hba::ci, u32(mostly(bit(slot))));
    }

    void step() {
        switch (below(24)) {
        case 0: return touch_register(rig_, {driver_.bar + 0x100 * below(2) + 4 * below(16)});
        case 1: return touch_register(rig_, {driver_.bar + below(page_size)});
        case 2: return touch_configuration(rig_, Rig::ahci_slot);
        case 3: return rig_.start_server(below(2));
        case 4: return lie(rig_);
        case 5: return rig_.controller->set_quiesced(below(4) == 3);
        case 6: return transfer(rig_);
        case 7: return rig_.run();
        case 8:
        case 9:
        case 10: return driver_.start();
        case 11:
        case 12:
        case 13:
        case 14: return answer_one(rig_);
        default: command();
        }
    }

    /// Whatever has happened, a reset ends, leaves RAM alone from then on, and mends the port.
    void recover() {
        rig_.write_configuration(Rig::entropy_slot, 4, 0, 2);
        AhciDriver driver(rig_);
        rig_.controller->set_quiesced(false);
        driver.write(hba::ghc, 1);
        if ((driver.read(hba::ghc) & 1) || !rig_.drive->outcome())
            rig_.run();
        require(!(driver.read(hba::ghc) & 1), "a reset ends once blksvc has answered");
        require(rig_.drive->outcome().has_value(), "the BIOS's transfer ends");
        Data before = rig_.ram;
        rig_.run();
        require(rig_.ram == before, "nothing lands after a reset");

        driver.start();
        rig_.image[0] = 0x5a;
        driver.send(0, {0x25, 0, 1}, {{32 * KiB, 4096}});
        rig_.run();
        require(driver.read(hba::ci) == 0 && rig_.peek<u8>(32 * KiB) == 0x5a,
                "the disk works after a reset");
    }

    Rig rig_;
    AhciDriver driver_{rig_};
};

const Target target("ahci-model", play<AhciScript>, noise<64, 2048>);

}  // namespace
}  // namespace cairn::fuzz
