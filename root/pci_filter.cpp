#include "root/pci_filter.hpp"

namespace cairn::root::pci {

Filter::Filter(ConfigSpace& space, Device device)
    : space_(space), device_(device), msi_(find_capability(space, device, CapabilityId::msi)),
      msi_x_(find_capability(space, device, CapabilityId::msi_x)) {
    if (u16 flags = msi_ ? space.read16(device, msi_ + msi::control) : 0; flags & msi::can_mask)
        msi_mask_ = msi_ + msi::mask(flags);

    // A capability of an unknown kind is taken to reach to the next one.
    for_each_capability(space, device, [&](u8 at, CapabilityId, unsigned size) {
        unsigned end = std::min(size ? at + size : 256, 256U);
        for_each_capability(space, device, [&](u8 other, CapabilityId, unsigned) {
            end = !size && other > at ? std::min<unsigned>(end, other) : end;
        });
        for (unsigned offset = at; offset < end; ++offset)
            own_bytes_[offset / 64] &= ~bit(offset % 64);
    });
}

u32 Filter::carry_out(ConfigurationAccess access) const {
    auto [function, offset, size, is_write, value] = access;
    if ((size != 1 && size != 2 && size != 4) || offset % 4 + size > 4)
        return ~0U;
    if (!is_write)
        return u32(bits(space_.read32(device_, offset & ~3) >> offset % 4 * 8, size * 8 - 1, 0));

    // A register of the device's own may care for the width of an access.
    bool is_whole = offset % size == 0;
    for (unsigned index = 0; index < size; ++index)
        is_whole &= is_own(offset + index);
    if (is_whole && size == 4) {
        space_.write32(device_, offset, value);
    } else if (is_whole && size == 2) {
        space_.write16(device_, offset, u16(value));
    } else {
        for (unsigned index = 0; index < size; ++index)
            write_byte(u8(offset + index), u8(value >> 8 * index));
    }
    return 0;
}

void Filter::write_byte(u8 offset, u8 value) const {
    if (offset == offset::command)
        space_.write8(device_, offset, command::memory | (value & command::bus_master));
    else if (msi_ && offset == msi_ + msi::control)
        space_.write8(device_, offset, value & msi::enable);
    else if (msi_mask_ && offset == msi_mask_)
        space_.write8(device_, offset, value & 1);
    else if (msi_x_ && offset == msi_x_ + msi::control + 1)
        space_.write8(device_, offset, value & (msi::x_enable | msi::x_mask_all) >> 8);
    else if (is_own(offset))
        space_.write8(device_, offset, value);
}

}  // namespace cairn::root::pci
