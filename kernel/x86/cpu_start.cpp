// Setting a CPU up.
#include "kernel/memory/kernel_space.hpp"
#include "kernel/virtualization/virtualization.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/cpu.hpp"
#include "kernel/x86/features.hpp"
#include "kernel/x86/fpu.hpp"
#include "kernel/x86/machine_check.hpp"
#include "kernel/x86/speculation.hpp"

extern "C" void syscall_entry();

namespace cairn::kernel {
namespace {

Cpu* cpus[max_cpus];
constinit std::atomic<unsigned> cpu_count = 0;

void set_control_registers() {
    constexpr u64 pcide = bit(17);
    write_cr<0>(fpu::locked_cr0);
    write_cr<4>(cr4::pae | cr4::mce | cr4::pge | cr4::osfxsr | cr4::osxmmexcpt |
                (features.xsave ? cr4::osxsave : 0) | (features.smep ? cr4::smep : 0) |
                (features.smap ? cr4::smap : 0) | (features.umip ? cr4::umip : 0) |
                (features.pcid ? pcide : 0));
    write_dr<7>(0);
}

void set_msrs(const Cpu& cpu) {
    SyscallMsrs host = SyscallMsrs::host();
    write_msr(msr::star, host.star);
    write_msr(msr::lstar, host.lstar);
    write_msr(msr::sfmask, host.sfmask);
    write_msr(msr::efer, read_msr(msr::efer) | efer::sce);
    write_msr(msr::sysenter_cs, 0);
    write_msr(msr::pat, msr::default_pat);
    write_msr(msr::fs_base, 0);
    write_msr(msr::gs_base, reinterpret_cast<u64>(&cpu));
    write_msr(msr::kernel_gs_base, 0);
    if (features.rdtscp)
        write_msr(msr::tsc_aux, 0);
}

}  // namespace

SyscallMsrs SyscallMsrs::host() {
    constexpr u64 all_that_ring_3_can_set = 0x25'7fd5;
    return {u64{SELECTOR_USER_DATA - 8} << 48 | u64{SELECTOR_KERNEL_CODE} << 32,
            reinterpret_cast<u64>(syscall_entry), all_that_ring_3_can_set};
}

Result<Cpu*> Cpu::find(u64 number) {
    if (number >= count())
        return Error::bad_cpu;
    return cpus[number];
}

unsigned Cpu::count() {
    return cpu_count.load(std::memory_order_acquire);
}

Cpu& Cpu::create() {
    Cpu& cpu = *new (kernel_space::allocate(sizeof(Cpu))) Cpu;
    auto offset = [&](const auto* member) { return u64(member) - u64(&cpu); };
    ASSERT(offset(&cpu.self) == CPU_SELF && offset(&cpu.stack_top) == CPU_STACK_TOP);

    cpu.stack_top = cpu.task.ring_stack[0] = kernel_space::allocate_stack(stack_pages);
    cpu.task.debug_stack = kernel_space::allocate_stack(1);
    cpu.task.nmi_stack = kernel_space::allocate_stack(1);
    cpu.task.abort_stack = kernel_space::allocate_stack(1);
    cpu.task.end_of_bitmap = 0xff;
    cpu.deny_ports();
    cpu.must_clean_ = speculation::needs_flush();
    return cpu;
}

void Cpu::start() {
    number = count();
    set_control_registers();
    descriptors::load_task(number, task);
    set_msrs(*this);
    speculation::start();
    fpu::start();
    apic::start();
    apic_id = apic::id();
    machine_check::start();
    virtualization::start(*this);

    cpus[number] = this;
    cpu_count.store(number + 1, std::memory_order_release);
}

}  // namespace cairn::kernel
