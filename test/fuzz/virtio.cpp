// A hostile driver against virtio-blk and virtio-rng, with a blksvc that fails, dies and lies, or
// against virtio-net, with such a netsvc. Each request and frame that reaches a service is checked.
#include "test/fuzz/device_script.hpp"
#include "test/host/virtio/nic_rig.hpp"

namespace cairn::fuzz {
namespace {

class Script : protected DeviceScript {
protected:
    using DeviceScript::DeviceScript;

    void touch_registers(Driver& driver) {
        const u64 areas[] = {driver.common,         driver.causes,     driver.configuration,
                             driver.notify_address, driver.msix_table, driver.msix_pending};
        touch_register(driver.rig, {one_of(areas) + below(72)});
    }

    /// Undoes what may have been done to the BARs.
    static void place(Rig& rig, unsigned slot) {
        rig.write_configuration(slot, 0x10, 0x2000);
        rig.write_configuration(slot, 0x14, 0xd000'0000);
        rig.write_configuration(slot, 0x18, 0xd000'1000);
        rig.write_configuration(Rig::entropy_slot, 4, 0, 2);
    }
};

class DiskScript : Script {
public:
    explicit DiskScript(Bytes input) : Script(input), rig_(disk_setup(DiskBus::virtio)) {
        driver_.start(below(2) ? Driver::event_index : 0);
    }

    void play() {
        while (!is_over())
            step();
        recover();
    }

private:
    /// One that is sound but for a field here and there.
    void request() {
        constexpr u32 types[] = {0, 0, 0, 1, 1, 1, 4, 8, 11, 13};
        u16 head = u16(8 * below(16));
        u64 page = 16 * KiB + 32 * head;
        u32 type = one_of(types);
        const u64 words[] = {mostly(type), mostly(8 * below(16)), mostly(8 * below(16)),
                             mostly(8 * below(8))};
        rig_.poke(page, words);

        std::vector<Descriptor> chain = {{page, u32(mostly(type > 8 ? 32 : 16))}};
        for (u64 count = type == 4 || type > 8 ? 0 : below(6); count != 0; --count)
            chain.push_back({buffer(), u32(mostly(256 << below(7))),
                             u16(mostly(type == 1 ? 0 : Descriptor::writable))});
        chain.push_back({mostly(page + 32), u32(mostly(1)), u16(mostly(Descriptor::writable))});
        if (below(2)) {
            driver_.link(page + 48, 0, chain);
            chain = {{mostly(page + 48), u32(mostly(16 * chain.size())), Descriptor::indirect}};
        }
        driver_.link(driver_.descriptors, head, chain);
        driver_.offer(u16(mostly(head)));
    }

    void step() {
        switch (below(24)) {
        case 0: return touch_registers(driver_);
        case 1: return touch_configuration(rig_, driver_.slot);
        case 2: return rig_.poke(driver_.descriptors + 2 * below(3 * KiB), u16(below(bit(16))));
        case 3: return rig_.start_server(below(2));
        case 4: return lie(rig_);
        case 5:
        case 6: return driver_.start(below(2) ? bit(below(33)) : 0, u16(128 >> below(2)));
        case 7: return rig_.disk->set_quiesced(below(4) == 3);
        case 8: return rig_.run();
        case 9:
        case 10:
        case 11: return answer_one(rig_);
        case 12: return request();
        case 13: return transfer(rig_);
        default: request(); driver_.notify();
        }
    }

    /// Whatever has happened, a reset ends, leaves RAM alone from then on, and mends the device.
    void recover() {
        place(rig_, Rig::disk_slot);
        Driver driver(rig_, Rig::disk_slot);
        rig_.disk->set_quiesced(false);
        driver.write(common::status, 1, 0);
        if (driver.status() != 0 || !rig_.drive->outcome())
            rig_.run();
        require(driver.status() == 0, "a reset ends once blksvc has answered");
        require(rig_.drive->outcome().has_value(), "the BIOS's transfer ends");
        Data before = rig_.ram;
        rig_.run();
        require(rig_.ram == before, "nothing lands after a reset");

        driver.start();
        rig_.image[page_size] = 0x5a;
        rig_.poke(16 * KiB, std::array<u64, 3>{0, 8, 0xff});
        driver.send({{16 * KiB, 16},
                     {32 * KiB, 4096, Descriptor::writable},
                     {16 * KiB + 16, 1, Descriptor::writable}});
        rig_.run();
        require(driver.take_used() == Used{0, 4097} && rig_.peek<u8>(32 * KiB) == 0x5a &&
                    rig_.peek<u8>(16 * KiB + 16) == 0,
                "the disk works after a reset");
    }

    Rig rig_;
    Driver driver_{rig_, below(8) == 7 ? Rig::entropy_slot : Rig::disk_slot};
};

class NicScript : Script {
public:
    explicit NicScript(Bytes input) : Script(input) { start(); }

    void play() {
        while (!is_over())
            step();
        recover();
    }

private:
    /// It is too large to make for each input. Its indices are about to wrap.
    static net::Channel& fresh_channel() {
        static net::Channel channel;
        for (net::Queue* queue : {&channel.to_device, &channel.to_service}) {
            std::ranges::fill(queue->descriptors, net::Descriptor{});
            for (Progress* progress : {&queue->produced, &queue->consumed}) {
                progress->index = -8U;
                progress->awake = 0;
            }
        }
        channel.service.speed = 0;
        return channel;
    }

    void start() {
        u64 declined = below(2) ? below(bit(16)) : 0;
        rig_.start(declined | below(2) * Driver::event_index, u16(128 >> below(6)));
    }

    void post(Driver& queue, u16 flags) {
        u16 head = u16(below(queue.queue_size));
        std::vector<Descriptor> chain;
        for (u64 count = 1 + below(3); count != 0; --count)
            chain.push_back(
                {buffer(), u32(mostly(12 + below(16 << below(11)))), u16(mostly(flags))});
        queue.link(queue.descriptors, head, chain);
        queue.offer(u16(mostly(head)));
        if (queue.is_awaited() || below(8) == 7)
            queue.notify();
    }

    void inject() {
        net::Descriptor frame{u32(1 + below(64 << below(11))),
                              net::Offloads(mostly(below(8))),
                              u8(below(2)),
                              u16(mostly(34)),
                              u16(mostly(16)),
                              u16(below(2000)),
                              14,
                              u16(mostly(54))};
        if (rig_.to_guest.has_room(frame.size))
            rig_.inject(frame, {});
    }

    void extract() {
        while (auto frame = rig_.from_guest.peek()) {
            using enum net::Offloads;
            require(frame->offloads == none || frame->offloads == checksum ||
                        frame->offloads == (checksum | tcp4) ||
                        frame->offloads == (checksum | tcp6),
                    "a frame's offloads make sense");
            require(!frame->is_verified, "a guest vouches for no checksum");
            rig_.from_guest.pop(*frame);
        }
        require(rig_.from_guest.take_garbled() == 0, "the VMM keeps to the channel's rules");
        rig_.has_news |= rig_.from_guest.release();
    }

    /// Netsvc's next life goes on from its scribbles.
    void lie() {
        rig_.wire.to_device.descriptors[below(net::slot_count)].size = u32(any() >> below(64));
        rig_.wire.to_device.produced.index += u32(mostly(below(4)));
        rig_.wire.service.speed = u32(below(2));
        extract();
        rig_.wire.to_service.consumed.index -= u32(mostly(below(1024)));
        rig_.nic.answer_signal();
        rig_.to_guest = net::Sender(rig_.wire.to_device);
        rig_.from_guest = net::Receiver(rig_.wire.to_service);
        rig_.has_news |= rig_.from_guest.release();
    }

    void step() {
        switch (below(32)) {
        case 0: return touch_registers(rig_.receiving);
        case 1: return touch_configuration(rig_, rig_.receiving.slot);
        case 2: return rig_.poke(2 * below(16 * KiB), u16(below(bit(16))));
        case 3: return lie();
        case 4:
        case 5: return start();
        case 6: return rig_.nic.set_quiesced(below(4) == 3);
        case 7: return rig_.nic.note_halt();
        case 8:
        case 9: return rig_.nic.advance(rig_.now += below(200'000));
        case 10: return extract();
        case 11:
        case 12:
            return rig_.poke(32 * KiB + 512 * below(64), FrameHeader{u8(below(4)), u8(below(6))});
        default: break;
        }
        switch (below(3)) {
        case 0: return post(rig_.sending, 0);
        case 1: return post(rig_.receiving, Descriptor::writable);
        default: inject(); rig_.hear();
        }
    }

    /// Whatever has happened, frames flow both ways after a reset.
    void recover() {
        place(rig_, NicRig::nic_slot);
        rig_.nic.set_quiesced(false);
        Driver receiving(rig_, NicRig::nic_slot), sending(rig_, NicRig::nic_slot, 1);
        receiving.start(0, 128, &sending);
        extract();

        rig_.poke(32 * KiB, std::array<u8, 72>{});
        sending.send({{32 * KiB, 72}});
        auto sent = rig_.extract();
        require(sent && sent->second == Data(60), "the NIC sends after a reset");
        receiving.send({{32 * KiB, 100, Descriptor::writable}});
        rig_.inject({.size = 60}, Data(60, 0x5a));
        rig_.hear();
        require(receiving.take_used() == Used{0, 72} && rig_.peek<u8>(32 * KiB + 71) == 0x5a,
                "the NIC receives after a reset");
    }

    NicRig rig_{fresh_channel(), ram_size};
};

const Target disk("virtio-blk", play<DiskScript>, noise<64, 1024>);
const Target nic("virtio-net", play<NicScript>, noise<64, 1024>);

}  // namespace
}  // namespace cairn::fuzz
