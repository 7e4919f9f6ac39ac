#include "test/host/kernel/iommu_models.hpp"

#include "kernel/base/log.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "test/host/kernel/firmware.hpp"

#include <doctest/doctest.h>

namespace cairn::kernel {
namespace {

constexpr u64 frame_bits = 0x000f'ffff'ffff'f000, any_value = 0;
test::Board* board;

test::RegisterFile& file_of(const iommu::Registers& registers) {
    return *static_cast<test::RegisterFile*>(const_cast<void*>(registers.base));
}

}  // namespace

void print(const char* text) {
    board->log += text;
}

void print(u64 value, unsigned) {
    board->log += std::to_string(value);
}

void print(Hex) {
    board->log += "ADDRESS";
}

PagePool& kernel_space::pool() {
    return *board->pool;
}

void* kernel_space::allocate(u64 size) {
    return pool().allocate_run(align_up(size, page_size) / page_size);
}

namespace iommu {

Registers Registers::map(Physical address, u64) {
    return {board->units.at(address.value)};
}

std::optional<Registers> Registers::of_function(Bytes, Device device) {
    auto found = board->functions.find(device);
    return found == board->functions.end() ? std::nullopt
                                           : std::optional(Registers{&found->second});
}

u32 Registers::read32(u64 offset) const {
    return u32(file_of(*this).values[offset]);
}

u64 Registers::read64(u64 offset) const {
    return file_of(*this).values[offset] | file_of(*this).values[offset + 4] << 32;
}

void Registers::write32(u64 offset, u32 value) const {
    file_of(*this).write(offset, value);
}

void Registers::write64(u64 offset, u64 value) const {
    file_of(*this).write(offset, value);
}

void write_back(const void* memory, u64 size) {
    u64 start = board->pool->physical(memory).value;
    for (u64 line = align_down(start, 64); line < start + size; line += 64)
        board->on_line_written_back(line);
}

}  // namespace iommu

namespace test {

Board::Board(PagePool* kernel_pool) : pool(kernel_pool) {
    board = this;
}

Board::~Board() {
    board = nullptr;
}

u64& IommuModel::memory(u64 address) {
    return *static_cast<u64*>(board->pool->pointer({address}));
}

u64 IommuModel::load_cached(std::map<u64, u64>& cache, u64 address, u64 present_bits) {
    if (cache.contains(address))
        return cache[address];
    u64 value = load(address);
    if (caches_absence_ || present_bits == any_value || (value & present_bits))
        cache[address] = value;
    return value;
}

bool IommuModel::has_cached(u64 page) const {
    for (const auto& [tag, entries] : translations_)
        for (auto [address, entry] : entries)
            if (align_down(address, page_size) == page || (entry & frame_bits) == page)
                return true;
    return false;
}

std::optional<u64> IommuModel::dma(u16 requester, u64 address, bool is_write) {
    if (!is_on())
        return address;
    Step step = context_of(requester);
    u16 tag = step.tag;
    unsigned shift = 12 + 9 * step.levels_below;
    for (bool fits_table = !(address >> shift);
         fits_table && (is_write ? step.may_write : step.may_read);) {
        if (step.levels_below == 0)
            return step.address + address % bit(shift);
        shift -= 9;
        u64 at = step.address + (address >> shift) % 512 * 8;
        step = decode(load_cached(translations_[tag], at, 3), step.levels_below - 1);
    }
    note_fault(requester, address, is_write);
    return std::nullopt;
}

VtDModel::VtDModel(Board& on, u64 base, u64 capability, u64 extended) {
    constexpr u64 sixteen_tags = 0, two_records_at_0x200 = bit(40) | 0x20 << 24,
                  drains = bit(54) | bit(55);
    on.units[base] = this;
    values[0x08] = capability | sixteen_tags | two_records_at_0x200 | drains | 47 << 16;
    values[0x10] = extended;
    caches_absence_ = capability & caching_mode;
    if (extended & snoops)
        return;
    on.on_line_written_back = [this, others = on.on_line_written_back](u64 line) {
        auto& to = values[0x08] & buffers_writes ? buffered_ : visible_;
        for (u64 word = line; word < line + 64; word += 8)
            if (memory(word) || visible_.contains(word) || buffered_.contains(word) || word == line)
                to[word] = memory(word);
        others(line);
    };
}

u64 VtDModel::load(u64 address) {
    if (values[0x10] & snoops)
        return memory(address);
    REQUIRE_MESSAGE(visible_.contains(align_down(address, 64)), "a line was never written back");
    return visible_.contains(address) ? visible_[address] : 0;
}

void VtDModel::write(u64 offset, u64 value) {
    if (is_dead || (offset == 0x64 && has_locked_regions))
        return;
    if (offset == 0x18)
        return run_command(value);
    if (offset == 0x34 || (offset >= 0x200 && offset % 16 == 12))
        values[offset] &= ~value;
    else
        values[offset] = value;
    if (offset == 0x88 && (values[0x1c] & bit(26)) && !has_stalled_queue &&
        !(values[0x34] & bit(4)))
        run_queue();
    CHECK((offset != 0x90 || !(values[0x1c] & bit(26))));
}

void VtDModel::run_command(u64 command) {
    constexpr u64 lasting = bit(31) | bit(26) | bit(25) | bit(23), once = bit(30) | bit(24);
    u64& status = values[0x1c];
    CHECK(std::popcount((status & lasting) ^ command) <= 1);
    // A table is set, and what was cached from the last one is dropped, before it is used.
    if (command & ~status & bit(31))
        CHECK(((status & bit(30)) && values[0x80] == values[0x88]));
    if (command & ~status & bit(25))
        CHECK(((status & bit(24)) && values[0x80] == values[0x88]));
    CHECK((!(values[0xb8] & bit(11)) || (values[0x10] & wide)));
    CHECK((!(status & ~command & bit(26)) || values[0x80] == values[0x88]));
    was_turned_off |= status & ~command & bit(31);
    root_ = command & bit(30) ? values[0x20] : root_;
    interrupt_table_ = command & bit(24) ? values[0xb8] : interrupt_table_;
    if (command & bit(27))
        for (auto [address, value] : std::exchange(buffered_, {}))
            visible_[address] = value;
    if (!(command & bit(26)))
        values[0x80] = 0;
    status = (status & once) | (command & (lasting | once));
}

void VtDModel::run_queue() {
    for (u64& head = values[0x80]; head != values[0x88]; head = (head + 16) % page_size) {
        u64 low = memory(values[0x90] + head), high = memory(values[0x90] + head + 8);
        if (low == 0x11) {
            contexts_.clear();
        } else if (low == 0xd2) {
            translations_.clear();
        } else if (u16(low) == 0xe2) {
            translations_.erase(u16(low >> 16));
        } else if (low == 0x04) {
            interrupts_.clear();
        } else if (u32(low) == 0x14) {
            for (u64 half : {0, 8})
                interrupts_.erase((interrupt_table_ & frame_bits) + (low >> 32) * 16 + half);
        } else {
            REQUIRE((low & 0x2f) == 0x25);
            memory(high) = low >> 32;
        }
    }
}

IommuModel::Step VtDModel::context_of(u16 requester) {
    u64 root = load_cached(contexts_, root_ + (requester >> 8) * u64{16}, 1);
    if (!(root & 1))
        return {};
    u64 at = (root & frame_bits) + u8(requester) * u64{16}, low = load_cached(contexts_, at, 1);
    if (!(low & 1))
        return {};
    u64 high = load_cached(contexts_, at + 8, any_value), width = bits(high, 2, 0);
    CHECK(bits(low, 11, 1) == 0);
    CHECK((values[0x08] & bit(unsigned(8 + width))));
    CHECK((high >> 8 > 0 && high >> 8 < 16));
    return {true, true, low & frame_bits, unsigned(width + 2), u16(high >> 8)};
}

IommuModel::Step VtDModel::decode(u64 entry, unsigned level) {
    bool is_large = level && (entry & bit(7));
    CHECK((!is_large || (values[0x08] & bit(33 + level))));
    CHECK((entry & ~frame_bits & ~u64{0x83}) == 0);
    return {bool(entry & 1), bool(entry & 2), entry & frame_bits, is_large ? 0 : level};
}

void VtDModel::record(u64 low, u64 high) {
    u64 &status = values[0x34], at = 0x200 + next_record_ * 16;
    if ((status & 1) || (values[at + 12] & bit(31))) {
        status |= 1;
        return;
    }
    if (!((values[0x20c] | values[0x21c]) & bit(31))) {
        status = next_record_ << 8;
        fault_interrupts += !(values[0x38] & bit(31));
    }
    values[at] = low;
    values[at + 8] = u32(high);
    values[at + 12] = high >> 32 | bit(31);
    next_record_ ^= 1;
}

void VtDModel::note_fault(u16 requester, u64 address, bool is_write) {
    record(address & frame_bits, requester | (is_write ? u64{5} << 32 : u64{6} << 32 | bit(62)));
}

std::optional<IommuModel::Delivery> VtDModel::interrupt(u16 requester,
                                                        iommu::InterruptMessage message) {
    bool is_remappable = message.address & bit(4);
    if (!(values[0x1c] & bit(25)) || (!is_remappable && (values[0x1c] & bit(23))))
        return Delivery{u8(message.data), u8(message.address >> 12)};
    u64 index = bits(message.address, 19, 5), reason = 0x25;
    if (is_remappable) {
        REQUIRE(index < bit(unsigned(bits(interrupt_table_, 3, 0)) + 1));
        u64 at = (interrupt_table_ & frame_bits) + index * 16;
        u64 low = load_cached(interrupts_, at, 1),
            high = low & 1 ? load_cached(interrupts_, at + 8, any_value) : 0;
        u64 destination = interrupt_table_ & bit(11) ? 0xffff'ffff : 0xff00;
        CHECK(((low & ~(destination << 32 | 0xff'0fff)) == 0 && high >> 20 == 0));
        if ((low & 1) && (bits(high, 19, 16) != 4 || u16(high) == requester))
            return Delivery{u8(low >> 16),
                            interrupt_table_ & bit(11) ? u32(low >> 32) : u8(low >> 40)};
        if (low & 2)
            return std::nullopt;
        reason = low & 1 ? 0x26 : 0x22;
    }
    record(index << 48, requester | reason << 32);
    return std::nullopt;
}

AmdViModel::AmdViModel(Board& on, u64 base, u64 features, bool caches_absence) {
    on.units[base] = this;
    values[0x30] = features;
    caches_absence_ = caches_absence;
    on.functions[ivrs::own_function].values = {
        {0x34, 0x40}, {0x40, 0x640f | (caches_absence ? bit(26) : 0)}, {0x64, 0x80'0005}};
}

void AmdViModel::write(u64 offset, u64 value) {
    if (is_dead)
        return;
    CHECK((offset >= 0x18 || !is_on()));
    CHECK((!(offset == 0x170 || (offset == 0x18 && bits(value, 51, 50))) || (values[0x30] & wide)));
    u64& status = values[0x2020];
    if (offset == 0x18 && (value & bit(2)) && !(values[offset] & bit(2)))
        status |= bit(3);
    if (offset == 0x18 && !(value & bit(2)))
        status &= ~bit(3);
    if (offset == 0x2020)
        status &= ~(value & 7);
    else
        values[offset] = value;
    if (offset == 0x2008 && is_on() && (values[0x18] & bit(12)) && !has_stalled_queue)
        run_queue();
}

void AmdViModel::run_queue() {
    u64 base = values[0x08] & frame_bits, size = 16 << bits(values[0x08], 59, 56);
    for (u64& head = values[0x2000]; head != values[0x2008]; head = (head + 16) % size) {
        u64 low = memory(base + head), high = memory(base + head + 8);
        switch (low >> 60) {
        case 1: memory(low & (bit(52) - 8)) = low & 1 ? high : 0; break;
        case 2:
            for (u64 word = 0; word < 4; ++word)
                contexts_.erase((values[0] & frame_bits) + u16(low) * u64{32} + word * 8);
            break;
        case 3:
            if (high == 0x7fff'ffff'ffff'f003)
                translations_.erase(u16(low >> 32));
            break;
        case 5: interrupts_of_.erase(u16(low)); break;
        default:
            REQUIRE((low >> 60 == 8 && (values[0x30] & invalidates_all)));
            contexts_.clear();
            translations_.clear();
            interrupts_of_.clear();
        }
    }
}

u64 AmdViModel::device_word(u16 requester, unsigned word) {
    REQUIRE(requester * u64{32} < (bits(values[0], 8, 0) + 1) * page_size);
    return load_cached(contexts_, (values[0] & frame_bits) + requester * u64{32} + word * u64{8},
                       any_value);
}

IommuModel::Step AmdViModel::context_of(u16 requester) {
    u64 entry = device_word(requester, 0);
    REQUIRE((entry & 3) == 3);
    return {bool(entry & bit(61)), bool(entry & bit(62)), entry & frame_bits,
            unsigned(bits(entry, 11, 9)), u16(device_word(requester, 1))};
}

IommuModel::Step AmdViModel::decode(u64 entry, unsigned level) {
    auto next = unsigned(bits(entry, 11, 9));
    CHECK((next == 0 || next == level));
    CHECK(bits(entry, next ? 60 : 58, 52) == 0);
    return {(entry & 1) && (entry & bit(61)), (entry & 1) && (entry & bit(62)), entry & frame_bits,
            next};
}

void AmdViModel::log_event(u64 what, u64 address) {
    u64 &status = values[0x2020], &tail = values[0x2018];
    u64 base = values[0x10] & frame_bits, next = (tail + 16) % (16 << bits(values[0x10], 59, 56));
    if (!(status & bit(3)))
        return;
    if (next == values[0x2010]) {
        status = (status & ~bit(3)) | 1;
        return;
    }
    memory(base + tail) = what | u64{2} << 60;
    memory(base + tail + 8) = address;
    tail = next;
    fault_interrupts += event_interrupt() && (values[0x18] & bit(3)) && !(status & 2);
    status |= 2;
}

std::optional<IommuModel::Delivery> AmdViModel::event_interrupt() {
    if (u64 wide_form = values[0x170]; values[0x18] & bit(51))
        return Delivery{u8(wide_form >> 32), u32(bits(wide_form, 31, 8) | wide_form >> 56 << 24)};
    auto& function = board->functions[ivrs::own_function].values;
    if ((values[0x18] & bit(50)) || !(function[0x64] & bit(16)))
        return std::nullopt;
    return Delivery{u8(function[0x70]), u8(function[0x68] >> 12)};
}

void AmdViModel::note_fault(u16 requester, u64 address, bool is_write) {
    log_event(requester | (is_write ? bit(53) : 0), address);
}

std::optional<IommuModel::Delivery> AmdViModel::interrupt(u16 requester,
                                                          iommu::InterruptMessage message) {
    u64 control = is_on() ? device_word(requester, 2) : 0;
    u64 table = control & (bit(52) - 64), entry = 0;
    if (!(control & 1))
        return Delivery{u8(message.data), u8(message.address >> 12)};
    if (bits(control, 61, 60) == 2 && message.data < bit(unsigned(bits(control, 4, 1)))) {
        auto word = [&](u64 offset) {
            return load_cached(interrupts_of_[requester], table + offset, any_value);
        };
        if (values[0x18] & bit(17)) {
            entry = word(message.data * u64{16});
            u64 high = word(message.data * u64{16} + 8);
            auto apic_id = u32(bits(entry, 31, 8) | high >> 56 << 24);
            if (entry & 1)
                return Delivery{u8(high), values[0x18] & bit(50) ? apic_id : u8(apic_id)};
        } else {
            entry = word(message.data / 2 * u64{8}) >> message.data % 2 * 32;
            if (entry & 1)
                return Delivery{u8(entry >> 16), u8(entry >> 8)};
        }
    }
    if (!(entry & 2))
        log_event(requester | bit(51), message.address);
    return std::nullopt;
}

}  // namespace test
}  // namespace cairn::kernel
