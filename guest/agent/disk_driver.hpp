// Serves a block channel from Linux's disks.
#pragma once

#include "guest/agent/disk.hpp"
#include "lib/block_server.hpp"
#include <mutex>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

namespace cairn::agent {

/// Each tag has a thread that waits for its request, so the loop never does. Linux's asynchronous
/// calls cannot discard, and block when the device's queue is full.
///
/// Linux retries and resets on its own. If it gives up on a disk, or no request ends for a long
/// time, the driver ends as failed: root resets the device, and the client replays its requests.
class DiskDriver {
public:
    /// The `windows` are mapped.
    DiskDriver(Environment& environment, DriverControl& control, block::Channel& channel,
               const ServiceStart& start, const DmaRegion& windows, std::vector<Disk> disks);

    /// Waits for the requests that are under way.
    ~DiskDriver();

    Outcome<> start();
    Outcome<u64> serve();
    std::span<pollfd> events() { return {&event_, 1}; }

private:
    /// The loop leaves it alone from posting `has_work` until it finds it among the `finished_`.
    struct Worker {
        DiskDriver* driver = nullptr;
        pthread_t thread;
        sem_t has_work;
        const Disk* disk = nullptr;  ///< The thread takes it, and ends if it finds none.
        block::Request request;
        block::Status status;
    };

    void work(Worker& worker);
    void copy(const block::Request& request, u8* buffer) const;

    void take_requests();
    std::optional<block::Status> check(const block::Request& request) const;
    Outcome<bool> collect();
    Outcome<> report_error(const block::Command& command);
    Ending shut_down();

    Environment& environment_;
    const ServiceControl& control_;
    const DmaRegion windows_;
    const std::vector<Disk> disks_;
    std::vector<block::Unit> units_;
    block::Server server_;
    u64 last_progress_ = 0, errors_ = 0;

    std::mutex finished_lock_;
    std::vector<u32> finished_, collected_;  ///< Tags.
    File has_finished_;                      ///< Readable while there are any.
    pollfd event_{};

    Worker workers_[block::depth];

    /// O_DIRECT takes only memory that Linux manages, and the device reaches no other.
    alignas(page_size) u8 buffers_[block::depth][Disk::max_transfer];
};

}  // namespace cairn::agent
