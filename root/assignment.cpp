#include "root/assignment.hpp"

namespace cairn::root {
namespace {

// The VMM's memory space.
constexpr u64 storage_area = u64{1} << 45, bar_area = storage_area + largest_bar;

constexpr u64 handler_stack_size = 2 * page_size;

}  // namespace

// Setting up.

Result<void, Refusal> Assignment::open(const Process& vmm, Semaphore wakeup, u64 ram_size) {
    TRY(holding_.claim(false));
    std::span functions = holding_.functions();
    for (const Holding::Function& function : functions) {
        TRY(pci::check_regions(function.entry, boot_info().dma_regions, ram_size));
        if (!function.control.message_count())
            return Refusal(
                "device {}: its MSI-X table lies outside its registers; update its firmware",
                pci_name(function.entry.device));
    }
    if (auto created = create_lasting_parts(); !created)
        return Refusal("{}", explain(created.error()));

    // Drivers want a vector for each CPU's queues and one for events, and many insist on three.
    u64 most = std::min({cpus_.size() + 2, u64{max_function_vectors},
                         (badge_count - first_function_badge) / functions.size()});
    u8 badge = first_function_badge;
    for (size_t index = 0; const Holding::Function& function : functions) {
        u8 count = u8(std::min<u64>(most, function.control.message_count()));
        GuestFunction given{function.entry.device, badge, count};
        for (GuestFunction::Message& message : std::span(given.messages, count)) {
            auto [address, data] = TRY(holding_.route(function, vmm, wakeup, badge++));
            message = {address, data};
        }
        auto [address, data] = given.messages[0];
        new (&shares_[index++]) Share{{holding_.space(), function.control, {address, data}}, given};
    }
    wakeup_ = wakeup;
    return {};
}

Result<void> Assignment::create_lasting_parts() {
    static u64 next_slot = first_handler_slot + max_cpus;
    size_t count = holding_.functions().size();
    shares_ = {&view_as<Share>(TRY(memory_.take(count * sizeof(Share)))), count};
    selectors_ = free_selectors.take(2 * cpus_.size());
    first_slot_ = std::exchange(next_slot, next_slot + cpus_.size());
    for (ThreadSlot slot{first_slot_}; slot.index < next_slot; ++slot.index) {
        PhysicalRange stack = TRY(memory_.take(handler_stack_size));
        u64 top = slot.stack_base() + ThreadSlot::stack_size;
        TRY(map(machine_domain, top - stack.size, stack, read_write));
    }
    return {};
}

// Each life.

Result<void> Assignment::connect(Process& vmm, GuestStart& start) {
    is_connected_ = true;
    TRY(expose_ram(vmm));
    TRY(vmm.map_private(storage_area, shares_.size() * GuestFunction::storage_size, read_write));
    for (Holding::Function& function : holding_.functions()) {
        u64 index = start.function_count++;
        GuestFunction& given = start.functions[index] = shares_[index].given;
        given.storage = {storage_area + index * GuestFunction::storage_size,
                         GuestFunction::storage_size};
        TRY(map_bars(vmm, function.bars, bar_area + index * pci::bar_count * largest_bar,
                     given.bars));
        function.control.hand_over({given.messages[0].address, given.messages[0].data});
    }
    return create_handlers(vmm);
}

/// The IOMMU may have no large pages.
Result<void> Assignment::expose_ram(const Process& vmm) const {
    TRY(holding_.confine(32 + vmm.ram_bytes() / (large_page_size - 64 * KiB)));

    u64 address = 0;
    for (PhysicalRange rest : vmm.ram()) {
        vmm.audit("dma", rest.base, rest.size, read_write);
        while (rest.size) {
            address = address == guest_hole ? guest_high_ram : address;
            u64 part = address < guest_hole ? std::min(rest.size, guest_hole - address) : rest.size;
            TRY(holding_.allow({Space::physical, rest.base / page_size, part / page_size},
                               address));
            address += part;
            rest = {rest.base + part, rest.size - part};
        }
    }
    return {};
}

Result<void> Assignment::create_handlers(const Process& vmm) const {
    for (size_t vcpu = 0; vcpu < cpus_.size(); ++vcpu) {
        ThreadSlot slot{first_slot_ + vcpu};
        Selector selector = selectors_ + 2 * vcpu;
        Thread handler = TRY(Thread::create(selector, machine_domain, {cpus_[vcpu], 0, 0},
                                            slot.message(), slot.stack_pointer()));
        Portal portal =
            TRY(Portal::create(selector + 1, handler, serve, reinterpret_cast<u64>(this)));
        TRY(vmm.grant(portal, ThreadSlot{1 + vcpu}.functions(), Rights::call));
        if (vcpu == 0)
            TRY(vmm.grant(portal, ThreadSlot{0}.functions(), Rights::call));
    }
    return {};
}

void Assignment::serve(u64 label, u64 word, u64) {
    std::span shares = reinterpret_cast<const Assignment*>(label)->shares_;
    auto access = std::bit_cast<ConfigurationAccess>(word);
    reply(access.function < shares.size() ? shares[access.function].filter.carry_out(access) : ~0U);
}

void Assignment::disconnect() {
    if (!std::exchange(is_connected_, false))
        return;
    must(release({Space::capability, selectors_, 2 * cpus_.size()}), "destroy a VMM's handlers");
    holding_.stop();
    (void)wakeup_.down(0, DownFlags::drain);  // The next life is not to find these messages.
}

}  // namespace cairn::root
