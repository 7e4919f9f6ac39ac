// Sections are those of PCI Express 5.0.
#include "root/pci_inventory.hpp"

namespace cairn::root::pci {
namespace {

constexpr Device slot_mask = ~Device{7}, bus_mask = ~Device{0xff};

/// Host and ISA bridges, and IOMMUs.
bool is_chipset(const Function& function) {
    return function.header_type != 0 || function.class_code >> 16 == 0x06 ||
           function.class_code >> 8 == 0x0806;
}

/// These lack ACS, but Intel says that their functions never address each other: those within a
/// root complex (VT-d 4.1, "Root-Complex Peer to Peer Considerations") and the 82599's.
bool is_known_to_isolate(const Function& function, PortType type) {
    constexpr u16 intel = 0x8086;
    constexpr u16 ids[] = {0x10f7, 0x10f8, 0x10f9, 0x10fb, 0x10fc, 0x1507, 0x1514,
                           0x151c, 0x1529, 0x152a, 0x154d, 0x154f, 0x1558};
    return function.vendor_id == intel &&
           (type == PortType::integrated || std::ranges::count(ids, function.device_id));
}

bool reaches(const Entry& one, const Entry& other) {
    for (const Entry* step = &other; step && one.peers && !is_chipset(one); step = step->bridge) {
        if (one.peers->contains(step->device))
            return true;
    }
    return false;
}

bool share_requester(const Entry& one, const Entry& other) {
    return one.requester && one.requester == other.requester;
}

/// What keeps two functions from being isolated from each other, or nothing.
std::string_view tie(const Entry& one, const Entry& other) {
    if (share_requester(one, other))
        return "they share a requester ID";
    if (one.regions & other.regions)
        return "they share memory that the firmware has reserved";
    for (u64 base : one.bar_bases) {
        auto is_beside = [&](u64 any) { return any && any / page_size == base / page_size; };
        if (base && std::ranges::any_of(other.bar_bases, is_beside))
            return "their registers share a page";
    }
    return reaches(one, other) || reaches(other, one) ? "there is no ACS between them" : "";
}

enum class Match : u8 { none, by_class, by_id, by_address };

Match match_of(const Module& module, const Function& function) {
    if (module.role != Role::driver || module.problem || function.header_type != 0)
        return Match::none;
    if (std::ranges::count(std::span(module.functions, module.function_count), function.device,
                           &Module::Function::address))
        return Match::by_address;
    if (std::ranges::count(module.pci_ids, function.id()))
        return Match::by_id;
    return module.class_code && module.class_code == function.class_code ? Match::by_class
                                                                         : Match::none;
}

std::string_view way_out(Obstacle obstacle) {
    switch (obstacle) {
    case Obstacle::no_iommu:
    case Obstacle::no_remapping: return "turn on VT-d or AMD-Vi in the firmware";
    case Obstacle::not_covered: return "try another slot, or update the firmware";
    case Obstacle::no_ecam: return "update the firmware";
    case Obstacle::only_pin: return "use a device that has MSI or MSI-X";
    default: return "\"cairn ctl devices\" shows what can be assigned";
    }
}

}  // namespace

// Looking at the machine.

Inventory::Inventory(ConfigSpace& space, const Machine& machine, std::span<Entry> entries)
    : space_(space), machine_(machine), entries_(entries) {
    for (Entry& entry : entries_)
        survey(entry);
    form_groups();
}

/// A bridge's bus has a higher number than the one that it is on, so it has been surveyed.
void Inventory::survey(Entry& entry) const {
    Device device = entry.device;
    for (const Entry& other : std::span(entries_.data(), &entry)) {
        if (!entry.bridge && other.is_bridge() && (other.device ^ device) & bus_mask &&
            secondary_bus(space_, other.device) == (device & bus_mask))
            entry.bridge = &other;
    }
    entry.has_messages = find_capability(space_, device, capability::msi) ||
                         find_capability(space_, device, capability::msix);
    entry.bar_bases = read_bar_bases(space_, entry);
    entry.peers = leak_at(entry);
    if (entry.bridge && entry.bridge->peers)
        entry.peers = entry.bridge->peers;

    auto source = machine_.source_of(device);
    if (!source)
        return;
    entry.regions = source->regions;
    entry.requester = source->requester;

    // AMD's firmware says which name a bridge puts on requests, and Intel's does not.
    for (const Entry* up = entry.bridge; up && source->requester == device; up = up->bridge) {
        PortType type = port_type(space_, up->device);
        if (type == PortType::to_conventional)
            entry.requester = secondary_bus(space_, up->device);
        else if (!is_port(type))
            entry.requester = up->device;
    }
}

/// Where requests that pass this function can turn off before they reach the IOMMU (section 6.12).
/// A root complex is taken to check all that goes from one of its devices to another.
std::optional<Neighbourhood> Inventory::leak_at(const Entry& entry) const {
    Neighbourhood around{entry.device, entry.bridge ? bus_mask : slot_mask};
    PortType type = port_type(space_, entry.device);
    bool has_control = machine_.has_iommu && control_access(space_, entry.device);
    auto is_around = [&](const Entry& other) { return around.contains(other.device); };
    bool isolates =
        entry.is_bridge()
            ? is_port(type) && (has_control || (type == PortType::upstream &&
                                                std::ranges::count_if(entries_, is_around) == 1))
            : has_control || is_known_to_isolate(entry, type);
    return isolates ? std::nullopt : std::optional(around);
}

/// A new member joins the end of its group's chain, and in its turn brings in those tied to it.
void Inventory::form_groups() const {
    auto is_left = [](const Entry& entry) { return !entry.group && entry.header_type == 0; };
    u16 count = 0;
    for (Entry& first : entries_) {
        if (!is_left(first))
            continue;
        first.group = ++count;
        Entry* last = &first;
        for (const Entry* member = &first; member; member = member->next_in_group) {
            for (Entry& other : entries_) {
                if (is_left(other) && !tie(*member, other).empty()) {
                    other.group = count;
                    std::exchange(last, &other)->next_in_group = &other;
                }
            }
        }
    }
}

Obstacle Inventory::own_obstacle(const Entry& entry) const {
    return is_chipset(entry)             ? Obstacle::chipset
           : !machine_.has_iommu         ? Obstacle::no_iommu
           : !machine_.remaps_interrupts ? Obstacle::no_remapping
           : !entry.requester            ? Obstacle::not_covered
           : !machine_.has_ecam          ? Obstacle::no_ecam
           : !entry.has_messages         ? Obstacle::only_pin
                                         : Obstacle::none;
}

Obstacle Inventory::obstacle(const Entry& entry) const {
    if (Obstacle own = own_obstacle(entry); own != Obstacle::none)
        return own;
    size_t count = 0;
    for (const Entry& other : entries_) {
        if (other.group == entry.group &&
            (own_obstacle(other) != Obstacle::none || ++count > max_guest_functions))
            return Obstacle::group;
    }
    return Obstacle::none;
}

// Giving functions out.

const Module* driver_for(const Function& function, std::span<const Module> modules) {
    auto rank = [&](const Module& module) { return match_of(module, function); };
    const Module& best = *std::ranges::max_element(modules, {}, rank);
    return rank(best) == Match::none ? nullptr : &best;
}

Result<void, Refusal> check_regions(const Entry& entry, std::span<const PhysicalRange> regions,
                                    u64 ram_size) {
    u64 low = std::min(ram_size, guest_hole);
    for (u64 rest = entry.regions; rest; rest &= rest - 1) {
        PhysicalRange region = regions[std::countr_zero(rest)];
        if (overlap(region, {0, low}) || overlap(region, {guest_high_ram, ram_size - low}))
            return Refusal("device {}: the firmware has reserved memory at {:#x} for it, where the "
                           "guest has RAM; give the guest less memory, or keep the firmware from "
                           "using the device",
                           pci_name(entry.device), region.base);
    }
    return {};
}

Result<Entry*, Refusal> Inventory::find_free(const Module::Function& wanted) const {
    auto name = wanted.text();
    Entry* found = nullptr;
    size_t count = 0;
    Text<128> addresses;
    for (Entry& entry : entries_) {
        if (!wanted.names(entry.device, entry.id()))
            continue;
        found = &entry;
        if (++count <= max_guest_functions + 1)
            addresses.append(" {}",
                             count > max_guest_functions ? "..." : pci_name(entry.device).view());
    }
    if (!found)
        return Refusal("device {}: this machine has none; \"cairn ctl devices\" lists its devices",
                       name);
    if (count > 1)
        return Refusal("device {}: this machine has {}; name one by its address:{}", name, count,
                       addresses);
    if (found->owner)
        return Refusal("device {}: it is given to {} already; name it only once",
                       pci_name(found->device), found->owner->title());
    return found;
}

Result<void, Refusal> Inventory::check(const Entry& entry, bool allows_no_iommu) const {
    if (has_uart(entry))
        return Refusal("it is the console's UART; name another with serial, or \"none\"");
    if (has_screen(entry))
        return Refusal("it shows the console; set screen = false");
    bool is_native = entry.owner->kind == Owner::Kind::driver;
    if (is_native && !allows_no_iommu && !machine_.remaps_interrupts)
        return Refusal("there is no IOMMU that remaps DMA and interrupts; turn on VT-d or AMD-Vi "
                       "in the firmware, or accept the risk with allow_no_iommu = true");
    Obstacle obstacle = !is_native                               ? own_obstacle(entry)
                        : machine_.has_iommu && !entry.requester ? Obstacle::not_covered
                                                                 : Obstacle::none;
    if (obstacle != Obstacle::none)
        return Refusal("{}; {}", obstacle, way_out(obstacle));
    return check_group(entry);
}

// Measuring a console's BARs would turn it off, so these two go by where the BARs start.

bool Inventory::has_uart(const Entry& entry) const {
    u64 address = machine_.uart.address;
    for (u16 index = 0; address && index < bar_count; ++index) {
        u64 base = entry.bar_bases[index];
        u32 bar = space_.read32(entry.device, header::bars + 4 * index);
        if (machine_.uart.is_in_memory() ? base / page_size == address / page_size
                                         : bar == (address | bar_flag::ports))
            return true;
    }
    return false;
}

bool Inventory::has_screen(const Entry& entry) const {
    constexpr u32 display_class = 0x03, vga_class = 0x0300;
    constexpr u16 forwards_vga = 1 << 3;
    u64 address = machine_.screen.address;
    if (!address || entry.class_code >> 16 != display_class)
        return false;
    if (machine_.screen.is_text()) {
        bool is_reached = space_.read16(entry.device, header::command) & command::memory;
        for (const Entry* up = entry.bridge; up; up = up->bridge)
            is_reached &= (space_.read16(up->device, bridge_header::control) & forwards_vga) != 0;
        return is_reached && entry.class_code >> 8 == vga_class;
    }
    u64 nearest = 0;
    for (const Entry& any : entries_) {
        for (u64 base : any.bar_bases)
            nearest = base <= address ? std::max(nearest, base) : nearest;
    }
    // A BAR is no larger than its alignment.
    return address - nearest < (nearest & -nearest) && std::ranges::count(entry.bar_bases, nearest);
}

Result<void, Refusal> Inventory::check_group(const Entry& entry) const {
    bool is_guest = entry.owner->kind == Owner::Kind::guest;
    for (const Entry& other : entries_) {
        if (other.group != entry.group || other.owner == entry.owner)
            continue;
        bool are_native = other.is_claimed && other.owner->kind == Owner::Kind::driver &&
                          entry.owner->kind == Owner::Kind::driver;
        bool is_in_use = other.is_claimed && !are_native;
        if (!is_guest && !is_in_use && !share_requester(entry, other))
            continue;

        std::string_view why = tie(entry, other);
        Refusal refusal("it cannot be isolated from {}", pci_name(other.device));
        if (other.owner)
            refusal.append(" ({})", other.owner->title());
        refusal.append(": {}; ", why.empty() ? "they have a neighbour in common" : why);
        if (is_guest && obstacle(entry) == Obstacle::none)
            refusal.append("give the guest all of group {}, or ", entry.group);
        refusal.append("try another slot");
        return refusal;
    }
    return {};
}

const Entry* Inventory::other_user(const Entry& entry) const {
    auto other = std::ranges::find_if(entries_, [&](const Entry& any) {
        return any.group == entry.group && any.is_claimed && any.owner != entry.owner;
    });
    return other == entries_.end() ? nullptr : &*other;
}

Result<void, Refusal> Inventory::claim(Entry& entry, const Bars& bars) const {
    for (const PhysicalRange& bar : bars) {
        if (bar.size && (bar.base == 0 || bar.base % bar.size))
            return Refusal("BAR {} has no address from the firmware; turn on \"Above 4G "
                           "decoding\", or try another slot",
                           &bar - bars.data());
        for (const Entry* up = entry.bridge; up && bar.size; up = up->bridge) {
            if (!forwards(space_, up->device, bar))
                return Refusal("its registers lie outside the windows of the bridge {}; try "
                               "another slot, or update the firmware",
                               pci_name(up->device));
        }
        for (const Entry& other : entries_) {
            auto is_inside = [&](u64 base) {
                return overlap(pages_around(bar), {base, base != 0});
            };
            if (bar.size && other.owner != entry.owner &&
                std::ranges::any_of(other.bar_bases, is_inside))
                return Refusal("its registers share a page with those of {}; try another slot",
                               pci_name(other.device));
        }
    }
    for (const Entry* up = entry.bridge; up; up = up->bridge)
        space_.write16(up->device, header::command,
                       space_.read16(up->device, header::command) | command::memory |
                           command::bus_master);
    entry.is_claimed = true;
    return {};
}

std::optional<Device> Inventory::private_bridge(const Entry& entry) const {
    auto is_foreign = [&](const Entry& other) {
        return other.bridge == entry.bridge && other.owner != entry.owner;
    };
    if (!entry.bridge || std::ranges::any_of(entries_, is_foreign))
        return std::nullopt;
    return entry.bridge->device;
}

}  // namespace cairn::root::pci
