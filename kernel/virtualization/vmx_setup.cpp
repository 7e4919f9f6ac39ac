// Turning VT-x on, and the parts of a VMCS that never change.
#include "kernel/memory/kernel_space.hpp"
#include "kernel/virtualization/vmx.hpp"

extern "C" void vmx_exit_entry();

namespace cairn::kernel {
namespace {

/// In ticks of the preemption timer, which only Bochs gets.
constexpr u32 longest_run_in_bochs = 1 << 17;

Physical shared_msr_bitmap;

}  // namespace

constinit VmxAbilities VmxVcpu::machine_{};

bool VmxVcpu::is_as_detected() {
    return VmxAbilities::unlock(read_msr, write_msr) == machine_;
}

VcpuFeatures VmxVcpu::detect() {
    using namespace vmcs;
    machine_ = VmxAbilities::unlock(read_msr, write_msr);
    if (machine_.verdict != Virtualization::vt_x)
        return {machine_.verdict};

    auto* bitmap = static_cast<u8*>(kernel_space::allocate(page_size));
    __builtin_memset(bitmap, 0xff, page_size);
    for (u32 number : direct_msrs) {
        // 1 KiB each for low reads, high reads, low writes and high writes (section 26.6.9).
        u32 index = (number & 0x1fff) / 8 + (number >> 31 ? 1024 : 0);
        bitmap[index + 2048] = bitmap[index] &= u8(~bit(number % 8));
    }
    shared_msr_bitmap = kernel_space::pool().physical(bitmap);

    return {Virtualization::vt_x,
            VcpuFeatures::tells_length |
                (machine_.secondary & secondary::rdtscp ? VcpuFeatures::rdtscp : 0) |
                (machine_.secondary & secondary::invpcid ? VcpuFeatures::invpcid : 0)};
}

void VmxVcpu::start(Cpu& cpu) {
    write_cr<4>(read_cr<4>() | cr4::vmxe);

    auto* region = new (kernel_space::allocate(page_size)) vmcs::Region{machine_.revision};
    Physical address = kernel_space::pool().physical(region);
    bool failed;
    asm volatile("vmxon %1" : "=@ccbe"(failed) : "m"(address) : "memory");
    if (failed) {
        write_cr<4>(read_cr<4>() & ~cr4::vmxe);  // The panic goes by this bit.
        panic("the CPU refused to turn VT-x on");
    }
    cpu.tlb_tags.set_highest(0xffff);
    flush_guest_tlbs();
}

PageFormat VmxVcpu::page_format() {
    return PageFormat::extended(machine_.largest_page_level);
}

VmxVcpu::VmxVcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu, Page<vmcs::Region> vmcs)
    : Vcpu(home, wakeup, std::move(fpu)), vmcs_(std::move(vmcs)), vmcs_address_(vmcs_.physical()) {
    vmcs_->revision = machine_.revision;
}

// Only the vCPU's own CPU may make its VMCS active, so that is where it is filled in.
void VmxVcpu::load_vmcs() {
    if (!initialized_)
        vmcs::clear(vmcs_address_);
    vmcs::load(vmcs_address_);
    cpu_.current_vmcs = vmcs_address_;
    if (!std::exchange(initialized_, true))
        initialize_vmcs();
}

/// The CPU may write to an active VMCS at any time, so it is cleared before its page is freed.
void VmxVcpu::abandon() {
    vmcs::clear(vmcs_address_);
    if (cpu_.current_vmcs == vmcs_address_)
        cpu_.current_vmcs = {};
}

// A VMCS's format is the CPU's own, so a page of zeroes need not mean fields of zeroes (section
// 26.11.3). The rest of the guest's state is the VMM's to write.
void VmxVcpu::initialize_vmcs() {
    using namespace vmcs;
    constexpr u64 four_levels_write_back = 3 << 3 | 6;
    for (Field field :
         {page_fault_mask, page_fault_match, cr3_target_count, exit_store_count, exit_load_count,
          entry_load_count, injected_event, tsc_offset, activity, interruptibility, pending_debug,
          guest_debugctl, host_fs_base, host_sysenter_cs, host_sysenter_esp, host_sysenter_eip})
        write(field, 0);
    write(pin_controls, machine_.pin);
    if (machine_.pin & pin::timer)
        write(timer_value, longest_run_in_bochs);
    write(primary_controls, machine_.primary);
    write(secondary_controls, machine_.secondary);
    write(exit_controls, machine_.on_exit);
    write(entry_controls, machine_.on_entry);
    write(exception_bitmap, intercepted_exceptions());
    write(msr_bitmap, shared_msr_bitmap.value);
    write(ept_pointer, domain_.guest().table().root().value | four_levels_write_back);
    write(link_pointer, ~u64{0});
    write(cr0_mask, cr0_.fixed);
    write(cr4_mask, cr4_.fixed | ~machine_.allowed_cr4);

    write(host_cr0, fpu::locked_cr0);
    write(host_cr3, domain_.cr3() & ~Pcids::keep_translations);
    write(host_cr4, read_cr<4>());
    write(host_efer, read_msr(msr::efer));
    write(host_pat, msr::default_pat);
    for (SegmentRegister name : {es, ds, fs, gs})
        write(nth(host_selector, name), 0);
    write(nth(host_selector, cs), SELECTOR_KERNEL_CODE);
    write(nth(host_selector, ss), SELECTOR_KERNEL_DATA);
    write(host_task_selector, descriptors::task_selector(cpu_.number));
    write(host_task_base, reinterpret_cast<u64>(&cpu_.task.start));
    write(host_gs_base, reinterpret_cast<u64>(&cpu_));
    write(host_gdtr_base, descriptors::gdt_base());
    write(host_idtr_base, descriptors::idt_base());
    write(host_rsp, reinterpret_cast<u64>(&registers_));
    write(host_rip, reinterpret_cast<u64>(vmx_exit_entry));

    cr0_.write(0);
    cr4_.write(0);
    write(guest_dr7, initial_dr7);
    write(guest_pat, msr::default_pat);
}

}  // namespace cairn::kernel
