// Any code and any page tables against the instruction emulator and its page walker.
#include "test/fuzz/fuzz.hpp"
#include "test/host/emulator/machine.hpp"
#include <algorithm>
#include <bit>
#include <cstring>

namespace cairn::fuzz {
namespace {

using namespace vmm;
using namespace vmm::test;

/// An instruction fails without effect, or changes only the state that it reports. A twin that
/// remembers no decoded instructions does the same.
class Instructions : Choices {
public:
    explicit Instructions(Bytes input) : Choices(input) {
        for (Machine* machine : {&machine_, &twin_}) {
            machine->map(read_only, read_only, marked & ~page_entry::writable);
            machine->map(kernels, kernels, marked & ~page_entry::user);
        }
    }

    void play() {
        while (!is_over()) {
            shuffle();
            step();
        }
        require(std::memcmp(machine_.ram.data(), twin_.ram.data(), Machine::ram_size) == 0,
                "remembered instructions write what fresh ones do");
    }

private:
    static constexpr u64 read_only = Machine::data + page_size, kernels = Machine::data - page_size;

    void shuffle() {
        constexpr u64 near[] = {0,       Machine::data,   read_only, 64 * KiB,
                                4 * GiB, Machine::device, bit(47),   Machine::device + page_size};
        CpuState& state = machine_.state;
        for (Register number : {rax, rbx, rsp, rbp, rsi, rdi, Register(below(16))})
            state.gpr[number] = one_of(near) + below(16) - 8;
        state.gpr[rcx] = one_in(32) ? edgy() : below(8);
        state.rflags = rflags::always_one | (below(8) << 8 & (rflags::trap | rflags::direction));
        state.privilege = 3 * below(2);
        state.cr4 |= cr4::osxsave;
        if (one_in(8)) {
            Segment& segment = machine_.segments[below(6)];
            segment = {0, one_in(2) ? data_attributes : any<u16>(), u32(edgy()), one_of(near)};
        }
        if (!one_in(4))
            choose_code();
        u64 rip = Machine::code + page_size - 1 - below(32);
        machine_.place(code_, rip);
        twin_.place(code_, rip);
        twin_.state = state;
        std::ranges::copy(machine_.segments, twin_.segments);
    }

    void choose_code() {
        constexpr u8 prefixes[] = {0x66, 0x67, 0xf0, 0xf2, 0xf3, 0x26,
                                   0x64, 0x48, 0x44, 0x0f, 0x0f};
        constexpr u8 rows[] = {0x00, 0x10, 0x20, 0x30, 0x50, 0x60, 0x80, 0xa0, 0xb0, 0xc0, 0xf0};
        code_.clear();
        while (code_.size() < 14 && one_in(2))
            code_.push_back(one_of(prefixes));
        code_.push_back(u8(one_of(rows) + below(16)));
        for (u32 count = below(8); count != 0; --count)
            code_.push_back(byte());
        code_.resize(Instruction::max_length);
    }

    Attempt<State> emulate(Emulator& emulator, PortAccess port) {
        return port.detail ? emulator.emulate_port_string(port) : emulator.emulate_memory_access();
    }

    void step() {
        PortAccess port{};
        if (std::ranges::any_of(Bytes(code_).first(3), [](u8 byte) { return byte / 4 == 0x1b; }))
            port = PortAccess::of(u16(machine_.state.gpr[rdx]), 1 << below(3),
                                  PortAccess::string | (one_in(2) ? PortAccess::in : 0));
        machine_.log.clear();
        twin_.log.clear();
        const CpuState before = machine_.state;
        const Input ram(&machine_.ram[kernels], &machine_.ram[read_only + page_size]);
        if (auto rare = machine_.emulator.classify(); rare && rare->operation != Operation::other)
            require(before.privilege == 0 || rare->operation == Operation::rdpmc,
                    "only the kernel runs privileged instructions");

        Emulator fresh(twin_.state, twin_.memory, twin_, Machine::physical_bits);
        Attempt<State> result = emulate(machine_.emulator, port), other = emulate(fresh, port);
        require(result ? other && *other == *result : fails_with(other, result.error()),
                "a remembered instruction ends as a fresh one does");
        require(machine_.log == twin_.log && machine_.state.rip == twin_.state.rip &&
                    std::ranges::equal(machine_.state.gpr, twin_.state.gpr),
                "a remembered instruction does what a fresh one does");

        auto is_kept = [&](u64 page) {
            return std::memcmp(&ram[page - kernels], &machine_.ram[page], page_size) == 0;
        };
        require(result || (machine_.log.empty() && is_kept(Machine::data)),
                "a failure has no effect");
        require(mode_ != Mode::bits64 ||
                    (is_kept(read_only) && (before.privilege == 0 || is_kept(kernels))),
                "the page tables' rights hold");
        check_report(before, result.value_or(State::none));
        check_transfers(port);
    }

