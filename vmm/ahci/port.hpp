// A port of the AHCI controller, and the SATA disk on it. Sections are those of AHCI 1.3.1.
#pragma once

#include "vmm/ahci/identity.hpp"
#include "vmm/ahci/regions.hpp"
#include "vmm/disk/runner.hpp"

namespace cairn::vmm::ahci {

class Controller;

inline constexpr u32 link_generation = 3;  ///< 6 Gbit/s.

/// The command in a slot. It takes a job for each batch of regions, or for each range of a TRIM.
struct Command : DiskJob {
    enum class Protocol : u8 { plain, pio_in, queued };

    ata::CommandFis fis;  ///< The answer has its address and its count.
    Protocol protocol;
    bool must_be_stable;
    u32 data_size, data_left;  ///< What is left has not been given to a job.
    Regions data;
};

/// Commands begin in the order in which they were issued. Queued ones run together, and any other
/// runs alone. After a failure none begins, and the guest hears of it when those under way have
/// ended, so that it can stop the port without a wait.
class Port final : public JobRunner<Port, Command, max_slots> {
public:
    Port(Controller& controller, unsigned number, GuestMemory& memory, const GuestDisk& grant,
         unsigned disk_number);

    u32 read(u32 offset) const;
    void write(u32 offset, u32 value);

    /// As part of the controller's reset.
    void reset();

    /// Due when the controller may fetch commands, or reach RAM, and could not before, or the
    /// reverse.
    void follow_controller();

    /// Whether commands that were dropped can still reach the guest's RAM.
    bool is_stopping() const { return grant_.is_direct && has_strays(); }

private:
    friend JobRunner;

    static constexpr u8 ready = ata::Status::ready | ata::Status::seek_complete;

    /// What a failed command leaves behind.
    struct Failure {
        u8 slot, error;  ///< There is none while `error` is 0.
    };

    /// What stopping the port clears. A mask has a bit for each slot.
    struct Engine {
        u32 issued = 0, active = 0;  ///< As the guest sees them.
        u32 running = 0;             ///< Begun, and not ended.
        u32 due = 0;                 ///< Running, with a job for next_job().
        u32 finished = 0;            ///< Queued, and ended well since show_results().
        u8 line[max_slots] = {};     ///< A ring of those that are issued, and not begun.
        u8 first = 0, count = 0;
        u8 current = 0;  ///< The last that was begun.
        Failure failure{};
        bool is_exclusive = false;  ///< The one that runs is not queued.
        bool is_halted = false;     ///< The guest has been told of an error.
    };

    /// What the controller's reset clears.
    struct Registers {
        u32 events = 0, enabled_events = 0;
        u32 command = 0;  ///< `start` and `receive`.
        u32 link_control = 0;
        u8 status = ready, error = 0;
        bool owes_signature = true;  ///< The disk has been reset, and has not said so.
    };

    struct State {
        u32 command_list[2] = {}, received_fises[2] = {};
        Registers registers;
        Engine engine;
        Settings settings;
        QueueError queue_error;
    };
    static_assert(std::is_trivially_copyable_v<State>);

    // The port, in port.cpp.
    u32 read_command() const;
    u32 read_task_file() const;
    void write_command(u32 value);
    void write_link_control(u32 value);
    bool is_started() const { return state_.registers.command & PortCommand::start; }
    bool has_link() const { return !(state_.registers.link_control & LinkControl::detection); }
    void issue(u32 slots);
    void stop();
    GuestPhysical header_of(u8 slot) const;
    u8 next_job();
    bool fetch();
    void control(u8 slot, const ata::CommandFis& fis);
    void conclude(u8 slot);
    void settle(u8 slot, bool has_job);
    void finish_alone(u8 slot);
    void show_results();
    void report_failure();
    void send_signature();
    void raise(u32 events);
    template <typename Fis>
    void receive(u64 offset, const Fis& fis);

    // The disk, in commands.cpp. Each returns whether the command has a job. If not, it has ended,
    // with its status.
    bool execute(Command& command);
    bool begin_transfer(Command& command, unsigned traits);
    bool begin_trim(Command& command);
    bool proceed(Command& command);
    bool next_batch(Command& command);
    bool next_range(Command& command);
    bool set_features(Command& command);
    bool read_log(Command& command);
    bool identify(Command& command);
    template <typename Block>
    bool answer(Command& command, const Block& block);
    bool reject(Command& command, std::string_view reason);

    bool load_whole(Command& command, u32 size);

    Controller& controller_;
    const unsigned number_;
    State state_;
};

}  // namespace cairn::vmm::ahci
