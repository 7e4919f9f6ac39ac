#include "root/holding.hpp"

namespace cairn::root {
namespace {

constexpr u64 domain_quota_pages = 24;

/// How long a VM's function that has no reset may go on with what it has begun.
constexpr u64 grace_ms = 500;

Refusal about(const pci::Entry& entry, std::string_view cause) {
    return Refusal("device {}: {}", pci_name(entry.device), cause);
}

}  // namespace

// Setting up.

void Holding::take(pci::Entry& entry) {
    entry.owner = &owner_;
    entries_[count_++] = &entry;
}

Result<void, Refusal> Holding::take(const Module::Function& wanted) {
    take(*TRY(devices_.inventory().find_free(wanted)));
    return {};
}

Result<void, Refusal> Holding::claim(bool allows_no_iommu) {
    const pci::Inventory& inventory = devices_.inventory();
    std::span entries(entries_, count_);
    for (const pci::Entry* entry : entries) {
        if (auto allowed = inventory.check(*entry, allows_no_iommu); !allowed)
            return about(*entry, allowed.error());
        if (const pci::Entry* other = inventory.other_user(*entry); other && has_iommu())
            log("{}: device {} is not isolated from {} ({}), so each driver must trust the other",
                owner_.name, pci_name(entry->device), pci_name(other->device), other->owner->name);
    }
    auto pages = memory_.take(count_ * sizeof(Function));
    if (!pages)
        return Refusal("{}", explain(pages.error()));

    std::span functions(&view_as<Function>(*pages), count_);
    for (size_t index = 0; pci::Entry * entry : entries) {
        pci::Bars bars;
        if (auto measured = measure(*entry, bars); !measured)
            return about(*entry, measured.error());
        new (&functions[index++]) Function{*entry, bars, {space(), entry->device, bars, !is_vm()}};
    }

    // A bus is reset only for a function that has no reset of its own, and takes the others along.
    for (const Function& needy : functions) {
        auto bridge = inventory.private_bridge(needy.entry);
        for (Function& function : bridge && !needy.control.can_reset() ? functions : functions_) {
            if (function.entry.bridge == needy.entry.bridge)
                function.control.reset_through(*bridge);
        }
    }
    functions_ = functions;
    stop(0);
    return {};
}

Result<void, Refusal> Holding::measure(pci::Entry& entry, pci::Bars& bars) const {
    bars = pci::measure_bars(space(), entry.device);
    for (PhysicalRange bar : bars) {
        if (bar.size > largest_bar)
            return Refusal("it has a BAR of {} GiB, and one may have at most {}; turn resizable "
                           "BARs off in the firmware",
                           bar.size / GiB, largest_bar / GiB);
        if (is_ram(bar) || devices_.access().overlaps(bar))
            return Refusal("its registers at {:#x} lie over other memory; try another slot, or "
                           "update the firmware",
                           bar.base);
    }
    return devices_.inventory().claim(entry, bars);
}

/// Some bridges put their own name on only a part of a function's requests.
Result<void> Holding::confine(u64 table_pages) const {
    if (!has_iommu())
        return {};
    TRY(Domain::create(reach_.selector, machine_domain, domain_quota_pages + table_pages));
    for (const Function& function : functions_) {
        TRY(reach_.assign(machine_domain, function.entry.device));
        if (function.entry.requester != function.entry.device)
            TRY(reach_.assign(machine_domain, *function.entry.requester));
    }
    return {};
}

Result<void> Holding::allow(Range source, u64 address) const {
    return has_iommu() ? reach_.receive(source, Space::dma, address / page_size, read_write)
                       : Result<void>();
}

Result<Holding::Message, Refusal> Holding::route(const Function& function, const Process& process,
                                                 Semaphore wakeup, u8 badge) const {
    const pci::Entry& entry = function.entry;
    auto copied = machine_domain.receive(wakeup.range(), Space::capability, badged_.selector,
                                         Rights::up, badge);
    auto message = copied ? process.route_message(badged_, entry.requester.value_or(entry.device))
                          : copied.error();
    must(release(badged_.range()), "drop a capability");
    if (message)
        return Message{message->address, message->data};
    if (message.error() == Error::occupied)
        return about(entry, "the machine has no interrupt vectors left for it; assign fewer "
                            "devices, or give the guests that have them fewer CPUs");
    return about(entry, explain(message.error()));
}

// Between lives.

void Holding::stop() {
    stop(is_vm() ? grace_ms : 0);
}

void Holding::shut_down() {
    stop(0);
    withdraw_ram();
}

void Holding::withdraw_ram() const {
    if (is_vm())
        must(release(reach_.range()), "take a VM's RAM from its devices");
}

/// Functions that share a bus reset keep in step because they are all told the same times.
void Holding::stop(u64 grace) {
    u64 now = now_ms();
    for (Function& function : functions_)
        function.control.stop(now, grace);
    is_stopping_ = true;
}

u64 Holding::advance() {
    if (!is_stopping_)
        return never;
    u64 now = now_ms(), due = never;
    for (Function& function : functions_)
        due = std::min(due, function.control.advance(now));
    is_stopping_ = due != never;
    if (!is_stopping_)
        withdraw_ram();
    return due;
}

bool Holding::is_ready() const {
    return std::ranges::all_of(functions_, [](auto& it) { return it.control.is_ready(); });
}

bool Holding::was_reset() const {
    return std::ranges::all_of(functions_, [](auto& it) { return it.control.can_reset(); });
}

/// A BAR keeps its offset within a GiB, and so gets the largest pages.
Result<void> map_bars(const Process& process, const pci::Bars& bars, u64 area,
                      std::span<Region, pci::bar_count> placed) {
    for (unsigned index = 0; index < pci::bar_count; ++index) {
        auto [base, size] = bars[index];
        if (size == 0)
            continue;
        placed[index] = {area + index * largest_bar + base % GiB, size};
        TRY(process.map_shared(align_down(placed[index].address, page_size),
                               pages_around(bars[index]), read_write));
    }
    return {};
}

}  // namespace cairn::root
