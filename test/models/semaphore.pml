// Semaphores across CPUs (kernel/objects/semaphore.cpp, kernel/x86/cpu_requests.cpp) with recall
// (kernel/virtualization/vcpu.cpp): each `up` reaches a thread exactly once, whether that waits,
// times out or runs a guest, and nothing refers to a destroyed semaphore.
//
// The home CPU has two threads, each with the semaphore of its own number: a vCPU's handler, and a
// server of higher priority. Two other CPUs and a device signal either semaphore, and one of those
// CPUs may then destroy the server's.

#define UPS 2

#define HOME 0
#define DESTROYER 1
#define CPUS 3

#define HANDLER 0
#define SERVER 1

#define requests(cpu) (cpu)
#define REVOKED CPUS  // The capability for the server's semaphore is gone.
#define CELLS (CPUS + 1)

#include "common.pml"
#include "cpu_requests.pml"

mtype = {
    wake_kick,             // assertion violated every_up_arrives
    recall_in_up,          // assertion violated every_up_arrives
    recall_kick,           // assertion violated every_up_arrives
    recall_test,           // assertion violated every_up_arrives
    masking_until_entry,   // assertion violated every_up_arrives
    masking_until_halt,    // assertion violated every_up_arrives
    queue_test,            // assertion violated ends_once
    wakeups_in_give_up,    // assertion violated give_up_ends_wait
    wakeups_in_requests,   // assertion violated forgotten_when_freed
    destructors_shootdown  // assertion violated forgotten_when_freed
};

bool every_up_arrives = true, ends_once = true, give_up_ends_wait = true;
bool forgotten_when_freed = true, alive_when_locked = true;

// Semaphore
bool locked[2], queued[2], freed[2];
byte count[2];
byte waiters_cpus;  // cpus_, of the server's

bool waiting[2];  // Waiter::semaphore_
byte woken;       // Cpu::woken_, with a bit for each waiter
bool recalled;    // Vcpu::recalled_

byte under_way[2];  // The `up`s that no thread has had yet.
bool granted[2];    // The waiter's outcome is one of them.

// Waiter::finish
inline finish(thread) {
    atomic {
        check(ends_once, waiting[thread]);
        waiting[thread] = false;
        under_way[thread] = under_way[thread] - granted[thread];
        granted[thread] = false
    }
}

// Cpu::take_wakeups
inline take_wakeups() {
    if
    :: woken ->
        d_step { is_drained -> taken = woken; woken = 0 };
        if :: taken & (1 << HANDLER) -> finish(HANDLER) :: else fi;
        if :: taken & (1 << SERVER) -> finish(SERVER) :: else fi;
        taken = 0
    :: else
    fi
}

inline carry_out() {
    if
    :: me == HOME && kept(wakeups_in_requests) -> take_wakeups()
    :: else
    fi
}

inline lock(semaphore) {
    atomic {
        is_drained && !locked[semaphore] -> locked[semaphore] = true;
        check(alive_when_locked, !freed[semaphore])
    }
}

// Cpu::wake
inline wake(thread) {
    if
    :: me == HOME -> finish(thread)
    :: else ->
        d_step { is_drained -> is_first = !woken; woken = woken | (1 << thread) };
        if
        :: is_first && kept(wake_kick) -> kick(HOME)
        :: else
        fi;
        is_first = false
    fi
}

// Vcpu::recall
inline recall() {
    d_step { is_drained -> is_first = !recalled; recalled = true };
    if
    :: is_first && me != HOME && kept(recall_kick) -> kick(HOME)
    :: else
    fi;
    is_first = false
}

// Semaphore::up
inline up(semaphore) {
    lock(semaphore);
    if
    :: d_step {
           queued[semaphore] -> queued[semaphore] = false;
           granted[semaphore] = true;
           under_way[semaphore]++
       };
       wake(semaphore)
    :: d_step { !queued[semaphore] -> count[semaphore]++; under_way[semaphore]++ };
       if
       :: semaphore == HANDLER && kept(recall_in_up) -> recall()
       :: else
       fi
    fi;
    locked[semaphore] = false
}

