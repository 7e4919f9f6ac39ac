// A chipset with a disk and an entropy source, a driver for them, and a stand-in for blksvc. They
// spell out the specifications' numbers, so that a wrong constant in the VMM shows.
#pragma once

#include "lib/block_server.hpp"
#include "test/host/devices/cpu.hpp"
#include "vmm/ahci/controller.hpp"
#include "vmm/virtio/disk.hpp"
#include "vmm/virtio/entropy.hpp"
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace cairn::vmm::test {

using Data = std::vector<u8>;

struct Setup {
    bool is_direct = false;
    block::Unit unit{2 * MiB, 512, 0, 4 * MiB, 64 * KiB, 64 * KiB};
    u64 window_size = 1 * MiB;
    u64 ram_size = 4 * MiB;  ///< The second half of it lies at 4 GiB.
    DiskBus bus = DiskBus::virtio;
};

struct Rig {
    static constexpr unsigned entropy_slot = 1, disk_slot = 2, ahci_slot = 19;
    static inline Rig* current;

    explicit Rig(const Setup& wanted = {});

    // The guest's RAM.
    std::span<u8> at(u64 address, u64 size);

    template <typename T>
    T peek(u64 address) {
        return *read_at<T>(at(address, sizeof(T)), 0);
    }

    template <typename T>
    void poke(u64 address, const T& value) {
        std::memcpy(at(address, sizeof(T)).data(), &value, sizeof(T));
    }

    u32 read_configuration(unsigned slot, unsigned offset, unsigned size = 4);
    void write_configuration(unsigned slot, unsigned offset, u32 value, unsigned size = 4);

    // Blksvc. It aborts on a request that breaks the protocol.
    struct Held {
        u32 tag;
        block::Request request;
    };

    /// Begins a new life, which has lost what the last one held.
    void start_server(bool after_fault = false);

    /// Takes all new requests, and returns how many it now holds.
    size_t fetch();

    /// Carries out a request that it holds, if the status is `ok`, and answers it.
    void answer(size_t index = 0, block::Status status = block::Status::ok);

    /// Lets the VMM see its signal, if it has one.
    void deliver();

    /// Answers and delivers until nothing is left.
    void run();

    Setup setup;
    Data ram, window, image;
    GuestMemory memory;
    Chipset chipset;
    std::unique_ptr<block::Channel> channel = std::make_unique<block::Channel>();
    Link link{1, 0};
    ServiceStart server_start{};
    std::optional<block::Server> server;
    std::vector<Held> held;
    std::vector<block::Command> commands;  ///< All that were fetched.
    std::unique_ptr<virtio::Disk> disk;
    Data port_storage;
    ahci::Controller* controller = nullptr;  ///< In place of `disk`.
    Drive* drive;
    virtio::Entropy entropy{memory};

    u64 now = 0;
    bool is_signalled = false;
    unsigned server_signals = 0, net_signals = 0;
    std::function<void()> on_server_signal;
    std::optional<u64> next_random = 1;
    std::vector<std::string> logged;

private:
    std::span<u8> resolve(block::Segment segment);
    void carry_out(const block::Request& request);
};

struct Descriptor {
    static constexpr u16 has_next = 1, writable = 2, indirect = 4;

    u64 address;
    u32 size;
    u16 flags = 0, next = 0;
};

struct Used {
    u32 head, size;

    bool operator==(const Used&) const = default;
};

/// Offsets of the common registers.
namespace common {
inline constexpr u32 feature_select = 0, features = 4, accepted_select = 8, accepted = 12,
                     configuration_vector = 16, queue_count = 18, status = 20, generation = 21,
                     queue_select = 22, queue_size = 24, queue_vector = 26, queue_enable = 28,
                     descriptors = 32, available = 40, used = 48;
}

/// Of one queue. The rings of queue N lie in the Nth 16 KiB.
struct Driver {
    static constexpr u8 configuration_vector = 0x40, queue_vector = 0x41;
    static constexpr u64 event_index = bit(29);

    /// Finds the device's structures, and turns on bus mastering and MSI-X.
    Driver(Rig& owner, unsigned device_slot, u16 queue_number = 0);

    u64 read(u32 offset, unsigned size);
    void write(u32 offset, unsigned size, u64 value);
    u8 status() { return u8(read(common::status, 1)); }
    u64 offered();
    void accept(u64 features);

    /// Resets and starts the device, with all its features but `declined`.
    void start(u64 declined = 0, u16 size = 128, Driver* second = nullptr);

    /// Links the descriptors in the table at `table`, from `first` on.
    void link(u64 table, u16 first, std::vector<Descriptor> chain);

    void offer(u16 head);
    void notify() { rig.chipset.write_port(notify_port, 2, queue); }

    /// Whether the device wants to be notified of the chain just offered.
    bool is_awaited();

    /// Offers the chain, from descriptor 0 on, and notifies.
    void send(const std::vector<Descriptor>& chain);

    std::optional<Used> take_used();

    Rig& rig;
    unsigned slot;
    u16 queue;
    u64 descriptors = 0x4000 * queue + 0x1000, available = descriptors + 0x1000,
        used = available + 0x1000;
    bool has_event_index = false;
    u64 common = 0, causes = 0, configuration = 0, notify_address = 0, msix_table = 0,
        msix_pending = 0;
    u16 notify_port = 0;
    unsigned msix_control = 0, window = 0;  ///< In configuration space.
    u16 queue_size = 0, next_available = 0, next_used = 0;

private:
    void enable(u64 declined, u16 size);
};

}  // namespace cairn::vmm::test
