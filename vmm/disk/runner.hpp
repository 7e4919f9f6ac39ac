// How a drive's jobs go to blksvc in parts, and come back.
#pragma once

#include "vmm/disk/drive.hpp"
#include "vmm/disk/window.hpp"
#include "vmm/host.hpp"

namespace cairn::vmm {

/// Jobs start in the order in which they are given: while one waits for a tag or for room in the
/// window, the controller is asked for no other.
///
/// A `Record` is a DiskJob with a BufferList called `data`, and whatever else the controller keeps
/// about it. The controller uses those below `job_count`, derives from this class, and has:
///   u8 next_job()         a job that has something to send, or `no_job`.
///   void conclude(u8)     once for each such job, when none of it is under way any more.
///   void show_results()   after each batch of the two above.
template <typename Controller, typename Record, u8 job_count>
class JobRunner : public Drive {
public:
    bool begin(const Transfer& transfer) final {
        if (!outcome_)
            return false;
        Record& job = state_.jobs[bios_job];
        u32 size = transfer.count * unit_.block_size;
        job.clear();
        job.needs_flush = transfer.operation == Operation::write;
        job.data.buffers[0] = {transfer.buffer, size};
        if (memory_.contains(transfer.buffer, size)
                ? aim(job, transfer.operation, sector_of(transfer.block), size)
                : refuse(job, "has a buffer outside RAM")) {
            outcome_.reset();
            state_.waiting.push(bios_job);
            advance();
        } else {
            outcome_ = job.status;
        }
        return true;
    }

protected:
    using Operation = block::Operation;

    static constexpr u8 no_job = 0xff;

    /// A set of jobs.
    struct Stack {
        void push(u8 job) { jobs[count++] = job; }
        u8 top() const { return jobs[count - 1]; }
        u8 pop() { return jobs[--count]; }

        unsigned count = 0;
        u8 jobs[job_count + 1];
    };

    Record& record(u8 number) { return state_.jobs[number]; }

    /// The largest part whose data is copied.
    u64 largest_copy() const { return state_.slots.largest(); }

    /// Blksvc may have answered by the time that the signal to it returns. Looking before asking
    /// for a signal then saves an exit.
    [[gnu::flatten, gnu::noinline]] void advance() final {
        for (unsigned round = 0; round < max_rounds; ++round) {
            client_.poll(*this);
            send_jobs();
            controller().show_results();
            if (client_.publish())
                host::signal_block();
            else if (is_idle() || client_.may_sleep())
                return;
        }
        host::wake(0);
    }

    /// Forgets the controller's jobs, and copies nothing more for them. Their parts become strays.
    [[gnu::cold, gnu::noinline]] void drop_jobs() {
        for (Part& part : state_.parts) {
            if (part.job != bios_job)
                part.job = no_job;
        }
        state_.strays = u8(client_.unanswered() - state_.jobs[bios_job].parts);
        if (state_.sending != bios_job)
            state_.sending = no_job;
        Stack waiting = std::exchange(state_.waiting, {});
        while (waiting.count != 0) {
            if (waiting.pop() == bios_job)
                state_.waiting.push(bios_job);
        }
    }

    /// Strays may yet reach the disk, and those of a direct disk the guest's RAM. The controller
    /// gives no job while there are any.
    bool has_strays() const { return state_.strays != 0; }

private:
    friend Controller;
    friend class block::Client;

    static constexpr u8 bios_job = job_count;

    /// Neither the guest's other vCPUs nor blksvc can keep a handler in advance() for longer.
    static constexpr unsigned max_rounds = 4;

    /// All that it takes to send a part again.
    struct Part {
        u64 offset;
        u32 size;
        BufferCursor cursor;
        WindowSlots::Run room;  ///< Empty unless the data is copied.
        u8 job;                 ///< `no_job` if that was dropped.
    };

    struct State {
        WindowSlots slots;
        u8 sending = no_job;  ///< It has parts left to send.
        u8 strays = 0;
        Stack waiting;                  ///< These go before the controller's next.
        Part parts[block::depth] = {};  ///< By tag.
        Record jobs[job_count + 1];

        explicit State(u64 window_size) : slots(window_size) {}
    };
    static_assert(std::is_trivially_copyable_v<State>);

    JobRunner(GuestMemory& memory, const GuestDisk& grant, unsigned number)
        : Drive(memory, grant, number), state_(grant.window.size) {
        state_.jobs[bios_job].clear();
    }
    ~JobRunner() = default;

