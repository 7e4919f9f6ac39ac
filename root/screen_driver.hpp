// The driver of the screen and its keyboard. It is a service like any other, so that its troubles
// never hold up the serial line.
#pragma once

#include "root/machine.hpp"
#include "root/service.hpp"

namespace cairn::root {

class ScreenDriver {
public:
    ScreenDriver(Memory& memory, Terminal& terminal, size_t module);

    /// Starts it at once, since root may have nothing left to do but to say why.
    void open();

    /// Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    Service& service() { return service_; }

private:
    Result<void> furnish(Process& process, ServiceStart life) const;

    Memory& memory_;
    Terminal& terminal_;
    Service service_;
    const bool has_keyboard_ = has_keyboard_controller();
};

}  // namespace cairn::root
