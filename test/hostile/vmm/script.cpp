#include "test/hostile/vmm/script.hpp"

namespace cairn::test {
namespace {

using enum Hypercall;

constexpr u64 selectors_per_kind = 4;

/// The registers would send a thread that faulted to code other than script.S.
constexpr State harmless_groups =
    State::all & ~(State::accumulators | State::registers | State::instruction);

}  // namespace

Scripts scripts[2];

u64 Generator::rarely_wild(u64 sensible) {
    return random_.one_in(32) ? random_.edgy() : sensible;
}

u64 Generator::above(u64 floor, u64 sensible) {
    u64 value = rarely_wild(sensible);
    return value < floor ? ~value : value;
}

Selector Generator::selector(Kind kind) {
    u64 group = random_.one_in(16) ? random_.below(8) : u64{kind};
    return above(playground::first_selector, playground::first_selector +
                                                 group * selectors_per_kind +
                                                 random_.below(selectors_per_kind));
}

Selector Generator::some_domain() {
    return random_.one_in(2) ? selectors::domain : selector(domain);
}

u64 Generator::page() {
    u64 offset = random_.one_in(8) ? 16 + 512 * random_.below(3) : random_.below(32);
    return above(playground::first_page, playground::first_page + offset);
}

u64 Generator::position(Space space) {
    return space == Space::capability ? any_selector() : page();
}

u64 Generator::count(Space space) {
    if (random_.one_in(64))
        return space == Space::capability ? 32 : 2048;
    return rarely_wild(space == Space::capability ? 1 : random_.pick({1, 1, 2, 7, 512}));
}

Space Generator::space() {
    if (random_.one_in(32))
        return Space(random_.below(8));
    return random_.pick({Space::capability, Space::capability, Space::memory, Space::guest});
}

u64 Generator::rights() {
    return random_.one_in(4) ? random_.below(0x500) : u64(Rights::all);
}

/// The events go to the portals of the playground, or to nothing.
u64 Generator::placement(u16 flags) {
    u16 cpu = u16(rarely_wild(start().host_cpu[worker_ ^ random_.one_in(4)]));
    Selector events = selector(portal) - random_.pick<u64>({0, exception::page_fault});
    if (events >> 32 || u32(events) < selectors::first_free)
        events = ~u32{0};
    return std::bit_cast<u64>(Placement{cpu, u16(rarely_wild(flags)), u32(events)});
}

u64 Generator::script() {
    return address_of(scripts[worker_].each[random_.below(std::size(scripts->each))]);
}

Request Generator::create_thread() {
    bool is_handler = !random_.one_in(3);
    u64 entry = above(playground::first_page * page_size, ~u64{0});
    if (entry == ~u64{0})
        entry = is_handler ? 0 : address_of(run_script);
    u64 message = page();
    message = message < user_limit / page_size ? message * page_size : message | bit(63);
    return {Hypercall::create_thread,
            {selector(is_handler ? handler : runner), some_domain(),
             placement(u16(random_.below(2))), message, script(), entry}};
}

Request Generator::delegate() {
    Transfer transfer{space(), {}, Rights(rights())};
    transfer.to = random_.one_in(32) ? space() : transfer.from;
    Selector receiver = random_.one_in(8) ? caller_window : some_domain();
    u64 source = position(transfer.from), destination = position(transfer.to);

    if (transfer.from == Space::capability) {
        Kind kind = Kind(random_.below(portal + 1));
        source = selector(kind);
        destination = selector(kind);
        transfer.badge = random_.one_in(8) ? u8(random_.below(70)) : 0;
        if (random_.one_in(8))
            source = random_.pick({selectors::domain, selectors::timer, selectors::wakeup});
    } else if (random_.one_in(2)) {
        transfer.to = random_.pick({Space::memory, Space::guest});
        transfer.from = Space::memory;
        source = start().ram.address / page_size + random_.pick<u64>({0, random_.below(1024)});
        destination = page();
    }
    if (receiver == caller_window)
        destination = rarely_wild(random_.below(16));
    u64 word = std::bit_cast<u64>(transfer) | (random_.one_in(64) ? random_.next() << 40 : 0);
    return {Hypercall::delegate, {receiver, word, source, destination, count(transfer.from)}};
}

Request Generator::request() {
    auto state = [&] { return rarely_wild(random_.next() & u64(State::all)); };
    auto length = [&] { return random_.one_in(4) ? rarely_wild(random_.below(520)) : 0; };
    auto on_range = [&](Hypercall number, auto last) -> Request {
        Space kind = space();
        u64 word = u64(kind) | (random_.one_in(64) ? random_.next() << 8 : 0);
        return {number, {word, position(kind), last(kind)}};
    };
    auto some = [&](Space kind) { return count(kind); };

    switch (random_.below(32)) {
    case 0 ... 3: return {call, {selector(portal), script(), length()}};
    case 4: return {up, {selector(semaphore)}};
    case 5: {
        u64 wait = random_.one_in(16) ? random_.below(start().tsc_hz / 5000) : 0;
        return {down, {selector(semaphore), read_tsc() + wait, rarely_wild(random_.below(2))}};
    }
    case 6: return {recall, {selector(runner)}};
    case 7: return {read_state, {state()}};
    case 8: return {query, {random_.pick({some_domain(), ThreadSlot{1 + random_.below(2)}.sc()})}};
    case 9:
        return {create_domain, {selector(domain), some_domain(), rarely_wild(random_.below(40))}};
    case 10 ... 11: return create_thread();
    case 12: {
        Selector wakeup = random_.one_in(2) ? no_selector : selector(semaphore);
        return {create_vcpu, {selector(runner), some_domain(), placement(0), wakeup}};
    }
    case 13 ... 15: {
        u64 entry = random_.one_in(32) ? page() | bit(40) : address_of(serve_script);
        return {create_portal, {selector(portal), selector(handler), entry, script(), state()}};
    }
    case 16:
        return {create_semaphore, {selector(semaphore), some_domain(), random_.edgy() % 3 - 1}};
    case 17:
        return {bind_sc,
                {random_.one_in(8) ? any_selector() : spare_sc.selector, selector(runner)}};
    case 18 ... 23: return delegate();
    case 24: return on_range(Hypercall::revoke, some);
    case 25 ... 27: return on_range(Hypercall::release, some);
    case 28: return on_range(Hypercall::split, some);
    case 29: return on_range(Hypercall::restrict, [&](Space) { return rights(); });
    case 30: return {Hypercall::revoke, {u64(Space::memory), start().ram.address / page_size, 1}};
    default:
        // The hypercalls that only root may make, and those that nobody can.
        return {random_.pick({create_sc, bind_interrupt, assign_device, bind_message, read_fault,
                              query_device, reset_machine, Hypercall{random_.edgy() | 32}}),
                {some_domain(), some_domain(), random_.edgy(), random_.edgy(), random_.edgy(),
                 random_.edgy()}};
    }
}

Request Generator::reply() {
    u64 groups = random_.one_in(16) ? ~u64{0} : random_.next() & u64(harmless_groups);
    return {Hypercall::reply, {0, groups, random_.one_in(4) ? random_.below(520) : 0}};
}

Window Generator::window() {
    Space kind = space();
    return {kind, position(kind), rarely_wild(1024)};
}

}  // namespace cairn::test
