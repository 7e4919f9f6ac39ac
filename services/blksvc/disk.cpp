#include "services/blksvc/disk.hpp"

#include "lib/log.hpp"

namespace cairn::blksvc {
namespace {

using block::Operation;
using block::Status;

constexpr block::Unit ram_medium{.block_size = 512, .max_write_zeroes = 512, .max_discard = 512};

/// The limits save up a twentieth of a second, and the log five lines.
constexpr u64 bursts_per_second = 20, complaint_burst = 4;

}  // namespace

Disk::Disk(const Context& context, u32 number, Controllers controllers, u8 guest,
           u32 number_in_guest, CopyBudget& budget, Agenda& agenda)
    : context_(context), settings_(context.start.disks[number]),
      control_(context.control.disks[number]), number_(number), number_in_guest_(number_in_guest),
      guest_(guest), budget_(budget), agenda_(agenda),
      server_(context.disk_channels[number], control_.link, context.start.service),
      memory_(settings_.window), operations_(settings_.iops, context.start.service.tsc_hz,
                                             context.start.service.tsc_hz / bursts_per_second),
      bandwidth_(settings_.bytes_per_second, context.start.service.tsc_hz,
                 context.start.service.tsc_hz / bursts_per_second),
      complaints_(1, context.start.service.tsc_hz, context.start.service.tsc_hz * complaint_burst),
      locator_(settings_, control_, controllers) {
    if (is_in_ram()) {
        outcome_ = Outcome::found;
        unit_ = unit_for_client(settings_, ram_medium, settings_.image.size);
    }
    locate();
}

[[gnu::cold, gnu::noinline]] void Disk::locate() {
    if (is_in_ram())
        return;
    Outcome before = std::exchange(outcome_, locator_.search());
    if (control_.is_bound) {
        unit_ = control_.binding.unit;
        base_ = control_.binding.offset;
    }
    if (outcome_ == Outcome::found) {
        controller_ = &locator_.controller();
        controller_unit_ = locator_.unit();
    } else if (outcome_ != before && !server_.is_changing() && server_.has_client()) {
        locator_.explain(outcome_, subject());
    }
}

bool Disk::work(Turn& turn) {
    now_ = turn.now;
    if (server_.is_changing()) [[unlikely]]
        change_life();
    if (outcome_ == Outcome::undecided) [[unlikely]]
        return false;

    bool was_served = false;
    u64 deadline = now_;
    for (u32 step = 0; step < block::depth; ++step) {
        if (!has_current_ && !fetch()) {
            if (server_.is_garbled()) [[unlikely]]
                complain("its ring's index is out of bounds, so it gets no service");
            deadline = server_.may_sleep() ? never : now_;
            break;
        }
        if (!has_current_)
            continue;
        if (!admit()) {
            deadline = ready_at();
            break;
        }
        if (!(is_in_ram() ? copy_in_ram(turn.number) : send_command())) {
            deadline = is_in_ram() ? now_ : never;  // The driver signals when a tag comes free.
            break;
        }
        was_served = true;
    }
    turn.deadline = std::min(turn.deadline, deadline);
    return was_served;
}

[[gnu::cold, gnu::noinline]] void Disk::change_life() {
    if (has_current_)
        end_current(Status::io_error);
    while (retries_ != no_tag)
        server_.complete(std::exchange(retries_, jobs_[retries_].next), Status::io_error);

    u32 life = server_.client_life();
    bool lives = life % 2;
    if (server_.in_flight() != 0 || (lives && outcome_ == Outcome::undecided))
        return;

    // A client that has seen the disk keeps it, even if all its requests must now fail.
    bool has_unit = lives && (outcome_ == Outcome::found || control_.announced_life == life);
    if (has_unit)
        control_.announced_life = life;
    if (lives && outcome_ != Outcome::found)
        locator_.explain(outcome_, subject());
    bool has_ram = lives && settings_.is_direct && !is_in_ram();
    memory_.set_ram({control_.extents, has_ram ? control_.extent_count : 0});
    if (server_.settle({&unit_, has_unit}, life))
        context_.peers.wake_client(number_);
}

/// Returns whether there was a request. It is now the current one, unless it has been answered.
bool Disk::fetch() {
    bool is_whole = true;
    is_admitted_ = is_retry_ = retries_ != no_tag;
    if (is_retry_) [[unlikely]] {
        current_tag_ = std::exchange(retries_, jobs_[retries_].next);
        is_whole = server_.copy(current_tag_, current_);
    } else if (auto tag = server_.take(current_)) {
        current_tag_ = u8(*tag);
    } else {
        return false;
    }
    jobs_[current_tag_] = {.holds = 1, .next = no_tag};
    has_current_ = true;
    started_ = 0;

    if (!is_whole || outcome_ != Outcome::found) [[unlikely]] {
        end_current(is_whole ? Status::io_error : Status::invalid);
    } else if (auto checked = check(current_, unit_, memory_); !checked) [[unlikely]] {
        complain("refused a request that ", checked.error().cause);
        end_current(checked.error().status);
    } else if (current_.command.size == 0) {
        bool may_be_dirty = !is_in_ram() && !(unit_.flags & block::Unit::read_only);
        if (current_.command.operation != Operation::flush || !may_be_dirty)
            end_current();
    }
    return true;
}

bool Disk::admit() {
    if (!is_admitted_ && now_ >= ready_at()) {
        operations_.charge(1, now_);
        if (current_.command.operation != Operation::discard)
            bandwidth_.charge(current_.command.size, now_);
        is_admitted_ = true;
    }
    return is_admitted_;
}

/// Returns false if it must wait for a tag.
bool Disk::send_command() {
    if (outcome_ != Outcome::found || controller_->is_gone()) [[unlikely]] {
        complain("its requests fail, because its partition is out of reach");
        end_current(Status::io_error);
        return true;
    }
    auto tag = controller_->reserve(guest_);
    if (!tag)
        return false;

    Operation operation = current_.command.operation;
    u64 limit = size_limit(controller_->unit(controller_unit_), operation);
    if (has_data(operation))
        limit = std::min(limit, max_command);
    Errand errand{.disk = this, .start = u32(started_), .first_tag = current_tag_, .guest = guest_};
    CommandBuilder builder = builder_for(controller_->request(*tag), current_.command, started_);
    started_ += builder.add(current_, started_, limit);
    ++jobs_[current_tag_].holds;
    if (started_ == current_.command.size) {
        end_current();
        if (errand.start == 0 && has_data(operation) && !is_retry_)
            merge_followers(builder, std::min(limit, max_merged));
    }

    builder.finish();
    errand.size = u32(builder.command().size);
    errand.payload = has_data(operation) ? errand.size : 0;
    controller_->submit(*tag, errand);
    return true;
}

/// Adds the requests that carry on where the command ends, each whole or not at all.
void Disk::merge_followers(CommandBuilder& builder, u64 limit) {
    const block::Command &merged = builder.command(), &next = current_.command;
    for (u8 last = current_tag_; fetch() && has_current_; last = current_tag_) {
        if (is_retry_ || next.operation != merged.operation ||
            base_ + next.offset != merged.offset + merged.size || merged.size + next.size > limit ||
            !admit())
            return;
        CommandBuilder before = builder;
        if (builder.add(current_, 0, limit) != next.size) {
            builder = before;
            return;
        }
        jobs_[last].next = current_tag_;
        has_current_ = false;  // Its hold passes to the command.
    }
}

CommandBuilder Disk::builder_for(block::Request& target, const block::Command& command, u64 start) {
    u64 offset = command.operation == Operation::flush ? 0 : base_ + command.offset + start;
    return {target,
            {.operation = command.operation, .unit = controller_unit_, .offset = offset},
            unit_.block_size,
            memory_};
}

bool Disk::rebuild(const Errand& errand, block::Request& target) {
    block::Request request;
    auto reload = [&](u8 tag) {
        return server_.copy(tag, request) && check(request, unit_, memory_);
    };
    if (server_.is_changing() || !reload(errand.first_tag) || errand.start > request.command.size ||
        errand.size > size_limit(controller_->unit(controller_unit_), request.command.operation) ||
        (errand.size == 0) != (request.command.operation == Operation::flush))
        return false;

    CommandBuilder builder = builder_for(target, request.command, errand.start);
    const block::Command& built = builder.command();
    builder.add(request, errand.start, errand.size);
    for (u8 tag = jobs_[errand.first_tag].next; tag != no_tag; tag = jobs_[tag].next) {
        if (!reload(tag) || !has_data(built.operation) ||
            request.command.operation != built.operation ||
            base_ + request.command.offset != built.offset + built.size)
            return false;
        builder.add(request, 0, errand.size);
    }
    builder.finish();
    return built.size == errand.size;
}

/// Returns false if the guest has had its share of this turn.
[[gnu::noinline]] bool Disk::copy_in_ram(u64 turn) {
    if (budget_.turn != turn)
        budget_ = {turn, CopyBudget::per_turn};
    if (budget_.bytes == 0)
        return false;

    const block::Command& command = current_.command;
    u64 size = std::min(command.size - started_, budget_.bytes);
    std::span<u8> rest = settings_.image.bytes().subspan(command.offset + started_, size);
    if (has_data(command.operation)) {
        visit_segments(current_, started_, [&](block::Segment segment) {
            u8* buffer = settings_.window.cpu.bytes().data() + segment.address;
            u64 count = std::min<u64>(segment.size, rest.size());
            if (command.operation == Operation::read)
                __builtin_memcpy(buffer, rest.data(), count);
            else
                __builtin_memcpy(rest.data(), buffer, count);
            rest = rest.subspan(count);
            return !rest.empty();
        });
    } else {
        __builtin_memset(rest.data(), 0, size);
    }

    budget_.bytes -= size;
    started_ += size;
    if (started_ == command.size)
        end_current();
    return true;
}

void Disk::on_answer(const Errand& errand, Status status) {
    // Which of a merged command's requests is at fault shows when each is sent alone.
    if (status != Status::ok && jobs_[errand.first_tag].next != no_tag) [[unlikely]]
        return take_back(errand);
    agenda_.add(number_);
    for (u8 tag = errand.first_tag; tag != no_tag;)
        release(std::exchange(tag, jobs_[tag].next), status);
}

[[gnu::cold, gnu::noinline]] void Disk::take_back(const Errand& errand) {
    agenda_.add(number_);
    for (u8 tag = errand.first_tag; tag != no_tag;) {
        jobs_[tag].needs_retry = true;
        release(std::exchange(tag, jobs_[tag].next), Status::ok);
    }
}

void Disk::end_current(Status status) {
    has_current_ = false;
    release(current_tag_, status);
}

void Disk::release(u8 tag, Status status) {
    Job& job = jobs_[tag];
    if (status != Status::ok)
        job.status = status;
    if (--job.holds != 0)
        return;
    if (job.needs_retry && job.status == Status::ok) [[unlikely]]
        job.next = std::exchange(retries_, tag);
    else
        server_.complete(tag, job.status);
}

[[gnu::cold, gnu::noinline]] void Disk::complain(std::string_view what, std::string_view detail) {
    if (now_ < complaints_.ready_at())
        return;
    complaints_.charge(1, now_);
    log("{}: {}{}", subject(), what, detail);
}

Text<64> Disk::subject() const {
    return Text<64>("guest {}: disk {}", settings_.guest.view(), number_in_guest_);
}

}  // namespace cairn::blksvc
