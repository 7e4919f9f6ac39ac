#include "test/guests/runtime.hpp"

namespace guest {
namespace {

/// Offsets in the ACPI tables (ACPI 6.5, section 5.2).
constexpr unsigned rsdp_rsdt = 16, table_length = 4, table_body = 36, fadt_dsdt = 40,
                   fadt_pm1a_control = 64, fadt_pm_timer = 76;

BootInformation boot;

bool has_text(uintptr_t address, const char* text) {
    return starts_with(reinterpret_cast<const char*>(address), text);
}

/// The first element of the package \_S5_, which follows its opcode, length and count.
u32 soft_off_type(uintptr_t dsdt) {
    constexpr u8 byte_prefix = 0x0a;
    for (uintptr_t name = dsdt; name < dsdt + peek<u32>(dsdt + table_length); ++name) {
        if (has_text(name, "_S5_")) {
            uintptr_t element = name + 7 + (peek<u8>(name + 5) >> 6);  // The length's size varies.
            return peek<u8>(element + (peek<u8>(element) == byte_prefix));
        }
    }
    return 0;
}

void put_byte(u8 byte) {
    constexpr u16 line_status = com1 + 5;
    constexpr u8 transmitter_empty = 0x20;
    while (!(in(line_status)&transmitter_empty)) {
    }
    out(com1, byte);
}

}  // namespace

extern "C" [[noreturn]] void guest_start(u32 eax, u32 ebx, u32 esi) {
    constexpr u16 line_control = com1 + 3;
    constexpr u8 divisor_latch = 0x80, eight_bits = 3;
    out(line_control, divisor_latch);
    out(com1, 1);
    out(com1 + 1, 0);
    out(line_control, eight_bits);

    read_boot_information(boot, eax, ebx, esi);
    guest_main(boot);
    print("done");
    power_off();
}

uintptr_t find_table(const char* signature) {
    if (!boot.rsdp || !has_text(boot.rsdp, "RSD PTR "))
        return 0;
    uintptr_t rsdt = peek<u32>(boot.rsdp + rsdp_rsdt);
    for (u32 offset = table_body; offset < peek<u32>(rsdt + table_length); offset += 4)
        if (has_text(peek<u32>(rsdt + offset), signature))
            return peek<u32>(rsdt + offset);
    return 0;
}

u16 pm_timer_port() {
    return peek<u16>(find_table("FACP") + fadt_pm_timer);
}

void power_off() {
    constexpr u32 sleep_enable = 1 << 13;
    if (uintptr_t fadt = find_table("FACP"))
        out<u16>(peek<u16>(fadt + fadt_pm1a_control),
                 soft_off_type(peek<u32>(fadt + fadt_dsdt)) << 10 | sleep_enable);
    else
        print("FAILED: ACPI has a FADT");
    for (;;)
        asm volatile("cli; hlt");
}

void put(const char* text) {
    while (*text)
        put_byte(*text++);
}

void put(u64 number) {
    put("0x");
    for (int shift = 60; shift >= 0; shift -= 4)
        if (number >> shift || shift == 0)
            put_byte("0123456789abcdef"[number >> shift & 15]);
}

void check(const char* behaviour, u64 actual, u64 expected) {
    if (actual == expected)
        print("ok: ", behaviour);
    else
        print("FAILED: ", behaviour, ": got ", actual, ", expected ", expected);
}

void check_between(const char* behaviour, u64 actual, u64 lowest, u64 highest) {
    if (lowest <= actual && actual <= highest)
        print("ok: ", behaviour);
    else
        print("FAILED: ", behaviour, ": got ", actual, ", expected ", lowest, " to ", highest);
}

bool starts_with(const char* text, const char* start) {
    for (; *start; ++text, ++start)
        if (*text != *start)
            return false;
    return true;
}

u32 number_in(const char* text) {
    u32 number = 0;
    for (; *text >= '0' && *text <= '9'; ++text)
        number = 10 * number + (*text - '0');
    return number;
}

}  // namespace guest
