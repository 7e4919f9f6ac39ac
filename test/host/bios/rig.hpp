// A BIOS without a CPU: tests make its calls, and this plays the vCPU, the console and the disks.
// Tests spell out the specifications' numbers instead of using the BIOS's constants.
#pragma once

#include "vmm/bios/bios.hpp"
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace cairn::vmm::test {

/// Its data is the disk's start, and zeroes follow. A transfer ends at the vCPU's next rest.
struct FakeDrive final : Drive {
    FakeDrive(GuestMemory& memory, u64 size, u32 block_size, bool is_read_only);

    bool begin(const Transfer& transfer) override;
    void advance() override;

    /// An MBR with some code and no partitions.
    void make_bootable(u8 mark = 0xeb);

    /// A boot record, a catalogue in sector 20 that ends in `records`, and an image in sector 21.
    void make_cd(const std::vector<std::vector<u8>>& records, u8 platform = 0);

    void put(u64 offset, const std::vector<u8>& bytes) { std::ranges::copy(bytes, &data[offset]); }

    std::vector<u8> data = std::vector<u8>(64 * KiB);
    Transfer last{};
    bool fails = false;
};

/// What a terminal of 80 columns shows, with all that has scrolled away.
struct Terminal {
    void feed(std::string_view bytes);

    std::vector<std::u32string> rows{1};
    size_t row = 0, column = 0;
};

struct Registers {
    u32 ax, bx, cx, dx, si, di, bp;
    bool carry, zero;
};

struct BiosRig : bios::Caller {
    static constexpr u64 tsc_hz = 1'000'000'000, millisecond = tsc_hz / 1000;
    static constexpr u64 stack = 0x7000;
    static inline u64 now;

    /// The guest has waited without a deadline, and nothing has come.
    struct Asleep {};

    explicit BiosRig(u64 ram_size = 2 * MiB);
    virtual ~BiosRig() = default;

    FakeDrive& add_drive(u64 size = 64 * KiB, u32 block_size = 512, bool is_read_only = false);

    /// The first call starts the BIOS. One that is to be repeated is left at that.
    Registers call(u8 vector, Registers registers = {});
    void rest(u64 deadline) override;

    void print(std::string_view text);
    void type(std::string_view text);

    /// Lets a second pass, and gives all that the console has got so far.
    const std::string& output();

    /// That, as the console would log it.
    std::string lines();

    template <typename T>
    T& at(u64 address) {
        return *reinterpret_cast<T*>(&ram[address]);
    }

    std::span<u8> ram;
    std::shared_ptr<void> mapping;
    GuestMemory memory;
    Chipset chipset;
    ConsoleChannel channel{};
    SerialLink com1;
    std::vector<std::unique_ptr<FakeDrive>> drives;
    std::vector<Drive*> drive_list;
    std::optional<bios::Bios> bios;
    CpuState state{};

    // Of the last call.
    std::optional<u64> repeat_by;
    std::optional<bios::Entry> entry;
    std::optional<Ending> ending;

    std::string received, logged;
    void (*meanwhile)(BiosRig&) = nullptr;  ///< Runs in the next rest.

private:
    bool drain();
};

}  // namespace cairn::vmm::test
