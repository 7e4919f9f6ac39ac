// A NIC's driver between a model of its device and stand-ins for root and netsvc. Time counts
// microseconds.
#pragma once

#include "lib/log.hpp"
#include "lib/net_queue.hpp"
#include "lib/platform.hpp"
#include "test/host/nics/frames.hpp"

#include <cstring>
#include <functional>
#include <memory>
#include <string>

namespace cairn::nic_test {

inline constexpr u64 millisecond = 1000, second = 1000 * millisecond;
inline constexpr Mac own_mac{{0x52, 0x54, 0, 0x12, 0x34, 0x56}};

/// A subclass is the device. Nothing resets it between two of the driver's lives, and the driver
/// runs only after a signal or its deadline, so a lost wake-up shows as a delay.
class Rig : public Platform {
public:
    static constexpr u64 dma_address = 0x12'3450'0000, channel_address = 0x7'0000'0000;

    struct Received {
        net::Descriptor descriptor;
        Packet bytes;
    };

    Rig() {
        std::memset(dma_->bytes, 0xff, sizeof(dma_->bytes));
        start.dma = {{reinterpret_cast<u64>(dma_.get()), sizeof(Dma)}, dma_address};
        start.channel_device_address = channel_address;
        start.service.tsc_hz = second;
        control.link.client_life = 1;
        restart_netsvc();
        logged.clear();
        log_sink = [](std::string_view line) { (logged += line) += '\n'; };
    }

    virtual ~Rig() = default;

    // The device.

    /// A frame comes from the wire. Returns whether there was room for it.
    virtual bool hear(const Packet& packet) = 0;

    /// In Mb/s, or 0.
    virtual void set_link(u32 speed) = 0;

    bool work() { return !is_absent && step(); }

    std::function<void(unsigned bar, u32 offset, u32& value)> on_read;
    u32 lowest_speed = 100;
    std::vector<Packet> wire;  ///< What it has sent.
    bool is_absent = false;    ///< Its registers read as all ones.
    bool is_stalled = false;   ///< It sends nothing.
    u64 register_reads = 0, register_writes = 0, interrupts = 0;

    // Root.

    /// Gives the device and the driver a turn each. Returns whether one had a use for it.
    bool step_both() {
        bool has_worked = work();
        return run_driver() || has_worked;
    }

