#include "kernel/base/panic.hpp"

#include "kernel/base/log.hpp"
#include "kernel/x86/cpu.hpp"
#include "kernel/x86/reset.hpp"

#include <algorithm>

extern "C" {
extern const char text_end[];

[[gnu::used]] void panic_from_assembly(const char* reason) {
    cairn::kernel::panic(reason);
}
}

namespace cairn::kernel {
namespace {

/// Lists the words on a CPU's stack that point into the kernel's code. The boot stack is left out:
/// what fails there is the machine or the boot loader, and the message says so.
void print_backtrace(u64 rip, u64 rsp) {
    for (unsigned number = 0; number < Cpu::count(); ++number) {
        u64 top = (*Cpu::find(number))->stack_top, base = top - Cpu::stack_pages * page_size;
        if (rsp > top || rsp < base - page_size)
            continue;
        print_all("[kernel] backtrace of kernel: ", Hex{rip});
        for (u64 address = std::max(align_up(rsp, 8), base); address < top; address += 8) {
            u64 word = *reinterpret_cast<const u64*>(address);
            if (word >= KERNEL_BASE && word < u64(text_end))
                print_all(" +", Hex{address - rsp}, "=", Hex{word});
        }
        print("\r\n");
    }
}

}  // namespace

[[gnu::noinline]] void panic(const char* reason) {
    // The place is that of the call, whose return address and our saved RBP lie below its RSP.
    panic_at(reason, u64(__builtin_return_address(0)) - 1, u64(__builtin_frame_address(0)) + 16);
}

void panic_at(const char* reason, u64 rip, u64 rsp) {
    if (reset::begin_panic()) {
        print("\r\n");
        print_backtrace(rip, rsp);
        log("panic: ", reason);
        reset::end_panic();
    }
    reset::stop_this_cpu();
}

}  // namespace cairn::kernel
