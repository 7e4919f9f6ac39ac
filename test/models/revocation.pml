// Revocation (kernel/objects/range.cpp) with its shootdown (kernel/memory/shootdown.cpp): once the
// hypercall has returned, no CPU can use what it took; no page table or object is freed while a CPU
// can reach it; and CPUs that wait for the lock and for each other do not deadlock.
//
// Range n derives from range n - 1, and belongs to a PD that runs on CPU n. CPU 0 releases the
// original, while CPU 1 revokes the last range and delegates it again.

#define CPUS 3
#define LAST (CPUS - 1)

#define requests(cpu) (cpu)
#define unmapped(range) (CPUS + range)  // Its page table entry or capability slot is empty.
#define KERNEL_LOCK (2 * CPUS)
#define CELLS (2 * CPUS + 1)

#include "common.pml"
#include "cpu_requests.pml"

mtype = {
    serving_at_the_lock,   // invalid end state
    request_on_uninstall,  // assertion violated unreachable_once_freed
    waiting_for_answers,   // assertion violated unreachable_once_freed
    finish_before_unlock,  // assertion violated unusable_once_revoked
    host_flush,            // assertion violated unreachable_once_freed
    guest_flush,           // assertion violated unreachable_once_freed
    tag_test,              // assertion violated unreachable_once_freed
    retirement,            // assertion violated unreachable_once_freed
    finish_before_destroy  // assertion violated unreachable_once_freed
};

bool unusable_once_revoked = true, unreachable_once_freed = true;

// What the ranges are of.
mtype = { host_memory, vt_x_memory, amd_v_memory, capabilities };
mtype space;
#define is_guest (space == vt_x_memory || space == amd_v_memory)

// Under the kernel lock. The ranges below `linked` are in the tree.
byte linked = CPUS;
bool withdrawn[CPUS];
byte stale_cpus, wanted;  // shootdown's stale_cpus and requests
byte retired;             // PagePool::retired_, with a bit for each range's table

bool cached[CPUS];       // The CPU's TLB has the translation, or the way to its table.
bool tag_expired[CPUS];  // !TlbTags::is_valid

byte revoked, freed;  // A bit for each range.

// Writing CR3 and INVEPT both serialize.
inline carry_out() {
    atomic {
        fence();
        if
        :: space == host_memory && kept(host_flush) -> cached[me] = false
        :: (asked & FLUSH_GUESTS) && kept(guest_flush) ->  // virtualization::flush_guest_tlbs
            if
            :: space == vt_x_memory -> cached[me] = false
            :: else -> tag_expired[me] = true
            fi
        :: else
        fi
    }
}

// A CPU may walk its tables at any time. The walk does not look into the store buffer.
proctype page_walker(byte cpu) {
end:
    do
    :: d_step { !cached[cpu] && !memory[unmapped(cpu)] -> cached[cpu] = true }
    od
}

// shootdown::finish
inline finish() {
    post_to(stale_cpus, wanted);
    step(waiting_for_answers, await_all(stale_cpus));
    d_step {
        stale_cpus = 0;
        wanted = 0;
        freed = freed | retired;  // PagePool::reclaim
        retired = 0
    }
}

// Range::withdraw, and MappedSpace::uninstall or CapabilitySpace::uninstall.
inline withdraw(range) {
    atomic {
        withdrawn[range] = true;
        store(unmapped(range), true);
        if
        :: kept(retirement) -> retired = retired | (1 << range)  // PagePool::retire
        :: else -> freed = freed | (1 << range)
        fi;
        if
        :: kept(request_on_uninstall) ->  // shootdown::request
            stale_cpus = stale_cpus | (1 << range);
            wanted = FLUSH_HOST | (is_guest -> FLUSH_GUESTS : 0)
        :: else
        fi
    }
}

// Range::dismantle_step
inline dismantle_step(top) {
    atomic {
        range = top;
        do
        :: range < linked && withdrawn[range] -> range++
        :: else -> break
        od
    };
    if
    :: range < linked -> withdraw(range)
    :: else ->  // Range::remove
        d_step { linked--; withdrawn[linked] = false };
        if
        :: linked == 0 && space == capabilities ->
            step(finish_before_destroy, finish());
            freed = (1 << CPUS) - 1  // Each capability led to the object.
        :: else
        fi
    fi;
    range = 0
}

// lock_and_perform. Waiters get the lock in any order, which includes that of their tickets.
inline lock() {
    fence();
    do
    :: d_step { !memory[KERNEL_LOCK] -> memory[KERNEL_LOCK] = true }; break
    :: kept(serving_at_the_lock) && load(requests(me)) -> serve_requests()
    od
}

// hypercalls::revoke, in perform_rationed. It takes `top` and all that derives from it.
inline revoke(top) {
    lock();
    do
    :: linked > top ->  // RangeSpace::revoke_step
        dismantle_step(top);
        if
        :: break  // should_pause
        :: true
        fi
    :: else -> break
    od;
    step(finish_before_unlock, finish());
    atomic {
        if
        :: linked <= top -> revoked = revoked | ((1 << CPUS) - (1 << top)); calls++
        :: else  // Thread::set_restart
        fi;
        store(KERNEL_LOCK, false)
    }
}

// RangeSpace::delegate, to the last range. An entry that is only added needs no shootdown.
inline delegate() {
    lock();
    atomic {
        if
        :: linked == LAST && !withdrawn[0] && !withdrawn[1] ->  // RangeSpace::usable
            linked++;
            revoked = revoked & ~(1 << LAST);
            freed = freed & ~(1 << LAST);
            store(unmapped(LAST), false)
        :: else
        fi;
        calls++;
        store(KERNEL_LOCK, false)
    }
}

#define is_revoked (revoked & (1 << me))
#define is_freed (freed & (1 << me))

inline use() {
    atomic {
        check(unreachable_once_freed, !is_freed);
        check(unusable_once_revoked, !is_revoked)
    }
}

proctype cpu(byte me) {
    byte asked, other, range, calls;
    bool has_looked_up;

enter:
    if  // SvmVcpu::run
    :: d_step {
           tag_expired[me] && kept(tag_test) -> tag_expired[me] = false;
           cached[me] = false
       }
    :: else
    fi;
    // A CPU with a hypercall still to make may put it off for ever.
    if
    :: me == 0 && calls == 0 -> revoke(0); goto enter
    :: me == 1 && calls == 0 -> revoke(LAST); goto enter
    :: me == 1 && calls == 1 -> delegate(); goto enter
    :: space == capabilities && !has_looked_up && !load(unmapped(me)) ->  // CapabilitySpace::lookup
        has_looked_up = true;
        use();
        goto enter
    :: true
    fi;

end_running:  // In ring 3 or a guest. Harmless accesses are left out: they would hide a deadlock.
    if
    :: atomic { cached[me] && (is_revoked || is_freed) -> use() }
    :: atomic { kicked[me] -> kicked[me] = false }; serve_requests()  // Cpu::dispatch
    fi;
    goto enter
}

init {
    byte number;
    atomic {
        if
        :: space = capabilities
        :: space = host_memory
        :: space = vt_x_memory
        :: space = amd_v_memory
        fi;
        for (number : 0 .. LAST) {
            run cpu(number);
            if
            :: space != capabilities -> run page_walker(number)
            :: else
            fi
        }
    }
}
