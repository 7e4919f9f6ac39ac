#pragma once

#include "kernel/objects/execution_context.hpp"
#include "kernel/objects/portal.hpp"
#include "kernel/objects/semaphore.hpp"

#include <cairn/message.hpp>

namespace cairn::kernel {

/// What a hypercall returns in RSI and RDX.
struct Values {
    u64 first = 0, second = 0;
};

/// An EC that runs in ring 3: either a handler, which runs only when it is called, or a thread
/// with an entry point and SCs of its own.
class Thread final : public ExecutionContext {
public:
    struct Parameters {
        u64 message_address, stack, entry;
        bool uses_fpu;
    };

    static Result<Thread*> create(const Home& home, const Parameters& parameters);

    Thread(const Home& home, const Parameters& parameters, Page<fpu::Area> fpu,
           Page<Message> message);
    ~Thread() override;

    /// Valid when the kernel was entered from ring 3.
    static Thread& current(const Cpu& cpu) { return static_cast<Thread&>(*cpu.current); }

    Message& message() const { return *message_; }

    /// Returns where to save the registers of the thread, which will go on with all of them.
    Registers& interrupt() {
        next_ = Next::continue_code;
        return registers_;
    }

    [[noreturn]] void handle_exception(unsigned vector, u64 error_code);

    // Hypercalls. The number and arguments are kept in the registers that brought them.

    void save(ReturnPoint point) {
        registers_.rip = point.rip;
        registers_.gpr[rsp] = point.rsp;
        registers_.gpr[rbp] = point.rbp;
    }

    /// The current thread, which has just made a hypercall from `point`.
    static Thread& entering(ReturnPoint point) {
        Thread& thread = current(Cpu::local());
        thread.save(point);
        return thread;
    }

    u64& argument(Register name) { return registers_.gpr[name]; }

    /// Makes the thread repeat its hypercall when it next runs, unless an outcome is set.
    void set_restart() { next_ = Next::restart_hypercall; }
    void set_outcome(const Result<Values>& outcome);

    /// Leaves the kernel through this thread, which is current, or through the scheduler if that
    /// has a choice to make.
    [[noreturn]] void leave_kernel();

    /// The fast paths take a word to an idle handler and back, and leave the rest to the others.
    [[noreturn, gnu::always_inline]] inline void call_fast(Selector selector, u64 word, u64 length);
    [[noreturn, gnu::always_inline]] inline void reply_fast(u64 word, u64 length,
                                                            ReturnPoint point);
    [[noreturn, gnu::noinline]] void call(Selector selector, u64 word, u64 length, bool first_try);
    [[noreturn, gnu::noinline]] void reply(u64 word, u64 length);

    /// Adds to the state of the event that this thread is handling.
    Result<void> read_caller_state(State groups);

    /// The thread whose call this one is handling.
    Result<Thread*> calling_thread() const;

    // Waiting for a semaphore.

    Waiter& waiter() { return waiter_; }

    /// For the current thread. Its SC is parked at once, which spares a choice that would end here.
    void block() {
        blocked_ = true;
        cpu_.scheduler.park_current(parked_, cpu_.first_waiting != nullptr);
    }
    void unblock();

    void load_resident_state() override { fpu::load(*fpu_, fpu::components()); }
    void save_resident_state() override { fpu::save(*fpu_); }

private:
    friend ExecutionContext;

    enum class Next : u8 { continue_code, return_from_hypercall, restart_hypercall };

    bool is_thread() const override { return true; }
    void run() override;
    void read_state(CpuState& state, State groups) override;
    void write_state(const CpuState& state, State groups) override;
    void abandon() override { waiter_.give_up(); }

    /// Starts this idle handler on a call.
    [[noreturn, gnu::always_inline]] void
    accept(ExecutionContext& caller, const Portal::Target& target, u64 word, u64 length) {
        caller_ = &caller;
        caller.callee_ = this;
        cpu_.switch_to(*this, domain_);
        enter_user({target.entry, stack_, 0}, 0, target.label, word, length);
    }

    [[noreturn, gnu::always_inline]] void return_to_user(u64 status, Values values) {
        cpu_.switch_to(*this, domain_);
        enter_user(return_point(), status, 0, values.first, values.second);
    }

    /// With what set_outcome() has set.
    [[noreturn, gnu::always_inline]] void return_outcome() {
        cpu_.switch_to(*this, domain_);
        const auto& gpr = registers_.gpr;
        enter_user(return_point(), gpr[rax], 0, gpr[rsi], gpr[rdx]);
    }

    ReturnPoint return_point() const {
        return {registers_.rip, registers_.gpr[rsp], registers_.gpr[rbp]};
    }

    [[noreturn, gnu::cold]] void refuse(Error error);
    [[gnu::always_inline]] inline void finish_event(ExecutionContext& caller, State groups);
    void copy_message_to(Thread& receiver, u64 length) const;

    u64 stack_;
    Page<Message> message_;
    Range* message_range_ = nullptr;
    Next next_ = Next::continue_code;
    Waiter waiter_{*this};
};

/// Carries out the hypercall in the registers of `thread`, which is current. It is one that needs
/// the kernel lock, or a call that has been tried before.
[[noreturn]] void perform_hypercall(Thread& thread);

}  // namespace cairn::kernel
