// A driver for the first NIC. Except for the relay's, its frames have a type of their own and no
// IP. The roles:
//
//   net-echo          sends each frame back
//   net-exchange MAC  checks what a `net-echo` there makes of frames of many sizes, and ends
//   net-ping MAC N    has it send N short frames back, one at a time, and stays on
//   net-flood MAC     sends the shortest frames there, as fast as it can
//   net-count         prints each sender's total after every `report_interval` frames
//   net-deaf          never gives the NIC a buffer
//   net-relay         sends the frames that UDP brings to port 9, and echoes all other UDP
//
// Each prints "ready" once its link is up.
#include "test/guests/platform/virtio.hpp"

namespace guest {
namespace {

constexpr u16 nic_id = 0x1041, experimental_type = 0xb588, ipv4_type = 0x0008;
constexpr u32 has_mtu = 1 << 3, has_mac = 1 << 5, merges = 1 << 15, has_status = 1 << 16;
constexpr u32 header_size = 12, shortest = 60, buffer_size = 1024;
constexpr u16 send_slots = queue_size / 2;
constexpr u8 timer_vector = 0x52;
constexpr u32 patience_nanoseconds = 200'000'000;
constexpr u64 report_interval = 4096;

struct [[gnu::packed]] Frame {
    u64 destination : 48, source : 48;
    u16 type;
    u32 number;
    u8 payload[9000 - sizeof(number)];
};
constexpr u32 payload_start = sizeof(Frame) - sizeof(Frame::payload);

Rings receiving, sending;
u8 buffers[queue_size][buffer_size];
Frame outgoing[send_slots], incoming;

void copy(void* to, const void* from, u64 size) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

void halt() {
    asm volatile("sti; hlt; cli" : : : "memory");
}

/// Asks for an interrupt with the next used entry. Returns false if there is one already.
bool is_drained(Rings& rings, u16 seen) {
    rings.used_event = seen;
    asm volatile("mfence" : : : "memory");
    return rings.used_index == seen;
}

class Nic : VirtioDevice {
public:
    explicit Nic(u16 type) : VirtioDevice(nic_id, {&receiving, &sending}), type_(type) {
        start(has_mtu | has_mac | merges | has_status);
        mac_ = configuration<u32>(0) | u64{configuration<u16>(4)} << 32;
        while (!(configuration<u16>(6) & 1))
            halt();
    }

    u32 longest() const { return 14 + configuration<u16>(10); }

    void listen() {
        for (u16 index = 0; index < queue_size; ++index)
            give(index);
    }

    /// The frame that send() sends next.
    Frame& next() {
        for (;;) {
            u16 done = sending.used_index;
            if (u16(sending.available_index - done) < send_slots)
                return outgoing[sending.available_index % send_slots];
            if (is_drained(sending, done))
                halt();
        }
    }

    void send(u64 destination, u32 size) {
        Frame& frame = outgoing[sending.available_index % send_slots];
        frame.source = mac_;
        frame.type = type_;
        send_as_it_is(destination, size);
    }

    void send_as_it_is(u64 destination, u32 size) {
        static constexpr u8 header[header_size] = {};
        u16 slot = sending.available_index % send_slots;
        outgoing[slot].destination = destination;
        sending.offer(2 * slot, {{header, header_size}, {&outgoing[slot], size}});
        if (sending.is_awaited())
            notify(1);
    }

    /// Fills `incoming` and returns its size. Returns 0 after any interrupt, or a foreign frame.
    u32 receive() {
        if (is_drained(receiving, seen_)) {
            halt();
            return 0;
        }
        u32 size = 0;
        u16 count = peek<u16>(reinterpret_cast<u64>(buffers[used(0)]) + 10);
        for (u32 skip = header_size; count-- != 0; skip = 0, ++seen_) {
            u32 length = used(1) - skip;
            if (size + length <= sizeof(incoming))
                copy(reinterpret_cast<u8*>(&incoming) + size, buffers[used(0)] + skip, length);
            size += length;
            give(u16(used(0)));
        }
        return incoming.type == type_ && size <= sizeof(incoming) ? size : 0;
    }

private:
    u32 used(unsigned word) const { return receiving.used[seen_ % queue_size][word]; }

    void give(u16 index) {
        receiving.offer(index, {{buffers[index], buffer_size, writable}});
        if (receiving.is_awaited())
            notify(0);
    }

