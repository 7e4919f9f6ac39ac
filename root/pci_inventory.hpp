// The machine's PCI functions: which of them cannot be kept apart, and who gets each.
#pragma once

#include "root/keys.hpp"
#include "root/pci.hpp"

namespace cairn::root::pci {

using Refusal = Text<256>;

struct Owner {
    enum class Kind : u8 { driver, driver_vm, guest };

    Kind kind;
    std::string_view name;
    u32 component;

    Text<max_name_length + 6> title() const {
        return Text<max_name_length + 6>("{}{}", kind == Kind::guest ? "guest " : "", name);
    }
};

/// The addresses that agree with `base` in the bits of `mask`.
struct Neighbourhood {
    Device base = 0, mask = ~0U;

    bool contains(Device device) const { return ((device ^ base) & mask) == 0; }
};

struct Entry : Function {
    const Entry* bridge = nullptr;       ///< The one whose secondary bus it is on.
    std::optional<Device> requester;     ///< Its name to the IOMMU, if one covers it.
    u64 regions = 0;                     ///< A bit for each of BootInfo::dma_regions that it uses.
    std::optional<Neighbourhood> peers;  ///< It may reach these and all below them, unchecked.
    std::array<u64, bar_count> bar_bases{};
    u16 group = 0;  ///< From 1. A bridge is in none.
    const Entry* next_in_group = nullptr;
    bool has_messages = false, is_claimed = false;
    const Owner* owner = nullptr;
};

/// The first that names its address, or else its ID, or else its class. Null if there is none.
const Module* driver_for(const Function& function, std::span<const Module> modules);

/// A function's reserved regions keep their addresses, so a guest cannot have RAM there.
Result<void, Refusal> check_regions(const Entry& entry, std::span<const PhysicalRange> regions,
                                    u64 ram_size);

/// Functions that can reach each other or pass for each other form a group. A guest gets a group
/// whole. A driver gets one function of it, and the rest stay idle, unless native drivers have
/// them.
class Inventory {
public:
    struct Machine {
        bool has_iommu, remaps_interrupts, has_ecam;

        /// What `query_device` says, or nothing.
        std::optional<DeviceSource> (*source_of)(Device device);

        UartInfo uart;  ///< The consoles'.
        ScreenInfo screen;
    };

    /// `entries` has all functions, in the order of `for_each_function`, and this fills in the
    /// rest. With an IOMMU, it turns on ACS wherever there is.
    Inventory(ConfigSpace& space, const Machine& machine, std::span<Entry> entries);

    std::span<Entry> all() const { return entries_; }

    /// The function that an entry of a guest's `pci` names, if nobody has it yet.
    Result<Entry*, Refusal> find_free(const Module::Function& wanted) const;

    /// Checks that its owner may have it beside the others. Guests come after all drivers.
    Result<void, Refusal> check(const Entry& entry, bool allows_no_iommu) const;

    /// A function of its group that another owner has claimed, or null.
    const Entry* other_user(const Entry& entry) const;

    /// Checks where the firmware has placed its BARs, and lets the bridges above it pass requests.
    Result<void, Refusal> claim(Entry& entry, const Bars& bars) const;

    /// The bridge above it, if all below that are functions of its owner's.
    std::optional<Device> private_bridge(const Entry& entry) const;

    /// What keeps any guest from having it.
    Obstacle obstacle(const Entry& entry) const;

private:
    void survey(Entry& entry) const;
    std::optional<Neighbourhood> leak_at(const Entry& entry) const;
    void form_groups() const;
    Obstacle own_obstacle(const Entry& entry) const;
    bool has_uart(const Entry& entry) const;
    bool has_screen(const Entry& entry) const;
    Result<void, Refusal> check_group(const Entry& entry) const;

    ConfigSpace& space_;
    const Machine machine_;
    const std::span<Entry> entries_;
};

}  // namespace cairn::root::pci
