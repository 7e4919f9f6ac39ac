// A guest's end of the socket protocol, which holds netsvc to <cairn/sockets.h> in every event.
#pragma once

#include <cairn/bytes.hpp>
#include <cairn/trusted.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace cairn::test {

using std::string;

inline void hold_to(bool is_kept, const char* promise) {
    if (!is_kept) {
        std::fprintf(stderr, "netsvc has broken a promise: %s\n", promise);
        std::abort();
    }
}

/// A request's bytes. Its size is filled in.
template <typename Header>
string encode(const Header& header, const string& data = "") {
    string bytes = string(reinterpret_cast<const char*>(&header), sizeof(header)) + data;
    u32 size = u32(bytes.size());
    return bytes.replace(0, sizeof(size), reinterpret_cast<const char*>(&size), sizeof(size));
}

class Client {
    struct alignas(page_size) Page {
        u8 bytes[page_size];
    };
    std::vector<Page> memory_;

public:
    struct Datagram {
        cairn_datagram header;
        string data;
    };

    /// What the guest knows of one. It outlasts its number.
    struct Socket {
        u16 number = 0;
        u32 process = 0;
        cairn_address local{}, remote{};
        bool is_closing = false, is_closed = false;

        bool is_connected = false, has_end = false;
        std::optional<u32> ending;
        std::deque<std::shared_ptr<Socket>> arrivals;
        string unsent, received;
        std::deque<std::pair<u32, u32>> under_way;  ///< Chunks, and their bytes that are left.
        u64 acknowledged = 0;
        u64 credit = CAIRN_FIRST_WINDOW;
        bool grants = true;  ///< For all that arrives, at once.

        std::vector<Datagram> datagrams;
        std::vector<u32> errors;
    };
    using Handle = std::shared_ptr<Socket>;

    explicit Client(u32 limit)
        : memory_(socket_channel_size(limit) / sizeof(Page)),
          channel(*new(memory_.data()) cairn_channel), limit_(limit) {}
    Client(const Client&) = delete;

    static Handle unopened(u32 process) {
        return std::make_shared<Socket>(Socket{.process = process});
    }

    /// These queue a request behind those for which the ring has had no room.
    void post(string request) { requests_.push_back(std::move(request)); }
    void tell(const Socket& socket, u16 type, u32 value = 0, u32 extra = 0) {
        post(encode(cairn_record{0, type, socket.number, value, extra}));
    }
    void post_datagram(const Socket& socket, const cairn_address& to, const string& data,
                       const cairn_address& from = {}) {
        post(encode(cairn_datagram{{0, CAIRN_SEND_TO, socket.number, 0, 0}, from, to}, data));
    }

    /// Returns the tag under which `outcomes` gets the reply's error.
    u32 start_call(const Handle& socket, u16 type, const cairn_address& address = {}, u32 value = 0,
                   u32 extra = 0) {
        calls_.push_back({++last_tag_, type, socket});
        post(
            encode(cairn_call{{0, type, type == CAIRN_OPEN ? u16{0} : socket->number, value, extra},
                              last_tag_,
                              socket->process,
                              address}));
        return last_tag_;
    }

    void grant(Socket& socket, u32 size) {
        socket.credit += size;
        tell(socket, CAIRN_GRANT, size);
    }

    void close(Socket& socket, bool resets = false) {
        socket.is_closing = true;
        socket.unsent.clear();
        tell(socket, CAIRN_CLOSE, resets);
    }

    /// Does what a guest does when it runs. Returns whether it has written to the channel.
    bool run() {
        if (is_stopped)
            return false;
        bool has_written = follow_epoch();
        if (reads_events)
            has_written |= take_events();
        for (auto& [number, socket] : sockets_)
            fill_chunks(*socket);
        return pass_requests() || has_written;
    }

    size_t socket_count() const { return sockets_.size(); }
    bool has_all_chunks() const { return free_chunks_.size() == chunk_count(); }
    bool has_requests_left() const {
        return !requests_.empty() || channel.requests.consumed.index != produced_;
    }

