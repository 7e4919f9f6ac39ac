// A driver for an assigned `edu`, QEMU's teaching device (its docs/specs/edu.txt), which does what
// it is told on COM1. A command is a letter, a hexadecimal number and a line feed.
#include "test/guests/platform/platform.hpp"

namespace guest {
namespace {

constexpr u32 slot = 24, identity = 0x11e8'1234;
constexpr u8 edu_vector = 0x50, uart_vector = 0x60;

/// Its registers get an address that has no RAM.
constexpr u64 registers = 8 << 20;
enum Register : u64 { raise = 0x60, source = 0x80, target = 0x88, length = 0x90, command = 0x98 };
constexpr u64 device_buffer = 0x4'0000, run = 1, to_memory = 2, with_interrupt = 4;

constexpr u64 scribble = 0x2121'2121'2121'2121;
volatile u64 word;

/// Neither the loader nor this program writes there.
constexpr u64 spare_ram = 3 << 20;

volatile u64& at(u64 address) {
    return *reinterpret_cast<volatile u64*>(address);
}

u32 configuration(u32 offset) {
    out<u32>(0xcf8, 1U << 31 | slot << 11 | offset);
    return in<u32>(0xcfc);
}

void configure(u32 offset, u32 value) {
    out<u32>(0xcf8, 1U << 31 | slot << 11 | offset);
    out<u32>(0xcfc, value);
}

void start_transfer(u64 from, u64 to, u64 direction) {
    at(registers + source) = from;
    at(registers + target) = to;
    at(registers + length) = sizeof(word);
    at(registers + command) = run | direction | with_interrupt;
}

void transfer(u64 from, u64 to, u64 direction) {
    start_transfer(from, to, direction);
    await(edu_vector, arrivals[edu_vector] + 1);
}

void load_buffer(u64 value) {
    word = value;
    transfer(reinterpret_cast<u64>(&word), device_buffer, 0);
}

u64 read_by_dma(u64 address) {
    load_buffer(0);
    transfer(address, device_buffer, 0);
    transfer(device_buffer, reinterpret_cast<u64>(&word), to_memory);
    return word;
}

/// Each arrives while the guest runs.
u64 take_interrupts(u64 count) {
    u32 before = arrivals[edu_vector];
    asm volatile("sti" : : : "memory");
    for (u32 done = 0; done < count; ++done) {
        poke(registers + raise, 1);
        while (arrivals[edu_vector] == before + done) {
        }
    }
    asm volatile("cli" : : : "memory");
    return arrivals[edu_vector] - before;
}

u64 obey(char letter, u64 number) {
    switch (letter) {
    case 'r': return read_by_dma(number);
    case 'w':
        load_buffer(scribble);
        transfer(device_buffer, number, to_memory);
        return 0;
    case 'a':  // The same again, without waiting for an interrupt.
        start_transfer(device_buffer, number, to_memory);
        return 0;
    case 'i': return take_interrupts(number);
    case 'b':  // Moves the BAR, and reads the device's version there.
        configure(0x10, u32(number));
        map(registers, number | 3);
        return peek<u32>(registers);
    case 'f':  // Floods, without an end. A transfer is under way all the time.
        load_buffer(scribble);
        transfer(device_buffer, spare_ram, to_memory);
        for (print("flooding ", at(spare_ram));;)
            transfer(device_buffer, spare_ram, to_memory);
    default: return at(spare_ram);
    }
}

char read_character() {
    while (!(in(com1 + 5) & 1))
        await(uart_vector, arrivals[uart_vector] + 1);
    return char(in(com1));
}

}  // namespace

void drive_edu() {
    constexpr u32 memory_and_bus_master = 6, msi_enabled = 1 << 16, paravirtual_eoi = 0x4b56'4d04;
    check("the device is in its slot", configuration(0), identity);
    check("it does not start as a bus master", configuration(4) & 4, 0);
    configure(4, memory_and_bus_master);
    map(registers, configuration(0x10) | 3);
    u32 msi = configuration(0x34);
    configure(msi + 4, local_apic);
    configure(msi + 12, edu_vector);
    configure(msi, msi_enabled);
    write_msr(paravirtual_eoi, reinterpret_cast<u64>(&eoi_flag) | 1);

    route(4, uart_vector);
    out(com1 + 4, 0x0b);  // DTR, RTS and OUT2.
    out(com1 + 1, 0x01);  // Interrupt for received data.
    for (print("ready");;) {
        char letter = read_character();
        u64 number = 0;
        for (char digit; (digit = read_character()) != '\n';)
            number = 16 * number + (digit < 'a' ? digit - '0' : digit - 'a' + 10);
        print("answer ", obey(letter, number));
    }
}

}  // namespace guest
