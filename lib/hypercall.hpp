// The hypercalls as functions on typed capabilities. docs/hypercalls.md says what each one does.
#pragma once

#include <bit>
#include <cairn/message.hpp>

namespace cairn {

/// The registers that a hypercall returns.
struct HypercallOutcome {
    u64 status, first, second;

    Result<void> result() const { return status ? Result<void>(Error{status}) : Result<void>(); }
};

[[gnu::always_inline]] inline HypercallOutcome hypercall(Hypercall number, u64 first = 0,
                                                         u64 second = 0, u64 third = 0) {
    u64 status = std::to_underlying(number);
    asm volatile("syscall"
                 : "+a"(status), "+D"(first), "+S"(second), "+d"(third)
                 :
                 : "rbx", "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "cc",
                   "memory");
    return {status, second, third};
}

inline HypercallOutcome hypercall(Hypercall number, u64 first, u64 second, u64 third, u64 fourth,
                                  u64 fifth = 0, u64 sixth = 0) {
    u64 status = std::to_underlying(number);
    register u64 in_r8 asm("r8") = fourth;
    register u64 in_r9 asm("r9") = fifth;
    register u64 in_r10 asm("r10") = sixth;
    asm volatile("syscall"
                 : "+a"(status), "+D"(first), "+S"(second), "+d"(third), "+r"(in_r8), "+r"(in_r9),
                   "+r"(in_r10)
                 :
                 : "rbx", "rcx", "r11", "r12", "r13", "r14", "r15", "cc", "memory");
    return {status, second, third};
}

/// Pages, ports or selectors in one of the caller's spaces.
struct Range {
    Space space;
    u64 base;
    u64 count = 1;
};

/// Takes back all that was derived from the range.
inline Result<void> revoke(Range range) {
    return hypercall(Hypercall::revoke, u64(range.space), range.base, range.count).result();
}

/// Revokes the range and gives it up. Releasing an original capability destroys its object.
inline Result<void> release(Range range) {
    return hypercall(Hypercall::release, u64(range.space), range.base, range.count).result();
}

inline Result<void> split(Space space, u64 position) {
    return hypercall(Hypercall::split, u64(space), position).result();
}

inline Result<void> restrict(Space space, u64 position, Rights rights) {
    return hypercall(Hypercall::restrict, u64(space), position, u64(rights)).result();
}

/// Ends the current call. The kernel refuses only a programming error, which then faults.
[[noreturn, gnu::always_inline]] inline void reply(u64 word = 0, u64 length = 0) {
    asm volatile("syscall; ud2" : : "a"(Hypercall::reply), "S"(word), "d"(length) : "memory");
    __builtin_unreachable();
}

/// Ends the current event and writes `changed` back.
[[noreturn, gnu::always_inline]] inline void reply(State changed) {
    reply(std::to_underlying(changed));
}

/// Adds more of the state of the current event's EC to the message page.
inline Result<void> read_state(State wanted) {
    return hypercall(Hypercall::read_state, std::to_underlying(wanted)).result();
}

struct Capability {
    Selector selector = no_selector;

    Range range() const { return {Space::capability, selector}; }
};

/// Runs a hypercall that puts a new T at `selector`.
template <typename T>
Result<T> create_object(Hypercall number, Selector selector, auto... arguments) {
    TRY(hypercall(number, selector, arguments...).result());
    return T{{selector}};
}

struct Domain : Capability {
    struct Usage {
        u64 used_pages, limit_pages;
    };

    static Result<Domain> create(Selector selector, Domain parent, u64 quota_pages) {
        return create_object<Domain>(Hypercall::create_domain, selector, parent.selector,
                                     quota_pages);
    }

    Result<Usage> usage() const {
        auto outcome = hypercall(Hypercall::query, selector);
        TRY(outcome.result());
        return Usage{outcome.first, outcome.second};
    }

    /// From now on the device addresses this PD's DMA space, or nothing if this is `no_selector`.
    Result<void> assign(Domain machine, Device device) const {
        return hypercall(Hypercall::assign_device, machine.selector, device, selector).result();
    }

    Result<DeviceSource> query_device(Device device) const {
        auto outcome = hypercall(Hypercall::query_device, selector, device);
        TRY(outcome.result());
        return DeviceSource{Device(outcome.first), outcome.second};
    }

    /// Returns only if it is refused.
    Result<void> reset_machine() const {
        return hypercall(Hypercall::reset_machine, selector).result();
    }

    struct Fault {
        DeviceFault what;
        u64 address;
    };

    /// The oldest fault that has not been read, or `not_found`.
    Result<Fault> read_fault() const {
        auto outcome = hypercall(Hypercall::read_fault, selector);
        TRY(outcome.result());
        return Fault{std::bit_cast<DeviceFault>(outcome.first), outcome.second};
    }

