// The state in which a vCPU starts without a kernel.
#pragma once

#include <algorithm>
#include <cairn/cpu_state.hpp>
#include <cairn/x86.hpp>

namespace cairn::vmm {

/// Sets all groups of `entry_state` as an INIT does (SDM 3A, table 10-1), with caches on as
/// firmware leaves them.
inline void enter_real_mode(CpuState& state, u16 segment, u16 offset) {
    constexpr u16 code = 0x9b, data = 0x93, local_table = 0x82, busy_task = 0x8b;
    constexpr u32 limit = 0xffff;
    std::ranges::fill(state.gpr, 0);
    state.rip = offset;
    state.rflags = rflags::always_one;
    state.cr0 = cr0::et;
    state.cr3 = state.cr4 = state.efer = state.privilege = 0;
    std::ranges::fill(state.segment, Segment{0, data, limit, 0});
    state.segment[cs] = {segment, code, limit, segment * u64{16}};
    state.ldtr = {0, local_table, limit, 0};
    state.tr = {0, busy_task, limit, 0};
    state.gdtr = state.idtr = {0, 0, limit, 0};
}

}  // namespace cairn::vmm
