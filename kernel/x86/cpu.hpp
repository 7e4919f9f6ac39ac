#pragma once

#include "kernel/objects/domain.hpp"
#include "kernel/scheduling/scheduler.hpp"
#include "kernel/virtualization/tlb_tags.hpp"
#include "kernel/x86/constants.h"
#include "kernel/x86/descriptors.hpp"
#include "kernel/x86/instructions.hpp"

namespace cairn::kernel {

class ExecutionContext;
class Waiter;

/// Everything that belongs to one CPU. Other CPUs use only `kick`, `wake`, `post`, `await`, `run`
/// and what is constant after the boot.
class Cpu {
public:
    static constexpr u32 flush_host = 1 << 0, flush_guests = 1 << 1;
    static constexpr u64 stack_pages = 3;

    static Cpu& local() {
        Cpu* cpu;
        asm("mov %%gs:%c1, %0" : "=r"(cpu) : "i"(CPU_SELF));
        return *cpu;
    }

    static Result<Cpu*> find(u64 number);
    static unsigned count();

    /// Makes what the next CPU needs, for `start` to use.
    static Cpu& create();

    /// Sets up the calling CPU as this one, and makes it known to `find`.
    void start();

    /// Runs whatever should run now. The current EC's state must have been saved.
    [[noreturn]] void dispatch();

    /// Makes the CPU dispatch soon.
    void kick();

    /// Lets a thread of this CPU go on, after a semaphore has released it.
    void wake(Waiter& waiter);
    void take_wakeups();

    /// These three need the kernel lock. The CPU serves a request between two kernel operations.
    void post(u32 requests);
    void await();
    void run(auto work) {
        work_ = [](void* closure) { (*static_cast<decltype(work)*>(closure))(); };
        work_argument_ = &work;
        post(do_work);
        await();
    }
    void serve_requests();

    /// Whether serve_requests() or take_wakeups() has anything to do.
    bool has_mail() const {
        return requests_.load(std::memory_order_relaxed) || woken_.load(std::memory_order_relaxed);
    }

    /// Makes `context`, of the PD `next`, the one that runs.
    [[gnu::always_inline]] void switch_to(ExecutionContext& context, Domain& next) {
        current = &context;
        if (domain != &next) {
            if (must_clean_) [[unlikely]]
                clean();  // Which also locks the FPU.
            domain = &next;
            deny_ports();
            write_cr<3>(next.cr3());
        } else if (fpu_unlocked_) [[unlikely]] {
            lock_fpu_unless_owned();
        }
    }

    /// Drops every reference to an EC and its PD.
    void forget(ExecutionContext& context);

    /// One EC at a time keeps in the CPU those registers that the kernel does not use. They stay
    /// until another EC needs them or another PD runs.
    bool is_resident(const ExecutionContext& context) const { return resident_ == &context; }
    void make_resident(ExecutionContext& context);
    void evict(ExecutionContext& context);
    void unlock_fpu();

    /// Lets the current PD use its ports. Says whether that changed anything.
    bool allow_ports();
    void deny_ports() { task.bitmap_offset = TaskState::bitmap_off; }

    // Assembly knows where these two are, and the profiler where `current` is.
    Cpu* self = this;
    u64 stack_top = 0;

    ExecutionContext* current = nullptr;  ///< Null once it is dead.
    Domain* domain = nullptr;
    bool interrupted = false;  ///< Set by each interrupt.
    u64 remote_requests = 0;   ///< How many this CPU has posted to others.

    /// The first of the ECs that the current SC found waiting for a busy handler, if any.
    ExecutionContext* first_waiting = nullptr;
    unsigned waiting_count = 0;

    ExecutionContext* breakpoint_owner = nullptr;  ///< The vCPU whose DR0 to DR3 are in the CPU.

    unsigned number = 0;
    u32 apic_id = 0;
    Physical host_vmcb{};     ///< AMD-V: what VMLOAD restores after an exit.
    Physical current_vmcs{};  ///< VT-x.
    TlbTags tlb_tags;
    Scheduler scheduler;
    TaskState task{};

private:
    static constexpr u32 do_work = 1 << 2;

    void lock_fpu();
    void lock_fpu_unless_owned();
    void clean();

    ExecutionContext* resident_ = nullptr;
    const Domain* port_owner_ = nullptr;  ///< Whose bitmap the TSS holds.
    bool fpu_unlocked_ = false;
    bool must_clean_ = false;  ///< Whether `clean` has anything to do.

    alignas(64) std::atomic<Waiter*> woken_ = nullptr;
    std::atomic<u32> requests_ = 0;
    void (*work_)(void*) = nullptr;
    void* work_argument_ = nullptr;
};

/// What SYSCALL needs. On VT-x these are shared with guests.
struct SyscallMsrs {
    u64 star, lstar, sfmask;

    static SyscallMsrs host();
};

}  // namespace cairn::kernel
