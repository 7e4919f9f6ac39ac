// include/cairn/byte_ring.hpp: bytes are consumed in order, none is lost unless it was discarded,
// none comes back after that, and neither end sleeps for ever. Each call moves one byte.

#define SLOTS 3
#define BYTES 6
#define DISCARDS 2  // Enough to take the read index once round the ring.

#define WRITER 0
#define READER 1
#define CPUS 2

#define WRITE_INDEX 0
#define READ_INDEX 1  // With SLOTS added for each discard.
#define awake(cpu) (2 + cpu)
#define data(position) (4 + position)
#define CELLS (4 + SLOTS)

#include "common.pml"
#include "signals.pml"

// The barrier in the store of an index is no omission: on x86 the exchange after it is one too.
mtype = {
    sleep_barrier,     // invalid end state
    second_look,       // invalid end state
    signal_to_reader,  // invalid end state
    signal_to_writer,  // invalid end state
    comparison,        // assertion violated consumed_in_order
    discard_count      // assertion violated consumed_in_order
};

bool consumed_in_order = true;
byte oldest = 1;  // The bytes count from 1, and this is the first that is still due.

// ByteRing::vacant for the writer, and ByteRing::filled for the reader.
inline measure() {
    read = load(READ_INDEX);
    atomic {
        write = load(WRITE_INDEX);
        size = (me == WRITER -> read + SLOTS - 1 - write : write + SLOTS - read % SLOTS) % SLOTS
    }
}

// RingWriter::vacant and RingReader::filled.
inline look() {
    measure();
    if
    :: size == 0 ->
        store(awake(me), 0);
        step(sleep_barrier, fence());
        step(second_look, measure())
    :: else
    fi
}

// The end of RingWriter::write and of RingReader::consume.
inline signal(peer) {
    exchange(awake(peer), 1, was_awake);
    if
    :: was_awake -> was_awake = false
    :: else -> up(peer)
    fi
}

active proctype writer() {
    byte me = WRITER, read, write, size, written, discards;
    bool was_awake;
    do
    :: written < BYTES ->  // RingWriter::write
        look();
        if
        :: size == 0 -> down()
        :: else ->
            written++;
            store(data(write), written);
            store(WRITE_INDEX, (write + 1) % SLOTS);
            fence();
            step(signal_to_reader, signal(READER))
        fi
    :: written < BYTES && discards < DISCARDS ->  // RingWriter::discard
        discards++;
        write = load(WRITE_INDEX);
        atomic {  // Only the writer changes the count, so its load is no step of its own.
            exchange(READ_INDEX, write + (kept(discard_count) -> SLOTS * discards : 0), read);
            oldest = written + 1
        }
    :: else -> break
    od
}

active proctype reader() {
    byte me = READER, read, write, size, copy;
    bool was_awake;
    do
    :: oldest <= BYTES ->
        look();  // RingReader::peek
        if
        :: size == 0 -> down()
        :: else ->
            copy = load(data(read % SLOTS));
            atomic {  // RingReader::consume
                fence();
                if
                :: memory[READ_INDEX] == read || !kept(comparison) ->
                    memory[READ_INDEX] = read - read % SLOTS + (read + 1) % SLOTS;
                    check(consumed_in_order, copy == oldest);
                    oldest++
                :: else
                fi;
                copy = 0
            };
            step(signal_to_writer, signal(WRITER))
        fi
    :: else -> break
    od
}