    /// Until nothing more happens without time passing.
    void settle() {
        for (u32 turns = 0; step_both(); ++turns) {
            if (turns > 10'000)
                FAIL("the driver never sleeps\n", logged);
        }
    }

    void run_for(u64 duration) {
        for (u64 end = time + duration; settle(), time < end;)
            pass_time(end);
    }

    /// That must come about within the simulated minute.
    void run_until(auto is_done) {
        for (u64 end = time + 60 * second; settle(), !is_done(); pass_time(end)) {
            if (time >= end)
                FAIL("nothing happens\n", logged);
        }
    }

    /// Lets the driver do what it has reason to. Polling and throttling get the time for that.
    void react() {
        settle();
        run_for(std::min(wakes_at_, next_event()) == never ? 0 : 4 * millisecond);
    }

    void bring_up() {
        run_until([&] { return channel->device.speed != 0 || ending; });
    }

    void kill_driver() {
        serve_ = nullptr;
        channel->device.speed = 0;
    }

    void shut_down() {
        control.service.shuts_down = 1;
        is_signalled_ = true;
        settle();
    }

    static bool has_logged(std::string_view text) { return logged.contains(text); }

    static inline std::string logged;

    u64 time = 1;
    DriverStart start{};
    DriverControl control{};
    std::optional<Ending> ending;  ///< Once it is set, no new life starts.
    u64 calls_to_live = 0;         ///< If set, the driver is killed in that call to its platform.
    u64 turns_served = 0;

    // Netsvc.

    void restart_netsvc() {
        sender_.emplace(channel->to_device);
        receiver_.emplace(channel->to_service);
        (void)receiver_->release();
        is_signalled_ = true;
    }

    /// Returns whether there was room.
    bool send(const Packet& packet, net::Descriptor descriptor = {}) {
        descriptor.size = u32(packet.size());
        if (!sender_->has_room(descriptor.size))
            return false;
        std::memcpy(sender_->next(), packet.data(), packet.size());
        sender_->push(descriptor);
        is_signalled_ |= sender_->publish();
        return true;
    }

    /// With a `segment_size`, the NIC is to cut it. Otherwise it is to finish the checksum.
    bool send(Shape shape, Bytes payload, u16 segment_size = 0) {
        Offloads kind = !segment_size ? Offloads::none
                        : shape.is_v6 ? Offloads::tcp6
                                      : Offloads::tcp4;
        return send(unfinished(shape, payload),
                    {0, Offloads::checksum | kind, 0, shape.transport_start(),
                     shape.checksum_offset(), segment_size, shape.network_start(),
                     shape.payload_start()});
    }

    /// Frames come only with a signal, as they do for a netsvc that sleeps.
    std::vector<Received> receive() {
        std::vector<Received> frames;
        if (!std::exchange(is_netsvc_signalled_, false))
            return frames;
        do {
            while (auto frame = receiver_->peek()) {
                auto bytes = receiver_->bytes(*frame);
                frames.push_back({*frame, {bytes.data(), bytes.data() + bytes.size()}});
                receiver_->pop(*frame);
            }
        } while (!receiver_->may_sleep());
        is_signalled_ |= receiver_->release();
        return frames;
    }

    void signal_driver() { is_signalled_ = true; }

    std::unique_ptr<net::Channel> channel = std::make_unique<net::Channel>();

protected:
    virtual u32 read_register(unsigned bar, u32 offset, unsigned size) = 0;
    virtual void write_register(unsigned bar, u32 offset, unsigned size, u32 value) = 0;

    /// Does what it has been given. Returns whether there was something.
    virtual bool step() = 0;

    /// When `step` has something to do without being given more.
    virtual u64 next_event() const { return never; }

    /// Calls `launch<Driver>()`.
    virtual Outcome<> start_driver() = 0;

    template <typename Driver>
    Outcome<> launch() {
        auto driver = std::make_shared<Driver>(*this, start, control, *channel);
        serve_ = [driver] { return driver->serve(); };
        return driver->start();
    }

    void interrupt() {
        ++interrupts;
        is_signalled_ = true;
    }

    /// Fails the test outside the driver's memory and the slots that a NIC has to reach.
    u8* reach(u64 address, u64 size, bool writes) {
        if (fits(address - dma_address, size, sizeof(Dma)))
            return dma_->bytes + (address - dma_address);
        u64 queue = writes ? offsetof(net::Channel, to_service) : offsetof(net::Channel, to_device);
        if (!fits(address - channel_address - queue, size, sizeof(net::Queue::slots)))
            FAIL("DMA of ", size, " bytes at ", address);
        return reinterpret_cast<u8*>(channel.get()) + (address - channel_address);
    }

    template <typename T>
    T& in_memory(u64 address) {
        return *reinterpret_cast<T*>(reach(address, sizeof(T), true));
    }

    void add_capability(u8 at, std::vector<u8> bytes) {
        bytes[1] = std::exchange(start.configuration[0x34], at);
        start.configuration[0x06] = 1 << 4;
        std::memcpy(&start.configuration[at], bytes.data(), bytes.size());
    }

private:
    struct Killed {};

    struct alignas(page_size) Dma {
        u8 bytes[DriverStart::dma_size];
    };

    u32 read_bar(unsigned bar, u32 offset, unsigned size) final {
        check_access(bar, offset, size);
        ++register_reads;
        u32 value = is_absent ? u32(bit(8 * size) - 1) : read_register(bar, offset, size);
        if (on_read)
            on_read(bar, offset, value);
        return value;
    }

    void write_bar(unsigned bar, u32 offset, unsigned size, u32 value) final {
        check_access(bar, offset, size);
        ++register_writes;
        if (!is_absent)
            write_register(bar, offset, size, value);
    }

    u64 now() final { return time; }

    void sleep(u64 deadline) final {
        count_down();
        work();
        if (!std::exchange(is_signalled_, false))
            time = std::max(time, deadline);
    }

    void signal_client() final {
        count_down();
        is_netsvc_signalled_ = true;
    }

    void check_access(unsigned bar, u32 offset, unsigned size) {
        count_down();
        if (bar >= 6 || !fits(offset, size, start.bars[bar].size) || offset % size != 0)
            FAIL("an access of ", size, " bytes at ", offset, " in BAR ", bar);
    }

    void count_down() {
        if (calls_to_live == 0)
            return;
        if (--calls_to_live == 0)
            throw Killed{};
    }

    void pass_time(u64 end) {
        u64 ping = (time / second + 1) * second;
        time = std::min({ping, wakes_at_, next_event(), end});
        is_signalled_ |= time == ping;
    }

    /// Starts the driver or lets it serve, if it has a reason to. Returns whether it had.
    bool run_driver() {
        if (ending || (serve_ && !is_signalled_ && time < wakes_at_))
            return false;
        wakes_at_ = never;
        try {
            if (auto outcome = take_turn(); !outcome) {
                ending = outcome.error();
                kill_driver();
            }
        } catch (Killed) {
            // A signal may be lost with it, which root makes good.
            is_netsvc_signalled_ = true;
            kill_driver();
        }
        return true;
    }

    Outcome<> take_turn() {
        if (!serve_) {
            ++start.service.life;
            time += 10;  // Root takes longer than that to start a process.
            TRY(start_driver());
        }
        is_signalled_ = false;
        ++turns_served;
        wakes_at_ = TRY(serve_());
        return {};
    }

    std::unique_ptr<Dma> dma_ = std::make_unique<Dma>();
    std::function<Outcome<u64>()> serve_;
    std::optional<net::Sender> sender_;
    std::optional<net::Receiver> receiver_;
    bool is_signalled_ = false, is_netsvc_signalled_ = false;
    u64 wakes_at_ = never;
};

/// Both ways, with nothing left over from before.
inline void check_frames_pass(Rig& rig, u32 seed) {
    rig.react();
    rig.receive();
    rig.react();
    rig.wire.clear();
    Packet packet = pattern(100 + seed % 5000, seed);
    REQUIRE((rig.send(packet) && rig.hear(packet)));
    rig.react();
    auto frames = rig.receive();
    REQUIRE((frames.size() == 1 && frames[0].bytes == packet));
    REQUIRE((rig.wire == std::vector(1, packet)));
}

/// Each is a device that behaves, at 1 Gb/s.
std::unique_ptr<Rig> make_82540(), make_82574(), make_virtio(), make_polled_virtio(), make_82599(),
    make_polled_82599();

}  // namespace cairn::nic_test
