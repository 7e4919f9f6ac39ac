#pragma once

#include "kernel/virtualization/vcpu.hpp"
#include "kernel/virtualization/vmcb.hpp"

#include <cairn/boot_info.hpp>

namespace cairn::kernel {

/// A vCPU on AMD-V (APM 2, chapter 15).
class SvmVcpu final : public Vcpu {
public:
    static bool is_allowed();
    static VcpuFeatures detect();
    static void start(Cpu& cpu);

    SvmVcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu, Page<Vmcb> vmcb);

    [[noreturn]] void handle_exit();

private:
    void run() override;
    void read_state(CpuState& state, State groups) override;
    void write_state(const CpuState& state, State groups) override;
    void abandon() override {}

    [[gnu::noinline]] void read_rare(CpuState& state, State groups);
    [[gnu::noinline]] void write_rare(const CpuState& state, State groups);
    [[gnu::noinline]] void apply_events();
    [[gnu::noinline]] void settle_events();
    [[noreturn, gnu::noinline]] void handle_rare_exit();
    [[noreturn, gnu::always_inline]] inline void exit_at_instruction(Exit reason);
    void reset_vmcb(u64 rip);
    void recover_shadow();
    bool is_nmi_blocked();

    enum class NmiState : u8 { open, blocked, blocked_until_iret_ends };

    Page<Vmcb> vmcb_;
    Physical vmcb_address_;
    u64 length_ = 0;
    u64 shadow_rip_ = ~u64{0};  ///< Where the guest last was stopped in an interrupt shadow.
    u64 iret_rip_ = 0;
    u64 event_rip_ = 0;    ///< Where the last exception was injected.
    u32 armed_event_ = 0;  ///< The window's event, while the VMCB holds it.
    NmiState nmi_state_ = NmiState::open;
};

}  // namespace cairn::kernel
