// virtio-net between a driver and netsvc.
#include "test/host/virtio/nic_rig.hpp"

#include "lib/packet.hpp"
#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

using net::Offloads;

constexpr u64 outbox = 0x1'0000, inbox = 4 * GiB, microsecond = 1000;
constexpr u16 writable = Descriptor::writable;
constexpr u32 header_size = sizeof(FrameHeader);

Data pattern(size_t size, u8 seed = 0) {
    Data data(size);
    for (size_t index = 0; index < size; ++index)
        data[index] = u8(seed + index + index / 251);
    return data;
}

struct Wire {
    std::unique_ptr<net::Channel> storage = std::make_unique<net::Channel>();
};

struct Bench : Wire, NicRig {
    Bench() : NicRig(*storage, 2 * MiB) { start(); }

    /// Only notifies if the device has asked for that.
    void send(const Data& frame, FrameHeader header = {}) {
        poke(outbox, header);
        std::ranges::copy(frame, at(outbox + header_size, frame.size()).begin());
        sending.link(sending.descriptors, 0, {{outbox, u32(header_size + frame.size())}});
        post(sending, 0);
    }

    void give(u32 size, unsigned count = 1) {
        for (; count != 0; --count) {
            u16 head = receiving.next_available % receiving.queue_size;
            receiving.link(receiving.descriptors, head, {{inbox + 4096 * head, size, writable}});
            post(receiving, head);
        }
    }

    void post(Driver& queue, u16 head) {
        queue.offer(head);
        if (queue.is_awaited()) {
            ++notifications;
            queue.notify();
        }
    }

    void arrive(const net::Descriptor& frame, u8 seed = 0) {
        inject(frame, pattern(frame.size, seed));
        hear();
    }

    /// Joins the buffers of the next frame, and leaves its header in `last`.
    Data collect() {
        Data frame;
        for (u16 count = 0; count == 0 || count < last.buffers; ++count) {
            auto used = receiving.take_used();
            if (!used)
                return {};
            Bytes bytes = at(inbox + 4096 * used->head, used->size);
            if (count == 0)
                last = *read_at<FrameHeader>(bytes, 0);
            frame.insert(frame.end(), bytes.begin() + (count ? 0 : header_size), bytes.end());
        }
        return frame;
    }

    unsigned count_sent() {
        unsigned count = 0, returned = 0;
        while (extract())
            ++count;
        while (sending.take_used())
            ++returned;
        REQUIRE(returned + (nic.deadline() != never) >= count);  // One may wait for a poll.
        return count;
    }

    void arrive_at_once(unsigned frames) {
        give(100, frames);
        for (unsigned count = 0; count < frames; ++count)
            inject({.size = 60}, pattern(60));
        hear();
        while (receiving.take_used()) {
        }
    }

    /// As the machine does, once `gap` has passed after each.
    void stream(unsigned frames, u64 gap, u32 size = 60) {
        for (; frames != 0; --frames) {
            send(pattern(size));
            now += gap;
            nic.advance(now);
        }
    }

    u64 link() { return chipset.read_memory(0, {receiving.configuration + 6}, 2); }

    FrameHeader last;
    unsigned notifications = 0;
};

constexpr net::Descriptor segments(u32 size, Offloads version) {
    return {size, version | Offloads::checksum, 0, 34, 16, 1448, 14, 66};
}

/// A TCP segment with 12 bytes of options, as a NIC passes it on.
struct Segment {
    static constexpr u32 full = 1000;

    /// It follows `number` full ones.
    Segment(bool is_ipv4, u32 number, u32 payload = full) : tcp_start(is_ipv4 ? 34 : 54) {
        bytes.resize(tcp_start + 32);
        Data stream = pattern(number * full + payload);
        bytes.insert(bytes.end(), stream.end() - payload, stream.end());
        at<net::EthernetHeader>(0).type = is_ipv4 ? 0x0800 : 0x86dd;
        if (is_ipv4) {
            ip() = {0x45, 0, u16(52 + payload), u16(0xffff + number), 0, 64, 6, 0, 1, 2};
            ip().checksum = net::Checksum().add(Bytes(bytes).subspan(14, 20)).finished();
        } else {
            at<net::Ipv6Header>(14) = {6 << 28, u16(32 + payload), 6, 64, {0, 1}, {0, 2}};
        }
        tcp() = {80, 90, number * full - 1500, 7, 8 << 4, net::TcpHeader::ack, 99, u16(number), 0};
    }

