// All of a guest's devices, wired together.
#pragma once

#include "vmm/devices/io_apic.hpp"
#include "vmm/devices/local_apic.hpp"
#include "vmm/devices/pic.hpp"
#include "vmm/devices/pit.hpp"
#include "vmm/devices/power.hpp"
#include "vmm/devices/rtc.hpp"
#include "vmm/devices/uart.hpp"
#include "vmm/pci/bus.hpp"

#include <cairn/x86.hpp>

namespace cairn::vmm {

enum class Com : u8 { first, second };

void for_each_bit(u64 set, auto visit) {
    for (; set; set &= set - 1)
        visit(unsigned(std::countr_zero(set)));
}

/// Decodes addresses, routes interrupts and keeps time for the devices.
///
/// After any call, a CPU for which changed() holds must look again at its interrupt, signals and
/// deadline, at power_request() and serial_output_full(), and CPU 0 at the serial ports as well.
/// While it does not hold, none of those needs attention. Calls must not overlap. `cpu` is below
/// the CPU count.
class Chipset : pci::Upstream {
public:
    /// `unix_seconds` is the time of day now. There are 1 to platform::max_cpus CPUs.
    Chipset(Clock clock, u64 unix_seconds, platform::Equipment equipment);

    /// `size` is 1, 2 or 4. Where there is no device, reads give all ones and writes are dropped.
    u32 read_port(u16 port, unsigned size);
    void write_port(u16 port, unsigned size, u32 value);

    /// The same for any address that is not RAM. `size` is 1 to 8.
    u64 read_memory(unsigned cpu, GuestPhysical address, unsigned size);
    void write_memory(unsigned cpu, GuestPhysical address, unsigned size, u64 value);

    static constexpr bool owns_msr(u32 number) {
        return number - msr::x2apic < apic::msr_count || number == msr::tsc_deadline ||
               number == msr::apic_base;
    }

    /// Nothing, or false, means #GP.
    std::optional<u64> read_msr(unsigned cpu, u32 number);
    [[nodiscard]] bool write_msr(unsigned cpu, u32 number, u64 value);

    /// Sends a fixed interrupt or an NMI to each of `cpus`, and returns how many took it.
    unsigned interrupt_cpus(u64 cpus, u8 vector, apic::Delivery delivery);

    u8 read_cr8(unsigned cpu) const { return state_.apics[cpu].task_priority() >> 4; }
    void write_cr8(unsigned cpu, u8 value);

    /// CPUID shows an APIC only while this holds.
    bool apic_enabled(unsigned cpu) const { return state_.apics[cpu].enabled(); }

    bool changed(unsigned cpu) const { return state_.changed & bit(cpu); }
    void clear_changed(unsigned cpu) { state_.changed &= ~bit(cpu); }

    void mark(unsigned cpu) { state_.changed |= bit(cpu); }
    void mark_all() { state_.changed = all_cpus(); }

    /// A bit for each CPU. The caller sees to it that they look.
    u64 take_changed() { return std::exchange(state_.changed, 0); }

    bool interrupt_pending(unsigned cpu) const;

    /// The vector to inject. Call it only when the guest can take the pending interrupt, or if
    /// can_take_back() holds.
    u8 acknowledge_interrupt(unsigned cpu);

    /// Whether take_back_interrupt() could undo that, up to the CPU's next access to its APIC.
    bool can_take_back(unsigned cpu) const {
        return !external_pending(cpu) && state_.apics[cpu].has_lone_edge();
    }
    void take_back_interrupt(unsigned cpu) {
        state_.apics[cpu].take_back();
        mark(cpu);
    }

    /// Whether the interrupt just acknowledged needs no EOI before the CPU is next marked as
    /// changed. Each new request marks it, even one that the interrupt in service holds back.
    bool eoi_can_wait(unsigned cpu) const;

    /// A write to the local APIC's EOI register, in either mode.
    void end_interrupt(unsigned cpu) { apply(cpu, state_.apics[cpu].end_interrupt()); }

    const CpuSignals& signals(unsigned cpu) const { return state_.apics[cpu].signals(); }
    CpuSignals take_signals(unsigned cpu) { return state_.apics[cpu].take_signals(); }

    /// The guest TSC value, possibly past, at which to call advance(); or `never`. CPU 0 keeps
    /// time for the shared devices.
    u64 next_deadline(unsigned cpu);
    void advance(unsigned cpu);

    /// The part of CPU 0's deadline that the shared devices need.
    u64 shared_deadline();

    /// Takes as many of `bytes` as there is room for, and returns how many. CPU 0 is marked as
    /// changed when the guest has read them all.
    size_t receive_serial(Com port, Bytes bytes);
    size_t serial_input_room(Com port) const { return uart(port).input_room(); }

