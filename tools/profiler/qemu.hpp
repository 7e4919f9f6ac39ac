// What the profiler needs of QEMU's interface for TCG plugins, in the versions that it knows.
//
// No distribution packages the header for all of them, and each lacks functions of the others. So
// functions are looked up by name.
#pragma once

#include <algorithm>
#include <cairn/types.hpp>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <utility>

namespace cairn::profiler::qemu {

struct Translation;
struct Instruction;

using BlockCallback = void(unsigned cpu, void* argument);
using AccessCallback = void(unsigned cpu, u32 kind, u64 address, void* argument);

template <typename Signature>
struct Function {
    explicit Function(const char* name)
        : pointer(reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name))) {}

    explicit operator bool() const { return pointer != nullptr; }
    auto operator()(auto... arguments) const { return pointer(arguments...); }

    Signature* pointer;
};

struct Information {
    const char* target;
    int oldest_version, newest_version;
    bool emulates_system;
    int cpus, most_cpus;
};

/// A number for each CPU, which translated code can add to.
struct Score {
    void* board;
    size_t offset;
};

/// GLib's GByteArray.
struct ByteArray {
    u8* data;
    unsigned size;
};

inline const Function<size_t(Translation*)> instruction_count("qemu_plugin_tb_n_insns");
inline const Function<Instruction*(Translation*, size_t)> instruction_at("qemu_plugin_tb_get_insn");
inline const Function<u64(Instruction*)> address_of("qemu_plugin_insn_vaddr");
inline const Function<size_t(Instruction*)> size_of("qemu_plugin_insn_size");
/// Where QEMU keeps its bytes, which is the same in all address spaces.
inline const Function<const u8*(Instruction*)> storage_of("qemu_plugin_insn_haddr");

namespace raw {
inline const Function<void(u64, void*, void*)>
    on_translation("qemu_plugin_register_vcpu_tb_trans_cb");
inline const Function<void(u64, void (*)(), void*)> on_flush("qemu_plugin_register_flush_cb");
inline const Function<void(Translation*, BlockCallback*, int, void*)>
    on_block("qemu_plugin_register_vcpu_tb_exec_cb");
inline const Function<void(Instruction*, AccessCallback*, int, int, void*)>
    on_access("qemu_plugin_register_vcpu_mem_cb");

// Version 1 cannot read memory, but a QEMU that loads modules exports its own functions too.
inline const Function<void(Instruction*, int, u64*, u64)>
    add_to_word("qemu_plugin_register_vcpu_insn_exec_inline");
inline const Function<const char*(Instruction*)> find_bytes("qemu_plugin_insn_data");
inline const Function<void*(unsigned)> find_cpu("qemu_get_cpu");
inline const Function<int(void*, u64, void*, size_t, bool)> access_memory("cpu_memory_rw_debug");

// From version 4 on.
inline const Function<void(Instruction*, int, Score, u64)>
    add_to_score("qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu");
inline const Function<void*(size_t)> new_board("qemu_plugin_scoreboard_new");
inline const Function<u64*(void*, unsigned)> find_score("qemu_plugin_scoreboard_find");
inline const Function<size_t(Instruction*, void*, size_t)> copy_bytes("qemu_plugin_insn_data");
inline const Function<bool(u64, ByteArray*, size_t)> read_memory("qemu_plugin_read_memory_vaddr");
inline const Function<ByteArray*()> new_array("g_byte_array_new");

// From version 6 on.
inline const Function<void(u64)> set_pc("qemu_plugin_set_pc");
}  // namespace raw

/// QEMU asks for this before it tells its own, and refuses one that it does not serve.
inline const int version = raw::add_to_word ? 1 : raw::set_pc ? 7 : 4;

inline bool can_read_memory() {
    return version == 1 ? raw::find_cpu && raw::access_memory : raw::read_memory && raw::new_array;
}

/// Later versions build the CPU's number into a translation, although all CPUs share it.
inline bool tells_cpus_apart() {
    return version == 1;
}

/// In the address space of `cpu`, which must be the one that runs. Zeroes where nothing is mapped.
template <typename T>
T read(unsigned cpu, u64 address) {
    T value{};
    if (version == 1) {
        if (raw::access_memory(raw::find_cpu(cpu), address, &value, sizeof(T), false) != 0)
            return {};
    } else {
        static ByteArray* array = raw::new_array();
        if (raw::read_memory(address, array, sizeof(T)))
            std::memcpy(&value, array->data, sizeof(T));
    }
    return value;
}

inline std::string bytes_of(Instruction* instruction) {
    std::string bytes(size_of(instruction), '\0');
    if (version == 1)
        std::copy_n(raw::find_bytes(instruction), bytes.size(), bytes.data());
    else
        raw::copy_bytes(instruction, bytes.data(), bytes.size());
    return bytes;
}

/// Counts the instructions that begin, without a call out of the translated code. All CPUs must
/// run on one thread, as they do with -icount.
class Tally {
public:
    void watch(Instruction* instruction) {
        constexpr int add = 0;
        if (board_)
            raw::add_to_score(instruction, add, Score{board_, 0}, 1);
        else
            raw::add_to_word(instruction, add, &shared_, 1);
    }

    /// Those since the last call. A board has only one CPU.
    u64 take() { return std::exchange(board_ ? *raw::find_score(board_, 0) : shared_, 0); }

private:
    void* board_ = version == 1 ? nullptr : raw::new_board(sizeof(u64));
    u64 shared_ = 0;
};

inline void on_translation(u64 plugin, void (*only_callback)(Translation*)) {
    static auto* callback = only_callback;
    auto* with_plugin = +[](u64, Translation* translation) { callback(translation); };
    auto* with_argument = +[](Translation* translation, void*) { callback(translation); };
    raw::on_translation(plugin,
                        version < 7 ? reinterpret_cast<void*>(with_plugin)
                                    : reinterpret_cast<void*>(with_argument),
                        nullptr);
}

/// When QEMU has dropped all translations.
inline void on_flush(u64 plugin, void (*callback)()) {
    raw::on_flush(plugin, callback, nullptr);
}

inline constexpr int needs_no_registers = 0;

inline void before(Translation* block, BlockCallback* callback, void* argument) {
    raw::on_block(block, callback, needs_no_registers, argument);
}

inline void after_access(Instruction* instruction, AccessCallback* callback) {
    constexpr int reads_and_writes = 3;
    raw::on_access(instruction, callback, needs_no_registers, reads_and_writes, nullptr);
}

}  // namespace cairn::profiler::qemu
