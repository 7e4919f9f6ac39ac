#include "vmm/pci/function.hpp"

#include "vmm/pci/bus.hpp"
#include <algorithm>
#include <array>

namespace cairn::vmm::pci {
namespace {

constexpr u32 msix_bar_size = page_size, pending_offset = msix_bar_size / 2;

}  // namespace

Function::Function(Identity identity) {
    set(header::vendor, identity.vendor);
    set(header::device, identity.device);
    set(header::revision, identity.class_code << 8 | identity.revision);
    set(header::subsystem_vendor, identity.vendor);
    set(header::subsystem, identity.device);
}

void Function::add_bar(unsigned bar, Space space, u64 size, u32 flags) {
    state_.bar_sizes[bar] = size;
    set(header::bars + 4 * bar, flags | std::to_underlying(space));
    if (flags & bar_flag::wide)
        allow(header::bars + 4 * bar, ~(size - 1));
    else
        allow(header::bars + 4 * bar, u32(~(size - 1)));
    allow<u16>(header::command,
               command::ports | command::memory | command::bus_master | command::no_intx);
    allow<u8>(header::cache_line, 0xff);
}

bool Function::can_be_mapped(unsigned bar) const {
    return bar_size(bar) != 0 && bar_space(bar) == Space::memory && decodes(Space::memory) &&
           bus_->has_one_bar_at(bar_address(bar), bar_size(bar));
}

void Function::list_capability(unsigned offset) {
    set(state_.last_link, u8(offset));
    set(header::status, status::has_capabilities);
    state_.last_link = u8(offset + 1);
    set<u8>(state_.last_link, 0);
}

void Function::add_intx() {
    set<u8>(header::interrupt_pin, 1);
    allow<u8>(header::interrupt_line, 0xff);
}

void Function::add_msi() {
    using Words = std::array<u16, msi::size(msi::wide) / 2>;
    adopt_msi(add_capability(Words{capability::msi, msi::wide}));
}

void Function::adopt_msi(unsigned offset) {
    state_.msi_offset = u8(offset);
    state_.vector_count = std::max<u8>(state_.vector_count, 1);
    u16 flags = msi_control();
    allow(offset + msi::control, msi::enabled);
    allow(offset + msi::address_low, ~u32{3});
    if (flags & msi::wide)
        allow(offset + msi::address_high, ~u32{0});
    allow<u16>(offset + msi::data(flags), 0xffff);
    if (flags & msi::maskable)
        allow<u8>(offset + msi::mask(flags), 1);
}

void Function::add_msix(unsigned msix_bar, unsigned vectors) {
    add_bar(msix_bar, Space::memory, msix_bar_size);
    state_.msix_bar = u8(msix_bar);
    adopt_msix(add_capability(msix::Capability{capability::msix, 0, u16(vectors - 1), msix_bar,
                                               pending_offset | msix_bar}));
}

void Function::adopt_msix(unsigned offset) {
    state_.msix_offset = u8(offset);
    state_.vector_count = u8(msix::vector_count(msix_control()));
    allow<u16>(offset + offsetof(msix::Capability, control), msix::enabled | msix::masked);
    for (unsigned vector = 0; vector < vector_count(); ++vector)
        state_.vectors[vector].masked = 1;
}

u32 Function::read_configuration(unsigned offset, unsigned size) {
    return u32(read_part(state_.bytes, offset, size));
}

void Function::write_configuration(unsigned offset, unsigned size, u32 value) {
    for (unsigned end = offset + size; offset < end; ++offset, value >>= 8)
        state_.bytes[offset] ^= (state_.bytes[offset] ^ value) & state_.writable[offset];
    update_line();
    send_pending();
}

u64 Function::read_bar(unsigned bar, u64 offset, unsigned size) {
    if (bar != state_.msix_bar)
        return read_register(bar, offset, size);
    return offset < pending_offset ? read_msix(offset, size)
                                   : read_part(state_.pending, offset - pending_offset, size);
}

u64 Function::read_msix(u32 offset, unsigned size) const {
    return read_part(state_.vectors, offset, size);
}

/// Only aligned words of 32 or 64 bits are defined.
void Function::write_msix(u32 offset, unsigned size, u64 value) {
    if (size % 4 != 0 || offset % size != 0 || offset / sizeof(msix::Entry) >= vector_count())
        return;
    msix::Entry& entry = state_.vectors[offset / sizeof(msix::Entry)];
    __builtin_memcpy(reinterpret_cast<u8*>(&entry) + offset % sizeof(entry), &value, size);
    entry.masked &= 1;
    send_pending();
}

void Function::signal(unsigned vector) {
    if (vector >= vector_count())
        return;
    const msix::Entry& entry = state_.vectors[vector];
    if (entry.masked || (msix_control() & (msix::enabled | msix::masked)) != msix::enabled ||
        !is_bus_master())
        send_msi_or_hold(vector);
    else
        bus_->send_message(u64{entry.address_high} << 32 | entry.address_low, entry.data);
}

[[gnu::noinline]] void Function::send_msi_or_hold(unsigned vector) {
    unsigned offset = state_.msi_offset;
    u16 flags = msi_control();
    bool is_masked = (flags & msi::maskable) && get<u8>(offset + msi::mask(flags));
    if (vector != 0 || !uses_msi() || uses_msix() || is_masked || !is_bus_master()) {
        state_.pending |= bit(vector);
        return;
    }
    u64 address = get<u32>(offset + msi::address_low);
    if (flags & msi::wide)
        address |= u64{get<u32>(offset + msi::address_high)} << 32;
    bus_->send_message(address, get<u16>(offset + msi::data(flags)));
}

void Function::send_pending() {
    u64 pending = std::exchange(state_.pending, 0);
    for (unsigned vector = 0; pending >> vector; ++vector) {
        if (pending & bit(vector))
            signal(vector);
    }
}

void Function::set_intx(bool asserted) {
    u16 others = get<u16>(header::status) & ~status::interrupt;
    set<u16>(header::status, asserted ? others | status::interrupt : others);
    update_line();
}

void Function::update_line() {
    bus_->set_intx(state_.slot, (get<u16>(header::status) & status::interrupt) && !uses_msix() &&
                                    !uses_msi() && !(get<u16>(header::command) & command::no_intx));
}

}  // namespace cairn::vmm::pci
