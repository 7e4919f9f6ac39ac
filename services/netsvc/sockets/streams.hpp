// TCP sockets, on lwIP.
//
// Requests and lwIP's callbacks only note what has happened, and make the socket due. It is then
// attended to from outside lwIP, once for all that has gathered. So no pcb is freed under lwIP's
// feet, and a batch of requests leaves in full segments.
#pragma once

#include "services/netsvc/sockets/guest.hpp"

namespace cairn::netsvc::sockets {

class Streams {
public:
    /// How long a closed socket waits for its peer to acknowledge anything more.
    static constexpr u32 linger_seconds = 120;

    explicit Streams(Guest& guest) : guest_(guest) {}

    Result<void, Errno> listen(Socket& socket, u32 backlog);
    Result<void, Errno> connect(Socket& socket, const SocketAddress& remote);
    void disconnect(Socket& socket);

    void configure(Socket& socket);

    /// Returns false if that breaks the protocol.
    [[nodiscard]] bool send(Socket& socket, u32 offset, u32 size);

    void grant(Socket& socket, u32 size);
    void shut_down(Socket& socket);
    void close(Socket& socket, bool resets);

    /// Resets all connections, and frees what the sockets hold.
    void clear();

    void start_turn() { credit_ = max_per_turn; }

    /// Attends to those that are due. Returns false if that has to go on in the next turn.
    [[nodiscard]] bool settle();

    bool admits(tcp_pcb& receiver, const Ends& ends, u8 flags, u32 sequence, u32 data_size);
    bool take_data(tcp_pcb& receiver, Bytes data);
    void take_error(tcp_pcb& connection, Errno error);
    void take_answer(Socket& socket, Bytes message);

private:
    using Phase = Stream::Phase;

    /// More than the uplinks can make due in a turn, so that a call does not wait for ever.
    static constexpr u32 max_per_turn = 2048;

    // lwIP's callbacks.
    static err_t on_accepted(void* streams, tcp_pcb* pcb, err_t);
    static err_t on_connected(void* socket, tcp_pcb*, err_t);
    static err_t on_received(void* socket, tcp_pcb*, pbuf* data, err_t);
    static err_t on_sent(void* socket, tcp_pcb*, u16 size);
    static err_t on_tick(void* socket, tcp_pcb*);
    static void on_error(void* socket, err_t error);
    static void on_freed(u8, void* socket);

    // Opening, in handshakes.cpp.
    Socket* listener_with_room(const Ends& ends);
    Result<void, Errno> send_syn(Socket& socket);
    void adopt(Socket& socket, tcp_pcb& pcb);
    void establish(Socket& socket, cairn_event_type event);
    bool admits_handshake(const tcp_pcb& receiver, const Ends& ends, u8 flags);
    void stop_listening(Socket& socket);

    void make_due(Socket& socket) { due_.push(socket); }
    void attend(Socket& socket);
    void drive(Socket& socket, tcp_pcb& pcb);
    void open_window(Socket& socket, tcp_pcb& pcb);
    void write(Socket& socket, tcp_pcb& pcb);
    void write_end(Socket& socket, tcp_pcb& pcb);
    void serve_queries(Socket& socket);
    void acknowledge(Socket& socket, u32 size);
    void abort(Socket& socket, Errno error, bool tells_peer);
    void end(Socket& socket);

    /// Whether the arena can take what only makes things faster.
    bool has_spare_memory() const {
        return guest_.space.arena.used() < guest_.space.client.arena.size / 4;
    }

    Guest& guest_;
    List<Socket, Due> due_, starved_;  ///< The latter wait for memory.
    u32 credit_ = 0;
};

}  // namespace cairn::netsvc::sockets
