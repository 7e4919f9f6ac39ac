// How interrupts travel from devices to CPUs, and when the devices need time.
#include "vmm/devices/chipset.hpp"

namespace cairn::vmm {

namespace irq = platform::irq;

Chipset::State::State(const Clock& clock, u64 unix_seconds, platform::Equipment equipment)
    : cpu_count(std::clamp(equipment.cpu_count, 1U, platform::max_cpus)),
      has_com2(equipment.has_com2), power(clock), pit(clock.ticks(Pit::hz)),
      rtc(unix_seconds, clock.ticks(Rtc::hz)) {
    for (unsigned cpu = 0; cpu < cpu_count; ++cpu)
        apics[cpu] = LocalApic(u8(cpu));
    // Firmware makes the SCI and PCI's lines level-triggered.
    pic.write_elcr(Pic::secondary, (bit(irq::sci) | bit(irq::pci[0]) | bit(irq::pci[1])) >> 8);
}

Chipset::Chipset(Clock clock, u64 unix_seconds, platform::Equipment equipment)
    : clock_(clock), state_(clock, unix_seconds, equipment),
      pci_(*this, equipment.high_pci_window) {}

bool Chipset::interrupt_pending(unsigned cpu) const {
    return state_.apics[cpu].interrupt() || external_pending(cpu);
}

u8 Chipset::acknowledge_interrupt(unsigned cpu) {
    bool external = external_pending(cpu);
    if (cpu == 0)
        state_.pic_acknowledged = external;
    return external ? acknowledge_external() : state_.apics[cpu].acknowledge();
}

[[gnu::noinline]] u8 Chipset::acknowledge_external() {
    mark(0);  // With automatic EOI, or in the local APIC, another interrupt may be ready.
    return state_.pic.acknowledge();
}

bool Chipset::eoi_can_wait(unsigned cpu) const {
    return !(cpu == 0 && state_.pic_acknowledged) && state_.apics[cpu].eoi_can_wait();
}

u64 Chipset::next_deadline(unsigned cpu) {
    u64 own = state_.apics[cpu].deadline();
    return cpu == 0 ? std::min(own, shared_deadline()) : own;
}

u64 Chipset::shared_deadline() {
    if (state_.schedule_stale)
        plan();
    return state_.shared_deadline;
}

void Chipset::advance(unsigned cpu) {
    state_.apics[cpu].advance(clock_);
    if (cpu == 0 && (state_.schedule_stale || state_.shared_deadline != never))
        catch_up();
    mark(cpu);
}

size_t Chipset::receive_serial(Com port, Bytes bytes) {
    size_t count = uart(port).receive(bytes);
    serve_uart(port);
    return count;
}

void Chipset::consume_serial_output(Com port, size_t count) {
    bool was_full = uart(port).output_full();
    uart(port).consume_output(count);
    if (was_full && !uart(port).output_full())
        mark_all();
    serve_uart(port);
}

void Chipset::press_power_button() {
    state_.power.press_button();
    serve_power();
}

/// Only CPU 0's LINT0 is wired to the PIC.
bool Chipset::external_pending(unsigned cpu) const {
    return cpu == 0 && state_.apics[0].accepts_external() && state_.pic.interrupt();
}

void Chipset::reschedule() {
    state_.schedule_stale = true;
    mark(0);
}

void Chipset::set_irq(unsigned number, bool level) {
    if (irq_level(number) != level)
        toggle_irq(number);
}

[[gnu::noinline]] void Chipset::toggle_irq(unsigned number) {
    state_.irq_levels ^= bit(number);
    bool level = irq_level(number);
    state_.pic.set_line(number, level);
    if (external_pending(0))
        mark(0);
    state_.io_apic.set_line(platform::io_apic_pin(number), level);
    serve_io_apic();
}

[[gnu::noinline]] void Chipset::serve_uart(Com port) {
    unsigned line = port == Com::first ? irq::com1 : irq::com2;
    u8 news = uart(port).take_news();
    if (news & Uart::News::queues)
        uart(port).output_full() ? mark_all() : mark(0);
    if (news & Uart::News::new_edge)
        set_irq(line, false);
    if (news & (Uart::News::interrupt | Uart::News::new_edge))
        set_irq(line, uart(port).interrupt());
}

/// Time and reads change the RTC's deadline only together with its line.
void Chipset::serve_rtc() {
    if (irq_level(irq::rtc) != state_.rtc.interrupt()) {
        toggle_irq(irq::rtc);
        reschedule();
    }
}

void Chipset::serve_power() {
    set_irq(irq::sci, state_.power.interrupt());
    reschedule();
}

void Chipset::announce_power_request() {
    if (power_request() != PowerRequest::none)
        mark_all();
}

void Chipset::serve_io_apic() {
    for_each_bit(state_.io_apic.take_ready(), [&](unsigned pin) {
        apic::Message message = state_.io_apic.message(pin);
        // Only a CPU can send a startup.
        if (message.delivery != apic::Delivery::startup && deliver(message, addressees(message)))
            state_.io_apic.accepted(pin);
    });
}

/// An MSI (SDM 3A, section 11.11). One that is aimed at anything but the local APICs is dropped.
[[gnu::flatten]] void Chipset::receive_message(u64 address, u32 data) {
    constexpr u64 logical = bit(2), redirectable = bit(3);
    apic::Message message{.destination = apic::short_destination(u8(bits(address, 19, 12))),
                          .vector = u8(data),
                          .delivery = apic::delivery_of(data),
                          .logical = (address & logical) != 0};
    if (address >> 20 != platform::local_apic.value >> 20 ||
        message.delivery == apic::Delivery::startup)
        return;
    if (message.logical && (address & redirectable) && message.delivery == apic::Delivery::fixed)
        message.delivery = apic::Delivery::lowest_priority;
    deliver(message, addressees(message));
}

void Chipset::apply(unsigned cpu, LocalApic::Effect effect) {
    if (effect == LocalApic::Effect::changed)
        mark(cpu);
    else if (effect > LocalApic::Effect::changed)
        propagate(cpu, effect);
}

/// The effects that reach beyond one local APIC.
[[gnu::noinline]] void Chipset::propagate(unsigned cpu, LocalApic::Effect effect) {
    if (effect == LocalApic::Effect::send)
        return send_ipi(cpu);
    mark(cpu);
    if (effect == LocalApic::Effect::level_eoi) {
        state_.io_apic.end_of_interrupt(state_.apics[cpu].ended_vector());
        serve_io_apic();
    } else if (cpu == 0) {
        reschedule();
    }
}

void Chipset::send_ipi(unsigned sender) {
    apic::Message message = state_.apics[sender].command();
    u64 cpus = 0;
    switch (state_.apics[sender].shorthand()) {
    case apic::Shorthand::none: cpus = addressees(message); break;
    case apic::Shorthand::self: cpus = bit(sender); break;
    case apic::Shorthand::all: cpus = all_cpus(); break;
    case apic::Shorthand::others: cpus = all_cpus() & ~bit(sender); break;
    }
    deliver(message, cpus);
}

unsigned Chipset::interrupt_cpus(u64 cpus, u8 vector, apic::Delivery delivery) {
    unsigned count = 0;
    for_each_bit(cpus & all_cpus(), [&](unsigned cpu) {
        count += deliver({.vector = vector, .delivery = delivery}, bit(cpu));
    });
    return count;
}

u64 Chipset::addressees(const apic::Message& message) const {
    if (!message.logical && message.destination < state_.cpu_count)
        return bit(message.destination);
    u64 cpus = 0;
    for (unsigned cpu = 0; cpu < state_.cpu_count; ++cpu)
        if (state_.apics[cpu].addressed_by(message))
            cpus |= bit(cpu);
    return cpus;
}

/// Returns whether any of `cpus` took the message.
bool Chipset::deliver(const apic::Message& message, u64 cpus) {
    if (message.delivery == apic::Delivery::lowest_priority) {
        unsigned lowest = ~0U;
        for_each_bit(cpus, [&](unsigned cpu) {
            const LocalApic& local = state_.apics[cpu];
            if (local.software_enabled() && local.processor_priority() < lowest) {
                lowest = local.processor_priority();
                cpus = bit(cpu);
            }
        });
    }
    bool taken = false;
    for_each_bit(cpus, [&](unsigned cpu) { taken |= state_.apics[cpu].accept(message); });
    state_.changed |= cpus;
    if (message.delivery == apic::Delivery::init && (cpus & 1))
        reschedule();  // CPU 0's LINT0 may be masked now.
    return taken;
}

bool Chipset::deliverable(unsigned number) const {
    return !state_.io_apic.masked(platform::io_apic_pin(number)) ||
           (!state_.pic.masked(number) && state_.apics[0].accepts_external());
}

[[gnu::noinline]] void Chipset::plan() {
    state_.shared_event = state_.shared_deadline = never;
    auto consider = [&](unsigned number, u64 tsc) {
        state_.shared_event = std::min(state_.shared_event, tsc);
        if (deliverable(number))
            state_.shared_deadline = std::min(state_.shared_deadline, tsc);
    };
    consider(irq::pit, clock_.tsc_at(state_.pit.deadline(), Pit::hz));
    consider(irq::rtc, clock_.tsc_at(state_.rtc.deadline(), Rtc::hz));
    consider(irq::sci, state_.power.deadline());
    state_.schedule_stale = false;
}

/// Raises the lines of the shared timers that are due, masked or not.
void Chipset::catch_up() {
    if (state_.schedule_stale)
        plan();
    if (clock_.now() >= state_.shared_event)
        advance_shared();
}

[[gnu::noinline]] void Chipset::advance_shared() {
    advance_pit(clock_.ticks(Pit::hz));
    advance_rtc(clock_.ticks(Rtc::hz));
    state_.power.advance(clock_);
    serve_power();
}

/// Both interrupt controllers latch an edge, so a pulse stands for the PIT's whole waveform.
void Chipset::advance_pit(u64 now) {
    if (state_.pit.take_interrupt(now)) {
        set_irq(irq::pit, true);
        set_irq(irq::pit, false);
    }
}

void Chipset::advance_rtc(u64 now) {
    state_.rtc.advance(now);
    serve_rtc();
}

}  // namespace cairn::vmm