    cairn_channel& channel;
    std::map<u32, u32> outcomes;
    u32 epochs = 0;
    bool reads_events = true, is_stopped = false;
    bool scatters = false;  ///< A stream's chunks do not follow each other in memory.

    /// The protocol has it signal netsvc. Whoever stands for the VMM clears this.
    bool signals = false;

private:
    struct Call {
        u32 tag;
        u16 type;
        Handle socket;
    };

    static u32 padded(size_t size) { return u32(align_up(size, CAIRN_RECORD_ALIGNMENT)); }
    u32 chunk_count() const { return limit_ * CAIRN_CHUNKS_PER_SOCKET; }

    bool follow_epoch() {
        if (channel.epoch == channel.guest_epoch)
            return false;
        for (cairn_ring* ring : {&channel.requests, &channel.events}) {
            for (Progress* progress : {&ring->produced, &ring->consumed})
                progress->index = progress->awake = 0;
        }
        for (auto& [number, socket] : std::exchange(sockets_, {}))
            socket->is_closed = true;
        requests_.clear();
        calls_.clear();
        produced_ = consumed_ = 0;
        for (u32 chunk = 0; chunk < chunk_count(); ++chunk)
            free_chunks_.insert(free_chunks_.end(), chunk);
        channel.guest_epoch = channel.epoch.load();
        ++epochs;
        return signals = true;
    }

    void fill_chunks(Socket& socket) {
        size_t done = 0;
        while (done < socket.unsent.size() && !free_chunks_.empty()) {
            u32 first = scatters ? *free_chunks_.rbegin() : *free_chunks_.begin(), sum = 0;
            for (u32 chunk = first;
                 done < socket.unsent.size() && sum < CAIRN_MAX_SEND && free_chunks_.erase(chunk);
                 ++chunk) {
                u32 size = u32(socket.unsent.copy(chunk_bytes(chunk), CAIRN_CHUNK_SIZE, done));
                socket.under_way.emplace_back(chunk, size);
                sum += size;
                done += size;
            }
            tell(socket, CAIRN_SEND, first * CAIRN_CHUNK_SIZE, sum);
        }
        socket.unsent.erase(0, done);
    }

    char* chunk_bytes(size_t chunk) const {
        return reinterpret_cast<char*>(&channel + 1) + chunk * CAIRN_CHUNK_SIZE;
    }

    bool pass_requests() {
        cairn_ring& ring = channel.requests;
        u32 start = produced_;
        for (; !requests_.empty(); requests_.pop_front()) {
            const string& request = requests_.front();
            if (produced_ - ring.consumed.index + padded(request.size()) > CAIRN_RING_SIZE) {
                ring.consumed.awake = 0;
                break;
            }
            std::ranges::copy(request, ring.bytes + produced_ % CAIRN_RING_SIZE);
            produced_ += padded(request.size());
        }
        if (produced_ != start)
            signals |= ring.produced.publish(produced_);
        return produced_ != start;
    }

    bool take_events() {
        cairn_ring& ring = channel.events;
        u32 start = consumed_, end = ring.produced.index;
        hold_to(end - start <= CAIRN_RING_SIZE, "events fit their ring");
        while (consumed_ != end) {
            Bytes rest(ring.bytes + consumed_ % CAIRN_RING_SIZE, CAIRN_MAX_RECORD);
            u32 size = read_at<cairn_record>(rest, 0)->size;
            hold_to(size >= sizeof(cairn_record) && size <= rest.size() &&
                        padded(size) <= end - consumed_,
                    "an event is whole");
            take(rest.first(size));
            consumed_ += padded(size);
        }
        ring.produced.awake = 0;
        if (consumed_ != start)
            signals |= ring.consumed.publish(consumed_);
        return consumed_ != start;
    }

    void name(const Handle& socket, const cairn_names& names) {
        socket->number = names.record.socket;
        socket->local = names.local;
        socket->remote = names.remote;
    }

    void add(const Handle& socket, const cairn_names& names) {
        name(socket, names);
        hold_to(socket->number < limit_ && sockets_.emplace(socket->number, socket).second,
                "a new socket has a free number");
    }

