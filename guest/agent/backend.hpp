// The agent's end of <cairn/backend.hpp>: its memory, its signals and its way out.
#pragma once

#include "guest/agent/system.hpp"
#include <cairn/backend.hpp>
#include <poll.h>

namespace cairn::agent {

/// The folder in sysfs of the PCI function in a slot.
std::string function_in(unsigned slot);

class Backend final : public Environment {
public:
    /// Finds the registers, which `finish` needs.
    Outcome<> locate();

    /// Maps the Start and the control, and takes the interrupt. uio_pci_generic is loaded.
    Outcome<> attach();

    const backend::Start& start() const { return *start_; }
    DriverControl& control() const { return *control_; }

    Outcome<u8*> map(u64 address, u64 size, bool is_writable = true) const;

    u64 now() override;
    void signal_client() override { write(backend::Register::signal, 0); }
    void sleep(u64 deadline) override { sleep(deadline, {}); }

    /// Also wakes for these events, and fills in which of them have come.
    void sleep(u64 deadline, std::span<pollfd> events);

    /// Ends the VM.
    void finish(Ending ending);

private:
    void write(backend::Register offset, u32 value) const;

    u16 ports_ = 0;
    File memory_, interrupt_;
    const backend::Start* start_ = nullptr;
    DriverControl* control_ = nullptr;
    std::vector<pollfd> polled_;
};

}  // namespace cairn::agent
