#include "services/netsvc/service.hpp"

namespace cairn::netsvc {

Service::Service(const Context& context, u64 now) : context_(context), switch_(context, now) {
    for (Endpoint* endpoint : switch_.endpoints()) {
        endpoint->down_since = now;
        if (endpoint->is_uplink)
            endpoint->channel.service.speed = port_speed;
        else
            ports_.enrol(endpoint->number(), client_badge(endpoint->number()));
    }

    // Uplinks come first, because the ports' carriers depend on them.
    for (size_t index = switch_.endpoints().size(); index-- > 0;) {
        Endpoint& endpoint = *switch_.endpoints()[index];
        follow_link(endpoint, endpoint.channel.device.speed, now);
        wake(endpoint);
    }
}

u64 Service::serve(u64 now, u64 signals) {
    switch_.set_time(now);
    u64 deadline = never;

    auto attend = [&](Endpoint& endpoint) {
        if (u32 speed = endpoint.channel.device.speed; speed != endpoint.speed) [[unlikely]]
            follow_link(endpoint, speed, now);
        if (endpoint.inlet.is_undisturbed())
            return false;
        u64 due = take_turn(endpoint, now);
        deadline = std::min(deadline, due);
        return due != never;
    };
    auto endpoints = switch_.endpoints();
    for (Endpoint* uplink : endpoints.subspan(context_.start.port_count))
        attend(*uplink);
    ports_.add_signalled(signals);
    ports_.go_through([&](u32 number) {
        Endpoint& port = *endpoints[number];
        u64 stint = port.counters.bytes_in / stint_bytes;
        if (!attend(port))
            return Agenda::Place::off;
        bool is_over = port.counters.bytes_in / stint_bytes != stint;
        return is_over ? Agenda::Place::back : Agenda::Place::same;
    });

    deadline = std::min(deadline, switch_.run_timers());
    if (context_.start.socket_client_count != 0)
        deadline = std::min(deadline, switch_.serve_sockets(signals));
    if (now >= carriers_due_) [[unlikely]]
        show_carriers(now);

    for (Endpoint* touched = switch_.take_touched(); touched; touched = touched->next_touched) {
        touched->is_touched = false;
        bool awaits_frames = touched->outlet.publish(), awaits_room = touched->inlet.release();
        if (awaits_frames || awaits_room)
            wake(*touched);
    }
    for (u32 uplink = 0; uplink < context_.start.uplink_count; ++uplink)
        context_.control.uplinks[uplink].statistics = context_.uplink_channels[uplink].statistics;
    return std::max(now, std::min(deadline, carriers_due_));
}

/// Returns when the source needs its next turn, if no signal comes.
[[gnu::flatten, gnu::noinline]] u64 Service::take_turn(Endpoint& source, u64 now) {
    Account& account = source.account;
    if (account.blocker) [[unlikely]] {
        if (u64 deadline = wait_for_blocker(account, now); account.blocker)
            return deadline;
    }
    switch_.touch(source);

    account.credit = std::min(account.credit, 0) + quantum;
    for (u32 end = source.inlet.published(); auto descriptor = source.inlet.peek(end);) {
        if (account.credit <= 0)
            return now;
        if (source.is_limited) [[unlikely]] {
            // Waking for each frame would cost more than the frame.
            u64 ready_at = std::max(source.frame_rate.ready_at(), source.byte_rate.ready_at());
            if (ready_at > now)
                return std::max(ready_at, now + context_.start.service.tsc_hz / 1000);
        }
        if (switch_.forward(source, *descriptor) == Fate::must_wait) [[unlikely]] {
            account.waited_until = now;
            return account.blocker ? now + account.blocker->outlet.patience() : now;
        }

        source.inlet.pop(*descriptor);
        account.blocker = nullptr;
        account.segments_done = 0;
        ++source.counters.frames_in;
        source.counters.bytes_in += descriptor->size;
        if (source.is_limited) [[unlikely]] {
            const net::Descriptor& work = switch_.last_work();
            u32 count = segment_count(work);
            source.frame_rate.charge(count, now);
            source.byte_rate.charge(descriptor->size + (count - 1) * work.payload_start, now);
        }
    }
    if (u32 garbled = source.inlet.take_garbled()) [[unlikely]]
        source.count(Drop::garbled, now, garbled);
    return source.inlet.may_sleep() ? never : now;
}

/// Forgets the blocker once there is room, or no more reason to hope for it.
[[gnu::noinline]] u64 Service::wait_for_blocker(Account& account, u64 now) {
    Outlet& outlet = account.blocker->outlet;
    outlet.charge(std::exchange(account.waited_until, now), now);
    if (!account.blocker->is_up() ||
        outlet.find_room(account.number, account.wanted, true) != Outlet::Room::later)
        account.blocker = nullptr;
    return now + outlet.patience();
}

[[gnu::noinline]] void Service::follow_link(Endpoint& endpoint, u32 speed, u64 now) {
    if (std::exchange(endpoint.speed, speed) != 0)
        endpoint.down_since = now;
    switch_.touch(endpoint);
    switch_.follow_link(endpoint);

    if (endpoint.is_uplink) {
        NetControl::Uplink& shown = context_.control.uplinks[endpoint.number() - max_nics];
        shown.speed = speed;
        shown.mac = endpoint.channel.device.mac;
        show_carriers(now);
    } else {
        context_.control.ports[endpoint.number()].is_up = speed != 0;
        show_carrier(endpoint, now);
        if (speed == 0 && endpoint.is_limited)
            drop_backlog(endpoint, now);
    }
}

/// What a rate limit has held back could take minutes, and the guest's next life would wait for it.
void Service::drop_backlog(Endpoint& port, u64 now) {
    for (u32 end = port.inlet.published(); auto descriptor = port.inlet.peek(end);) {
        port.inlet.pop(*descriptor);
        port.count(Drop::link_down, now);
    }
    port.account.blocker = nullptr;
    port.account.segments_done = 0;
}

/// A guest that has neighbours on its bridge can still reach those without the uplink.
void Service::show_carrier(Endpoint& port, u64 now) {
    const Domain& domain = *port.domain;
    u32 speed = port_speed;
    if (domain.uplink && domain.uplink->speed == 0 && !domain.first_port->next_port) {
        u64 due = domain.uplink->down_since + carrier_delay_seconds * context_.start.service.tsc_hz;
        if (now < due) {
            carriers_due_ = std::min(carriers_due_, due);
            return;
        }
        speed = 0;
    }
    if (port.channel.service.speed.exchange(speed) != speed)
        wake(port);
}

[[gnu::noinline]] void Service::show_carriers(u64 now) {
    carriers_due_ = never;
    for (Endpoint* port : switch_.endpoints().first(context_.start.port_count))
        show_carrier(*port, now);
}

void Service::wake(const Endpoint& endpoint) {
    if (endpoint.is_uplink)
        context_.peers.wake_uplink(endpoint.number() - max_nics);
    else
        context_.peers.wake_port(endpoint.number());
}

}  // namespace cairn::netsvc
