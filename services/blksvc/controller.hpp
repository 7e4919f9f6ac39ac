// One driver's channel, whose tags the guests share.
#pragma once

#include "lib/block_client.hpp"
#include "services/blksvc/context.hpp"
#include "services/blksvc/survey.hpp"

namespace cairn::blksvc {

class Disk;

/// What a command stands for: a piece of one request, or several whole ones.
struct Errand {
    Disk* disk;       ///< Null for the survey's read.
    u32 start, size;  ///< In bytes, from the start of the first request.
    u32 payload;      ///< How many bytes it transfers.
    u8 first_tag;     ///< On the disk's channel.
    u8 guest;
};

class Controller {
public:
    /// How much one guest may have under way, which bounds how long another's request queues.
    static constexpr u64 max_guest_payload = 8 * MiB;

    Controller(const Context& context, u32 number, u64 now);

    /// Hands answers to their disks. Returns whether disks must look for their partitions again.
    [[nodiscard]] bool poll(u64 now);

    /// Sends what was submitted. Returns when to poll again, if no signal comes.
    u64 publish(u64 now);

    std::string_view name() const { return context_.start.controller_names[number_].view(); }
    bool is_gone() const { return is_gone_; }
    bool is_surveyed() const { return standing_ == Standing::surveyed; }
    bool is_awaited() const { return standing_ == Standing::awaited; }
    const block::Unit& unit(u16 number) const { return units_[number]; }

    std::span<const gpt::Partition> partitions() const {
        return is_surveyed() ? survey_.partitions() : std::span<const gpt::Partition>();
    }

    /// A guest gets a tag only while it holds fewer than are free. So one alone gets half, N busy
    /// ones settle at a share of 1 / (N + 1) each, and the rest awaits a newcomer.
    std::optional<u32> reserve(u8 guest) {
        const Share& share = shares_[guest];
        if (share.tags >= block::depth - client_.unanswered() || share.payload >= max_guest_payload)
            return std::nullopt;
        return client_.reserve();
    }

    block::Request& request(u32 tag) { return client_.request(tag); }

    void submit(u32 tag, const Errand& errand) {
        errands_[tag] = errand;
        ++shares_[errand.guest].tags;
        shares_[errand.guest].payload += errand.payload;
        client_.submit(tag);
    }

private:
    friend block::Client;

    enum class Standing : u8 { awaited, absent, surveyed };

    struct Share {
        u32 tags, payload;
    };

    /// How long disks wait for it to show its partitions.
    u64 patience_seconds() const { return 30 + context_.start.boot_seconds[number_]; }

    void on_epoch();
    void on_answer(u32 tag, block::Status status);
    bool on_replay(u32 tag);

    void end(const Errand& errand);
    void await();
    void continue_survey();
    void become(Standing standing);

    const Context& context_;
    const u32 number_;
    block::Client client_;
    Errand errands_[block::depth];
    Share shares_[max_guests] = {};

    Standing standing_ = Standing::awaited;
    bool is_gone_ = false, has_news_ = false;
    u64 now_, overdue_at_ = 0;

    std::optional<u32> unit_count_;  ///< From the first epoch on.
    block::Unit units_[block::max_units];
    bool is_reading_ = false;  ///< Whether the survey waits for an answer.
    Survey survey_;
};

}  // namespace cairn::blksvc
