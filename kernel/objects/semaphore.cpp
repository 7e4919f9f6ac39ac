#include "kernel/objects/semaphore.hpp"

#include "kernel/objects/thread.hpp"
#include "kernel/virtualization/vcpu.hpp"

namespace cairn::kernel {

void Waiter::give_up() {
    if (!semaphore_)
        return;
    bool was_queued;
    {
        LockGuard guard(semaphore_->lock_);
        was_queued = is_linked();
        unlink();
    }
    if (was_queued) {
        thread_.set_outcome(Error::timeout);
        finish();
    } else {
        thread_.cpu().take_wakeups();  // It was put there before the lock was released.
    }
}

void Waiter::finish() {
    semaphore_ = nullptr;
    thread_.cpu().scheduler.cancel_timeout(*this);
    thread_.unblock();
}

Semaphore::~Semaphore() {
    if (bindings_.first)
        interrupts::unbind(bindings_);
    if (Vcpu* bound = vcpu_)
        bound->disconnect();
    {
        LockGuard guard(lock_);
        while (Waiter* waiter = waiters_.pop_front()) {
            waiter->thread_.set_outcome(Error::dead);
            waiter->thread_.cpu().wake(*waiter);
        }
    }
    CpuSet cpus;
    cpus.add(cpus_);
    shootdown::request(cpus);
    shootdown::finish();
}

void Semaphore::up(unsigned badge) {
    LockGuard guard(lock_);
    signals_ |= bit(badge);
    if (Waiter* waiter = waiters_.pop_front()) {
        waiter->thread_.set_outcome(Values{std::exchange(signals_, 0)});
        waiter->thread_.cpu().wake(*waiter);
        return;
    }
    count_ += count_ != ~u64{0};
    if (vcpu_)
        vcpu_->recall();
}

void Semaphore::down(Thread& thread, u64 deadline, DownFlags flags) {
    LockGuard guard(lock_);
    if (u64 missed = bindings_.first ? interrupts::acknowledge(bindings_, signals_) : 0) {
        signals_ |= missed;
        count_ += !count_;
    }
    if (count_) {
        count_ = has(flags, DownFlags::drain) ? 0 : count_ - 1;
        thread.set_outcome(Values{std::exchange(signals_, 0)});
        return;
    }
    if (deadline != never && deadline <= read_tsc()) {
        thread.set_outcome(Error::timeout);
        return;
    }

    Waiter& waiter = thread.waiter();
    waiter.semaphore_ = this;
    waiters_.push_back(waiter);
    cpus_.add(thread.cpu().number);
    thread.block();
    if (deadline != never)
        thread.cpu().scheduler.set_timeout(waiter, deadline);
}

void Semaphore::add_cpu(unsigned cpu) {
    LockGuard guard(lock_);
    cpus_.add(cpu);
}

void Semaphore::set_vcpu(Vcpu* vcpu) {
    LockGuard guard(lock_);
    vcpu_ = vcpu;
}

}  // namespace cairn::kernel
