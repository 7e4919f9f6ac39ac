// Instructions, exceptions, interrupts, sleep and the console.
#include "test/host/vmm/rig.hpp"
#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

constexpr u16 com1 = platform::port::com1;
constexpr u32 invalid_opcode = Event::exception | exception::invalid_opcode;
constexpr u32 general_protection = fault(exception::general_protection);
constexpr u8 timer_vector = 0xec;

/// With its x2APIC on, the timer in TSC-deadline mode, and interrupts enabled.
struct ApicRig : Rig {
    ApicRig() {
        REQUIRE(write_msr(msr::apic_base, 0xfee0'0d00));
        write_apic(apic::spurious, 0x1ff);
        write_apic(apic::lvt_timer, 2 << 17 | timer_vector);
        guest.rflags |= rflags::interrupt;
    }

    void write_apic(apic::Index index, u64 value) {
        REQUIRE(write_msr(msr::x2apic + index, value));
    }

    bool is_in(apic::Index set, u8 vector) {
        return read_msr(msr::x2apic + set + vector / 32).value() & bit(vector % 32);
    }
};

constexpr u32 window_with(u8 vector) {
    return Request::interrupt_window | u32{vector} << Request::window_vector_shift;
}

}  // namespace

TEST_CASE("the common exits need no more state than they bring") {
    ApicRig rig;
    rig.fetches = 0;
    rig.out(com1 + 7, 0x5a);
    CHECK(rig.in(com1 + 7) == 0x5a);
    rig.cpuid(0);
    rig.write_msr(msr::tsc_deadline, 1000);
    rig.run(Exit::halt, {0xf4});
    CHECK(rig.take_event() == timer_vector);
    rig.write_apic(apic::end_of_interrupt, 0);
    CHECK(rig.fetches == 0);
}

TEST_CASE("IN changes as much of RAX as hardware does, and finds all ones where nothing is") {
    Rig rig;
    for (auto [size, expected] :
         {std::pair<u64, u64>{1, 0x1111'1111'1111'11ff}, {2, 0x1111'1111'1111'ffff}, {4, ~0U}}) {
        rig.guest.gpr[rax] = 0x1111'1111'1111'1111;
        rig.run(Exit::port, {0xed}, PortAccess::of(0x1234, size, PortAccess::in).detail);
        CHECK(rig.guest.gpr[rax] == expected);
    }
}

TEST_CASE("MMIO reaches the devices, and finds all ones elsewhere") {
    Rig rig;
    rig.run(Exit::memory, {0xa1, 0x30, 0x00, 0xe0, 0xfe});
    CHECK(rig.guest.gpr[rax] == apic::version_value);
    rig.run(Exit::memory, {0xa1, 0x00, 0x00, 0x00, 0xd0});
    CHECK(rig.guest.gpr[rax] == 0xffff'ffff);
    CHECK(rig.guest.rip == Rig::code + 5);
}

TEST_CASE("what cannot be emulated raises #UD, and is logged only a few times") {
    Rig rig;
    for (int round = 0; round < 100; ++round) {
        rig.logged.clear();
        rig.run(Exit::memory, {0x0f, 0xae, 0x00});
        CHECK(rig.take_event() == invalid_opcode);
        if (round == 0)
            CHECK(rig.logged.find("0x1000 (0f ae 00") != std::string::npos);
    }
    CHECK(rig.logged.empty());
}

TEST_CASE("without a length from the CPU, prefixes count, and a replaced instruction runs again") {
    Rig rig(Virtualization::amd_v, false);
    rig.run(Exit::cpuid, {0x66, 0x2e, 0x0f, 0xa2});
    CHECK(rig.guest.rip == Rig::code + 4);
    CHECK(rig.guest.gpr[rax] == 0xd);

    rig.run(Exit::cpuid, {0x90, 0x90});
    CHECK(rig.guest.rip == Rig::code);
    CHECK(rig.guest.gpr[rax] == 0xd);
    CHECK(rig.take_event() == 0);
}

TEST_CASE("RIP wraps at 4 GiB except in 64-bit mode") {
    Rig rig;
    rig.guest.rip = 0xffff'fffe;
    rig.exit(Exit::cpuid, 2);
    CHECK(rig.guest.rip == 0);

    rig.guest.efer = efer::lma;
    rig.guest.segment[cs].attributes = 0xa9b;
    rig.guest.rip = 0xffff'fffe;
    rig.exit(Exit::cpuid, 2);
    CHECK(rig.guest.rip == 4 * GiB);
}

TEST_CASE("a completed instruction clears RF and is single-stepped; one that faults is not") {
    Rig rig;
    rig.guest.rflags |= rflags::trap | rflags::resume;
    rig.run(Exit::halt, {0xf4});
    CHECK(rig.take_event() == (Event::exception | exception::debug));
    CHECK(rig.guest.debug.dr6 == bit(14));
    CHECK((rig.guest.rflags & rflags::resume) == 0);
    CHECK(!rig.read_msr(0x480));
}

TEST_CASE("exceptions have no error code in real mode") {
    Rig rig;
    rig.guest.cr0 = 0;
    rig.guest.gpr[rcx] = 0x480;
    rig.exit(Exit::read_msr, 2);
    CHECK(rig.take_event() == (Event::exception | exception::general_protection));
}

TEST_CASE("an event that cannot be delivered escalates to a double and a triple fault") {
    Rig rig;
    rig.guest.event = Event::valid | Event::interrupt | exception::page_fault;
    rig.exit(Exit::memory);
    CHECK(rig.guest.event == (Event::valid | general_protection));
    rig.exit(Exit::memory);
    CHECK(rig.guest.event == (Event::valid | fault(exception::double_fault)));
    CHECK(ending_of([&] { rig.exit(Exit::memory); }) == Ending::failed);
    CHECK(rig.logged.starts_with("triple fault at 0x1000"));
}

TEST_CASE("rare instructions do what the guest's CPUID implies") {
    Rig rig;
    rig.guest.cr4 = cr4::osxsave;
    auto xsetbv = [&](u64 value) {
        rig.guest.gpr[rax] = value;
        rig.run(Exit::instruction, {0x0f, 0x01, 0xd1});
        return rig.take_event();
    };
    CHECK(xsetbv(7) == 0);
    CHECK(xsetbv(5) == general_protection);
    CHECK(xsetbv(0xe7) == general_protection);
    CHECK(rig.guest.xcr0 == 7);

    rig.run(Exit::instruction, {0x0f, 0x09});
    CHECK(rig.guest.rip == Rig::code + 2);
    rig.run(Exit::instruction, {0x0f, 0x33});
    CHECK(rig.take_event() == general_protection);
    rig.run(Exit::instruction, {0x0f, 0x01, 0xc9});
    CHECK(rig.take_event() == invalid_opcode);
}

TEST_CASE_FIXTURE(ApicRig, "an interrupt waits for IF, for a pending event and for a shadow") {
    REQUIRE(write_msr(msr::tsc_deadline, 5000));
    CHECK(guest.deadline == start_tsc + 5000);
    SUBCASE("IF") {
        guest.rflags &= ~rflags::interrupt;
    }
    SUBCASE("event") {
        guest.event = Event::valid | invalid_opcode;
    }
    SUBCASE("shadow") {
        guest.blocking = Blocking::shadow;
    }
    u32 before = guest.event;
    exit(Exit::deadline);
    CHECK(guest.event == before);
    CHECK((guest.requests & ~Request::window_vector) == Request::interrupt_window);

    take_event();
    guest.rflags |= rflags::interrupt;
    exit(Exit::interrupt_window);
    CHECK(take_event() == timer_vector);
    CHECK(guest.requests == 0);
    CHECK(guest.blocking == 0);
    CHECK(guest.deadline == never);
}

TEST_CASE_FIXTURE(ApicRig, "an interrupt that only waits for IF needs no further exit") {
    u8& flag = ram[0x2000];
    REQUIRE(write_msr(ParavirtualEoi::msr, 0x2001));
    guest.rflags &= ~rflags::interrupt;
    write_apic(apic::self_ipi, 0x40);
    REQUIRE(guest.requests == window_with(0x40));
    REQUIRE(flag == 1);
    guest.requests = 0;  // The kernel has delivered it.

    SUBCASE("it is in service") {
        CHECK(is_in(apic::in_service, 0x40));
        CHECK(!is_in(apic::requested, 0x40));
        CHECK(guest.requests == 0);
    }
    SUBCASE("it has ended, and comes again") {
        flag = 0;
        write_apic(apic::self_ipi, 0x40);
        CHECK(guest.requests == window_with(0x40));
    }
}

TEST_CASE_FIXTURE(ApicRig, "an interrupt that was sent ahead is only a request until it arrives") {
    guest.rflags &= ~rflags::interrupt;
    write_apic(apic::self_ipi, 0x40);
    REQUIRE(guest.requests == window_with(0x40));

    SUBCASE("in the APIC's registers") {
        CHECK(is_in(apic::requested, 0x40));
        CHECK(!is_in(apic::in_service, 0x40));
        write_apic(apic::end_of_interrupt, 0);
        CHECK(guest.requests == window_with(0x40));
    }
    SUBCASE("the task priority holds it back") {
        guest.blocking = Blocking::shadow;
        write_apic(apic::task_priority, 0x40);
        CHECK(guest.requests == 0);
        CHECK(guest.blocking == 0);
        write_apic(apic::task_priority, 0);
        CHECK(guest.requests == window_with(0x40));
    }
    SUBCASE("a higher one overtakes it") {
        write_apic(apic::self_ipi, 0x50);
        CHECK(guest.requests == Request::interrupt_window);
        guest.rflags |= rflags::interrupt;
        exit(Exit::interrupt_window);
        CHECK(take_event() == 0x50);
        write_apic(apic::end_of_interrupt, 0);
        CHECK(take_event() == 0x40);
    }
    SUBCASE("it ends a halt") {
        guest.rflags |= rflags::interrupt;
        guest.blocking = Blocking::shadow;
        run(Exit::halt, {0xf4});
        CHECK(take_event() == 0x40);
        CHECK(guest.requests == 0);
        CHECK(sleeps == 0);
    }
}

TEST_CASE_FIXTURE(ApicRig, "an interrupt never comes between STI and HLT") {
    guest.rflags &= ~rflags::interrupt;
    write_apic(apic::self_ipi, 0x40);
    guest.rflags |= rflags::interrupt;
    guest.blocking = Blocking::shadow;
    run(Exit::interrupt_window, {0xf4});
    CHECK(take_event() == 0x40);
    CHECK(guest.rip == code + 1);
}

TEST_CASE_FIXTURE(ApicRig, "a halted guest sleeps once, until its timer") {
    REQUIRE(write_msr(msr::tsc_deadline, 60 * tsc_hz));
    guest.blocking = Blocking::shadow;
    run(Exit::halt, {0xf4});
    CHECK(take_event() == timer_vector);
    CHECK(now == start_tsc + 60 * tsc_hz);
    CHECK(sleeps == 1);
}

TEST_CASE_FIXTURE(ApicRig, "a guest halted with interrupts off sleeps through its timer") {
    REQUIRE(write_msr(msr::tsc_deadline, 1000));
    guest.rflags &= ~rflags::interrupt;
    CHECK_THROWS_AS(run(Exit::halt, {0xf4}), Asleep);
    CHECK(sleeps == 1);
}

TEST_CASE_FIXTURE(ApicRig, "a TSC deadline follows the guest's TSC when that is set") {
    REQUIRE(write_msr(msr::tsc_deadline, 9000));
    REQUIRE(write_msr(0x10, 8000));
    CHECK(guest.deadline == now + 1000);
    CHECK(read_msr(msr::tsc_deadline) == 9000);
    REQUIRE(write_msr(msr::tsc_deadline, ~u64{0}));
    CHECK(guest.deadline > bit(63));
}

TEST_CASE_FIXTURE(ApicRig,
                  "a new TSC deadline leaves a waiting interrupt and its EOI as they are") {
    u8& flag = ram[0x2000];
    REQUIRE(write_msr(ParavirtualEoi::msr, 0x2001));
    guest.rflags &= ~rflags::interrupt;
    write_apic(apic::self_ipi, 0x50);
    fetches = 0;
    for (u64 deadline : {5000, 9000, 0}) {
        REQUIRE(write_msr(msr::tsc_deadline, deadline));
        CHECK(guest.deadline == (deadline ? start_tsc + deadline : never));
    }
    CHECK((fetches == 0 && flag == 1 && guest.requests == window_with(0x50)));
}

TEST_CASE_FIXTURE(ApicRig, "a blocked NMI is kept until it can be delivered") {
    guest.blocking = Blocking::nmi;
    write_apic(apic::command, 4 << 8);
    CHECK(take_event() == 0);
    REQUIRE(guest.deadline != never);
    guest.blocking = 0;
    exit(Exit::deadline);
    CHECK(take_event() == (Event::nmi | exception::nmi));
    CHECK(guest.deadline == never);
}

TEST_CASE_FIXTURE(ApicRig, "a guest ends an interrupt in memory unless another waits for that") {
    u8& flag = ram[0x2000];
    REQUIRE(write_msr(ParavirtualEoi::msr, 0x2001));
    write_apic(apic::self_ipi, 0x50);
    REQUIRE(take_event() == 0x50);
    REQUIRE(flag == 1);

    SUBCASE("taken") {
        flag = 0;
        write_apic(apic::self_ipi, 0x40);
    }
    SUBCASE("withdrawn") {
        write_apic(apic::self_ipi, 0x40);
        CHECK(flag == 0);
        CHECK(take_event() == 0);
        write_apic(apic::end_of_interrupt, 0);
    }
    CHECK(take_event() == 0x40);
}

TEST_CASE("output leaves in one batch, at a deadline or when the guest halts") {
    Rig rig;
    for (char letter : {'a', 'b', 'c'})
        rig.out(com1, letter);
    CHECK(rig.console_signals == 0);
    SUBCASE("deadline") {
        rig.exit(Exit::deadline);
        CHECK(rig.guest.deadline == never);
    }
    SUBCASE("halt") {
        CHECK_THROWS_AS(rig.run(Exit::halt, {0xf4}), Asleep);
    }
    CHECK(rig.console_signals == 1);
    CHECK(rig.take_output() == "abc");
}

TEST_CASE("a slow console loses no output, not even the last before a reboot") {
    Rig rig;
    std::string sent, received;
    rig.meanwhile = [&] { received += rig.take_output(); };
    for (unsigned index = 0; index < 12'000; ++index)
        sent += char(index % 251);

    SUBCASE("OUT") {
        for (char byte : sent)
            rig.out(com1, byte);
    }
    SUBCASE("REP OUTSB") {
        std::ranges::copy(sent, &rig.ram[0x4000]);
        rig.guest.gpr[rsi] = 0x4000;
        rig.guest.gpr[rcx] = sent.size();
        rig.guest.gpr[rdx] = com1;
        while (rig.guest.gpr[rcx] != 0)
            rig.run(Exit::port, {0xf3, 0x6e}, PortAccess::of(com1, 1, PortAccess::string).detail);
    }
    CHECK(ending_of([&] { rig.out(platform::port::reset_control, 6); }) == Ending::reboot);
    CHECK(received + rig.take_output() == sent);
}

TEST_CASE("input waits for the guest, however much there is") {
    Rig rig;
    std::string typed, received;
    for (unsigned index = 0; index < 1024; ++index)
        typed += char(index % 251);
    rig.type(typed);
    rig.exit(Exit::recall);
    rig.out(com1 + 4, 0x03);
    while (rig.in(com1 + 5) & 1)
        received += char(rig.in(com1));
    CHECK(received == typed);
}

TEST_CASE("only a guest that manages has a COM2, on the second channel and IRQ 3") {
    constexpr u16 com2 = 0x2f8;
    CHECK(Rig().in(com2 + 5) == 0xff);

    Rig rig(Virtualization::vt_x, true, {.manages = true});
    for (u8 word : {0x11, 0x20, 0x04, 0x01, 0xf7})
        rig.out(word == 0x11 ? 0x20 : 0x21, word);
    rig.out(com2 + 1, 1);
    rig.out(com2, '2');
    rig.out(com1, '1');
    rig.guest.rflags |= rflags::interrupt;
    rig.meanwhile = [&] { rig.type("x", 1); };
    rig.run(Exit::halt, {0xf4});
    CHECK(rig.take_event() == 0x23);
    CHECK(rig.in(com2) == 'x');
    CHECK(rig.take_output(0) == "1");
    CHECK(rig.take_output(1) == "2");

    for (unsigned count = 0; count < ByteRing::capacity + 100; ++count)
        rig.out(com2, 0);
    rig.meanwhile = nullptr;
    CHECK(ending_of([&] { rig.out(0xcf9, 6); }) == Ending::reboot);
}

TEST_CASE("root's signal presses the power button once for each new count") {
    Rig rig;
    auto pressed = [&] {
        rig.badges |= bit(root_badge);
        rig.exit(Exit::recall);
        bool status = rig.in(0x601) & 1;
        rig.out(0x601, 1);
        return status;
    };
    for (int round = 0; round < 2; ++round) {
        CHECK(!pressed());
        ++rig.control.button_presses;
        CHECK(pressed());
    }
}

}  // namespace cairn::vmm::test
