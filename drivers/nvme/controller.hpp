// A controller's registers and admin queue: bringing it up, watching it and shutting it down.
#pragma once

#include "drivers/nvme/namespaces.hpp"
#include "drivers/nvme/queue.hpp"
#include "drivers/nvme/quirks.hpp"

namespace cairn::nvme {

/// Everything of the driver's that the controller reaches.
struct DmaMemory {
    Queue::Memory admin, io;
    alignas(page_size) u8 identity[page_size];
    alignas(page_size) u32 namespace_list[page_size / sizeof(u32)];
    CommandPage pages[block::depth];  ///< By tag.
};

static_assert(sizeof(DmaMemory) <= DriverStart::dma_size);

/// One thread serves the controller, so it asks for one I/O queue and uses vector 0 for all. It has
/// one admin command under way at most, which is within every controller's limit on aborts.
class Controller {
public:
    Controller(Platform& platform, const DriverStart& start);

    /// Stops whatever the controller was doing, and makes `io` and `namespaces` ready.
    Outcome<> bring_up();

    /// Has the controller save its cache. No command may be under way.
    Outcome<> shut_down();

    /// Fails if the controller is gone, has given up or has been reset.
    Outcome<> check_health();

    /// Asks the controller to abort a command of `io`. The admin queue must be idle.
    void abort(u16 id);

    bool is_admin_busy() const { return admin_deadline_ != never; }

    /// While the admin queue is busy: its command's completion, once that is there.
    Outcome<std::optional<Completion>> poll_admin();

    Queue& io() { return io_; }
    const Queue& io() const { return io_; }
    const Namespaces& namespaces() const { return namespaces_; }
    CommandPage& page(u32 tag) { return memory_.pages[tag]; }
    bool has_interrupt() const { return start_.vectors != 0; }

    u64 device_address(const void* part_of_memory) const {
        return reinterpret_cast<u64>(part_of_memory) + device_offset_;
    }

    u64 ticks(u64 microseconds) const { return microseconds * ticks_per_millisecond_ / 1000; }
    u64 microseconds(u64 duration) const { return duration * 1000 / ticks_per_millisecond_; }
    u64 command_timeout() const { return command_timeout_; }

    /// How long to sleep before looking again for something that has taken `waited` so far.
    u64 pause_after(u64 waited) const;

private:
    Outcome<> read_capabilities();
    Outcome<> disable();
    Outcome<> enable();
    Outcome<> identify_controller();
    Outcome<> create_io_queue();
    Outcome<> find_namespaces();

    Outcome<u32> read_status();
    Outcome<bool> await(u64 timeout, auto is_done);
    Outcome<> await_status(u32 mask, u32 value, u64 timeout, const char* action);

    void submit_admin(Command command);
    Outcome<Completion> run(const Command& command);
    Outcome<> require(const Command& command, const char* action);
    Command identify(Identify subject, u32 namespace_id, const void* page) const;

    template <typename Identity>
    Identity identity() const;

    Platform& platform_;
    const DriverStart& start_;
    DmaMemory& memory_;
    const u64 device_offset_, ticks_per_millisecond_;
    const Quirks quirks_;
    Queue admin_, io_;
    Namespaces namespaces_;

    Capabilities capabilities_{};
    u32 version_ = 0, last_namespace_ = 0, queue_entries_ = 0;
    u64 ready_timeout_ = 0, command_timeout_ = 0, shutdown_timeout_ = 0;
    u64 admin_deadline_ = never;
    u16 admin_id_ = 0;
    u64 waited_ = 0;
};

}  // namespace cairn::nvme