    u64 mac_;
    u16 type_, seen_ = 0;
};

u64 parse_mac(const char* text) {
    auto digit = [](char character) -> u64 { return character % 16 + 9 * (character > '9'); };
    u64 mac = 0;
    for (unsigned byte = 0; byte < 6; ++byte)
        mac |= (digit(text[3 * byte]) << 4 | digit(text[3 * byte + 1])) << 8 * byte;
    return mac;
}

[[noreturn]] void echo(Nic& nic) {
    for (;;) {
        if (u32 size = nic.receive()) {
            copy(&nic.next(), &incoming, size);
            nic.send(incoming.source, size);
        }
    }
}

/// What gets no answer is sent again, since the peer or netsvc may be away.
void exchange(Nic& nic, u64 peer) {
    constexpr u32 total = 1024, burst = 16;
    u32 sizes = nic.longest() - shortest + 1;
    auto size_of = [&](u32 number) { return nic.longest() - number * 37 % sizes; };
    auto byte_of = [](u32 number, u32 index) { return u8(number + index + index / 251); };

    u64 damaged = 0;
    apic::write(apic::timer, timer_vector);
    for (u32 first = 0; first < total; first += burst) {
        for (u64 missing = bit(burst) - 1; missing != 0;) {
            for (u32 number = first; number < first + burst; ++number) {
                if (!(missing & bit(number - first)))
                    continue;
                Frame& frame = nic.next();
                frame.number = number;
                for (u32 index = 0, end = size_of(number) - payload_start; index < end; ++index)
                    frame.payload[index] = byte_of(number, index);
                nic.send(peer, size_of(number));
            }
            u32 timeouts = arrivals[timer_vector];
            apic::write(apic::initial_count, patience_nanoseconds);
            while (missing != 0 && arrivals[timer_vector] == timeouts) {
                u32 size = nic.receive(), number = incoming.number;
                if (size == 0 || incoming.source != peer || number - first >= burst)
                    continue;
                missing &= ~bit(number - first);
                damaged += size != size_of(number);
                for (u32 index = 0; index + payload_start < size; ++index)
                    damaged += incoming.payload[index] != byte_of(number, index);
            }
        }
    }
    check("frames of many sizes come back unchanged", damaged, 0);
}

/// Only the first is sent again, until the peer is there.
[[noreturn]] void ping(Nic& nic, u64 peer, u32 count) {
    apic::write(apic::timer, timer_vector);
    for (u32 number = 0; number < count;) {
        nic.next().number = number;
        nic.send(peer, shortest);
        u32 timeouts = arrivals[timer_vector], awaited = number;
        if (number < 2)
            apic::write(apic::initial_count, number == 0 ? patience_nanoseconds : 0);
        while (number == awaited && arrivals[timer_vector] == timeouts)
            number += nic.receive() && incoming.source == peer && incoming.number == awaited;
    }
    print("all frames are answered");
    for (;;)
        halt();
}

[[noreturn]] void flood(Nic& nic, u64 peer) {
    for (u32 number = 0;; ++number) {
        nic.next().number = number;
        nic.send(peer, shortest);
    }
}

[[noreturn]] void count(Nic& nic) {
    static struct {
        u64 mac, frames;
    } senders[16];
    for (u64 total = 0;;) {
        if (!nic.receive())
            continue;
        for (auto& sender : senders) {
            if (sender.frames == 0 || sender.mac == incoming.source) {
                sender = {incoming.source, sender.frames + 1};
                break;
            }
        }
        if (++total % report_interval != 0)
            continue;
        put("counts");
        for (auto [mac, frames] : senders) {
            if (frames != 0)
                put(" "), put(__builtin_bswap64(mac) >> 16), put("="), put(frames);
        }
        print();
    }
}

/// A datagram for port 9 is a list: a frame's size, how many of its first bytes follow, and those.
/// Each frame goes to the MAC that the datagram came from.
[[noreturn]] void relay(Nic& nic) {
    constexpr u32 protocol = 23, addresses = 26, ports = 34, length = 38, data = 42;
    const u8* in = reinterpret_cast<u8*>(&incoming);
    auto number_at = [&](u32 offset) { return u32(in[offset] << 8 | in[offset + 1]); };
    for (;;) {
        u32 size = nic.receive();
        if (size < data || in[protocol] != 17)
            continue;
        if (number_at(ports + 2) == 9) {
            for (u32 at = data; at < ports + number_at(length); at += 4 + number_at(at + 2)) {
                copy(&nic.next(), in + at + 4, number_at(at + 2));
                nic.send_as_it_is(incoming.source, number_at(at));
            }
            continue;
        }
        u8* out = reinterpret_cast<u8*>(&nic.next());
        auto swap = [&](u32 at, u32 half) {  // This changes no checksum.
            copy(out + at, in + at + half, half);
            copy(out + at + half, in + at, half);
        };
        copy(out, in, size);
        swap(addresses, 4);
        swap(ports, 2);
        nic.send(incoming.source, size);
    }
}

}  // namespace

void run_network(const char* role) {
    Nic nic(starts_with(role, "relay") ? ipv4_type : experimental_type);
    if (!starts_with(role, "deaf"))
        nic.listen();
    print("ready");
    if (starts_with(role, "echo"))
        echo(nic);
    if (starts_with(role, "exchange "))
        return exchange(nic, parse_mac(role + 9));
    if (starts_with(role, "ping "))
        ping(nic, parse_mac(role + 5), number_in(role + 23));
    if (starts_with(role, "flood "))
        flood(nic, parse_mac(role + 6));
    if (starts_with(role, "count"))
        count(nic);
    if (starts_with(role, "relay"))
        relay(nic);
    while (starts_with(role, "deaf"))
        halt();
    print("FAILED: the command line names a role: got ", role);
}

}  // namespace guest