// Semaphore::down. The handler drains its semaphore, and the server counts.
inline down(thread, may_block) {
    lock(thread);
    d_step {
        if
        :: count[thread] ->
            taken = (thread == HANDLER -> count[thread] : 1);
            count[thread] = count[thread] - taken;
            under_way[thread] = under_way[thread] - taken;
            taken = 0
        :: !count[thread] && may_block ->
            waiting[thread] = true;
            queued[thread] = true;
            waiters_cpus = waiters_cpus | (thread == SERVER -> 1 << me : 0)
        :: else
        fi;
        locked[thread] = false
    }
}

// Waiter::give_up
inline give_up(thread) {
    lock(thread);
    d_step { was_queued = queued[thread]; queued[thread] = false; locked[thread] = false };
    if
    :: was_queued || !kept(queue_test) -> was_queued = false; finish(thread)
    :: else -> step(wakeups_in_give_up, take_wakeups())
    fi;
    check(give_up_ends_wait, !waiting[thread])
}

// The CPU is in a guest or halted until an interrupt comes. Whether the timer or the device brings
// one is chosen first, where it cannot hide a lost kick.
inline await_interrupt() {
    if
    :: true -> goto end_asleep
    :: true
    :: !has_interrupted -> has_interrupted = true; up(HANDLER)  // interrupts::deliver
    fi
}

active proctype home() {
    byte me = HOME, asked, taken;
    bool is_first, was_queued, has_interrupted;

dispatch:  // Cpu::dispatch
    serve_requests();
    take_wakeups();
    do  // Scheduler::expire_timeouts
    :: waiting[HANDLER] -> give_up(HANDLER)
    :: waiting[SERVER] -> give_up(SERVER)
    :: break
    od;
    if
    :: !waiting[SERVER] && !load(REVOKED) ->
        down(SERVER, true);
        goto dispatch
    :: else
    fi;
    if
    :: waiting[HANDLER] ->  // wait_for_interrupt
        if :: !kept(masking_until_halt) -> kicked[me] = false :: else fi;
        await_interrupt();
        goto dispatch
    :: else
    fi;

enter:  // Vcpu::prepare_entry
    if
    :: recalled && kept(recall_test) ->
        d_step { is_drained -> recalled = false };  // Vcpu::check_recall_and_deadline
        down(HANDLER, false);
        goto enter
    :: else
    fi;
    if :: !kept(masking_until_entry) -> kicked[me] = false :: else fi;
    if
    :: true -> down(HANDLER, true)  // The guest halts.
    :: true -> await_interrupt()    // Vcpu::yield_to_host
    fi;
    goto dispatch;

end_asleep:
    atomic { kicked[me] -> kicked[me] = false };
    goto dispatch
}

// Range::remove, for the last capability of the server's semaphore.
inline destroy() {
    store(REVOKED, true);  // CapabilitySpace::uninstall
    post_to((1 << CPUS) - 1, FLUSH_HOST);
    await_all((1 << CPUS) - 1);

    lock(SERVER);  // Semaphore::~Semaphore
    if
    :: queued[SERVER] -> queued[SERVER] = false; wake(SERVER)
    :: else
    fi;
    locked[SERVER] = false;
    step(destructors_shootdown, post_to(waiters_cpus, FLUSH_HOST); await_all(waiters_cpus));
    atomic { freed[SERVER] = true; check(forgotten_when_freed, !waiting[SERVER]) }
}

byte ups;

proctype signaller(byte me) {
    byte asked, taken, other;
    bool is_first;
    do
    :: atomic { ups < UPS -> ups++ };
        if
        :: true -> up(HANDLER)
        :: !load(REVOKED) -> up(SERVER)
        fi
    :: break
    od;
    if
    :: me == DESTROYER -> destroy()
    :: true
    fi;
end_idle:
    do
    :: atomic { kicked[me] -> kicked[me] = false }; serve_requests()
    od
}

// Once nothing can move, only what was left in a revoked semaphore may be missing.
init {
    atomic { run signaller(1); run signaller(2) };
    timeout;
    check(every_up_arrives, !under_way[HANDLER] && (!under_way[SERVER] || memory[REVOKED]))
}
