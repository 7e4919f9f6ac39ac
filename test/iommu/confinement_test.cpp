// A driver that misuses its device. Each blocked attempt has a twin that succeeds with the right.
#include "test/iommu/edu.hpp"

namespace cairn::test {
namespace {

constexpr Device first_edu = 0x10 << 3, second_edu = 0x11 << 3;
constexpr u64 secret = 0x5ec2'e75e'c2e7, junk = 0xcccc'cccc'cccc'cccc, at_once = 0;
constexpr u32 kernel_magic = 0xe852'50d6;  // The image starts with its Multiboot2 header.

/// A page of RAM that the test can look at.
struct Frame {
    explicit Frame(u64 value = 0) {
        need(self.receive(range(), Space::memory, page_of(word), read_write));
        *word = value;
    }

    Range range() const { return {Space::physical, number}; }
    u64 address() const { return number * page_size; }
    void allow(Domain reach, Rights rights = read_write) const {
        need(reach.receive(range(), Space::dma, number, rights));
    }

    u64 number = fresh_frame();
    volatile u64* word = reinterpret_cast<u64*>(fresh_page() * page_size);
};

void forget_faults() {
    while (machine.read_fault()) {
    }
}

Domain make_reach() {
    return need(Domain::create(fresh_selector(), self, 16));
}

/// A device with a PD for what it may reach, which at first is one page of its own.
struct Rig : Edu {
    explicit Rig(Device which = first_edu) : Edu(which) {
        forget_faults();
        if (setting.boot.iommu != Iommu::absent) {
            need(reach.assign(machine, device));
            own.allow(reach);
        }
    }

    void load(u64 value) {
        *own.word = value;
        fetch(own.address());
    }

    u64 read(u64 address) {
        load(0);
        fetch(address);
        store(own.address());
        return *own.word;
    }

    void write(u64 address, u64 value) {
        load(value);
        store(address);
    }

    /// QEMU's AMD-Vi logs no faults.
    void expect_fault(DeviceFault::Kind kind, u64 address, Place place = {}) const {
        if (setting.boot.iommu != Iommu::vt_d)
            return;
        auto outcome = expect(ok, Hypercall::read_fault, {machine}, place);
        auto fault = std::bit_cast<DeviceFault>(outcome.first);
        check(fault.device == device && fault.kind == kind && fault.reason, place);
        check_equal(outcome.second, address, place);
        forget_faults();
    }