    Controller& controller() { return static_cast<Controller&>(*this); }

    void send_jobs() {
        for (;;) {
            while (state_.sending != no_job) {
                if (!send_part(state_.sending))
                    return;
            }
            u8 next = no_job;
            if (state_.waiting.count == 0) [[likely]]
                next = controller().next_job();
            else if (!has_strays())
                next = state_.waiting.pop();
            if (next == no_job)
                return;
            state_.sending = next;
        }
    }

    /// Whether the block protocol can name this piece of the guest's RAM.
    bool can_carry(Buffer piece) const {
        return piece.address.value % 4 == 0 && (piece.size & (unit_.block_size - 1)) == 0;
    }

    /// Returns false if the job must wait.
    bool send_part(u8 number) {
        Record& job = state_.jobs[number];
        u64 size = std::min(job.size, limit_of(job.operation));
        WindowSlots::Run room{};
        if (has_data(job.operation) &&
            !(grant_.is_direct && can_carry(job.data.piece_at(job.cursor, size)))) {
            size = std::min(size, state_.slots.largest());
            auto found = state_.slots.find(size);
            if (!found)
                return false;
            room = *found;
        }
        auto tag = client_.reserve();
        if (!tag)
            return false;
        if (room.count != 0)
            state_.slots.claim(room);

        Part& part = state_.parts[*tag] = {job.offset, u32(size), job.cursor, room, number};
        job.cursor = fill(client_.request(*tag), part);
        client_.submit(*tag);
        ++job.parts;
        job.offset += part.size;
        job.size -= part.size;
        if (job.size == 0)
            state_.sending = no_job;
        return true;
    }

    std::span<u8> room_of(const Part& part) const {
        return grant_.window.bytes().subspan(part.room.offset(), part.size);
    }

    /// Cuts a direct part down to what one request can carry. Returns where its data ends.
    BufferCursor fill(block::Request& request, Part& part) {
        const Record& job = state_.jobs[part.job];
        BufferCursor cursor = part.cursor;
        u8 count = 0;
        if (part.room.count != 0) {
            request.segments[count++] = {part.room.offset(), part.size};
            if (job.operation == Operation::write)
                job.data.read(memory_, cursor, room_of(part));
            else
                job.data.skip(cursor, part.size);
        } else if (has_data(job.operation)) {
            u64 left = part.size;
            while (left != 0 && count < block::max_segments) {
                Buffer piece = job.data.piece_at(cursor, left);
                if (!can_carry(piece))
                    break;
                request.segments[count++] = {
                    block::direct_base + memory_.offset_in_ram(piece.address), piece.size};
                job.data.pass(cursor, piece);
                left -= piece.size;
            }
            part.size -= left;
        }
        request.command = {job.operation, count, 0, 0, part.offset, part.size};
        return cursor;
    }

    void end_stray(const Part& part) {
        state_.slots.release(part.room);
        --state_.strays;
    }

    void on_epoch() {}

    /// The server that died could write to the request and to the window, so both are filled anew.
    /// The guest's buffers are ours until the job ends.
    bool on_replay(u32 tag) {
        Part& part = state_.parts[tag];
        if (part.job == no_job)
            end_stray(part);
        else
            fill(client_.request(tag), part);
        return part.job != no_job;
    }

    void on_answer(u32 tag, block::Status status) {
        Part& part = state_.parts[tag];
        u8 number = part.job;
        if (number == no_job) [[unlikely]]
            return end_stray(part);
        Record& job = state_.jobs[number];
        if (status != block::Status::ok) [[unlikely]] {
            complain("blksvc has failed {} bytes at offset {:#x} (operation {}, status {})",
                     part.size, part.offset, job.operation, status);
            job.status = status;
            if (state_.sending == number)
                state_.sending = no_job;
        }
        if (part.room.count != 0) {
            if (job.operation == Operation::read && job.status == block::Status::ok)
                job.data.write(memory_, part.cursor, room_of(part));
            state_.slots.release(part.room);
        }
        if (--job.parts != 0 || state_.sending == number)
            return;
        if (job.needs_flush && job.status == block::Status::ok) [[unlikely]] {
            job.needs_flush = false;
            job.make_flush();
            state_.waiting.push(number);
        } else if (number == bios_job) [[unlikely]] {
            outcome_ = job.status;
        } else {
            controller().conclude(number);
        }
    }

    State state_;
};

}  // namespace cairn::vmm
