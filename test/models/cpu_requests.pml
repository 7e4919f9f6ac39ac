// What one CPU asks of another (kernel/x86/cpu_requests.cpp). The model gives each CPU a cell,
// `requests(cpu)`, and says in `carry_out` what a request does.

mtype = {
    ipi_barrier,   // invalid end state
    request_kick,  // invalid end state
    own_requests   // invalid end state
};

#define FLUSH_HOST 1
#define FLUSH_GUESTS 2

bool kicked[CPUS];  // The interrupt is pending in the CPU's APIC.

// Cpu::kick and apic::send. A write to the x2APIC can overtake stores.
inline kick(cpu) {
    step(ipi_barrier, fence());
    kicked[cpu] = true
}

// Cpu::serve_requests
inline serve_requests() {
    asked = load(requests(me));
    if
    :: asked ->
        carry_out();
        atomic { store(requests(me), 0); asked = 0 }
    :: else
    fi
}

// The first half of shootdown::finish. `cpus` has a bit for each.
inline post_to(cpus, what) {
    for (other : 0 .. CPUS - 1) {
        if
        :: cpus & (1 << other) ->  // Cpu::post
            store(requests(other), what);
            if
            :: other != me && kept(request_kick) -> kick(other)
            :: else
            fi
        :: else
        fi
    }
}

// The second half.
inline await_all(cpus) {
    for (other : 0 .. CPUS - 1) {
        if
        :: cpus & (1 << other) ->  // Cpu::await
            step(own_requests, serve_requests());
            load(requests(other)) == 0
        :: else
        fi
    };
    other = 0
}
