// What the guest has yet to be told about its sockets. It is kept with each socket until the ring
// has room, so nothing is lost, and what piles up meanwhile is told in few events.
#pragma once

#include "services/netsvc/sockets/rings.hpp"
#include "services/netsvc/sockets/table.hpp"

namespace cairn::netsvc::sockets {

class Reports {
public:
    /// In one turn of a socket. No buffer is larger.
    static constexpr u32 max_data = 2 * Arena::largest;

    /// In the ring, before any socket has its turn.
    static constexpr u32 room_needed = max_data + 256 + Events::datagram_share;

    Reports(Events& events, Table& table) : events_(events), table_(table) {}

    bool is_empty() const { return unreported_.is_empty(); }

    /// CAIRN_CLOSED frees the socket when it is told.
    void add(Socket& socket, cairn_event_type type) {
        socket.unreported |= 1 << type;
        if (!socket.Link<Unreported>::is_linked())
            unreported_.push(socket);
    }

    void add_acknowledged(Socket& socket, u32 size) {
        socket.stream.acknowledged += size;
        if (size != 0)
            add(socket, CAIRN_ACKNOWLEDGED);
    }

    /// Takes over a chain of buffers.
    void add_data(Socket& socket, pbuf* data) {
        Stream& stream = socket.stream;
        (stream.incoming ? stream.last_incoming->next : stream.incoming) = data;
        for (; data; data = data->next)
            stream.last_incoming = data;
        add(socket, CAIRN_DATA);
    }

    /// Tells of data at once, unless they or anything before them would have to wait.
    [[nodiscard]] bool tell_data(const Socket& socket, Bytes data) {
        flush();
        if (!is_empty() || !events_.await_room(room_needed + u32(data.size())))
            return false;
        events_.push_data(socket.number, data);
        return true;
    }

    static void drop_data(Stream& stream) {
        while (stream.incoming)
            free_first(stream);
    }

    /// Tells as much as there is room for. The sockets take turns.
    void flush() {
        while (!is_empty() && events_.await_room(room_needed))
            tell(*unreported_.pop());
    }

private:
    static void free_first(Stream& stream) {
        pbuf* first = stream.incoming;
        stream.incoming = std::exchange(first->next, nullptr);
        pbuf_free(first);
    }

    void tell(Socket& socket) {
        Stream& stream = socket.stream;
        auto is_due = [&](cairn_event_type type) {
            return std::exchange(socket.unreported, socket.unreported & ~(1 << type)) & 1 << type;
        };
        auto record = [&](cairn_event_type type, u32 value = 0, u32 extra = 0) {
            return cairn_record{0, u16(type), socket.number, value, extra};
        };

        if (is_due(CAIRN_ACCEPTED))
            events_.push(cairn_names{record(CAIRN_ACCEPTED, stream.segment_size, stream.listener),
                                     socket.ends.local.plain(), socket.ends.remote.plain()});
        if (is_due(CAIRN_CONNECTED))
            events_.push(record(CAIRN_CONNECTED, stream.segment_size));
        if (is_due(CAIRN_ACKNOWLEDGED))
            events_.push(record(CAIRN_ACKNOWLEDGED, std::exchange(stream.acknowledged, 0)));
        if (is_due(CAIRN_DATA) && stream.incoming) {
            move_data(socket);
            if (stream.incoming)
                return add(socket, CAIRN_DATA);
        }
        if (is_due(CAIRN_END_OF_STREAM))
            events_.push(record(CAIRN_END_OF_STREAM));
        if (is_due(CAIRN_ENDED))
            events_.push(record(CAIRN_ENDED, stream.error));
        if (is_due(CAIRN_CLOSED)) {
            events_.push(record(CAIRN_CLOSED));
            table_.free(socket);
        }
    }

    void move_data(Socket& socket) {
        Stream& stream = socket.stream;
        u32 size = 0;
        for (pbuf* first; (first = stream.incoming) && size + first->len <= max_data;) {
            if (first->len != 0)  // lwIP leaves an empty one where it has dropped old data.
                events_.push_data(socket.number, {static_cast<u8*>(first->payload), first->len});
            size += first->len;
            free_first(stream);
        }
    }

    Events& events_;
    Table& table_;
    List<Socket, Unreported> unreported_;
};

}  // namespace cairn::netsvc::sockets
