// A driver for the first virtio disk, each of whose 32-bit words holds its own offset, and for the
// entropy source.
#include "test/guests/platform/virtio.hpp"

namespace guest {
namespace {

constexpr u16 entropy_id = 0x1044, disk_id = 0x1042;
Rings rings;

struct Header {
    static constexpr u32 read = 0, write = 1, flush = 4;

    u32 type, reserved;
    u64 sector;
};

alignas(4096) volatile u32 data[96 * 1024];
volatile u8 outcome;

class Device : public VirtioDevice {
public:
    explicit Device(u16 id) : VirtioDevice(id, {&rings}) {}

    u64 sectors() const { return configuration<u64>(0); }

    void send(std::initializer_list<Descriptor> chain) const {
        rings.used_event = rings.available_index;
        rings.offer(0, chain);
        notify();
    }

    /// Returns how many bytes the device wrote.
    u32 perform(std::initializer_list<Descriptor> chain, u8 vector = queue_vector) const {
        u32 before = arrivals[vector];
        outcome = 0xff;
        send(chain);
        await(vector, before + 1);
        return rings.used[u16(rings.used_index - 1) % queue_size][1];
    }

    u8 transfer(u32 type, u64 sector, const volatile void* address, u32 size) const {
        Header header{type, 0, sector};
        perform({{&header, 16},
                 {address, size, type == Header::read ? writable : u16{0}},
                 {&outcome, 1, writable}});
        return outcome;
    }
};

/// How many of the first words of `data` do not count up from `first`.
u64 mismatches(u64 words, u32 first) {
    u64 count = 0;
    for (u64 index = 0; index < words; ++index)
        count += data[index] != first + 4 * index;
    return count;
}

void test_entropy() {
    Device device(entropy_id);
    device.start();
    check("entropy fills its buffer", device.perform({{data, 32, writable}}), 32);
    check("entropy varies", data[0] != data[2] || data[1] != data[3], true);
    device.reset();
}

void test_transfers(Device& disk) {
    check("a large read succeeds", disk.transfer(Header::read, 3, data, sizeof(data)), 0);
    check("it brings the disk's bytes", mismatches(sizeof(data) / 4, 3 * 512), 0);

    auto* bytes = reinterpret_cast<volatile u8*>(data);
    Header header{Header::write, 0, 1000};
    Descriptor table[] = {{&header.sector, 8, has_next, 2},
                          {&outcome, 1, writable},
                          {bytes, 1, has_next, 3},
                          {bytes + 1, 1023, has_next, 1}};
    disk.perform({{&header, 8}, {table, sizeof(table), indirect}});
    check("a write that is split oddly succeeds", outcome, 0);
    check("a flush succeeds", disk.transfer(Header::flush, 0, data, 0), 0);
    data[0] = 0;
    disk.transfer(Header::read, 1000, data, 1536);
    check("what was written is read back", mismatches(256, 3 * 512), 0);
    check("the next sector is as it was", data[256], 1002 * 512);
}

void test_bad_requests(Device& disk) {
    check("a read past the end fails", disk.transfer(Header::read, disk.sectors(), data, 512), 1);
    check("a buffer outside RAM fails",
          disk.transfer(Header::read, 0, reinterpret_cast<void*>(local_apic), 512), 1);
    check("the disk goes on", disk.transfer(Header::read, 0, data, 512), 0);

    disk.perform({{data, 16, has_next, 0}}, configuration_vector);
    check("a loop stops the device", disk.status(), running | needs_reset);
    disk.start();
    rings.available_index = 0x4000;
    disk.notify();
    await(configuration_vector, 2);
    check("a wild index stops the device", disk.status(), running | needs_reset);
    disk.start();
    check("a reset mends it", disk.transfer(Header::write, 0, data, 512), 0);
}

void test_masking(Device& disk) {
    Header header{Header::flush};
    u32 before = arrivals[queue_vector];
    poke(disk.table + 28, 1);
    disk.send({{&header, 16}, {&outcome, 1, writable}});
    while (rings.used_index != rings.available_index) {
    }
    asm volatile("sti; nop; cli" : : : "memory");
    check("a masked vector does not arrive", arrivals[queue_vector], before);
    poke(disk.table + 28, 0);
    await(queue_vector, before + 1);
}

void test_intx(Device& disk) {
    constexpr u32 vector = 0x60, level_triggered = 1 << 15, active_low = 1 << 13;
    static Device* device;
    static u8 causes;
    device = &disk;
    disk.use_msix(false);
    route(disk.get<u8>(0x3c), vector | level_triggered | active_low);
    on_interrupt = [] { causes |= device->take_causes(); };
    Header header{Header::flush};
    disk.perform({{&header, 16}, {&outcome, 1, writable}}, vector);
    on_interrupt = nullptr;
    check("INTx arrives without MSI-X", causes, 1);
}

}  // namespace

void test_virtio() {
    constexpr u32 can_flush = 1 << 9;
    test_entropy();
    Device disk(disk_id);
    disk.start(can_flush);
    check("the disk has its file's size", disk.sectors(), 2048);
    test_transfers(disk);
    test_bad_requests(disk);
    test_masking(disk);
    test_intx(disk);
}

/// One at a time. The guest stays on afterwards.
void read_pages(u32 count) {
    Device disk(disk_id);
    disk.start();
    u64 wrong = 0;
    for (u64 page = 0, pages = disk.sectors() / 8; page < count; ++page) {
        wrong += disk.transfer(Header::read, page % pages * 8, data, 4096);
        wrong += mismatches(1, page % pages * 4096);
    }
    check("all reads are answered", wrong, 0);
    await(configuration_vector);
}

}  // namespace guest
