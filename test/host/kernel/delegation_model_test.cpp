// Random delegations, splits, restrictions and half-done revocations among nested PDs, against a
// model that keeps every range in one list and recomputes all else.
#include "test/host/kernel/world.hpp"

#include <doctest/doctest.h>
#include <list>
#include <tuple>

namespace cairn::kernel::test {
namespace {

/// Positions lie in [origin, origin + span): across the edge of a page table, of a capability
/// table and of a word of the port bitmap.
constexpr u64 origin = 500, span = 24;
constexpr Space memory_spaces[] = {Space::physical, Space::memory, Space::guest};

struct Node {
    Domain* holder;
    Space space;
    u64 base, count;
    Resource resource;
    Node* parent = nullptr;
    Domain* owner = nullptr;  ///< Of the object, if this is its original capability.
    bool revoking = false;

    RangeSpace& home() const { return space_of(holder, space); }
    bool overlaps(u64 from, u64 to) const { return base < to && from < base + count; }
};

struct Revocation {
    Domain* holder;
    Space space;
    u64 base, end;
    bool own_too;
};

/// One unit that a CPU can use: where it is, what it stands for, and one right.
using Access = std::tuple<Space, u64, u64, Rights>;

class Model : World {
public:
    explicit Model(u64 seed) : World(200), random_(seed) {
        for (auto [space, rights] :
             {std::pair{Space::physical, Rights(7)}, {Space::port, Rights::read}}) {
            RangeSpace& all = space_of(root, space);
            revoke(all, 0, all.limit(), true);
            nodes_.push_back({root, space, origin, span, {origin, nullptr, rights}});
            REQUIRE(all.add(origin, span, nodes_.back().resource));
        }
        enlist(root);
        machine.before_reclaim = [this] { check_flushes(); };
    }

    void step() {
        u64 choice = random_.below(100);
        if (choice < 10)
            create();
        else if (choice < 55)
            delegate();
        else if (choice < 62)
            split();
        else if (choice < 67)
            restrict();
        else if (choice < 72)
            begin_revocation();
        else if (!revocations_.empty())
            continue_revocation();
        shootdown::finish();
        check_spaces();
    }

    void release_everything() {
        revocations_.clear();
        for (Space space :
             {Space::capability, Space::port, Space::physical, Space::memory, Space::guest})
            revocations_.push_back({root, space, 0, space_of(root, space).limit(), true});
        while (!revocations_.empty())
            continue_revocation();
        shootdown::finish();
        CHECK(nodes_.empty());
        CHECK(root->quota().used() == 4);  // Two top tables and the port bitmap.
        CHECK(machine.pool.free_pages() == root->quota().available());
    }

    std::map<Error, unsigned> outcomes;

private:
    /// What each PD's one CPU may have cached.
    struct Cpu {
        unsigned number;
        std::set<Access> cached;
    };

    void enlist(Domain* domain) {
        domain->guest().table().prepare().value();
        domain->add_cpu(next_cpu_);
        domains_[domain] = {next_cpu_++, {}};
    }

    u64 some_position() { return origin + random_.below(span); }
    Domain* some_domain() { return random_.pick(domains_).first; }
    Rights some_rights() { return random_.one_in(2) ? Rights::all : Rights(random_.below(32)); }

    u64 position_in(const Node& node) { return node.base + random_.below(node.count); }

    bool is_occupied(Domain* holder, Space space, u64 from, u64 to) const {
        return std::ranges::any_of(nodes_, [&](const Node& node) {
            return node.holder == holder && node.space == space && node.overlaps(from, to);
        });
    }

    bool has_children(const Node& parent) const {
        return std::ranges::any_of(nodes_,
                                   [&](const Node& node) { return node.parent == &parent; });
    }

    static bool are_usable(Rights rights, Space space) {
        return space == Space::capability ? rights != Rights::none : has(rights, Rights::read);
    }

    /// Compares outcomes, and says whether the operation took place. What should have worked may
    /// fail for lack of memory only if a quota was nearly used up.
    bool agree(Error actual, Error expected, bool is_short_of_memory) {
        ++outcomes[actual];
        if (actual != Error::no_memory || expected != Error{} || !is_short_of_memory)
            REQUIRE(actual == expected);
        return actual == Error{};
    }

    void create() {
        Domain *creator = some_domain(), *owner = some_domain();
        Node node{creator, Space::capability, some_position(), 1, {}, nullptr, owner};
        Error expected =
            is_occupied(creator, node.space, node.base, node.base + 1) ? Error::occupied : Error{};
        u64 pages = domains_.size() < 6 ? 2 + random_.below(owner->quota().limit() / 2) : 0;
        bool is_short = creator->quota().available() < 2 || owner->quota().available() < pages + 3;

        if (pages) {
            auto domain = create_domain(*creator, node.base, *owner, pages);
            if (!agree(status(domain), expected, is_short))
                return;
            node.resource = {0, *domain, Domain::rights};
            enlist(*domain);
        } else {
            auto token = create_token(*creator, node.base, *owner);
            if (!agree(status(token), expected, is_short))
                return;
            node.resource = {0, *token, Token::rights};
        }
        nodes_.push_back(node);
    }

