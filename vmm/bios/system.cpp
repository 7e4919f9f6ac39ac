#include "vmm/bios/system.hpp"

#include "vmm/bios/low_memory.hpp"
#include "vmm/devices/bcd.hpp"
#include "vmm/host.hpp"
#include "vmm/loaders/memory_map.hpp"

namespace cairn::vmm::bios {
namespace {

namespace port = platform::port;

constexpr u32 ticks_per_day = 0x18'00b0, seconds_per_day = 24 * 60 * 60;

/// In AH.
enum Function : u8 {
    wait_microseconds = 0x86,
    move_extended_memory = 0x87,
    get_extended_size = 0x88,
};

/// In AX.
enum LongFunction : u16 {
    enable_a20 = 0x2401,
    get_a20 = 0x2402,
    get_a20_gates = 0x2403,
    get_memory_sizes = 0xe801,
    get_memory_range = 0xe820,
};

enum ClockFunction : u8 { get_ticks, set_ticks, get_time, set_time, get_date, set_date };

// In the order of CH, CL, DH and DL.
constexpr std::array time_fields{rtc::hours, rtc::minutes, rtc::seconds};
constexpr std::array date_fields{rtc::century, rtc::year, rtc::month, rtc::day};

}  // namespace

/// The PICs and the PIT start as firmware leaves them, but for the mask.
System::System(GuestMemory& memory, Chipset& chipset, u64 tsc_hz)
    : memory_(memory), chipset_(chipset), tsc_hz_(tsc_hz) {
    auto time = read_clock(time_fields);
    u64 second = (from_bcd(time[0]) * 60 + from_bcd(time[1])) * 60 + from_bcd(time[2]);
    data::ticks.set(memory_, u32(second * ticks_per_day / seconds_per_day));

    constexpr u16 mask_port = port::primary_pic + pic::data_port;
    chipset_.write_port(mask_port, 1, chipset_.read_port(mask_port, 1) & ~bit(platform::irq::pit));
}

void System::serve(Call& call) {
    constexpr u64 isa_end_kib = 15 * KiB, most_kib = 63 * KiB, by_port_92 = 2;
    u64 extended_kib = loaders::BasicMemory::of(memory_.size()).upper;
    call.set_flag(rflags::carry, false);
    switch (call.ah) {
    case wait_microseconds: return wait(call);
    case move_extended_memory: {
        u8 status = move_block(call);
        call.set_flag(rflags::zero, status == 0);
        return call.answer(status);
    }
    case get_extended_size: call.ax = std::min(extended_kib, most_kib); return;
    default: break;
    }
    switch (call.ax) {
    case enable_a20: return call.answer(0);  // It cannot be turned off.
    case get_a20: call.ax = 1; return;
    case get_a20_gates: call.bx = by_port_92; return call.answer(0);
    case get_memory_sizes:
        call.cx = call.ax = std::min(extended_kib, isa_end_kib);
        call.dx = call.bx = (extended_kib - call.ax) / 64;
        return;
    case get_memory_range: return describe_range(call);
    default: return call.answer(no_such_function);
    }
}

/// ACPI 6.5, section 15.1.
void System::describe_range(Call& call) {
    struct [[gnu::packed]] Range {
        u64 base, size;
        loaders::MemoryType type;
    };
    constexpr u32 signature = 0x534d'4150;  // "SMAP"

    std::optional<Range> wanted;
    u32 index = 0;
    u32 count = loaders::for_each_memory_range(memory_.size(), [&](auto... fields) {
        if (index++ == call.ebx)
            wanted = Range{fields...};
    });
    if (!wanted || call.edx != signature || call.ecx < sizeof(Range) ||
        !memory_.write(call.address(es, call.di), *wanted))
        return call.answer(no_such_function);
    call.eax = signature;
    call.ebx = (call.ebx + 1) % count;
    call.ecx = sizeof(Range);
}

/// The third and fourth descriptors of a table give the source and the destination.
u8 System::move_block(Call& call) {
    constexpr u8 exception_occurred = 2;
    auto table = memory_.read<std::array<u64, 4>>(call.address(es, call.si));
    u64 size = call.cx * sizeof(u16);
    if (!table || size > 64 * KiB)
        return exception_occurred;
    auto base_of = [](u64 descriptor) {
        return GuestPhysical{bits(descriptor, 39, 16) | bits(descriptor, 63, 56) << 24};
    };
    GuestPhysical source = base_of((*table)[2]), destination = base_of((*table)[3]);
    for (u64 done = 0; done < size;) {
        u8 buffer[KiB];
        auto part = std::span(buffer).first(std::min(sizeof(buffer), size - done));
        if (!memory_.read_bytes(source + done, part) ||
            !memory_.write_bytes(destination + done, part))
            return exception_occurred;
        done += part.size();
    }
    return 0;
}

void System::wait(Call& call) {
    u64 now = host::now(), microseconds = u64{call.cx} << 16 | call.dx;
    if (!wait_ || wait_->frame != call.frame())
        wait_ = {call.frame(), now + microseconds * (tsc_hz_ / 1000) / 1000};
    if (now < wait_->end) {
        call.repeat_by = wait_->end;
    } else {
        wait_.reset();
        call.answer(0);
    }
}

void System::serve_clock(Call& call) {
    call.set_flag(rflags::carry, false);
    switch (call.ah) {
    case get_ticks: {
        u32 ticks = data::ticks.get(memory_);
        call.cx = ticks >> 16;
        call.dx = ticks;
        call.al = data::past_midnight.get(memory_);
        return data::past_midnight.set(memory_, 0);
    }
    case set_ticks:
        data::ticks.set(memory_, u32{call.cx} << 16 | call.dx);
        return data::past_midnight.set(memory_, 0);
    case get_time:
    case get_date: {
        auto fields = call.ah == get_time ? read_clock(time_fields) : read_clock(date_fields);
        call.cx = fields[0] << 8 | fields[1];
        call.dx = fields[2] << 8 | fields[3];
        return;
    }
    case set_time: return write_clock(time_fields, call);
    case set_date: return write_clock(date_fields, call);
    default: return call.set_flag(rflags::carry, true);
    }
}

void System::count_tick() {
    u32 ticks = data::ticks.get(memory_) + 1;
    if (ticks >= ticks_per_day)
        data::past_midnight.set(memory_, 1);
    data::ticks.set(memory_, ticks < ticks_per_day ? ticks : 0);
}

/// Reads again if a second has ended meanwhile.
std::array<u8, 4> System::read_clock(std::span<const rtc::Index> fields) {
    std::array<u8, 4> values{};
    u8 second;
    do {
        second = read_cmos(rtc::seconds);
        std::ranges::transform(fields, values.begin(), [&](auto each) { return read_cmos(each); });
    } while (read_cmos(rtc::seconds) != second);
    return values;
}

/// The clock stands still meanwhile, or it would correct a date that is half written.
void System::write_clock(std::span<const rtc::Index> fields, const Call& call) {
    const u8 values[] = {call.ch, call.cl, call.dh, call.dl}, mode = read_cmos(rtc::register_b);
    write_cmos(rtc::register_b, mode | rtc::b::set);
    for (size_t index = 0; index < fields.size(); ++index)
        write_cmos(fields[index], values[index]);
    write_cmos(rtc::register_b, mode & ~rtc::b::set);
}

u8 System::read_cmos(rtc::Index index) {
    chipset_.write_port(port::rtc, 1, index);
    return u8(chipset_.read_port(port::rtc + 1, 1));
}

void System::write_cmos(rtc::Index index, u8 value) {
    chipset_.write_port(port::rtc, 1, index);
    chipset_.write_port(port::rtc + 1, 1, value);
}

}  // namespace cairn::vmm::bios