    /// The BIOS's way to that input.
    size_t peek_serial_input(Com port, std::span<u8> buffer) const {
        return uart(port).peek_input(buffer);
    }
    void consume_serial_input(Com port, size_t count) {
        uart(port).consume_input(count);
        serve_uart(port);
    }

    /// The oldest output; more may follow once it is consumed. CPU 0 is marked as changed when
    /// output begins.
    Bytes serial_output(Com port) const { return uart(port).output(); }
    void consume_serial_output(Com port, size_t count);

    /// While this holds, a CPU that is marked must be kept from writing to ports, or bytes are
    /// lost. Only a guest that ignores the line status, or tires of waiting for it, gets this far.
    bool serial_output_full() const {
        return uart(Com::first).output_full() || uart(Com::second).output_full();
    }

    pci::Bus& pci() { return pci_; }

    void press_power_button();
    PowerRequest power_request() const { return state_.power.request(); }

private:
    struct State {
        State(const Clock& clock, u64 unix_seconds, platform::Equipment equipment);

        u64 changed = 0;
        u64 shared_event = never;       ///< When the PIT, RTC or PM timer next raises its line.
        u64 shared_deadline = never;    ///< The same, among the lines that are not masked.
        bool schedule_stale = true;     ///< Those two must be worked out again.
        bool pic_acknowledged = false;  ///< CPU 0's last interrupt came from the PIC.
        u16 irq_levels = 0;
        unsigned cpu_count;
        bool has_com2;
        Pic pic;
        Power power;
        Pit pit;
        Rtc rtc;
        IoApic io_apic;
        Uart uarts[2];
        LocalApic apics[platform::max_cpus];
    };
    static_assert(std::is_trivially_copyable_v<State>);

    Uart& uart(Com port) { return state_.uarts[std::to_underlying(port)]; }
    const Uart& uart(Com port) const { return state_.uarts[std::to_underlying(port)]; }

    // Address decoding, in bus.cpp.
    u8 read_byte(u16 port);
    void write_byte(u16 port, u8 value);
    u8 read_other(u16 port);
    void write_other(u16 port, u8 value);
    u32 read_wide(u16 port, unsigned size);
    void write_wide(u16 port, unsigned size, u32 value);
    u32 read_split(u16 port, unsigned size);
    void write_split(u16 port, unsigned size, u32 value);
    u8 read_uart(Com port, unsigned offset);
    void write_uart(Com port, unsigned offset, u8 value);
    u8 read_pic(Pic::Chip chip, unsigned offset);
    u8 read_pic_requests(Pic::Chip chip, unsigned offset);
    void write_pic_command(Pic::Chip chip, u8 value);
    void write_pic_data(Pic::Chip chip, u8 value);
    void initialize_pic(Pic::Chip chip, u8 icw1);
    u8 read_rtc();
    void write_rtc(u8 value);
    void write_pit(unsigned offset, u8 value);
    void write_power(unsigned offset, unsigned size, u32 value);

    bool in_local_apic(unsigned cpu, GuestPhysical address) const;
    u32 read_register(unsigned cpu, GuestPhysical address);
    u64 read_register_part(unsigned cpu, GuestPhysical address, unsigned size);
    void write_io_apic(unsigned offset, u32 value);
    void report_illegal_register(unsigned cpu);

    // Wiring and time, in chipset.cpp.
    void reschedule();
    u64 all_cpus() const { return ~u64{0} >> (64 - state_.cpu_count); }
    bool external_pending(unsigned cpu) const;
    u8 acknowledge_external();
    bool irq_level(unsigned number) const { return state_.irq_levels & bit(number); }
    void set_irq(unsigned number, bool level);
    void toggle_irq(unsigned number);
    void set_pci_line(unsigned irq, bool level) final { set_irq(irq, level); }
    void receive_message(u64 address, u32 data) final;
    void serve_uart(Com port);
    void serve_rtc();
    void serve_power();
    void announce_power_request();
    void serve_io_apic();
    void apply(unsigned cpu, LocalApic::Effect effect);
    void propagate(unsigned cpu, LocalApic::Effect effect);
    void send_ipi(unsigned sender);
    u64 addressees(const apic::Message& message) const;
    bool deliver(const apic::Message& message, u64 cpus);
    bool deliverable(unsigned number) const;
    void plan();
    void catch_up();
    void advance_shared();
    void advance_pit(u64 now);
    void advance_rtc(u64 now);

    Clock clock_;
    State state_;
    pci::Bus pci_;
};

}  // namespace cairn::vmm
