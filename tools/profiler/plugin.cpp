// A plugin for QEMU that counts each instruction under its component and its call stack, and each
// VM exit under its guest and its reason. Its one argument is records=FILE.
//
// It sees code and memory, but no registers. So it follows CALL and RET to know the stack, and
// finds the kernel's Cpu, the VMCB and the guest's RCX by watching the instructions that access
// them.
#include "tools/profiler/opcodes.hpp"
#include "tools/profiler/qemu.hpp"
#include "tools/profiler/records.hpp"

#include <cstdio>
#include <deque>
#include <fcntl.h>
#include <map>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace cairn::profiler {
namespace {

using kernel::SvmExit;
using kernel::Vmcb;

// From kernel/kernel.ld and lib/component.ld.
constexpr u64 kernel_size = 2 * MiB, component_base = 0x40'0000;

constexpr unsigned max_depth = 200;  ///< Deeper calls count as part of their caller.

/// A guest can name any number of addresses, which must not fill the file.
constexpr u64 max_details = 1 << 16, no_detail = ~u64{0};

/// Instructions that QEMU has translated together. Only a fault or an exit cuts them short.
struct Block {
    u64 address = 0, last_address = 0;
    const u8* storage = nullptr;
    std::string sizes;  ///< One byte for each instruction.
    Transfer transfer = Transfer::other;
    bool ends_repeated = false;
    bool starts_stack = false;
    u64 program = 0;  ///< The fingerprint, once it is known.

    /// For each call that has led here, the instructions' records.
    std::map<const Record*, std::vector<Record*>> records;

    u64 end() const { return last_address + u8(sizes.back()); }
};

struct Stack {
    Record* program = nullptr;
    Record* frame = nullptr;
    unsigned depth = 0;
    u64 after_syscall = 0;  ///< If that is how it has last entered the kernel.

    void start(Record& root) { *this = {&root, &root}; }
};

struct Cpu {
    Block* block = nullptr;  ///< What runs, and has yet to be counted...
    Stack* stack = nullptr;  ///< ...on this stack, if it is Cairn's code.
    bool repeats = false;

    Stack kernel;
    u64 kernels_cpu = 0;  ///< The address of its kernel::Cpu.

    u64 vmcb = 0;
    Record* guest = nullptr;       ///< The one that runs or ran last.
    const u8* way_back = nullptr;  ///< While it runs: the storage of the host's next instruction.
    bool offered_interrupt = false;

    Record* exit = nullptr;  ///< What the host's instructions are charged to.
    std::unordered_map<const Record*, Record*> last_exits;  ///< By the VMM's space.
    Record new_exit{};                                      ///< Until its RCX is known.

    bool awaits_rcx() const { return exit == &new_exit; }
};

class Profiler {
public:
    Profiler(std::span<Record> file, size_t cpus) : records_(file), cpus_(cpus) {}

    void translate(qemu::Translation* translation);

    void forget_blocks() {
        count_block();
        for (Cpu& cpu : cpus_)
            cpu.block = nullptr;
        blocks_.clear();
    }

private:
    void watch(const Block& block, qemu::Instruction* instruction, std::string_view bytes);
    bool follows_exit(const Block& block) const;
    void begin_block(unsigned number, Block& block);
    void count_block();
    void count_on_stack(Stack& stack, Block& block, u64 begun, bool repeats);
    void follow(Stack& stack, const Block& block, Transfer transfer);
    Stack* find_stack(unsigned number, Block& block);
    Stack& enter_component(unsigned number, Block& block);
    void prepare_entry(unsigned number);
    void count_exit(unsigned number, u32 guests_ecx);
    Record& current_space(unsigned number);
    Record& program_of(unsigned number, Block& block, const Record& parent, u64 base);

