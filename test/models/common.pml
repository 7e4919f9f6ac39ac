// What all models share: omissions, named checks, and x86's store buffers.
//
// A model defines CPUS and CELLS first, and gives each process that is a CPU a number, `me`.

// A model lists its omissions in an `mtype`, each with the error that it must cause, and
// `spin -DOMIT=name` takes one out.
mtype = { nothing };
#ifndef OMIT
#define OMIT nothing
#endif
#define kept(name) (OMIT != name)
#define step(name, action) if :: kept(name) -> action :: else fi

// `name` is a flag that starts true, so that spin's message names the property.
#define check(name, condition) atomic { name = (condition); assert(name) }

// A store waits in its CPU's buffer, where only that CPU's loads see it, and stores leave in order.
// Only cells are buffered. A model's other variables are private, guarded by a lock or changed only
// by locked instructions, or else they are its own bookkeeping.
#define BUFFER_SIZE 8

byte memory[CELLS];
chan buffer[CPUS] = [BUFFER_SIZE] of { byte, byte };
typedef Buffered { byte count[CELLS]; byte latest[CELLS] };
Buffered buffered[CPUS];

#define load(cell) (buffered[me].count[cell] -> buffered[me].latest[cell] : memory[cell])
#define is_drained (len(buffer[me]) == 0)

inline store(cell, value) {
    d_step {
        assert(len(buffer[me]) < BUFFER_SIZE);  // Waiting for room would hide some orders.
        buffer[me] ! cell, value;
        buffered[me].latest[cell] = value;
        buffered[me].count[cell]++
    }
}

inline fence() {
    is_drained
}

inline exchange(cell, value, old) {
    d_step { is_drained -> old = memory[cell]; memory[cell] = value }
}

// One for each CPU.
active [CPUS] proctype store_buffer() {
    byte cell, value;
end:
    do
    :: d_step {
           buffer[_pid] ? cell, value;
           memory[cell] = value;
           buffered[_pid].count[cell]--;
           if
           :: buffered[_pid].count[cell] == 0 -> buffered[_pid].latest[cell] = 0
           :: else
           fi;
           cell = 0;
           value = 0
       }
    od
}
