// Sends the hypercalls that need the kernel lock on their way: those that change who holds what.
#include "kernel/boot/root.hpp"
#include "kernel/hypercalls/hypercalls.hpp"

namespace cairn::kernel {
namespace {

/// Guards the pool, quotas, delegation trees, page tables and the lives of all objects.
constinit Spinlock kernel_lock;

bool should_pause() {
    Cpu& cpu = Cpu::local();
    admit_interrupts();
    cpu.scheduler.needs_choice |= cpu.interrupted;
    // A caller that has destroyed itself cannot come back for the rest, so it stays if it can.
    return cpu.interrupted || kernel_lock.is_contended() ||
           (cpu.scheduler.needs_choice && cpu.current);
}

Result<Values> perform_at_once(Thread& caller, Hypercall number, hypercalls::Arguments arguments) {
    using namespace hypercalls;
    switch (number) {
    case Hypercall::query: return query(caller, arguments);
    case Hypercall::create_domain: return create_domain(caller, arguments);
    case Hypercall::create_thread: return create_thread(caller, arguments);
    case Hypercall::create_vcpu: return create_vcpu(caller, arguments);
    case Hypercall::create_sc: return create_sc(caller, arguments);
    case Hypercall::create_portal: return create_portal(caller, arguments);
    case Hypercall::create_semaphore: return create_semaphore(caller, arguments);
    case Hypercall::bind_sc: return bind_sc(caller, arguments);
    case Hypercall::bind_interrupt: return bind_interrupt(caller, arguments);
    case Hypercall::delegate: return delegate(caller, arguments);
    case Hypercall::split: return split(caller, arguments);
    case Hypercall::restrict: return restrict(caller, arguments);
    case Hypercall::assign_device: return assign_device(caller, arguments);
    case Hypercall::bind_message: return bind_message(caller, arguments);
    case Hypercall::read_fault: return read_fault(caller, arguments);
    case Hypercall::query_device: return query_device(caller, arguments);
    case Hypercall::reset_machine: return reset_machine(caller, arguments);
    default: return Error::bad_hypercall;
    }
}

void perform_locked(Cpu& cpu, Thread& caller, Hypercall number) {
    const u64 arguments[] = {caller.argument(rdi), caller.argument(rsi), caller.argument(rdx),
                             caller.argument(r8),  caller.argument(r9),  caller.argument(r10)};
    if (number != Hypercall::revoke && number != Hypercall::release) {
        caller.set_outcome(perform_at_once(caller, number, arguments));
        return;
    }

    cpu.interrupted = false;
    auto rest =
        hypercalls::revoke(caller.domain(), arguments, number == Hypercall::release, should_pause);
    if (!cpu.current)
        return;
    if (!rest) {
        caller.set_outcome(rest.error());
    } else if (*rest == 0) {
        caller.set_outcome(Values{});
    } else {
        caller.argument(rsi) += arguments[2] - *rest;
        caller.argument(rdx) = *rest;
        caller.set_restart();
    }
}

/// Another CPU serves a request on the time of whatever runs there, so a family that has made too
/// many sleeps first.
void perform_rationed(Cpu& cpu, Thread& caller, Hypercall number) {
    Domain& family = *caller.domain().family;
    u64 now = read_tsc(), credit = remote_request_burst * remote_request_interval;
    if (family.requests_paid_by > now + credit && !is_root(family)) {
        caller.set_restart();
        cpu.scheduler.hold_current(family.requests_paid_by - credit);
        return;
    }
    cpu.remote_requests = 0;
    perform_locked(cpu, caller, number);
    shootdown::finish();
    family.requests_paid_by =
        std::max(family.requests_paid_by, now) + cpu.remote_requests * remote_request_interval;
}

/// The holder of the lock may be waiting for this CPU, and may have it kill the caller.
[[gnu::noinline]] void lock_and_perform(Cpu& cpu, Thread& caller, Hypercall number) {
    kernel_lock.lock([&] { cpu.serve_requests(); });
    if (cpu.current)
        perform_rationed(cpu, caller, number);
    kernel_lock.unlock();
    if (!cpu.current)
        cpu.dispatch();
}

}  // namespace

void perform_hypercall(Thread& thread) {
    Hypercall number{thread.argument(rax)};
    if (number == Hypercall::call)
        thread.call(thread.argument(rdi), thread.argument(rsi), thread.argument(rdx), false);
    lock_and_perform(thread.cpu(), thread, number);
    thread.leave_kernel();
}

/// As entry.S builds it.
struct HypercallFrame {
    u64 rax, rdi, rsi, rdx, r8, r9, r10;
    ReturnPoint point;
};

extern "C" [[noreturn, gnu::used]] void handle_hypercall(const HypercallFrame& frame) {
    Thread& thread = Thread::entering(frame.point);
    thread.argument(rax) = frame.rax;
    thread.argument(rdi) = frame.rdi;
    thread.argument(rsi) = frame.rsi;
    thread.argument(rdx) = frame.rdx;
    thread.argument(r8) = frame.r8;
    thread.argument(r9) = frame.r9;
    thread.argument(r10) = frame.r10;
    perform_hypercall(thread);
}

}  // namespace cairn::kernel