    void delegate() {
        Node& source = random_.pick(nodes_);
        u64 position = position_in(source), asked = 1 + random_.below(8);
        Rights rights = some_rights();
        u8 badge = random_.one_in(6) ? u8(1 + random_.below(2)) : 0;

        Node node{some_domain(), source.space, some_position(), 0, source.resource, &source};
        if (source.space >= Space::physical)
            node.space = random_.pick(memory_spaces);
        node.resource.first += position - source.base;
        node.resource.rights = source.resource.rights & rights;
        node.resource.badge |= badge;
        node.count = std::min(asked, source.base + source.count - position);
        bool keeps_number = node.space == Space::port || node.space == Space::physical;
        if (keeps_number && !random_.one_in(8))
            node.base = node.resource.first;
        if (node.space >= Space::memory)
            node.count = std::min(node.count, 512 - node.base % 512);

        bool badge_fits = node.space == Space::capability && node.resource.badge == badge &&
                          has(source.resource.rights, Token::rights);
        Error expected{};
        if (source.revoking)
            expected = Error::not_found;
        else if ((badge && !badge_fits) || !are_usable(node.resource.rights, node.space) ||
                 (keeps_number && node.base != node.resource.first))
            expected = Error::bad_argument;
        else if (is_occupied(node.holder, node.space, node.base, node.base + node.count))
            expected = Error::occupied;

        Quota &giver = source.holder->quota(), &taker = node.holder->quota();
        std::pair used{giver.used(), taker.used()};
        auto done = source.home().delegate(position, node.home(), node.base, asked, rights, badge);
        if (agree(status(done), expected, giver.available() < 1 || taker.available() < 4)) {
            REQUIRE(*done == node.count);
            nodes_.push_back(node);
        } else {
            REQUIRE((used == std::pair{giver.used(), taker.used()}));
        }
    }

    void split() {
        Node& lower = random_.pick(nodes_);
        u64 kept = position_in(lower) - lower.base;
        Error expected = lower.revoking                ? Error::not_found
                         : kept && has_children(lower) ? Error::busy
                                                       : Error{};
        Error actual = status(lower.home().split(lower.base + kept));
        if (!agree(actual, expected, lower.holder->quota().available() == 0) || kept == 0)
            return;
        Node& upper = nodes_.emplace_back(lower);
        upper.base += kept;
        upper.count -= kept;
        upper.resource.first += kept;
        lower.count = kept;
    }

    void restrict() {
        Node& node = random_.pick(nodes_);
        Rights rights = some_rights(), left = node.resource.rights & rights;
        Error expected = node.revoking                   ? Error::not_found
                         : has_children(node)            ? Error::busy
                         : !are_usable(left, node.space) ? Error::bad_argument
                                                         : Error{};
        if (agree(status(node.home().restrict(position_in(node), rights)), expected, false))
            node.resource.rights = left;
    }

    void begin_revocation() {
        Node& node = random_.pick(nodes_);
        u64 base = position_in(node);
        bool is_a_source =
            node.holder == root && (node.space == Space::port || node.space == Space::physical);
        revocations_.push_back({node.holder, node.space, base, base + 1 + random_.below(4),
                                !is_a_source && random_.one_in(2)});
    }

    /// The ranges that may not outlast `revocation`.
    std::set<const Node*> doomed_by(const Revocation& revocation) const {
        auto is_named = [&](const Node* node, u64 base, u64 count) {
            return node->holder == revocation.holder && node->space == revocation.space &&
                   std::max(base, revocation.base) < std::min(base + count, revocation.end);
        };
        std::set<const Node*> doomed;
        std::set<const Object*> dying;
        for (const Node& node : nodes_) {  // A range is listed after all that it depends on.
            const Node* parent = node.parent;
            if ((revocation.own_too && is_named(&node, node.base, node.count)) ||
                (parent &&
                 is_named(parent, parent->base + node.resource.first - parent->resource.first,
                          node.count)) ||
                doomed.contains(parent) || dying.contains(node.holder) ||
                dying.contains(node.owner)) {
                doomed.insert(&node);
                if (node.owner)
                    dying.insert(node.resource.object);
            }
        }
        return doomed;
    }

    void continue_revocation() {
        std::swap(random_.pick(revocations_), revocations_.back());
        Revocation before = revocations_.back();
        auto doomed = doomed_by(before);
        u64 next = space_of(before.holder, before.space)
                       .revoke_step(before.base, before.end, before.own_too);
        revocations_.back().base = next;

        // Older ranges come first, so a PD that has just ended is not looked into.
        unsigned removed = 0;
        for (auto node = nodes_.begin(); node != nodes_.end();) {
            REQUIRE(domains_.contains(node->holder));
            bool is_gone = !node->home().first(node->base, node->base + 1);
            // A split at a range's base changes nothing, but is refused during a revocation.
            bool revoking = is_gone || !node->home().split(node->base);
            if (is_gone || revoking != node->revoking)
                REQUIRE((revoking && doomed.contains(&*node)));
            node->revoking = revoking;
            if (is_gone)
                forget(*node);
            removed += is_gone;
            node = is_gone ? nodes_.erase(node) : std::next(node);
        }
        REQUIRE(removed <= 1);
        REQUIRE(
            doomed_by({before.holder, before.space, before.base, next, before.own_too}).empty());
        std::erase_if(revocations_, [&](const Revocation& each) {
            return each.base == each.end || !domains_.contains(each.holder);
        });
    }

