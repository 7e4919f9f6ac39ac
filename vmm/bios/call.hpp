// A call of the BIOS, as its services see it.
#pragma once

#include "vmm/bios/low_memory.hpp"
#include "vmm/cpu/real_mode.hpp"
#include <cairn/component.hpp>

namespace cairn::vmm::bios {

/// The vCPU that makes a call.
class Caller {
public:
    /// Lets the rest of the machine go on, at most until the host's TSC reaches `deadline`. It
    /// returns early whenever the console or blksvc may have news, and delivers no interrupt.
    virtual void rest(u64 deadline) = 0;

protected:
    ~Caller() = default;
};

/// Some bytes of a general register. Assigning to it leaves the others alone.
template <typename T, unsigned shift = 0>
class RegisterPart {
public:
    explicit RegisterPart(u64& whole) : whole_(whole) {}

    operator T() const { return T(whole_ >> shift); }

    RegisterPart& operator=(u64 value) {
        whole_ = (whole_ & ~(u64{T(~0U)} << shift)) | u64{T(value)} << shift;
        return *this;
    }

    RegisterPart& operator=(const RegisterPart& other) { return *this = T(other); }

private:
    u64& whole_;
};

/// Where a boot loader starts.
struct Entry {
    u16 segment, offset;
    u8 drive;

    /// Sets all groups of `entry_state`.
    void apply(CpuState& state) const {
        enter_real_mode(state, segment, offset);
        state.gpr[rdx] = drive;
        state.gpr[rsp] = boot_sector;
        state.rflags |= rflags::interrupt;
    }
};

/// The registers of a vCPU in real mode, which stands at the trap in an interrupt's stub, and what
/// that vCPU is to do next.
class Call {
    CpuState& state_;
    GuestMemory& memory_;

public:
    /// The general registers and the segments of `state` are up to date.
    Call(CpuState& state, GuestMemory& memory, Caller& vcpu)
        : state_(state), memory_(memory), caller(vcpu) {}

    GuestPhysical address(SegmentRegister segment, u32 offset) const {
        return {u32(state_.segment[segment].base + offset)};
    }

    /// Where the interrupt has left IP, CS and the flags, which are words 0 to 2.
    GuestPhysical frame(unsigned word = 0) const {
        u32 offset = u32(state_.gpr[rsp]) + 2 * word;
        return address(ss, state_.segment[ss].attributes & Segment::big ? offset : u16(offset));
    }

    /// Changes a flag that the stub's IRET will restore.
    void set_flag(u64 flag, bool is_set) {
        if (auto flags = memory_.read<u16>(frame(2)))
            (void)memory_.write(frame(2), u16(is_set ? *flags | flag : *flags & ~flag));
    }

    /// The usual answer: a status in AH, and the carry flag unless that is 0.
    void answer(u8 status) {
        ah = status;
        set_flag(rflags::carry, status != 0);
    }

    Caller& caller;

    RegisterPart<u32> eax{state_.gpr[rax]}, ebx{state_.gpr[rbx]}, ecx{state_.gpr[rcx]},
        edx{state_.gpr[rdx]};
    RegisterPart<u16> ax{state_.gpr[rax]}, bx{state_.gpr[rbx]}, cx{state_.gpr[rcx]},
        dx{state_.gpr[rdx]}, si{state_.gpr[rsi]}, di{state_.gpr[rdi]}, bp{state_.gpr[rbp]};
    RegisterPart<u8> al{state_.gpr[rax]}, bl{state_.gpr[rbx]}, cl{state_.gpr[rcx]},
        dl{state_.gpr[rdx]};
    RegisterPart<u8, 8> ah{state_.gpr[rax]}, bh{state_.gpr[rbx]}, ch{state_.gpr[rcx]},
        dh{state_.gpr[rdx]};

    // A service sets at most one of these. Without any, the vCPU goes on behind the trap.
    std::optional<u64> repeat_by;  ///< It rests, takes its interrupts, and makes the call again.
    std::optional<Entry> entry;
    std::optional<Ending> ending;
};

/// The status of a function that a PC's BIOS does not have.
inline constexpr u8 no_such_function = 0x86;

}  // namespace cairn::vmm::bios
