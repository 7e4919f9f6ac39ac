#include "services/console/multiplexer.hpp"

namespace cairn::console {
namespace {

constexpr unsigned max_steps = 64;
constexpr u64 turn_bytes = 512, turn_milliseconds = 50;

}  // namespace

Multiplexer::Multiplexer(Context& context)
    : context_(context), serial_(context, ConsoleStart::serial, context.start.attached),
      manager_(context, ConsoleStart::manager, nobody) {
    for (u32 client = 0; client < context.start.client_count; ++client) {
        if (client == ConsoleStart::manager)
            continue;
        if (client == ConsoleStart::root)
            root_ = &sources_[source_count_];
        Lasting::Client& histories = context.lasting.clients[client];
        // A component's log and its output have one tag, and so one history.
        bool is_component = context.is_guest(client) && !context.has_vmm(client);
        sources_[source_count_++] = {context.reader(client, &ConsoleChannel::log),
                                     is_component ? &histories.output : &histories.log, client,
                                     context.has_vmm(client) ? "/vmm" : ""};
        if (context.is_guest(client))
            sources_[source_count_++] = {context.reader(client, &ConsoleChannel::output),
                                         &histories.output, client, "", true};
    }
}

u64 Multiplexer::serve(u64 now) {
    context_.now = now;
    context_.deadline = never;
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
        last_other_ = next == root_ ? last_other_ : size_t(next - sources_);
        turn_used_ = 0;
    }
    return next;
}

/// Root waits for its lines to go out, so it gets every second turn however many guests there are.
Multiplexer::Source* Multiplexer::find_waiting() {
    bool root_waits = root_->ring.available();
    if (root_waits && last_ != root_)
        return root_;
    for (size_t distance = 1; distance <= source_count_; ++distance) {
        Source& source = sources_[(last_other_ + distance) % source_count_];
        if (&source != root_ && source.ring.available())
            return &source;
    }
    return root_waits ? root_ : nullptr;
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
