// For the components that root starts: what <cairn/component.hpp> promises, with types.
#pragma once

#include "lib/hypercall.hpp"
#include "lib/log.hpp"
#include "lib/runtime.hpp"
#include <cairn/component.hpp>

namespace cairn {

inline constexpr Domain own_domain{{selectors::domain}};
inline constexpr Semaphore own_wakeup{{selectors::wakeup}};
inline constexpr Semaphore console_wakeup{{selectors::console}};

template <typename Start>
const Start& start_info() {
    return *reinterpret_cast<const Start*>(start_info_address);
}

inline ConsoleChannel& console_channel(u64 index = 0) {
    return reinterpret_cast<ConsoleChannel*>(channel_address)[index];
}

/// Sends `log` to the console. Logging never waits: a line that does not fit is dropped. One
/// thread at a time may log.
void log_to_console();

/// For a user's own component: whether `stop` or `poweroff` waits for it to finish. Root signals
/// `own_wakeup` when this changes.
inline bool is_asked_to_stop() {
    return reinterpret_cast<const GuestControl*>(control_address)->button_presses != 0;
}

/// Asks root to destroy this component. Any of its threads may call this.
[[noreturn]] void finish(Ending ending);

}  // namespace cairn
