// Blksvc between fake drivers and fake VMMs, with the test in root's place. The fuzzer uses it too.
#pragma once

#include "lib/log.hpp"
#include "services/blksvc/service.hpp"
#include "test/host/blksvc/gpt_image.hpp"
#include <deque>
#include <functional>
#include <memory>

namespace cairn::test {

using block::Operation;
using block::Status;
using Buffer = std::vector<u8>;

/// Ends the program, because blksvc has broken a rule of the protocol.
void expect(bool holds, const char* rule);

class Rig;

/// Holds each command until it is told to carry it out, and checks it against the driver's rules.
struct FakeDriver {
    struct Pending : block::Request {
        u32 tag;
    };

    FakeDriver(Rig& owner, u32 controller) : rig(owner), number(controller) {}

    Rig& rig;
    u32 number;
    Link link{};
    ServiceStart start{};
    std::optional<block::Server> server;

    std::vector<block::Unit> units;
    std::deque<Buffer> media;
    std::deque<Pending> pending;
    std::vector<block::Command> seen;
    bool is_stalled = false, is_signalled = false;
    std::function<bool(const block::Command&)> fails;

    GptImage add_unit(u64 size, u32 block_size = 512);
    GptImage image(u32 unit = 0) { return {media[unit], units[unit].block_size}; }

    void stop();
    void restart(bool has_faulted = false);
    void step();
    void finish(size_t index = 0);

private:
    void check(const block::Request& request) const;
    void carry_out(const block::Request& request);
};

struct FakeVmm {
    Rig& rig;
    u32 number;
    Buffer window, ram, image;
    std::optional<block::Client> client;

    bool is_signalled = false;
    std::optional<block::Unit> unit;
    std::vector<block::Request> sent;  ///< By tag.
    std::optional<Status> answers[block::depth];
    u64 answer_count = 0;

    BlockStart::Disk& settings() const;
    BlockControl::Disk& control() const;
    block::Channel& channel() const;
    u8 badge() const;
    bool is_settled() const { return control().link.settled_life == control().link.client_life; }

    /// Gives the guest RAM in pieces of these sizes, of which no two are adjacent.
    void make_direct(const std::vector<u64>& sizes);

    void begin_life();
    void end_life();
    void step();

    /// Blksvc sees requests at the rig's next step. Gives the tag.
    u32 send(const block::Request& request);

    /// Sends a request, and runs the rig. Gives the answer, if there is one by then.
    std::optional<Status> ask(const block::Request& request);

    void on_epoch();
    void on_answer(u32 tag, Status status);
    bool on_replay(u32 tag);
};

/// Runs each part only after a signal or at its deadline, so that a lost wake-up shows.
class Rig final : blksvc::Peers {
public:
    static constexpr u64 second = 1'000'000;

    explicit Rig(u32 most_disks = 4);
    ~Rig() { log_sink = nullptr; }

    FakeDriver& add_driver();

    /// With no partition, it is a RAM disk.
    FakeVmm& add_disk(std::string_view guest, std::string_view partition, u64 window_size = MiB,
                      u64 image_size = 0);

    /// Starts everything, and runs.
    void boot();

    /// As root does: the drivers drain first.
    void restart_service();

    void set_gone(const FakeDriver& driver, bool is_gone);
    void signal_if(bool is_awaited, u8 badge) { signals |= u64{is_awaited} << badge; }

    /// One round of all parts. Returns whether any has more to do before time passes.
    bool step();
    void run();
    void run_until(u64 time);

    /// The memory at a device's address.
    std::span<u8> reach(const block::Segment& segment);

    size_t count_logged(std::string_view text) const;

    std::unique_ptr<BlockStart> start = std::make_unique<BlockStart>();
    std::unique_ptr<BlockControl> control = std::make_unique<BlockControl>();
    std::vector<block::Channel> disk_channels, controller_channels;
    std::deque<FakeDriver> drivers;
    std::deque<FakeVmm> disks;
    std::vector<std::string> lines;
    u64 now = second, deadline = never;
    u64 signals = 0;
    u32 client_signals = 0, driver_signals = 0;

private:
    friend FakeVmm;

    struct Mapping {
        u64 address;
        std::span<u8> bytes;
    };

    void wake_client(u32 disk) override;
    void wake_driver(u32 controller) override;
    u64 map(std::span<u8> bytes);

    Buffer scratch_;
    std::vector<Mapping> mappings_;
    std::vector<blksvc::Controllers::value_type> controllers_{2};
    std::unique_ptr<blksvc::Service> service_;
};

block::Request request(Operation operation, u64 offset, u64 size);
block::Request transfer(Operation operation, u64 offset, const std::vector<block::Segment>& parts);

inline block::Request reading(u64 offset, u64 size, u64 address = 0) {
    return transfer(Operation::read, offset, {{address, size}});
}

inline block::Request writing(u64 offset, u64 size, u64 address = 0) {
    return transfer(Operation::write, offset, {{address, size}});
}

void fill_with_noise(std::span<u8> bytes, u64 seed);

}  // namespace cairn::test
