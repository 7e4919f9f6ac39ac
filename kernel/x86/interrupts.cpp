#include "kernel/x86/interrupts.hpp"

#include "kernel/base/log.hpp"
#include "kernel/iommu/iommus.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/objects/semaphore.hpp"
#include "kernel/x86/apic.hpp"

#include <algorithm>
#include <span>

namespace cairn::kernel::interrupts {
namespace {

using iommu::InterruptMessage;
using iommu::iommus;
using iommu::Route;

/// 82093AA datasheet, section 3.
struct IoApic {
    static constexpr u32 version = 1, redirection_table = 0x10, end_of_interrupt = 0x40;
    static constexpr u32 delivery_mode = 7 << 8, smi = 2 << 8;
    static constexpr u32 active_low = 1 << 13, level = 1 << 15, masked = 1 << 16;

    volatile u32* registers;
    u32 first, pins;

    volatile u32& select(u32 index) const {
        registers[0] = index;
        return registers[4];
    }

    volatile u32& entry(u64 number, u32 half = 0) const {
        return select(redirection_table + 2 * u32(number - first) + half);
    }
};

constexpr unsigned max_io_apics = 32, max_interrupts = 191;

IoApic io_apics[max_io_apics];
u8 ids[std::size(io_apics)];
unsigned io_apic_count;

/// Guards the I/O APICs' registers and the remapping tables.
constinit Spinlock interrupt_lock;

/// After so many edges with no `down` between them, each masks its line. A storm then costs time
/// only in proportion to what the semaphore's holder may run.
constexpr u32 storm_length = 64;

}  // namespace

struct Line {
    std::atomic<Semaphore*> semaphore;
    unsigned badge;
    Line* next;  ///< Of the same semaphore.
    std::atomic<bool> masked;
    Route route;
    const IoApic* io_apic;  ///< Null for a message, and then the rest is unused.
    u64 number;
    u32 entry;