    void check_report(const CpuState& before, State changed) const {
        const CpuState& after = machine_.state;
        require((has(changed, State::accumulators) ||
                 std::equal(after.gpr, after.gpr + 4, before.gpr)) &&
                    (has(changed, State::registers) ||
                     std::equal(after.gpr + 4, after.gpr + 16, before.gpr + 4)) &&
                    (has(changed, State::flags) || after.rflags == before.rflags) &&
                    (has(changed, State::instruction) || after.rip == before.rip),
                "all that changes is reported");
        require(after.rip - before.rip <= Instruction::max_length, "RIP moves one instruction on");
    }

    void check_transfers(PortAccess port) const {
        require(machine_.log.size() <= 8 * Emulator::elements_per_exit,
                "an exit's work is bounded");
        for (auto [kind, address, size, value] : machine_.log) {
            if (kind >= Transfer::in)
                require(port.detail && address == port.port() && size == port.size() &&
                            (kind == Transfer::in) == bool(port.detail & PortAccess::in),
                        "the only port access is the one that the CPU has checked");
            else
                require(std::has_single_bit(size) && size <= 8 && address >= Machine::ram_size &&
                            address % page_size + size <= page_size,
                        "a device sees only accesses that a CPU could make");
        }
    }

    Mode mode_ = one_of({Mode::bits16, Mode::bits32, Mode::bits64, Mode::bits64});
    Machine machine_{mode_}, twin_{mode_};
    Program code_ = Program(Instruction::max_length);
};

/// Compares the walker with a plain reading of SDM 3, sections 4.3 to 4.7.
class Paging : Choices {
public:
    explicit Paging(Bytes input) : Choices(input) {}

    void play() {
        while (!is_over()) {
            shuffle();
            auto access = Access(below(3));
            Attempt<u64> expected = walk(access);
            u64 leaf_before = machine_.get(leaf_);
            auto result = PageWalker(machine_.memory, state_, Machine::physical_bits)
                              .translate({address_}, access);
            require(expected ? result && result->value == *expected
                             : fails_with(result, expected.error()),
                    "the walk ends as the manual says");
            u64 marks = page_entry::accessed | (access == Access::write ? page_entry::dirty : 0);
            require(!expected || machine_.get(leaf_) == (leaf_before | marks),
                    "the page is marked as used");
            require(expected || !((machine_.get(leaf_) ^ leaf_before) & page_entry::dirty),
                    "a fault makes no page dirty");
        }
    }

private:
    void shuffle() {
        levels_ = 2 + below(3);
        u8 bits = byte();
        auto when = [&](unsigned number, u64 flags) { return bits & bit(number) ? flags : 0; };
        state_.cr0 = cr0::pe | cr0::pg | when(0, cr0::wp);
        state_.cr4 = (levels_ > 2 ? cr4::pae : 0) | when(1, cr4::pse) | when(2, cr4::smep) |
                     when(3, cr4::smap);
        state_.efer = (levels_ == 4 ? efer::lme | efer::lma : 0) | when(4, efer::nxe);
        state_.rflags = when(5, rflags::alignment_check);
        state_.privilege = when(6, 3);
        state_.cr3 = Machine::tables;
        address_ = levels_ == 4 ? u64(sign_extend(any(), 6)) : any<u32>();

        for (unsigned level = levels_, table = Machine::tables; level != 0; --level) {
            u64 place = slot(table, level), entry = (table += page_size) | marked;
            if (is_pdpte(level))
                entry = table | page_entry::present;
            else if (level != 1 && one_in(6))
                entry = 4 * MiB * below(512) | marked | page_entry::large;
            while (one_in(4))
                entry ^= bit(one_in(2) ? below(8) : below(64));
            if (levels_ == 2)
                machine_.put(place, u32(entry));
            else
                machine_.put(place, entry);
        }
    }

