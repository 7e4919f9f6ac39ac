#pragma once

#include "kernel/virtualization/vcpu.hpp"
#include "kernel/virtualization/vmx_abilities.hpp"

namespace cairn::kernel {

/// A vCPU on VT-x (SDM 3, chapters 25 to 30).
///
/// VT-x does not switch the SYSCALL registers. The kernel switches those that differ from its own,
/// and leaves the guest's KERNEL_GS_BASE in place: SWAPGS makes it the GS base of the PD's threads,
/// which do not use one.
class VmxVcpu final : public Vcpu {
public:
    static VcpuFeatures detect();
    static bool is_as_detected();
    static void start(Cpu& cpu);
    static PageFormat page_format();
    static void flush_guest_tlbs();

    VmxVcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu, Page<vmcs::Region> vmcs);

    [[noreturn]] void handle_exit();
    [[noreturn]] void handle_refusal();

    void load_resident_state() override;
    void save_resident_state() override;

private:
    /// CR0 or CR4. The guest sees its own values of the `fixed` bits, and the CPU has `values`
    /// there: a guest must not turn off caches or machine checks, which it shares with the host.
    struct ControlRegister {
        vmcs::Field real, shadow;
        u64 fixed, values;

        u64 read() const { return (vmcs::read(real) & ~fixed) | (vmcs::read(shadow) & fixed); }
        void write(u64 value) const {
            vmcs::write(real, (value & ~fixed) | values);
            vmcs::write(shadow, value);
        }
    };

    static constexpr ControlRegister cr0_{vmcs::guest_cr0, vmcs::cr0_shadow,
                                          cr0::ne | cr0::nw | cr0::cd, cr0::ne};
    static constexpr ControlRegister cr4_{vmcs::guest_cr4, vmcs::cr4_shadow, cr4::mce | cr4::vmxe,
                                          cr4::mce | cr4::vmxe};

    /// What `detect` found.
    static VmxAbilities machine_;

    void run() override;
    void read_state(CpuState& state, State groups) override;
    void write_state(const CpuState& state, State groups) override;
    void abandon() override;

    void select_vmcs() {
        if (cpu_.current_vmcs != vmcs_address_) [[unlikely]]
            load_vmcs();
    }

    [[gnu::noinline]] void load_vmcs();
    void initialize_vmcs();
    [[gnu::noinline]] void read_rare(CpuState& state, State groups);
    [[gnu::noinline]] void write_rare(const CpuState& state, State groups);
    [[gnu::noinline]] void apply_events();
    [[gnu::noinline]] void renew_vpid();
    void switch_syscall_msrs(const SyscallMsrs& to) const;
    [[gnu::always_inline]] inline void settle_events(u64 flags);
    [[noreturn, gnu::noinline]] void handle_rare_exit(vmcs::Reason reason);
    [[noreturn]] void handle_exception();
    [[noreturn]] void handle_control_register();

    Page<vmcs::Region> vmcs_;
    Physical vmcs_address_;
    bool initialized_ = false;
    bool only_lstar_differs_ = false;
    u32 applied_requests_ = 0;
    SyscallMsrs syscall_{};
    u64 cstar_ = 0;  ///< These CPUs never use it.
    u64 kernel_gs_base_ = 0;
    u64 cr2_ = 0;
    u64 dr6_ = initial_dr6;
};

}  // namespace cairn::kernel
