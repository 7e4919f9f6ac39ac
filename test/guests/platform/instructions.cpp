// Instructions and exceptions that pass through the hypervisor must look as they do on a CPU.
#include "test/guests/platform/platform.hpp"

#include <cairn/cpu_vendor.hpp>

namespace guest {
namespace {

using exception::general_protection, exception::invalid_opcode;

constexpr u32 unknown_msr = 0x1234'5678;
constexpr u64 dr6_single_step = bit(14);

Trap try_write_msr(u32 number, u64 value) {
    Registers registers{.rax = u32(value), .rcx = number, .rdx = value >> 32};
    return ATTEMPT("wrmsr", registers);
}

void test_msrs() {
    Registers registers{.rax = 7, .rcx = unknown_msr};
    check_trap("reading an unknown MSR gives #GP", ATTEMPT("rdmsr", registers), general_protection);
    check("a refused RDMSR leaves RAX alone", registers.rax, 7);
    check_trap("writing an unknown MSR gives #GP", try_write_msr(unknown_msr, 0),
               general_protection);
    check_trap("a non-canonical LSTAR gives #GP", try_write_msr(msr::lstar, bit(60)),
               general_protection);
    check_trap("a reserved type in the PAT gives #GP", try_write_msr(msr::pat, 2),
               general_protection);

    u64 efer = read_msr(msr::efer);
    check("EFER shows long mode and no SVM", efer, cairn::efer::lme | cairn::efer::lma);
    check_trap("setting EFER.SVME gives #GP", try_write_msr(msr::efer, efer | cairn::efer::svme),
               general_protection);
    check_trap("clearing EFER.LME under paging gives #GP", try_write_msr(msr::efer, 0),
               general_protection);

    registers = {.rax = ~u64{0}, .rcx = bit(40) | msr::efer, .rdx = ~u64{0}};
    ATTEMPT("rdmsr", registers);
    check("RDMSR ignores and clears the upper halves", registers.rax | registers.rdx, efer);
}

/// With a wrong length, the guest resumes within the instruction or misses the INT3.
#define CHECK_LENGTH(behaviour, code, length, ...)                                                 \
    do {                                                                                           \
        Registers given{__VA_ARGS__};                                                              \
        check_trap(behaviour, ATTEMPT(code "; int3; ud2", given), exception::breakpoint, 0,        \
                   (length) + 1);                                                                  \
    } while (false)

void test_prefixes() {
    Registers registers{.rbx = ~u64{0}};
    ATTEMPT(".byte 0x66, 0x2e, 0x48; cpuid", registers);
    check("a prefixed CPUID answers", registers.rbx, cpuid(0).ebx);
    CHECK_LENGTH("a prefixed CPUID is skipped whole", ".byte 0x66, 0x2e, 0x48; cpuid", 5);
    CHECK_LENGTH("a CPUID of 15 bytes is skipped whole", ".fill 13, 1, 0x2e; cpuid", 15);
    CHECK_LENGTH("a prefixed RDMSR is skipped whole", ".byte 0x3e, 0x40; rdmsr", 4,
                 .rcx = msr::pat);
    CHECK_LENGTH("a prefixed WRMSR is skipped whole", ".byte 0x3e, 0x40; wrmsr", 4,
                 .rcx = msr::star);
    CHECK_LENGTH("a prefixed IN is skipped whole", ".byte 0x2e, 0x67; in %%dx, %%al", 3,
                 .rdx = uart_scratch);
    CHECK_LENGTH("a prefixed WBINVD is skipped whole", ".byte 0x2e; wbinvd", 3);

    registers = {};
    check_trap("CPUID works in ring 3", ATTEMPT_IN_RING_3(2, "cpuid", registers), invalid_opcode, 0,
               2);
}

#define CHECK_STEP(name, code, length, ...)                                                        \
    do {                                                                                           \
        Registers given{__VA_ARGS__};                                                              \
        Trap step = ATTEMPT_AFTER("push $0x102; popf", code "; nop; nop", given);                  \
        check_trap("a single step stops after " name, step, exception::debug, 0, length);          \
        check("DR6 reports the step over " name, step.dr6& dr6_single_step, dr6_single_step);      \
    } while (false)

void test_single_steps() {
    u8 buffer[4];
    CHECK_STEP("NOP", "nop", 1);
    CHECK_STEP("CPUID", "cpuid", 2);
    CHECK_STEP("RDMSR", "rdmsr", 2, .rcx = msr::pat);
    CHECK_STEP("IN", "in %%dx, %%al", 1, .rdx = uart_scratch);
    CHECK_STEP("OUT", "out %%al, %%dx", 1, .rdx = uart_scratch);
    CHECK_STEP("an MMIO read", "mov (%%rsi), %%eax", 2, .rsi = io_apic);
    CHECK_STEP("a write to CR8", "mov %%rax, %%cr8", 4);

    Registers registers{.rcx = 4, .rdx = uart_scratch, .rdi = reinterpret_cast<u64>(buffer)};
    check_trap("a single step stays on an unfinished REP INS",
               ATTEMPT_AFTER("push $0x102; popf", "rep insb", registers), exception::debug);
    check("a single step does one round of REP INS", registers.rcx, 3);
}

void test_exceptions() {
    Registers registers;
    check_trap("INT3 reaches the guest", ATTEMPT("int3", registers), exception::breakpoint, 0, 1);
    check_trap("INT1 reaches the guest", ATTEMPT(".byte 0xf1", registers), exception::debug, 0, 1);

    static u64 watched[2];
    constexpr u64 first_on_write = 0x1'0001;
    registers.rdi = reinterpret_cast<u64>(watched);
    WRITE_REGISTER(dr0, registers.rdi);
    WRITE_REGISTER(dr7, first_on_write);
    Trap trap = ATTEMPT("mov %%al, (%%rdi); nop", registers);
    WRITE_REGISTER(dr7, 0);
    check_trap("a watchpoint reaches the guest", trap, exception::debug, 0, 2);
    check("DR6 reports the watchpoint", trap.dr6 & 0xf, 1);

    WRITE_REGISTER(cr0, READ_REGISTER(cr0) | cr0::am);
    check_trap("#AC reaches the guest",
               ATTEMPT_IN_RING_3(0x40002, "mov 1(%%rdi), %%eax", registers),
               exception::alignment_check);
    WRITE_REGISTER(cr0, READ_REGISTER(cr0) & ~cr0::am);

    registers = {};
    check_trap("VMXON gives #UD", ATTEMPT("vmxon (%%rdi)", registers), invalid_opcode);
    check_trap("VMRUN gives #UD", ATTEMPT("vmrun", registers), invalid_opcode);
    check_trap("VMSAVE gives #UD", ATTEMPT("vmsave", registers), invalid_opcode);
    check_trap("CLGI gives #UD", ATTEMPT("clgi", registers), invalid_opcode);
    check_trap("MONITOR gives #UD", ATTEMPT("monitor", registers), invalid_opcode);
    check_trap("HLT in ring 3 gives #GP", ATTEMPT_IN_RING_3(2, "hlt", registers),
               general_protection);
}

void test_control_registers() {
    u64 original = READ_REGISTER(cr0);
    auto reads_back = [](const char* behaviour, u64 value) {
        WRITE_REGISTER(cr0, value);
        cpuid(0);
        check(behaviour, READ_REGISTER(cr0), value);
    };
    reads_back("CR0.NE can be cleared", original & ~cr0::ne);
    reads_back("CR0.CD can be set", original | cr0::cd);
    reads_back("CR0.CD and NW can be set", original | cr0::cd | cr0::nw);
    reads_back("CR0 can be restored", original);

    check("CPUID shows neither VMX nor SVM",
          (cpuid(1).ecx & bit(5)) | (cpuid(0x8000'0001).ecx & bit(2)), 0);
    check("CR4 shows only what the guest set", READ_REGISTER(cr4), cr4::pae);

    // Under AMD-V these writes do not exit, so only the CPU would be tested; and QEMU's takes them.
    Registers registers{};
    if (cpuid(0).ebx == cairn::cpu_vendor::intel) {
        registers.rax = original | cr0::nw;
        check_trap("CR0.NW without CD gives #GP", ATTEMPT("mov %%rax, %%cr0", registers),
                   general_protection);
        registers.rax = original & ~(cr0::pe | cr0::ne);
        check_trap("CR0.PG without PE gives #GP", ATTEMPT("mov %%rax, %%cr0", registers),
                   general_protection);
        registers.rax = cr4::pae | cr4::vmxe;
        check_trap("setting CR4.VMXE gives #GP", ATTEMPT("mov %%rax, %%cr4", registers),
                   general_protection);
    }

    WRITE_REGISTER(cr8, 9);
    check("CR8 sets the task priority", apic::read(apic::task_priority), 0x90);
    apic::write(apic::task_priority, 0x35);
    check("the task priority sets CR8", READ_REGISTER(cr8), 3);
    registers.rax = 16;
    check_trap("a reserved bit in CR8 gives #GP", ATTEMPT("mov %%rax, %%cr8", registers),
               general_protection);
    WRITE_REGISTER(cr8, 0);
}

void test_xsetbv() {
    auto set = [](u64 value, u64 index = 0) {
        Registers registers{.rax = u32(value), .rcx = index, .rdx = value >> 32};
        return ATTEMPT("xsetbv", registers);
    };
    check_trap("XSETBV without CR4.OSXSAVE gives #UD", set(1), invalid_opcode);
    WRITE_REGISTER(cr4, READ_REGISTER(cr4) | cr4::osfxsr | cr4::osxsave);
    check("CPUID follows CR4.OSXSAVE", bits(cpuid(1).ecx, 27, 27), 1);
    check("XSETBV enables AVX", set(7).vector, Trap::none);
    check("CPUID follows XCR0", cpuid(0xd).ebx, 832);
    check_trap("XCR0 without x87 gives #GP", set(6), general_protection);
    check_trap("XCR0 with AVX but no SSE gives #GP", set(5), general_protection);
    check_trap("an unknown component in XCR0 gives #GP", set(bit(40) | 7), general_protection);
    check_trap("XCR1 gives #GP", set(7, 1), general_protection);

    Registers registers{.rax = 3};
    check_trap("XSETBV in ring 3 gives #GP", ATTEMPT_IN_RING_3(2, "xsetbv", registers),
               general_protection);
    ATTEMPT("xgetbv", registers);
    check("XGETBV gives the last good value", registers.rax, 7);
}

}  // namespace

void test_instructions() {
    test_msrs();
    test_prefixes();
    test_single_steps();
    test_exceptions();
    test_control_registers();
    test_xsetbv();
}

}  // namespace guest
