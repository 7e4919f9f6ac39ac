#pragma once

#include "kernel/base/cpu_set.hpp"
#include "kernel/base/spinlock.hpp"
#include "kernel/objects/object.hpp"
#include "kernel/scheduling/timeout.hpp"
#include "kernel/x86/interrupts.hpp"

namespace cairn::kernel {

class Semaphore;
class Thread;
class Vcpu;

/// A thread's place in a semaphore's queue. Whoever takes it out of the queue, under the
/// semaphore's lock, decides how the wait ends. All else is done by the thread's own CPU.
class Waiter final : public List<Waiter>::Link, Timeout {
public:
    explicit Waiter(Thread& thread) : thread_(thread) {}

    /// Ends the wait now, if there is one, with a timeout unless another end was decided.
    void give_up();

    /// Lets the thread go on.
    void finish();

    Waiter* next_woken = nullptr;  ///< For Cpu::wake.

private:
    friend Semaphore;

    void expire() override { give_up(); }

    Thread& thread_;
    Semaphore* semaphore_ = nullptr;
};

/// A counting semaphore, which any CPU may use. It also collects the badges of its signallers.
class Semaphore final : public Object {
public:
    static constexpr Rights rights = Rights::up | Rights::down;

    Semaphore(Quota& payer, u64 count) : Object(payer), count_(count) {}
    ~Semaphore() override;

    void up(unsigned badge);

    /// Sets the outcome of the hypercall of `thread`, which is current, or blocks it.
    void down(Thread& thread, u64 deadline, DownFlags flags);

    interrupts::Bindings& bindings() { return bindings_; }

    // These need the kernel lock.

    bool has_line(unsigned badge) const { return bindings_.badges & bit(badge); }

    /// Notes that interrupts signal it from this CPU.
    void add_cpu(unsigned cpu);

    /// An `up` that finds no waiter recalls this vCPU.
    Vcpu* vcpu() const { return vcpu_; }
    void set_vcpu(Vcpu* vcpu);

private:
    friend Waiter;

    Spinlock lock_;
    u64 count_;
    u64 signals_ = 0;
    List<Waiter> waiters_;
    /// Those that may know this semaphore other than through a capability. All bits would not fit
    /// into a cell, and a CPU too many costs only an IPI when the semaphore is destroyed.
    CpuBits<256> cpus_;
    Vcpu* vcpu_ = nullptr;
    interrupts::Bindings bindings_;
};
static_assert(sizeof(Semaphore) <= Quota::cell_size);

}  // namespace cairn::kernel
