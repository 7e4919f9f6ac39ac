// An AHCI controller and its disks for host tests. It shares no definitions with the driver, so
// that a wrong offset in one shows in the other. Time counts microseconds.
#pragma once

#include <cairn/types.hpp>
#include <functional>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace cairn::sata_model {

inline constexpr u64 forever = u64{1} << 60;

inline constexpr u32 disk = 0x101, optical_drive = 0xeb14'0101, nothing = 0;

/// What is plugged into a port.
struct Device {
    u32 signature = disk;
    std::string serial = "S1";
    u64 sectors = 16384;
    u32 sector_size = 512, queue_depth = 32;  ///< A depth of 0 is no queue.
    bool has_lba48 = true, has_trim = true, is_locked = false;
    bool is_asleep = false, needs_dma_mode = false;
    u64 ready_time = 3000;  ///< After a reset.
};

struct Limits {
    std::vector<Device> devices = std::vector<Device>(1);
    u32 ports = 0;  ///< The register, unless it is 0: then there is a port for each device.
    u32 slots = 32;
    bool has_queueing = true, has_wide_addresses = true, staggers = false, has_messages = true;
    u64 handoff_time = 0;  ///< If set, the firmware owns the controller and takes this long.
    u64 reset_time = 1000, stop_time = 100, bar_size = 2 * KiB;
};

enum class Kind : u8 { read, write, flush, trim, other };

/// What `Model::on_arrival` can make of a command.
enum class Fate : u8 { success, media_error, crc_error, held };

struct Job {
    u32 port, slot;
    Kind kind = Kind::other;
    u8 command;
    u16 features;
    bool is_queued = false;
    u64 first = 0, count = 0;
    std::vector<std::span<u8>> data;
    Fate fate = Fate::success;
};

struct Port {
    Device device;
    std::map<u64, std::string> medium, cache;  ///< By sector.
    std::vector<Job> jobs;
    u64 opened_at = 0;  ///< When it was told to spin up.
    u32 resets = 0, speed = 3;
    bool is_parked = false;

    u32 addresses[4] = {}, events = 0, enabled_events = 0, command = 0, task_file = 0x7f,
        signature = ~0U, link_control = 0, link_errors = 0, active = 0, issued = 0;
    u64 stops_at = 0, reset_since = 0, links_at = forever, ready_at = forever;
    u32 stale_tags = 0;  ///< As in QEMU: cut off by a reset, they finish with the next queued one.
    bool is_linked = false;
    bool is_halted = false;    ///< After an error, until the port is stopped.
    bool needs_reset = false;  ///< The disk has failed a queued command.
};

/// Commands run one `step` at a time, in a seeded random order, and go on running until the port
/// has stopped. Whatever the specifications forbid a host to do throws.
class Model {
public:
    static constexpr unsigned bar = 5;

    Model(Limits given, const u64& clock, u32 seed);

    /// Lets the controller reach this memory.
    void map(u64 address, std::span<u8> memory) { memory_[address] = memory; }

    u32 read_register(u32 offset);
    void write_register(u32 offset, u32 value);

    /// Runs one command. Returns false if there is nothing to do.
    bool step();

    void reset_function();

    /// Pulls the port's cable, and plugs this in.
    void replace(u32 port, const Device& device);

    /// A disk's contents, as a read would give them.
    std::string peek(u32 port, u64 offset, u64 size) const;

    Limits limits;
    std::vector<Port> ports;
    std::function<void(Job&)> on_arrival;
    std::function<void(std::span<u16>)> on_identify;
    bool is_removed = false;
    bool interrupts = false;  ///< Set with each message; the test clears it.
    size_t most_jobs = 0;     ///< On one port at once.

private:
    void reset_controller();
    void follow_clock(Port& port) const;
    void write_port(u32 number, u32 offset, u32 value);
    void write_command(Port& port, u32 value) const;
    void write_link_control(Port& port, u32 value) const;
    void raise(Port& port, u32 events);

    std::span<u8> reach(u64 address, u64 size) const;
    void accept(u32 number, u32 slot);
    void run(Port& port, const Job& job) const;
    std::string identify(const Device& device) const;

    const u64& clock_;
    std::mt19937 random_;
    std::map<u64, std::span<u8>> memory_;
    u32 control_ = 0, implemented_ = 0, pending_ = 0;
    u64 resets_until_ = 0, handed_over_at_ = 0;
};

}  // namespace cairn::sata_model
