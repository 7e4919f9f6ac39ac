// PDs and objects, made the way the hypercalls make them.
#pragma once

#include "kernel/objects/domain.hpp"
#include "test/host/kernel/machine.hpp"

#include <algorithm>

namespace cairn::kernel::test {

/// Stands for a semaphore.
struct Token final : Object {
    static constexpr Rights rights = Rights::up | Rights::down;

    using Object::Object;
    ~Token() override { on_destruction(); }
    void stop() override { stopped = true; }

    bool stopped = false;
    std::function<void()> on_destruction = [] {};
};

class World {
public:
    static constexpr u64 physical_pages = bit(24);

    explicit World(u64 pages) : machine(pages + 2), kernel_table_(machine.quota, formats.host) {
        kernel_table_.prepare().value();
        root = Domain::create(machine.quota, pages, formats).value();
        root->space(Space::physical)
            .value()
            ->add(0, physical_pages, {0, nullptr, Rights(7)})
            .value();
        root->ports().add(0, PortSpace::port_count, {0, nullptr, Rights::read}).value();
    }
    World(const World&) = delete;

    /// The kernel panics if anything is still charged to a quota when that ends.
    ~World() {
        machine.before_reclaim = [] {};
        while (Range* range = root->next_dependency())
            while (!range->dismantle_step()) {
            }
        machine.quota.destroy(root);
    }

    Result<Domain*> create_domain(Domain& creator, Selector selector, Domain& owner, u64 pages) {
        auto slot = TRY(creator.capabilities().reserve(selector));
        Domain* domain = TRY(Domain::create(owner.quota(), pages, formats));
        slot.commit(*domain, Domain::rights, owner, nesting(creator, owner));
        return domain;
    }

    static Result<Token*> create_token(Domain& creator, Selector selector, Domain& owner) {
        auto slot = TRY(creator.capabilities().reserve(selector));
        Token* token = TRY(owner.quota().create<Token>(owner.quota()));
        slot.commit(*token, Token::rights, owner, nesting(creator, owner));
        return token;
    }

    Machine machine;
    Pcids pcids;
    Domain* root;
    AddressFormats formats{PageFormat::user(2),
                           PageFormat::extended(2),
                           physical_pages,
                           &kernel_table_,
                           nullptr,
                           &pcids};

private:
    static unsigned nesting(Domain& creator, Domain& owner) {
        return std::max(creator.nesting(), owner.nesting()) + 1;
    }

    PageTable kernel_table_;
};

inline RangeSpace& space_of(Domain* domain, Space kind) {
    return *domain->space(kind).value();
}

inline void revoke(RangeSpace& space, u64 base, u64 end, bool own_too) {
    while (base != end)
        base = space.revoke_step(base, end, own_too);
    shootdown::finish();
}

}  // namespace cairn::kernel::test