    /// Needs the interrupt lock. A message that is not remapped cannot be masked.
    void set_masked(bool mask) {
        masked = mask;
        if (io_apic) {
            io_apic->entry(number) = entry | (mask ? IoApic::masked : 0);
            // Remapping can lose the trigger mode, and then the CPU does not tell the I/O APIC. A
            // pin that is unbound while its interrupt is under way would wait for that for ever.
            if (mask && route.is_level && route.source.unit)
                io_apic->registers[IoApic::end_of_interrupt / 4] = route.vector;
        } else if (iommu::Unit* unit = route.source.unit) {
            ASSERT(unit->route(route, mask ? Route::State::muted : Route::State::open));
        }
    }
};

namespace {

constinit Line lines[max_interrupts + 1]{};  // By vector.
constexpr Line& fault_line = lines[max_interrupts];
static_assert(std::size(lines) == apic::timer_vector - apic::first_device_vector);

u8 vector_of(const Line& line) {
    return u8(apic::first_device_vector + (&line - lines));
}

void connect(Line& line, const Target& target) {
    line.badge = target.badge;
    target.semaphore.add_cpu(target.cpu);
    Bindings& bindings = target.semaphore.bindings();
    LockGuard guard(interrupt_lock);
    bindings.badges |= bit(target.badge);
    line.next = std::exchange(bindings.first, &line);
    line.semaphore = &target.semaphore;
}

/// Finds a free line and opens the way to it.
Result<Line*> open(const Target& target, iommu::Source source, bool is_level,
                   InterruptMessage& message) {
    if (source.unit ? !source.unit->can_address(target.apic_id) : target.apic_id >= 0xff)
        return Error::bad_cpu;
    Line* line = std::find_if(lines, &fault_line, [](const Line& any) { return !any.semaphore; });
    if (line == &fault_line)
        return Error::occupied;

    LockGuard guard(interrupt_lock);
    line->route = {source, target.apic_id, vector_of(*line), is_level};
    line->io_apic = nullptr;
    line->masked = false;
    message = source.unit ? TRY(source.unit->route(line->route, Route::State::open))
                          : InterruptMessage::plain(target.apic_id, vector_of(*line));
    return line;
}

}  // namespace

void start() {
    constexpr u16 master_mask = 0x21, slave_mask = 0xa1;
    port_write<u8>(master_mask, 0xff);
    port_write<u8>(slave_mask, 0xff);
}

void add_io_apic(Physical address, u32 first, u8 id) {
    if (io_apic_count == std::size(io_apics)) {
        log("too many I/O APICs; the one at ", Hex{address.value}, " stays unused");
        return;
    }
    IoApic io_apic{static_cast<volatile u32*>(kernel_space::map_device(address)), first, 0};
    u32 version = io_apic.select(IoApic::version);
    if (version == 0 || version == ~u32{0})
        return log("the I/O APIC at ", Hex{address.value}, " does not answer");
    // An 8-bit index reaches 120 entries.
    io_apic.pins = std::min(u32(bits(version, 23, 16)) + 1, 120U);
    for (u32 pin = 0; pin < io_apic.pins; ++pin) {
        volatile u32& entry = io_apic.entry(first + pin);
        if ((entry & IoApic::delivery_mode) != IoApic::smi)
            entry = IoApic::masked;
    }
    ids[io_apic_count] = id;
    io_apics[io_apic_count++] = io_apic;
}

std::span<const u8> io_apic_ids() {
    return {ids, io_apic_count};
}

InterruptMessage fault_message() {
    return InterruptMessage::plain(apic::id(), vector_of(fault_line));
}

Result<void> bind_pin(const Target& target, u64 number, InterruptFlags flags) {
    std::span present(io_apics, io_apic_count);
    auto io_apic = std::ranges::find_if(present, [&](const IoApic& candidate) {
        return number - candidate.first < candidate.pins;
    });
    if (io_apic == present.end())
        return Error::bad_argument;
    auto has_pin = [&](const Line& any) { return any.io_apic && any.number == number; };
    if (std::ranges::any_of(lines, has_pin))
        return Error::occupied;

    bool is_level = has(flags, InterruptFlags::level);
    u8 id = ids[io_apic - present.begin()];
    InterruptMessage message{};
    Line* line = TRY(
        open(target, iommus ? iommus->source_of_io_apic(id) : iommu::Source{}, is_level, message));
    line->io_apic = &*io_apic;
    line->number = number;
    line->entry = message.data | (is_level ? IoApic::level : 0) |
                  (has(flags, InterruptFlags::active_low) ? IoApic::active_low : 0);
    connect(*line, target);

    // The pin's entry holds the message that it sends, remapped or not (VT-d 4.1, 5.1.5.1).
    LockGuard guard(interrupt_lock);
    io_apic->entry(number, 1) = u32(bits(message.address, 19, 4) << 16);
    line->set_masked(false);
    return {};
}

Result<InterruptMessage> bind_message(const Target& target, Device device) {
    InterruptMessage message{};
    auto source = iommus ? iommus->source_of_messages(device) : iommu::Source{};
    connect(*TRY(open(target, source, false, message)), target);
    return message;
}

Result<void> bind_faults(const Target& target) {
    if (target.cpu != 0)
        return Error::bad_cpu;
    if (fault_line.semaphore)
        return Error::occupied;
    fault_line.masked = false;
    connect(fault_line, target);
    if (iommus)  // A fault from before now would hold back the interrupt for all later ones.
        target.semaphore.up(target.badge);
    return {};
}

void unbind(Bindings& bindings) {
    LockGuard guard(interrupt_lock);
    for (Line* line = bindings.first; line; line = line->next) {
        if (line->io_apic)
            line->set_masked(true);
        if (iommu::Unit* unit = line->route.source.unit)
            ASSERT(unit->route(line->route, Route::State::closed));
        line->io_apic = nullptr;
        line->route.source = {};
        line->semaphore = nullptr;
    }
}

// A mask that this misses is followed by an `up`, and so by another `down`.
u64 acknowledge(Bindings& bindings, u64 unseen_signals) {
    bindings.unanswered.store(0, std::memory_order_relaxed);
    if (!bindings.has_masked)
        return 0;
    LockGuard guard(interrupt_lock);
    u64 missed = 0;
    bindings.has_masked = false;
    for (Line* line = bindings.first; line; line = line->next) {
        if (line->masked && line->route.is_level && (unseen_signals & bit(line->badge))) {
            bindings.has_masked = true;
        } else if (line->masked) {
            line->set_masked(false);
            missed |= line->route.is_level ? 0 : bit(line->badge);
        }
    }
    return missed;
}

void deliver(unsigned vector) {
    unsigned index = vector - apic::first_device_vector;
    Semaphore* semaphore = index < std::size(lines) ? lines[index].semaphore.load() : nullptr;
    if (!semaphore)
        return;
    Line& line = lines[index];
    Bindings& bindings = semaphore->bindings();
    if (line.route.is_level || (++bindings.unanswered >= storm_length && !line.masked)) {
        LockGuard guard(interrupt_lock);
        line.set_masked(true);
        bindings.has_masked = true;
    }
    semaphore->up(line.badge);
}

}  // namespace cairn::kernel::interrupts