    Domain reach = make_reach();
    Frame own;
};

using enum DeviceFault::Kind;

TEST_WITH(Needs::iommu, "a device that was never assigned reaches nothing") {
    Frame from(secret), to;
    Edu edu(second_edu);
    edu.store(from.address());
    check_equal(*from.word, secret);
    edu.fetch(from.address());

    Domain reach = make_reach();
    from.allow(reach);
    to.allow(reach);
    need(reach.assign(machine, edu.device));
    edu.store(to.address());
    check(*to.word != secret);
    edu.fetch(from.address());
    edu.store(to.address());
    check_equal(*to.word, secret);
}

TEST_WITH(Needs::iommu, "a device reads and writes another PD's page only as far as delegated") {
    Rig rig, neighbour(second_edu);
    Frame theirs(secret);
    need(make_domain().receive(theirs.range(), Space::memory, fresh_page(), read_write));
    theirs.allow(neighbour.reach);
    check_equal(neighbour.read(theirs.address()), secret);

    check(rig.read(theirs.address()) != secret);
    rig.expect_fault(read, theirs.address());
    rig.write(theirs.address(), junk);
    rig.expect_fault(write, theirs.address());
    check_equal(*theirs.word, secret);

    theirs.allow(rig.reach, Rights::read);
    check_equal(rig.read(theirs.address()), secret);
    rig.write(theirs.address(), junk);
    check_equal(*theirs.word, secret);

    need(rig.reach.receive(theirs.range(), Space::dma, 1, read_write));
    rig.write(page_size, junk);
    check_equal(*theirs.word, junk);
}

TEST_WITH(Needs::no_iommu, "with no IOMMU in the way, a device reads the kernel") {
    check_equal(u32(Rig().read(setting.boot.reserved[0].base)), kernel_magic);
}

TEST_WITH(Needs::iommu, "a device can neither read nor write the kernel") {
    Rig rig;
    PhysicalRange image = setting.boot.reserved[0], pool = setting.boot.reserved[1];
    check(u32(rig.read(image.base)) != kernel_magic);
    rig.expect_fault(read, image.base);

    // The kernel would survive none of this: its code, and the first pages of its page table.
    for (u64 index = 0; index < page_size / sizeof(u64); ++index)
        rig.own.word[index] = junk;
    rig.fetch(rig.own.address(), Edu::longest_transfer);
    for (PhysicalRange target : {PhysicalRange{image.base, 32 * KiB}, {pool.base, 32 * KiB}}) {
        for (u64 address = target.base; address < target.base + target.size; address += page_size) {
            rig.store(address, Edu::longest_transfer);
            rig.expect_fault(write, address);
        }
    }
    Frame allowed;
    allowed.allow(rig.reach);
    rig.store(allowed.address(), Edu::longest_transfer);
    check_equal(allowed.word[Edu::longest_transfer / sizeof(u64) - 1], junk);
}

TEST_WITH(Needs::iommu | Needs::in_root, "not even root can delegate the kernel for DMA") {
    for (PhysicalRange range : {boot_info().reserved[0], boot_info().reserved[1]}) {
        u64 page = range.base / page_size;
        expect(Error::not_found, Hypercall::delegate,
               {root, Transfer{Space::physical, Space::dma, read_write}, page, page, 1});
    }
}

// Each of the next four first uses the page, so that the IOTLB holds it.
TEST_WITH(Needs::iommu, "a revoked page is out of reach at once, until it is delegated again") {
    Rig rig;
    Frame frame;
    frame.allow(rig.reach);
    rig.write(frame.address(), secret);
    check_equal(*frame.word, secret);

    need(revoke(frame.range()));
    rig.write(frame.address(), junk);
    rig.expect_fault(write, frame.address());
    check(rig.read(frame.address()) != secret);

    frame.allow(rig.reach);
    check_equal(rig.read(frame.address()), secret);
}

TEST_WITH(Needs::iommu, "a large page is reached and revoked whole") {
    constexpr u64 count = large_page_size / page_size, far_in = 1 * GiB + large_page_size - 8;
    Range large{Space::physical, setting.spare_frame + count, count};
    Rig rig;
    need(rig.reach.receive(large, Space::dma, 1 * GiB / page_size, read_write));
    rig.write(far_in, secret);
    need(revoke({Space::physical, large.base}));
    rig.write(far_in, junk);

    u64 page = fresh_page();
    need(self.receive({Space::physical, large.base + count - 1}, Space::memory, page, read_write));
    check_equal(*reinterpret_cast<volatile u64*>((page + 1) * page_size - 8), secret);
}

TEST_WITH(Needs::iommu, "a restricted page can no longer be written") {
    Rig rig;
    Frame frame;
    need(self.assign(machine, rig.device));
    rig.own.allow(self);
    frame.allow(self);
    rig.write(frame.address(), secret);
    need(restrict(Space::dma, frame.number, Rights::read));
    rig.write(frame.address(), junk);
    check_equal(rig.read(frame.address()), secret);
}

TEST_WITH(Needs::iommu, "a device loses all with its PD, and when it is taken away or moved") {
    Rig rig;
    auto reaches_own_page = [&] {
        *rig.own.word = 0;
        rig.store(rig.own.address());
        return *rig.own.word == secret;
    };
    rig.load(secret);
    for (Domain elsewhere : {Domain{}, make_reach()}) {
        check(reaches_own_page());
        need(elsewhere.assign(machine, rig.device));
        check(!reaches_own_page());
        need(rig.reach.assign(machine, rig.device));
    }
    check(reaches_own_page());
    need(release(rig.reach.range()));
    check(!reaches_own_page());

    // This one gets the same tag, and the same pages for its tables.
    Domain heir = make_reach();
    need(heir.assign(machine, rig.device));
    check(!reaches_own_page());
    rig.own.allow(heir);
    check(reaches_own_page());
}

TEST_WITH(Needs::vt_d, "faults signal once, and again only after all have been read") {
    Rig rig;
    Frame closed;
    Semaphore faults = make_semaphore();
    need(faults.bind_interrupt(machine, fault_interrupt, 0, InterruptFlags::none));
    need(faults.down(at_once));
    for (int round = 0; round < 2; ++round) {
        for (int count = 0; count < 3; ++count)
            rig.store(closed.address(), Edu::longest_transfer);
        check(faults.down(at_once) && !faults.down(at_once));
        rig.expect_fault(write, closed.address());
    }
}

/// The message has arrived when the write that raises it is over, so nothing needs a wait.
bool arrives(Edu& edu, Semaphore::Message message, Semaphore semaphore) {
    edu.send_as_interrupt(message);
    edu.interrupt();
    return semaphore.down(at_once).has_value();
}

TEST("devices' messages raise one semaphore, each with its badge") {
    Edu edu(first_edu), other(second_edu);
    Semaphore semaphore = make_semaphore();
    edu.send_as_interrupt(
        need(derive(semaphore, Rights::up, 5).bind_message(machine, edu.device, 0)));
    other.send_as_interrupt(
        need(derive(semaphore, Rights::up, 63).bind_message(machine, other.device, 0)));
    check(!semaphore.down(at_once));
    edu.interrupt();
    check_equal(need(semaphore.down()), bit(5));
    other.interrupt();
    check_equal(need(semaphore.down()), bit(63));
}

TEST_WITH(Needs::remapping, "a device cannot raise an interrupt that is not its own") {
    Edu edu(first_edu), owner(second_edu);
    Semaphore own = make_semaphore(), theirs = make_semaphore();
    auto own_message = need(own.bind_message(machine, edu.device, 0));
    auto their_message = need(theirs.bind_message(machine, owner.device, 0));
    check(arrives(owner, their_message, theirs));
    check(!arrives(edu, their_message, theirs));
    check(!own.down(at_once));
    check(arrives(edu, own_message, own));

    // The same vector, and so the same message, now goes to the other device.
    need(release(theirs.range()));
    Semaphore granted = make_semaphore();
    check_equal(need(granted.bind_message(machine, edu.device, 0)).data, their_message.data);
    check(arrives(edu, their_message, granted));
    check(!arrives(owner, their_message, granted));
}

TEST_WITH(Needs::remapping, "a storm of messages is cut off until the next down") {
    Edu edu(first_edu);
    Semaphore semaphore = make_semaphore();
    edu.send_as_interrupt(need(semaphore.bind_message(machine, edu.device, 0)));
    for (int round = 0; round < 2; ++round) {
        edu.interrupt(1000);
        unsigned count = 0;
        while (semaphore.down(at_once))
            ++count;
        check_equal(count, 64);
    }

    // Another's messages are cut off with it, and each mask counts as a signal when it is lifted.
    Edu other(second_edu);
    other.send_as_interrupt(
        need(derive(semaphore, Rights::up, 7).bind_message(machine, other.device, 0)));
    edu.interrupt(1000);
    other.interrupt(1000);
    check_equal(need(semaphore.down(at_once, DownFlags::drain)), bit(0) | bit(7));
    other.interrupt();
    check_equal(need(semaphore.down(at_once)), bit(7));
}

}  // namespace
}  // namespace cairn::test
