// What one CPU asks of another.
#include "kernel/objects/semaphore.hpp"
#include "kernel/virtualization/virtualization.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/cpu.hpp"
#include "kernel/x86/features.hpp"

namespace cairn::kernel {
namespace {

/// Those of every PD, since any that has run here may have left some under its PCID.
void flush_user_translations() {
    constexpr u64 all_but_global = 3;
    static constexpr u128 no_context = 0;
    if (features.pcid)
        asm volatile("invpcid %1, %0" : : "r"(all_but_global), "m"(no_context) : "memory");
    else
        write_cr<3>(read_cr<3>());
}

}  // namespace

void Cpu::kick() {
    if (this == &local())
        scheduler.needs_choice = true;
    else
        apic::send(apic_id, apic::kick_vector);
}

void Cpu::wake(Waiter& waiter) {
    if (this == &local())
        return waiter.finish();
    Waiter* top = woken_.load(std::memory_order_relaxed);
    // The release pairs with the acquire in take_wakeups.
    do
        waiter.next_woken = top;
    while (!woken_.compare_exchange_weak(top, &waiter, std::memory_order_release,
                                         std::memory_order_relaxed));
    if (!top)  // Otherwise whoever pushed the first one kicks.
        kick();
}

[[gnu::noinline]] void Cpu::take_wakeups() {
    if (!woken_.load(std::memory_order_relaxed))
        return;
    // The stack has the latest on top; turning it over keeps the order of the wake-ups.
    Waiter* earliest = nullptr;
    for (Waiter* waiter = woken_.exchange(nullptr, std::memory_order_acquire); waiter;)
        waiter = std::exchange(waiter->next_woken, std::exchange(earliest, waiter));
    for (; earliest; earliest = earliest->next_woken)
        earliest->finish();
}

void Cpu::post(u32 requests) {
    requests_.store(requests, std::memory_order_release);
    if (this == &local())
        return;
    ++local().remote_requests;
    kick();
}

void Cpu::await() {
    local().serve_requests();
    while (requests_.load(std::memory_order_acquire))
        pause();
}

[[gnu::noinline]] void Cpu::serve_requests() {
    u32 requests = requests_.load(std::memory_order_acquire);
    if (!requests)
        return;
    take_wakeups();  // A semaphore that is being destroyed waits for its waiters to forget it.
    if (requests & flush_host) {
        flush_user_translations();
        port_owner_ = nullptr;
        deny_ports();
    }
    if (requests & flush_guests)
        virtualization::flush_guest_tlbs(*this);
    if (requests & do_work)
        work_(work_argument_);
    requests_.store(0, std::memory_order_release);
}

}  // namespace cairn::kernel
