// An NVMe controller for host tests. It shares no definitions with the driver, so that a wrong
// offset in one shows in the other. Time counts microseconds.
#pragma once

#include <array>
#include <cairn/types.hpp>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace cairn::nvme_model {

/// Thrown at whatever the specification forbids a host to do, or leaves undefined.
struct Violation : std::logic_error {
    using std::logic_error::logic_error;
};

struct Namespace {
    u32 id = 1;
    u64 blocks = 8192;
    u8 block_order = 9;
    u16 metadata_size = 0;
    bool is_read_only = false;
    u8 format = 0;  ///< Its index among the formats.
};

struct Limits {
    u32 version = 0x1'0400;
    u32 queue_entries = 1024;
    u8 stride_order = 0, min_page_order = 0, transfer_order = 5;
    u8 ready_half_seconds = 4;
    u16 long_ready_half_seconds = 0;  ///< CRTO, if it is not zero.
    bool has_nvm_commands = true, has_cache = true, has_write_zeroes = true, has_discard = true;
    bool has_messages = true;
    u8 write_zeroes_order = 0;  ///< This and the next need version 2.0.
    u32 discard_blocks = 0;
    u32 stated_shutdown_time = 0;
    u64 start_time = 3000, stop_time = 1000, shutdown_time = 2000;
    u64 bar_size = 16 * KiB;
    std::vector<Namespace> namespaces = std::vector<Namespace>(1);

    // Faults of real drives.
    u64 rest_time = 0;  ///< After it is disabled.
    bool understates_queues = false, lacks_list = false, heeds_priority = false;
};

inline constexpr u8 flush = 0, write = 1, read = 2, write_zeroes = 8, discard = 9;
inline constexpr u16 write_fault = 0x280, read_error = 0x281, not_ready = 0x82,
                     do_not_retry = 0x4000;

/// A command that the host has rung the doorbell for.
struct Job {
    std::array<u32, 16> words;
    u16 queue;
    u64 first_block = 0, blocks = 0;
    std::vector<std::span<u8>> data;

    /// What `Model::on_arrival` may set.
    u16 status = 0;  ///< If set, the command fails so and does nothing.
    bool is_held = false, resists_abort = false;
    u64 note = 0;  ///< For the test itself.

    bool has_run = false;
    size_t flush_reach = 0;

    u8 opcode() const { return u8(words[0]); }
    u16 id() const { return u16(words[0] >> 16); }
    u64 wide(size_t index) const { return u64{words[index + 1]} << 32 | words[index]; }
};

/// Commands run and complete one `step` at a time, in a seeded random order, and go on running
/// until a reset has finished. A flush saves only the writes that had completed when it arrived.
class Model {
public:
    static constexpr unsigned bar = 0;

    Model(Limits given, const u64& clock, u32 seed);

    /// Lets the controller reach this memory.
    void map(u64 address, std::span<u8> memory) { memory_[address] = memory; }

    u32 read_register(u32 offset);
    void write_register(u32 offset, u32 value);

    /// Runs or completes one command. Returns false if there is nothing to do.
    bool step();

    void reset_function();
    void cut_power();

    /// Also for completions that no command asked for.
    void post(u16 queue, u16 id, u16 status, std::optional<u32> head_and_queue = {});

    /// A namespace's contents, as a read would give them, and without a command.
    std::string peek(u32 id, u64 offset, u64 size) const;
    void poke(u32 id, u64 offset, std::string_view whole_blocks);

    bool is_ready();
    bool is_shut_down();

    Limits limits;
    std::deque<Job> jobs;
    std::function<void(Job&)> on_arrival, on_run, on_completion;
    bool is_removed = false, is_fatal = false;
    bool interrupts = false;  ///< Set with each message; the test clears it.
    u64 io_doorbells = 0, io_commands = 0, aborts = 0;

private:
    struct Ring {
        std::span<u8> memory;
        u32 entries = 0, head = 0, tail = 0;
        bool phase = true, interrupts = false;
    };

    using Place = std::pair<u32, u64>;  ///< Namespace and block.

    void configure(u32 value);
    void follow_clock();
    void drop_queues();
    void ring(u32 offset, u32 value);
    void accept(u16 queue, std::span<u8> entry);
    void complete(size_t index);

    std::span<u8> reach(u64 address, u64 size) const;
    std::vector<std::span<u8>> follow_prps(const Job& job, u64 size) const;
    Ring make_ring(u64 address, u32 entries, u32 entry_size) const;
    const Namespace* find(u32 id) const;

    u16 run_admin(Job& job);
    u16 identify(const Job& job) const;
    void decode_io(Job& job) const;
    void run_io(const Job& job);
    void save_cache(size_t reach, std::optional<u32> id);

    const u64& clock_;
    std::mt19937 random_;
    std::map<u64, std::span<u8>> memory_;

    u32 configuration_ = 0, admin_registers_[5] = {};
    bool is_ready_ = false, is_shut_down_ = false, is_pin_masked_ = false, has_allotted_ = false;
    u64 configured_at_ = 0, rests_until_ = 0;
    std::map<u16, Ring> submissions_, completions_;

    std::map<Place, std::string> contents_, medium_;
    std::map<size_t, std::pair<Place, std::string>> cache_;  ///< In the order of completion.
    size_t cached_ = 0;
};

/// Throws a Violation unless the rule holds.
inline void demand(bool holds, const char* rule) {
    if (!holds)
        throw Violation(std::string("the host broke a rule of NVMe: ") + rule);
}

}  // namespace cairn::nvme_model
