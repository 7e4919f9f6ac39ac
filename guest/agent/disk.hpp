// The disks that Linux has found, and what can be done with one.
#pragma once

#include "guest/agent/system.hpp"
#include <cairn/block.hpp>

namespace cairn::agent {

struct Disk {
    static constexpr u64 max_transfer = 64 * KiB;

    /// Carries out a command that has been checked, and waits for the device. `data` is aligned to
    /// a page.
    block::Status execute(const block::Command& command, u8* data) const;

    /// Whether Linux has given up on it, and will fail all requests from now on.
    bool is_lost() const;

    std::string name;
    std::string folder;  ///< In sysfs.
    File file;
    block::Unit unit;
};

/// Opens each whole disk that sysfs has in `folder`, by its node in `nodes`, or logs why it cannot
/// be a unit. Neither the order nor the identities depend on the order in which Linux found them.
std::vector<Disk> find_disks(const std::string& folder, const std::string& nodes);

}  // namespace cairn::agent
