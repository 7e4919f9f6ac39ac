// Random values for every port, MSR and device register. Only the few that would end the guest are
// changed, so that it gets to the end.
//
// All progress is in variables, and each exception or interrupt starts the loop afresh.
#include "test/hostile/guest/hostile.hpp"
#include "test/hostile/random.hpp"

namespace guest {
namespace {

struct Span {
    u32 first, count;
};

constexpr u32 paravirtual_msrs = 0x4b56'4d00;
constexpr u64 page = cairn::page_size;

cairn::test::Random random;
u64 step, random_steps, traps;

u32 within(std::initializer_list<Span> spans) {
    Span span = random.pick(spans);
    return span.first + u32(random.below(span.count));
}

/// Without the bits that reset the machine or turn it off.
u8 tame_byte(u16 port, u8 value) {
    switch (port) {
    case 0x64: return value | 0x01;
    case 0x92: return value & ~0x01;
    case 0x605: return value & ~0x20;
    case 0xcf9: return value & ~0x04;
    default: return value;
    }
}

/// INIT goes only to the other CPUs, and none of them starts in the ACPI tables.
u64 tame_interrupt(u64 value, bool is_command) {
    constexpr u64 init = 5, startup = 6, to_all_others = 3 << 18;
    if (bits(value, 10, 8) == init)
        return is_command ? value | to_all_others : value & ~bit(8);
    return bits(value, 10, 8) == startup ? value & ~bit(7) : value;
}

void write_port(u16 port) {
    u64 wild = random.next();
    u32 value = 0;
    for (unsigned byte = 0; byte < 4; ++byte)
        value |= u32{tame_byte(u16(port + byte), u8(wild >> 8 * byte))} << 8 * byte;
    switch (random.below(8)) {
    case 0: return out<u16>(port, value);
    case 1: return out<u32>(port, value);
    case 2: {
        const void* source = &value;
        asm volatile("outsb" : "+S"(source) : "d"(port), "m"(value));
        return;
    }
    default: out(port, value);
    }
}

void write_register(u64 address) {
    bool is_command = address == local_apic + apic::command;
    poke(address, u32(tame_interrupt(random.edgy(), is_command)));
}

void write_io_apic(u32 index) {
    poke(io_apic, index);
    write_register(io_apic + 0x10);
}

void write_any_msr(u32 number) {
    u64 value = tame_interrupt(random.edgy(), number == msr::x2apic + apic::command / 16);
    if (number == msr::apic_base && !random.one_in(8))
        value = local_apic | random.pick({0x100, 0x900, 0x900, 0xd00});
    if (number - paravirtual_msrs < 0x100 && value < reinterpret_cast<u64>(image_end))
        value += 2 * cairn::MiB;  // The VMM writes there.
    write_msr(number, value);
}

/// Accesses of odd sizes and alignments, which may cross the end of a device.
void touch_oddly() {
    u64 address = random.pick({io_apic, local_apic}) + random.pick<u64>({0, 0x80, page - 8}) +
                  random.below(24);
    u64 value = random.next() & 0xfafa'fafa'fafa'fafa;  // No byte means INIT.
    switch (random.below(4)) {
    case 0: asm volatile("xchg %0, (%1)" : "+r"(value) : "r"(address) : "memory"); break;
    case 1: asm volatile("lock and %w0, (%1)" : : "r"(value), "r"(address) : "memory", "cc"); break;
    case 2: asm volatile("stosb" : "+D"(address) : "a"(value) : "memory"); break;
    default: peek<u64>(address);
    }
}

void run_rare_instruction() {
    u64 value = random.edgy();
    switch (random.below(4)) {
    case 0: cpuid(u32(value), u32(random.edgy())); break;
    case 1: WRITE_REGISTER(cr8, value % 20); break;
    case 2: asm volatile("rdpmc" : : "c"(value) : "rax", "rdx"); break;
    default:  // IRET lets the next NMI in.
        asm volatile("mov %%rsp, %%rax; push $0; push %%rax; pushf; push $8; push $1f; iretq; 1:"
                     :
                     :
                     : "rax", "memory");
    }
}

void do_anything() {
    u16 port = u16(within({{0x20, 2},
                           {0xa0, 2},
                           {0x4d0, 2},
                           {0x40, 4},
                           {0x61, 4},
                           {0x70, 2},
                           {com1, 8},
                           {0x600, 12}}));
    u32 number = within({{msr::x2apic, 0x40},
                         {msr::x2apic, 0x40},
                         {msr::tsc_deadline, 1},
                         {0x10, 12},
                         {0x200, 0x100},
                         {paravirtual_msrs, 5},
                         {msr::efer, 5},
                         {u32(random.edgy()), 1}});
    u64 apic_register = local_apic + 16 * random.below(0x40);
    switch (random.below(16)) {
    case 0: in(port); break;
    case 1: in<u32>(port); break;
    case 2: peek<u32>(apic_register); break;
    case 3: read_msr(number); break;
    case 4: touch_oddly(); break;
    case 5: run_rare_instruction(); break;
    case 6: asm volatile("sti; nop; cli"); break;
    case 7: write_io_apic(u32(random.below(0x40))); break;
    case 8: write_register(local_apic + apic::command); break;
    case 9:
    case 10: write_register(apic_register); break;
    case 11:
    case 12: write_any_msr(number); break;
    default: write_port(port);
    }
}

/// Says whether there was anything left to do.
bool take_step(u64 index) {
    auto among = [&](u64 count, auto action) {
        if (index < count)
            action(u32(index));
        return std::exchange(index, index - count) < count;
    };
    auto msrs = [&](u32 first, u32 count) {
        return among(count, [&](u32 offset) { write_any_msr(first + offset); });
    };
    return among(0x10000, write_port) || among(0x100, write_io_apic) ||
           among(page / 4, [](u32 word) { write_register(io_apic + 4 * word); }) ||
           among(page / 4, [](u32 word) { write_register(local_apic + 4 * word); }) ||
           msrs(0, 0x2000) || msrs(0x4000'0000, 0x200) || msrs(paravirtual_msrs, 0x100) ||
           msrs(0xc000'0000, 0x2000) || msrs(0xc001'0000, 0x2000) ||
           among(random_steps, [](u32) { do_anything(); });
}

[[noreturn]] void carry_on() {
    ++traps;
    while (take_step(__atomic_fetch_add(&step, 1, __ATOMIC_SEQ_CST))) {
    }
    out(com1 + 3, 0x03);  // Eight bits, and no divisor latch,
    out(com1 + 4, 0x03);  // nor loopback.
    print("\nscribbled ", step, " times, with ", traps, " traps");
    power_off();
}

/// Wherever another CPU is started, it writes to the timer and the PIC for a while.
void prepare_other_cpus() {
    static constexpr u8 code[] = {
        0xb9, 0x40, 0x00,        //    mov $64, %cx
        0x0f, 0x31,              // 1: rdtsc
        0xe6, 0x40, 0xe6, 0x43,  //    out %al, $0x40; out %al, $0x43
        0xe6, 0x21,              //    out %al, $0x21
        0xe2, 0xf6,              //    loop 1b
        0xf4, 0xeb, 0xfd,        // 2: hlt; jmp 2b
    };
    auto put_byte = [](u64 at, u8 byte) { asm volatile("mov %0, (%1)" : : "r"(byte), "r"(at)); };
    for (u64 base = 0; base < 0x80 * page; base += page) {
        // The first page is also the table of vectors, where zeroes lead back to its start.
        for (u64 offset = 0; offset < 0x80; ++offset)
            put_byte(base + offset, 0);
        put_byte(base, 0xeb);  // jmp .+0x80
        put_byte(base + 1, 0x7e);
        for (u64 offset = 0x80; u8 byte : code)
            put_byte(base + offset++, byte);
    }
}

}  // namespace

void scribble(u64 seed, u64 count) {
    random = cairn::test::Random(seed);
    random_steps = count;
    prepare_other_cpus();
    trap_everything(carry_on);
    carry_on();
}

}  // namespace guest
