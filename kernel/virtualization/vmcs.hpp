// VT-x's control structure, its instructions and its numbers (SDM 3, appendices A to C).
#pragma once

#include <cairn/address.hpp>

namespace cairn::kernel::vmcs {

struct Region {
    u32 revision;
};

/// The fields of ES, CS, SS, DS, FS, GS, LDTR and TR follow each other in steps of 2, and so do
/// those of GDTR and IDTR, of the host's selectors and of the PDPTEs.
enum Field : u32 {
    vpid = 0x0000,
    guest_selector = 0x0800,
    host_selector = 0x0c00,
    host_task_selector = 0x0c0c,
    msr_bitmap = 0x2004,
    tsc_offset = 0x2010,
    ept_pointer = 0x201a,
    guest_physical_address = 0x2400,
    link_pointer = 0x2800,
    guest_debugctl = 0x2802,
    guest_pat = 0x2804,
    guest_efer = 0x2806,
    guest_pdpte = 0x280a,
    host_pat = 0x2c00,
    host_efer = 0x2c02,
    pin_controls = 0x4000,
    primary_controls = 0x4002,
    exception_bitmap = 0x4004,
    page_fault_mask = 0x4006,
    page_fault_match = 0x4008,
    cr3_target_count = 0x400a,
    exit_controls = 0x400c,
    exit_store_count = 0x400e,
    exit_load_count = 0x4010,
    entry_controls = 0x4012,
    entry_load_count = 0x4014,
    injected_event = 0x4016,
    injected_error_code = 0x4018,
    secondary_controls = 0x401e,
    instruction_error = 0x4400,
    exit_reason = 0x4402,
    exit_event = 0x4404,
    interrupted_event = 0x4408,
    interrupted_error_code = 0x440a,
    instruction_length = 0x440c,
    guest_limit = 0x4800,
    guest_gdtr_limit = 0x4810,
    guest_idtr_limit = 0x4812,
    guest_attributes = 0x4814,
    interruptibility = 0x4824,
    activity = 0x4826,
    guest_sysenter_cs = 0x482a,
    timer_value = 0x482e,
    host_sysenter_cs = 0x4c00,
    cr0_mask = 0x6000,
    cr4_mask = 0x6002,
    cr0_shadow = 0x6004,
    cr4_shadow = 0x6006,
    qualification = 0x6400,
    guest_cr0 = 0x6800,
    guest_cr3 = 0x6802,
    guest_cr4 = 0x6804,
    guest_base = 0x6806,
    guest_gdtr_base = 0x6816,
    guest_idtr_base = 0x6818,
    guest_dr7 = 0x681a,
    guest_rsp = 0x681c,
    guest_rip = 0x681e,
    guest_rflags = 0x6820,
    pending_debug = 0x6822,
    guest_sysenter_esp = 0x6824,
    guest_sysenter_eip = 0x6826,
    host_cr0 = 0x6c00,
    host_cr3 = 0x6c02,
    host_cr4 = 0x6c04,
    host_fs_base = 0x6c06,
    host_gs_base = 0x6c08,
    host_task_base = 0x6c0a,
    host_gdtr_base = 0x6c0c,
    host_idtr_base = 0x6c0e,
    host_sysenter_esp = 0x6c10,
    host_sysenter_eip = 0x6c12,
    host_rsp = 0x6c14,
    host_rip = 0x6c16,
};

constexpr Field nth(Field first, unsigned index) {
    return Field(first + 2 * index);
}

enum class Reason : u32 {
    exception_or_nmi = 0,
    interrupt = 1,
    triple_fault = 2,
    init = 3,
    interrupt_window = 7,
    task_switch = 9,
    cpuid = 10,
    hlt = 12,
    vmcall = 18,
    control_register = 28,
    port = 30,
    rdmsr = 31,
    wrmsr = 32,
    pause = 40,
    ept_violation = 48,
    ept_misconfiguration = 49,
    timer_expired = 52,
    machine_check_at_entry = 0x8000'0029,
};
inline constexpr u32 entry_failed = 1U << 31;

namespace pin {
inline constexpr u32 interrupts = 1 << 0, nmis = 1 << 3, virtual_nmis = 1 << 5, timer = 1 << 6;
}

namespace primary {
inline constexpr u32 interrupt_window = 1 << 2, offset_tsc = 1 << 3, hlt = 1 << 7, mwait = 1 << 10,
                     rdpmc = 1 << 11, cr8_load = 1 << 19, cr8_store = 1 << 20, all_ports = 1 << 24,
                     use_msr_bitmap = 1 << 28, monitor = 1 << 29, pause = 1 << 30,
                     use_secondary = 1U << 31;
}

namespace secondary {
inline constexpr u32 ept = 1 << 1, rdtscp = 1 << 3, use_vpid = 1 << 5, wbinvd = 1 << 6,
                     unrestricted_guest = 1 << 7, invpcid = 1 << 12;
}

namespace on_exit {
inline constexpr u32 save_debug = 1 << 2, long_mode = 1 << 9, switch_pat = 3 << 18,
                     switch_efer = 3 << 20;
}

namespace on_entry {
inline constexpr u32 load_debug = 1 << 2, long_mode = 1 << 9, load_pat = 1 << 14,
                     load_efer = 1 << 15;
}

// In `interruptibility`.
inline constexpr u32 after_sti = 1 << 0, after_mov_ss = 1 << 1, in_nmi = 1 << 3;
inline constexpr u32 in_shadow = after_sti | after_mov_ss;

/// In `pending_debug`.
inline constexpr u64 single_step = bit(14);

/// In `exit_event`, and in the qualification of an EPT violation.
inline constexpr u32 iret_ended_nmi = 1 << 12;

inline constexpr u32 unusable_segment = 1 << 16;

inline u64 read(Field field) {
    u64 value;
    asm volatile("vmread %1, %0" : "=r"(value) : "r"(u64{field}) : "cc");
    return value;
}

inline void write(Field field, u64 value) {
    asm volatile("vmwrite %1, %0" : : "r"(u64{field}), "rm"(value) : "cc");
}

inline void load(Physical region) {
    asm volatile("vmptrld %0" : : "m"(region) : "cc", "memory");
}

inline void clear(Physical region) {
    asm volatile("vmclear %0" : : "m"(region) : "cc", "memory");
}

}  // namespace cairn::kernel::vmcs
