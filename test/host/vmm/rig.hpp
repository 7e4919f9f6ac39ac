// A guest without a CPU: tests play its instructions, and this plays the kernel and the console.
#pragma once

#include "lib/log.hpp"
#include "test/host/trust/mappings.hpp"
#include "vmm/cpu/virtual_cpu.hpp"
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace cairn::vmm::test {

/// A host CPU that claims every feature there is, and every one that there may ever be.
Cpuid boastful_cpu(u32 leaf, u32 subleaf);

struct Ended {
    Ending ending;
};

std::optional<Ending> ending_of(const std::function<void()>& action);

/// A handler has gone to sleep, and nothing will wake it.
struct Asleep {};

struct NoSignal {
    static void up() {}
};

/// One vCPU of the current Rig.
struct Player {
    static constexpr u64 code = 0x1000;

    /// State that is neither sent nor asked for reads as garbage, and only what the reply names
    /// goes back.
    void exit(Exit reason, u64 length = 0, u64 detail = 0);

    /// Puts `bytes` at RIP and exits on them.
    void run(Exit reason, std::initializer_list<u8> bytes, u64 detail = 0);

    u8 in(u16 port);
    void out(u16 port, u8 value);
    Cpuid cpuid(u32 leaf, u32 subleaf = 0);
    std::optional<u64> read_msr(u32 index);
    bool write_msr(u32 index, u64 value);

    /// The pending event without its valid bit, or 0; as if the CPU had delivered it.
    u32 take_event();

    CpuState guest{};
    CpuState message{};
    bool signalled = false;
    u64 badges = 0;  ///< Of signallers other than the VMM itself.
    unsigned sleeps = 0;
    unsigned max_sleeps = ~0U;        ///< A timer that cannot end a halt would wake it for ever.
    std::function<void()> meanwhile;  ///< Runs when the handler sleeps with no deadline.
    std::unique_ptr<VirtualCpu> cpu;
};

struct Setup {
    std::vector<u16> host_cpus = {0};  ///< One for each vCPU.
    bool manages = false;
    u64 ram_size = 64 * KiB;
    GuestTrust trust{};
    GuestBackend backend{};
};

/// Also plays vCPU 0, which starts in flat 32-bit protected mode. The others have had no exit yet.
struct Rig : Player {
    static constexpr u64 tsc_hz = 2'000'000'000;
    static constexpr u64 start_tsc = 7 * tsc_hz;
    static constexpr u64 unix_seconds = 1'800'000'000;  ///< At host TSC 0.
    static inline Rig* current;

    explicit Rig(Virtualization virtualization = Virtualization::vt_x, bool has_lengths = true,
                 const Setup& setup = {});

    Player& player(unsigned number) { return number == 0 ? *this : others[number - 1]; }

    std::string take_output(unsigned channel = 0);
    void type(std::string_view text, unsigned channel = 0);

    bool tells_length;
    u64 now = start_tsc;
    unsigned fetches = 0;
    unsigned console_signals = 0, net_signals = 0, client_signals = 0;
    std::function<void()> on_net_signal;
    std::string logged;
    std::vector<u8> ram;
    Mappings mappings;
    std::vector<ConsoleChannel> channels = std::vector<ConsoleChannel>(2);
    GuestStart start;
    GuestControl control{};
    std::unique_ptr<Machine> machine;
    std::vector<Player> others;
    Player* playing = this;
};

constexpr u32 fault(u8 vector) {
    return Event::exception | Event::has_error_code | vector;
}

}  // namespace cairn::vmm::test