    Records records_;
    Record& outside_ = records_.child(records_.top(), Kind::outside);
    qemu::Tally tally_;
    std::deque<Block> blocks_;
    std::vector<Cpu> cpus_;
    unsigned running_ = 0;
    std::unordered_map<u64, Stack> threads_;  ///< By the address of the kernel's object.
};

Profiler* profiler;

void Profiler::translate(qemu::Translation* translation) {
    Block& block = blocks_.emplace_back();
    for (size_t index = 0; index < qemu::instruction_count(translation); ++index) {
        qemu::Instruction* instruction = qemu::instruction_at(translation, index);
        std::string bytes = qemu::bytes_of(instruction);
        block.last_address = qemu::address_of(instruction);
        if (index == 0) {
            block.address = block.last_address;
            block.storage = qemu::storage_of(instruction);
        }
        block.sizes.push_back(char(bytes.size()));
        block.transfer = transfer_of(bytes);
        block.ends_repeated = is_repeated(bytes);
        block.starts_stack |= loads_kernel_stack(bytes) || loads_first_stack(bytes);
        tally_.watch(instruction);
        watch(block, instruction, bytes);
    }
    auto begin = [](unsigned number, void* begun) {
        profiler->begin_block(number, *static_cast<Block*>(begun));
    };
    qemu::before(translation, begin, &block);
}

/// Whether a guest will run this is not known yet, so each callback must ask.
void Profiler::watch(const Block& block, qemu::Instruction* instruction, std::string_view bytes) {
    if (loads_kernel_stack(bytes)) {
        qemu::after_access(instruction, [](unsigned number, u32, u64 address, void*) {
            if (Cpu& cpu = profiler->cpus_[number]; cpu.stack == &cpu.kernel)
                cpu.kernels_cpu = address - CPU_STACK_TOP;
        });
    } else if (may_move_guests_rax(bytes)) {
        qemu::after_access(instruction, [](unsigned number, u32, u64 address, void*) {
            Cpu& cpu = profiler->cpus_[number];
            if (!cpu.way_back && i64(address) < 0 && address % page_size == offsetof(Vmcb, rax))
                cpu.vmcb = address - offsetof(Vmcb, rax);
        });
    } else if (stores_rcx(bytes) && follows_exit(block)) {
        qemu::after_access(instruction, [](unsigned number, u32, u64 address, void*) {
            if (profiler->cpus_[number].awaits_rcx())
                profiler->count_exit(number, qemu::read<u32>(number, address));
        });
    }
}

bool Profiler::follows_exit(const Block& block) const {
    return std::ranges::any_of(
        cpus_, [&](const Cpu& cpu) { return cpu.way_back == block.storage || cpu.awaits_rcx(); });
}

void Profiler::begin_block(unsigned number, Block& block) {
    count_block();
    running_ = number;
    Cpu& cpu = cpus_[number];
    cpu.repeats = cpu.block && cpu.block->ends_repeated && cpu.block->last_address == block.address;
    cpu.block = &block;
    if (cpu.way_back) {
        if (block.storage != cpu.way_back)
            return;
        cpu.way_back = nullptr;
        cpu.exit = &(cpu.new_exit = {});
    }
    cpu.stack = find_stack(number, block);
    if (block.transfer == Transfer::vmrun)
        prepare_entry(number);
}

void Profiler::count_block() {
    u64 begun = tally_.take();
    Cpu& cpu = cpus_[running_];
    if (!begun || !cpu.block)
        return;
    if (cpu.way_back) {
        cpu.guest->count += begun;
        cpu.guest->second += cpu.repeats;
        return;
    }

    Block& block = *cpu.block;
    Transfer transfer = begun < block.sizes.size() ? Transfer::other : block.transfer;
    if (cpu.stack) {
        count_on_stack(*cpu.stack, block, begun, cpu.repeats);
        follow(*cpu.stack, block, transfer);
    } else {
        outside_.count += begun;
        outside_.second += cpu.repeats;
    }
    if (cpu.exit)
        cpu.exit->second += begun;
    if (transfer == Transfer::vmrun) {
        cpu.way_back = block.storage + (block.end() - block.address);
        cpu.stack = nullptr;
    }
}

void Profiler::count_on_stack(Stack& stack, Block& block, u64 begun, bool repeats) {
    if (block.starts_stack)
        stack.start(*stack.program);
    std::vector<Record*>& records = block.records[stack.frame];
    if (records.empty()) {
        u64 address = block.address;
        for (char size : block.sizes) {
            records.push_back(&records_.child(*stack.frame, Kind::instruction, address));
            address += u8(size);
        }
    }
    for (Record* record : std::span(records).first(std::min(begun, records.size())))
        ++record->count;
    records.front()->second += repeats;
}

void Profiler::follow(Stack& stack, const Block& block, Transfer transfer) {
    stack.after_syscall = transfer == Transfer::syscall ? block.end() : 0;
    if (transfer == Transfer::call) {
        if (stack.depth++ < max_depth)
            stack.frame = &records_.child(*stack.frame, Kind::call, block.last_address);
    } else if (transfer == Transfer::ret && stack.depth) {
        if (--stack.depth < max_depth)
            stack.frame = &records_.parent(*stack.frame);
    }
}

Stack* Profiler::find_stack(unsigned number, Block& block) {
    Cpu& cpu = cpus_[number];
    if (block.address - KERNEL_BASE < kernel_size) {
        if (cpu.stack != &cpu.kernel)
            cpu.kernel.start(program_of(number, block, records_.top(), KERNEL_BASE));
        return &cpu.kernel;
    }
    if (!cpu.kernels_cpu || block.address < component_base || block.address >= image_limit)
        return nullptr;
    return cpu.stack && cpu.stack != &cpu.kernel ? cpu.stack : &enter_component(number, block);
}

Stack& Profiler::enter_component(unsigned number, Block& block) {
    Cpu& cpu = cpus_[number];
    Record& space = current_space(number);
    Record& program = program_of(number, block, space, component_base);
    cpu.exit = cpu.last_exits[&space];

    // A hypercall returns or is repeated, unless it was a handler's reply.
    Stack& stack = threads_[qemu::read<u64>(number, cpu.kernels_cpu + CPU_CURRENT)];
    bool takes_call = stack.after_syscall && stack.after_syscall != block.address &&
                      stack.after_syscall != block.address + 2;
    if (takes_call || stack.program != &program)
        stack.start(program);
    return stack;
}

/// Before the block with VMRUN. A vCPU lives in its VMM's address space, so that names the guest.
void Profiler::prepare_entry(unsigned number) {
    constexpr u32 kind_bits = Event::valid | Event::type_mask;
    Cpu& cpu = cpus_[number];
    auto vmcb = qemu::read<Vmcb>(number, cpu.vmcb);
    cpu.guest = &records_.child(current_space(number), Kind::guest);
    cpu.offered_interrupt = vmcb.virtual_interrupt & Vmcb::interrupt_pending;
    if ((vmcb.injected_event & kind_bits) == (Event::valid | Event::interrupt))
        ++records_.child(*cpu.guest, Kind::interrupts).count;
}

u64 detail_of(const Vmcb& vmcb, u32 guests_ecx) {
    constexpr u64 is_write = bit(63);
    switch (vmcb.exit_code) {
    case SvmExit::port:
        return bits(vmcb.exit_info[0], 31, 16) | (vmcb.exit_info[0] & bit(0) ? 0 : is_write);
    case SvmExit::msr: return guests_ecx | (vmcb.exit_info[0] ? is_write : 0);
    case SvmExit::nested_page_fault:
        return vmcb.exit_info[1] | (vmcb.exit_info[0] & Vmcb::fault_on_write ? is_write : 0);
    case SvmExit::cpuid:
    case SvmExit::vmmcall: return u32(vmcb.rax);
    default: return no_detail;
    }
}

void Profiler::count_exit(unsigned number, u32 guests_ecx) {
    Cpu& cpu = cpus_[number];
    auto vmcb = qemu::read<Vmcb>(number, cpu.vmcb);
    if (cpu.offered_interrupt && !(vmcb.virtual_interrupt & Vmcb::interrupt_pending))
        ++records_.child(*cpu.guest, Kind::interrupts).count;

    Record& reason = records_.child(*cpu.guest, Kind::reason, std::to_underlying(vmcb.exit_code));
    u64 detail = detail_of(vmcb, guests_ecx);
    if (reason.count >= max_details && !records_.find(reason, Kind::exit, detail))
        detail = no_detail;
    Record& exit = records_.child(reason, Kind::exit, detail);
    reason.count += exit.count++ == 0;
    exit.second += cpu.new_exit.second;
    cpu.exit = cpu.last_exits[&records_.parent(*cpu.guest)] = &exit;
}

Record& Profiler::current_space(unsigned number) {
    static_assert(offsetof(GuestStart, name) == 0 && offsetof(ComponentStart, name) == 0);
    auto name = qemu::read<Name>(number, start_info_address);
    u64 key = fingerprint(std::bit_cast<std::array<u64, sizeof(Name) / sizeof(u64)>>(name));
    return records_.child(records_.top(), Kind::space, key, name);
}

Record& Profiler::program_of(unsigned number, Block& block, const Record& parent, u64 base) {
    if (!block.program)
        block.program = fingerprint(qemu::read<std::array<u64, page_size / 8>>(number, base));
    return records_.child(parent, Kind::program, block.program);
}

std::span<Record> map_records(const char* path) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return {};
    auto size = size_t(lseek(file, 0, SEEK_END));
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (start == MAP_FAILED)
        return {};
    return {static_cast<Record*>(start), size / sizeof(Record)};
}

int refuse(const char* reason) {
    std::fprintf(stderr, "Cairn's plugin: %s\n", reason);
    return 1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int qemu_plugin_version = qemu::version;

int qemu_plugin_install(u64 plugin, const qemu::Information* machine, int count, char** arguments) {
    constexpr std::string_view option = "records=";
    if (!qemu::can_read_memory())
        return refuse("this QEMU does not let it read memory");
    if (machine->most_cpus > 1 && !qemu::tells_cpus_apart())
        return refuse("this QEMU does not tell it CPUs apart; give --cpus 1");
    if (count != 1 || !std::string_view(arguments[0]).starts_with(option))
        return refuse("it takes one argument, records=FILE");
    std::span file = map_records(arguments[0] + option.size());
    if (file.empty())
        return refuse("it cannot map its file");

    profiler = new Profiler(
        file, size_t(machine->most_cpus));  // Never freed: QEMU's CPUs may run while it exits.
    qemu::on_translation(plugin, [](qemu::Translation* code) { profiler->translate(code); });
    qemu::on_flush(plugin, [] { profiler->forget_blocks(); });
    return 0;
}
}
#pragma GCC visibility pop

}  // namespace cairn::profiler
