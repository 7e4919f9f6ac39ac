// The capabilities in a driver's copy of its function's configuration space. Also usable on the
// host.
#pragma once

#include "lib/pci_registers.hpp"
#include <cairn/bytes.hpp>

namespace cairn::pci {

using namespace pci_registers;

/// Calls `visit(Bytes)` with the space from the start of each capability that has this ID. The
/// device made the list, so it may loop, and a capability may be cut off.
void for_each_capability(Bytes space, u8 id, auto visit) {
    bool has_list = space[header::status] & status::has_capabilities;
    u8 at = has_list ? space[header::capabilities] & 0xfc : 0;
    for (unsigned hops = 0; hops < capability::most && at >= header::end; ++hops) {
        if (space[at] == id)
            visit(space.subspan(at));
        at = space[at + 1] & 0xfc;
    }
}

}  // namespace cairn::pci
