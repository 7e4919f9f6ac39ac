// What root and a VMM agree on about the PCI functions that a guest drives itself.
//
// The VMM gets a function's memory BARs, MSI-X table and all, and the messages to put in that
// table. The IOMMU takes no other message from the function, so a wrong entry harms only the guest.
// Configuration space stays root's. The function addresses the guest's RAM as the vCPUs do, from
// before the VMM starts until it has been stopped and reset.
#pragma once

#include <cairn/abi.hpp>

namespace cairn {

inline constexpr unsigned max_guest_functions = 8, max_function_vectors = 32;

/// A guest's functions divide the signal bits from this one to 63 among their messages.
inline constexpr u8 first_function_badge = 8;

/// A guest's RAM starts at 0. What would lie from `guest_hole` on lies from `guest_high_ram` on.
inline constexpr u64 guest_hole = 3 * GiB, guest_high_ram = 4 * GiB;

/// The word of a call to ThreadSlot::functions(), which is carried out at once. The reply's word is
/// what was read. A malformed access reads as all ones, and writes nothing.
///
/// All of the first 256 bytes can be read. The function starts fresh from a reset, with memory
/// decoding on, and with bus mastering, its pin and its messages off. Of a write, root keeps:
/// - the command register's bit for bus mastering;
/// - MSI-X's bits to enable it and to mask all, and MSI's to enable it and to mask its one vector,
///   for which root has filled in message 0;
/// - the bytes that are the device's own: those in neither the header nor a standard capability.
struct ConfigurationAccess {
    u8 function;  ///< Its index in GuestStart::functions.
    u8 offset;
    u8 size;  ///< 1, 2 or 4 bytes, within one 32-bit word.
    u8 is_write;
    u32 value;
};

static_assert(sizeof(ConfigurationAccess) == 8);

}  // namespace cairn
