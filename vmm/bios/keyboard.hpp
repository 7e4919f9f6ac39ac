// INT 16h: a US keyboard, played by the terminal at the console.
#pragma once

#include "vmm/bios/call.hpp"
#include "vmm/devices/chipset.hpp"

namespace cairn::vmm::bios {

/// Takes input from COM1's receiver, one whole key at a time and only when the guest asks for one.
/// So a loader may read that port as well, and what is typed ahead is left for the kernel.
class Keyboard {
public:
    Keyboard(GuestMemory& memory, Chipset& chipset, u64 tsc_hz);

    void serve(Call& call);

    /// A guest that loads or draws between its polls is not waiting for a key.
    void note_work() { polls_ = 0; }

private:
    void read(Call& call);
    void poll(Call& call);
    std::optional<u16> first_key();
    bool store(u16 key);
    void receive();

    GuestMemory& memory_;
    Chipset& chipset_;
    const u64 microsecond_;
    u64 sequence_deadline_ = never;  ///< For the rest of an escape sequence, in the host's TSC.
    u64 last_poll_ = 0;
    unsigned polls_ = 0;  ///< In vain, and in close succession.
    bool after_return_ = false;
};

}  // namespace cairn::vmm::bios
