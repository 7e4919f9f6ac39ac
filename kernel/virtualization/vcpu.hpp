#pragma once

#include "kernel/objects/execution_context.hpp"

namespace cairn::kernel {

class Semaphore;

/// An EC that runs a guest: what VT-x and AMD-V have in common. Its FPU and debug registers stay
/// in the CPU while it is resident, so an exit to a handler in its PD saves none of them.
class Vcpu : public ExecutionContext {
public:
    static constexpr Rights rights = Rights::run | Rights::recall;

    ~Vcpu() override { disconnect(); }

    /// Makes it exit to its VMM before it runs the guest again. Works from any CPU.
    void recall();

    /// Parts it from its semaphore. Needs the kernel lock.
    void disconnect();

    void load_resident_state() override;
    void save_resident_state() override;

protected:
    /// Groups by how often exits move them, so that one test can skip many.
    static constexpr State basic_groups =
        State::accumulators | State::registers | State::instruction | State::flags;
    static constexpr State rare_groups = State::segments | State::tables | State::cr2 |
                                         State::pdptes | State::msrs | State::debug |
                                         State::tsc_offset | State::xcr0 | State::fpu;

    /// Those with a part that stays in the CPU.
    static constexpr State resident_groups = State::msrs | State::debug | State::xcr0 | State::fpu;

    /// The MSRs that a guest reads and writes without an exit. The CPU or the kernel switches each.
    static constexpr u32 direct_msrs[] = {msr::fs_base,     msr::gs_base,      msr::kernel_gs_base,
                                          msr::sysenter_cs, msr::sysenter_esp, msr::sysenter_eip};

    static constexpr u64 initial_dr6 = 0xffff'0ff0, initial_dr7 = 0x400;

    Vcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu);

    [[noreturn, gnu::always_inline]] void exit(Exit reason) { raise(std::to_underlying(reason)); }

    /// Exits instead if the vCPU was recalled or its deadline has passed.
    [[gnu::always_inline]] void prepare_entry() {
        if (recalled_.load(std::memory_order_relaxed) ||
            deadline_ < cpu_.scheduler.timer_deadline()) [[unlikely]]
            check_recall_and_deadline();
        cpu_.switch_to(*this, domain_);
        if (!cpu_.is_resident(*this)) [[unlikely]]
            cpu_.make_resident(*this);
    }

    /// The exit was for the host: take the interrupt and let the scheduler choose.
    [[noreturn]] void yield_to_host();

    /// Makes the next event `invalid_state`.
    void refuse_state(u64 code = 0);

    /// #DB and #AC always exit, because a guest can raise them endlessly without ever finishing an
    /// instruction, and so without letting an interrupt in.
    u32 intercepted_exceptions() const {
        using namespace exception;
        return u32(bit(debug) | bit(alignment_check) | bit(machine_check) |
                   (requests_ & Request::breakpoint ? bit(breakpoint) : 0));
    }

    /// Raises #DB, #GP or #AC in the guest.
    void reflect(u8 vector);

    /// Keeps an event whose delivery an exit cut short, unless the guest will raise it again.
    void keep_interrupted_event(u32 event, u32 error_code);

    [[gnu::always_inline]] void read_events(CpuState& state) const {
        state.event = pending_event_;
        state.error_code = error_code_;
        state.requests = requests_;
    }
    void write_events(const CpuState& state);

    /// What the VMM wants delivered when the interrupt window opens, or 0.
    u32 window_event() const {
        u8 vector = u8(requests_ >> Request::window_vector_shift);
        return vector ? Event::valid | Event::interrupt | vector : 0;
    }

    /// Makes that the pending event.
    void take_window_event() {
        pending_event_ = window_event();
        requests_ &= ~Request::whole_window;
        events_changed_ = true;
    }

    /// A guest sets some addresses without an exit, and a CPU with five-level paging lets it use 57
    /// bits. They are read as 48, so that whatever was read can be written back.
    static u64 canonical(u64 address) { return u64(i64(address << 16) >> 16); }

    /// The parts of the rare groups that both vendors keep here. These two evict the vCPU if need
    /// be, so that all of its state is in memory. `write_rare` says whether all was valid; if not,
    /// the vendor's code must not use `msrs` or `debug`.
    void read_rare(CpuState& state, State groups);
    bool write_rare(const CpuState& state, State groups, const GuestMsrs& msrs,
                    const DebugRegisters& debug);

    u64 deadline_ = never;
    u32 pending_event_ = 0;
    u32 error_code_ = 0;
    u32 requests_ = 0;
    bool events_changed_ = false;  ///< The three above have yet to reach the VMCS or VMCB.
    TlbTags::Tag tlb_tag_;

private:
    struct Breakpoints {
        u64 dr0, dr1, dr2, dr3;

        bool operator==(const Breakpoints&) const = default;
    };

    [[gnu::noinline]] void check_recall_and_deadline();
    [[gnu::noinline]] void load_breakpoints();
    void save_breakpoints();
    void bring_to_memory(State groups);

    std::atomic<bool> recalled_ = false;
    Semaphore* wakeup_;
    u64 xcr0_;
    u64 tsc_aux_ = 0;
    Breakpoints breakpoints_{};
};

}  // namespace cairn::kernel
