#include "kernel/x86/machine_check.hpp"

#include "kernel/base/log.hpp"
#include "kernel/base/panic.hpp"
#include "kernel/base/spinlock.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/instructions.hpp"

#include <algorithm>

namespace cairn::kernel::machine_check {
namespace {

// Section 17.3.
constexpr u32 capabilities_msr = 0x179, global_control_msr = 0x17b;
enum BankRegister : u32 { control, status, address, details };
constexpr u64 has_global_control = bit(8), is_valid = bit(63), is_uncorrected = bit(61),
              has_details = bit(59), has_address = bit(58);

constexpr u32 msr_of(u32 bank, BankRegister which) {
    return 0x400 + 4 * bank + which;
}

u64 capabilities() {
    return cpuid(1).edx & bit(14) ? read_msr(capabilities_msr) : 0;
}

/// There are MSRs for 32 here. Recent AMD CPUs have more elsewhere.
u32 bank_count() {
    return std::min<u32>(u8(capabilities()), 32);
}

void log_bank(u32 bank, const char* when) {
    u64 state = read_msr(msr_of(bank, status));
    if (!(state & is_valid))
        return;
    log(state & is_uncorrected ? "hardware error" : "corrected hardware error", when, ": APIC ID ",
        apic::id(), ", bank ", bank, ", status ", Hex{state}, ", address ",
        Hex{state & has_address ? read_msr(msr_of(bank, address)) : 0}, ", misc ",
        Hex{state & has_details ? read_msr(msr_of(bank, details)) : 0});
}

}  // namespace

// Section 17.8. The banks outlast a warm reset, so they may tell why the machine went down.
void start() {
    if (capabilities() & has_global_control)
        write_msr(global_control_msr, ~u64{0});
    for (u32 bank = 0, count = bank_count(); bank < count; ++bank) {
        log_bank(bank, " from before the boot");
        write_msr(msr_of(bank, control), ~u64{0});
        write_msr(msr_of(bank, status), 0);
    }
}

// Intel's CPUs all take the exception, but only one may see the error. So the panic, which stops
// the others, gives them a moment to queue for the log.
void handle() {
    static constinit Spinlock log_lock;
    {
        LockGuard guard(log_lock);
        for (u32 bank = 0, count = bank_count(); bank < count; ++bank)
            log_bank(bank, "");
    }
    spin_for(bit(26));
    LockGuard guard(log_lock);
    panic("machine check");
}

}  // namespace cairn::kernel::machine_check
