// The few x86-64 instructions that the profiler must recognize, by their bytes.
#pragma once

#include "kernel/virtualization/vmcb.hpp"
#include "kernel/x86/constants.h"

#include <string_view>

namespace cairn::profiler {

using namespace std::string_view_literals;

/// The last instruction of a block, if it tells on which stack the next one runs.
enum class Transfer : u8 { other, call, ret, syscall, vmrun };

/// From the opcode on.
inline std::string_view without_prefixes(std::string_view bytes) {
    auto is_prefix = [](char byte) {
        return (byte & 0xf0) == 0x40 || "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf2\xf3"sv.contains(byte);
    };
    while (!bytes.empty() && is_prefix(bytes.front()))
        bytes.remove_prefix(1);
    return bytes;
}

inline Transfer transfer_of(std::string_view bytes) {
    std::string_view code = without_prefixes(bytes);
    if (code == "\xe8\x01\0\0\0"sv)  // Only fills the return predictor, and never returns.
        return Transfer::other;
    if (code.starts_with('\xe8') ||
        (code.size() > 1 && code[0] == '\xff' && (code[1] & 070) == 020))
        return Transfer::call;
    if (code == "\xc3")
        return Transfer::ret;
    if (code == "\x0f\x01\xd8")
        return Transfer::vmrun;
    return code == "\x0f\x05" ? Transfer::syscall : Transfer::other;
}

/// MOVS, CMPS, STOS, LODS or SCAS with a REP prefix.
inline bool is_repeated(std::string_view bytes) {
    std::string_view code = without_prefixes(bytes);
    return code.size() == 1 && "\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf"sv.contains(code[0]) &&
           bytes.find_first_of("\xf2\xf3") != std::string_view::npos;
}

/// How the kernel drops its stack: mov %gs:CPU_STACK_TOP, %rsp.
inline bool loads_kernel_stack(std::string_view bytes) {
    static_assert(CPU_STACK_TOP == 8);
    return bytes == "\x65\x48\x8b\x24\x25\x08\0\0\0"sv;
}

/// How a component gets its stack: lea ...(%rip), %rsp.
inline bool loads_first_stack(std::string_view bytes) {
    return bytes.starts_with("\x48\x8d\x25");
}

/// A MOV to or from where a VMCB has the guest's RAX, which every host must move itself.
inline bool may_move_guests_rax(std::string_view bytes) {
    static_assert(offsetof(kernel::Vmcb, rax) == 0x5f8);
    std::string_view code = without_prefixes(bytes);
    return (code.starts_with('\x89') || code.starts_with('\x8b')) &&
           code.ends_with("\xf8\x05\0\0"sv);
}

/// A PUSH or MOV of RCX to memory.
inline bool stores_rcx(std::string_view bytes) {
    bool is_move = bytes.size() > 2 && bytes.starts_with("\x48\x89") && (bytes[2] & 070) == 010 &&
                   (bytes[2] & 0300) != 0300;
    return is_move || bytes == "\x51";
}

}  // namespace cairn::profiler
