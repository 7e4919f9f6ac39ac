#include "vmm/virtio/disk.hpp"

namespace cairn::vmm::virtio {

using block::Status;

namespace {

bool has_status_byte(const GuestMemory& memory, const Chain& chain) {
    return chain.writable != 0 &&
           (chain.is_in_ram || memory.contains(chain.last().address, chain.last().size));
}

}  // namespace

Disk::Disk(GuestMemory& memory, const GuestDisk& grant, unsigned number, u64 tsc_hz)
    : Device(memory, {2, 0x01'80'00, 1, sizeof(disk::Configuration)}, Text<16>("disk{}", number)),
      JobRunner(memory, grant, number), batching_(tsc_hz) {
    for (u32 index = 0; index < disk::serial_size && grant.serial[index]; ++index)
        serial_[index] = grant.serial[index];
    abandon();
}

Disk::Presence Disk::connect() {
    Presence presence = Drive::connect();
    if (presence != Presence::present)
        return presence;
    using namespace disk::feature;
    offer(size_max | segment_max | block_size | flush);
    if (is_read_only())
        offer(read_only);
    else
        offer((unit_.max_discard ? discard : 0) | (unit_.max_write_zeroes ? write_zeroes : 0));
    return presence;
}

/// A request within these limits has no more segments than a part can carry, and none that is
/// larger than a part. It takes several parts only for its total size.
u64 Disk::read_device_configuration(u32 offset, unsigned size) {
    u64 largest_segment = unit_.max_transfer;
    if (!grant_.is_direct)
        largest_segment = std::min(largest_segment, largest_copy());
    disk::Configuration configuration{
        .sectors = unit_.size / sector_size,
        .size_max = u32(std::max(largest_segment, page_size)),
        .segment_max = block::max_segments,
        .block_size = unit_.block_size,
        .queue_count = 1,
        .max_discard_sectors = u32(unit_.max_discard / sector_size),
        .max_discard_ranges = 1,
        .discard_alignment = u32(unit_.block_size / sector_size),
        .max_write_zeroes_sectors = u32(unit_.max_write_zeroes / sector_size),
        .max_write_zeroes_ranges = 1,
    };
    return pci::read_part(configuration, offset, size);
}

void Disk::serve(unsigned /*queue*/) {
    if (batching_.note_notification(host::now())) [[unlikely]] {
        set_polled(0, true);
        mute(0);
        host::wake(0);
    }
    advance();
    taken_ = 0;
}

void Disk::advance(u64 now) {
    if (now < deadline())
        return;
    // The streak that gave the pace may have held none of the guest's work on answers.
    batching_.note_poll(now, gather() * 3 / 2);
    if (!batching_.is_on())
        resume_notifications();
}

/// Sends what has come without a notification, and returns how much that was.
u32 Disk::gather() {
    advance();
    return std::exchange(taken_, 0);
}

/// A guest with one request at a time seems to send a stream if a fast disk spares it all halts.
[[gnu::noinline]] void Disk::end_stream() {
    u32 count = gather();
    if (batching_.has_gathered_little(count))
        batching_.rest(host::now());
    batching_.note_halt(count);
    resume_notifications();
}

void Disk::resume_notifications() {
    set_polled(0, false);
    advance();
}

void Disk::abandon() {
    batching_.stop();
    drop_jobs();
    unused_.count = 0;
    for (u8 number = disk_job_count; number-- > 0;)
        unused_.push(number);
}

u8 Disk::next_job() {
    for (;;) {
        DiskRequest& job = record(unused_.top());
        if (!take(0, job.data))
            return no_job;
        if (!has_status_byte(memory_, job.data)) [[unlikely]] {
            fail("a request has no byte in RAM for its status");
            return no_job;
        }
        ++taken_;
        u8 number = unused_.pop();
        if (decode(job))
            return number;
        conclude(number);
    }
}

/// The chain has a writable byte for the outcome. Returns whether there is anything to send.
bool Disk::decode(DiskRequest& job) {
    const Chain& chain = job.data;
    job.clear();
    job.filled = 0;
    if (!chain.is_in_ram)
        return refuse(job, "has a buffer outside RAM");
    if (chain.readable < sizeof(disk::Header))
        return refuse(job, "has no header");

    auto header = chain.read<disk::Header>(memory_, job.cursor);
    u32 given = chain.readable - sizeof(header), wanted = chain.writable - 1;
    switch (header.type) {
    case disk::Type::read:
        job.filled = wanted;
        return given == 0 ? aim(job, Operation::read, header.sector, wanted)
                          : refuse(job, "reads into a buffer that is not writable");
    case disk::Type::write:
        job.needs_flush = writes_through();
        return wanted == 0 ? aim(job, Operation::write, header.sector, given)
                           : refuse(job, "writes from a buffer that is not readable");
    case disk::Type::flush: job.make_flush(); return true;
    case disk::Type::serial:
        job.filled = std::min(wanted, disk::serial_size);
        chain.skip(job.cursor, given);
        chain.write(memory_, job.cursor, bytes_of({serial_, job.filled}));
        return false;
    case disk::Type::discard: return decode_range(job, Operation::discard);
    case disk::Type::write_zeroes: return decode_range(job, Operation::write_zeroes);
    default: job.status = Status::unsupported; return false;
    }
}

[[gnu::noinline]] bool Disk::decode_range(DiskRequest& job, Operation operation) {
    if (job.data.readable != sizeof(disk::Header) + sizeof(disk::Range))
        return refuse(job, "does not have exactly one range");
    auto range = job.data.read<disk::Range>(memory_, job.cursor);
    u32 known = operation == Operation::write_zeroes ? disk::Range::may_unmap : 0;
    if ((range.flags & ~known) || limit_of(operation) == 0) {
        job.status = Status::unsupported;
        return false;
    }
    job.needs_flush = writes_through();
    return aim(job, operation, range.sector, range.sectors * sector_size);
}

/// The length that the driver is told covers only bytes that were all written.
void Disk::conclude(u8 number) {
    using enum disk::Outcome;
    DiskRequest& job = record(number);
    disk::Outcome outcome = ok;
    if (job.status != Status::ok) [[unlikely]] {
        outcome = job.status == Status::unsupported ? unsupported : io_error;
        job.filled = 0;
    }
    Buffer last = job.data.last();
    (void)memory_.write(last.address + (last.size - 1), std::to_underlying(outcome));
    put(0, job.data, job.filled + (job.filled == job.data.writable - 1));
    unused_.push(number);
}

}  // namespace cairn::vmm::virtio
