// Delegating, splitting, restricting and revoking memory, ports and capabilities.
#include "test/hypercalls/sandbox.hpp"

namespace cairn::test {
namespace {

constexpr Transfer memory{Space::memory, Space::memory, Rights::all};
constexpr Transfer frames{Space::physical, Space::memory, Rights::all};
constexpr Transfer capabilities{Space::capability, Space::capability, Rights::all};
constexpr Transfer ports{Space::port, Space::port, Rights::all};
constexpr u64 none = Agent::no_exception;
constexpr u64 pages_per_table = large_page_size / page_size;

/// A port where a read has no effect: a DMA page register.
constexpr u16 quiet_port = 0x81;

u64 read_port(Agent& agent, u16 port) {
    return agent.attempt([&] { port_read<u8>(port); });
}

TEST("a delegation moves one run, and says how long that was") {
    u64 frame = setting.spare_frame, page = fresh_page();
    auto moved = [](u64 source, u64 destination, u64 count) {
        return expect(ok, Hypercall::delegate, {self, frames, source, destination, count}).first;
    };
    check_equal(moved(frame, page + 3, 5), 5);
    check_equal(moved(frame, page + pages_per_table - 2, 5), 2);

    // Two large pages need no table of their own.
    u64 large = fresh_page(), used = used_pages(self);
    fresh_page();
    check_equal(moved(frame, large, 2 * pages_per_table), 2 * pages_per_table);
    check(used_pages(self) <= used + 1);
    *reinterpret_cast<volatile u64*>((large + 1) * page_size) = 77;
    check_equal(*reinterpret_cast<volatile u64*>((page + 4) * page_size), 77);
    expect(Error::bad_argument, Hypercall::split, {Space::memory, large + 1});
    expect(ok, Hypercall::split, {Space::memory, large + pages_per_table});
}

TEST("a delegation is refused unless all of its arguments make sense") {
    u64 held = page_of(make_page()), free = fresh_page();
    auto refuse = [](Error error, Transfer transfer, u64 source, u64 destination, u64 count,
                     Place place = {}) {
        expect(error, Hypercall::delegate, {self, transfer, source, destination, count}, place);
    };
    refuse(Error::bad_argument, memory, held, free, 0);
    refuse(Error::bad_argument, memory, held, free, ~u64{0});
    refuse(Error::bad_argument, memory, held, user_limit / page_size, 1);
    refuse(Error::bad_argument, capabilities, self.selector, selector_count, 1);
    refuse(Error::bad_argument, ports, quiet_port, quiet_port + 1, 1);
    refuse(Error::bad_argument, {Space::memory, Space::memory, Rights::write}, held, free, 1);
    refuse(Error::bad_argument, {Space::memory, Space::memory, Rights::all, 0, {1}}, held, free, 1);
    refuse(Error::bad_argument, {Space::memory, Space::physical, Rights::all}, held, 5, 1);
    refuse(Error::bad_argument, {Space::port, Space::memory, Rights::all}, quiet_port, free, 1);
    refuse(Error::bad_argument, {Space::capability, Space::memory, Rights::all}, self.selector,
           free, 1);
    refuse(Error::bad_argument, {Space::memory, Space::capability, Rights::all}, held,
           empty_selector, 1);
    refuse(Error::bad_argument, {Space::none, Space::none, Rights::all}, held, free, 1);
    refuse(Error::bad_argument, {Space(9), Space(9), Rights::all}, held, free, 1);
    refuse(Error::occupied, memory, held, held, 1);
    refuse(Error::occupied, memory, held, page_of(&test_slot.message()), 1);
    refuse(Error::not_found, memory, free, free + 1, 1);
    refuse(Error::not_found, memory, page_of(&test_slot.message()), free, 1);
    refuse(Error::not_found, frames, 0, free, 1);
    expect(Error::bad_capability, Hypercall::delegate,
           {derive(self, Rights::create), memory, held, free, 1});
    expect(Error::no_memory, Hypercall::delegate, {make_full_domain(), memory, held, free, 1});
}

TEST("rights never grow on the way") {
    u64 page = page_of(make_page()), narrow = fresh_page(), wide = fresh_page();
    need(self.receive({Space::memory, page}, Space::memory, narrow, Rights::read));
    need(self.receive({Space::memory, narrow}, Space::memory, wide, Rights::all));
    check_equal(Agent(self).write(wide * page_size), exception::page_fault);

    Semaphore widened = derive(derive(make_semaphore(1), Rights::up), Rights::all);
    expect(Error::bad_capability, Hypercall::down, {widened});
}

TEST("delegations nest only so deep, and one revocation ends the chain") {
    Semaphore original = make_semaphore(), last = original;
    for (unsigned depth = 0; depth < max_depth; ++depth)
        last = derive(last, Rights::all);
    expect(Error::too_deep, Hypercall::delegate, {self, capabilities, last, empty_selector, 1});
    need(last.up());
    expect(ok, Hypercall::revoke, {Space::capability, original, 1});
    expect(Error::bad_capability, Hypercall::up, {last});
    need(original.down());
}

TEST("revocation reaches pages, ports and capabilities that were passed on") {
    Domain child = make_domain(), grandchild = make_domain();
    share(child, grandchild);
    Agent in_child(child), in_grandchild(grandchild);
    volatile u64* page = make_page();
    Semaphore semaphore = make_semaphore();
    Range ranges[] = {{Space::memory, page_of(page)}, {Space::port, quiet_port}, semaphore.range()};
    auto usable = [&](Agent& agent) {
        bool signalled = false;
        agent.run([&] { signalled = bool(semaphore.up()); });
        return (agent.write(address_of(page)) == none) + (read_port(agent, quiet_port) == none) +
               signalled;
    };

    check_equal(usable(in_child), 0);
    u64 used = used_pages(grandchild);
    for (Range range : ranges) {
        need(child.receive(range, range.space, range.base, Rights::all));
        in_child.run(
            [&] { need(grandchild.receive(range, range.space, range.base, Rights::all)); });
    }
    int left = 3;
    for (Range range : ranges) {
        check_equal(usable(in_child), left);
        check_equal(usable(in_grandchild), left--);
        need(revoke(range));
    }
    check_equal(usable(in_child) + usable(in_grandchild), 0);
    check_equal(used_pages(grandchild), used + 2);  // The port bitmap stays.
    Agent at_home(self);
    check_equal(usable(at_home), 3);
}

TEST("a PD has only its own ports") {
    Domain first = make_domain(), second = make_domain();
    need(first.receive({Space::port, quiet_port}, Space::port, quiet_port, Rights::all));
    need(second.receive({Space::port, quiet_port + 1}, Space::port, quiet_port + 1, Rights::all));
    Agent in_first(first), in_second(second), in_third(make_domain());
    for (int round = 0; round < 2; ++round) {
        port_read<u8>(quiet_port + 2);
        check_equal(read_port(in_first, quiet_port), none);
        check_equal(read_port(in_first, quiet_port + 1), exception::general_protection);
        check_equal(in_first.attempt([] { port_read<u16>(quiet_port); }),
                    exception::general_protection);
        check_equal(read_port(in_third, quiet_port), exception::general_protection);
        check_equal(read_port(in_second, quiet_port), exception::general_protection);
        check_equal(read_port(in_second, quiet_port + 1), none);
    }
    check_equal(Agent(self).attempt([] { port_read<u16>(0xffff); }), exception::general_protection);
}

TEST("a derived range that overlaps a revocation goes whole, unless it was split") {
    u64 page = fresh_page(), frame = setting.spare_frame;
    Agent agent(self);
    auto mapped = [&] {
        u64 found = 0;
        for (unsigned index = 0; index < 4; ++index)
            found |= agent.read((page + index) * page_size) == none ? bit(index) : 0;
        return found;
    };
    need(self.receive({Space::physical, frame, 4}, Space::memory, page, Rights::all));
    need(revoke({Space::physical, frame + 4, 9}));
    check_equal(mapped(), 0b1111);
    need(revoke({Space::physical, frame + 3}));
    check_equal(mapped(), 0);

    need(self.receive({Space::physical, frame, 4}, Space::memory, page, Rights::all));
    need(split(Space::memory, page + 1));
    need(split(Space::memory, page + 3));
    need(revoke({Space::physical, frame + 2}));
    check_equal(mapped(), 0b1001);
    expect(ok, Hypercall::release, {Space::memory, page, 1});
    check_equal(mapped(), 0b1000);
}

TEST("restrict lowers the rights of a page and of a capability") {
    volatile u64* page = make_page();
    Agent agent(self);
    check_equal(agent.write(address_of(page)), none);
    expect(ok, Hypercall::restrict, {Space::memory, page_of(page), Rights::read});
    need(restrict(Space::memory, page_of(page), Rights::all));
    check_equal(agent.write(address_of(page)), exception::page_fault);
    check_equal(agent.read(address_of(page)), none);

    Semaphore semaphore = make_semaphore();
    need(restrict(Space::capability, semaphore.selector, Rights::up));
    need(semaphore.up());
    expect(Error::bad_capability, Hypercall::down, {semaphore});
}

TEST("split and restrict need a range from which nothing is derived") {
    u64 page = fresh_page();
    need(self.receive({Space::physical, setting.spare_frame, 2}, Space::memory, page, Rights::all));
    expect(Error::bad_argument, Hypercall::restrict, {Space::memory, page, Rights::write});
    need(self.receive({Space::memory, page}, Space::memory, fresh_page(), Rights::all));
    for (Hypercall number : {Hypercall::split, Hypercall::restrict}) {
        expect(Error::busy, number, {Space::memory, page + 1, Rights::read});
        expect(Error::not_found, number, {Space::memory, page + 2, Rights::read});
        expect(Error::not_found, number,
               {Space::memory, page_of(&test_slot.message()), Rights::read});
        expect(Error::bad_argument, number, {Space::none, page, Rights::read});
        expect(Error::bad_argument, number, {u64(Space::memory) + 0x100, page, Rights::read});
    }
}

TEST("revoke and release take any range within a space") {
    for (Hypercall number : {Hypercall::revoke, Hypercall::release}) {
        expect(ok, number, {Space::capability, empty_selector, 1});
        expect(ok, number, {Space::capability, self, 0});
        expect(ok, number, {Space::memory, page_of(&test_slot.message()), 1});
        expect(Error::bad_argument, number, {Space::none, 0, 1});
        expect(Error::bad_argument, number, {Space::capability, selector_count, 1});
        expect(Error::bad_argument, number, {Space::memory, 2, ~u64{0}});
    }
    test_slot.message().words[0] = used_pages(self);
}

TEST("the delegator pays for a node, and the holder for a split") {
    Domain child = make_domain(12);
    share(child, child);
    u64 page = fresh_page();
    need(child.receive({Space::physical, setting.spare_frame, 400}, Space::memory, page,
                       Rights::all));
    Agent(child).run([&] {
        u64 position = page + 1;
        while (split(Space::memory, position))
            ++position;
        expect(Error::no_memory, Hypercall::split, {Space::memory, position});
        expect(Error::no_memory, Hypercall::delegate, {child, memory, page, page + 500, 1});
        need(release({Space::memory, page + 1}));
        expect(ok, Hypercall::delegate, {child, memory, page, page + 500, 1});
    });
}

TEST("a handler delegates only into the window that its caller has opened") {
    volatile u64* page = make_page();
    *page = 42;
    Portal portal = Handler().serve([&](u64 word, u64) {
        expect(Error(word >> 8), Hypercall::delegate,
               {caller_window, memory, page_of(page), word & 0xff, 1});
        return 0;
    });
    Domain client = make_domain();
    share(client, portal);
    expect(Error::no_caller, Hypercall::delegate, {caller_window, memory, page_of(page), 0, 1});

    Semaphore start = make_semaphore();
    share(client, start);
    u64 base = fresh_page();
    Window* window = nullptr;
    Task task(
        [&] {
            need(start.down());
            auto ask = [&](Window opened, u64 offset, Error outcome) {
                *window = opened;
                need(portal.call(u64(outcome) << 8 | offset));
            };
            ask({Space::none, base, 4}, 0, Error::bad_argument);
            ask({Space::guest, base, 4}, 0, Error::bad_argument);
            ask({Space::memory, base, 4}, 4, Error::bad_argument);
            ask({Space::memory, ~u64{0}, 4}, 2, Error::bad_argument);
            ask({Space::memory, base, 4}, 3, ok);
            check_equal(*reinterpret_cast<volatile u64*>((base + 3) * page_size), 42);
        },
        {.domain = client});
    window = &task.slot.message().window;
    need(start.up());
    task.join();
}

TEST("a long revocation lets a higher priority run, which can finish it") {
    constexpr u64 count = 6000;
    Semaphore original = make_semaphore();
    Selector copies = fresh_selector(count);
    auto copies_left = [&] {
        u64 left = 0;
        for (u64 index = 0; index < count; index += 100)
            left += bool(Semaphore{{copies + index}}.up());
        return left;
    };

    // How much of a revocation fits between two timer interrupts is up to the machine.
    Semaphore start = make_semaphore(), done = make_semaphore();
    Task revoker(
        [&] {
            while (start.down()) {
                need(revoke(original.range()));
                need(done.up());
            }
        },
        {.priority = 1});
    for (bool caught_midway = false; !caught_midway; need(done.down())) {
        for (u64 index = 0; index < count; ++index)
            need(self.receive(original.range(), Space::capability, copies + index, Rights::up));
        need(start.up());
        while (copies_left() == count / 100)
            sleep_until(read_tsc() + milliseconds(1) / 4);
        caught_midway = copies_left() > 0;
        need(revoke(original.range()));
        check_equal(copies_left(), 0);
    }
}

/// Passes `range` down a chain of PDs until it may go no deeper. In each, a thread repeats `use`,
/// on the two CPUs in turn. Once the range is revoked, no use may start and still succeed.
void revoke_while_in_use(Range range, const auto& use) {
    struct Holder {
        Domain domain;
        std::atomic<bool> has_used, is_refused;
    };
    auto* holders = static_cast<Holder*>(allocate(sizeof(Holder) * (max_depth + 1)));
    auto* is_revoked = new (allocate(1)) std::atomic<bool>(false);
    auto pass_to = [=](Holder& next) {
        return next.domain.receive(range, range.space, range.base, Rights::all);
    };
    Handler handlers[] = {Handler(self, {0}), Handler(self, {1})};

    unsigned depth = 0;
    new (holders) Holder{make_domain(24)};
    need(pass_to(holders[0]));
    for (bool goes_deeper = true; goes_deeper; ++depth) {
        Holder &holder = holders[depth], &next = *new (&holder + 1) Holder{make_domain(24)};
        share(holder.domain, next.domain);
        u16 cpu = depth % 2;
        Selector events = fresh_selector(exception_count);
        Portal on_fault = handlers[cpu].serve([&holder](u64, u64) {
            holder.is_refused = true;
            return State::none;
        });
        for (u8 vector : {exception::general_protection, exception::page_fault})
            need(holder.domain.receive(on_fault.range(), Space::capability, events + vector,
                                       Rights::call));
        Task(
            [=, &holder, &next, &goes_deeper] {
                auto passed = pass_to(next);
                goes_deeper = bool(passed);
                if (!passed)
                    check_equal(passed.error(), Error::too_deep);
                for (bool is_late = false; use(); is_late = *is_revoked) {
                    check(!is_late);
                    holder.has_used = true;
                }
                holder.is_refused = true;
            },
            {.domain = holder.domain,
             .placement = {cpu, 0, u32(events)},
             .priority = 1,
             .quantum = milliseconds(1)});  // Longer than loading a port bitmap under UBSan.
        await([&] { return holder.has_used.load(); });
    }
    check(depth >= max_depth - 2);  // The test's own range is already derived.

    need(revoke(range));
    *is_revoked = true;
    for (Holder& holder : std::span(holders, depth))
        await([&] { return holder.is_refused.load(); });
}

TEST_WITH(Needs::second_cpu, "a revoked page is gone on every CPU and at every depth") {
    volatile u64* page = make_page();
    revoke_while_in_use({Space::memory, page_of(page)}, [=] { return *page == 0; });
}

TEST_WITH(Needs::second_cpu, "a revoked port is gone on every CPU and at every depth") {
    revoke_while_in_use({Space::port, quiet_port}, [] { return port_read<u8>(quiet_port), true; });
}

TEST_WITH(Needs::second_cpu, "a revoked capability is gone on every CPU and at every depth") {
    Semaphore semaphore = make_semaphore();
    revoke_while_in_use(semaphore.range(), [=] { return bool(semaphore.up()); });
}

TEST_WITH(Needs::second_cpu, "two CPUs can revoke and delegate the same page at once") {
    u64 page = page_of(make_page()), first = fresh_page(), second = fresh_page();
    auto churn = [&] {
        for (int round = 0; round < 30; ++round) {
            for (auto [from, to] : {std::pair{page, first}, {first, second}}) {
                auto moved = self.receive({Space::memory, from}, Space::memory, to, Rights::all);
                if (!moved && moved.error() != Error::occupied)
                    check_equal(moved.error(), Error::not_found);
            }
            need(revoke({Space::memory, page}));
        }
    };
    Task remote(churn, on_second_cpu());
    churn();
    remote.join();
    check_equal(Agent(self).read(second * page_size), exception::page_fault);
}

TEST_WITH(Needs::in_root, "root cannot pass on the kernel's memory or its own image") {
    u64 free = 8 * GiB / page_size;
    for (PhysicalRange range : std::span(boot_info().reserved, boot_info().reserved_count))
        for (u64 address : {range.base, range.base + range.size - 1})
            expect(Error::not_found, Hypercall::delegate,
                   {root, frames, address / page_size, free, 1});
    for (u64 page :
         {image_pages().base, root_message_address / page_size, boot_info_address / page_size})
        expect(Error::not_found, Hypercall::delegate, {root, memory, page, free, 1});
}

TEST_WITH(Needs::in_root, "root cannot release its first objects or its own image") {
    need(release(image_pages()));
    need(release({Space::capability, root_domain, root_sc + 1 - root_domain}));
    check(need(root.usage()).limit_pages > 0);
    check(need(SchedulingContext{{root_sc}}.usage()).time > 0);
}

}  // namespace
}  // namespace cairn::test
