#pragma once

#include "kernel/base/untrusted.hpp"
#include "kernel/x86/cpu.hpp"
#include "kernel/x86/fpu.hpp"
#include "kernel/x86/registers.hpp"

namespace cairn::kernel {

class Thread;

/// A thread or a vCPU. It stays on one CPU, and only that CPU touches it, so calls need no lock.
///
/// Calls link ECs into chains. An SC is bound to the start of a chain and runs its end, which is
/// all there is to donation. An EC that finds a handler busy does not queue: whenever it would run,
/// it tries again, and if the handler is still busy it runs the end of the handler's chain instead.
///
/// An EC has no kernel stack. What it is to do next is in its members, and `resume` does it.
class ExecutionContext : public Object {
public:
    struct Home {
        Domain& domain;
        Cpu& cpu;
        Selector event_base;
    };

    Domain& domain() const { return domain_; }
    Cpu& cpu() const { return cpu_; }
    bool is_dead() const { return dead_; }

    /// Gives the current SC's time to the end of the chain that starts here.
    [[noreturn]] void advance();

    /// Needs the kernel lock, and works from any CPU.
    void stop() override;

    /// Moves the registers that stay in the CPU while this EC is resident. The FPU is unlocked.
    virtual void load_resident_state() = 0;
    virtual void save_resident_state() = 0;

protected:
    ExecutionContext(const Home& home, Page<fpu::Area> fpu);

    /// Sends an event to its portal. The EC runs again when the handler has replied.
    [[noreturn, gnu::always_inline]] void raise(unsigned event) {
        set_event(event);
        send_event(true);
    }

    /// Makes the event the next thing that this EC does.
    void set_event(unsigned event) {
        event_ = event;
        in_event_ = true;
    }

    [[noreturn, gnu::always_inline]] void resume() {
        if (in_event_) [[unlikely]]
            send_event(false);
        run();
        __builtin_unreachable();
    }

    /// Move the general registers. A vCPU keeps RSP elsewhere and moves it itself.
    [[gnu::always_inline]] void read_registers(CpuState& state, State groups) const {
        if (has(groups, State::accumulators))
            copy_registers<rax, rsp>(state.gpr, registers_.gpr);
        if (has(groups, State::registers))
            copy_registers<rsp, 16>(state.gpr, registers_.gpr);
    }

    [[gnu::always_inline]] void write_registers(const CpuState& state, State groups) {
        if (has(groups, State::accumulators))
            copy_registers<rax, rsp>(registers_.gpr, state.gpr);
        if (has(groups, State::registers))
            copy_registers<rsp, 16>(registers_.gpr, state.gpr);
    }

    Domain& domain_;
    Cpu& cpu_;
    Registers registers_{};
    Page<fpu::Area> fpu_;
    u64 detail_ = 0;   ///< Of the current event.
    u64 address_ = 0;  ///< Likewise.

private:
    friend Thread;

    template <unsigned First, unsigned End>
    [[gnu::always_inline]] static void copy_registers(u64* to, const u64* from) {
#pragma GCC unroll 16
        for (unsigned index = First; index < End; ++index)
            to[index] = from[index];
    }

    bool is_execution_context() const override { return true; }
    virtual bool is_thread() const { return false; }

    /// Goes on with the EC's own code. Does not return.
    virtual void run() = 0;

    /// `state` is in a message page, so `write_state` reads each field once and trusts none.
    virtual void read_state(CpuState& state, State groups) = 0;
    virtual void write_state(const CpuState& state, State groups) = 0;

    /// Lets go of what only this kind of EC holds on its CPU. May run more than once.
    virtual void abandon() = 0;

    [[noreturn, gnu::hot]] void send_event(bool first_try);
    [[noreturn]] void wait_for(Thread& handler, bool first_try);
    ExecutionContext* end_of_chain();
    void fail_call(Error error);
    void kill();
    [[noreturn]] void crash();

    Selector event_base_;
    ExecutionContext* callee_ = nullptr;

    /// Set while a handler is busy. It points to the handler itself if the caller has died, and
    /// for good once the handler has.
    ExecutionContext* caller_ = nullptr;

    unsigned event_ = 0;
    bool in_event_ = false;
    bool blocked_ = false;
    bool dead_ = false;
    RunQueue parked_;  ///< The SCs that ran into this EC while it was blocked.
};

}  // namespace cairn::kernel
