// Does what a profile must show: N exits of each of four kinds, and N loops of known length.
#include "test/guests/runtime.hpp"

namespace guest {

void guest_main(const BootInformation& boot) {
    constexpr u32 apic_base_msr = 0x1b, apic_version = 0x30, unknown_leaf = 0x1234;
    for (u32 left = number_in(boot.command_line); left; --left) {
        out(com1 + 7, 0);
        read_msr(apic_base_msr);
        peek<u32>(local_apic + apic_version);
        u32 leaf = unknown_leaf, count = 5000;
        asm volatile("cpuid" : "+a"(leaf) : : "ebx", "ecx", "edx");
        asm volatile("1: dec %0; jnz 1b" : "+r"(count));
    }
    print("counted");
    for (;;)
        asm volatile("cli; hlt");
}

}  // namespace guest
