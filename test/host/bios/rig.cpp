#include "test/host/bios/rig.hpp"

#include "services/console/text_filter.hpp"
#include <stdexcept>
#include <sys/mman.h>

namespace cairn::vmm::test {
namespace {

constexpr u64 leap_eve = 1'709'164'798;  // 2024-02-28 23:59:58.

struct NoSignal {
    static void up() {}
};

block::Channel unused_channel;
std::string* log_target;

std::span<u8> map(u64 size) {
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return {static_cast<u8*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0)), size};
}

Clock restarted_clock() {
    BiosRig::now = 0;
    return {host::now, BiosRig::tsc_hz};
}

}  // namespace

FakeDrive::FakeDrive(GuestMemory& memory, u64 size, u32 block_size, bool is_read_only)
    : Drive(memory, {.channel = {reinterpret_cast<u64>(&unused_channel)}}, 0) {
    unit_ = {size, block_size, is_read_only};
}

bool FakeDrive::begin(const Transfer& transfer) {
    if (!outcome_ || unit_.block_size != 512 ||
        !fits(transfer.block, transfer.count, unit_.size / 512) ||
        !memory_.contains(transfer.buffer, transfer.count * 512) ||
        (is_read_only() && transfer.operation != block::Operation::read))
        throw std::logic_error("the BIOS asks a drive for what it cannot do");
    last = transfer;
    outcome_.reset();
    return true;
}

void FakeDrive::advance() {
    if (outcome_)
        return;
    outcome_ = fails ? block::Status::io_error : block::Status::ok;
    u64 size = last.count * 512, offset = std::min<u64>(last.block * 512, data.size());
    auto stored = std::span(data).subspan(offset, std::min(size, data.size() - offset));
    if (last.operation == block::Operation::write)
        (void)memory_.read_bytes(last.buffer, stored);
    else if (memory_.fill(last.buffer, size))
        (void)memory_.write_bytes(last.buffer, stored);
}

void FakeDrive::make_bootable(u8 mark) {
    data[0] = mark;
    put(510, {0x55, 0xaa});
}

void FakeDrive::make_cd(const std::vector<std::vector<u8>>& records, u8 platform) {
    std::ranges::copy(std::string_view("CD001\1EL TORITO SPECIFICATION"), &data[17 * 2048 + 1]);
    data[17 * 2048 + 71] = 20;
    u64 offset = 20 * 2048;
    auto checksum = u16(-(0xaa55 + 1 + (platform << 8)));
    put(offset, {1, platform});
    put(offset + 28, {u8(checksum), u8(checksum >> 8), 0x55, 0xaa});
    for (const auto& record : records)
        put(offset += 32, record);
    std::fill_n(&data[21 * 2048], 4096, 0xcd);
}

void Terminal::feed(std::string_view bytes) {
    for (size_t next = 0; next < bytes.size();) {
        u8 byte = bytes[next++];
        if (byte == '\r') {
            column = 0;
        } else if (byte == '\n') {
            rows.resize(std::max(rows.size(), ++row + 1));
        } else if (byte == 0x1b) {
            size_t end = bytes.find_first_not_of("0123456789;", next + 1);
            size_t count = std::strtoul(&bytes[next + 1], nullptr, 10);
            switch (bytes.at(end)) {
            case 'A': row -= std::min(row, count); break;
            case 'B': row = std::min(row + count, rows.size() - 1); break;
            case 'G': column = count - 1; break;
            case 'K': rows[row].resize(column, ' '); break;
            case 'm': break;
            default: throw std::logic_error("an unknown escape sequence");
            }
            next = end + 1;
        } else if (byte < ' ' || column >= 80) {
            throw std::logic_error("a control character, or text beyond the margin");
        } else {
            int length = std::countl_one(byte);
            char32_t code = byte & 0x7f >> length;
            for (; length > 1; --length)
                code = code << 6 | (bytes.at(next++) & 0x3f);
            rows[row].resize(std::max(rows[row].size(), column + 1), ' ');
            rows[row][column++] = code;
        }
    }
}

BiosRig::BiosRig(u64 ram_size)
    : ram(map(ram_size)), mapping(ram.data(), [=](void* start) { munmap(start, ram_size); }),
      memory(ram, platform::device_hole), chipset(restarted_clock(), leap_eve, {}),
      com1(chipset, Com::first, channel.output, channel.input, tsc_hz) {
    log_target = &logged;
    log_sink = [](std::string_view line) { log_target->append(line).append("\n"); };
    bios::Entry{}.apply(state);
    state.gpr[rsp] = stack;
}

FakeDrive& BiosRig::add_drive(u64 size, u32 block_size, bool is_read_only) {
    drives.push_back(std::make_unique<FakeDrive>(memory, size, block_size, is_read_only));
    drive_list.push_back(drives.back().get());
    return *drives.back();
}

Registers BiosRig::call(u8 vector, Registers registers) {
    if (!bios)
        bios.emplace(memory, chipset, com1, drive_list, platform::Equipment{}, tsc_hz);
    const std::pair<Register, u32*> places[] = {
        {rax, &registers.ax}, {rbx, &registers.bx}, {rcx, &registers.cx}, {rdx, &registers.dx},
        {rsi, &registers.si}, {rdi, &registers.di}, {rbp, &registers.bp}};
    for (auto [number, place] : places)
        state.gpr[number] = *place;
    at<u16>(stack + 4) = registers.carry | registers.zero << 6;

    com1.serve();
    bios::Call made(state, memory, *this);
    bios->serve(vector, made);
    std::tie(repeat_by, entry, ending) = std::tie(made.repeat_by, made.entry, made.ending);

    for (auto [number, place] : places)
        *place = u32(state.gpr[number]);
    registers.carry = at<u16>(stack + 4) & 1;
    registers.zero = at<u16>(stack + 4) & 0x40;
    return registers;
}

void BiosRig::rest(u64 deadline) {
    if (auto action = std::exchange(meanwhile, nullptr))
        return action(*this);
    bool has_news = drain();
    for (auto& drive : drives) {
        has_news |= !drive->outcome();
        drive->advance();
    }
    if (!has_news && deadline == never)
        throw Asleep{};
    if (!has_news)
        now = std::max(now, deadline);
}

void BiosRig::print(std::string_view text) {
    for (u8 character : text)
        call(0x10, {0x0e00U | character});
}

void BiosRig::type(std::string_view text) {
    RingWriter(channel.input, NoSignal{}).write(bytes_of(text));
    com1.exchange();
}

bool BiosRig::drain() {
    u8 buffer[page_size];
    size_t count = RingReader(channel.output, NoSignal{}).read(buffer);
    received.append(buffer, buffer + count);
    com1.exchange();
    return count != 0;
}

const std::string& BiosRig::output() {
    com1.serve();
    now += tsc_hz;
    do
        com1.serve();
    while (drain());
    return received;
}

std::string BiosRig::lines() {
    std::string text;
    console::TextFilter filter;
    for (u8 byte : output())
        filter.put(byte, [&](u8 passed) { text += char(passed); });
    return text;
}

}  // namespace cairn::vmm::test

namespace cairn::vmm::host {

u64 now() {
    return test::BiosRig::now;
}

void signal_console() {}

}  // namespace cairn::vmm::host