    /// Delegates all of `source` to this PD. After an error, a first part may have arrived.
    Result<void> receive(Range source, Space to, u64 destination, Rights rights,
                         u8 badge = 0) const {
        auto transfer = std::bit_cast<u64>(Transfer{source.space, to, rights, badge});
        for (u64 done = 0; done < source.count;) {
            auto outcome = hypercall(Hypercall::delegate, selector, transfer, source.base + done,
                                     destination + done, source.count - done);
            TRY(outcome.result());
            done += outcome.first;
        }
        return {};
    }
};

/// Receives through the window of the thread that is calling. Destinations count from its base.
inline constexpr Domain calling_domain{{caller_window}};

struct Semaphore : Capability {
    static Result<Semaphore> create(Selector selector, Domain owner, u64 count = 0) {
        return create_object<Semaphore>(Hypercall::create_semaphore, selector, owner.selector,
                                        count);
    }

    Result<void> up() const { return hypercall(Hypercall::up, selector).result(); }

    /// Returns one bit for each badge that has signalled since the last successful `down`.
    Result<u64> down(u64 deadline = never, DownFlags flags = DownFlags::none) const {
        auto outcome = hypercall(Hypercall::down, selector, deadline, std::to_underlying(flags));
        TRY(outcome.result());
        return outcome.first;
    }

    Result<void> bind_interrupt(Domain machine, u32 interrupt, u16 cpu,
                                InterruptFlags flags) const {
        return hypercall(Hypercall::bind_interrupt, machine.selector, selector, interrupt, cpu,
                         std::to_underlying(flags))
            .result();
    }

    struct Message {
        u64 address, data;
    };

    /// Returns what the device, and only that one, must write to signal this semaphore.
    Result<Message> bind_message(Domain machine, Device device, u16 cpu) const {
        auto outcome = hypercall(Hypercall::bind_message, machine.selector, selector, device, cpu);
        TRY(outcome.result());
        return Message{outcome.first, outcome.second};
    }
};

struct ExecutionContext : Capability {};

struct Thread : ExecutionContext {
    /// With `entry` 0 the thread is a handler, which runs only when called. `stack` is RSP at
    /// every entry, so for a C++ function it lies 8 bytes below a multiple of 16.
    static Result<Thread> create(Selector selector, Domain domain, Placement placement, u64 message,
                                 u64 stack, u64 entry = 0) {
        TRY(create_object<ExecutionContext>(Hypercall::create_thread, selector, domain.selector,
                                            std::bit_cast<u64>(placement), message, stack, entry));
        return Thread{{{selector}}};
    }
};

struct Vcpu : ExecutionContext {
    static Result<Vcpu> create(Selector selector, Domain domain, Placement placement,
                               Semaphore wakeup = {}) {
        TRY(create_object<ExecutionContext>(Hypercall::create_vcpu, selector, domain.selector,
                                            std::bit_cast<u64>(placement), wakeup.selector));
        return Vcpu{{{selector}}};
    }

    Result<void> recall() const { return hypercall(Hypercall::recall, selector).result(); }
};

struct SchedulingContext : Capability {
    struct Usage {
        u64 time, dispatches;
    };

    /// With `period` 0 there is no budget.
    static Result<SchedulingContext> create(Selector selector, Domain machine,
                                            Scheduling scheduling, u64 quantum, u64 budget = 0,
                                            u64 period = 0) {
        return create_object<SchedulingContext>(Hypercall::create_sc, selector, machine.selector,
                                                std::bit_cast<u64>(scheduling), quantum, budget,
                                                period);
    }

    /// Moves the SC to `context`, from whichever EC had it.
    Result<void> bind(ExecutionContext context) const {
        return hypercall(Hypercall::bind_sc, selector, context.selector).result();
    }

    Result<Usage> usage() const {
        auto outcome = hypercall(Hypercall::query, selector);
        TRY(outcome.result());
        return Usage{outcome.first, outcome.second};
    }
};

struct Portal : Capability {
    struct Answer {
        u64 word, length;
    };

    static Result<Portal> create(Selector selector, Thread handler, PortalEntry entry, u64 label,
                                 State descriptor = State::none) {
        return create_object<Portal>(Hypercall::create_portal, selector, handler.selector,
                                     reinterpret_cast<u64>(entry), label,
                                     std::to_underlying(descriptor));
    }

    /// Sends `word` and the first `length` words of the calling thread's message page.
    [[gnu::always_inline]] Result<Answer> call(u64 word, u64 length = 0) const {
        auto outcome = hypercall(Hypercall::call, selector, word, length);
        if (outcome.status) [[unlikely]]
            return Error{outcome.status};
        return Answer{outcome.first, outcome.second};
    }
};

}  // namespace cairn
