#include "test/host/blksvc/rig.hpp"

#include "test/hostile/random.hpp"
#include <cstdio>
#include <cstdlib>

namespace cairn::test {
namespace {

Region region_of(Buffer& buffer) {
    return {reinterpret_cast<u64>(buffer.data()), buffer.size()};
}

}  // namespace

void expect(bool holds, const char* rule) {
    if (!holds) {
        std::fprintf(stderr, "broken rule: %s\n", rule);
        std::abort();
    }
}

block::Request request(Operation operation, u64 offset, u64 size) {
    return {.command = {.operation = operation, .offset = offset, .size = size}};
}

block::Request transfer(Operation operation, u64 offset, const std::vector<block::Segment>& parts) {
    block::Request result = request(operation, offset, 0);
    for (const block::Segment& part : parts) {
        result.segments[result.command.segment_count++] = part;
        result.command.size += part.size;
    }
    return result;
}

void fill_with_noise(std::span<u8> bytes, u64 seed) {
    // Repeats after a prime number of bytes, so that no misplaced block looks right.
    constexpr size_t period = 4099;
    Random random(seed);
    for (u8& byte : bytes.first(std::min(period, bytes.size())))
        byte = u8(random.next());
    for (size_t at = period; at < bytes.size(); at += period)
        std::memcpy(&bytes[at], bytes.data(), std::min(period, bytes.size() - at));
}

GptImage FakeDriver::add_unit(u64 size, u32 block_size) {
    units.push_back({size, block_size, 0, 128 * KiB, 256 * KiB, 512 * KiB});
    fill_with_noise(media.emplace_back(size), 100 + units.size());
    return image(u32(units.size() - 1));
}

void FakeDriver::stop() {
    server.reset();
    pending.clear();
}

void FakeDriver::restart(bool has_faulted) {
    stop();
    ++start.life;
    start.faults += has_faulted;
    server.emplace(rig.controller_channels[number], link, start);
    is_signalled = true;
}

void FakeDriver::step() {
    if (!server)
        return;
    if (std::exchange(is_signalled, false)) {
        for (Pending next; auto tag = server->take(next);) {
            check(next);
            next.tag = *tag;
            pending.push_back(next);
            seen.push_back(next.command);
        }
    }
    while (!is_stalled && !pending.empty())
        finish();
    if (server->is_changing() && server->in_flight() == 0)
        rig.signal_if(server->settle(units), block_badge);
    rig.signal_if(server->publish(), block_badge);
    is_signalled = !server->may_sleep();
}

void FakeDriver::finish(size_t index) {
    const Pending& job = pending.at(index);
    bool has_failed = fails && fails(job.command);
    if (!has_failed)
        carry_out(job);
    server->complete(job.tag, has_failed ? Status::io_error : Status::ok);
    pending.erase(pending.begin() + long(index));
}

void FakeDriver::check(const block::Request& request) const {
    const block::Command& command = request.command;
    expect(command.unit < units.size(), "the unit exists");
    const block::Unit& unit = units[command.unit];
    if (command.operation == Operation::flush)
        return expect(command.offset == 0 && command.size == 0, "a flush has no range");
    expect(command.operation == Operation::read || !unit.flags, "a read-only unit is only read");
    expect((command.offset | command.size) % unit.block_size == 0, "commands are whole blocks");
    expect(fits(command.offset, command.size, unit.size), "commands lie within the unit");
    expect(command.size != 0 && command.size <= size_limit(unit, command.operation),
           "commands keep to the unit's limits");

    u64 total = 0, end = 0;
    for (const auto& [address, size] : std::span(request.segments, command.segment_count)) {
        expect(size != 0, "no segment is empty");
        expect(total == 0 ? address % 4 == 0 : (address | end) % page_size == 0,
               "segments meet at page boundaries");
        total += size;
        end = address + size;
    }
    expect(total == (has_data(command.operation) ? command.size : 0), "segments add up");
}

void FakeDriver::carry_out(const block::Request& request) {
    const block::Command& command = request.command;
    u8* place = media[command.unit].data() + command.offset;
    if (!has_data(command.operation))
        std::memset(place, 0, command.size);
    for (const block::Segment& segment : std::span(request.segments, command.segment_count)) {
        if (command.operation == Operation::read)
            std::memcpy(rig.reach(segment).data(), place, segment.size);
        else
            std::memcpy(place, rig.reach(segment).data(), segment.size);
        place += segment.size;
    }
}

BlockStart::Disk& FakeVmm::settings() const {
    return rig.start->disks[number];
}

BlockControl::Disk& FakeVmm::control() const {
    return rig.control->disks[number];
}

block::Channel& FakeVmm::channel() const {
    return rig.disk_channels.at(number);
}

void FakeVmm::make_direct(const std::vector<u64>& sizes) {
    settings().is_direct = true;
    for (u64 size : sizes)
        ram.resize(ram.size() + size);
    fill_with_noise(ram, 200 + number);
    std::span<u8> rest = ram;
    for (u64 size : sizes) {
        control().extents[control().extent_count++] = {rig.map(rest.first(size)), size};
        rest = rest.subspan(size);
    }
}

void FakeVmm::begin_life() {
    client.emplace(channel(), ++control().link.client_life);
    unit.reset();
    rig.signal_if(true, root_badge);
}

void FakeVmm::end_life() {
    client.reset();
    ++control().link.client_life;
    rig.signal_if(true, root_badge);
}

u8 FakeVmm::badge() const {
    auto is_sibling = [&](const FakeVmm& disk) {
        return disk.settings().guest.view() == settings().guest.view();
    };
    return client_badge(std::ranges::find_if(rig.disks, is_sibling)->number);
}

void FakeVmm::step() {
    if (!client)
        return;
    if (std::exchange(is_signalled, false))
        client->poll(*this);
    rig.signal_if(client->publish(), badge());
    is_signalled = !client->may_sleep();
}

u32 FakeVmm::send(const block::Request& request) {
    u32 tag = client->reserve().value();
    client->request(tag) = sent[tag] = request;
    answers[tag].reset();
    client->submit(tag);
    return tag;
}

std::optional<Status> FakeVmm::ask(const block::Request& request) {
    u32 tag = send(request);
    rig.run();
    return answers[tag];
}

void FakeVmm::on_epoch() {
    auto announced = channel().unit_count ? std::optional(channel().units[0]) : std::nullopt;
    expect(!unit || unit == announced, "a disk comes back the same");
    unit = announced;
}

void FakeVmm::on_answer(u32 tag, Status status) {
    answers[tag] = status;
    ++answer_count;
}

bool FakeVmm::on_replay(u32 tag) {
    client->request(tag) = sent[tag];
    return true;
}

Rig::Rig(u32 most_disks)
    : disk_channels(most_disks), controller_channels(2), scratch_(BlockStart::scratch_size) {
    static Rig* logging;
    logging = this;
    log_sink = [](std::string_view line) { logging->lines.emplace_back(line); };
    start->service.tsc_hz = second;
    start->scratch = {region_of(scratch_), map(scratch_)};
}

u64 Rig::map(std::span<u8> bytes) {
    return mappings_.emplace_back(Mapping{(1000 - mappings_.size()) * GiB, bytes}).address;
}

std::span<u8> Rig::reach(const block::Segment& segment) {
    auto mapping = std::ranges::find_if(mappings_, [&](const Mapping& each) {
        return fits(segment.address - each.address, segment.size, each.bytes.size());
    });
    expect(mapping != mappings_.end(), "a segment lies in memory that the device may reach");
    return mapping->bytes.subspan(segment.address - mapping->address, segment.size);
}

FakeDriver& Rig::add_driver() {
    u32 number = start->controller_count++;
    std::ranges::copy(Text<16>("nvme/{}", number).view(),
                      start->controller_names[number].characters);
    drivers.emplace_back(*this, number).restart();
    return drivers.back();
}

FakeVmm& Rig::add_disk(std::string_view guest, std::string_view partition, u64 window_size,
                       u64 image_size) {
    disks.push_back({*this, start->disk_count++, Buffer(window_size), {}, Buffer(image_size)});
    FakeVmm& disk = disks.back();
    disk.sent.resize(block::depth);
    fill_with_noise(disk.window, disk.number);
    fill_with_noise(disk.image, 300 + disk.number);

    BlockStart::Disk& settings = disk.settings();
    std::ranges::copy(guest, settings.guest.characters);
    std::ranges::copy(partition, settings.partition);
    settings.image = region_of(disk.image);
    if (partition.empty())
        settings.window.cpu = region_of(disk.window);
    else
        settings.window = {{0, window_size}, map(disk.window)};  // Touching it would crash.
    return disk;
}

void Rig::boot() {
    for (FakeVmm& disk : disks)
        disk.begin_life();
    restart_service();
    run();
}

void Rig::restart_service() {
    service_.reset();
    start->client_life = 2 * ++start->service.life - 1;
    for (FakeDriver& driver : drivers) {
        while (!driver.pending.empty())
            driver.finish();
        driver.link.client_life = start->client_life;
    }
    service_ = std::make_unique<blksvc::Service>(
        blksvc::Context{*start, *control, disk_channels.data(), controller_channels.data(), *this},
        controllers_, now);
    signals = all_signals;
}

void Rig::set_gone(const FakeDriver& driver, bool is_gone) {
    control->is_gone[driver.number] = is_gone;
    signal_if(true, root_badge);
}

void Rig::wake_client(u32 disk) {
    disks.at(disk).is_signalled = true;
    ++client_signals;
}

void Rig::wake_driver(u32 controller) {
    drivers.at(controller).is_signalled = true;
    ++driver_signals;
}

bool Rig::step() {
    for (FakeVmm& disk : disks)
        disk.step();
    if (signals || deadline <= now)
        deadline = service_->serve(now, std::exchange(signals, 0));
    bool has_more = deadline <= now;
    for (FakeDriver& driver : drivers) {
        driver.step();
        has_more |= driver.server && driver.is_signalled;
    }
    for (FakeVmm& disk : disks)
        has_more |= disk.client && disk.is_signalled;
    return has_more || signals;
}

void Rig::run() {
    for (u32 steps = 0; step(); ++steps)
        expect(steps < 100'000, "blksvc comes to rest");
}

void Rig::run_until(u64 time) {
    for (run(); now < time; run())
        now = std::min(time, deadline);
}

size_t Rig::count_logged(std::string_view text) const {
    return size_t(std::ranges::count_if(
        lines, [&](const std::string& line) { return line.find(text) != std::string::npos; }));
}

}  // namespace cairn::test
