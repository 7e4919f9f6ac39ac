// The exits that instructions cause, other than MSR accesses and HLT.
#include "vmm/cpu/virtual_cpu.hpp"

#include "lib/log.hpp"

namespace cairn::vmm {

VirtualCpu::VirtualCpu(Machine& machine, unsigned number, CpuState& state, const CpuidTable& cpuid)
    : state_(state), machine_(machine), number_(number), neighbours_(machine.neighbours(number)),
      cpuid_(cpuid), passive_msrs_(cpuid.features()),
      emulator_(state, machine.memory, *this, cpuid.features().physical_bits) {}

State VirtualCpu::handle_shared(Exit exit, State loaded) {
    if (exit == Exit::pause) {
        state_.begin(loaded);
        on_pause();
        return state_.changed();
    }
    machine_.enter();
    // An INIT has reset the local APIC already, so the instruction that it overtook must not run.
    bool overtaken = exit != Exit::startup && chipset().signals(number_).init;
    if (overtaken && exit == Exit::deadline)
        deadline_ = never;
    State changed = handle(overtaken ? Exit::recall : exit, loaded);
    if (machine_.leave(number_) & neighbours_)
        expect_spin();
    return changed;
}

void VirtualCpu::on_port() {
    PortAccess access{state_->detail};
    if (access.detail & PortAccess::string) [[unlikely]]
        return on_port_string(access);

    unsigned size = access.size();
    if (access.detail & PortAccess::in) {
        u32 value = chipset().read_port(access.port(), size);
        u64& accumulator = state_.overwrite(State::accumulators).gpr[rax];
        if (size == 1)
            accumulator = (accumulator & ~u64{0xff}) | u8(value);
        else if (size == 2)
            accumulator = (accumulator & ~u64{0xffff}) | u16(value);
        else
            accumulator = value;
    } else {
        chipset().write_port(access.port(), size, u32(truncate(state_->gpr[rax], size)));
    }
    state_.complete(state_->length);
}

[[gnu::noinline]] void VirtualCpu::on_port_string(PortAccess access) {
    state_.read(Emulator::state_to_emulate);
    conclude(emulator_.emulate_port_string(access));
}

void VirtualCpu::on_memory() {
    if (machine_.memory.is_guarded() && retry_in_ram()) [[unlikely]]
        return;
    if (state_->event & Event::valid) [[unlikely]] {
        // No instruction is to blame: the event's gate, descriptor or stack is not in RAM.
        return raise(exception::general_protection);
    }
    conclude(emulator_.emulate_memory_access());
}

/// An access to RAM exits if it writes to a measured file, or while another vCPU changes what is
/// protected. Once the guard has made way, the CPU can repeat it, even amid an event's delivery.
[[gnu::noinline]] bool VirtualCpu::retry_in_ram() {
    GuestPhysical address{state_->address};
    if (!machine_.memory.contains(address, 1))
        return false;
    if (state_->detail & MemoryAccess::write)
        machine_.memory.announce_write(address, 1);
    return true;
}

void VirtualCpu::on_cpuid() {
    u64 length = length_of(Operation::cpuid);
    if (length == 0)
        return;
    u32 leaf = u32(state_->gpr[rax]);
    CpuidContext context{};
    if (CpuidTable::needs_context(leaf)) {
        // Both registers can change without an exit.
        state_.read(leaf == 1 ? State::paging : State::xcr0);
        context = {state_->cr4, state_->xcr0, chipset().apic_enabled(number_)};
    }
    Cpuid answer = cpuid_.lookup(leaf, u32(state_->gpr[rcx]), context);
    auto& registers = state_.overwrite(State::accumulators).gpr;
    registers[rax] = answer.eax;
    registers[rbx] = answer.ebx;
    registers[rcx] = answer.ecx;
    registers[rdx] = answer.edx;
    state_.complete(length);
}

/// KVM's calling convention (Linux, Documentation/virt/kvm/x86/hypercalls.rst).
void VirtualCpu::on_hypercall() {
    constexpr u64 kick = 5, send_ipi = 10, no_such_call = -u64{1000};
    if (state_->privilege != 0)
        return raise(exception::invalid_opcode);
    u64 length = length_of(Operation::hypercall);
    if (length == 0)
        return;
    unsigned size = mode_of(state_.read(Emulator::state_to_decode)) == Mode::bits64 ? 8 : 4;
    auto& registers = state_.modify(State::accumulators).gpr;
    u64 result = 0;
    switch (truncate(registers[rax], size)) {
    case kick: machine_.kick(truncate(registers[rcx], size)); break;
    case send_ipi: result = send_ipis(size); break;
    default: result = no_such_call;
    }
    registers[rax] = truncate(result, size);
    state_.complete(length);
}

/// RBX and then RCX, of `size` bytes each, have a bit for each APIC ID from the one in EDX on. ESI
/// is the low half of an interrupt command.
u64 VirtualCpu::send_ipis(unsigned size) {
    constexpr u64 invalid_argument = -u64{22};
    const auto& registers = state_->gpr;
    u32 first = u32(registers[rdx]), command = u32(registers[rsi]);
    apic::Delivery delivery = apic::delivery_of(command);
    if ((delivery != apic::Delivery::fixed && delivery != apic::Delivery::nmi) ||
        (command & (apic::field::logical | apic::field::shorthand)))
        return invalid_argument;
    u64 cpus = size == 8 ? registers[rbx] : registers[rcx] << 32 | u32(registers[rbx]);
    return chipset().interrupt_cpus(first < platform::max_cpus ? cpus << first : 0, u8(command),
                                    delivery);
}

void VirtualCpu::on_instruction() {
    auto instruction = emulator_.classify();
    if (!instruction)
        suffer(instruction.error());
    else if (instruction->operation == Operation::other)
        raise(exception::invalid_opcode);
    else if (instruction->operation == Operation::wbinvd && call_bios(instruction->length))
        return;
    else if (execute(*instruction))
        state_.complete(instruction->length);
    else
        raise(exception::general_protection);
}

/// False means #GP.
bool VirtualCpu::execute(const Classification& instruction) {
    auto& registers = state_->gpr;
    switch (instruction.operation) {
    case Operation::xsetbv: {
        u64 value = registers[rdx] << 32 | u32(registers[rax]);
        if (u32(registers[rcx]) != 0 || !is_valid_xcr0(value, cpuid_.features().xcr0))
            return false;
        state_.overwrite(State::xcr0).xcr0 = value;
        return true;
    }
    case Operation::read_cr8:
        state_.modify(State::accumulators | State::registers).gpr[instruction.operand] =
            chipset().read_cr8(number_);
        return true;
    case Operation::write_cr8:
        if (registers[instruction.operand] > 0xf)
            return false;
        chipset().write_cr8(number_, u8(registers[instruction.operand]));
        return true;
    case Operation::invd:
    case Operation::wbinvd: return true;  // All that can reach the guest's RAM is coherent.
    default: return false;
    }
}

void VirtualCpu::conclude(const Attempt<State>& emulation) {
    if (!emulation) [[unlikely]]
        return suffer(emulation.error());
    state_.overwrite(*emulation);
    state_.retire();
}

[[gnu::cold, gnu::noinline]] void VirtualCpu::suffer(Failure failure) {
    switch (failure.kind) {
    case Failure::Kind::exception:
        if (failure.vector == exception::page_fault)
            state_.overwrite(State::cr2).cr2 = failure.address.value;
        raise(failure.vector, failure.error_code);
        break;
    case Failure::Kind::retry:
        state_.modify(State::paging);  // The TLB may be why the CPU saw something else than we did.
        break;
    case Failure::Kind::unsupported:
        // Not fatal, or any process in the guest that can map a device could end it.
        report_unemulated();
        raise(exception::invalid_opcode);
        break;
    }
}

[[gnu::cold, gnu::noinline]] void VirtualCpu::raise(u8 vector, u32 error_code) {
    if (!state_.raise(vector, error_code))
        on_fatal(Exit::triple_fault);
}

void VirtualCpu::report_unemulated() {
    if (reports_left_ == 0)
        return;
    --reports_left_;
    Code code = emulator_.code();
    Text<3 * Instruction::max_length> bytes;
    for (unsigned index = 0; index < code.size; ++index)
        bytes.append(" {:02x}", code[index]);
    log("the instruction at {:#x} ({}) cannot be emulated; the guest gets #UD", state_->rip,
        code.size ? bytes.view().substr(1) : "not in RAM");
}

[[gnu::cold]] void VirtualCpu::on_fatal(Exit exit) {
    machine_.flush();
    u64 rip = state_.read(State::instruction).rip;
    switch (exit) {
    case Exit::triple_fault: log("triple fault at {:#x}: the guest has crashed", rip); break;
    case Exit::task_switch:
        log("hardware task switch at {:#x}, which is not supported; in a 32-bit kernel it usually "
            "means a double fault",
            rip);
        break;
    case Exit::invalid_state:
        log("the CPU cannot run the guest's state at {:#x} (code {:#x})", rip, state_->detail);
        break;
    default: log("exit {} at {:#x} was not asked for", exit, rip);
    }
    end(Ending::failed);
}

u64 VirtualCpu::read_memory(GuestPhysical address, unsigned size) {
    settle_interrupts();
    return chipset().read_memory(number_, address, size);
}

void VirtualCpu::write_memory(GuestPhysical address, unsigned size, u64 value) {
    settle_interrupts();
    chipset().write_memory(number_, address, size, value);
}

u32 VirtualCpu::read_port(u16 port, unsigned size) {
    return chipset().read_port(port, size);
}

void VirtualCpu::write_port(u16 port, unsigned size, u32 value) {
    chipset().write_port(port, size, value);
    if (machine_.is_paused())
        stand_still();  // The string's next byte comes before this exit ends.
}

void VirtualCpu::load_state(State groups) {
    state_.read(groups);
}

}  // namespace cairn::vmm
