// What the scripts of hostile drivers have in common.
#pragma once

#include "test/fuzz/fuzz.hpp"
#include "test/host/virtio/rig.hpp"

namespace cairn::fuzz {

using namespace vmm::test;

inline constexpr u64 ram_size = 128 * KiB, disk_size = 64 * KiB;

class DeviceScript : protected Choices {
protected:
    explicit DeviceScript(Bytes input) : Choices(input) {}

    u64 mostly(u64 usual) { return below(32) == 31 ? any() >> below(64) : usual; }

    u64 buffer() {
        u64 offset = below(4) == 3 ? below(32 * KiB) : 512 * below(64);
        return mostly((below(2) ? 4 * GiB : 32 * KiB) + offset);
    }

    void touch_register(Rig& rig, GuestPhysical address) {
        unsigned size = 1 << below(4);
        if (below(2))
            rig.chipset.write_memory(0, address, size, bits(mostly(below(256)), 8 * size - 1, 0));
        else
            rig.chipset.read_memory(0, address, size);
    }

    void touch_configuration(Rig& rig, unsigned slot) {
        unsigned size = 1 << below(3), offset = unsigned(align_down(below(256), size));
        rig.write_configuration(slot, offset, u32(mostly(below(256))), size);
        rig.read_configuration(slot, offset, size);
    }

    Setup disk_setup(DiskBus bus) {
        u32 block_size = below(4) == 3 ? 4096 : 512;
        return {below(2) == 1,
                {disk_size, block_size, below(8) == 7, page_size << below(4), 8 * KiB, 4 * KiB},
                8 * KiB << below(4),
                ram_size,
                bus};
    }

    /// The BIOS is at work too.
    void transfer(Rig& rig) {
        (void)rig.drive->begin(
            {block::Operation(below(2)), mostly(below(16)), u16(mostly(below(32))), {buffer()}});
    }

    // Blksvc.
    void answer_one(Rig& rig) {
        if (size_t count = rig.fetch())
            rig.answer(below(count), block::Status(below(8) == 7 ? below(8) : 0));
        rig.deliver();
    }

    /// Its next life makes up for the answers that this one has spoilt.
    void lie(Rig& rig) {
        block::Completions::Producer producer(rig.channel->completions);
        producer.push({rig.channel->epoch, u32(mostly(below(8))), block::Status(below(8))});
        (void)producer.publish();
        rig.channel->completions.produced.index += u32(mostly(0));
        rig.channel->units[0].max_transfer = any();
        rig.drive->answer_signal();
        rig.start_server();
    }
};

}  // namespace cairn::fuzz
