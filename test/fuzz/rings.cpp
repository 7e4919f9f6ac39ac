// Both ends of a block channel while its memory is overwritten: neither loses count of its tags,
// and once the scribbling stops, a new epoch gets every request answered.
#include "lib/block_client.hpp"
#include "lib/block_server.hpp"
#include "test/fuzz/fuzz.hpp"
#include <bitset>
#include <memory>

namespace cairn::fuzz {
namespace {

using namespace block;

struct Ends {
    void on_epoch() {}

    void on_answer(u32 tag, Status status) {
        require(tag < depth && sent[tag], "only what was sent is answered, and once");
        require(status <= Status::unsupported, "the status is a known one");
        sent[tag] = false;
    }

    bool on_replay(u32 tag) {
        require(sent[tag], "only what is unanswered is replayed");
        client->request(tag).command = {};
        return true;
    }

    void send() {
        if (auto tag = client->reserve()) {
            require(*tag < depth && !sent[*tag], "a reserved tag is free");
            sent[*tag] = true;
            client->request(*tag).command = {};
            client->submit(*tag);
        }
    }

    void poll() {
        client->poll(*this);
        (void)client->publish();
        require(client->unanswered() == sent.count(), "the client counts its tags");
    }

    void take() {
        for (block::Request request; auto tag = server->take(request);) {
            require(*tag < depth && !taken[*tag], "no tag is in flight twice");
            require(request.command.segment_count <= max_segments, "segments fit the request");
            taken[*tag] = true;
        }
        require(server->in_flight() == taken.count(), "the server counts its tags");
    }

    void complete(u32 first, u32 end) {
        for (u32 tag = first; tag < end; ++tag) {
            if (taken[tag])
                server->complete(tag, Status::ok);
            taken[tag] = false;
        }
        (void)server->publish();
    }

    void restart_server(bool has_faulted) {
        ++start.life;
        start.faults += has_faulted;
        taken.reset();
        server.emplace(*channel, link, start);
        (void)server->settle({});
    }

    void restart_client() {
        link.client_life += 2;
        complete(0, depth);
        sent.reset();
        client.emplace(*channel, link.client_life);
        (void)server->settle({});
    }

    void scribble(Choices& script) {
        auto small = [&] { return u32{script.byte()}; };
        auto entry = [&](auto& ring) { return &ring.entries[ring.produced.index++ % (2 * depth)]; };
        Epoch epoch = channel->epoch;
        switch (small() % 7) {
        case 0: channel->submissions.produced.index += script.any<u32>(); break;
        case 1: channel->completions.produced.index += script.any<u32>(); break;
        case 2: *entry(channel->submissions) = {epoch, small()}; break;
        case 3: *entry(channel->completions) = {epoch, small(), Status(small())}; break;
        case 4: channel->epoch = Epoch{small() % 8, small() | 1 << 30}; break;
        case 5: channel->server_faults = small(); break;
        default: channel->requests[small() % depth].command.segment_count = u8(small());
        }
    }

    std::unique_ptr<Channel> channel = std::make_unique<Channel>();
    Link link{1};
    ServiceStart start{};
    std::optional<Client> client{std::in_place, *channel, 1};
    std::optional<Server> server;
    std::bitset<depth> sent, taken;
};

void play_ends(Bytes input) {
    Choices script(input);
    Ends ends;
    ends.restart_server(false);
    for (int step = 0; step < 100 && !script.is_over(); ++step) {
        u8 action = script.byte();
        u32 amount = action / 8;
        switch (action % 8) {
        case 0:
            for (u32 count = 0; count <= amount * amount / 7; ++count)
                ends.send();
            break;
        case 1:
        case 2: ends.poll(); break;
        case 3: ends.take(); break;
        case 4: ends.complete(amount, std::min(depth, amount * 5 + 1)); break;
        case 5: ends.restart_server(amount % 4); break;
        case 6: ends.scribble(script); break;
        default: amount % 2 ? ends.restart_client() : ends.client->fail_all(ends);
        }
    }

    ends.restart_server(false);
    for (u32 round = 0; ends.sent.any(); ++round) {
        require(round <= depth + 2, "an honest server gets everything answered");
        ends.poll();
        ends.take();
        ends.complete(0, depth);
    }
}

const Target target("rings", play_ends, noise<500, 200>);

}  // namespace
}  // namespace cairn::fuzz
