// The rig with a client in blksvc's place.
#pragma once

#include "lib/block_client.hpp"
#include "test/host/block/driver_rig.hpp"

#include <deque>
#include <vector>

namespace cairn {

template <typename Rig>
struct DriverBench : Rig {
    using Operation = block::Operation;
    using Status = block::Status;
    using Rig::channel, Rig::control, Rig::device, Rig::is_gone, Rig::is_signalled, Rig::logged,
        Rig::pass_time, Rig::run_driver, Rig::time;

    struct Order {
        block::Command command;
        std::vector<block::Segment> segments;
        std::optional<Status> answer;
    };

    /// The driver's memory and then `ram` lie at `base`.
    explicit DriverBench(const typename Rig::Limits& limits = {}, u64 base = 0x7'0000'0000)
        : Rig(limits, 1, base), ram_address(base + 16 * MiB) {
        device.map(ram_address, {reinterpret_cast<u8*>(ram.data()), ram.size()});
        begin_client_life();
    }

    void begin_client_life() {
        client.emplace(*channel, ++control.link.client_life);
        is_signalled = true;
    }

    /// Runs everything until `is_done`, which must come about within the simulated hour.
    void run_until(auto is_done) {
        for (u64 limit = time + 3600 * second; !is_done();) {
            if (client && client->publish())
                is_signalled = true;
            if (!run_driver() && !device.step())
                pass_time();
            if (client)
                client->poll(*this);
            if (time > limit)
                FAIL("nothing happens\n", logged);
        }
    }

    void run_for(u64 duration) {
        run_until([&, end = time + duration] { return time >= end; });
    }

    std::span<const block::Unit> connect() {
        run_until([&] { return client->is_connected() || is_gone(); });
        return {channel->units, channel->unit_count};
    }

    /// Segments are given as offsets into `ram`.
    Order& submit(block::Command command, std::vector<block::Segment> segments = {}) {
        connect();
        command.segment_count = u8(segments.size());
        u32 tag = client->reserve().value();
        by_tag[tag] = &orders.emplace_back(Order{command, std::move(segments)});
        on_replay(tag);
        client->submit(tag);
        return orders.back();
    }

    Order& submit(Operation operation, u64 offset = 0, u64 size = 0, u16 unit = 0) {
        block::Command command{
            .operation = operation, .unit = unit, .offset = offset, .size = size};
        if (operation > Operation::write)
            return submit(command);
        return submit(command, {{offset % ram.size(), size}});
    }

    Status await(const Order& order) {
        run_until([&] { return order.answer.has_value(); });
        return *order.answer;
    }

    Status ask(Operation operation, u64 offset = 0, u64 size = 0, u16 unit = 0) {
        return await(submit(operation, offset, size, unit));
    }

    /// Gives this much of `ram` contents that differ from place to place and from call to call.
    std::string fill(u64 offset, u64 size) {
        for (char* next = &ram[offset]; next < &ram[offset] + size; next += 4)
            std::memcpy(next, &++pattern, 4);
        return ram.substr(offset, size);
    }

    void on_epoch() {}
    void on_answer(u32 tag, Status status) { by_tag[tag]->answer = status; }

    bool on_replay(u32 tag) {
        block::Request& request = client->request(tag);
        request.command = by_tag[tag]->command;
        for (size_t index = 0; auto [offset, size] : by_tag[tag]->segments)
            request.segments[index++] = {ram_address + offset, size};
        return true;
    }

    const u64 ram_address;
    std::string ram = std::string(4 * MiB, '\0');
    std::optional<block::Client> client;
    std::deque<Order> orders;
    Order* by_tag[block::depth] = {};
    u32 pattern = 0;
};

}  // namespace cairn