    bool is_pdpte(unsigned level) const { return levels_ == 3 && level == 3; }
    unsigned shift(unsigned level) const { return 12 + (levels_ == 2 ? 10 : 9) * (level - 1); }

    u64 slot(u64 table, unsigned level) const {
        u64 index = bits(address_, shift(level + 1) - 1, shift(level));
        return table + index * (levels_ == 2 ? 4 : 8);
    }

    /// A PDPTE's low reserved bits are checked when it is loaded, not in a walk.
    u64 reserved_bits(unsigned level, bool is_large) const {
        if (levels_ == 2)
            return is_large ? bit(21) : 0;
        u64 high = (levels_ == 3 ? bit(63) : bit(52)) - bit(Machine::physical_bits);
        return high | (is_pdpte(level) || !(state_.efer & efer::nxe) ? bit(63) : 0) |
               (level == 4 ? page_entry::large : 0) | (is_large ? bit(shift(level)) - bit(13) : 0);
    }

    Attempt<u64> walk(Access access) {
        bool is_user = true, is_writable = true, is_executable = true;
        for (u64 level = levels_, table = state_.cr3;; --level) {
            if (slot(table, level) + 8 > Machine::ram_size)
                return Failure::unsupported();
            leaf_ = slot(table, level);
            u64 entry = levels_ == 2 ? machine_.get<u32>(leaf_) : machine_.get(leaf_);
            bool is_large = level != 1 && !is_pdpte(level) && (entry & page_entry::large) &&
                            (state_.cr4 & (cr4::pae | cr4::pse));
            if (!(entry & page_entry::present))
                return fault(access, 0);
            if (entry & reserved_bits(level, is_large))
                return fault(access, page_fault::present | page_fault::reserved);
            table = entry & page_entry::address;
            if (is_pdpte(level))
                continue;
            is_user &= bool(entry & page_entry::user);
            is_writable &= bool(entry & page_entry::writable);
            is_executable &= !(entry & page_entry::no_execute);
            if (level != 1 && !is_large)
                continue;
            if (!allows(access, is_user, is_writable, is_executable))
                return fault(access, page_fault::present);
            u64 size = bit(shift(level));
            u64 high = is_large && levels_ == 2 ? bits(entry, 20, 13) << 32 : 0;
            return high | align_down(table, size) | address_ % size;
        }
    }

    bool allows(Access access, bool is_user, bool is_writable, bool is_executable) const {
        bool by_user = state_.privilege == 3;
        if (by_user && !is_user)
            return false;
        if (access == Access::fetch)
            return is_executable && (by_user || !is_user || !(state_.cr4 & cr4::smep));
        if (!by_user && is_user && (state_.cr4 & cr4::smap) && state_.rflags == 0)
            return false;
        return access == Access::read || is_writable || (!by_user && !(state_.cr0 & cr0::wp));
    }

    Failure fault(Access access, u32 cause) const {
        bool has_nx = levels_ > 2 && (state_.efer & efer::nxe);
        cause |= access == Access::write ? page_fault::write : 0;
        cause |= state_.privilege == 3 ? page_fault::user : 0;
        if (access == Access::fetch && (has_nx || (state_.cr4 & cr4::smep)))
            cause |= page_fault::fetch;
        return page_fault_at(address_, cause);
    }

    Machine machine_{Mode::bits32};
    CpuState& state_ = machine_.state;
    unsigned levels_ = 0;
    u64 address_ = 0;
    u64 leaf_ = 0;  ///< The last entry that walk() has read.
};

const Target instructions("instructions", play<Instructions>, noise<60, 8000>);
const Target paging("paging", play<Paging>, noise<200, 8000>);

}  // namespace
}  // namespace cairn::fuzz
