// Two guests' clients, blksvc, the driver and the model, taking turns in a seeded random order.
#include "lib/block_client.hpp"
#include "services/blksvc/service.hpp"
#include "test/host/blksvc/gpt_image.hpp"
#include "test/host/nvme/bench.hpp"

namespace cairn::nvme_model {
namespace {

constexpr u64 block_size = 512, guest_blocks = 256, guest_count = 2, first_usable = 8;
constexpr u64 buffer_size = guest_blocks * block_size, extent_size = buffer_size / 2;
constexpr u64 scratch_address = 0x1000'0000, window_address = 0x2000'0000;
constexpr PhysicalRange extents[] = {{0x9'0000'0000, extent_size}, {0x3'0000'0000, extent_size}};

/// A block's contents tell its place on the disk and the write that brought them.
std::string stamp(u64 disk_block, u32 version) {
    u64 word = version ? disk_block << 32 | version : 0;
    std::string bytes(reinterpret_cast<const char*>(&word), sizeof(word));
    while (bytes.size() < block_size)
        bytes += bytes;
    return bytes;
}

/// The partitions follow each other.
std::string partitioned_disk() {
    constexpr u64 middle = first_usable + guest_blocks, end = middle + guest_blocks;
    std::string bytes((end + first_usable) * block_size, '\0');
    test::GptImage{{reinterpret_cast<u8*>(bytes.data()), bytes.size()}}.format(
        {{u"a", first_usable, middle - 1}, {u"b", middle, end - 1}}, guest_count);
    return bytes;
}

/// Has at most one request under way for each block, so it knows what each must hold.
struct Guest {
    using Versions = std::vector<u32>;

    struct Order {
        Operation operation;
        u64 first, count;
        Versions written_before;  ///< This and the next are a flush's.
        u64 commands_before;
    };

    Guest(block::Channel& channel, u64 number, const Model& model)
        : client(channel, 1), device(model), base(first_usable + number * guest_blocks),
          address(number ? block::direct_base : 0) {}

    bool submit(Operation operation, u64 first = 0, u64 count = 0) {
        for (u64 block = first; block < first + count; ++block) {
            if (block >= guest_blocks || is_busy[block])
                return false;
        }
        auto tag = client.reserve();
        if (!tag)
            return false;
        orders[*tag] = {operation, first, count, count ? Versions() : written, device.io_commands};
        for (u64 block = first; block < first + count; ++block) {
            is_busy[block] = true;
            if (operation == Operation::write)
                put(block, stamp(base + block, writing[block] = ++last_version));
        }
        on_replay(*tag);
        client.submit(*tag);
        return true;
    }

    void on_epoch() {}

    bool on_replay(u32 tag) {
        u64 offset = orders[tag].first * block_size, size = orders[tag].count * block_size;
        client.request(tag).command = {orders[tag].operation, size != 0, 0, 0, offset, size};
        client.request(tag).segments[0] = {address + offset, size};
        return true;
    }

    void on_answer(u32 tag, Status status) {
        const Order& order = orders[tag];
        ++answers;
        if (status != Status::ok)
            failures.emplace_back(order.first, status);
        if (order.operation == Operation::flush && status == Status::ok) {
            REQUIRE(latest_flush > order.commands_before);
            std::ranges::transform(flushed, order.written_before, flushed.begin(),
                                   std::ranges::max);
        }
        for (u64 block = order.first; block < order.first + order.count; ++block) {
            if (status == Status::ok && order.operation == Operation::write)
                written[block] = writing[block];
            else if (status == Status::ok)
                REQUIRE((buffer.substr(block * block_size, block_size) ==
                         stamp(base + block, written[block])));
            is_busy[block] = false;
            writing[block] = 0;
            put(block, std::string(block_size, '?'));
        }
    }

    void put(u64 block, const std::string& bytes) {
        bytes.copy(&buffer[block * block_size], block_size);
    }

    std::span<u8> memory() { return {reinterpret_cast<u8*>(buffer.data()), buffer.size()}; }

