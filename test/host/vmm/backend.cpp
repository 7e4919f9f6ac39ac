// A driver VM's device: its memory, its signals and its ending.
#include "test/host/vmm/rig.hpp"
#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

using backend::Register;

struct Storage {
    alignas(Backend) u8 bytes[GuestBackend::storage_size];

    GuestBackend grant() {
        return {.start = {1 * GiB, page_size},
                .control = {2 * GiB, page_size},
                .channel = {3 * GiB, sizeof(net::Channel)},
                .windows = {4 * GiB, max_windows_size},
                .storage = {reinterpret_cast<u64>(bytes), sizeof(bytes)}};
    }
};

struct DriverVm : Storage, Rig {
    DriverVm() : Rig(Virtualization::vt_x, true, {.backend = grant()}) {
        REQUIRE(machine->attach_backend(start.backend));
    }

    void write_port(u16 port, u32 value, unsigned size = 4) {
        guest.gpr[rax] = value;
        run(Exit::port, {0xef}, PortAccess::of(port, size, 0).detail);
    }

    u32 read_header(unsigned offset) {
        write_port(platform::port::pci_address, 1U << 31 | backend::slot << 11 | offset);
        return machine->chipset.read_port(platform::port::pci_data, 4);
    }

    void write(Register offset, u32 value = 0, unsigned size = 4) {
        write_port(u16(read_header(pci::header::bars) - 1 + u32(offset)), value, size);
    }

    /// By the PIC's request register, which follows a level-triggered line.
    bool is_interrupting() {
        return in(platform::port::secondary_pic)&bit(platform::pci_irq(backend::slot) - 8);
    }

    /// As uio_pci_generic does.
    void mask() {
        u32 command = read_header(pci::header::command) | pci::command::no_intx;
        write_port(platform::port::pci_data, command, 2);
    }
};

TEST_CASE_FIXTURE(DriverVm, "a driver VM sees its driver's memory, and cannot write its start") {
    CHECK(read_header(pci::header::vendor) == (backend::device_id << 16 | backend::vendor_id));
    CHECK(mappings.at(backend::start_address)->rights == Rights::read);
    for (auto [address, region] : {std::pair(backend::control_address, start.backend.control),
                                   std::pair(backend::channel_address, start.backend.channel),
                                   std::pair(backend::windows_address, start.backend.windows)}) {
        Mapping mapping = *mappings.at(address);
        CHECK((mapping.memory.address == region.address && mapping.memory.size == region.size));
        CHECK(mapping.rights == (Rights::read | Rights::write));
    }
}

TEST_CASE_FIXTURE(DriverVm, "signals interrupt a driver VM until one write acknowledges them") {
    machine->answer_signals(bit(console_badge) | bit(host::own_badge) | bit(first_function_badge));
    CHECK(!is_interrupting());
    for (u8 badge : {root_badge, block_badge, net_badge}) {
        machine->answer_signals(bit(badge));
        CHECK(is_interrupting());
        mask();
        machine->answer_signals(bit(badge));
        CHECK(!is_interrupting());
        write(Register::acknowledge);
        CHECK(!is_interrupting());
    }
}

TEST_CASE_FIXTURE(DriverVm, "only a whole write to its register signals the client") {
    write(Register::signal, 0, 2);
    write(Register{1});
    write(Register{12});
    CHECK(client_signals == 0);
    write(Register::signal);
    CHECK(client_signals == 1);
}

TEST_CASE_FIXTURE(DriverVm, "a driver VM's last words reach its log before it finishes") {
    out(platform::port::com1, '!');
    CHECK(ending_of([&] { write(Register::finish, u32(Ending::refused)); }) == Ending::refused);
    CHECK(take_output().empty());
    CHECK((channels[0].log.filled().size == 1 && channels[0].log.data[0] == '!'));
}

}  // namespace
}  // namespace cairn::vmm::test
