// Why a vCPU exits, and how events get into it.
#include "test/hypercalls/guest.hpp"

namespace cairn::test {
namespace {

constexpr u64 unmapped = 512 * MiB;  ///< In the guest's page tables, but not in its space.
constexpr u8 some_interrupt = 0x41;

TEST_WITH(Needs::vcpus, "port exits tell port, size and direction") {
    Guest guest;
    CpuState& state = guest.state;
    auto is = [&](u16 port, unsigned size, u64 flags) {
        PortAccess access{state.detail};
        return access.port() == port && access.size() == size &&
               (access.detail & (access.in | access.string)) == flags;
    };
    guest.load(GUEST_CODE("mov $0x55, %al; out %al, $0x80; in %dx, %eax; out %ax, %dx; outsb"));
    state.gpr[rdx] = 0xfff0;
    state.gpr[rsi] = state.rip;
    guest.expect(Exit::port);
    check(is(0x80, 1, 0) && state.gpr[rax] == 0x55);
    guest.expect(Exit::port, guest.skip(2));
    check(is(0xfff0, 4, PortAccess::in));
    state.gpr[rax] = 0x1234;
    guest.expect(Exit::port, guest.skip(1) | State::accumulators);
    check(is(0xfff0, 2, 0) && state.gpr[rax] == 0x1234);
    guest.expect(Exit::port, guest.skip(2));
    check(is(0xfff0, 1, PortAccess::string));
}

TEST_WITH(Needs::vcpus, "CPUID, MSR accesses, HLT and hypercalls exit before they run") {
    Guest guest;
    guest.load(GUEST_CODE("cpuid; rdmsr; wrmsr; hlt"));
    u64 start = guest.state.rip;
    guest.state.gpr[rcx] = msr::lstar;
    guest.expect(Exit::cpuid);
    guest.expect(Exit::cpuid);
    check(guest.state.rip == start && guest.state.gpr[rbx] == 0);
    guest.expect(Exit::read_msr, guest.skip(2));
    guest.expect(Exit::write_msr, guest.skip(2));
    guest.expect(Exit::halt, guest.skip(2));
    guest.skip(1);

    guest.load(is_amd() ? GUEST_CODE("vmmcall; hlt") : GUEST_CODE("vmcall; hlt"));
    guest.expect(Exit::hypercall);
    guest.expect(Exit::halt, guest.skip(3));
}

TEST_WITH(Needs::vcpus, "PAUSE exits only if that is asked for") {
    Guest guest;
    for (bool requested : {false, true, false}) {
        guest.load(GUEST_CODE("pause; hlt"));
        guest.state.requests = requested ? Request::pause : 0;
        guest.expect(requested ? Exit::pause : Exit::halt);
        guest.skip(requested ? 2 : 1);
    }
}

TEST_WITH(Needs::vcpus, "only the guest's own MSRs are written without an exit") {
    Guest guest;
    auto write = [&](u32 number, Exit wanted) {
        guest.load(GUEST_CODE("wrmsr; hlt"));
        guest.state.gpr[rcx] = number;
        guest.state.gpr[rax] = 0x1230;
        guest.expect(wanted);
    };
    const GuestMsrs& msrs = guest.state.msrs;
    const std::pair<u32, const u64*> own[] = {{msr::fs_base, &guest.state.segment[fs].base},
                                              {msr::gs_base, &guest.state.segment[gs].base},
                                              {msr::kernel_gs_base, &msrs.kernel_gs_base},
                                              {msr::sysenter_cs, &msrs.sysenter_cs},
                                              {msr::sysenter_esp, &msrs.sysenter_esp},
                                              {msr::sysenter_eip, &msrs.sysenter_eip}};
    for (auto [number, value] : own) {
        write(number, Exit::halt);
        check_equal(*value, 0x1230);
    }
    for (u32 number : {msr::apic_base, msr::efer, msr::pat, msr::star, msr::tsc_aux,
                       msr::tsc_deadline, msr::x2apic + 0x30, 0x4000'0000U, 0xc001'0117U})
        write(number, Exit::write_msr);
}

TEST_WITH(Needs::vcpus, "instructions that would touch the machine exit") {
    Guest guest;
    for (auto* code : {GUEST_CODE("invd; hlt"), GUEST_CODE("wbinvd; hlt"),
                       GUEST_CODE("mov %rax, %cr8; hlt"), GUEST_CODE("mov %cr8, %rax; hlt")}) {
        guest.load(code);
        guest.expect(Exit::instruction);
        check_equal(guest.state.rip, address_of(code));
    }
}

TEST_WITH(Needs::vcpus, "a guest cannot use the virtualization instructions") {
    Guest guest;
    guest.set_gate(exception::invalid_opcode, GUEST_CODE("hlt"));
    for (auto* code : {GUEST_CODE("vmrun; cpuid"), GUEST_CODE("vmsave; cpuid"),
                       GUEST_CODE("vmload; cpuid"), GUEST_CODE("clgi; cpuid"),
                       GUEST_CODE("vmxoff; cpuid"), GUEST_CODE("vmptrst (%rsp); cpuid")}) {
        guest.load(code);
        guest.resume();
        Exit exit = guest.next_exit();
        check(exit == Exit::instruction || exit == Exit::halt);
    }
}

TEST_WITH(Needs::vcpus, "memory exits tell address and access") {
    constexpr u64 kinds = MemoryAccess::write | MemoryAccess::fetch | MemoryAccess::page_walk;
    Guest guest;
    auto access = [&](void (*code)(), u64 address, u64 kind) {
        guest.load(code);
        guest.state.gpr[rbx] = address;
        guest.expect(Exit::memory);
        check_equal(guest.state.address, address);
        check_equal(guest.state.detail & kinds, kind);
    };
    access(GUEST_CODE("mov (%rbx), %al"), unmapped + 5, 0);
    access(GUEST_CODE("mov %al, (%rbx)"), unmapped + 6, MemoryAccess::write);
    access(GUEST_CODE("jmp *%rbx"), unmapped, MemoryAccess::fetch);
    access(GUEST_CODE("mov %al, (%rbx)"), image_pages().base * page_size, MemoryAccess::write);
    access(GUEST_CODE("jmp *%rbx"), align_down(address_of(&setting), page_size),
           MemoryAccess::fetch);

    guest.load(GUEST_CODE("hlt"));
    guest.state.cr3 = unmapped;
    guest.expect(Exit::memory);
    check(guest.state.address == unmapped && (guest.state.detail & MemoryAccess::page_walk));
}

TEST_WITH(Needs::vcpus,
          "guest memory comes in small and large pages, and revocation takes it back") {
    Guest guest;
    u64 view = fresh_page();
    fresh_page();
    need(self.receive({Space::physical, setting.spare_frame, ImageCopy::spare_pages}, Space::memory,
                      view, read_write));
    guest.load(GUEST_CODE("1: mov (%rbx), %rax; hlt; jmp 1b"));
    guest.state.gpr[rbx] = unmapped;
    guest.expect(Exit::memory);

    for (auto [offset, count] : {std::pair<u64, u64>{0, 512}, {7, 1}, {512, 512}, {9, 1}}) {
        *reinterpret_cast<volatile u64*>((view + offset) * page_size) = offset + 1;
        Transfer transfer{Space::memory, Space::guest, read_write};
        check_equal(expect(ok, Hypercall::delegate,
                           {self, transfer, view + offset, unmapped / page_size, count})
                        .first,
                    count);
        guest.expect(Exit::halt);
        check_equal(guest.state.gpr[rax], offset + 1);
        need(revoke({Space::memory, view + offset}));
        guest.expect(Exit::memory, guest.skip(1));
    }
}

TEST_WITH(Needs::vcpus | Needs::second_cpu,
          "a guest that runs on another CPU loses revoked memory") {
    Guest guest({.cpu = 1});
    volatile u64* page = make_page();
    need(self.receive({Space::memory, page_of(page)}, Space::guest, unmapped / page_size,
                      read_write));
    guest.load(GUEST_CODE("1: incq (%rbx); jmp 1b"));
    guest.state.gpr[rbx] = unmapped;
    guest.resume();
    await([&] { return *page != 0; });
    need(revoke({Space::memory, page_of(page)}));
    u64 last = *page;
    check_equal(guest.next_exit(), Exit::memory);
    check_equal(*page, last);
}

TEST_WITH(Needs::vcpus, "#DB exits only on request") {
    constexpr u64 single_step = bit(14);
    Guest guest;
    guest.set_gate(exception::debug, GUEST_CODE("hlt"));
    for (bool requested : {false, true}) {
        guest.load(GUEST_CODE("nop; ud2"));
        guest.state.rflags |= rflags::trap;
        guest.state.requests = requested ? Request::debug : 0;
        guest.expect(requested ? Exit::debug : Exit::halt);
        check(guest.state.debug.dr6 & single_step);
    }
}

TEST_WITH(Needs::vcpus, "a single step that begins in a shadow runs one instruction") {
    Guest guest;
    guest.load(GUEST_CODE("sti; incb (%rbx); ud2"));
    guest.state.gpr[rbx] = unmapped;
    guest.expect(Exit::memory);
    check(guest.state.blocking & Blocking::shadow);

    u64 start = guest.state.rip;
    need(self.receive({Space::physical, fresh_frame()}, Space::guest, unmapped / page_size,
                      read_write));
    guest.state.rflags |= rflags::trap;
    guest.state.requests = Request::debug;
    guest.expect(Exit::debug, State::flags | State::events);
    check_equal(guest.state.rip, start + 2);
}

// QEMU's AMD-V takes INT3 for INT 3, which this intercept does not cover.
TEST_WITH(Needs::vt_x, "INT3 exits only on request") {
    Guest guest;
    guest.set_gate(exception::breakpoint, GUEST_CODE("cpuid"));
    for (bool requested : {false, true}) {
        guest.load(GUEST_CODE("int3"));
        u64 start = guest.state.rip;
        guest.state.requests = requested ? Request::breakpoint : 0;
        guest.expect(requested ? Exit::breakpoint : Exit::cpuid);
        check_equal(guest.state.rip == start, requested);
    }
}

TEST_WITH(Needs::vcpus, "a triple fault exits, and the vCPU can start afresh") {
    Guest guest;
    auto* code = GUEST_CODE("ud2");
    guest.load(code);
    guest.expect(Exit::triple_fault);
    check_equal(guest.state.rip, address_of(code));
    if (is_amd())  // The CPU may leave anything in the VMCB, so none of it is passed on.
        check_equal(guest.state.cr3 | guest.state.gpr[rsp] | guest.state.gdtr.base, 0);
    guest.load(GUEST_CODE("hlt"));
    guest.expect(Exit::halt);
}

// QEMU's AMD-V lacks this intercept.
TEST_WITH(Needs::vt_x, "a task switch exits") {
    static constexpr u64 with_task_state[] = {0, 0x0000'8900'0000'0067};
    Guest guest;
    guest.load(GUEST_CODE(".byte 0xea; .long 0; .word 8"));  // A 32-bit far jump.
    guest.leave_long_mode();
    guest.state.gdtr = {0, 0, sizeof(with_task_state) - 1, address_of(with_task_state)};
    guest.expect(Exit::task_switch);
}

TEST_WITH(Needs::vcpus, "injected events arrive once, with their error codes") {
    Guest guest;
    CpuState& state = guest.state;
    auto* count = GUEST_CODE("inc %rbx; iretq");
    guest.set_gate(some_interrupt, count);
    guest.set_gate(exception::nmi, count);
    guest.set_gate(exception::breakpoint, count);
    guest.set_gate(exception::general_protection, GUEST_CODE("pop %rcx; inc %rbx; iretq"));
    for (u32 event : {Event::interrupt | some_interrupt, Event::nmi | exception::nmi,
                      Event::exception | exception::breakpoint,
                      Event::exception | Event::has_error_code | exception::general_protection}) {
        guest.load(GUEST_CODE("hlt; hlt"));
        state.rflags |= rflags::interrupt;
        state.event = Event::valid | event;
        state.error_code = 0x58;
        guest.expect(Exit::halt);
        guest.expect(Exit::halt, guest.skip(1));
        check_equal(state.gpr[rbx], 1);
        check_equal(state.gpr[rcx], event & Event::has_error_code ? 0x58 : 0);
        check_equal(state.event & Event::valid, 0);
        check_equal(state.blocking, 0);
    }
}

TEST_WITH(Needs::vcpus, "NMIs are blocked from one's arrival until IRET") {
    Guest guest;
    guest.set_gate(exception::nmi, GUEST_CODE("cpuid; iretq"));
    guest.load(GUEST_CODE("nop; hlt"));
    guest.state.event = Event::valid | Event::nmi | exception::nmi;
    guest.expect(Exit::cpuid);
    check_equal(guest.state.blocking, Blocking::nmi);
    guest.expect(Exit::halt, guest.skip(2));
    check_equal(guest.state.blocking, 0);
}

TEST_WITH(Needs::vcpus, "an event whose delivery exits stays pending") {
    Guest guest;
    Range frame{Space::physical, fresh_frame()};
    for (u32 event :
         {Event::interrupt | some_interrupt, Event::exception | exception::invalid_opcode,
          Event::exception | exception::breakpoint, Event::exception | exception::overflow}) {
        guest.set_gate(u8(event), GUEST_CODE("inc %rbx; iretq"));
        guest.load(GUEST_CODE("hlt"));
        guest.state.gpr[rsp] = unmapped + page_size;
        guest.state.rflags |= rflags::interrupt;
        guest.state.event = Event::valid | event;
        guest.expect(Exit::memory);
        check_equal(guest.state.event, Event::valid | event);
        need(self.receive(frame, Space::guest, unmapped / page_size, read_write));
        guest.expect(Exit::halt);
        check_equal(guest.state.gpr[rbx], 1);
        need(revoke(frame));
    }
}

TEST_WITH(Needs::vcpus, "an INT3 whose delivery exits runs again, and so arrives once") {
    Guest guest;
    guest.set_gate(exception::breakpoint, GUEST_CODE("inc %rbx; iretq"));
    guest.load(GUEST_CODE("int3; hlt"));
    guest.state.gpr[rsp] = unmapped + page_size;
    guest.expect(Exit::memory);
    check_equal(guest.state.event & Event::valid, 0);
    Range frame{Space::physical, fresh_frame()};
    need(self.receive(frame, Space::guest, unmapped / page_size, read_write));
    guest.expect(Exit::halt);
    check_equal(guest.state.gpr[rbx], 1);
    need(revoke(frame));
}

TEST_WITH(Needs::vcpus, "the interrupt window opens after STI and its shadow") {
    Guest guest;
    guest.load(GUEST_CODE("cpuid; sti; inc %rbx; 1: jmp 1b"));
    guest.state.requests = Request::interrupt_window;
    guest.expect(Exit::cpuid);
    check_equal(guest.state.requests, Request::interrupt_window);
    guest.expect(Exit::interrupt_window, guest.skip(2));
    check(guest.state.gpr[rbx] == 1 && (guest.state.rflags & rflags::interrupt));
    check(guest.state.requests == 0 && guest.state.blocking == 0 &&
          !(guest.state.event & Event::valid));

    guest.load(GUEST_CODE("sti; hlt"));
    guest.expect(Exit::halt);
    check_equal(guest.state.blocking, Blocking::shadow);
    guest.state.requests = Request::interrupt_window;
    guest.state.blocking = 0;
    guest.expect(Exit::interrupt_window, guest.skip(1) | State::events);
}

constexpr u32 window_with_interrupt =
    Request::interrupt_window | u32{some_interrupt} << Request::window_vector_shift;

/// Unless the host's own interrupt meets the shadow of STI, which leaves the delivery to the VMM.
void expect_after_window(Guest& guest, Exit wanted, State changed) {
    guest.resume(changed);
    Exit found = guest.next_exit();
    if (found != Exit::interrupt_window || !is_amd())
        return check_equal(found, wanted);
    check_equal(guest.state.requests, window_with_interrupt & Request::window_vector);
    guest.state.requests = 0;
    guest.state.event = Event::valid | some_interrupt;
    guest.expect(wanted, State::events);
}

TEST_WITH(Needs::vcpus, "the window's interrupt waits for STI, and arrives once") {
    Guest guest;
    guest.set_gate(some_interrupt, GUEST_CODE("inc %rbx; iretq"));
    guest.load(GUEST_CODE("cpuid; sti; nop; nop; hlt; hlt"));
    guest.state.requests = window_with_interrupt;
    guest.expect(Exit::cpuid);
    check(guest.state.gpr[rbx] == 0 && !(guest.state.event & Event::valid));
    check_equal(guest.state.requests, window_with_interrupt);
    expect_after_window(guest, Exit::halt, guest.skip(2));
    check_equal(guest.state.requests, 0);
    guest.expect(Exit::halt, guest.skip(1));
    check(guest.state.gpr[rbx] == 1 && !(guest.state.event & Event::valid));

    guest.load(GUEST_CODE("cpuid; sti; nop; nop; hlt"));
    guest.state.requests = window_with_interrupt;
    guest.expect(Exit::cpuid);
    guest.state.requests = 0;
    guest.expect(Exit::halt, guest.skip(2) | State::events);
    check_equal(guest.state.gpr[rbx], 0);
}

TEST_WITH(Needs::vcpus, "the window's interrupt stays pending if its delivery exits") {
    Guest guest;
    guest.set_gate(some_interrupt, GUEST_CODE("inc %rbx; iretq"));
    guest.load(GUEST_CODE("sti; nop; nop; hlt"));
    guest.state.gpr[rsp] = unmapped + page_size;
    guest.state.requests = window_with_interrupt;
    expect_after_window(guest, Exit::memory, State::none);
    check_equal(guest.state.event, Event::valid | some_interrupt);
    check_equal(guest.state.requests, 0);
    Range frame{Space::physical, fresh_frame()};
    need(self.receive(frame, Space::guest, unmapped / page_size, read_write));
    guest.expect(Exit::halt);
    check_equal(guest.state.gpr[rbx], 1);
    need(revoke(frame));
}

TEST_WITH(Needs::vcpus, "a deadline ends a guest's run, once and never early") {
    Guest guest;
    for (u64 deadline : {read_tsc() + milliseconds(20), u64{1}}) {
        guest.load(GUEST_CODE("1: jmp 1b"));
        guest.state.deadline = deadline;
        guest.expect(Exit::deadline);
        check(read_tsc() >= deadline && guest.state.deadline == never);
    }
    guest.resume();
    sleep_until(read_tsc() + milliseconds(3));
    need(guest.vcpu.recall());
    check_equal(guest.next_exit(), Exit::recall);
}

std::atomic<bool> is_spinning;

void spin_until_recalled(Guest& guest, const auto& recall) {
    is_spinning = false;
    guest.load([] {
        while (true)
            is_spinning = true;
    });
    guest.resume();
    await([] { return is_spinning.load(); });
    recall();
    check_equal(guest.next_exit(), Exit::recall);
}

void check_recalls(u16 cpu) {
    Semaphore wakeup = make_semaphore();
    Guest guest({.cpu = cpu, .wakeup = wakeup});
    spin_until_recalled(guest, [&] { expect(ok, Hypercall::recall, {guest.vcpu}); });
    spin_until_recalled(guest, [&] { need(wakeup.up()); });
    need(wakeup.down(0));

    // A recall during an exit takes effect before the guest's next instruction.
    need(guest.vcpu.recall());
    guest.load(GUEST_CODE("hlt"));
    guest.expect(Exit::recall);
    guest.expect(Exit::halt);

    spin_until_recalled(guest, [&] { need(guest.vcpu.recall()); });
    guest.resume();
    sleep_until(read_tsc() + milliseconds(2));
    need(release(guest.vcpu.range()));
    is_spinning = false;
    need(wakeup.up());
    sleep_until(read_tsc() + milliseconds(5));
    check(!is_spinning);
}

TEST_WITH(Needs::vcpus, "a vCPU with interrupts off can be recalled, woken and destroyed") {
    check_recalls(0);
    expect(Error::bad_capability, Hypercall::recall, {Handler()});
}

TEST_WITH(Needs::vcpus | Needs::second_cpu,
          "a vCPU on another CPU can be recalled, woken and destroyed") {
    check_recalls(1);
}

TEST_WITH(Needs::vcpus, "a guest cannot hold the CPU with endless #DB") {
    Guest guest;
    auto* step_again = GUEST_CODE("add $40, %rsp; pushf; orq $0x100, (%rsp); popf; nop");
    guest.set_gate(exception::debug, step_again);
    guest.load(step_again);
    guest.state.gpr[rsp] -= 128;
    guest.state.deadline = read_tsc() + milliseconds(10);
    guest.expect(Exit::deadline);
}

}  // namespace
}  // namespace cairn::test
