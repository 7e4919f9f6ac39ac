// What the calls for devices take and refuse. test/iommu has the tests with a real device.
#include "test/hypercalls/sandbox.hpp"

namespace cairn::test {
namespace {

constexpr Device host_bridge = 0, on_another_segment = 0x1'0000;
constexpr Transfer to_dma{Space::physical, Space::dma, read_write};

TEST("the calls for devices need the right to the machine") {
    Semaphore semaphore = make_semaphore();
    expect(Error::bad_capability, Hypercall::assign_device, {self, host_bridge, self});
    expect(Error::bad_capability, Hypercall::bind_message, {self, semaphore, host_bridge, 0});
    expect(Error::bad_capability, Hypercall::read_fault, {self});
    expect(Error::bad_capability, Hypercall::query_device, {self, host_bridge});
    expect(Error::bad_capability, Hypercall::reset_machine, {self});
    expect(Error::not_found, Hypercall::read_fault, {machine});
}

TEST("assign_device checks its arguments") {
    expect(Error::bad_argument, Hypercall::assign_device, {machine, bit(32), self});
    expect(Error::bad_capability, Hypercall::assign_device, {machine, host_bridge, empty_selector});
    expect(Error::bad_capability, Hypercall::assign_device,
           {machine, host_bridge, derive(self, Rights::receive)});
    expect(Error::unsupported, Hypercall::assign_device, {machine, on_another_segment, self});
}

TEST("query_device checks its arguments") {
    expect(Error::bad_argument, Hypercall::query_device, {machine, bit(32)});
    expect(Error::unsupported, Hypercall::query_device, {machine, on_another_segment});
}

TEST_WITH(Needs::iommu, "a device on the root bus goes by its own name") {
    constexpr Device sata = 0xfa;
    auto source = expect(ok, Hypercall::query_device, {machine, sata});
    check_equal(source.first, sata);
    check_equal(source.second, 0);
}

TEST_WITH(Needs::no_iommu, "without an IOMMU nothing can be assigned or delegated for DMA") {
    expect(Error::unsupported, Hypercall::assign_device, {machine, host_bridge, self});
    expect(Error::unsupported, Hypercall::delegate, {self, to_dma, fresh_frame(), 0, 1});
}

TEST_WITH(Needs::iommu, "a device moves between PDs, each of which pays while it has it") {
    Domain first = make_domain(), second = make_domain();
    expect(Error::no_memory, Hypercall::assign_device, {machine, host_bridge, make_full_domain()});
    expect(ok, Hypercall::assign_device, {machine, host_bridge, first});
    u64 used = used_pages(first);
    for (int round = 0; round < 300; ++round) {  // More than there are tags.
        expect(ok, Hypercall::assign_device, {machine, host_bridge, second});
        expect(ok, Hypercall::assign_device, {machine, host_bridge, no_selector});
        expect(ok, Hypercall::assign_device, {machine, host_bridge, first});
    }
    expect(ok, Hypercall::assign_device, {machine, host_bridge, first});
    check_equal(used_pages(first), used);
}

// The machine with AMD-Vi has a conventional PCI bus, number 1, behind a bridge.
TEST_WITH(Needs::amd_vi, "devices that an IOMMU cannot tell apart go to one PD") {
    check_equal(need(machine.query_device(0x108)).requester,
                need(machine.query_device(0x110)).requester);
    Domain other = make_domain();
    expect(ok, Hypercall::assign_device, {machine, 0x108, self});
    expect(Error::occupied, Hypercall::assign_device, {machine, 0x110, other});
    expect(ok, Hypercall::assign_device, {machine, 0x110, self});
    expect(ok, Hypercall::assign_device, {machine, 0x108, no_selector});
    expect(Error::occupied, Hypercall::assign_device, {machine, 0x108, other});
    expect(ok, Hypercall::assign_device, {machine, 0x110, other});
}

TEST_WITH(Needs::iommu, "the DMA space takes large pages, and gives its tables back") {
    constexpr u64 count = large_page_size / page_size;
    u64 frame = setting.spare_frame;
    Domain domain = make_domain();
    need(domain.assign(machine, host_bridge));
    u64 used = used_pages(domain);
    check_equal(expect(ok, Hypercall::delegate, {domain, to_dma, frame, 0, 2 * count}).first,
                2 * count);
    check(used_pages(domain) > used && used_pages(domain) <= used + 2);
    expect(Error::occupied, Hypercall::delegate, {domain, to_dma, frame, count, 1});
    expect(Error::bad_argument, Hypercall::delegate,
           {domain, to_dma, frame, guest_limit / page_size, 1});
    need(revoke({Space::physical, frame}));
    check_equal(used_pages(domain), used);
}

TEST_WITH(Needs::iommu | Needs::in_root, "root does not hold an IOMMU's registers") {
    u64 page = boot_info().iommu == Iommu::vt_d ? 0xfed90 : 0xfed80;  // Where QEMU has them.
    expect(Error::not_found, Hypercall::delegate, {root, to_dma, page, page, 1});
}

TEST("bind_message gives each semaphore a message of its own, until the vectors run out") {
    Semaphore first = make_semaphore();
    expect(Error::bad_capability, Hypercall::bind_message,
           {machine, derive(first, Rights::down), host_bridge, 0});
    expect(Error::bad_argument, Hypercall::bind_message, {machine, first, bit(32), 0});
    expect(Error::bad_cpu, Hypercall::bind_message, {machine, first, host_bridge, max_cpus});
    auto message = expect(ok, Hypercall::bind_message, {machine, first, host_bridge, 0});
    check_equal(message.first >> 20, 0xfee);
    expect(Error::occupied, Hypercall::bind_message, {machine, first, host_bridge, 0});

    for (int count = 1; count < 191; ++count)
        check(need(make_semaphore().bind_message(machine, host_bridge, 0)).data != message.second);
    Semaphore last = make_semaphore();
    expect(Error::occupied, Hypercall::bind_message, {machine, last, host_bridge, 0});
    need(release(first.range()));
    expect(ok, Hypercall::bind_message, {machine, last, host_bridge, 0});
}

TEST("a semaphore takes a binding for each badge, and frees all their vectors") {
    for (int round = 0; round < 4; ++round) {  // More than there are vectors.
        Semaphore semaphore = make_semaphore();
        for (u8 badge = 0; badge < badge_count; ++badge)
            need(derive(semaphore, Rights::up, badge).bind_message(machine, host_bridge, 0));
        expect(Error::occupied, Hypercall::bind_message,
               {machine, derive(semaphore, Rights::up, 9), host_bridge, 0});
        need(release(semaphore.range()));
    }
}

TEST_WITH(Needs::second_cpu, "faults go to one semaphore at a time, on CPU 0") {
    Semaphore first = make_semaphore(), second = make_semaphore();
    expect(Error::bad_cpu, Hypercall::bind_interrupt, {machine, first, fault_interrupt, 1});
    expect(ok, Hypercall::bind_interrupt, {machine, first, fault_interrupt, 0});
    expect(Error::occupied, Hypercall::bind_interrupt, {machine, second, fault_interrupt, 0});
    need(release(first.range()));
    expect(ok, Hypercall::bind_interrupt, {machine, second, fault_interrupt, 0});
}

}  // namespace
}  // namespace cairn::test
