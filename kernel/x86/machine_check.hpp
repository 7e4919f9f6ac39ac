// Errors that the hardware reports of itself (SDM 3, chapter 17).
#pragma once

namespace cairn::kernel::machine_check {

/// Logs and clears what the calling CPU's banks hold from before the boot, and turns them all on.
void start();

/// Logs what the banks hold, and panics. It needs no GS, so it can interrupt anything.
[[noreturn, gnu::cold]] void handle();

}  // namespace cairn::kernel::machine_check