    block::Client client;
    const Model& device;
    const u64 base, address;
    std::string buffer = std::string(buffer_size, '?');
    Order orders[block::depth] = {};
    bool is_busy[guest_blocks] = {};
    Versions writing = Versions(guest_blocks), written = writing, flushed = writing;
    u32 last_version = 0;
    u64 latest_flush = 0;  ///< The number of the last command that completed as a flush.
    u64 answers = 0, cursor = 0;
    std::vector<std::pair<u64, Status>> failures;  ///< With their first blocks.
    bool is_signalled = true;
};

/// The first guest's data crosses a window, and the second's is direct.
struct Stack final : Rig, blksvc::Peers {
    Stack(const Limits& limits, u32 seed) : Rig(limits, seed), random(seed) {
        device.poke(1, 0, partitioned_disk());
        block_start->controller_count = 1;
        block_start->disk_count = guest_count;
        block_start->scratch = {{reinterpret_cast<u64>(scratch.data()), scratch.size()},
                                scratch_address};
        for (u64 number = 0; number < guest_count; ++number) {
            guests.emplace_back(disk_channels[number], number, device);
            BlockStart::Disk& disk = block_start->disks[number];
            disk.guest.characters[0] = disk.partition[0] = char('a' + number);
            disk.window = {{0, buffer_size}, window_address + number * buffer_size};
            disk.is_direct = number == 1;
            block_control->disks[number].link.client_life = 1;
        }
        block_control->disks[1].extent_count = std::size(extents);
        std::ranges::copy(extents, block_control->disks[1].extents);

        device.map(scratch_address, scratch);
        device.map(window_address, guests[0].memory());
        device.map(extents[0].base, guests[1].memory().first(extent_size));
        device.map(extents[1].base, guests[1].memory().last(extent_size));
        device.on_arrival = [this](Job& job) { note_arrival(job); };
        device.on_run = [this](Job& job) { check_run(job); };
        device.on_completion = [this](Job& job) {
            for (Guest& guest : guests) {
                if (job.queue != 0 && job.opcode() == flush && job.status == 0)
                    guest.latest_flush = std::max(guest.latest_flush, job.note);
            }
        };
        while_asleep = [this] { run_blksvc(); };
    }

    void note_arrival(Job& job) {
        job.note = device.io_commands;
        if (job.queue == 0)
            return;
        if (block::Epoch current = channel->epoch; std::exchange(epoch, current) != current)
            first_of_epoch = job.note;
        if (bad_block - job.first_block < job.blocks)
            job.status = job.opcode() == nvme_model::read ? read_error : write_fault;
    }

    /// A command runs only in the epoch that gave it, and writes only what a guest is waiting for.
    void check_run(const Job& job) {
        if (job.queue == 0)
            return;
        REQUIRE((job.note >= first_of_epoch && channel->epoch.load() == epoch &&
                 control.link.settled_life == epoch.client_life));
        if (job.opcode() != nvme_model::write)
            return;
        std::string bytes, awaited;
        for (auto piece : job.data)
            bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
        for (u64 block = job.first_block; block < job.first_block + job.blocks; ++block) {
            const Guest& guest = guests.at((block - first_usable) / guest_blocks);
            awaited += stamp(block, guest.writing[block - guest.base]);
        }
        REQUIRE((bytes == awaited));
    }

    void wake_client(u32 disk) override {
        count_down(blksvc_calls_to_live);
        guests[disk].is_signalled = true;
    }

    void wake_driver(u32) override {
        count_down(blksvc_calls_to_live);
        is_signalled = true;
    }

    /// As root does, starts it only when the driver has settled its last life.
    bool run_blksvc() {
        if (!service) {
            if (control.link.settled_life != control.link.client_life)
                return false;
            block_start->service = {second, block_start->service.life + 1, 0};
            block_start->client_life = ++control.link.client_life;
            service = std::make_unique<blksvc::Service>(
                blksvc::Context{*block_start, *block_control, disk_channels.data(), channel.get(),
                                *this},
                controllers, time);
            is_signalled = is_blksvc_signalled = true;
        }
        if (!(std::exchange(is_blksvc_signalled, false) | std::exchange(client_signals, 0)) &&
            time < blksvc_wakes_at)
            return false;
        try {
            blksvc_wakes_at = service->serve(time);
            count_down(blksvc_calls_to_live);
        } catch (Killed) {
            service.reset();
            blksvc_wakes_at = never;
            ++blksvc_kills;
            ++control.link.client_life;
            is_signalled = true;
        }
        return true;
    }

    bool run_guest(Guest& guest) {
        if (!std::exchange(guest.is_signalled, false))
            return false;
        guest.client.poll(guest);
        while (has_load && guest.client.unanswered() < 24 && guest.client.is_connected()) {
            // Mostly on from the last request, so that blksvc has something to merge.
            u64 choice = random() % 32, count = 1 + random() % (choice % 8 ? 4 : 40);
            if (choice == 0 ? guest.submit(Operation::flush)
                            : guest.submit(choice < 8 ? Operation::read : Operation::write,
                                           guest.cursor, count)) {
                guest.cursor += count;
                continue;
            }
            guest.cursor = random() % guest_blocks;
            if (guest.client.unanswered() != 0)
                break;
        }
        is_blksvc_signalled |= guest.client.publish();
        guest.is_signalled = !guest.client.may_sleep();
        return true;
    }

    bool run_part(u64 part) {
        switch (part % 8) {
        case 0: return run_driver();
        case 1: return run_blksvc();
        case 2:
        case 3: return run_guest(guests[part % 2]);
        default: return device.step();
        }
    }

