// The BIOS, for a guest that boots from a disk. docs/bios.md lists its services.
#pragma once

#include "vmm/bios/disks.hpp"
#include "vmm/bios/keyboard.hpp"
#include "vmm/bios/system.hpp"
#include "vmm/bios/video.hpp"

namespace cairn::vmm::bios {

/// It runs in the VMM. The guest has only a stub for each interrupt, which starts with a WBINVD:
/// that exits on both vendors' CPUs, and does nothing where it is no call. Callers hold the
/// machine's lock.
class Bios {
public:
    /// Where vCPU 0 starts: at the stub of INT 19h.
    static constexpr Entry first_entry{rom::segment, rom::stub(0x19).offset};

    /// Sets up the guest's first MiB and its timer. All arguments outlive the BIOS.
    Bios(GuestMemory& memory, Chipset& chipset, SerialLink& com1, std::span<Drive* const> drives,
         platform::Equipment equipment, u64 tsc_hz);

    /// The interrupt for which a vCPU calls the BIOS, if it has exited on a WBINVD in this state.
    static std::optional<u8> vector_of(const CpuState& state);

    void serve(u8 vector, Call& call);

private:
    void dispatch(u8 vector, Call& call);
    bool end_interrupt(u8 vector);
    void crash(u8 vector, Call& call);

    GuestMemory& memory_;
    Chipset& chipset_;
    const u64 tsc_hz_;
    bool is_busy_ = false;  ///< A vCPU rests in the middle of a service.
    System system_;
    Disks disks_;
    Keyboard keyboard_;
    Video video_;
};

static_assert(sizeof(Bios) <= GuestStart::bios_storage_size);

}  // namespace cairn::vmm::bios
