// An assigned function's BARs. Every page works whether it is mapped or not, since an access that
// traps is passed on: the mappings only save exits.
#include "vmm/assigned/function.hpp"

#include "vmm/host.hpp"

namespace cairn::vmm::assigned {
namespace {

template <typename T>
struct [[gnu::packed]] Register {
    T value;
};

/// Calls `access` with a register as wide as the guest's access, if the BAR holds all of that.
void with_register(Region bar, u64 offset, unsigned size, auto access) {
    auto as = [&]<typename T>(T) {
        if (size == sizeof(T) && fits(offset, size, bar.size))
            access(*reinterpret_cast<volatile Register<T>*>(bar.address + offset));
    };
    as(u8{});
    as(u16{});
    as(u32{});
    as(u64{});
}

}  // namespace

platform::Window high_window(const GuestStart& start) {
    u64 ram_end = platform::high_ram.value + platform::high_ram_size(start.ram.size);
    u64 first = align_up(ram_end, GiB), end = first;
    for (const GuestFunction& function : std::span(start.functions, start.function_count)) {
        for (Region bar : function.bars) {
            if (bar.size > platform::largest_low_bar)
                end = align_up(end, bar.size) + bar.size;
        }
    }
    return {first, end};
}

bool Function::touches_table(unsigned bar, u64 offset, unsigned size) const {
    const Table& table = state_.table;
    return bar == table.bar && offset + size > table.offset && offset < table.offset + table.size;
}

u64 Function::read_register(unsigned bar, u64 offset, unsigned size) {
    if (touches_table(bar, offset, size))
        return read_msix(u32(offset - state_.table.offset), size);
    u64 value = 0;
    with_register(grant_.bars[bar], offset, size, [&](auto& real) { value = real.value; });
    return value;
}

void Function::write_register(unsigned bar, u64 offset, unsigned size, u64 value) {
    if (touches_table(bar, offset, size))
        return write_table(offset - state_.table.offset, size, value);
    with_register(grant_.bars[bar], offset, size,
                  [&]<typename T>(volatile Register<T>& real) { real.value = T(value); });
}

/// The device's entry is filled in at each write, because some devices lose their table when their
/// driver resets them. A message that is on its way when the guest masks it is held here.
void Function::write_table(u64 offset, unsigned size, u64 value) {
    u64 vector = offset / sizeof(pci::msix::Entry);
    if (vector >= vector_count())
        return;
    write_msix(u32(offset), size, value);

    const Table& table = state_.table;
    auto& real = reinterpret_cast<volatile pci::msix::Entry*>(grant_.bars[table.bar].address +
                                                              table.offset)[vector];
    auto [address, data] = grant_.messages[vector];
    real.address_low = u32(address);
    real.address_high = u32(address >> 32);
    real.data = u32(data);
    real.masked = (real.masked & ~1U) | is_masked(unsigned(vector));  // The rest is reserved.
}

void Function::unmap_moved_bars() {
    for (unsigned bar = 0; bar < pci::bar_count; ++bar) {
        u64& address = state_.mapped_at[bar];
        if (address != 0 && !(address == bar_address(bar) && can_be_mapped(bar)))
            host::unmap({std::exchange(address, 0)}, bar_size(bar));
    }
}

/// A small BAR that does not start a page would show up at the wrong place.
void Function::map_bars() {
    for (unsigned bar = 0; bar < pci::bar_count; ++bar) {
        if (state_.mapped_at[bar] != 0 || !can_be_mapped(bar) ||
            grant_.bars[bar].address % page_size != 0)
            continue;
        state_.mapped_at[bar] = bar_address(bar);
        if (auto mapped = map(bar, {bar_address(bar)}); !mapped)
            complain_("BAR {} cannot be mapped, so it is slow: {}", bar, mapped.error());
    }
}

/// Maps what lies before and after the table's pages.
Result<void> Function::map(unsigned bar, GuestPhysical address) const {
    auto map_part = [&](u64 from, u64 to) {
        return host::map({grant_.bars[bar].address + from, to - from}, address + from,
                         Rights::read | Rights::write);
    };
    const Table& table = state_.table;
    if (bar != table.bar)
        return map_part(0, bar_size(bar));
    TRY(map_part(0, align_down(table.offset, page_size)));
    return map_part(align_up(table.offset + table.size, page_size), bar_size(bar));
}

}  // namespace cairn::vmm::assigned
