#include "services/netsvc/switch.hpp"

namespace cairn::netsvc {
namespace {

using net::Offloads;
using Room = Outlet::Room;

/// Nearly all frames have their headers within these, and a slot has them whatever the size.
constexpr u32 first_pull = 64;

/// A refusal, or a frame that speaks of addresses, may have searched tables. Its sender's turn
/// pays.
constexpr i32 search_cost = 2048;

/// NICs are not left to cut smaller segments, whose headers would take more of the link than their
/// sender has paid for, nor to repeat longer headers than IPv4 and TCP can have.
constexpr u32 min_offloaded_segment = 256, max_offloaded_headers = network_start + 60 + 60;

/// IEEE 802.1Q keeps 01:80:c2:00:00:00 to 0f to one link: spanning tree, pause frames and the like.
bool is_link_local(u64 mac) {
    return (mac & 0xf0ff'ffff'ffff) == 0xc2'8001;
}

bool cuts(Offloads takes, Offloads kind, u32 segment_size) {
    return has(takes, kind) && has(takes, Offloads::checksum) &&
           segment_size >= min_offloaded_segment;
}

bool is_for_gateway(const Layout& layout, const Domain& domain) {
    return layout.type == net::ether_type::ipv4 || layout.type == net::ether_type::arp ||
           (layout.type == net::ether_type::ipv6 && domain.has_sockets);
}

}  // namespace

Fate Switch::forward(Endpoint& source, const net::Descriptor& descriptor) {
    source_ = &source;
    account_ = &source.account;
    account_->credit -= frame_cost;

    auto domain = read(source, descriptor);
    if (!domain) [[unlikely]] {
        account_->credit -= search_cost;
        frame_.work.offloads = Offloads::none;
        return drop(source, domain.error());
    }
    return route(source, **domain);
}

u64 Switch::run_timers() {
    if (now_ >= gateway_->deadline) [[unlikely]] {
        act_for_gateway();
        gateway_->run_timers(now_);
    }
    return gateway_->deadline;
}

Result<Domain*, Drop> Switch::read(Endpoint& source, const net::Descriptor& descriptor) {
    frame_.work = descriptor;
    frame_.body = source.inlet.bytes(descriptor).data();
    frame_.head_size = std::min(descriptor.size, first_pull);
#pragma GCC unroll 4
    for (u32 offset = 0; offset < first_pull; offset += 16)
        __builtin_memcpy(frame_.head + offset, frame_.body + offset, 16);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.
    if (descriptor.size < net::ethernet_header_size)
        return Drop::truncated;

    Domain* domain = source.domain;
    if (source.is_uplink) {
        if (frame_.ethernet().type == net::ether_type::vlan)
            domain = TRY(strip_tag(source));
        if (!domain)
            return Drop::wrong_vlan;
    } else {
        frame_.work.is_verified = false;
    }
    TRY(inspect());
    if (wire_size(frame_.work) > (source.is_uplink ? domain->largest : source.largest))
        return Drop::oversized;
    TRY(check_sender(source, *domain));
    if (speaks_of_addresses(frame_, layout_)) [[unlikely]]
        account_->credit -= search_cost;
    return domain;
}

Result<Domain*, Drop> Switch::strip_tag(const Endpoint& uplink) {
    if (frame_.size() < net::ethernet_header_size + net::vlan_tag_size)
        return Drop::truncated;
    u16 vlan = frame_.at<net::Big<u16>>(net::ethernet_header_size) & 0xfff;
    frame_.work.size -= net::vlan_tag_size;
    frame_.work.checksum_start -= net::vlan_tag_size;
    frame_.body += net::vlan_tag_size;
    frame_.head_size = 2 * sizeof(Mac);
    (void)frame_.pull(std::min(frame_.size(), first_pull));
    return find_vlan(uplink, vlan);
}

Verdict Switch::inspect() {
    TRY(find_headers(frame_, layout_));
    net::Descriptor& work = frame_.work;
    if (work.offloads == Offloads::none) {
        work = {.size = work.size, .is_verified = work.is_verified != 0};
        return {};
    }
    work.is_verified = false;
    return has_usual_checksum(frame_, layout_) ? check_offloads(frame_, layout_)
                                               : finish_odd_checksum();
}

/// A tunnel's inner checksum, or an attempt to change a header after it has been checked. It is
/// done at once in a private copy, and then the checks start over.
[[gnu::noinline]] Verdict Switch::finish_odd_checksum() {
    const net::Descriptor work = frame_.work;
    if (work.offloads != Offloads::checksum ||
        !fits(work.checksum_start + work.checksum_offset, sizeof(u16), work.size))
        return Drop::malformed;
    if (work.size > sizeof(scratch_))
        return Drop::oversized;
    frame_.copy_to(scratch_);
    finish_checksum(scratch_, work);
    account_->credit -= i32(work.size);
    frame_ = Frame::of({scratch_, work.size});
    return find_headers(frame_, layout_);
}

Verdict Switch::check_sender(Endpoint& source, const Domain& domain) {
    u64 mac = number_of(frame_.ethernet().source);
    if (!source.is_uplink && !source.is_router) {
        if (mac != source.mac)
            return Drop::foreign_mac;
        return guard_.check(source.number(), frame_, layout_, now_);
    }

    if (frame_.ethernet().source.is_group())
        return Drop::malformed;
    if (mac == domain.gateway_mac)
        return Drop::foreign_mac;
    Station* known = stations_.find(Stations::key(domain.network, mac));
    if (known && known->port == &source)
        known->heard_at = now_;
    else if (known || source.is_router)
        TRY(learn(source, Stations::key(domain.network, mac), known));
    if (domain.first_port)
        guard_.listen(domain.network, frame_, layout_, now_);
    return {};
}

/// A MAC is new behind a router, or has moved from behind one.
[[gnu::noinline]] Verdict Switch::learn(Endpoint& source, u64 key, Station* known) {
    if (known && known == &known->port->station)
        return Drop::foreign_mac;

    Station* place = nullptr;
    if (source.is_router) {
        u64 idle_time = station_idle_seconds * start_.service.tsc_hz;
        auto found = std::ranges::find_if(source.learned, [&](const Station& station) {
            return !station.port || now_ - station.heard_at >= idle_time;
        });
        if (found == source.learned.end())
            return Drop::table_full;
        place = &*found;
        if (place->port)
            stations_.remove(*place);
    }
    if (known)
        stations_.remove(*known);
    if (place)
        stations_.add(*place, key, source, now_);
    return {};
}

Fate Switch::route(Endpoint& source, const Domain& domain) {
    if (frame_.ethernet().destination.is_group()) [[unlikely]] {
        route_group(source, domain);
        return Fate::done;
    }

    // An uplink never waits, because the frames behind this one are for other guests.
    bool may_wait = !source.is_uplink;
    u64 mac = number_of(frame_.ethernet().destination);
    if (mac == domain.gateway_mac)
        return hand_to_gateway(source, domain, may_wait);

    const Station* station = stations_.find(Stations::key(domain.network, mac));
    Endpoint* receiver = station ? station->port : domain.uplink;
    if (receiver && receiver != &source) [[likely]]
        return deliver(*receiver, frame_, station ? 0 : domain.vlan, may_wait);

    // Only a router can have a MAC that is not known yet.
    if (station || !domain.has_routers || !flood(domain, frame_, &source, true))
        return drop(source, Drop::no_destination);
    return Fate::done;
}

[[gnu::noinline]] void Switch::route_group(Endpoint& source, const Domain& domain) {
    Mac destination = frame_.ethernet().destination;
    if (is_link_local(number_of(destination))) {
        drop(source, Drop::no_destination);
        return;
    }
    bool has_gateway = domain.gateway_mac != Domain::no_mac && is_for_gateway(layout_, domain) &&
                       (destination == Mac::broadcast() || layout_.type == net::ether_type::ipv6);
    if (!has_gateway || !domain.serves_dhcp || !is_dhcp_request(frame_, layout_))
        flood(domain, frame_, &source, false);
    if (has_gateway)
        hand_to_gateway(source, domain, false);  // Last, because it may rewrite the frame.
}

/// Never waits, or one receiver could hold up the others. Returns whether there was any.
[[gnu::noinline]] bool Switch::flood(const Domain& domain, const Frame& frame,
                                     const Endpoint* except, bool routers_only) {
    bool has_receiver = false;
    auto send = [&](Endpoint& receiver, u16 vlan) {
        if (&receiver == except || !receiver.is_up() || (routers_only && !receiver.is_router))
            return;
        deliver(receiver, frame, vlan, false);
        has_receiver = true;
    };
    for (Endpoint* port = domain.first_port; port; port = port->next_port)
        send(*port, 0);
    if (domain.uplink)
        send(*domain.uplink, domain.vlan);
    return has_receiver;
}

Fate Switch::hand_to_gateway(Endpoint& source, const Domain& domain, bool may_wait) {
    if (!is_for_gateway(layout_, domain))
        return drop(source, Drop::unsupported);
    gateway_may_wait_ = may_wait;
    if (!domain.uplink)
        return gateway_->from_port(source.number(), frame_, now_);
    if (wire_size(frame_.work) > domain.outside_largest)
        return drop(source, Drop::oversized);
    return gateway_->from_outside(domain.outside, frame_, now_);
}

Fate Switch::deliver(Endpoint& receiver, const Frame& frame, u16 vlan, bool may_wait) {
    const net::Offer& offer = receiver.channel.device;
    if (!receiver.is_up()) [[unlikely]]
        return drop(receiver, Drop::link_down);
    const net::Descriptor& work = frame.work;
    u32 size = wire_size(work);
    if (size > receiver.largest)
        return drop(source_ ? *source_ : receiver, Drop::oversized);
    if (size + (vlan ? net::vlan_tag_size : 0) > offer.frame_limit.load(std::memory_order_relaxed))
        return drop(receiver, Drop::oversized);

    Offloads takes = offer.offloads.load(std::memory_order_relaxed);
    if (has(work.offloads, segmentation)) {
        if (!cuts(takes, work.offloads & segmentation, work.segment_size) ||
            work.payload_start > max_offloaded_headers ||
            (may_wait && account_->segments_done != 0))
            return deliver_segments(receiver, frame, vlan, takes, may_wait && !account_->is_client);
    }
    return put(receiver, frame, vlan, takes, may_wait) == Room::later ? Fate::must_wait
                                                                      : Fate::done;
}

[[gnu::noinline]] Fate Switch::deliver_segments(Endpoint& receiver, const Frame& frame, u16 vlan,
                                                Offloads takes, bool may_wait) {
    Frame segment;
    u32 count = segment_count(frame.work);
    for (u32 number = may_wait ? account_->segments_done : 0; number < count; ++number) {
        cut_segment(frame, number, segment);
        Room room = put(receiver, segment, vlan, takes, may_wait);
        if (room == Room::later) {
            account_->segments_done = number;
            return Fate::must_wait;
        }
        if (room == Room::none) {
            receiver.count(Drop::receiver_full, now_, count - number - 1);
            break;
        }
    }
    return Fate::done;
}

[[gnu::always_inline]] inline Room Switch::put(Endpoint& receiver, const Frame& frame, u16 vlan,
                                               Offloads takes, bool may_wait) {
    // Also without room: publishing again mends an index that the receiver has scribbled on.
    touch(receiver);

    Account& account = *account_;
    u32 size = frame.size() + (vlan ? net::vlan_tag_size : 0);
    Room room = receiver.outlet.find_room(account.number, size, may_wait);
    if (room == Room::now) [[likely]] {
        receiver.outlet.put(account.number, frame, vlan, takes);
        account.credit -= frame_cost + i32(size);
        ++receiver.counters.frames_out;
        receiver.counters.bytes_out += size;
    } else if (room == Room::later || (may_wait && account.is_client)) {
        room = Room::later;
        account.blocker = &receiver;
        account.wanted = size;
    } else {
        drop(receiver, Drop::receiver_full);
    }
    return room;
}

Fate Switch::drop(Endpoint& where, Drop reason) {
    account_->credit -= frame_cost;
    where.count(reason, now_);
    return Fate::done;
}

Fate Switch::to_port(u32 port, Frame& frame) {
    return deliver(*storage_[port], frame, 0, gateway_may_wait_ && &frame == &frame_);
}

Fate Switch::to_outside(u32 network, Frame& frame) {
    return to_outside(network, frame, gateway_may_wait_ && &frame == &frame_);
}

[[gnu::flatten, gnu::noinline]] Fate Switch::from_client(u32 client, u32 network, Frame& frame) {
    Endpoint* source = std::exchange(source_, nullptr);
    Account* account = std::exchange(account_, &client_accounts_[client]);
    account_->credit = 0;  // The sockets keep their own turns.
    Fate fate = to_outside(network, frame, true);
    source_ = source;
    account_ = account;
    return fate;
}

bool Switch::has_segmentation(u32 network, Offloads kind, u32 segment_size) {
    const Domain* domain = outsides_[network];
    return domain && cuts(domain->uplink->channel.device.offloads, kind, segment_size);
}

bool Switch::has_room_for_client(u32 client) {
    const Account& account = client_accounts_[client];
    return !account.blocker->is_up() ||
           account.blocker->outlet.find_room(account.number, account.wanted, true) == Room::now;
}

[[gnu::always_inline]] inline Fate Switch::to_outside(u32 network, Frame& frame, bool may_wait) {
    const Domain* domain = outsides_[network];
    if (!domain)
        return source_ ? drop(*source_, Drop::no_destination) : Fate::done;
    if (wire_size(frame.work) > domain->outside_largest)
        return drop(source_ ? *source_ : *domain->uplink, Drop::oversized);

    const Mac& destination = frame.ethernet().destination;
    if (domain->first_port) {  // The VLAN has a bridge too.
        if (destination.is_group()) {
            Layout layout;
            if (find_headers(frame, layout))
                guard_.listen(domain->network, frame, layout, now_);
            flood(*domain, frame, nullptr, false);
            return Fate::done;
        }
        if (Station* station =
                stations_.find(Stations::key(domain->network, number_of(destination))))
            return deliver(*station->port, frame, 0, may_wait && !account_->is_client);
    }
    return deliver(*domain->uplink, frame, domain->vlan, may_wait);
}

void Switch::drop_from_port(u32 port, Drop reason) {
    account_->credit -= search_cost;
    drop(*storage_[port], reason);
}

void Switch::drop_from_outside(u32 network, Drop reason) {
    account_->credit -= search_cost;
    if (const Domain* domain = outsides_[network])
        drop(source_ && source_->domain == domain ? *source_ : *domain->uplink, reason);
}

}  // namespace cairn::netsvc
