// One vCPU's exit handlers, and all the state that the VMM keeps for it.
#pragma once

#include "vmm/cpu/cpuid.hpp"
#include "vmm/cpu/exit_state.hpp"
#include "vmm/cpu/paravirtual_eoi.hpp"
#include "vmm/cpu/passive_msrs.hpp"
#include "vmm/emulator/emulator.hpp"
#include "vmm/machine.hpp"

namespace cairn::vmm {

inline constexpr unsigned handled_exits = std::to_underlying(Exit::invalid_state) + 1;

/// The state that an exit brings: what its common case needs. The rest is fetched on demand.
constexpr State descriptor(Exit exit, bool tells_length) {
    constexpr State simple = State::accumulators | State::instruction | State::flags;
    constexpr State for_interrupts = State::flags | State::events;
    State for_length = tells_length ? State::instruction : Emulator::state_to_decode;
    switch (exit) {
    case Exit::startup: return State::none;
    case Exit::recall:
    case Exit::deadline:
    case Exit::interrupt_window: return for_interrupts;
    case Exit::port: return simple;
    case Exit::cpuid: return simple | for_length | State::paging;  // Leaf 1 reflects CR4.
    case Exit::read_msr:
    case Exit::write_msr: return simple | for_length;
    case Exit::hypercall: return Emulator::state_to_emulate;
    case Exit::pause:
    case Exit::halt: return for_interrupts | for_length;
    default: return Emulator::state_to_emulate | State::events;
    }
}

/// Used by the vCPU's handler thread alone.
class VirtualCpu final : Bus, bios::Caller {
public:
    /// `state` is in the handler's message page. For the first exit of vCPU 0 it holds the
    /// `entry_state` that the guest starts with.
    VirtualCpu(Machine& machine, unsigned number, CpuState& state, const CpuidTable& cpuid);

    unsigned number() const { return number_; }

    /// Handles an exit that brought `loaded`, and returns the groups to write back. Inlined with
    /// constant arguments, it leaves only the path of that one exit. The caller has entered the
    /// machine, if that is shared.
    [[gnu::always_inline]] State handle(Exit exit, State loaded) {
        state_.begin(loaded);
        switch (exit) {
        case Exit::startup: start(); break;
        case Exit::recall: on_recall(); break;
        case Exit::deadline: on_deadline(); break;
        case Exit::interrupt_window: attend(Window::open); break;
        case Exit::port: on_port(); break;
        case Exit::memory: on_memory(); break;
        case Exit::cpuid: on_cpuid(); break;
        case Exit::read_msr: on_read_msr(); break;
        case Exit::write_msr: on_write_msr(); break;
        case Exit::halt: on_halt(); break;
        case Exit::hypercall: on_hypercall(); break;
        case Exit::instruction: on_instruction(); break;
        default: on_fatal(exit);
        }
        if (chipset().changed(number_))
            attend();
        return state_.changed();
    }

    /// The same for a caller that has not. Only this handles Exit::pause.
    State handle_shared(Exit exit, State loaded);

private:
    enum class Activity : u8 { running, halted, awaiting_startup };

    /// Whether the CPU has just said that the guest can take an interrupt.
    enum class Window : u8 { unknown, open };

    Chipset& chipset() { return machine_.chipset; }

    // Instructions, in virtual_cpu.cpp.
    void on_port();
    void on_port_string(PortAccess access);
    void on_memory();
    bool retry_in_ram();
    void on_cpuid();
    void on_hypercall();
    u64 send_ipis(unsigned size);
    void on_instruction();
    bool execute(const Classification& instruction);
    void conclude(const Attempt<State>& emulation);
    void suffer(Failure failure);
    void raise(u8 vector, u32 error_code = 0);
    void report_unemulated();
    [[noreturn]] void on_fatal(Exit exit);

    /// Of the instruction that exited. Zero if the guest has replaced it: then it just runs again.
    [[gnu::always_inline]] u64 length_of(Operation operation) {
        if (state_->length)
            return state_->length;
        state_.read(Emulator::state_to_decode);
        unsigned length = emulator_.length_of(operation);
        if (length == 0) [[unlikely]]
            suffer(Failure::retry());
        return length;
    }

    u64 read_memory(GuestPhysical address, unsigned size) override;
    void write_memory(GuestPhysical address, unsigned size, u64 value) override;
    u32 read_port(u16 port, unsigned size) override;
    void write_port(u16 port, unsigned size, u32 value) override;
    void load_state(State groups) override;

    // MSRs, in msrs.cpp. Nothing, or false, means #GP.
    void on_read_msr();
    void on_write_msr();
    std::optional<u64> read_msr(u32 index);
    bool write_msr(u32 index, u64 value);
    std::optional<u64> read_apic_msr(u32 index);
    bool write_apic_msr(u32 index, u64 value);
    void write_tsc_deadline(u64 value);
    bool write_efer(u64 value);
    void write_tsc(u64 value);
    u64 tsc_lead() const { return machine_.clock.tsc_lead(number_); }
    u64 tsc_offset() const { return tsc_lead() - machine_.origin.host_tsc; }

    // The BIOS, in bios_calls.cpp.
    bool call_bios(u64 length);
    void rest(u64 deadline) override;

    // Interrupts and time, in interrupts.cpp.
    void on_recall();
    void on_deadline();
    void attend(Window window = Window::unknown);
    void poll();
    void deliver_nmi();
    void deliver_interrupt(Window window);
    void settle_sent_ahead();
    bool leave_shadow(Window window);
    void renew_deadline();

    // Starting, sleeping and stopping, in activity.cpp.
    void start();
    void take_signals();
    void reset(u8 start_page);
    void clear_events();
    void on_halt();
    void expect_spin();
    void on_pause();
    void sleep();
    bool can_run();
    void stand_still();
    [[noreturn]] void end(Ending ending);
    void doze(u64 deadline);

    /// Due before anything that depends on which interrupts are in service.
    void settle_interrupts() {
        if (is_sent_ahead_) [[unlikely]]
            settle_sent_ahead();
        if (eoi_.offered() && eoi_.withdraw(machine_.memory))
            chipset().end_interrupt(number_);
    }

    ExitState state_;
    Machine& machine_;
    unsigned number_;
    u64 neighbours_;  ///< The other vCPUs of this CPU.
    Activity activity_ = Activity::running;
    bool nmi_pending_ = false;
    bool is_sent_ahead_ = false;  ///< An interrupt is in service that the guest may not have yet.
    u8 reports_left_ = 10;
    u64 deadline_ = never;  ///< As the kernel has it.
    u64 last_pause_ = 0;    ///< In the host's TSC.
    unsigned pauses_ = 0;   ///< In close succession.
    ParavirtualEoi eoi_;
    CpuidTable cpuid_;
    PassiveMsrs passive_msrs_;
    Emulator emulator_;
};

}  // namespace cairn::vmm
