// Starts every CPU that the MADT lists, and has them interrupt each other and share the devices.
// An interrupt that is lost leaves its test waiting for ever.
#include "test/guests/platform/platform.hpp"

#include <cairn/cpu_vendor.hpp>

namespace guest {

extern "C" char trampoline[], trampoline_cr3[], trampoline_end[];

namespace {

constexpr unsigned max_cpus = 64;
constexpr u32 vector = 0x40, nmi = 0x400, init = 0x4500, startup = 0x600, logical = 0x800,
              to_all = 2 << 18, to_others = 3 << 18;

using Job = void (*)(unsigned cpu);

struct Cpu {
    ClockRecord clock;
    volatile u64 started_in;
    volatile Job job;
    volatile u32 interrupts;
} cpus[max_cpus];

unsigned cpu_count;
bool in_x2apic_mode;
TablePointer idt;
u64 faults, latest_time, latest_ticks, kicked;

void count_fault(bool faulty) {
    __atomic_add_fetch(&faults, faulty, __ATOMIC_SEQ_CST);
}

void check_no_faults(const char* behaviour) {
    check(behaviour, std::exchange(faults, 0), 0);
}

void spin_until(auto condition) {
    while (!condition())
        asm volatile("pause" : : : "memory");
}

void enable_interrupts() {
    asm volatile("sti" : : : "memory");
}

void disable_interrupts() {
    asm volatile("cli" : : : "memory");
}

unsigned own_number() {
    return cpuid(0xb).edx;
}

void send(u32 destination, u32 command) {
    if (in_x2apic_mode)
        return write_msr(msr::x2apic + apic::command / 16, u64{destination} << 32 | command);
    apic::write(apic::destination, destination << 24);
    apic::write(apic::command, command);
}

void start_cpu(unsigned cpu, u32 page) {
    for (uintptr_t offset = 0; trampoline + offset < trampoline_end; offset += 4)
        poke(page + offset, peek<u32>(reinterpret_cast<uintptr_t>(trampoline) + offset));
    poke(page + (trampoline_cr3 - trampoline), u32(READ_REGISTER(cr3)));
    send(cpu, init);
    send(cpu, startup | page >> 12);
    send(cpu, startup | page >> 12);
    spin_until([&] { return cpus[cpu].started_in == page; });
}

u64 hypercall(u64 number, u64 first, u64 second, u64 third = 0, u64 fourth = 0) {
    using cairn::cpu_vendor::amd;
    if (cpuid(0).ebx == amd)  // NOLINT(bugprone-branch-clone): it cannot tell asm apart.
        asm volatile("vmmcall"
                     : "+a"(number)
                     : "b"(first), "c"(second), "d"(third), "S"(fourth)
                     : "memory");
    else
        asm volatile("vmcall"
                     : "+a"(number)
                     : "b"(first), "c"(second), "d"(third), "S"(fourth)
                     : "memory");
    return number;
}

/// KVM's hypercall that ends a CPU's halt, or else its next one.
void kick(u64 cpu) {
    count_fault(hypercall(5, 0, cpu) != 0);
}

void halt_until(auto condition) {
    while (!condition())
        asm volatile("hlt" : : : "memory");
}

/// Jobs start and end with interrupts on.
void assign(unsigned cpu, Job job) {
    cpus[cpu].job = job;
    kick(cpu);
}

void on_all(Job job) {
    for (unsigned cpu = 1; cpu < cpu_count; ++cpu)
        assign(cpu, job);
    job(0);
    for (unsigned cpu = 1; cpu < cpu_count; ++cpu)
        spin_until([&] { return !cpus[cpu].job; });
}

unsigned count_cpus_in_madt() {
    constexpr unsigned length = 4, first_entry = 44;
    uintptr_t madt = find_table("APIC");
    unsigned count = 0;
    for (uintptr_t entry = madt + first_entry; entry < madt + peek<u32>(madt + length);
         entry += peek<u8>(entry + 1))
        count += peek<u8>(entry) == 0 && peek<u8>(entry + 3) == count;
    return count;
}

void check_arrival(const char* behaviour, u64 addressees) {
    addressees &= ~u64{0} >> (max_cpus - cpu_count);
    for (unsigned cpu = 0; cpu < cpu_count; ++cpu)
        spin_until([&] { return !(addressees & bit(cpu)) || cpus[cpu].interrupts; });
    on_all([](unsigned) { apic::read(apic::spurious); });  // A stray one has arrived after this.
    u64 reached = 0;
    for (unsigned cpu = 0; cpu < cpu_count; ++cpu) {
        reached |= u64{cpus[cpu].interrupts == 1} << cpu;
        cpus[cpu].interrupts = 0;
    }
    check(behaviour, reached, addressees);
}

void check_ipi(const char* behaviour, u32 destination, u32 command, u64 addressees) {
    send(destination, command);
    check_arrival(behaviour, addressees);
}

void test_ipis() {
    unsigned last = cpu_count - 1;
    check_ipi("a physical IPI reaches one CPU", last, vector, bit(last));
    check_ipi("an NMI reaches one CPU", last, nmi, bit(last));
    check_ipi("an IPI reaches all", 0, to_all | vector, ~u64{0});
    check_ipi("an NMI reaches all others", 0, to_others | nmi, ~u64{1});
    constexpr u64 send_ipi = 10, some = 0x4000'0001'0000'000d;
    hypercall(send_ipi, some, 0, 1, vector);
    check_arrival("a hypercall sends an IPI to some", some << 1);
    if (in_x2apic_mode)
        check_ipi("a logical IPI reaches some of a cluster", last / 16 << 16 | 0xb,
                  logical | vector, u64{0xb} << last / 16 * 16);
    else
        check_ipi("a logical IPI reaches some", 0xb, logical | vector, 0xb);
}

constexpr unsigned hops = 512;

/// Each CPU halts until it has the token.
void pass_interrupts_round(unsigned cpu) {
    disable_interrupts();
    for (u32 lap = 1; lap <= hops / cpu_count; ++lap) {
        if (cpu == 0)
            send(1, vector);
        while (cpus[cpu].interrupts < lap)
            asm volatile("sti; hlt; cli" : : : "memory");
        count_fault(cpus[cpu].interrupts != lap);
        if (cpu != 0)
            send((cpu + 1) % cpu_count, vector);
    }
    enable_interrupts();
}

/// The same with interrupts off, as the waiters for a paravirtual spinlock do.
void pass_kicks_round(unsigned cpu) {
    disable_interrupts();
    halt_until([&] { return kicked == cpu; });
    ++kicked;
    kick((cpu + 1) % cpu_count);
    halt_until([&] { return cpu != 0 || kicked == cpu_count; });
    enable_interrupts();
}

/// No reading may be less than one that any CPU had published before it began.
void compare_clocks(unsigned cpu) {
    auto compare = [](u64& latest, auto read) {
        u64 before = __atomic_load_n(&latest, __ATOMIC_SEQ_CST), reading = read();
        count_fault(reading < before);
        __atomic_store_n(&latest, reading, __ATOMIC_SEQ_CST);
    };
    cpus[cpu].clock.enable();
    u16 port = pm_timer_port();
    for (unsigned round = 0; round < 8 * hops / cpu_count; ++round) {
        compare(latest_time, [&] { return cpus[cpu].clock.now(); });
        compare(latest_ticks, [&] { return in<u32>(port); });
    }
}

/// This often crashes a guest on the first CPU of a QEMU that runs its CPUs in parallel.
void restore_fpus_during_exits(unsigned cpu) {
    static volatile bool finished;
    for (unsigned round = 0; cpu == 0 && round < 4 * hops; ++round)
        in(uart_scratch);
    if (cpu == 0)
        finished = true;
    for (u32 environment[7]; cpu == 1 && !finished;)
        asm volatile("fnstenv %0; fldenv %0" : "=m"(environment));
}

/// More than the UART and the console's ring hold, with no regard for the line status.
void write_at_once(unsigned cpu) {
    for (unsigned count = 0; count < 6144 / cpu_count; ++count)
        out(com1, '0' + cpu);
}

}  // namespace

extern "C" [[noreturn]] void other_cpu_main(u32 page) {
    Cpu& cpu = cpus[own_number()];
    asm volatile("lidt %0" : : "m"(idt) : "memory");
    apic::write(apic::spurious, 0x1ff);
    cpu.job = nullptr;
    cpu.started_in = page;
    enable_interrupts();
    for (;;) {
        halt_until([&] { return cpu.job; });
        cpu.job(own_number());
        cpu.job = nullptr;
    }
}

void test_smp() {
    cpu_count = count_cpus_in_madt();
    print("cpus ", cpu_count);
    check("CPUID counts as the MADT does", cpuid(0xb, 1).ebx, cpu_count);
    asm volatile("sidt %0" : "=m"(idt));
    on_interrupt = [] { __atomic_add_fetch(&cpus[own_number()].interrupts, 1, __ATOMIC_SEQ_CST); };
    enable_interrupts();
    for (unsigned cpu = 1; cpu < cpu_count; ++cpu)
        start_cpu(cpu, 0x8000);

    on_all([](unsigned cpu) {
        count_fault(apic::read(apic::id) >> 24 != cpu || cpuid(1).ebx >> 24 != cpu);
        apic::write(apic::logical_destination, cpu < 8 ? 1U << (24 + cpu) : 0);
    });
    check_no_faults("each CPU has an ID of its own");
    test_ipis();
    on_all([](unsigned) { apic::enter_x2apic_mode(); });
    in_x2apic_mode = true;
    test_ipis();

    on_all(pass_interrupts_round);
    check_no_faults("IPIs wake halted CPUs, once each");
    on_all(pass_kicks_round);
    check_no_faults("kicks wake halted CPUs");
    on_all(compare_clocks);
    check_no_faults("no clock goes backwards from one CPU to another");
    on_all(restore_fpus_during_exits);
    on_all(write_at_once);
    print();

    unsigned last = cpu_count - 1;
    assign(last, [](unsigned cpu) {
        cpus[cpu].started_in = 0;
        asm volatile("cli; 1: jmp 1b");
    });
    spin_until([&] { return cpus[last].started_in == 0; });
    start_cpu(last, 0x9000);
    assign(last, [](unsigned) {
        print("done");
        power_off();
    });
    asm volatile("1: cli; hlt; jmp 1b");
}

}  // namespace guest
