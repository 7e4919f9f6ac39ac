#include "test/guests/platform/platform.hpp"

namespace guest {

void guest_main(const BootInformation& boot) {
    set_up_platform();

    const char* suite = boot.command_line;
    if (starts_with(suite, "instructions"))
        test_instructions();
    else if (starts_with(suite, "emulation"))
        test_emulation();
    else if (starts_with(suite, "interrupts"))
        test_interrupts();
    else if (starts_with(suite, "busy"))
        interrupt_self_for_ever();
    else if (starts_with(suite, "naps"))
        test_naps();
    else if (starts_with(suite, "input"))
        test_input();
    else if (starts_with(suite, "clocks"))
        test_clocks();
    else if (starts_with(suite, "memory"))
        test_memory(boot);
    else if (starts_with(suite, "smp"))
        test_smp();
    else if (starts_with(suite, "virtio"))
        test_virtio();
    else if (starts_with(suite, "reads "))
        read_pages(number_in(suite + 6));
    else if (starts_with(suite, "edu"))
        drive_edu();
    else if (starts_with(suite, "net-"))
        run_network(suite + 4);
    else if (starts_with(suite, "state-"))
        test_state(u8(suite[6]));
    else if (starts_with(suite, "triple-fault"))
        triple_fault();
    else
        print("FAILED: the command line names a suite: got ", suite);
}

}  // namespace guest
