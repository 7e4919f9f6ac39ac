// `Progress` (include/cairn/ring.hpp) in both directions, as lib/net_queue.hpp uses it: every entry
// arrives, in order, and neither end sleeps for ever. `Ring` is the half without `consumed`, and
// the socket rings (guest/module/channel.c, services/netsvc/sockets/rings.hpp) take the same steps.

#define SLOTS 2
#define ENTRIES 5

#define SENDER 0
#define RECEIVER 1
#define CPUS 2

#define PRODUCED 0
#define CONSUMED 2
#define index(progress) (progress)
#define awake(progress) (progress + 1)
#define slot(position) (4 + position % SLOTS)
#define CELLS (4 + SLOTS)

#include "common.pml"
#include "signals.pml"

mtype = {
    publish_barrier,       // invalid end state
    sleep_barrier,         // invalid end state
    senders_second_look,   // invalid end state
    receivers_second_look, // invalid end state
    undisturbed_flag_test, // invalid end state
    room_test              // assertion violated arrives_in_order
};

bool arrives_in_order = true;

// Progress::publish, and its caller's signal.
inline publish(progress, watcher) {
    store(index(progress), next);
    step(publish_barrier, fence());
    if
    :: load(awake(progress))
    :: else ->
        exchange(awake(progress), 1, was_awake);
        if
        :: was_awake -> was_awake = false
        :: else -> up(watcher)
        fi
    fi
}

// The first half of each `may_sleep`.
inline ask_for_signal(progress) {
    store(awake(progress), 0);
    step(sleep_barrier, fence())
}

#define has_room (next - load(index(CONSUMED)) < SLOTS)
#define has_entry (load(index(PRODUCED)) != next)

active proctype sender() {
    byte me = SENDER, next;
    bool was_awake;
    do
    :: do  // A batch may end at any point.
       :: next < ENTRIES && (has_room || !kept(room_test)) ->  // Sender::has_room
           store(slot(next), next + 1);                        // Sender::push
           next++
       :: break
       od;
       if  // Sender::publish
       :: load(index(PRODUCED)) != next -> publish(PRODUCED, RECEIVER)
       :: else
       fi;
       if
       :: next == ENTRIES -> break
       :: else
       fi;
       if  // Sender::may_sleep
       :: has_room
       :: else ->
           ask_for_signal(CONSUMED);
           if
           :: kept(senders_second_look) && has_room
           :: else -> down()
           fi
       fi
    od
}

active proctype receiver() {
    byte me = RECEIVER, next;
    bool was_awake;
    do
    :: if  // Receiver::is_undisturbed, with which some owners skip a turn.
       :: !load(awake(PRODUCED)) || !kept(undisturbed_flag_test) ->
           if
           :: !has_entry -> goto sleep
           :: else
           fi
       :: true
       fi;
       do
       :: has_entry ->  // Receiver::peek and pop
           check(arrives_in_order, load(slot(next)) == next + 1);
           next++;
           if :: break :: true fi
       :: else -> break
       od;
       if  // Receiver::release
       :: load(index(CONSUMED)) != next -> publish(CONSUMED, SENDER)
       :: else
       fi;
       if
       :: next == ENTRIES -> break
       :: else
       fi;
       ask_for_signal(PRODUCED);  // Receiver::may_sleep
       if
       :: kept(receivers_second_look) && has_entry
       :: else ->
sleep:     down()
       fi
    od
}
