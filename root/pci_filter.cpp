#include "root/pci_filter.hpp"

namespace cairn::root::pci {

Filter::Filter(ConfigSpace& space, const Control& control, Control::Message for_msi)
    : space_(space), control_(control), for_msi_(for_msi), device_(control.device()),
      msi_(find_capability(space, device_, capability::msi)),
      msi_x_(find_capability(space, device_, capability::msix)) {
    if (u16 flags = msi_ ? space.read16(device_, msi_ + msi::control) : 0; flags & msi::maskable)
        msi_mask_ = u8(msi_ + msi::mask(flags));

    // A capability of an unknown kind is taken to reach to the next one.
    for_each_capability(space, device_, [&](u8 at, u8, unsigned size) {
        unsigned end = std::min(size ? at + size : 256, 256U);
        for_each_capability(space, device_, [&](u8 other, u8, unsigned) {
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

    // Only a reset turns decoding off, and a guest may have caused one by the device's registers.
    if (!(space_.read16(device_, header::command) & command::memory))
        control_.restore(for_msi_);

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
    if (offset == header::command)
        space_.write8(device_, offset, command::memory | (value & command::bus_master));
    else if (msi_ && offset == msi_ + msi::control)
        space_.write8(device_, offset, value & msi::enabled);
    else if (msi_mask_ && offset == msi_mask_)
        space_.write8(device_, offset, value & 1);
    else if (msi_x_ && offset == msi_x_ + msix::control + 1)
        space_.write8(device_, offset, value & (msix::enabled | msix::masked) >> 8);
    else if (is_own(offset))
        space_.write8(device_, offset, value);
}

}  // namespace cairn::root::pci
