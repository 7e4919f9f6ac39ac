#include "vmm/pci/bus.hpp"

#include <algorithm>

namespace cairn::vmm::pci {
namespace {

namespace ports = platform::port;

/// Red Hat's generic host bridge, which has no registers that a guest might look for.
constexpr Identity host_bridge{0x1b36, 0x0008, 0x06'00'00, 0};

/// On AMD's CPUs, guests take bits 27 to 24 to extend the offset.
constexpr u32 address_enabled = 1U << 31, address_writable = address_enabled | 0xfff'fffc;

constexpr platform::Window low_window{platform::pci_window.value, platform::pci_window_end.value};

constexpr u64 ones(unsigned bytes) {
    return ~u64{0} >> (64 - 8 * bytes);
}

}  // namespace

Bus::Bus(Upstream& upstream, platform::Window high_window)
    : upstream_(upstream), bridge_(host_bridge), high_window_(high_window),
      free_ports_{ports::pci_window, 0x1'0000}, free_low_(low_window), free_high_(high_window) {
    attach(platform::slot::host_bridge, bridge_);
}

bool Bus::attach(unsigned slot, Function& function) {
    functions_[slot] = &function;
    function.bus_ = this;
    function.state_.slot = u8(slot);
    for (unsigned bar = 0; bar < bar_count; ++bar) {
        if (function.bar_size(bar) != 0 && !place(function, bar))
            return false;
    }
    function.write_configuration(header::interrupt_line, 1, platform::pci_irq(slot));
    function.write_configuration(header::command, 2, command::ports | command::memory);
    update_routes();
    return true;
}

bool Bus::place(Function& function, unsigned bar) {
    u64 size = function.bar_size(bar);
    bool goes_high = function.is_wide(bar) && size > platform::largest_low_bar;
    platform::Window& free = function.bar_space(bar) == Space::ports ? free_ports_
                             : goes_high                             ? free_high_
                                                                     : free_low_;
    u64 address = align_up(free.first, size);
    if (!free.holds(address, size))
        return false;
    free.first = address + size;
    function.write_configuration(header::bars + 4 * bar, 4, u32(address));
    if (goes_high)
        function.write_configuration(header::bars + 4 * bar + 4, 4, u32(address >> 32));
    return true;
}

[[gnu::noinline]] u32 Bus::read_port(u16 port, unsigned size) {
    if (port >= ports::pci_window)
        return u32(read(Space::ports, port, size));
    if (port == ports::pci_address)
        return state_.address;
    Function* function = selected();
    return function ? function->read_configuration(u8(state_.address) + port % 4, size)
                    : u32(ones(size));
}

[[gnu::noinline]] void Bus::write_port(u16 port, unsigned size, u32 value) {
    if (port >= ports::pci_window)
        write(Space::ports, port, size, value);
    else if (port == ports::pci_address)
        state_.address = value & address_writable;
    else
        write_selected(port, size, value);
}

[[gnu::noinline]] void Bus::write_selected(u16 port, unsigned size, u32 value) {
    if (Function* function = selected()) {
        unsigned offset = u8(state_.address) + port % 4;
        function->write_configuration(offset, size, value);
        if (offset < header::bars + 4 * bar_count)
            update_routes();
    }
}

/// There is only bus 0, and only function 0 in each slot, with no extended space.
Function* Bus::selected() const {
    u32 address = state_.address;
    if (!(address & address_enabled) || bits(address, 27, 16) != 0 || bits(address, 10, 8) != 0)
        return nullptr;
    return functions_[bits(address, 15, 11)];
}

void Bus::update_routes() {
    Route* next = all_routes_;
    for (Space space : {Space::memory, Space::ports}) {
        Route* first = next;
        for (u8 slot = 0; slot < slot_count; ++slot) {
            const Function* function = functions_[slot];
            for (u8 bar = 0; function && function->decodes(space) && bar < bar_count; ++bar) {
                if (function->bar_size(bar) != 0 && function->bar_space(bar) == space)
                    *next++ = {function->bar_address(bar), function->bar_size(bar), slot, bar};
            }
        }
        routes_[std::to_underlying(space)] = {first, next};
    }
    for (auto follow : {&Function::unmap_moved_bars, &Function::map_bars}) {
        for (Function* function : functions_) {
            if (function)
                (function->*follow)();
        }
    }
}

/// In a window, where there is nothing but BARs. Each is aligned to its size, so of two that
/// overlap one holds the start of the other.
bool Bus::has_one_bar_at(u64 address, u64 size) const {
    auto overlaps = [&](const Route& route) {
        return route.address - address < size || address - route.address < route.size;
    };
    return (low_window.holds(address, size) || high_window_.holds(address, size)) &&
           std::ranges::count_if(routes_[std::to_underlying(Space::memory)], overlaps) == 1;
}

const Bus::Route* Bus::find(Space space, u64 address, unsigned size) const {
    for (const Route& route : routes_[std::to_underlying(space)]) {
        if (address - route.address <= route.size - size)
            return &route;
    }
    return nullptr;
}

[[gnu::noinline]] u64 Bus::read(Space space, u64 address, unsigned size) {
    const Route* route = find(space, address, size);
    if (!route)
        return ones(size);
    return functions_[route->slot]->read_bar(route->bar, address - route->address, size);
}

[[gnu::noinline]] void Bus::write(Space space, u64 address, unsigned size, u64 value) {
    if (const Route* route = find(space, address, size))
        functions_[route->slot]->write_bar(route->bar, address - route->address, size, value);
}

void Bus::set_intx(unsigned slot, bool asserted) {
    if (bool(state_.asserted & bit(slot)) == asserted)
        return;
    state_.asserted ^= u32(bit(slot));
    unsigned irq = platform::pci_irq(slot);
    bool level = false;
    for (unsigned other = 0; u64{state_.asserted} >> other; ++other)
        level |= (state_.asserted & bit(other)) && platform::pci_irq(other) == irq;
    upstream_.set_pci_line(irq, level);
}

}  // namespace cairn::vmm::pci
