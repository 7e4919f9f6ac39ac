#include "guest/agent/disk_driver.hpp"

#include "lib/block_check.hpp"
#include <sys/eventfd.h>

namespace cairn::agent {
namespace {

using block::Operation;
using block::Status;

/// Linux's own timeouts, of 30 s and twice that for a flush, come first.
constexpr u64 patience_seconds = 90;

constexpr u64 errors_logged_in_full = 8;

constexpr size_t stack_size = 128 * KiB;

std::span<const block::Segment> segments_of(const block::Request& request) {
    return {request.segments, request.command.segment_count};
}

}  // namespace

DiskDriver::DiskDriver(Environment& environment, DriverControl& control, block::Channel& channel,
                       const ServiceStart& start, const DmaRegion& windows, std::vector<Disk> disks)
    : environment_(environment), control_(control.service), windows_(windows),
      disks_(std::move(disks)), server_(channel, control.link, start) {
    for (const Disk& disk : disks_)
        units_.push_back(disk.unit);
}

DiskDriver::~DiskDriver() {
    for (Worker& worker : workers_) {
        if (!worker.driver)
            break;
        sem_post(&worker.has_work);
        pthread_join(worker.thread, nullptr);
    }
}

Outcome<> DiskDriver::start() {
    has_finished_ = File(TRY(checked(eventfd(0, EFD_NONBLOCK), "make an eventfd")));
    event_ = {.fd = has_finished_, .events = POLLIN};
    finished_.reserve(block::depth);
    collected_.reserve(block::depth);

    // Too little memory shows now, and not under load.
    for (auto& buffer : buffers_)
        for (size_t offset = 0; offset < Disk::max_transfer; offset += page_size)
            buffer[offset] = 0;

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    for (Worker& worker : workers_) {
        auto run = [](void* argument) -> void* {
            auto& self = *static_cast<Worker*>(argument);
            self.driver->work(self);
            return nullptr;
        };
        sem_init(&worker.has_work, false, 0);
        worker.driver = this;
        if (int error = pthread_create(&worker.thread, &attributes, run, &worker)) {
            worker.driver = nullptr;
            log("cannot start a thread: {}; give the driver more memory", strerror(error));
            return Ending::refused;
        }
    }

    for (const Disk& disk : disks_)
        log("{} has {} MiB in blocks of {} bytes", disk.name, disk.unit.size / MiB,
            disk.unit.block_size);
    log("ready with {} disk(s)", disks_.size());
    return {};
}

// The threads.

void DiskDriver::work(Worker& worker) {
    auto tag = u32(&worker - workers_);
    for (;;) {
        while (sem_wait(&worker.has_work) != 0) {
        }
        const Disk* disk = std::exchange(worker.disk, nullptr);
        if (!disk)
            return;

        const block::Command& command = worker.request.command;
        if (command.operation == Operation::write)
            copy(worker.request, buffers_[tag]);
        worker.status = disk->execute(command, buffers_[tag]);
        if (command.operation == Operation::read && worker.status == Status::ok)
            copy(worker.request, buffers_[tag]);

        std::unique_lock lock(finished_lock_);
        bool is_first = finished_.empty();
        finished_.push_back(tag);
        lock.unlock();
        if (is_first)
            eventfd_write(has_finished_, 1);
    }
}

/// Between the windows and the buffer, whichever way the request's data goes.
void DiskDriver::copy(const block::Request& request, u8* buffer) const {
    for (auto [address, size] : segments_of(request)) {
        u8* window =
            reinterpret_cast<u8*>(windows_.cpu.address) + (address - windows_.device_address);
        if (request.command.operation == Operation::write)
            memcpy(buffer, window, size);
        else
            memcpy(window, buffer, size);
        buffer += size;
    }
}

// The loop.

Outcome<u64> DiskDriver::serve() {
    u64 now = environment_.now();
    if (TRY(collect()) || server_.in_flight() == 0)
        last_progress_ = now;
    if (now - last_progress_ > patience_seconds * clock_hz) [[unlikely]] {
        log("no request has ended for {} s; the controller needs a reset", patience_seconds);
        return Ending::failed;
    }

    bool has_settled = server_.in_flight() == 0 && server_.is_changing() && server_.settle(units_);
    bool shuts_down = control_.shuts_down;
    if (!shuts_down)
        take_requests();
    if (server_.publish() || has_settled)
        environment_.signal_client();

    if (shuts_down && server_.in_flight() == 0) [[unlikely]]
        return shut_down();
    return shuts_down || server_.may_sleep() ? never : now;
}

void DiskDriver::take_requests() {
    block::Request request;
    for (u32 count = 0; count < block::depth; ++count) {
        auto tag = server_.take(request);
        if (!tag)
            break;
        if (auto refusal = check(request)) {
            server_.complete(*tag, *refusal);
            continue;
        }
        Worker& worker = workers_[*tag];
        worker.request = request;
        worker.disk = &disks_[request.command.unit];
        sem_post(&worker.has_work);
    }
}

std::optional<Status> DiskDriver::check(const block::Request& request) const {
    const block::Command& command = request.command;
    if (command.unit >= units_.size())
        return Status::invalid;
    if (command.operation == Operation::flush)
        return std::nullopt;
    if (auto range = block::check_range(command, units_[command.unit]); !range)
        return range.error().status;
    if (!block::has_data(command.operation))
        return std::nullopt;

    u64 total = 0;
    for (auto [address, size] : segments_of(request)) {
        if (!fits(address - windows_.device_address, size, windows_.cpu.size))
            return Status::invalid;
        total += size;
    }
    return total == command.size ? std::nullopt : std::optional(Status::invalid);
}

/// Returns whether any request had ended.
Outcome<bool> DiskDriver::collect() {
    if (eventfd_t count; !event_.revents || eventfd_read(has_finished_, &count) != 0)
        return false;
    collected_.clear();
    {
        std::scoped_lock lock(finished_lock_);
        std::swap(finished_, collected_);
    }
    for (u32 tag : collected_) {
        if (workers_[tag].status == Status::io_error) [[unlikely]]
            TRY(report_error(workers_[tag].request.command));
        server_.complete(tag, workers_[tag].status);
    }
    return !collected_.empty();
}

[[gnu::cold]] Outcome<> DiskDriver::report_error(const block::Command& command) {
    const Disk& disk = disks_[command.unit];
    if (disk.is_lost()) {
        log("Linux has given up on {}; the controller needs a reset", disk.name);
        return Ending::failed;
    }
    ++errors_;
    if (errors_ <= errors_logged_in_full || std::has_single_bit(errors_))
        log("a request for {} bytes at {} of {} failed (error {})", command.size, command.offset,
            disk.name, errors_);
    return {};
}

[[gnu::cold]] Ending DiskDriver::shut_down() {
    Ending ending = Ending::powered_off;
    for (const Disk& disk : disks_)
        if (!checked(fdatasync(disk.file), "flush", disk.name))
            ending = Ending::failed;
    return ending;
}

}  // namespace cairn::agent
