// One of the guest's disks, on its channel to blksvc, whatever controller it is behind.
#pragma once

#include "lib/block_client.hpp"
#include "vmm/complaints.hpp"
#include "vmm/memory/buffer_list.hpp"
#include <cairn/component.hpp>

namespace cairn::vmm {

/// One operation on one range of the disk. It goes to blksvc in one or more parts.
struct DiskJob {
    block::Operation operation;
    block::Status status;
    bool needs_flush;  ///< When all its parts have been answered.
    u8 parts;          ///< That are unanswered.
    u64 offset, size;  ///< Of what has not been sent yet, whose data starts at `cursor`.
    BufferCursor cursor;

    void clear() {
        status = block::Status::ok;
        needs_flush = false;
        parts = 0;
        cursor = {};
    }

    void make_flush() {
        operation = block::Operation::flush;
        offset = size = 0;
    }
};

/// A drive works for its controller and for the BIOS, at the same time if the guest so wishes.
/// A reset of the controller leaves the BIOS's transfer alone. Of what blksvc can write, only the
/// unit, the answers and the data of reads are looked at. Callers hold the machine's lock.
class Drive {
public:
    static constexpr u64 sector_size = 512;

    enum class Presence : u8 { awaited, present, missing };

    /// What the BIOS asks for: a read or a write, which is stable when it ends.
    struct Transfer {
        block::Operation operation;
        u64 block;  ///< The first one, in the unit's blocks.
        u16 count;
        GuestPhysical buffer;
    };

    /// Learns from blksvc what the disk is like. It may be used once it is present. Logs why it is
    /// missing.
    virtual Presence connect();

    /// As the first epoch had it.
    const block::Unit& unit() const { return unit_; }
    bool is_read_only() const { return unit_.flags & block::Unit::read_only; }

    /// Whether blksvc holds no request.
    bool is_idle() const { return client_.unanswered() == 0; }

    /// Due after each signal from blksvc.
    void answer_signal() {
        if (!is_idle())
            advance();
    }

    /// Does nothing, and returns false, while the last transfer is under way.
    [[nodiscard]] virtual bool begin(const Transfer& transfer) = 0;

    /// How the last transfer ended, or nothing while it is under way. One that reaches past the end
    /// of the disk or of RAM is `invalid`.
    std::optional<block::Status> outcome() const { return outcome_; }

protected:
    /// `number` counts the guest's disks.
    Drive(GuestMemory& memory, const GuestDisk& grant, unsigned number);
    ~Drive() = default;

    /// Takes blksvc's answers, and sends it what is due.
    virtual void advance() = 0;

    static constexpr bool has_data(block::Operation operation) {
        return operation == block::Operation::read || operation == block::Operation::write;
    }

    /// The largest part, which is 0 if the disk cannot do that.
    u64 limit_of(block::Operation operation) const {
        if (has_data(operation))
            return unit_.max_transfer;
        return operation == block::Operation::discard ? unit_.max_discard : unit_.max_write_zeroes;
    }

    /// Gives a job its range, or refuses it. Returns whether there is anything to send.
    bool aim(DiskJob& job, block::Operation operation, u64 sector, u64 size) {
        job.operation = operation;
        job.offset = sector * sector_size;
        job.size = size;
        if (sector > unit_.size / sector_size || size > unit_.size - job.offset)
            return refuse(job, "reaches past the disk's end");
        if ((job.offset | size) & (unit_.block_size - 1))
            return refuse(job, "is not whole blocks");
        if (operation != block::Operation::read && is_read_only())
            return refuse(job, "would change a read-only disk", block::Status::read_only);
        return size != 0;
    }

    u64 sector_of(u64 block) const {
        return std::min(block, unit_.size) * (unit_.block_size / sector_size);
    }

    /// Returns false.
    bool refuse(DiskJob& job, std::string_view reason,
                block::Status status = block::Status::invalid);

    GuestMemory& memory_;
    const GuestDisk grant_;
    block::Unit unit_{};
    block::Client client_;
    std::optional<block::Status> outcome_ = block::Status::ok;
    Complaints complain;
};

}  // namespace cairn::vmm
