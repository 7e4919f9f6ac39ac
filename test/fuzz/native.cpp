// Runs the same instruction on the same random operands in the emulator and on this machine's CPU.
#include "test/fuzz/fuzz.hpp"
#include "test/host/emulator/machine.hpp"
#include "test/hostile/random.hpp"
#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>

#ifdef __x86_64__
#include <sys/mman.h>

namespace cairn::vmm::test {
namespace {

constexpr u64 status_flags = rflags::carry | rflags::parity | rflags::adjust | rflags::zero |
                             rflags::sign | rflags::overflow;

using fuzz::require;

/// XCHG RSP, [R12 + 32], which goes before and after the instruction.
constexpr u8 switch_stacks[] = {0x49, 0x87, 0x64, 0x24, 0x20};

struct NativeState {
    u64 gpr[16];
    u64 flags;
    const u8* code;
};

/// Calls `code` with the flags and with RAX, RCX, RDX, RBX, RSI, RDI and R8 to R11.
/// R12 points to `state`.
void run_natively(NativeState& state) {
    asm volatile(".macro each_register action\n"
                 "\\action rax, 0; \\action rcx, 1; \\action rdx, 2; \\action rbx, 3\n"
                 "\\action rsi, 6; \\action rdi, 7\n"
                 "\\action r8, 8; \\action r9, 9; \\action r10, 10; \\action r11, 11\n"
                 ".endm\n"
                 ".macro load name, index; mov 8*\\index(%%r12), %%\\name; .endm\n"
                 ".macro save name, index; mov %%\\name, 8*\\index(%%r12); .endm\n"
                 "mov %0, %%r12; sub $128, %%rsp\n"
                 "each_register load\n"
                 "pushq 128(%%r12); popfq; call *136(%%r12); pushfq; popq 128(%%r12); cld\n"
                 "each_register save\n"
                 "add $128, %%rsp\n"
                 ".purgem each_register; .purgem load; .purgem save"
                 :
                 : "r"(&state)
                 : "rax", "rcx", "rdx", "rbx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12",
                   "memory", "cc");
}

/// Both sides see the same bytes around one page boundary, at the same addresses. For the
/// emulator, a device lies below the boundary and RAM above it.
class Comparison {
public:
    static constexpr u64 reach = 96;

    Comparison(const Comparison&) = delete;
    Comparison() {
        void* pages = mmap(nullptr, 3 * page_size, PROT_READ | PROT_WRITE | PROT_EXEC,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
        require(pages != MAP_FAILED, "there is memory below 2 GiB");
        pages_ = static_cast<u8*>(pages);
        boundary_ = u64(pages) + page_size;
        machine_.map(boundary_ - page_size, Machine::device);
        machine_.map(boundary_, Machine::data);
        machine_.map(boundary_ + page_size, Machine::code);
        asm("mov %%cs, %0" : "=r"(machine_.state.segment[cs].selector));
        asm("mov %%ss, %0" : "=r"(machine_.segments[ss].selector));
    }
    ~Comparison() { munmap(pages_, 3 * page_size); }

    void seed(u64 value) { random_ = cairn::test::Random(value); }
    u64 random(u64 bound) { return random_.below(bound); }
    u64 rip() const { return boundary_ + page_size + sizeof(switch_stacks); }
    u64 address() { return boundary_ - 12 + random(20); }

    /// Often at the edge of a signed or an unsigned range.
    u64 operand() {
        if (random(3) == 0)
            return random_.next();
        u64 edge = random(3) == 0 ? 0 : bit((8 << random(4)) - 1);
        return edge + random(3) - 1;
    }

    /// Random prefixes for the operand size, the address size and the upper registers.
    Program prefixes() {
        Program program;
        if (random(3) == 0)
            program.push_back(0x66);
        if (random(4) == 0)
            program.push_back(0x67);
        if (random(2) == 0)
            program.push_back(u8(0x40 | random(4) << 2));
        return program;
    }

    void shuffle() {
        for (u64& value : gpr)
            value = operand();
        flags = rflags::always_one | (random_.next() & (status_flags | rflags::direction));
        bool uniform = random(4) == 0;  // So that comparisons find something equal.
        for (u64 offset = page_size - reach; offset < page_size + reach; offset += 8) {
            u64 value = uniform ? gpr[rax] : operand();
            std::memcpy(pages_ + offset, &value, 8);
            if (offset < page_size)
                machine_.put_device(Machine::device + offset, 8, value);
            else
                machine_.put(Machine::data + offset - page_size, value);
        }
    }

    void compare(const Program& program, u64 undefined_flags) {
        auto agree = [&](bool holds, const char* promise) {
            for (u8 byte : holds ? Bytes() : Bytes(program))
                std::fprintf(stderr, "%02x ", byte);
            require(holds, promise);
        };
        std::ranges::copy(gpr, machine_.state.gpr);
        machine_.state.rflags = flags;
        machine_.log.clear();
        machine_.place(program, Machine::code + sizeof(switch_stacks));
        machine_.state.rip = rip();
        auto changed = machine_.resume();
        agree(changed && machine_.state.rip == rip() + program.size(), "it is emulated");

        u8 *code = pages_ + 2 * page_size, *next = code;
        for (Bytes part : {Bytes(switch_stacks), Bytes(program), Bytes(switch_stacks)})
            next = std::ranges::copy(part, next).out;
        *next = 0xc3;
        NativeState native{{}, flags, code};
        std::ranges::copy(gpr, native.gpr);
        run_natively(native);

        for (unsigned number = 0; number < 16; number++) {
            State group = number <= rbx ? State::accumulators : State::registers;
            u64 reported = has(*changed, group) ? machine_.state.gpr[number] : gpr[number];
            agree(reported == native.gpr[number], "the registers are the CPU's");
        }
        u64 defined = (status_flags | rflags::direction) & ~undefined_flags;
        u64 reported = has(*changed, State::flags) ? machine_.state.rflags : flags;
        agree((reported & defined) == (native.flags & defined), "the flags are the CPU's");
        auto is_same = [&](auto byte) {
            return pages_[byte.first - Machine::device] == byte.second;
        };
        agree(std::memcmp(pages_ + page_size, &machine_.ram[Machine::data], reach) == 0 &&
                  std::ranges::all_of(machine_.device_bytes, is_same),
              "memory is as the CPU leaves it");
    }

    u64 gpr[16] = {};
    u64 flags = 0;

private:
    cairn::test::Random random_;
    Machine machine_;
    u8* pages_;
    u64 boundary_;
};

struct Form {
    enum Extra : u8 { none, byte, word, bit_number, offset, string };
    static constexpr int no_modrm = -2;

