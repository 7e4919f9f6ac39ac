// A vCPU's state: it goes in and comes out, stays the guest's own, and harms nothing when wrong.
#include "test/hypercalls/guest.hpp"

namespace cairn::test {
namespace {

// Offsets in the XSAVE area (SDM 1, 13.4).
constexpr u64 mxcsr_offset = 24, xmm7_offset = 160 + 7 * 16, in_use_offset = 512,
              compaction_offset = 520;

u64& fpu_word(CpuState& state, u64 offset) {
    return *reinterpret_cast<u64*>(&state.fpu[offset]);
}

/// Gives every field that a guest can hold a value that depends on `salt`.
void fill(CpuState& state, u64 salt) {
    u64 next = salt << 16;
    auto value = [&] { return next += 0x10; };
    for (u64& each : state.gpr)
        each = value() | bit(63);
    state.rflags |= rflags::direction | (salt & rflags::carry);
    state.deadline = never - value();
    state.cr0 |= cr0::am;
    state.cr4 |= cr4::pge;
    state.efer |= efer::sce | efer::nxe;
    for (SegmentRegister each : {es, ds, fs, gs})
        state.segment[each] = {u16(value()), 0x493, u32(value() & 0xffff), value()};
    state.segment[gs].base |= 0xffff'8000'0000'0000;
    state.ldtr = {0x28, 0x82, 0xff, value()};
    state.tr = {0x38, 0x8b, 0x77, value()};
    state.gdtr = {0, 0, 0x1ff, value()};
    state.idtr = {0, 0, 0x2ff, value()};
    state.cr2 = value();
    state.msrs = {value(),
                  value(),
                  value(),
                  value(),
                  value(),
                  u16(value()),
                  value(),
                  value(),
                  0x0001'0405'0607'0006,
                  setting.boot.vcpu.flags & VcpuFeatures::rdtscp ? value() : 0};
    state.debug = {{value(), value(), value(), value()}, 0xffff'0ff0 | salt, 0x400 | salt << 16};
    state.tsc_offset = value();
    state.xcr0 = setting.boot.vcpu.xcr0 & 3;
    fpu_word(state, xmm7_offset) = value();
    fpu_word(state, in_use_offset) |= 2;
}

/// Compares all but the FPU word for word, from the general registers on.
void check_same(CpuState& found, CpuState& wanted) {
    wanted.length = found.length;
    for (u64 offset = offsetof(CpuState, gpr); offset < offsetof(CpuState, fpu); offset += 8) {
        auto word = [&](CpuState& state) { return reinterpret_cast<u64*>(&state)[offset / 8]; };
        if (word(found) != word(wanted))
            log("at offset {} the state has {:#x}, not {:#x}", offset, word(found), word(wanted));
    }
    check_equal(fpu_word(found, xmm7_offset), fpu_word(wanted, xmm7_offset));
}

TEST_WITH(Needs::vcpus,
          "each of two vCPUs keeps all of its state while the other and a thread run") {
    Guest guests[2];
    CpuState* wanted[2];
    Agent thread(make_domain(), Placement::uses_fpu);
    for (u64 index : {0, 1}) {
        guests[index].load(GUEST_CODE("hlt"));
        fill(guests[index].state, index + 1);
        wanted[index] = keep(guests[index].state);
        guests[index].expect(Exit::halt, State::fpu);
    }
    for (u64 index : {0, 1, 1, 0}) {
        thread.run([] {
            u64 found = 0;
            asm volatile("movq %%xmm7, %0; pcmpeqb %%xmm7, %%xmm7" : "=r"(found));
            check(found == 0 || found == ~u64{0});
        });
        check_equal(thread.read(0x1000), exception::page_fault);  // This changes CR2.
        guests[index].state = {};
        guests[index].expect(Exit::halt);
        check_same(guests[index].state, *wanted[index]);
    }
}

TEST_WITH(Needs::vcpus,
          "the guest sees the state that was written, and the handler what the guest wrote") {
    Guest guest;
    CpuState& state = guest.state;
    guest.load(
        GUEST_CODE(".irp name, cr2, dr1; mov %\\name, %rbx; inc %rbx; mov %rbx, %\\name; .endr;"
                   "movq %xmm7, %rbx; inc %rbx; movq %rbx, %xmm7;"
                   "swapgs; rdtsc; syscall; ud2"));
    fill(state, 1);
    state.msrs.lstar = address_of(GUEST_CODE("hlt"));
    state.msrs.star = u64{0x50} << 32;
    state.msrs.sfmask = rflags::direction;
    state.tsc_offset = bit(60);
    CpuState& before = *keep(state);
    u64 earliest = read_tsc();
    guest.expect(Exit::halt, State::fpu);

    u64 seen = (state.gpr[rdx] << 32 | state.gpr[rax]) - bit(60);
    check(seen >= earliest && seen <= read_tsc());
    check_equal(state.cr2, before.cr2 + 1);
    check_equal(state.debug.address[1], before.debug.address[1] + 1);
    check_equal(fpu_word(state, xmm7_offset), fpu_word(before, xmm7_offset) + 1);
    check_equal(state.segment[gs].base, before.msrs.kernel_gs_base);
    check_equal(state.msrs.kernel_gs_base, before.segment[gs].base);
    check(state.rip == before.msrs.lstar && state.segment[cs].selector == 0x50);
    check_equal(state.rflags & rflags::direction, 0);
}

TEST_WITH(Needs::vcpus, "what a guest leaves in its registers reaches no other, and comes back") {
    // Counts in DR2 and XMM7. The handler never asks for them, so they stay in the CPU.
    auto* count = GUEST_CODE("1: mov %dr2, %rax; movq %xmm7, %rbx;"
                             "lea 1(%rax), %rcx; mov %rcx, %dr2; movq %rcx, %xmm7; hlt; jmp 1b");
    GuestOptions options{.descriptor = State::accumulators | State::instruction};
    Guest first(options), second(options);
    Guest* guests[] = {&first, &second};
    Agent stranger(make_domain());
    u64 rounds[2] = {};
    first.load(count);
    second.load(count);
    for (u64 index : {0, 0, 1, 0, 1, 1, 1, 0}) {
        Guest& guest = *guests[index];
        guest.expect(Exit::halt, rounds[index] ? guest.skip(1) : State::none);
        check_equal(guest.state.gpr[rax], rounds[index]);
        check_equal(guest.state.gpr[rbx], rounds[index]++);
        if (rounds[index] % 2 == 0)
            stranger.run([] {});
    }
    need(release(first.vcpu.range()));  // Its registers were the last to be loaded.
    second.expect(Exit::halt, second.skip(1));
    check_equal(second.state.gpr[rax], rounds[1]);
}

TEST_WITH(Needs::vcpus, "an exit moves only what its descriptor names, and a reply what it names") {
    Guest guest({.descriptor = State::accumulators | State::instruction});
    CpuState& state = guest.state;
    guest.load(GUEST_CODE("mov $1, %eax; mov $2, %esi; hlt; mov %rsi, %rbx; hlt"));
    guest.expect(Exit::halt);
    check(state.gpr[rax] == 1 && state.gpr[rsi] == 0);
    state.gpr[rax] = state.gpr[rsi] = state.cr0 = 0;
    guest.expect(Exit::halt, guest.skip(1));
    check(state.gpr[rax] == 1 && state.gpr[rbx] == 2);
}

TEST_WITH(Needs::vcpus, "a guest runs in real mode, and turns protection on by itself") {
    Guest guest;
    CpuState& state = guest.state;
    guest.load(GUEST_CODE(".code16; mov $0x123, %ax; mov %ax, %ds; hlt;"
                          "mov %cr0, %eax; or $1, %al; mov %eax, %cr0; hlt; .code64"));
    guest.leave_long_mode();
    state.cr0 &= ~cr0::pe;
    std::ranges::fill(state.segment, Segment{0, 0x93, 0xffff, 0});
    state.segment[cs] = {0, 0x9b, 0xffff, std::exchange(state.rip, 0)};
    guest.expect(Exit::halt);
    check_equal(state.segment[ds].base, 0x1230);
    guest.expect(Exit::halt, guest.skip(1));
    check(state.cr0 & cr0::pe);
}

TEST_WITH(Needs::vcpus, "a guest runs with PAE paging") {
    alignas(32) static u64 pointers[4];
    Guest guest;
    CpuState& state = guest.state;
    guest.load(GUEST_CODE("hlt"));
    u64 directory = state.cr3 + 2 * page_size;
    guest.leave_long_mode();
    state.cr0 |= cr0::pg;
    state.cr3 = address_of(pointers);
    state.pdpte[0] = pointers[0] = directory | 1;
    guest.expect(Exit::halt);
    check_equal(state.pdpte[0], is_amd() ? 0 : directory | 1);
}

TEST_WITH(Needs::vcpus, "writing the paging state flushes the guest's TLB") {
    constexpr u64 window = 512 * MiB;
    Guest guest;
    guest.load(GUEST_CODE("1: mov (%rbx), %al; hlt; jmp 1b"));
    u64& entry = reinterpret_cast<u64*>(guest.state.cr3 + 2 * page_size)[window / large_page_size];
    u64 original = entry;
    entry += image_pages().base * page_size - window;
    guest.state.gpr[rbx] = window;
    guest.expect(Exit::halt);
    entry = original;
    guest.expect(Exit::memory, guest.skip(1) | State::paging);
}

/// Enters ring 3 with alignment checks on.
void enter_user_mode(CpuState& state) {
    state.segment[cs] = {0x1b, 0xafb, ~0U, 0};
    state.segment[ss] = {0x23, 0xcf3, ~0U, 0};
    state.cr0 |= cr0::am;
    state.rflags |= rflags::alignment_check;
}

TEST_WITH(Needs::vcpus, "the privilege level follows the guest") {
    Guest guest;
    guest.load(GUEST_CODE("cpuid; syscall"));
    enter_user_mode(guest.state);
    guest.state.efer |= efer::sce;
    guest.state.msrs.star = u64{8} << 32;
    guest.state.msrs.lstar = address_of(GUEST_CODE("hlt"));
    guest.expect(Exit::cpuid);
    check_equal(guest.state.privilege, 3);
    guest.expect(Exit::halt, guest.skip(2));
    check_equal(guest.state.privilege, 0);
}

// QEMU does not check alignment.
TEST_WITH(Needs::vt_x, "a guest gets its #AC, but cannot hold the CPU with endless ones") {
    Guest guest;
    auto* misalign = GUEST_CODE("inc %rbx; add $48, %rsp; mov 1(%rsp), %eax; ud2");
    guest.set_gate(exception::alignment_check, misalign, Guest::user_code);
    guest.load(misalign);
    enter_user_mode(guest.state);
    guest.state.gpr[rsp] -= 128;
    for (u64 rounds = 0; rounds < 10; rounds = guest.state.gpr[rbx]) {
        guest.state.deadline = read_tsc() + milliseconds(5);
        guest.expect(Exit::deadline, State::deadline);
    }
}

using Damage = void (*)(CpuState&);

/// After each damage the vCPU must run again, and the machine must be as it was.
void try_damages(std::initializer_list<Damage> damages, bool must_be_refused) {
    Guest guest;
    Agent thread(make_domain(), Placement::uses_fpu);
    CpuState& sound = *keep(guest.state);
    for (const Damage& damage : damages) {
        guest.load(GUEST_CODE("hlt"));
        damage(guest.state);
        guest.resume(State::fpu);
        if (Exit exit = guest.next_exit(); must_be_refused && exit != Exit::invalid_state)
            log("damage {} led to exit {}", &damage - damages.begin(), exit);

        thread.run([] { asm volatile("xorps %xmm7, %xmm7"); });
        guest.state = sound;
        guest.load(GUEST_CODE("cpuid"));
        guest.expect(Exit::cpuid, State::fpu);
    }
}

constexpr u64 not_canonical = bit(62);

TEST_WITH(Needs::vcpus, "state that would fault in the kernel or fail the entry is refused") {
    try_damages({
                    [](CpuState& state) { state.xcr0 = 0; },
                    [](CpuState& state) { state.xcr0 = 0b101; },
                    [](CpuState& state) { state.xcr0 = 1 | bit(40); },
                    [](CpuState& state) { fpu_word(state, mxcsr_offset) |= bit(31); },
                    [](CpuState& state) { fpu_word(state, in_use_offset) |= bit(40); },
                    [](CpuState& state) { fpu_word(state, compaction_offset) = 3; },
                    [](CpuState& state) { fpu_word(state, compaction_offset + 8) = 1; },
                    [](CpuState& state) { state.msrs.lstar = not_canonical; },
                    [](CpuState& state) { state.msrs.kernel_gs_base = not_canonical; },
                    [](CpuState& state) { state.msrs.pat = 2; },
                    [](CpuState& state) { state.cr0 |= bit(40); },
                    [](CpuState& state) { state.cr4 |= bit(40); },
                    [](CpuState& state) { state.cr4 &= ~cr4::pae; },
                    [](CpuState& state) { state.efer |= bit(40); },
                },
                true);
}

TEST_WITH(Needs::vcpus, "state that some CPUs take and others refuse harms nothing") {
    try_damages({
                    [](CpuState& state) { state.msrs.cstar = not_canonical; },
                    [](CpuState& state) { state.msrs.sfmask = state.msrs.tsc_aux = ~u64{0}; },
                    [](CpuState& state) {
                        state.msrs.sysenter_esp = state.msrs.sysenter_eip = not_canonical;
                    },
                    [](CpuState& state) {
                        state.segment[fs].base = state.segment[gs].base = not_canonical;
                    },
                    [](CpuState& state) { state.segment[cs].attributes = 0xffff; },
                    [](CpuState& state) { state.tr = {}; },
                    [](CpuState& state) { state.rip = not_canonical; },
                    [](CpuState& state) { state.rflags = ~u64{0}; },
                    [](CpuState& state) { state.cr0 &= ~cr0::pe; },
                    [](CpuState& state) { state.cr0 &= ~(cr0::pe | cr0::pg); },
                    [](CpuState& state) { state.cr0 |= cr0::cd | cr0::nw; },
                    [](CpuState& state) { state.cr3 |= bit(62); },
                    [](CpuState& state) { state.cr4 |= cr4::vmxe | cr4::smxe; },
                    [](CpuState& state) { state.debug.dr6 = state.debug.dr7 = ~u64{0}; },
                    [](CpuState& state) { state.event = ~0U; },
                    [](CpuState& state) { state.event = Event::valid | Event::exception | 0xff; },
                    [](CpuState& state) { state.blocking = ~0U; },
                    [](CpuState& state) { state.requests = ~0U; },
                },
                false);
}

TEST_WITH(Needs::vcpus, "whatever address a guest gives its own MSRs can be written back") {
    Guest guest;
    guest.set_gate(exception::general_protection, GUEST_CODE("hlt"));
    for (u32 number :
         {msr::fs_base, msr::gs_base, msr::kernel_gs_base, msr::sysenter_esp, msr::sysenter_eip}) {
        guest.load(GUEST_CODE("wrmsr; hlt"));
        guest.state.gpr[rcx] = number;
        guest.state.gpr[rdx] = bit(52 - 32);
        guest.expect(Exit::halt);
        guest.expect(Exit::halt, State::all);
    }
}

TEST_WITH(Needs::vcpus, "a guest's breakpoints do not fire outside it") {
    static u64 watched;
    Guest guest;
    guest.load(GUEST_CODE("hlt"));
    guest.state.debug.address[0] = address_of(&watched);
    guest.state.debug.dr7 |= 0x3'0003;  // Reads and writes of that byte.
    guest.expect(Exit::halt);
    check_equal(Agent(self).write(address_of(&watched)), Agent::no_exception);
}

}  // namespace
}  // namespace cairn::test
