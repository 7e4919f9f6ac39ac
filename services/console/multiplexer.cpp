#include "services/console/multiplexer.hpp"

namespace cairn::console {
namespace {

constexpr unsigned max_steps = 64;
constexpr u64 turn_bytes = 512, turn_milliseconds = 50, sweep_milliseconds = 500;

}  // namespace

Multiplexer::Multiplexer(Context& context)
    : context_(context), serial_(context, ConsoleStart::serial, context.start.attached),
      manager_(context, ConsoleStart::manager, nobody) {
    for (u32 client = 0; client < context.start.client_count; ++client) {
        if (client == ConsoleStart::manager)
            continue;
        Lasting::Client& histories = context.lasting.clients[client];
        // A component's log and its output have one tag, and so one history.
        bool is_component = context.is_guest(client) && !context.has_vmm(client);
        sources_[client][0] = {context.reader(client, &ConsoleChannel::log),
                               is_component ? &histories.output : &histories.log, client,
                               context.has_vmm(client) ? "/vmm" : ""};
        if (context.is_guest(client))
            sources_[client][1] = {context.reader(client, &ConsoleChannel::output),
                                   &histories.output, client, "", true};
    }
}

u64 Multiplexer::serve(u64 now, u64 signals) {
    context_.now = now;
    context_.deadline = never;
    note_signals(signals);
    for (unsigned steps = 0; steps < max_steps; ++steps) {
        bool moved = manager_.step();
        moved |= mirror_output();
        moved |= serial_.step();
        moved |= move_output();
        if (!moved)
            return context_.deadline;
    }
    return now;
}

/// A client may have died between a write and its signal, so now and then all count as signalled.
/// Root's pings see to it that the console runs then.
void Multiplexer::note_signals(u64 signals) {
    if (context_.now >= next_sweep_) {
        next_sweep_ = context_.after_milliseconds(sweep_milliseconds);
        signals = ~u64{0};
    }
    for (; signals; signals &= signals - 1) {
        for (u32 client = u32(std::countr_zero(signals)); client < context_.start.client_count;
             client += badge_count) {
            for (Source& source : sources_[client]) {
                if (source.history && !source.is_queued && &source != &root_)
                    enqueue(source);
            }
        }
    }
}

void Multiplexer::enqueue(Source& source) {
    source.is_queued = true;
    source.next = nullptr;
    (queue_front_ ? queue_back_->next : queue_front_) = &source;
    queue_back_ = &source;
}

Multiplexer::Source& Multiplexer::dequeue() {
    queue_front_->is_queued = false;
    return *std::exchange(queue_front_, queue_front_->next);
}

bool Multiplexer::move_output() {
    Source* source = serial_.takes_output() ? choose_source() : nullptr;
    if (!source)
        return false;

    u8 bytes[Encoder::max_text];
    size_t count = source->ring.peek(bytes), used = 0;
    while (used < count) {
        u8 byte = bytes[used++];
        encode(*source, byte);
        if (byte == '\n')
            break;
    }
    turn_used_ += used;
    serial_.flush();
    source->history->append({bytes, used});
    source->ring.consume(used);
    return true;
}

Multiplexer::Source* Multiplexer::choose_source() {
    if (last_ && serial_.is_held_by(last_)) {
        bool has_more = last_->ring.available();
        if (has_more && turn_used_ < turn_bytes)
            return last_;
        if (!has_more && (!find_waiting() || !context_.has_come(turn_end_)))
            return nullptr;
    }
    Source* next = find_waiting();
    if (next) {
        last_ = next;
        last_other_ = next == &root_ ? last_other_ : next;
        turn_used_ = 0;
    }
    return next;
}

/// Root waits for its lines to go out, so it gets every second turn however many guests there are.
Multiplexer::Source* Multiplexer::find_waiting() {
    bool root_waits = root_.ring.available();
    if (root_waits && last_ != &root_)
        return &root_;
    if (queue_front_ && queue_front_ == last_other_)
        enqueue(dequeue());
    while (queue_front_ && !queue_front_->ring.available())
        dequeue();
    return queue_front_ ? queue_front_ : root_waits ? &root_ : nullptr;
}

void Multiplexer::encode(Source& source, u8 byte) {
    bool is_guest = context_.is_guest(source.client), started = false;
    if (is_guest && serial_.attached() == Line::prompt)
        return;
    if (source.is_output && source.client == serial_.attached()) {
        started = serial_.put_raw(&source, byte);
    } else {
        source.filter.put(byte, [&](u8 text) {
            started |=
                serial_.put_text(&source, context_.name_of(source.client), source.suffix, text);
        });
    }
    if (started)
        turn_end_ = context_.after_milliseconds(turn_milliseconds);
}

/// A managing guest that reads too slowly misses output, and holds up nobody.
bool Multiplexer::mirror_output() {
    u32 guest = manager_.attached();
    const History& history = context_.lasting.clients[guest].output;
    if (std::exchange(mirrored_, guest) != guest)
        mirror_position_ = history.end();
    mirror_position_ = std::max(mirror_position_, history.begin());
    if (!context_.is_guest(guest) || mirror_position_ == history.end() || !manager_.takes_output())
        return false;

    u64 end = std::min(history.end(), mirror_position_ + Encoder::max_text);
    while (mirror_position_ < end)
        manager_.put_raw(&history, history.at(mirror_position_++));
    manager_.flush();
    return true;
}

}  // namespace cairn::console
