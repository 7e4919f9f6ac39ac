// Each source of interrupts, raised a known number of times, must arrive exactly that often.
#include "test/guests/platform/platform.hpp"

namespace guest {
namespace {

constexpr u8 vector = 0x50;
constexpr u32 to_self = 1 << 18, level_triggered = 1 << 15, periodic = 1 << 17,
              tsc_deadline = 2 << 17;
constexpr u32 nmi_mode = 4 << 8, external_mode = 7 << 8;
constexpr unsigned pit_pin = 2, uart_pin = 4, rtc_pin = 8;
constexpr u32 timer_ticks = 500'000;

/// Takes interrupts for long enough, and through enough exits, that a surplus one would come.
u32 settle() {
    asm volatile("sti" : : : "memory");
    delay(5000);
    asm volatile("cli" : : : "memory");
    u32 total = 0;
    for (u32 count : arrivals)
        total += count;
    return total;
}

void check_arrives(const char* behaviour, u8 wanted, u32 count = 1) {
    await(wanted, count);
    u32 total = settle();
    on_interrupt = nullptr;
    for (auto& arrived : arrivals)
        arrived = 0;
    check(behaviour, total, count);
}

/// Mode 0: the output is low from now until the count runs out, and then stays high.
void start_pit() {
    out(0x43, 0x30);
    out(0x40, 0);
    out(0x40, 4);
}

void write_rtc(u8 index, u8 value) {
    out(0x70, index);
    out(0x71, value);
}

/// Until its first interrupt.
void start_rtc() {
    on_interrupt = [] {
        write_rtc(0xb, 0x02);
        read_rtc(0xc);
    };
    read_rtc(0xc);
    write_rtc(0xa, 0x26);  // 1024 Hz.
    write_rtc(0xb, 0x42);
}

/// The transmitter is empty, so it interrupts at once, until the handler reads the cause.
void start_uart() {
    on_interrupt = [] {
        in(com1 + 2);
        out(com1 + 1, 0);
    };
    out(com1 + 4, 0x08);  // OUT2 connects the interrupt line.
    out(com1 + 1, 0x02);
}

void initialize_pic(u16 port, u8 first_vector, u8 cascade) {
    out(port, 0x11);
    out(port + 1, first_vector);
    out(port + 1, cascade);
    out(port + 1, 0x01);
}

void unmask_pic(u16 lines) {
    out(0x21, u8(~lines));
    out(0xa1, u8(~lines >> 8));
}

void test_pic() {
    out(0x43, 0x30);  // Firmware may have left the PIT running.
    initialize_pic(0x20, pic_vector, 1 << 2);
    initialize_pic(0xa0, pic_vector + 8, 2);
    apic::write(apic::lint0, external_mode);

    unmask_pic(1 << 0);
    start_pit();
    check_arrives("the PIT interrupts once through the PIC", pic_vector);
    unmask_pic(1 << 2 | 1 << 8);
    start_rtc();
    check_arrives("the RTC interrupts once through both PICs", pic_vector + 8);
    unmask_pic(1 << 4);
    start_uart();
    check_arrives("the UART interrupts once through the PIC", pic_vector + 4);

    unmask_pic(0);
    start_pit();
    check("a masked line of the PIC stays quiet", settle(), 0);
    unmask_pic(1 << 0);
    check_arrives("the PIC keeps a masked request", pic_vector);
    unmask_pic(0);
    apic::write(apic::lint0, apic::masked);
}

void test_io_apic() {
    auto through = [](const char* behaviour, unsigned pin, u32 mode, void (*start)(),
                      u32 count = 1) {
        route(pin, vector | mode);
        start();
        check_arrives(behaviour, vector, count);
        route(pin, apic::masked);
    };
    out(0x43, 0x30);
    through("the PIT interrupts once through the I/O APIC", pit_pin, 0, start_pit);
    through("the RTC interrupts once through the I/O APIC", rtc_pin, 0, start_rtc);
    through("the UART interrupts once through the I/O APIC", uart_pin, 0, start_uart);
    auto start_ignored_uart = [] {
        start_uart();
        on_interrupt = [] {
            if (arrivals[vector] == 3)
                out(com1 + 1, 0);
        };
    };
    through("a level interrupts again after each EOI", uart_pin, level_triggered,
            start_ignored_uart, 3);
}

void test_apic_timer() {
    apic::write(apic::timer, vector);
    apic::write(apic::initial_count, timer_ticks);
    check_arrives("the one-shot timer interrupts once", vector);

    apic::write(apic::initial_count, timer_ticks);
    asm volatile("sti" : : : "memory");
    while (!arrivals[vector]) {
    }
    check_arrives("the timer interrupts a guest that never exits", vector);

    // A slow handler may find the next period's request pending, and then that must come too.
    static u32 pending;
    on_interrupt = [] {
        if (arrivals[vector] != 5)
            return;
        apic::write(apic::initial_count, 0);
        pending = bits(apic::read(0x200 + vector / 32 * 16), vector % 32, vector % 32);
    };
    apic::write(apic::timer, vector | periodic);
    apic::write(apic::initial_count, timer_ticks);
    await(vector, 5);
    check_arrives("the periodic timer interrupts until it is stopped", vector, 5 + pending);

    apic::write(apic::timer, vector | tsc_deadline);
    u64 deadline = read_tsc() + 2'000'000;
    write_msr(msr::tsc_deadline, deadline);
    await(vector);
    check_between("the TSC deadline is not early", read_tsc(), deadline, ~u64{0});
    check_arrives("the TSC deadline interrupts once", vector);
    check("a TSC deadline that has passed reads as zero", read_msr(msr::tsc_deadline), 0);
    write_msr(msr::tsc_deadline, 1);
    check_arrives("a TSC deadline in the past interrupts once", vector);
    apic::write(apic::timer, apic::masked);
}

void test_blocking() {
    apic::write(apic::command, to_self | vector);
    delay(1000);
    check("an interrupt waits for STI", arrivals[vector], 0);

    // An interrupt taken before the HLT would leave the guest asleep for good.
    Registers registers;
    ATTEMPT("sti; hlt; cli", registers);
    check("STI; HLT takes a pending interrupt after the HLT", interrupted_at - attempt.start, 2);
    check_arrives("a self IPI arrives once", vector);

    // QEMU 7.2 loses the shadow if one of the host's interrupts falls into it, and the kernel can
    // make up for that only before an HLT. That is rare, while a fault of ours would show each
    // time.
    unsigned tries = 0;
    do {
        apic::write(apic::command, to_self | vector);
        ATTEMPT("sti; cpuid; cli", registers);
    } while (++tries < 5 && interrupted_at - attempt.start == 1);
    check("the shadow of STI covers one emulated instruction", interrupted_at - attempt.start, 3);
    check_arrives("the interrupt after a shadow arrives once", vector, tries);

    apic::write(apic::command, to_self | vector);
    ATTEMPT("sti; .byte 0x2e; hlt; cli", registers);
    check("a prefixed HLT is skipped whole", interrupted_at - attempt.start, 3);
    check_arrives("the interrupt that ends it arrives once", vector);

    WRITE_REGISTER(cr8, vector >> 4);
    apic::write(apic::command, to_self | vector);
    check("CR8 holds an interrupt back", settle(), 0);
    registers = {};
    ATTEMPT("sti; nop; mov %%rax, %%cr8; cli", registers);
    check("lowering CR8 lets it in at once", arrivals[vector], 1);
    check_arrives("the interrupt that CR8 held arrives once", vector);

    static u32 order;
    on_interrupt = [] { order = order << 4 | arrivals[vector] << 1 | arrivals[vector + 16]; };
    apic::write(apic::command, to_self | vector);
    apic::write(apic::command, to_self | (vector + 16));
    await(vector);
    check("the higher priority comes first", order, 0x13);
    arrivals[vector + 16] = arrivals[vector + 16] - 1;
    check_arrives("both priorities arrive once", vector);
}

void test_nmi() {
    auto spin_for = [](u32 count) {
        while (arrivals[exception::nmi] < count) {
        }
    };
    apic::write(apic::command, nmi_mode);  // To APIC 0.
    spin_for(1);
    check_arrives("an NMI arrives once, with interrupts off", exception::nmi);

    static u32 seen_inside;
    on_interrupt = [] {
        on_interrupt = nullptr;
        apic::write(apic::command, nmi_mode);
        apic::write(apic::command, nmi_mode);
        delay(1000);
        seen_inside = arrivals[exception::nmi];
    };
    apic::write(apic::command, nmi_mode);
    spin_for(2);
    check("an NMI waits for the IRET of the one before", seen_inside, 1);
    check_arrives("only one NMI waits", exception::nmi, 2);
}

void test_x2apic() {
    apic::enter_x2apic_mode();
    for (u32 round = 1; round <= 256; ++round) {
        apic::write(apic::self_ipi, vector);
        await(vector, round);
    }
    check_arrives("256 self IPIs arrive 256 times in x2APIC mode", vector, 256);
    test_apic_timer();
}

}  // namespace

void test_interrupts() {
    test_pic();
    test_io_apic();
    test_apic_timer();
    test_blocking();
    test_nmi();
    test_x2apic();
}

void interrupt_self_for_ever() {
    apic::enter_x2apic_mode();
    print("busy");
    asm volatile("sti" : : : "memory");
    for (;;)
        apic::write(apic::self_ipi, vector);
}

void test_naps() {
    constexpr u32 naps = 50'000, nap_ticks = 200'000;
    apic::enter_x2apic_mode();
    apic::write(apic::timer, vector | tsc_deadline);
    for (u32 nap = 1; nap <= naps; ++nap) {
        write_msr(msr::tsc_deadline, read_tsc() + nap_ticks);
        await(vector, nap);
    }
    check_arrives("each nap ends with one interrupt", vector, naps);
}

void test_input() {
    constexpr u8 uart_vector = 0x60;
    route(4, uart_vector);
    out(com1 + 4, 0x0b);  // DTR, RTS and OUT2.
    out(com1 + 1, 0x01);  // Interrupt for received data.
    print("waiting");
    await(uart_vector);
    check("a key wakes the guest", in(com1), '!');
}

}  // namespace guest