    void forget(const Node& gone) {
        REQUIRE(!has_children(gone));
        if (!gone.owner)
            return;
        const Object* object = gone.resource.object;
        std::erase_if(domains_, [&](const auto& entry) { return entry.first == object; });
        REQUIRE(
            std::ranges::none_of(nodes_, [&](const Node& node) { return node.owner == object; }));
    }

    static void add(std::set<Access>& to, Space space, u64 position, u64 target, Rights rights) {
        for (unsigned right = 0; right < 5; ++right)
            if (has(rights, Rights(bit(right))))
                to.emplace(space, position, target, Rights(bit(right)));
    }

    /// What the structures that CPUs read allow. Page tables appear with no rights.
    std::set<Access> observe(Domain* domain) const {
        std::set<Access> found;
        for (auto [space, table, paging] :
             {std::tuple{Space::memory, domain->memory().table().root(), Paging::user},
              {Space::guest, domain->guest().table().root(), Paging::extended}}) {
            Translations translations = machine.walk(table, paging);
            for (auto [page, leaf] : translations.leaves)
                add(found, space, page, leaf.frame, leaf.rights);
            for (u64 address : translations.tables)
                found.emplace(space, 0, address, Rights::none);
        }

        PortSpace::Bitmap denied;
        if (domain->ports().has_bitmap())
            domain->ports().copy_bitmap(denied);
        for (u64 position = origin; position < origin + 2 * span; ++position) {
            if (domain->ports().has_bitmap() && !(denied[position / 64] & bit(position % 64)))
                add(found, Space::port, position, position, Rights::read);
            auto slot = domain->capabilities().slot(position);
            for (unsigned right = 0; right < 5; ++right)
                if (slot.allows(Rights(bit(right))))
                    add(found, Space::capability, position,
                        reinterpret_cast<u64>(&slot.object<Object>()) + slot.badge(),
                        Rights(bit(right)));
        }
        return found;
    }

    /// Pages are about to be reused: no CPU that goes unflushed may hold what has been withdrawn.
    void check_flushes() {
        for (auto& [domain, cpu] : domains_) {
            std::set<Access> now = observe(domain);
            for (const Access& access : cpu.cached) {
                bool is_guest = std::get<Space>(access) == Space::guest;
                auto& flushed = is_guest ? machine.guest_flushes : machine.host_flushes;
                if (!now.contains(access))
                    REQUIRE(flushed.contains(cpu.number));
            }
            cpu.cached = std::move(now);
        }
    }

    /// Each range is usable in full or, during a revocation, not at all. Nothing else is.
    void check_spaces() {
        for (auto& [domain, cpu] : domains_) {
            size_t explained = 0;
            for (const Node& node : nodes_) {
                if (node.holder != domain || node.space == Space::physical)
                    continue;
                std::set<Access> granted;
                u64 target = reinterpret_cast<u64>(node.resource.object) + node.resource.badge +
                             node.resource.first;
                u64 end = std::min(node.base + node.count, origin + 2 * span);
                for (u64 at = std::max(node.base, origin); at < end; ++at)
                    add(granted, node.space, at, target + at - node.base, node.resource.rights);
                auto usable = size_t(std::ranges::count_if(
                    granted, [&](const Access& access) { return cpu.cached.contains(access); }));
                if (usable != granted.size())
                    REQUIRE((node.revoking && usable == 0));
                explained += usable;
            }
            REQUIRE(explained == size_t(std::ranges::count_if(cpu.cached, [](const Access& access) {
                        return std::get<Rights>(access) != Rights::none;
                    })));
        }
    }

    Random random_;
    std::list<Node> nodes_;
    std::map<Domain*, Cpu> domains_;
    std::vector<Revocation> revocations_;
    unsigned next_cpu_ = 0;
};

TEST_CASE("the delegation tree follows its model, flushes what it withdraws and leaks nothing") {
    std::map<Error, unsigned> outcomes;
    for (u64 seed = 0; seed < 8; ++seed) {
        CAPTURE(seed);
        Model model(seed);
        for (int step = 0; step < 600; ++step)
            model.step();
        model.release_everything();
        for (auto [outcome, count] : model.outcomes)
            outcomes[outcome] += count;
    }
    for (Error outcome : {Error{}, Error::bad_argument, Error::no_memory, Error::occupied,
                          Error::not_found, Error::busy})
        CHECK(outcomes[outcome] > 10);
}

}  // namespace
}  // namespace cairn::kernel::test
