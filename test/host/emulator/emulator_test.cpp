// What a comparison with the host CPU cannot show: other modes, devices, faults and hostile code.
#include "test/host/emulator/machine.hpp"
#include <algorithm>
#include <cstring>

namespace cairn::vmm::test {
namespace {

using enum Transfer::Kind;
constexpr u64 code = Machine::code, data = Machine::data, device = Machine::device;
constexpr u8 general_protection = exception::general_protection;
const Program load_eax = {0x8b, 0x03};   // mov eax, [rbx]
const Program store_eax = {0x89, 0x03};  // mov [rbx], eax

PortAccess port_access(u64 direction, u64 size, u64 port) {
    return PortAccess::of(u16(port), unsigned(size), direction | PortAccess::string);
}

TEST_CASE("a load makes one access, and needs and changes no more state than it must") {
    Machine m;
    m.put_device(device + 0x30, 4, 0x1234'5678);
    m.state.gpr[rbx] = device + 0x30;
    m.state.gpr[rax] = ~u64{0};
    CHECK(m.run(load_eax).value() == (State::accumulators | State::instruction));
    CHECK(m.state.gpr[rax] == 0x1234'5678);
    CHECK(m.log == Transfers{{read, device + 0x30, 4, 0x1234'5678}});
    CHECK(m.loaded == State::none);

    m.state.rflags |= rflags::resume;
    CHECK(m.run(store_eax).value() == (State::flags | State::instruction));
    CHECK(m.state.rflags == rflags::always_one);
}

TEST_CASE("every form of address reaches its operand") {
    struct Case {
        Mode mode;
        Program program;
        u64 address;
    };
    const Case cases[] = {
        {Mode::bits64, {0xa0, 1, 0, 0x0a, 0, 0, 0, 0, 0}, device + 1},        // mov al, [moffs64]
        {Mode::bits64, {0x8a, 0x05, 0, 0xf0, 0x09, 0}, device + 6},           // [rip + 0x9f000]
        {Mode::bits64, {0x65, 0x8a, 0x03}, device + 0x520},                   // gs:[rbx]
        {Mode::bits64, {0x65, 0x67, 0x8a, 0x06}, device + 0x4f0 + 0x10'000},  // gs:[esi]
        {Mode::bits64, {0x43, 0x8a, 0x04, 0x2c}, device + 3},                 // [r12 + r13]
        {Mode::bits32, {0xa0, 0, 0, 0xe0, 0xfe}, 0xfeea'0300},                // ds:[moffs32]
        {Mode::bits32, {0x8a, 0x45, 0xff}, device + 0x23f},                   // ss:[ebp - 1]
        {Mode::bits32, {0x67, 0x8a, 0x00}, device + 0x310},                   // ds:[bx + si]
        {Mode::bits16, {0x8a, 0x02}, device + 0x230},                         // ss:[bp + si]
        {Mode::bits16, {0x26, 0xa0, 0x00, 0x90}, device + 0x9000},            // es:[moffs16]
        {Mode::bits16, {0x67, 0x8a, 0x04, 0x5b}, device + 0x360},             // ds:[ebx * 3]
    };
    for (const Case& test : cases) {
        CAPTURE(&test - cases);
        Machine m(test.mode);
        if (test.mode == Mode::bits64)
            m.map(device + 0x10'000, device + 0x10'000);
        for (auto number : {es, ss, ds, fs, gs})
            m.segments[number].base = device + 0x100 * number;
        m.state.gpr[rbx] = 0x20;
        m.state.gpr[rbp] = 0x40;
        m.state.gpr[rsi] = 0x7'0000'fff0;
        m.state.gpr[r12] = device;
        m.state.gpr[r13] = 3;
        REQUIRE(m.run(test.program));
        CHECK(m.log == Transfers{{read, test.address, 1, 0}});
        CHECK(m.state.rip == code + test.program.size());
    }
}

TEST_CASE("a selector can be stored, but not loaded") {
    Machine m;
    m.segments[ds].selector = 0x2b;
    m.state.gpr[rbx] = device;
    CHECK(m.run({0x8c, 0x1b}));
    CHECK(fails_with(m.run({0x8e, 0x1b}), Failure::unsupported()));
    CHECK(m.log == Transfers{{write, device, 2, 0x2b}});
}

TEST_CASE("an operand that crosses a page is split into aligned pieces, or faults whole") {
    Machine m;
    m.state.gpr[rax] = 0x8877'6655'4433'2211;
    m.state.gpr[rbx] = device + 0xffd;
    CHECK(m.run({0x48, 0x89, 0x03}));
    CHECK(m.log == Transfers{{write, device + 0xffd, 1, 0x11},
                             {write, device + 0xffe, 2, 0x3322},
                             {write, device + 0x1000, 4, 0x7766'5544},
                             {write, device + 0x1004, 1, 0x88}});
    m.log.clear();
    m.map(device + page_size, device + page_size, page_entry::present);
    CHECK(fails_with(m.run({0x01, 0x03}), page_fault_at(device + page_size, 3)));
    CHECK(m.log.empty());
}

TEST_CASE("addresses must be canonical in 64-bit mode") {
    Machine m;
    m.state.gpr[rbx] = m.state.gpr[rbp] = bit(47) - 2;
    CHECK(raises(m.run(load_eax), general_protection));
    CHECK(raises(m.run({0x8b, 0x45, 0x08}), exception::stack));
    m.state.rip = bit(48) + code;
    CHECK(raises(m.resume(), general_protection));
}

TEST_CASE("segment limits and types are enforced") {
    Machine m(Mode::bits32);
    m.state.gpr[rbx] = m.state.gpr[rbp] = 0x100;
    m.segments[ds].limit = 0x103;
    m.segments[ss].limit = 0x102;
    CHECK(m.run(store_eax));
    CHECK(raises(m.run({0x8b, 0x45, 0x00}), exception::stack));

    m.segments[ds].attributes = 0x91;  // Read-only.
    CHECK(m.run(load_eax));
    CHECK(raises(m.run(store_eax), general_protection));
    m.segments[ds].attributes = 0x13;  // Null.
    CHECK(raises(m.run(load_eax), general_protection));

    m.segments[ds] = {0, 0x97, 0x100, 0};  // Expand-down, 16-bit.
    CHECK(raises(m.run(load_eax), general_protection));
    m.state.gpr[rbx] = 0xfffc;
    CHECK(m.run(load_eax));
    m.state.gpr[rbx] = 0xfffd;
    CHECK(raises(m.run(load_eax), general_protection));

    CHECK(m.run({0x2e, 0x8b, 0x03}));
    CHECK(raises(m.run({0x2e, 0x89, 0x03}), general_protection));
    m.state.segment[cs].attributes &= ~2;  // Execute-only.
    CHECK(raises(m.run({0x2e, 0x8b, 0x03}), general_protection));
    m.state.segment[cs].limit = code;
    CHECK(m.run({0x50 + rax}).error().vector == exception::stack);
    CHECK(raises(m.run({0x26, 0x8b, 0x03}), general_protection));
}

TEST_CASE("real mode has limits but no types") {
    Machine m(Mode::bits16);
    CHECK(m.run({0x2e, 0x89, 0x07}));  // mov cs:[bx], ax
    m.state.gpr[rbx] = 0xffff;
    CHECK(raises(m.run({0x89, 0x07}), general_protection));
}

TEST_CASE("alignment is checked in ring 3, on request") {
    Machine m;
    m.state.gpr[rbx] = device + 2;
    m.state.cr0 |= cr0::am;
    m.state.rflags |= rflags::alignment_check;
    CHECK(m.run(load_eax));
    m.state.privilege = 3;
    CHECK(raises(m.run(load_eax), exception::alignment_check));
    CHECK(m.run({0x66, 0x8b, 0x03}));
}

TEST_CASE("invalid instructions fault, and unknown ones are told apart") {
    Machine m;
    m.state.gpr[rbx] = device;
    CHECK(raises(m.run({0xf0, 0x8b, 0x03}), exception::invalid_opcode));
    CHECK(raises(m.run({0x0f, 0x0b}), exception::invalid_opcode));
    CHECK(raises(m.run(Program(15, 0x66)), general_protection));
    for (const Program& program : {Program{0xf2, 0x0f, 0x10, 0x03}, {0x0f, 0x22, 0xd8}, {0x6e}})
        CHECK(fails_with(m.run(program), Failure::unsupported()));
    CHECK(m.emulator.code()[0] == 0x6e);
    m.state.rip = device;
    CHECK(fails_with(m.resume(), Failure::unsupported()));
    CHECK(m.log.empty());
}

TEST_CASE("a fetch faults only for the bytes that the instruction has, cached or not") {
    Machine m;
    m.state.gpr[rbx] = device;
    u64 next = code + page_size;
    CHECK(m.run(load_eax, next - 2));
    m.map(next, next);
    CHECK(m.run({0x8b, 0x43, 0x00}, next - 2));
    m.map(next, next, marked | page_entry::no_execute);
    CHECK(fails_with(m.run({0x8b, 0x43, 0x00}, next - 2), page_fault_at(next, 0x11)));
}

TEST_CASE("the cache follows a change of bytes or of mode") {
    Machine m;
    m.state.gpr[rbx] = device;
    for (u8 last : {1, 2}) {
        CHECK(m.run({0xc7, 0x83, 0, 0, 0, 0, 0, 0, 0, last}));
        CHECK(m.log.back().value == u64{last} << 24);
    }
    CHECK(m.run({0x48, 0x89, 0x03}));
    m.state.segment[cs].attributes = code_attributes | Segment::big;  // Now DEC EAX comes first.
    m.state.segment[cs].limit = ~0U;
    CHECK(fails_with(m.run({0x48, 0x89, 0x03}), Failure::unsupported()));
}

TEST_CASE("PUSH and POP move the stack pointer only once nothing can fault") {
    Machine m;
    m.put_device(device, 8, 77);
    m.state.gpr[rbx] = device;
    m.state.gpr[rsp] = data;
    CHECK(fails_with(m.run({0xff, 0x33}), page_fault_at(data - 8, 2)));
    CHECK(m.log.empty());

    m.state.gpr[rsp] = data + 16;
    CHECK(m.run({0xff, 0x33}));
    CHECK(m.state.gpr[rsp] == data + 8);
    CHECK(m.run({0x8f, 0x04, 0x24}));  // pop [rsp]
    CHECK(m.get(data + 16) == 77);

    m.state.gpr[rsp] = device + 8;
    CHECK(m.run({0x6a, 0xfe}));
    CHECK(m.run({0x59}));
    CHECK(m.state.gpr[rcx] == ~u64{1});

    Machine real(Mode::bits16);
    real.segments[ss].base = device;
    real.state.gpr[rsp] = 0x5'0000;
    CHECK(real.run({0x6a, 0xfe}));
    CHECK(real.state.gpr[rsp] == 0x5'fffe);
    CHECK(real.log == Transfers{{write, device + 0xfffe, 2, 0xfffe}});
}

TEST_CASE("a long REP goes on over several exits, one element each when single-stepping") {
    Machine m;
    m.state.gpr[rdi] = device;
    m.state.gpr[rcx] = Emulator::elements_per_exit + 3;
    CHECK(!has(m.run({0xf3, 0xab}).value(), State::instruction));
    CHECK(m.state.gpr[rcx] == 3);
    m.state.rflags |= rflags::trap;
    CHECK(m.resume());
    CHECK(m.state.gpr[rcx] == 2);
    m.state.rflags &= ~rflags::trap;
    CHECK(m.resume());
    CHECK(m.state.rip == code + 2);
    CHECK(m.log.size() == Emulator::elements_per_exit + 3);
}

TEST_CASE("16-bit string pointers wrap, and only the source's segment can be overridden") {
    Machine m(Mode::bits16);
    m.segments[es].base = device;
    m.segments[fs].base = data;
    m.put<u16>(data, 0x0201);
    m.state.gpr[rcx] = 0x7'0002;
    m.state.gpr[rdi] = 0x9'ffff;
    CHECK(m.run({0xf3, 0x64, 0xa4}));
    CHECK(m.log == Transfers{{write, device + 0xffff, 1, 1}, {write, device, 1, 2}});
    CHECK(m.state.gpr[rcx] == 0x7'0000);
    CHECK(m.state.gpr[rdi] == 0x9'0001);
}

TEST_CASE("INS keeps its progress at a fault, and reads no value that it cannot store") {
    Machine m;
    m.state.gpr[rdx] = 0x1f0;
    m.state.gpr[rcx] = 5;
    m.state.gpr[rdi] = data + page_size - 4;
    m.place({0xf3, 0x66, 0x6d});
    auto access = port_access(PortAccess::in, 2, 0x1f0);
    CHECK(m.emulator.emulate_port_string(access));
    CHECK(m.get<u32>(data + page_size - 4) == 0x0002'0001);
    CHECK(fails_with(m.emulator.emulate_port_string(access), page_fault_at(data + page_size, 2)));
    CHECK(m.state.gpr[rcx] == 3);
    CHECK(m.port_reads == 2);
}

TEST_CASE("OUTS makes only the port access that the CPU allowed") {
    Machine m;
    m.put<u16>(data, 0x0201);
    m.state.gpr[rdx] = 0x3f8;
    m.state.gpr[rcx] = 2;
    m.state.gpr[rsi] = data + 1;
    m.state.rflags |= rflags::direction;
    m.place({0xf3, 0x6e});
    for (auto other :
         {port_access(PortAccess::in, 1, 0x3f8), port_access(0, 2, 0x3f8), port_access(0, 1, 0x80)})
        CHECK(fails_with(m.emulator.emulate_port_string(other), Failure::retry()));
    CHECK(m.emulator.emulate_port_string(port_access(0, 1, 0x3f8)));
    CHECK(m.log == Transfers{{out, 0x3f8, 1, 2}, {out, 0x3f8, 1, 1}});
}

TEST_CASE("a length counts prefixes, and is zero once the instruction has gone") {
    const std::pair<Operation, Program> cases[] = {
        {Operation::cpuid, {0x0f, 0xa2}},           {Operation::read_msr, {0x0f, 0x32}},
        {Operation::write_msr, {0x0f, 0x30}},       {Operation::halt, {0xf4}},
        {Operation::hypercall, {0x0f, 0x01, 0xd9}}, {Operation::breakpoint, {0xcc}},
    };
    for (Mode mode : {Mode::bits16, Mode::bits32, Mode::bits64}) {
        for (auto [operation, program] : cases) {
            Machine m(mode);
            m.place(program);
            CHECK(m.emulator.length_of(operation) == program.size());
            program.insert(program.begin(), {0x2e, 0x67});
            m.place(program, code + page_size - program.size());
            CHECK(m.emulator.length_of(operation) == program.size());
            m.place({0x0f, 0x31});
            CHECK(m.emulator.length_of(operation) == 0);
        }
    }
    Machine m;
    m.place({0x0f, 0xa2});
    m.map(code, code, marked | page_entry::no_execute);
    CHECK(m.emulator.length_of(Operation::cpuid) == 0);
}

TEST_CASE("rare instructions are classified, and privileged ones refused outside ring 0") {
    const std::pair<Program, Classification> cases[] = {
        {{0x0f, 0x01, 0xd1}, {Operation::xsetbv, 3, rax}},
        {{0x45, 0x0f, 0x22, 0xc1}, {Operation::write_cr8, 4, r9}},
        {{0x44, 0x0f, 0x20, 0xc3}, {Operation::read_cr8, 4, rbx}},
        {{0x0f, 0x08}, {Operation::invd, 2, rax}},
        {{0x0f, 0x09}, {Operation::wbinvd, 2, rax}},
        {{0xf3, 0x0f, 0x09}, {Operation::wbinvd, 3, rax}},
        {{0x0f, 0x33}, {Operation::rdpmc, 2, rax}},
        {{0x0f, 0x01, 0xc9}, {Operation::other, 3, rax}},
        {{0x0f, 0x22, 0xc1}, {Operation::other, 3, rax}},
    };
    for (const auto& [program, expected] : cases) {
        Machine m;
        m.state.cr4 |= cr4::osxsave;
        m.place(program);
        auto [operation, length, operand] = m.emulator.classify().value();
        CHECK((operation == expected.operation && length == expected.length &&
               operand == expected.operand));
        m.state.privilege = 3;
        CHECK(raises(m.emulator.classify(), general_protection) ==
              (operation != Operation::rdpmc && operation != Operation::other));
    }
    Machine m;
    m.place({0x0f, 0x01, 0xd1});
    CHECK(raises(m.emulator.classify(), exception::invalid_opcode));
}

}  // namespace
}  // namespace cairn::vmm::test
