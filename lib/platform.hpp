// What a driver's logic takes from outside, so that it also runs on the host against a model.
#pragma once

#include <cairn/result.hpp>
#include <cairn/service.hpp>

namespace cairn {

/// The error is how the driver ends. Its cause has been logged.
template <typename T = void>
using Outcome = Result<T, Ending>;

/// Time and signals.
class Environment {
public:
    virtual u64 now() = 0;

    /// Answers root's ping, and sleeps until the deadline or any signal.
    virtual void sleep(u64 deadline) = 0;

    virtual void signal_client() = 0;

protected:
    ~Environment() = default;
};

/// The same, and a device.
class Platform : public Environment {
public:
    /// Registers of 1, 2 or 4 bytes. A write follows all earlier writes to memory.
    virtual u32 read_bar(unsigned bar, u32 offset, unsigned size) = 0;
    virtual void write_bar(unsigned bar, u32 offset, unsigned size, u32 value) = 0;

    u32 read(u32 offset) { return read_bar(0, offset, sizeof(u32)); }
    void write(u32 offset, u32 value) { write_bar(0, offset, sizeof(u32), value); }

protected:
    ~Platform() = default;
};

}  // namespace cairn
