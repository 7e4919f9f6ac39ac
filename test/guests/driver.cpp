// Stands in for a driver VM's Linux, and behaves as badly as its command line says. The numbers are
// those of include/cairn/backend.hpp.
#include "test/guests/runtime.hpp"

namespace guest {
namespace {

constexpr uintptr_t start = 0xf000'0000, control = 0xf000'1000, channel = 0xf020'0000;
constexpr uintptr_t life = start + 8;
constexpr uintptr_t ping = control, pong = control + 8, client_life = control + 24,
                    settled_life = control + 28;
constexpr u32 block_channel_size = 140 << 10;

constexpr u16 signal = 0, finish = 8;
constexpr u32 refused = 2;

void write_register(u16 offset, u32 value) {
    constexpr u16 pci_address = 0xcf8, pci_data = 0xcfc;
    constexpr u32 first_bar = 1U << 31 | 20 << 11 | 0x10;
    out<u32>(pci_address, first_bar);
    out<u32>(u16((in<u32>(pci_data) & ~3U) + offset), value);
}

void scribble(uintptr_t base, u32 size) {
    static u32 noise = 1;
    for (u32 offset = 0; offset < size; offset += sizeof(u32))
        poke(base + offset, noise = noise * 1'664'525 + 1'013'904'223);
}

void settle() {
    while (peek<u32>(client_life) == 0) {
    }
    poke(settled_life, peek<u32>(client_life));
}

/// Blksvc gets an epoch that it takes, with nonsense behind it.
void garble() {
    for (int round = 0; round < 16; ++round) {
        u32 client = peek<u32>(client_life);
        scribble(channel, block_channel_size);
        poke(channel, client);
        write_register(signal, 0);
    }
    scribble(control, 4096);
    write_register(finish, 99);
}

}  // namespace

void guest_main(const BootInformation& boot) {
    const char* role = boot.command_line;
    print("life ", peek<u32>(life));
    if (starts_with(role, "refuses"))
        write_register(finish, refused);
    if (starts_with(role, "garbles"))
        garble();
    while (starts_with(role, "never-serves"))
        poke(pong, peek<u32>(ping));
    if (starts_with(role, "falters"))
        settle();
    if (starts_with(role, "hangs") && peek<u32>(life) == 1) {
        settle();
        asm volatile("cli; hlt");
    }
}

}  // namespace guest
