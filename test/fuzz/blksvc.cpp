// A hostile VMM with a partition and a RAM disk, among restarts and media errors. The fake driver
// checks each command; nothing outside the partition may change, and a neighbour is always served.
#include "test/fuzz/fuzz.hpp"
#include "test/host/blksvc/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace test;

constexpr u64 window_size = 32 * KiB, own_base = 16 * KiB, own_size = 256 * KiB;
constexpr u64 own_end = own_base + own_size;

class Game : Choices {
public:
    explicit Game(Bytes input) : Choices(input) {
        u64 blocks = 4096 / block_size_;
        driver_.add_unit(own_end + 16 * KiB, block_size_)
            .format({{u"own", own_base / block_size_, own_end / block_size_ - 1},
                     {u"other", own_end / block_size_, own_end / block_size_ + blocks - 1}},
                    4);
        driver_.units[0].max_transfer = u64{4096} << below(8);
        driver_.units[0].max_write_zeroes = 64 * KiB;
        hostile_.make_direct({8 * KiB, 4 * KiB, 20 * KiB});
        hostile_.settings().iops = below(2) * 1000;
        rig_.boot();
    }

    void play() {
        Buffer before = driver_.media[0], others_window = other_.window;
        driver_.is_stalled = true;
        driver_.fails = [&](const block::Command& command) {
            return command.offset >= own_base && command.offset < own_end && below(4) == 3;
        };
        for (int step = 0; step < 60 && !is_over(); ++step)
            act(below(4) == 3 ? in_ram_ : hostile_);

        driver_.is_stalled = false;
        rig_.run();
        require(other_.window == others_window, "no other guest's memory changes");
        require(other_.ask(reading(0, 4096)) == Status::ok, "the neighbour is served");
        for (FakeVmm* disk : {&hostile_, &in_ram_})
            disk->end_life();
        rig_.run();
        require(hostile_.is_settled() && in_ram_.is_settled(), "a life that has ended settles");
        std::memcpy(&before[own_base], &driver_.media[0][own_base], own_size);
        require(before == driver_.media[0], "nothing outside the partition changes");
    }

private:
    /// Mostly a value that is allowed, or just too large.
    u64 multiple(u64 step, u64 limit) {
        return below(64) == 63 ? any() : below(limit / step + 1) * step;
    }

    block::Request make_request() {
        std::vector<block::Segment> parts(below(16) == 15 ? block::max_segments : 1 + below(3));
        bool is_long = parts.size() == block::max_segments;
        for (block::Segment& part : parts) {
            if (is_long && &part != &parts.back())
                part = {0, 4096};
            else
                part = {multiple(below(4) ? 4096 : 4, window_size) + below(2) * block::direct_base,
                        multiple(below(4) ? 4096 : 512, 8192)};
        }
        u64 offset = below(2) ? next_offset_ : multiple(block_size_, is_long ? 8192 : own_size);
        block::Request made = transfer(Operation(below(4) ? below(2) : below(6)), offset, parts);
        if (below(16) == 15)
            made.command.size = multiple(512, own_size);
        next_offset_ = offset + made.command.size;
        return made;
    }

    void act(FakeVmm& disk) {
        switch (below(12)) {
        case 0: rig_.run_until(rig_.now + 1000); break;
        case 1: rig_.step(); break;
        case 2:
            if (!driver_.pending.empty())
                driver_.finish(below(driver_.pending.size()));
            break;
        case 3: driver_.restart(below(2)); break;
        case 4: disk.channel().requests[below(8)] = make_request(); break;
        case 5: upset(disk); break;
        default:
            if (disk.unit)
                disk.send(make_request());
        }
    }

    void upset(FakeVmm& disk) {
        switch (below(4)) {
        case 0: disk.channel().submissions.produced.index += u32(multiple(1, 300)); break;
        case 1: rig_.restart_service(); break;
        case 2:
            driver_.units[0].max_transfer = u64{4096} << below(8);
            driver_.restart();
            break;
        default:
            disk.end_life();
            driver_.is_stalled = false;
            rig_.run();
            require(disk.is_settled(), "a life that has ended settles");
            driver_.is_stalled = true;
            disk.begin_life();
        }
    }

    u32 block_size_ = below(2) ? 4096 : 512;
    u64 next_offset_ = 0;
    Rig rig_{3};
    FakeDriver& driver_ = rig_.add_driver();
    FakeVmm& hostile_ = rig_.add_disk("hostile", "own", window_size);
    FakeVmm& in_ram_ = rig_.add_disk("hostile", "", window_size, own_size);
    FakeVmm& other_ = rig_.add_disk("other", "other", 4096);
};

const Target target("blksvc", play<Game>, noise<64, 800>);

}  // namespace
}  // namespace cairn::fuzz