    void take_reply(const cairn_names& reply) {
        hold_to(!calls_.empty() && calls_.front().tag == reply.record.extra,
                "each call has one reply, in order");
        auto [tag, type, socket] = calls_.front();
        calls_.pop_front();
        outcomes[tag] = reply.record.value;
        if (type != CAIRN_OPEN)
            name(socket, reply);
        else if (reply.record.value == 0)
            add(socket, reply);
        if (type == CAIRN_DISCONNECT && reply.record.value == 0) {
            socket->is_connected = socket->has_end = false;
            socket->ending.reset();
            socket->credit = CAIRN_FIRST_WINDOW;
        }
    }

    void take(Bytes event) {
        cairn_record record = *read_at<cairn_record>(event, 0);
        if (record.type == CAIRN_REPLY)
            return take_reply(read_at<cairn_names>(event, 0).value());
        auto found =
            sockets_.find(record.type == CAIRN_ACCEPTED ? u16(record.extra) : record.socket);
        hold_to(found != sockets_.end(), "an event is about a socket of the guest's");
        Socket& socket = *found->second;
        auto data_after = [&](size_t header) {
            return string(event.begin() + long(header), event.end());
        };

        switch (record.type) {
        case CAIRN_ACCEPTED:
            socket.arrivals.push_back(
                std::make_shared<Socket>(Socket{.process = socket.process, .is_connected = true}));
            socket.arrivals.back()->grants = socket.grants;
            return add(socket.arrivals.back(), read_at<cairn_names>(event, 0).value());
        case CAIRN_CONNECTED:
            hold_to(!socket.is_connected && !socket.ending, "a connection opens once");
            socket.is_connected = true;
            return;
        case CAIRN_DATA: return take_data(socket, data_after(sizeof(record)));
        case CAIRN_ACKNOWLEDGED: return take_acknowledgement(socket, record.value);
        case CAIRN_END_OF_STREAM:
            hold_to(socket.is_connected && !socket.has_end && !socket.ending, "a stream ends once");
            socket.has_end = true;
            return;
        case CAIRN_ENDED:
            hold_to(!socket.ending, "a connection ends once");
            socket.ending = record.value;
            return;
        case CAIRN_RECEIVED_FROM:
            socket.datagrams.push_back(
                {read_at<cairn_datagram>(event, 0).value(), data_after(sizeof(cairn_datagram))});
            return;
        case CAIRN_ERROR: return socket.errors.push_back(record.value);
        default:
            hold_to(record.type == CAIRN_CLOSED && socket.is_closing,
                    "only a close frees a socket");
            socket.is_closed = true;
            take_acknowledgement(socket, 0);
            sockets_.erase(found);
        }
    }

    void take_data(Socket& socket, const string& data) {
        hold_to(socket.is_connected && !socket.has_end && !socket.ending,
                "data come while the stream is open");
        hold_to(data.size() <= socket.credit, "no more data come than were granted");
        socket.received += data;
        socket.credit -= data.size();
        if (socket.grants && !socket.is_closing)
            grant(socket, u32(data.size()));
    }

    /// A chunk that is free is spoilt, so that it shows if netsvc still sends from it.
    void take_acknowledgement(Socket& socket, u32 size) {
        socket.acknowledged += size;
        while (!socket.under_way.empty()) {
            auto& [chunk, left] = socket.under_way.front();
            u32 step = std::min(size, left);
            size -= step;
            left -= step;
            if (left != 0 && !socket.is_closed)
                break;
            __builtin_memset(chunk_bytes(chunk), '?', CAIRN_CHUNK_SIZE);
            free_chunks_.insert(chunk);
            socket.under_way.pop_front();
        }
        hold_to(size == 0, "no more is acknowledged than was sent");
    }

    const u32 limit_;
    std::map<u16, Handle> sockets_;
    std::deque<string> requests_;
    std::deque<Call> calls_;
    std::set<u32> free_chunks_;
    u32 produced_ = 0, consumed_ = 0, last_tag_ = 0;
};

}  // namespace cairn::test
