// What a guest may do to its function's configuration space; see <cairn/assignment.hpp>.
#pragma once

#include "root/pci_control.hpp"
#include <cairn/assignment.hpp>

namespace cairn::root::pci {

/// It never changes, and never writes back what it has read. So any number of CPUs may use it at
/// once, and be stopped anywhere in it.
class Filter {
public:
    Filter(ConfigSpace& space, const Control& control, Control::Message for_msi);

    /// Returns what was read.
    u32 carry_out(ConfigurationAccess access) const;

private:
    bool is_own(unsigned offset) const { return own_bytes_[offset / 64] & bit(offset % 64); }
    void write_byte(u8 offset, u8 value) const;

    ConfigSpace& space_;
    const Control& control_;
    const Control::Message for_msi_;
    const Device device_;
    const u8 msi_, msi_x_;
    u8 msi_mask_ = 0;
    u64 own_bytes_[4] = {0, ~u64{0}, ~u64{0}, ~u64{0}};
};

}  // namespace cairn::root::pci
