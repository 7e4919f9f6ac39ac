// A disk driver on a model of its device, with a stand-in for root. Time counts microseconds.
#pragma once

#include "lib/log.hpp"
#include "lib/platform.hpp"

#include <cstring>
#include <doctest/doctest.h>
#include <functional>
#include <memory>

namespace cairn {

inline constexpr u64 second = 1'000'000;

/// The driver runs only after a signal or its deadline, so a lost wake-up shows as a delay.
template <typename Driver, typename Model>
struct DriverRig : Platform {
    using Limits = decltype(Model::limits);

    struct Killed {};

    struct alignas(page_size) Dma {
        u8 bytes[DriverStart::dma_size];
    };

    explicit DriverRig(const Limits& limits = {}, u32 seed = 1, u64 base = 0x12'3450'0000)
        : dma_address(base), device(limits, time, seed) {
        std::memset(dma->bytes, 0xff, sizeof(dma->bytes));
        device.map(dma_address, dma->bytes);
        logged.clear();
        log_sink = [](std::string_view line) { (logged += line) += '\n'; };
    }

    virtual ~DriverRig() = default;

    u32 read_bar(unsigned bar, u32 offset, unsigned) override {
        if (bar != Model::bar)
            FAIL("the driver reads from the wrong BAR");
        count_down(calls_to_live);
        return device.read_register(offset);
    }

    void write_bar(unsigned, u32 offset, unsigned, u32 value) override {
        count_down(calls_to_live);
        device.write_register(offset, value);
        count_down(calls_to_live);
    }

    u64 now() override { return time; }

    void sleep(u64 deadline) override {
        count_down(calls_to_live);
        ++sleeps;
        REQUIRE(deadline > time);
        if (while_asleep)
            while_asleep();
        while (device.step()) {
        }
        if (!std::exchange(device.interrupts, false))
            time = std::max(time, deadline);
    }

    void signal_client() override {
        count_down(calls_to_live);
        ++client_signals;
    }

    static void count_down(u64& calls) {
        if (calls == 0)
            return;
        if (--calls == 0)
            throw Killed{};
    }

    void kill_driver() {
        driver.reset();
        ++kills;
    }

    bool is_gone() const { return ending == Ending::refused || ending == Ending::powered_off; }

    /// Starts the driver or lets it serve, if it has a reason to. Returns whether it had.
    bool run_driver() {
        is_signalled |= std::exchange(device.interrupts, false);
        if (is_gone() || (driver && !is_signalled && time < wakes_at))
            return false;
        try {
            if (auto outcome = driver ? serve() : start_driver(); !outcome) {
                driver.reset();
                ending = outcome.error();
                faults += ending == Ending::failed;
            }
        } catch (Killed) {
            kill_driver();
        }
        return true;
    }

    /// For when nothing else can happen: on to a deadline or root's next ping.
    void pass_time(u64 other_deadline = never) {
        u64 ping = (time / second + 1) * second;
        time = std::max(time, std::min({ping, wakes_at, other_deadline}));
        is_signalled |= time == ping;
    }

    static bool has_logged(std::string_view text) { return logged.contains(text); }

    static inline std::string logged;

    const u64 dma_address;
    u64 time = 1;
    Model device;
    std::unique_ptr<Dma> dma = std::make_unique<Dma>();
    std::unique_ptr<block::Channel> channel = std::make_unique<block::Channel>();
    DriverControl control{};
    DriverStart start{};
    u8 configuration[sizeof(start.configuration)] = {};
    std::unique_ptr<Driver> driver;

    std::function<void()> while_asleep;  ///< Called in the waits of bring-up and shutdown.
    u32 pci_id = 0;
    bool can_reset = true, is_signalled = false;
    u64 wakes_at = never;
    u64 calls_to_live = 0;  ///< If set, the driver is killed in that call to its platform.
    std::optional<Ending> ending;
    u32 faults = 0, kills = 0;
    u64 sleeps = 0, client_signals = 0;

private:
    Outcome<> start_driver() {
        if (can_reset)
            device.reset_function();
        start = {.service = {second, start.service.life + 1, faults},
                 .vendor_id = u16(pci_id >> 16),
                 .device_id = u16(pci_id),
                 .vectors = device.limits.has_messages,
                 .was_reset = can_reset,
                 .dma = {{reinterpret_cast<u64>(dma.get()), sizeof(Dma)}, dma_address}};
        start.bars[Model::bar].size = device.limits.bar_size;
        std::ranges::copy(configuration, start.configuration);
        driver = std::make_unique<Driver>(*this, start, control, *channel);
        TRY(driver->start());
        return serve();
    }

    Outcome<> serve() {
        is_signalled = false;
        wakes_at = TRY(driver->serve());
        return {};
    }
};

}  // namespace cairn