    template <typename Header>
    Header& at(u32 offset) {
        return *reinterpret_cast<Header*>(&bytes[offset]);
    }
    net::Ipv4Header& ip() { return at<net::Ipv4Header>(14); }
    net::TcpHeader& tcp() { return at<net::TcpHeader>(tcp_start); }

    void reach(Bench& bench) const {
        bench.inject({.size = u32(bytes.size()), .is_verified = is_verified}, bytes);
    }

    u16 tcp_start;
    Data bytes;
    bool is_verified = true;
};

/// Runs the rest of a test with an event index, and with the ring's flag instead.
u64 each_way_to_mute() {
    u64 declined = 0;
    SUBCASE("event index") {}
    SUBCASE("flag") {
        declined = Driver::event_index;
    }
    return declined;
}

}  // namespace

TEST_CASE_FIXTURE(Bench, "a NIC tells its address, MTU and features") {
    CHECK(read_configuration(nic_slot, 0) == 0x1041'1af4);
    CHECK(read_configuration(nic_slot, 8) == 0x0200'0001);
    CHECK(receiving.read(common::queue_count, 2) == 2);
    CHECK(receiving.offered() == 0x1'3001'99ab);
    CHECK(chipset.read_memory(0, {receiving.configuration}, 8) == 0x0706'0504'0302);
    CHECK(chipset.read_memory(0, {receiving.configuration + 10}, 2) == 9000);
}

TEST_CASE_FIXTURE(Bench, "the link is netsvc's, and each change interrupts") {
    for (u32 speed : {1000, 0, 10}) {
        u64 generation = receiving.read(common::generation, 1);
        wire.service.speed = speed;
        nic.answer_signal();
        CHECK(link() == (speed != 0));
        CHECK(take_interrupt(chipset) == Driver::configuration_vector);
        CHECK(receiving.read(common::generation, 1) != generation);
    }
    nic.answer_signal();
    CHECK(take_interrupt(chipset) == 0);
    start();
    CHECK(link() == 1);
}

TEST_CASE_FIXTURE(Bench, "netsvc is offered what the running driver has agreed to") {
    CHECK(wire.device.speed != 0);
    CHECK(wire.device.frame_limit == 9018);
    CHECK(wire.device.offloads == (Offloads::checksum | Offloads::tcp4 | Offloads::tcp6));
    start(takes_tcp4 | merges);
    CHECK(wire.device.frame_limit == 9018);
    CHECK(wire.device.offloads == (Offloads::checksum | Offloads::tcp6));
    start(takes_sums | merges | knows_mtu);
    CHECK(wire.device.frame_limit == 1518);
    CHECK(wire.device.offloads == Offloads::none);

    net_signals = 0;
    SUBCASE("reset") {
        receiving.write(common::status, 1, 0);
    }
    SUBCASE("no bus mastering") {
        write_configuration(nic_slot, 4, 3, 2);
    }
    SUBCASE("a broken queue") {
        sending.send({{outbox, 64, Descriptor::has_next}});
    }
    CHECK(wire.device.speed == 0);
    CHECK(net_signals == 1);
}

TEST_CASE_FIXTURE(Bench, "frames cross however their buffers are split") {
    start(merges);
    Data frame = pattern(100);
    for (u32 cut = 0; cut <= header_size + 100; ++cut) {
        poke(outbox, FrameHeader{.flags = 1, .checksum_start = 34, .checksum_offset = 6});
        std::ranges::copy(frame, at(outbox + header_size, 100).begin());
        sending.send({{outbox, cut}, {outbox + cut, header_size + 100 - cut}});
        now += 1000 * microsecond;
        auto sent = extract();
        REQUIRE(sent);
        CHECK((sent->second == frame && sent->first.checksum_offset == 6));
        CHECK(sending.take_used() == Used{0, 0});

        receiving.send({{inbox, cut, writable}, {inbox + cut, 200 - cut, writable}});
        arrive({.size = 100}, u8(cut));
        CHECK(collect() == pattern(100, u8(cut)));
        CHECK(last == FrameHeader{.buffers = 1});
    }
}

TEST_CASE_FIXTURE(Bench, "offloads pass in both directions") {
    for (auto [kind, version] : {std::pair{u8{1}, Offloads::tcp4}, {4, Offloads::tcp6}}) {
        send(pattern(net::max_frame_size), {1, kind, 66, 1448, 34, 16});
        auto [frame, bytes] = extract().value();
        CHECK(bytes == pattern(net::max_frame_size));
        CHECK(frame.offloads == (version | Offloads::checksum));
        CHECK((frame.checksum_start == 34 && frame.checksum_offset == 16));
        CHECK(frame.segment_size == 1448);

        give(4096, 17);
        arrive(segments(net::max_frame_size, version));
        CHECK(collect() == pattern(net::max_frame_size));
        CHECK(last == FrameHeader{1, kind, 66, 1448, 34, 16, 17});
    }
    give(4096, 2);
    arrive({100, Offloads::checksum, 1, 34, 6});
    CHECK((collect().size() == 100 && last == FrameHeader{1, 0, 0, 0, 34, 6, 1}));
    arrive({.size = 100, .is_verified = 1});
    CHECK((collect().size() == 100 && last.flags == 2));

    start(takes_sums);
    give(4096);
    arrive({.size = 100, .is_verified = 1});
    CHECK((collect().size() == 100 && last.flags == 0));
    send(pattern(100), {.flags = 2});
    CHECK(extract().value().first.is_verified == 0);
}

TEST_CASE_FIXTURE(Bench, "a bad frame from the guest is dropped, and the next one goes") {
    start(sends_tcp4);
    send({});
    send(pattern(net::max_frame_size + 1));
    send(pattern(100), {1, 1, 66, 1448, 34, 16});
    now += 1000 * microsecond;
    send(pattern(100), {1, 3, 66, 1448, 34, 16});
    send(pattern(100), {0, 4, 66, 1448, 34, 16});
    now += 1000 * microsecond;
    sending.send({{outbox, 4}});
    sending.send({{outbox, 12}, {2 * GiB, 60}});
    CHECK(logged.size() == 1 + 7);  // The first is about the rig's disk.
    CHECK(peek<u16>(sending.used + 2) == 7);
    send(pattern(60));
    CHECK(extract().value().second == pattern(60));
    CHECK(!extract());
}

TEST_CASE_FIXTURE(Bench, "the guest gets no frame that its driver has not agreed to") {
    arrive({.size = 70});
    start(takes_tcp6);
    wire.device.offloads = ~Offloads::none;
    wire.device.frame_limit = ~0U;
    give(4096, 8);
    for (net::Descriptor frame : {{.size = 13},
                                  {.size = 9019},
                                  {9019, Offloads::checksum},
                                  {100, Offloads{8}},
                                  {100, Offloads::checksum, 0, 90, 9},
                                  {100, Offloads::checksum, 0, 0xffff, 0xffff},
                                  {100, Offloads::tcp4, 0, 34, 16, 0},
                                  {100, Offloads::tcp4, 0, 34, 16, 10, 14, 101},
                                  segments(3000, Offloads::tcp6)})
        arrive(frame);
    wire.to_device.produced.index += 1000;
    nic.answer_signal();
    CHECK(!receiving.take_used());
    CHECK(logged.back().contains("netsvc's queue makes no sense"));

    to_guest = net::Sender(wire.to_device);
    arrive({.size = 9018});
    CHECK(collect() == pattern(9018));
}

TEST_CASE_FIXTURE(Bench, "frames wait for buffers, and only then is the device notified") {
    start(each_way_to_mute());
    give(1000);
    notifications = 0;
    give(1000);
    CHECK(notifications == 0);
    arrive({.size = 4000}, 1);
    arrive({.size = 60}, 2);
    give(1000, 2);
    CHECK(!receiving.take_used());
    CHECK(take_interrupt(chipset) == 0);
    CHECK(to_guest.room() == net::slot_count - 3);

    give(1000, 2);
    CHECK(take_interrupt(chipset) == Driver::queue_vector);
    CHECK((collect() == pattern(4000, 1) && last.buffers == 5));
    CHECK(collect() == pattern(60, 2));
    CHECK(to_guest.room() == net::slot_count);
    give(1000, 8);
    CHECK(notifications == 4);
}

TEST_CASE_FIXTURE(Bench, "a frame that can never fit does not hold up the next") {
    SUBCASE("merged") {
        start(0, 4);
    }
    SUBCASE("not merged") {
        start(merges, 4);
    }
    give(1000, 4);
    arrive({.size = 4000});
    arrive({.size = 988});
    CHECK(collect() == pattern(988));
    CHECK(!receiving.take_used());
}

TEST_CASE_FIXTURE(Bench, "a useless receive buffer stops the device") {
    for (Descriptor buffer :
         {Descriptor{inbox, 11, writable}, {inbox, 2000}, {2 * GiB, 2000, writable}}) {
        start();
        give(20);
        receiving.link(receiving.descriptors, 1, {buffer});
        post(receiving, 1);
        arrive({.size = 60});
        CHECK(receiving.status() == 0x4f);
        CHECK(!receiving.take_used());
    }
}

TEST_CASE_FIXTURE(Bench, "a full channel holds the guest back, and loses nothing") {
    start(each_way_to_mute());
    Data frame = pattern(64 * KiB);
    for (bool netsvc_restarts : {false, true}) {
        notifications = 0;
        for (unsigned count = 0; count < 20; ++count, now += 1000 * microsecond)
            send(frame);
        CHECK(u16(peek<u16>(sending.used + 2) - sending.next_used) == 16);
        CHECK(notifications == 17);
        if (netsvc_restarts) {
            from_guest = net::Receiver(wire.to_service);
            has_news = from_guest.release();
        } else {
            CHECK(count_sent() == 16);
        }
        hear();
        CHECK(count_sent() == 4);
    }
    send(frame);
    CHECK(extract().value().second == frame);
}

TEST_CASE_FIXTURE(Bench, "a batch costs one signal and one interrupt") {
    arrive_at_once(10);
    CHECK(peek<u16>(receiving.used + 2) == 10);
    CHECK(take_interrupt(chipset) == Driver::queue_vector);
    CHECK(take_interrupt(chipset) == 0);

    net_signals = 0;
    stream(3, 1000 * microsecond);
    CHECK(net_signals == 1);
}

TEST_CASE_FIXTURE(Bench, "a stream is polled until it ends, or the guest halts") {
    start(each_way_to_mute());
    for (bool halts : {false, true}) {
        notifications = 0;
        stream(4, 20 * microsecond);
        CHECK(std::exchange(is_signalled, false));
        CHECK(count_sent() == 4);
        stream(16, 5 * microsecond);
        CHECK(count_sent() == 16);
        stream(25, 5 * microsecond);
        CHECK(count_sent() == 20);
        CHECK(notifications == 4);
        if (halts) {
            nic.note_halt();
        } else {
            nic.advance(now = nic.deadline());
            nic.advance(now += 100 * microsecond);
        }
        CHECK(count_sent() == 5);
        CHECK(nic.deadline() == never);
        stream(1, 1000 * microsecond);
        CHECK(count_sent() == 1);
    }
}

TEST_CASE_FIXTURE(Bench, "a stream that a halt has ended goes on with one notification") {
    start(each_way_to_mute());
    auto burst = [&](unsigned frames) {
        notifications = 0;
        stream(1, 10 * microsecond);
        CHECK(count_sent() == 1);
        stream(frames - 1, 10 * microsecond);
        nic.note_halt();
        nic.note_halt();
        CHECK(count_sent() == frames - 1);
        CHECK(sending.next_used == sending.next_available);
        return notifications;
    };
    CHECK(burst(30) == 4);
    CHECK(burst(30) == 1);
    CHECK(burst(2) == 1);
    CHECK(burst(2) == 2);

    CHECK(burst(8) == 4);
    unsigned bursts = 0;
    while (bursts < 1000 && burst(8) == 1)
        ++bursts;
    CHECK(bursts == 127);  // Then the pace is measured again.
}

TEST_CASE_FIXTURE(Bench, "frames wait for half a backlog or a few of bulk, and at most 1 ms") {
    struct Case {
        unsigned backlog;
        u32 size;
        u64 gap, wait;  // In microseconds. With a wait of 0, nothing is polled.
    };
    for (auto [backlog, size, gap, wait] : {Case{1, 60, 10, 100},
                                            {1, 60, 40, 0},
                                            {10, 60, 10, 100},
                                            {10, 60, 40, 200},
                                            {60, 60, 40, 1000},
                                            {60, 60, 400, 0},
                                            {1, 32 * KiB - 1, 40, 0},
                                            {1, 32 * KiB, 40, 320}}) {
        nic.note_halt();
        arrive_at_once(backlog);
        stream(3, gap * microsecond, size);
        stream(1, 0, size);
        CHECK(nic.deadline() == (wait ? now + wait * microsecond : never));
        CHECK(count_sent() == 4);
    }
}

TEST_CASE_FIXTURE(Bench, "a bulk transfer stays polled through short bursts and a slow stretch") {
    auto burst = [&](unsigned frames) {
        notifications = 0;
        stream(frames, 40 * microsecond, 32 * KiB);
        count_sent();
        return notifications;
    };
    CHECK(burst(8) == 4);
    for (unsigned count = 0; count < 3; ++count) {
        nic.note_halt();
        CHECK(burst(2) == 1);
    }
    CHECK(burst(2) == 0);
    nic.advance(now = nic.deadline());
    CHECK(burst(1) == 0);
    nic.advance(now = nic.deadline());
    CHECK(nic.deadline() == never);
    CHECK(burst(8) == 1);
}

TEST_CASE_FIXTURE(Bench, "a stream that falls behind is left alone, unless it has been long") {
    unsigned frames = 0, notified = 0;
    SUBCASE("a short one") {
        frames = 30;
        notified = 20;
    }
    SUBCASE("a long one") {
        frames = 50;
        notified = 1;
    }
    for (unsigned count = 0; count < frames; ++count) {
        stream(1, 10 * microsecond);
        count_sent();
    }
    while (nic.deadline() != never) {
        stream(1, 0);
        nic.advance(now = nic.deadline());
    }
    notifications = 0;
    stream(20, 10 * microsecond);
    CHECK(notifications == notified);
}

TEST_CASE_FIXTURE(Bench, "a guest that waits for answers is seldom kept waiting") {
    unsigned delays = 0;
    SUBCASE("it halts") {
        for (; now < 10'000 * microsecond; nic.note_halt()) {
            stream(1, 10 * microsecond);
            delays += count_sent() == 0;
        }
        CHECK(delays == 0);
    }
    SUBCASE("it spins") {
        while (now < 10'000 * microsecond) {
            for (stream(1, 10 * microsecond); count_sent() == 0; ++delays)
                nic.advance(now = nic.deadline());
        }
        CHECK(delays == 6);
    }
}

TEST_CASE_FIXTURE(Bench, "a quiesced NIC leaves RAM alone, and then catches up") {
    give(100);
    nic.set_quiesced(true);
    send(pattern(60));
    Data before = ram;
    arrive({.size = 60});
    CHECK((ram == before && !extract()));
    nic.set_quiesced(false);
    CHECK(collect() == pattern(60));
    CHECK(count_sent() == 1);
}

TEST_CASE_FIXTURE(Bench, "TCP segments that follow each other arrive as one frame") {
    for (bool is_ipv4 : {true, false}) {
        give(1536, 3);
        Segment(is_ipv4, 0).reach(*this);
        Segment(is_ipv4, 1).reach(*this);
        Segment third(is_ipv4, 2, 300), whole(is_ipv4, 0, 2300), after(is_ipv4, 3);
        whole.tcp().flags = third.tcp().flags |= net::TcpHeader::psh;
        whole.tcp().checksum = 1 + 2 + 6 + 2332;  // The pseudo-header's sum.
        after.tcp().sequence = 800;
        third.reach(*this);
        after.reach(*this);
        hear();
        CHECK(collect() == whole.bytes);
        u16 start = whole.tcp_start;
        CHECK(last == FrameHeader{1, u8(is_ipv4 ? 1 : 4), u16(start + 32), 1000, start, 16, 2});
        CHECK(collect() == after.bytes);
    }
}

TEST_CASE_FIXTURE(Bench, "segments whose headers differ in any bit that matters stay apart") {
    for (bool is_ipv4 : {true, false}) {
        Segment first(is_ipv4, 0);
        for (u32 offset = 0, tcp = first.tcp_start; offset < tcp + 32; ++offset) {
            CAPTURE(offset);
            Segment second(is_ipv4, 1);
            second.bytes[offset] ^= 1;
            give(4096, 2);
            first.reach(*this);
            second.reach(*this);
            hear();
            bool is_checksum = offset / 2 == (tcp + 16) / 2 || (is_ipv4 && offset / 2 == 12);
            if (is_checksum)
                second.reach(*this), hear();
            CHECK((collect() == first.bytes) != is_checksum);
            CHECK(collect() == second.bytes);
        }
    }
}

TEST_CASE_FIXTURE(Bench, "segments that cannot be joined arrive unchanged") {
    Segment first(true, 0), second(true, 1);
    auto both = [&](auto change) { change(first), change(second); };
    SUBCASE("the first is unverified") {
        first.is_verified = false;
    }
    SUBCASE("the second is unverified") {
        second.is_verified = false;
    }
    SUBCASE("the second is longer") {
        second = Segment(true, 1, 1001);
    }
    SUBCASE("the second is empty") {
        second = Segment(true, 1, 0);
    }
    SUBCASE("the second is padded") {
        second = Segment(true, 1, 2);
        second.bytes.push_back(0);
    }
    SUBCASE("fragments") {
        both([](Segment& each) { each.ip().fragment = net::Ipv4Header::more_fragments; });
    }
    SUBCASE("IP options") {
        both([](Segment& each) { each.ip().version_and_size = 0x46; });
    }
    SUBCASE("a flag") {
        both([](Segment& each) { each.tcp().flags |= net::TcpHeader::cwr; });
    }
    SUBCASE("declined segmentation") {
        start(takes_tcp4);
    }
    SUBCASE("declined merging") {
        start(merges);
    }
    give(4096, 2);
    first.reach(*this);
    second.reach(*this);
    hear();
    CHECK(collect() == first.bytes);
    CHECK(collect() == second.bytes);
}

TEST_CASE_FIXTURE(Bench, "a run of segments has a limit, and waits for no more buffers than one") {
    for (u32 number = 0; number < 67; ++number)
        Segment(true, number).reach(*this);
    hear();
    give(1536);
    CHECK(collect() == Segment(true, 0).bytes);
    for (unsigned count = 0; count < 20; ++count) {
        u16 head = receiving.next_available % receiving.queue_size;
        receiving.link(receiving.descriptors, head, {{inbox + 4096 * head, 4096, writable}});
        receiving.offer(head);
    }
    receiving.notify();
    CHECK(collect().size() == 66 + 64 * Segment::full);
    CHECK(collect().size() == 66 + 2 * Segment::full);
}

}  // namespace cairn::vmm::test
