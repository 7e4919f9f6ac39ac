// What the program in a driver VM, the agent, gets in place of a native driver's memory space and
// capabilities. With these it keeps the promises of <cairn/service.hpp> like any other driver.
//
// It finds a PCI function with INTA, which stock Linux's uio_pci_generic can wait for, and with the
// registers below in BAR 0, which is one of ports. The memory lies at fixed addresses outside RAM
// and all BARs. There the MTRRs say write-back, as the other side maps it, and so does Linux for a
// /dev/mem that was opened without O_SYNC. The assigned function cannot reach that memory.
#pragma once

#include <cairn/net.hpp>
#include <cairn/service.hpp>

namespace cairn::backend {

inline constexpr u16 vendor_id = 0x1af4, device_id = 0x10f1;

/// On the guest's bus 0: this function, and the one to drive.
inline constexpr unsigned slot = 20, driven_slot = 24;

/// Offsets of ports that take writes of 32 bits.
enum class Register : u8 {
    signal = 0,  ///< Signals the client.

    /// Each signal from the client or from root asserts INTA. This takes that back, and clears the
    /// command register's Interrupt Disable bit, which uio_pci_generic has set. So: wait for the
    /// interrupt, write this, and only then look for work and answer root's ping.
    acknowledge = 4,

    /// Takes an Ending. What was written to COM1 before reaches the log, but a line that is still
    /// in Linux's buffers does not. Any other end of the guest is a crash.
    finish = 8,
};

/// Guest-physical addresses.
inline constexpr u64 start_address = 0xf000'0000;    ///< A Start, read-only.
inline constexpr u64 control_address = 0xf000'1000;  ///< A DriverControl.
inline constexpr u64 channel_address = 0xf020'0000;  ///< A net::Channel or a block::Channel.
inline constexpr u64 windows_address = 0xf060'0000;  ///< See Start::windows.

/// Root's pings count from when the agent first settles its Link. Until then it has the driver's
/// `start_timeout`. After that it must not leave this many in a row unanswered.
inline constexpr unsigned max_missed_pings = 15;

struct Start {
    ServiceStart service;
    Device device;  ///< Where the driven function is on the machine.

    /// For disks: all that blksvc's segments may lie in, with `cpu.address` = `windows_address`.
    /// A segment's bytes start `address` - `device_address` from there. Empty for a NIC.
    DmaRegion windows;
};

static_assert(sizeof(Start) == 48 && channel_address + sizeof(net::Channel) <= windows_address);

}  // namespace cairn::backend
