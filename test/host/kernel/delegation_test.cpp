// The delegation tree's rules, one at a time. delegation_model_test.cpp mixes them.
#include "test/host/kernel/world.hpp"

#include <doctest/doctest.h>

namespace cairn::kernel::test {
namespace {

struct Pair : World {
    Pair() : World(256) { child->add_cpu(3); }

    Result<u64> give(Space to, u64 source, u64 destination, u64 count) {
        return physical.delegate(source, space_of(child, to), destination, count, Rights::all, 0);
    }

    Domain* child = create_domain(*root, 0, *root, 32).value();
    RangeSpace& physical = space_of(root, Space::physical);
};

TEST_CASE_FIXTURE(Pair, "a delegation outside either space is refused") {
    CHECK(status(give(Space::memory, 0, 0, 0)) == Error::bad_argument);
    CHECK(status(give(Space::memory, 1, 1, ~u64{0})) == Error::bad_argument);
    CHECK(status(give(Space::memory, physical_pages - 1, 0, 2)) == Error::bad_argument);
    CHECK(status(give(Space::memory, 0, user_limit / page_size, 1)) == Error::bad_argument);
    CHECK(status(give(Space::guest, 0, guest_limit / page_size, 1)) == Error::bad_argument);
    CHECK(give(Space::memory, 0, user_limit / page_size - 1, 1).value() == 1);
    CHECK(give(Space::guest, 0, guest_limit / page_size - 1, 1).value() == 1);
}

TEST_CASE_FIXTURE(Pair, "a chain of delegations ends at the depth limit, and is revoked whole") {
    REQUIRE(give(Space::memory, 9, 1, 1));
    RangeSpace& memory = child->memory();
    for (u64 page = 1; page < max_depth; ++page)
        REQUIRE(memory.delegate(page, memory, page + 1, 1, Rights::all, 0));
    CHECK(status(memory.delegate(max_depth, memory, 99, 1, Rights::all, 0)) == Error::too_deep);
    revoke(physical, 9, 10, false);
    CHECK(memory.first() == nullptr);
    CHECK(child->quota().used() == 1);
}

TEST_CASE_FIXTURE(Pair, "a large page splits only between entries") {
    REQUIRE(give(Space::guest, 512, 1024, 1024).value() == 1024);
    CHECK(status(child->guest().split(1025)) == Error::bad_argument);
    REQUIRE(child->guest().split(1536));
    revoke(physical, 1100, 1101, false);
    Translations found = machine.walk(child->guest().table().root(), Paging::extended);
    CHECK(found.leaves.size() == 1);
    CHECK(found.leaves.at(1024).pages == 512);
}

TEST_CASE_FIXTURE(Pair, "pinned memory cannot be passed on, changed or released") {
    RangeSpace& memory = child->memory();
    REQUIRE(memory.add(4, 2, {.first = 80, .rights = Rights::read, .pinned = true}));
    CHECK(status(memory.delegate(4, memory, 9, 1, Rights::all, 0)) == Error::not_found);
    CHECK(status(memory.split(5)) == Error::not_found);
    CHECK(status(memory.restrict(4, Rights::read)) == Error::not_found);
    revoke(memory, 0, 100, true);
    CHECK(machine.walk(child->memory().table().root(), Paging::user).leaves.size() == 2);
}

TEST_CASE_FIXTURE(Pair, "an object stops first, and is freed after its last user's CPU answers") {
    Token* token = create_token(*root, 1, *root).value();
    REQUIRE(root->capabilities().delegate(1, child->capabilities(), 7, 1, Rights::up, 0));
    CHECK(child->capabilities().lookup<Token>(7, Rights::up).value() == token);
    CHECK(!child->capabilities().lookup<Token>(7, Rights::down));
    CHECK(!child->capabilities().lookup<Token>(7 + selector_count, Rights::up));

    bool answered = false, destroyed = false;
    machine.before_reclaim = [&] { answered |= machine.host_flushes.contains(3); };
    token->on_destruction = [&] { destroyed = answered; };
    CHECK(root->capabilities().revoke_step(1, 2, true) == 1);
    CHECK(token->stopped);
    revoke(root->capabilities(), 1, 2, true);
    CHECK(destroyed);
}

TEST_CASE_FIXTURE(Pair, "a PD's PCID is used again only after its CPUs have been flushed") {
    constexpr u64 address_bits = bit(52) - page_size;
    u64 tag = child->cr3() & ~address_bits;
    CHECK((child->cr3() & address_bits) == child->memory().table().root().value);
    CHECK(tag == (bit(63) | 2));  // The kernel has 0, and root 1.
    REQUIRE(give(Space::memory, 0, 0, 1));

    bool flushed = false;
    machine.before_reclaim = [&] { flushed |= machine.host_flushes.contains(3); };
    revoke(root->capabilities(), 0, 1, true);
    CHECK(flushed);
    CHECK(status(create_domain(*root, 0, *root, 0)) == Error::no_memory);
    CHECK((create_domain(*root, 0, *root, 4).value()->cr3() & ~address_bits) == tag);
}

TEST_CASE("no two PDs keep translations under one PCID, however many there are") {
    Pcids pcids;
    for (u64 number = 1; number < 4096; ++number)
        REQUIRE(pcids.take() == (bit(63) | number));
    CHECK(pcids.take() == 0);
    pcids.give_back(5 * GiB);
    CHECK(pcids.take() == 0);
    pcids.give_back(bit(63) | 5 * GiB | 4033);
    CHECK(pcids.take() == (bit(63) | 4033));
    CHECK(pcids.take() == 0);
}

TEST_CASE("a delegation that runs out of memory at any point leaves nothing behind") {
    struct Case {
        Space from, to;
        u64 pages;
    };
    for (auto [from, to, pages] : {Case{Space::physical, Space::memory, 3},
                                   {Space::physical, Space::guest, 4},
                                   {Space::port, Space::port, 2},
                                   {Space::capability, Space::capability, 1}}) {
        for (u64 spare = 0; spare <= pages; ++spare) {
            World world(32);
            Domain* child = world.create_domain(*world.root, 1, *world.root, 1 + spare).value();
            child->add_cpu(1);
            u64 used = world.root->quota().used();
            auto done =
                space_of(world.root, from).delegate(1, space_of(child, to), 1, 1, Rights::all, 0);
            CHECK(status(done) == (spare < pages ? Error::no_memory : Error{}));
            if (done)
                continue;
            CHECK(space_of(child, to).first() == nullptr);
            CHECK(world.root->quota().used() == used);
            // The guest's top table, once there, stays as long as the PD.
            CHECK(child->quota().used() == 1 + (to == Space::guest && spare > 0));
            if (from == Space::physical && spare > 1)
                CHECK(world.machine.host_flushes.contains(1));
        }
    }
}

TEST_CASE("a creation that runs out of memory at any point leaves nothing behind") {
    // A cell for the range, a table for the slot, the PD's page, and its quota of one.
    constexpr u64 needed = 4;
    for (u64 spare = 0; spare <= needed; ++spare) {
        World world(32);
        Domain* child = world.create_domain(*world.root, 1, *world.root, 1 + spare).value();
        CHECK(status(world.create_domain(*child, 5, *child, 0)) == Error::no_memory);
        shootdown::finish();
        auto created = world.create_domain(*child, 5, *child, 1);
        CHECK(status(created) == (spare < needed ? Error::no_memory : Error{}));
        CHECK(child->quota().used() == (created ? 1 + needed : 1));
        CHECK(bool(child->capabilities().first()) == bool(created));
    }
}

}  // namespace
}  // namespace cairn::kernel::test
