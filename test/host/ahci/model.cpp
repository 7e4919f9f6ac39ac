#include "test/host/ahci/model.hpp"

#include <cstring>
#include <stdexcept>

namespace cairn::sata_model {
namespace {

constexpr u32 start = 1 << 0, spin_up = 1 << 1, receive = 1 << 4, running = 1 << 15;
constexpr u32 ahci_mode = 1u << 31, exchanged = 1 << 26;

void demand(bool holds, const char* rule) {
    if (!holds)
        throw std::logic_error(std::string("the host broke a rule of AHCI or ATA: ") + rule);
}

u64 number_at(std::span<const u8> bytes, size_t offset, size_t size) {
    u64 value = 0;
    std::memcpy(&value, &bytes[offset], size);
    return value;
}

void drop_commands(Port& port) {
    port.jobs.clear();
    port.active = port.issued = 0;
    port.is_halted = false;
}

void drop_link(Port& port) {
    port.task_file = 0x7f;
    port.is_linked = port.needs_reset = false;
    port.links_at = port.ready_at = forever;
}

}  // namespace

Model::Model(Limits given, const u64& clock, u32 seed)
    : limits(std::move(given)), clock_(clock), random_(seed),
      implemented_(limits.ports ? limits.ports : u32(bit(u32(limits.devices.size())) - 1)),
      handed_over_at_(limits.handoff_time ? forever : 0) {
    for (const Device& device : limits.devices)
        ports.push_back({device});
}

// Registers.

void Model::reset_function() {
    reset_controller();
    implemented_ = limits.ports;
}

void Model::reset_controller() {
    control_ = pending_ = 0;
    for (Port& port : ports) {
        port.stale_tags |= port.active;
        drop_commands(port);
        drop_link(port);
        port.events = port.enabled_events = port.link_control = 0;
        port.stops_at = 0;
        port.command = limits.staggers ? 0 : spin_up;
    }
}

void Model::follow_clock(Port& port) const {
    if (!(port.command & start) && (port.command & running) && clock_ >= port.stops_at) {
        port.command &= ~running;
        port.needs_reset |= !port.jobs.empty();
        drop_commands(port);
    }
    if (clock_ >= port.links_at && port.device.signature != nothing) {
        port.links_at = forever;
        port.is_linked = true;
        port.link_errors |= exchanged;
        port.task_file = 0x80;
        port.ready_at = clock_ + port.device.ready_time;
    }
    if (clock_ >= port.ready_at && (port.command & receive) && !(port.link_errors & exchanged)) {
        port.ready_at = forever;
        port.task_file = 0x150;
        port.signature = port.device.signature;
    }
}

u32 Model::read_register(u32 offset) {
    demand(offset < limits.bar_size, "a register outside the BAR");
    if (is_removed)
        return ~0U;
    if (offset == 0x04)
        return control_ | (clock_ < resets_until_);
    demand(control_ & ahci_mode, "AHCI mode comes first");
    switch (offset) {
    case 0x00:
        return u32(ports.size() - 1) | (limits.slots - 1) << 8 | limits.staggers << 27 |
               limits.has_queueing << 30 | u32(limits.has_wide_addresses) << 31;
    case 0x08: return pending_;
    case 0x0c: return implemented_;
    case 0x10: return 0x1'0301;
    case 0x24: return limits.handoff_time != 0;
    case 0x28: return clock_ >= handed_over_at_ ? 0x02 : handed_over_at_ == forever ? 0x01 : 0x13;
    default: demand(offset >= 0x100 && implemented_ & bit(offset / 0x80 - 2), "no such register");
    }
    Port& port = ports.at(offset / 0x80 - 2);
    follow_clock(port);
    switch (offset % 0x80) {
    case 0x10: return port.events | (port.link_errors & exchanged ? 1 << 6 : 0);
    case 0x18: return port.command;
    case 0x20: return port.task_file;
    case 0x24: return port.signature;
    case 0x28: return port.is_linked ? 0x103 | port.speed << 4 : 0;
    case 0x2c: return port.link_control;
    case 0x30: return port.link_errors;
    case 0x34: return port.active;
    case 0x38: return port.issued;
    default: demand(false, "no such register");
    }
    return 0;
}

void Model::write_register(u32 offset, u32 value) {
    if (is_removed)
        return;
    demand(clock_ >= resets_until_, "a write during the reset");
    if (offset == 0x04 && (value & 1)) {
        demand(clock_ >= handed_over_at_ || limits.handoff_time > 2'000'000,
               "the firmware owns it");
        reset_controller();
        implemented_ = 0;
        resets_until_ = clock_ + limits.reset_time;
    } else if (offset == 0x04) {
        demand(limits.has_messages || !(value & 2), "an interrupt on the shared pin");
        control_ = value;
    } else if (offset == 0x08) {
        pending_ &= ~value;
        for (Port& port : ports)
            raise(port, 0);
    } else if (offset == 0x0c) {
        implemented_ = value;
    } else if (offset == 0x28) {
        if (value & 2)
            handed_over_at_ = std::min(handed_over_at_, clock_ + limits.handoff_time);
    } else if (offset != 0x00) {
        demand(offset >= 0x100 && implemented_ & bit(offset / 0x80 - 2), "no such register");
        write_port(offset / 0x80 - 2, offset % 0x80, value);
    }
}

void Model::write_port(u32 number, u32 offset, u32 value) {
    Port& port = ports.at(number);
    follow_clock(port);
    if (offset < 0x10) {
        demand(!(port.command & (running | receive)), "an address changes while it is in use");
        port.addresses[offset / 4] = offset % 8 && !limits.has_wide_addresses ? 0 : value;
        return;
    }
    switch (offset) {
    case 0x10: port.events &= ~value; break;
    case 0x14: port.enabled_events = value; return raise(port, 0);
    case 0x18: return write_command(port, value);
    case 0x2c: return write_link_control(port, value);
    case 0x30: port.link_errors &= ~value; break;
    case 0x34: port.active |= value; break;
    case 0x38:
        demand(port.command & start, "a command for a stopped port");
        for (u32 slot = 0; slot < 32; ++slot) {
            if (value & bit(slot))
                accept(number, slot);
        }
        break;
    default: demand(false, "no such register");
    }
}

void Model::write_command(Port& port, u32 value) const {
    u32 rising = value & ~port.command, falling = port.command & ~value;
    if (rising & start)
        demand((port.command & (receive | running)) == receive && port.is_linked &&
                   !(port.task_file & 0x88),
               "a port starts before it is ready");
    if (rising & spin_up)
        port.opened_at = clock_;
    if (falling & start)
        port.stops_at = clock_ + limits.stop_time;
    port.command = (value & ~running) | (port.command & running) | (value & start ? running : 0);
}

void Model::write_link_control(Port& port, u32 value) const {
    demand((port.command & (start | spin_up)) == spin_up, "a reset of a port in the wrong state");
    if ((value & 0xf) == 1) {
        port.reset_since = clock_;
        drop_link(port);
    } else if ((port.link_control & 0xf) == 1) {
        demand(clock_ - port.reset_since >= 1000, "a reset is too short");
        ++port.resets;
        port.speed = value & 0xf0 ? u32(bits(value, 7, 4)) : 3;
        port.links_at = clock_ + 8000;
    }
    port.link_control = value;
}

/// A message goes out only when a port's bit rises, so one that the host leaves set is silent.
void Model::raise(Port& port, u32 events) {
    port.events |= events;
    u32 own = 1u << (&port - ports.data());
    if (port.events & port.enabled_events && !(std::exchange(pending_, pending_ | own) & own))
        interrupts |= (control_ & 2) != 0;
}

void Model::replace(u32 number, const Device& device) {
    Port& port = ports[number];
    port.device = device;
    port.is_halted = true;
    drop_link(port);
    raise(port, 1 << 22);
}

// Commands.

std::span<u8> Model::reach(u64 address, u64 size) const {
    if (!limits.has_wide_addresses)
        address = u32(address);
    for (auto [base, memory] : memory_) {
        if (address >= base && fits(address - base, size, memory.size()))
            return memory.subspan(address - base, size);
    }
    demand(false, "DMA outside the mappings");
    return {};
}

void Model::accept(u32 number, u32 slot) {
    Port& port = ports[number];
    const Device& device = port.device;
    u64 list = u64{port.addresses[1]} << 32 | port.addresses[0];
    auto header = reach(list + 32 * slot, 32);
    u64 table = number_at(header, 8, 8), regions = number_at(header, 2, 2), size = 0;
    auto fis = reach(table, 0x80 + 16 * regions);
    demand(slot < limits.slots && list % 1024 == 0 && table % 128 == 0 &&
               port.addresses[2] % 256 == 0 && (header[0] & ~0x40) == 5 && header[1] == 0 &&
               fis[0] == 0x27 && fis[1] == 0x80,
           "a malformed command");

    Job job{
        .port = number, .slot = slot, .command = fis[2], .features = u16(fis[3] | fis[11] << 8)};
    for (size_t at = 0x80; at < fis.size(); at += 16) {
        job.data.push_back(
            reach(number_at(fis, at, 8), bits(number_at(fis, at + 12, 4), 21, 0) + 1));
        size += job.data.back().size();
    }
    job.first = number_at(fis, 4, 3) | number_at(fis, 8, 3) << 24;
    job.count = number_at(fis, 12, 2);
    switch (job.command) {
    case 0x60:
    case 0x61:
        demand(limits.has_queueing && slot < device.queue_depth && job.count == slot << 3 &&
                   port.active & bit(slot),
               "a malformed queued command");
        job.is_queued = true;
        job.count = job.features;
        [[fallthrough]];
    case 0x25:
    case 0x35:
        demand(device.has_lba48, "a 48-bit command");
        job.kind = job.command == 0x60 || job.command == 0x25 ? Kind::read : Kind::write;
        break;
    case 0xc8:
    case 0xca:
        job.kind = job.command == 0xc8 ? Kind::read : Kind::write;
        job.first = number_at(fis, 4, 3) | bits(fis[7], 3, 0) << 24;
        job.count = fis[12] ? fis[12] : 256;
        break;
    case 0xea: demand(device.has_lba48, "a 48-bit command"); [[fallthrough]];
    case 0xe7: job.kind = Kind::flush; break;
    case 0x06:
        demand(device.has_trim && job.features == 1 && size == job.count * 512, "a malformed TRIM");
        job.kind = Kind::trim;
        break;
    default: demand(job.command == 0xec || job.command == 0xef || job.command == 0xe0, "unknown");
    }
    if (job.kind == Kind::read || job.kind == Kind::write)
        demand(fis[7] & 0x40 && size == job.count * device.sector_size &&
                   fits(job.first, job.count, device.sectors) && !device.is_asleep &&
                   !device.needs_dma_mode,
               "a transfer that the disk cannot make");
    demand(bool(header[0] & 0x40) == (job.kind == Kind::write || job.kind == Kind::trim),
           "the wrong direction");
    demand(!port.needs_reset || port.is_halted, "the disk has not been reset");
    for (const Job& other : port.jobs)
        demand(other.slot != slot && other.is_queued && job.is_queued, "two commands clash");

    if (!job.is_queued)
        port.issued |= 1u << slot;
    if (on_arrival)
        on_arrival(job);
    port.jobs.push_back(job);
    most_jobs = std::max(most_jobs, port.jobs.size());
}

bool Model::step() {
    std::vector<std::pair<Port*, size_t>> runnable;
    for (Port& port : ports) {
        for (size_t index = 0; index < port.jobs.size() && !port.is_halted; ++index) {
            if (port.jobs[index].fate != Fate::held)
                runnable.emplace_back(&port, index);
        }
    }
    if (runnable.empty() || is_removed)
        return false;
    auto [port, index] = runnable[random_() % runnable.size()];
    Job job = port->jobs[index];
    port->jobs.erase(port->jobs.begin() + long(index));
    if (job.fate == Fate::success) {
        run(*port, job);
        (job.is_queued ? port->active : port->issued) &= ~(1u << job.slot);
        if (job.is_queued)
            port->active &= ~std::exchange(port->stale_tags, 0);
        port->task_file = 0x50;
        raise(*port, job.is_queued ? 1 << 3 : job.command == 0xec ? 1 << 1 : 1 << 0);
    } else {
        port->is_halted = true;
        port->needs_reset = job.is_queued;
        port->task_file = job.fate == Fate::media_error ? 0x4051 : 0x8451;
        raise(*port, 1 << 30);
    }
    return true;
}

void Model::run(Port& port, const Job& job) const {
    u64 sector_size = port.device.sector_size;
    std::string data;
    if (job.kind == Kind::read || job.command == 0xec) {
        data = job.command == 0xec
                   ? identify(port.device)
                   : peek(job.port, job.first * sector_size, job.count * sector_size);
        for (size_t done = 0; std::span<u8> part : job.data)
            done += data.copy(reinterpret_cast<char*>(part.data()), part.size(), done);
        return;
    }
    for (std::span<u8> part : job.data)
        data.append(reinterpret_cast<const char*>(part.data()), part.size());
    if (job.kind == Kind::write) {
        for (u64 index = 0; index < job.count; ++index)
            port.cache[job.first + index] = data.substr(index * sector_size, sector_size);
    } else if (job.kind == Kind::flush) {
        port.cache.merge(port.medium);
        port.medium = std::exchange(port.cache, {});
    } else if (job.kind == Kind::trim) {
        for (size_t at = 0; at < data.size(); at += 8) {
            u64 first = number_at(job.data[0], at, 6), count = number_at(job.data[0], at + 6, 2);
            demand(fits(first, count, port.device.sectors), "a TRIM past the end");
            for (auto* store : {&port.cache, &port.medium})
                store->erase(store->lower_bound(first), store->lower_bound(first + count));
        }
    } else if (job.command == 0xef) {
        port.device.is_asleep &= job.features != 0x07;
        port.device.needs_dma_mode &= job.features != 0x03 || job.count != 0x45;
    }
    port.is_parked = job.command == 0xe0;
}

std::string Model::identify(const Device& device) const {
    u16 words[256] = {0x40, 0, u16(device.is_asleep ? 0x37c8 : 0xc837)};
    auto put_text = [&](size_t first, size_t count, std::string text) {
        text.resize(2 * count, ' ');
        for (size_t index = 0; index < count; ++index)
            words[first + index] = u16(u8(text[2 * index]) << 8 | u8(text[2 * index + 1]));
    };
    put_text(10, 10, "  " + device.serial);
    put_text(27, 20, "Model disk");
    u64 sectors28 = std::min<u64>(device.sectors, 0xfff'ffff);
    if (!device.is_asleep) {
        std::memcpy(&words[60], &sectors28, 4);
        std::memcpy(&words[100], &device.sectors, device.has_lba48 ? 8 : 0);
    }
    words[49] = 0x300;
    words[53] = 6;
    words[75] = u16(device.queue_depth - 1) & 0x1f;
    words[76] = device.queue_depth ? 0x10e : 0xffff;
    words[82] = words[85] = 0x20;
    words[83] = device.has_lba48 ? 0x7400 : 0x5000;
    words[87] = 0x4000;
    words[88] = device.needs_dma_mode ? 0x3f : 0x203f;
    words[106] = device.sector_size == 512 ? 0x6003 : 0x5000;
    words[117] = device.sector_size == 512 ? 0 : u16(device.sector_size / 2);
    words[128] = device.is_locked ? 7 : 1;
    words[169] = device.has_trim;
    if (on_identify)
        on_identify(words);
    return {reinterpret_cast<const char*>(words), sizeof(words)};
}

std::string Model::peek(u32 number, u64 offset, u64 size) const {
    const Port& port = ports[number];
    std::string data;
    for (u64 sector = offset / port.device.sector_size; data.size() < size; ++sector) {
        const auto& store = port.cache.contains(sector) ? port.cache : port.medium;
        data += store.contains(sector) ? store.at(sector) : std::string(port.device.sector_size, 0);
    }
    return data;
}

}  // namespace cairn::sata_model
