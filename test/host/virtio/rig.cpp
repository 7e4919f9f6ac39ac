#include "test/host/virtio/rig.hpp"

#include "vmm/host.hpp"
#include <cstdio>

namespace cairn::vmm::test {
namespace {

void require(bool holds, const char* rule) {
    if (!holds) {
        std::fprintf(stderr, "broken rule: %s\n", rule);
        std::abort();
    }
}

Region region_of(Data& data) {
    return {reinterpret_cast<u64>(data.data()), data.size()};
}

}  // namespace

Rig::Rig(const Setup& wanted)
    : setup(wanted), ram(setup.ram_size), window(setup.window_size), image(setup.unit.size),
      memory(ram, {ram.size() / 2}), chipset({[] { return u64{0}; }, 1'000'000'000}, 0, {2}) {
    current = this;
    log_sink = [](std::string_view line) { current->logged.emplace_back(line); };
    for (unsigned cpu : {0, 1})
        chipset.write_memory(cpu, {0xfee0'00f0}, 4, 0x1ff);

    GuestDisk grant{.channel = {reinterpret_cast<u64>(channel.get()), sizeof(block::Channel)},
                    .window = region_of(window),
                    .life = 1,
                    .is_direct = setup.is_direct,
                    .serial = "web-root"};
    if (setup.bus == DiskBus::ahci) {
        port_storage.assign(GuestDisk::storage_size, 0x77);
        grant.storage = region_of(port_storage);
        controller = &ahci::Controller::create_beside_port(grant);
        drive = &controller->add_port(memory, grant, 0);
        chipset.pci().attach(ahci_slot, *controller);
    } else {
        disk = std::make_unique<virtio::Disk>(memory, grant, 0, 1'000'000'000);
        drive = disk.get();
    }
    require(drive->connect() == Drive::Presence::awaited, "a disk waits for blksvc");
    start_server();
    if (drive->connect() == Drive::Presence::present && disk)
        chipset.pci().attach(disk_slot, *disk);
    chipset.pci().attach(entropy_slot, entropy);
}

std::span<u8> Rig::at(u64 address, u64 size) {
    u64 offset = address < 4 * GiB ? address : address - 4 * GiB + ram.size() / 2;
    require(fits(offset, size, ram.size()), "the test stays in RAM");
    return std::span(ram).subspan(offset, size);
}

u32 Rig::read_configuration(unsigned slot, unsigned offset, unsigned size) {
    chipset.write_port(0xcf8, 4, 1U << 31 | slot << 11 | (offset & 0xfc));
    return chipset.read_port(0xcfc + offset % 4, size);
}

void Rig::write_configuration(unsigned slot, unsigned offset, u32 value, unsigned size) {
    chipset.write_port(0xcf8, 4, 1U << 31 | slot << 11 | (offset & 0xfc));
    chipset.write_port(0xcfc + offset % 4, size, value);
}

void Rig::start_server(bool after_fault) {
    ++server_start.life;
    server_start.faults += after_fault;
    held.clear();
    server.emplace(*channel, link, server_start);
    is_signalled |= server->settle({&setup.unit, setup.unit.size ? 1U : 0U});
    (void)server->may_sleep();
}

std::span<u8> Rig::resolve(block::Segment segment) {
    bool is_direct = segment.address >= block::direct_base;
    Data& space = is_direct ? ram : window;
    u64 offset = segment.address % block::direct_base;
    require(setup.is_direct || !is_direct, "only a direct disk names the guest's RAM");
    require(fits(offset, segment.size, space.size()), "a segment is in range");
    require(offset % 4 == 0 && segment.size != 0 && segment.size % setup.unit.block_size == 0,
            "a segment is aligned, and whole blocks");
    return std::span(space).subspan(offset, segment.size);
}

size_t Rig::fetch() {
    using enum block::Operation;
    const block::Unit& unit = setup.unit;
    for (block::Request request; auto tag = server->take(request);) {
        const block::Command& command = request.command;
        u64 total = 0;
        for (auto segment : std::span(request.segments, command.segment_count))
            total += resolve(segment).size();
        bool has_data = command.operation == read || command.operation == write;
        u64 limit = has_data                            ? unit.max_transfer
                    : command.operation == discard      ? unit.max_discard
                    : command.operation == write_zeroes ? unit.max_write_zeroes
                                                        : 0;
        require(total == (has_data ? command.size : 0), "the segments add up");
        require(command.size <= limit && (command.size == 0) == (command.operation == flush),
                "a request keeps to the unit's limits");
        require(fits(command.offset, command.size, unit.size) &&
                    (command.offset | command.size) % unit.block_size == 0,
                "a request names blocks of the disk");
        held.push_back({*tag, request});
        commands.push_back(command);
    }
    (void)server->may_sleep();
    return held.size();
}

void Rig::carry_out(const block::Request& request) {
    u8* place = image.data() + request.command.offset;
    if (request.command.operation == block::Operation::write_zeroes)
        std::memset(place, 0, request.command.size);
    for (auto segment : std::span(request.segments, request.command.segment_count)) {
        u8* data = resolve(segment).data();
        if (request.command.operation == block::Operation::read)
            std::memcpy(data, place, segment.size);
        else
            std::memcpy(place, data, segment.size);
        place += segment.size;
    }
}

void Rig::answer(size_t index, block::Status status) {
    if (status == block::Status::ok)
        carry_out(held.at(index).request);
    server->complete(held.at(index).tag, status);
    held.erase(held.begin() + long(index));
    is_signalled |= server->publish();
}

void Rig::deliver() {
    if (std::exchange(is_signalled, false))
        drive->answer_signal();
}

void Rig::run() {
    for (deliver(); fetch() != 0 || is_signalled; deliver()) {
        while (!held.empty())
            answer(held.size() - 1);
    }
}

Driver::Driver(Rig& owner, unsigned device_slot, u16 queue_number)
    : rig(owner), slot(device_slot), queue(queue_number) {
    auto get = [&](unsigned offset, unsigned size = 4) {
        return rig.read_configuration(slot, offset, size);
    };
    auto in_msix_bar = [&](u32 place) { return get(0x10 + 4 * (place % 8)) + (place & ~7U); };
    for (unsigned entry = get(0x34, 1); entry != 0; entry = get(entry + 1, 1)) {
        if (get(entry, 1) == 0x11) {
            msix_control = entry + 2;
            msix_table = in_msix_bar(get(entry + 4));
            msix_pending = in_msix_bar(get(entry + 8));
            continue;
        }
        u32 bar = get(0x10 + 4 * get(entry + 4, 1)), address = (bar & ~3U) + get(entry + 8);
        switch (get(entry + 3, 1)) {
        case 1: common = address; break;
        case 2: bar& 1 ? notify_port = u16(address) : notify_address = address; break;
        case 3: causes = address; break;
        case 4: configuration = address; break;
        default: window = entry;
        }
    }
    rig.write_configuration(slot, 4, 7, 2);
    rig.write_configuration(slot, msix_control, 0x8000, 2);
    for (u64 vector : {0, 1}) {
        rig.chipset.write_memory(0, {msix_table + 16 * vector}, 8, 0xfee0'0000);
        rig.chipset.write_memory(0, {msix_table + 16 * vector + 8}, 8,
                                 configuration_vector + vector);
    }
}

u64 Driver::read(u32 offset, unsigned size) {
    return rig.chipset.read_memory(0, {common + offset}, size);
}

void Driver::write(u32 offset, unsigned size, u64 value) {
    rig.chipset.write_memory(0, {common + offset}, size, value);
}

u64 Driver::offered() {
    u64 features = 0;
    for (unsigned half : {0, 1}) {
        write(common::feature_select, 4, half);
        features |= read(common::features, 4) << 32 * half;
    }
    return features;
}

void Driver::accept(u64 features) {
    for (unsigned half : {0, 1}) {
        write(common::accepted_select, 4, half);
        write(common::accepted, 4, u32(features >> 32 * half));
    }
    write(common::status, 1, 11);
}

void Driver::start(u64 declined, u16 size, Driver* second) {
    write(common::status, 1, 0);
    if (status() != 0)
        return;
    accept(offered() & ~declined);
    write(common::configuration_vector, 2, 0);
    enable(declined, size);
    if (second)
        second->enable(declined, size);
    write(common::status, 1, 15);
}

void Driver::enable(u64 declined, u16 size) {
    std::ranges::fill(rig.at(descriptors, 3 * page_size), 0);
    has_event_index = !(declined & event_index);
    queue_size = size;
    next_available = next_used = 0;
    write(common::queue_select, 2, queue);
    write(common::queue_size, 2, size);
    write(common::queue_vector, 2, 1);
    write(common::descriptors, 8, descriptors);
    write(common::available, 4, available);
    write(common::used, 4, used);
    write(common::queue_enable, 2, 1);
}

bool Driver::is_awaited() {
    return has_event_index ? u16(rig.peek<u16>(used + 4 + 8 * queue_size) + 1) == next_available
                           : rig.peek<u16>(used) == 0;
}

void Driver::link(u64 table, u16 first, std::vector<Descriptor> chain) {
    for (Descriptor& descriptor : chain) {
        if (&descriptor != &chain.back()) {
            descriptor.flags |= Descriptor::has_next;
            descriptor.next = first + 1;
        }
        rig.poke(table + sizeof(Descriptor) * first++, descriptor);
    }
}

void Driver::offer(u16 head) {
    rig.poke(available + 4 + 2 * (next_available++ % queue_size), head);
    rig.poke(available + 2, next_available);
}

void Driver::send(const std::vector<Descriptor>& chain) {
    link(descriptors, 0, chain);
    offer(0);
    notify();
}

std::optional<Used> Driver::take_used() {
    if (rig.peek<u16>(used + 2) == next_used)
        return std::nullopt;
    Used entry = rig.peek<Used>(used + 4 + 8 * (next_used++ % queue_size));
    rig.poke(available + 4 + 2 * queue_size, next_used);
    return entry;
}

}  // namespace cairn::vmm::test

namespace cairn::vmm::host {

using test::Rig;

u64 now() {
    return Rig::current->now;
}

void wake(unsigned) {
    Rig::current->is_signalled = true;
}

void signal_block() {
    ++Rig::current->server_signals;
    if (Rig::current->on_server_signal)
        Rig::current->on_server_signal();
}

void signal_net(unsigned) {
    ++Rig::current->net_signals;
}

std::optional<u64> random() {
    std::optional<u64>& next = Rig::current->next_random;
    return next ? std::exchange(next, *next + 1) : next;
}

}  // namespace cairn::vmm::host
