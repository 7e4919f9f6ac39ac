// What the guest sees of an assigned function's configuration space. Capabilities stay at their
// offsets, since some drivers know those by heart.
#include "vmm/assigned/function.hpp"

#include "lib/pci_capabilities.hpp"
#include "vmm/host.hpp"

namespace cairn::vmm::assigned {

using namespace pci;

Function::Function(const GuestFunction& grant, unsigned number)
    : pci::Function({}), grant_(grant), number_(u8(number)),
      complain_(Text<16>("00:{:02x}.0", platform::slot::assigned + number).view()) {
    u8 space[configuration_size];
    for (unsigned offset = 0; offset < configuration_size; offset += 4) {
        u32 word = host::configure({number_, u8(offset), 4});
        __builtin_memcpy(space + offset, &word, 4);
    }
    set(0, space);
    show_header();

    auto for_each = [&](u8 id, auto visit) {
        cairn::pci::for_each_capability(space, id,
                                        [&](Bytes rest) { visit(unsigned(rest.data() - space)); });
    };
    auto show_first = [&](u8 id, void (Function::*show_one)(unsigned)) {
        for_each(id, [&](unsigned offset) {
            if (show_one)
                (this->*std::exchange(show_one, nullptr))(offset);
        });
    };
    show_first(capability::msix, &Function::show_msix);
    show_first(capability::msi, &Function::show_msi);
    show_first(capability::power, &Function::show_power);
    show_first(capability::express, &Function::show_express);
    for_each(capability::vendor_specific, [&](unsigned offset) { show(offset, 4); });
}

/// Keeps what identifies the device. There is no other function, no pin, no ROM and no port BAR.
void Function::show_header() {
    using Header = std::array<u32, header::end / 4>;
    const auto real = get<Header>(0);
    set(0, Header{});
    virtualize(0, header::end);
    for (unsigned offset : {header::vendor, header::revision, header::subsystem_vendor})
        set(offset, real[offset / 4]);
    allow(header::command, command::bus_master);

    for (unsigned bar = 0; bar < bar_count; ++bar) {
        u64 size = grant_.bars[bar].size;
        if (size == 0)
            continue;
        u32 flags = real[header::bars / 4 + bar] & (bar_flag::wide | bar_flag::prefetchable);
        if (bar + 1 == bar_count || grant_.bars[bar + 1].size != 0)
            flags &= ~bar_flag::wide;
        add_bar(bar, pci::Space::memory, std::max(size, page_size), flags);
    }
}

/// The guest can set a power state, but the device stays in D0, so it loses nothing.
void Function::show_power(unsigned offset) {
    if (!show(offset, power::size))
        return;
    virtualize<u16>(offset + power::abilities, power::version_1_2, 0);
    virtualize<u32>(offset + power::control, power::keeps_settings, power::state);
}

/// The settings concern the link and the rest of the machine, so the guest changes only a copy.
/// A reset is root's business. The status registers are the device's.
void Function::show_express(unsigned offset) {
    bool has_second_part = (get<u16>(offset + express::flags) & express::version) >= 2;
    if (!show(offset, has_second_part ? express::size_2 : express::size))
        return;
    auto copy = [&](unsigned field, u16 writable) {
        virtualize<u16>(offset + field, get<u16>(offset + field) & writable, writable);
    };
    u32 abilities = get<u32>(offset + express::device_abilities);
    virtualize<u32>(offset + express::device_abilities, abilities & ~express::can_reset, 0);
    copy(express::device_control, u16(~express::reset));
    copy(express::link_control, u16(~express::retrain));
    if (has_second_part)
        copy(express::device_control_2, 0xffff);
}

/// With one vector, and without the address and data that root has filled in.
void Function::show_msi(unsigned offset) {
    u16 flags = get<u16>(offset + msi::control) & (msi::wide | msi::maskable);
    if (!show(offset, msi::size(flags)))
        return;
    virtualize<u16>(offset + msi::control, flags, 0);
    unsigned end = flags & msi::maskable ? msi::mask(flags) + 4 : msi::size(flags);
    for (unsigned field = msi::address_low; field < end; ++field)
        virtualize<u8>(offset + field, 0, 0);
    adopt_msi(offset);
}

/// With as many vectors as root has given messages.
void Function::show_msix(unsigned offset) {
    if (!fits(offset, sizeof(msix::Capability), configuration_size))
        return;
    auto real = get<msix::Capability>(offset);
    unsigned count = msix::vector_count(real.control);
    Table table{real.table & msix::bar, real.table & ~msix::bar, count * sizeof(msix::Entry)};
    if (table.bar >= bar_count || !fits(table.offset, table.size, grant_.bars[table.bar].size) ||
        !show(offset, sizeof(real)))
        return;
    state_.table = table;
    virtualize(offset, sizeof(real));
    set(offset + offsetof(msix::Capability, control),
        u16(std::min<unsigned>(count, grant_.message_count) - 1));
    adopt_msix(offset);
}

/// Lists a capability, unless it is cut off or overlaps one that is listed.
bool Function::show(unsigned offset, unsigned size) {
    u64 words = (bit(unsigned(align_up(size, 4) / 4)) - 1) << offset / 4;
    if (!fits(offset, size, configuration_size) || (state_.shown_words & words))
        return false;
    state_.shown_words |= words;
    virtualize(offset, 2);
    list_capability(offset);
    return true;
}

void Function::virtualize(unsigned offset, unsigned size) {
    std::fill_n(state_.is_virtual + offset, size, true);
}

template <typename T>
void Function::virtualize(unsigned offset, T value, T writable) {
    virtualize(offset, sizeof(T));
    set(offset, value);
    allow(offset, writable);
}

u32 Function::read_configuration(unsigned offset, unsigned size) {
    u32 value = pci::Function::read_configuration(offset, size), real_bits = 0;
    for (unsigned byte = 0; byte < size; ++byte)
        real_bits |= state_.is_virtual[offset + byte] ? 0 : 0xffU << 8 * byte;
    if (real_bits == 0)
        return value;
    return (value & ~real_bits) | (host::configure({number_, u8(offset), u8(size)}) & real_bits);
}

/// Root hears of every write, and keeps what is safe.
void Function::write_configuration(unsigned offset, unsigned size, u32 value) {
    host::configure({number_, u8(offset), u8(size), true, value});
    pci::Function::write_configuration(offset, size, value);
}

}  // namespace cairn::vmm::assigned
