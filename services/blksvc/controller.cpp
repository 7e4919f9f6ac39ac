#include "services/blksvc/controller.hpp"

#include "lib/log.hpp"
#include "services/blksvc/disk.hpp"

namespace cairn::blksvc {
namespace {

/// Each controller has a part of its own, so that one that hangs holds up no other.
DmaRegion scratch_part(const BlockStart& start, u32 number) {
    static_assert(BlockStart::scratch_size / max_controllers >= page_size);
    u64 size = align_down(BlockStart::scratch_size / start.controller_count, page_size);
    return {{start.scratch.cpu.address + number * size, size},
            start.scratch.device_address + number * size};
}

}  // namespace

Controller::Controller(const Context& context, u32 number, u64 now)
    : context_(context), number_(number),
      client_(context.controller_channels[number], context.start.client_life), now_(now),
      survey_(name(), scratch_part(context.start, number)) {
    await();
}

bool Controller::poll(u64 now) {
    now_ = now;

    // Read first, so that all that a driver answered before it went is still taken.
    bool is_gone = context_.control.is_gone[number_];
    client_.poll(*this);
    if (is_gone != is_gone_) [[unlikely]] {
        is_gone_ = is_gone;
        if (!is_gone && !is_surveyed())
            await();
    }
    if (is_gone && client_.unanswered() != 0) [[unlikely]] {
        is_reading_ = false;  // The failure says nothing about the disk.
        client_.fail_all(*this);
    }
    if (!is_surveyed()) [[unlikely]]
        continue_survey();
    return std::exchange(has_news_, false);
}

u64 Controller::publish(u64 now) {
    if (client_.publish())
        context_.peers.wake_driver(number_);
    if (!client_.may_sleep())
        return now;
    return is_awaited() ? overdue_at_ : never;
}

void Controller::await() {
    become(Standing::awaited);
    overdue_at_ = now_ + patience_seconds() * context_.start.service.tsc_hz;
}

void Controller::become(Standing standing) {
    standing_ = standing;
    has_news_ = true;
}

[[gnu::cold, gnu::noinline]] void Controller::continue_survey() {
    if (survey_.is_done())
        return become(Standing::surveyed);
    if (is_awaited() && (is_gone_ || now_ >= overdue_at_)) {
        if (!is_gone_)
            log("{}: has not shown its partitions within {} s; going on without it", name(),
                patience_seconds());
        become(Standing::absent);
    }
    if (is_gone_ || is_reading_)
        return;
    if (auto tag = client_.reserve()) {
        survey_.fill(client_.request(*tag));
        errands_[*tag] = {};
        client_.submit(*tag);
        is_reading_ = true;
    }
}

/// If any unit differs, or their number, none can be trusted to be the same disk.
void Controller::on_epoch() {
    const block::Channel& channel = context_.controller_channels[number_];
    u32 count = channel.unit_count;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    count = std::min(count, block::max_units);
    bool is_same = unit_count_ == count;
    for (u32 index = 0; index < count; ++index) {
        block::Unit unit = channel.units[index];
        std::atomic_signal_fence(std::memory_order_seq_cst);
        for (u64* limit : {&unit.max_transfer, &unit.max_write_zeroes, &unit.max_discard})
            *limit = align_down(*limit, unit.block_size);
        is_same = is_same && unit == units_[index];
        units_[index] = unit;
    }
    if (is_same)
        return;

    if (unit_count_)
        log("{}: its units have changed; reading their partition tables again", name());
    if (is_surveyed())
        await();
    unit_count_ = count;
    is_reading_ = false;
    survey_.begin({units_, count});
}

void Controller::on_answer(u32 tag, block::Status status) {
    const Errand& errand = errands_[tag];
    if (errand.disk) [[likely]] {
        end(errand);
        errand.disk->on_answer(errand, status);
    } else if (std::exchange(is_reading_, false)) {
        survey_.accept(status);
    }
}

bool Controller::on_replay(u32 tag) {
    const Errand& errand = errands_[tag];
    if (!errand.disk) {
        if (is_reading_)
            survey_.fill(client_.request(tag));
        return is_reading_;
    }
    if (!is_surveyed())
        errand.disk->take_back(errand);
    else if (errand.disk->rebuild(errand, client_.request(tag)))
        return true;
    else
        errand.disk->on_answer(errand, block::Status::invalid);
    end(errand);
    return false;
}

void Controller::end(const Errand& errand) {
    --shares_[errand.guest].tags;
    shares_[errand.guest].payload -= errand.payload;
}

}  // namespace cairn::blksvc