    void run_until(auto is_done) {
        for (u64 limit = time + 600 * second; !is_done();) {
            u64 first = random(), tried = 0;
            while (tried < 8 && !run_part(first + tried))
                ++tried;
            if (tried == 8)
                pass_time(blksvc_wakes_at);
            if (time > limit)
                FAIL("nothing happens\n", logged);
        }
    }

    void run_until_idle() {
        for (Guest& guest : guests)
            guest.is_signalled = true;
        run_until([&] {
            return std::ranges::all_of(guests, [](Guest& guest) {
                return guest.client.is_connected() && guest.client.unanswered() == 0;
            });
        });
    }

    void run_with_kills(u32 count) {
        has_load = true;
        run_until([&] {
            can_reset = random() % 2;
            if (calls_to_live == 0)
                calls_to_live = 1 + random() % 400;
            if (blksvc_calls_to_live == 0)
                blksvc_calls_to_live = 1 + random() % 120;
            return std::min(kills, blksvc_kills) >= count;
        });
    }

    std::string on_disk(u64 block) const { return device.peek(1, block * block_size, block_size); }

    std::mt19937 random;
    std::unique_ptr<BlockStart> block_start = std::make_unique<BlockStart>();
    std::unique_ptr<BlockControl> block_control = std::make_unique<BlockControl>();
    std::vector<block::Channel> disk_channels = std::vector<block::Channel>(guest_count);
    std::vector<u8> scratch = std::vector<u8>(BlockStart::scratch_size);
    std::deque<Guest> guests;
    std::vector<blksvc::Controllers::value_type> controllers{1};
    std::unique_ptr<blksvc::Service> service;

    bool has_load = false, is_blksvc_signalled = false;
    u64 blksvc_wakes_at = never, blksvc_calls_to_live = 0;
    u32 blksvc_kills = 0;
    u64 bad_block = never;
    block::Epoch epoch{};  ///< In which the latest command arrived.
    u64 first_of_epoch = 0;
};

Limits limits_for(u32 seed) {
    return {.queue_entries = seed % 3 ? 1024u : 5u,
            .transfer_order = u8(seed % 2 ? 5 : 1),
            .has_messages = seed % 4 != 3,
            .start_time = 100,
            .stop_time = 50};
}

TEST_CASE("killing the driver and blksvc under load gives no error and no wrong byte") {
    for (u32 seed = 0; seed < 4; ++seed) {
        CAPTURE(seed);
        Stack stack(limits_for(seed), seed);
        stack.run_with_kills(25);
        stack.has_load = false;
        stack.run_until_idle();
        CHECK(stack.faults == 0);
        for (const Guest& guest : stack.guests) {
            CHECK(guest.failures.empty());
            CHECK(guest.answers > 100);
            for (u64 block = 0; block < guest_blocks; ++block)
                REQUIRE((stack.on_disk(guest.base + block) ==
                         stamp(guest.base + block, guest.written[block])));
        }
    }
}

TEST_CASE("what was flushed survives a power cut, also across kills") {
    u64 saved = 0, lost = 0;
    for (u32 seed = 100; seed < 112; ++seed) {
        CAPTURE(seed);
        Stack stack(limits_for(seed), seed);
        stack.run_with_kills(3);
        stack.device.cut_power();
        for (const Guest& guest : stack.guests) {
            for (u64 block = 0; block < guest_blocks; ++block) {
                std::string bytes = stack.on_disk(guest.base + block);
                u32 version;
                std::memcpy(&version, bytes.data(), sizeof(version));
                REQUIRE((bytes == stamp(guest.base + block, version)));
                REQUIRE(version >= guest.flushed[block]);
                saved += guest.flushed[block] != 0;
                lost += version < guest.written[block];
            }
        }
    }
    CHECK(saved > 0);
    CHECK(lost > 0);
}

TEST_CASE("a media error reaches one request, though blksvc has merged it with others") {
    for (Operation operation : {Operation::write, Operation::read}) {
        Stack stack({}, 1);
        stack.run_until_idle();
        stack.bad_block = stack.guests[1].base + 21;
        for (Guest& guest : stack.guests) {
            for (u64 block = 0; block < 64; block += 4)
                REQUIRE(guest.submit(operation, block, 4));
        }
        stack.run_until_idle();
        CHECK(stack.guests[0].failures.empty());
        CHECK((stack.guests[1].failures == std::vector{std::pair{u64{20}, Status::io_error}}));
        CHECK(Rig::has_logged("(error 2)"));  // Merged, and then alone.
    }
}

TEST_CASE("a flush that the controller fails is an error") {
    Stack stack({}, 1);
    stack.run_until_idle();
    stack.device.on_arrival = [](Job& job) { job.status = write_fault; };
    REQUIRE(stack.guests[0].submit(Operation::flush));
    stack.run_until_idle();
    CHECK(stack.guests[0].failures.size() == 1);
}

}  // namespace
}  // namespace cairn::nvme_model