    Program opcode;
    int extension = -1;  ///< In the ModRM byte, in place of a register.
    Extra extra = none;
    u64 undefined_flags = 0;
    bool takes_size_prefix = true;
};

bool has_movbe() {
    return cpuid(1).ecx & bit(22);
}

void append(Program& program, u64 value, unsigned size) {
    for (; size > 0; size--, value >>= 8)
        program.push_back(u8(value));
}

std::vector<Form> forms() {
    using enum Form::Extra;
    constexpr u64 af = rflags::adjust, after_bit = status_flags & ~(rflags::carry | rflags::zero);
    std::vector<Form> all = {
        {{0x88}},
        {{0x89}},
        {{0x8a}},
        {{0x8b}},
        {{0xc6}, 0, byte},
        {{0xc7}, 0, word},
        {{0x63}, -1, none, 0, false},
        {{0x0f, 0xc3}, -1, none, 0, false},
        {{0x84}, -1, none, af},
        {{0x85}, -1, none, af},
        {{0xf6}, 0, byte, af},
        {{0xf7}, 0, word, af},
        {{0x86}},
        {{0x87}},
        {{0x8c}, cs},
        {{0x8c}, ss},
        {{0xff}, 6},
        {{0x8f}, 0},
        {{0x68}, Form::no_modrm, word},
        {{0x6a}, Form::no_modrm, byte},
    };
    for (u8 push_or_pop : {0x50, 0x53, 0x54, 0x58, 0x5b, 0x5c})
        all.push_back({{push_or_pop}, Form::no_modrm});
    for (u8 move : {0xa0, 0xa1, 0xa2, 0xa3})
        all.push_back({{move}, Form::no_modrm, offset});
    for (u8 opcode : {0xa4, 0xa5, 0xa6, 0xa7, 0xaa, 0xab, 0xac, 0xad, 0xae, 0xaf})
        all.push_back({{opcode}, Form::no_modrm, string});
    for (u8 second : {0xb0, 0xb1, 0xb6, 0xb7, 0xbe, 0xbf, 0xc0, 0xc1})
        all.push_back({{0x0f, second}});
    if (has_movbe())
        for (u8 movbe : {0xf0, 0xf1})
            all.push_back({{0x0f, 0x38, movbe}});
    for (int operation = 0; operation < 8; operation++) {
        u64 undefined = operation == 1 || operation == 4 || operation == 6 ? af : 0;
        for (int variant = 0; variant < 4; variant++)
            all.push_back({{u8(8 * operation + variant)}, -1, none, undefined});
        all.push_back({{0x80}, operation, byte, undefined});
        all.push_back({{0x81}, operation, word, undefined});
        all.push_back({{0x83}, operation, byte, undefined});
    }
    for (int operation = 0; operation < 4; operation++) {
        u8 unary = operation < 2 ? 0xfe : 0xf6;
        all.push_back({{unary}, operation});
        all.push_back({{u8(unary + 1)}, operation});
        all.push_back({{0x0f, 0xba}, 4 + operation, byte, after_bit});
        all.push_back({{0x0f, u8(0xa3 + 8 * operation)}, -1, bit_number, after_bit});
    }
    return all;
}

/// [rsi + rdi * scale + 8 bits], [rsi + 32 bits], [rsp + 8 bits], [address] or [rip + 32 bits].
void add_memory_operand(Comparison& c, Program& program, u64 number, unsigned bytes_after) {
    u64 target = c.address(), scale = c.random(4);
    auto displacement = i8(c.random(256));
    auto add_mode = [&](u8 mode) { program.push_back(u8(mode | number << 3)); };
    switch (c.random(6)) {
    case 0:
        c.gpr[rsi] = target - displacement * 0x1'0001;
        add_mode(0x86);
        return append(program, displacement * 0x1'0001, 4);
    case 1:
        add_mode(0x44);
        program.push_back(0x24);
        c.gpr[rsp] = c.address() - 16;
        return append(program, target - c.gpr[rsp], 1);
    case 2:
        add_mode(0x04);
        program.push_back(0x25);
        return append(program, target, 4);
    case 3:
        add_mode(0x05);
        return append(program, target - (c.rip() + program.size() + 4 + bytes_after), 4);
    default:
        c.gpr[rsi] = target - (c.gpr[rdi] << scale) - displacement;
        add_mode(0x44);
        program.push_back(u8(scale << 6 | rdi << 3 | rsi));
        append(program, displacement, 1);
    }
}

/// Also sets the registers that say where its operands are.
Program encode(Comparison& c, const Form& form) {
    using enum Form::Extra;
    Program program = c.prefixes();
    if (form.extension >= 0 && !program.empty() && (program.back() & 0xf0) == 0x40)
        program.back() &= ~4;  // There is no register to extend.
    u8 rex = !program.empty() && (program.back() & 0xf0) == 0x40 ? program.back() : 0;
    if (!form.takes_size_prefix)
        std::erase(program, 0x66);
    bool is_16_bit = std::ranges::count(program, 0x66) && !(rex & 8);
    bool has_short_addresses = std::ranges::count(program, 0x67);
    unsigned size = form.extra == word ? 4 >> is_16_bit : form.extra == byte;
    program.insert(program.end(), form.opcode.begin(), form.opcode.end());
    c.gpr[rsp] = c.address();

    if (form.extra == offset) {
        append(program, c.address(), has_short_addresses ? 4 : 8);
    } else if (form.extra == string) {
        if (u64 repeat = c.random(3))
            program.insert(program.begin(), u8(0xf1 + repeat));
        c.gpr[rcx] = c.random(9);
        c.gpr[rsi] = c.address();
        c.gpr[rdi] = c.address();
    } else if (form.extension != Form::no_modrm) {
        // Without REX, byte instructions name AH to BH with 4 to 7; others would reach RBP.
        bool may_be_high = !rex && form.opcode.size() == 1 && form.opcode[0] % 2 == 0;
        u64 number = form.extension >= 0 ? form.extension : c.random(may_be_high ? 8 : 4);
        if (form.extra == bit_number)
            c.gpr[number + (rex & 4 ? 8 : 0)] = c.random(1000) - 500;
        add_memory_operand(c, program, number, size);
        if (has_short_addresses)
            c.gpr[rsi] ^= c.operand() << 32;
    }
    append(program, c.operand(), size);
    return program;
}

/// The input only seeds the operands: every form is tried once.
void compare_all(Bytes input) {
    static Comparison c;
    static const std::vector<Form> all = forms();
    c.seed(std::hash<std::string>()({input.begin(), input.end()}));

    // libFuzzer's timer must not find the stack pointer among the operands.
    sigset_t timer, before;
    sigemptyset(&timer);
    sigaddset(&timer, SIGALRM);
    sigprocmask(SIG_BLOCK, &timer, &before);
    for (const Form& form : all) {
        c.shuffle();
        c.compare(encode(c, form), form.undefined_flags);
    }
    sigprocmask(SIG_SETMASK, &before, nullptr);
}

const fuzz::Target target("native", compare_all, fuzz::noise<100, 100>);

TEST_CASE("the comparison with the host CPU has each operation that needs no port") {
    Comparison c;
    std::set<Operation> missing;
    for (u8 number = u8(Operation::move); number < u8(Operation::input_string); ++number)
        missing.insert(Operation(number));
    if (!has_movbe())
        missing.erase(Operation::move_byte_swapped);
    for (const Form& form : forms()) {
        Program program = encode(c, form);
        Code code{.size = unsigned(program.size())};
        std::memcpy(code.words, program.data(), program.size());
        missing.erase((*Decoder().decode(code, Mode::bits64, 0))->operation);
    }
    CHECK(missing.empty());
}

}  // namespace
}  // namespace cairn::vmm::test
#endif
