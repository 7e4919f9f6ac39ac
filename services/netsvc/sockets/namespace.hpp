// Where one guest's sockets meet the IP stack.
//
// The stack routes, carries datagrams, and runs lwIP's TCP. Each guest has a namespace in it: its
// own loopback, its own connections and its own arena. It knows nothing of sockets.
#pragma once

#include "services/netsvc/sockets/address.hpp"
#include "services/netsvc/sockets/arena.hpp"
#include <cairn/network.hpp>

struct tcp_pcb;

namespace cairn::netsvc {

/// What the sockets do for the stack. During these calls, and while they are made, lwIP works on
/// their namespace. At no other time may they call it or the Namespace.
class Sockets {
public:
    /// A bounded turn. There is one in each round of netsvc's loop, after the uplinks' frames, so
    /// an idle one must be cheap. Returns when the next is due if no signal comes. One follows
    /// anyway when what has had to wait may succeed.
    virtual u64 serve(u64 now) = 0;

    /// UDP's payload, or an echo reply with its header. The bytes last for the call, and may change
    /// during it. Returns whether a socket is there, even a full one. If not, the sender is told.
    virtual bool take_datagram(cairn_kind kind, const Ends& ends, Bytes data, u8 time_to_live,
                               u8 type_of_service) = 0;

    /// A datagram between these has met an error. Linux tells of one that is not `is_hard` only
    /// with IP_RECVERR.
    virtual void take_error(cairn_kind kind, const Ends& ends, Errno error, bool is_hard) = 0;

    /// The peer of a connection in SYN-SENT cannot be reached. The callee abandons it.
    virtual void take_error(tcp_pcb& connection, Errno error) = 0;

    /// Asked before lwIP acts on a segment for a listener or for a connection that is not in
    /// TIME-WAIT. One that is not admitted is as good as lost.
    virtual bool admits(tcp_pcb& receiver, const Ends& ends, u8 flags, u32 sequence,
                        u32 data_size) = 0;

    /// An established connection's next bytes, which lwIP does not see. They last for the call, and
    /// may change during it. If they are taken, `rcv_wnd` is left as the window that follows them.
    virtual bool take_data(tcp_pcb& receiver, Bytes data) = 0;

protected:
    ~Sockets() = default;
};

class Namespace {
public:
    /// A 0 stands for the default.
    struct Marks {
        u8 time_to_live, type_of_service;
    };

    /// Whether a socket may be bound to it: it is any address, or one that leads back to the guest.
    /// Fails with `again` or `address_not_available`.
    virtual Result<void, Errno> check_local(const Address& address) = 0;

    /// The source for packets to `remote`, which is not any address. That is `local`, unless this
    /// is any address. Fails with `again` while the machine awaits its first address.
    virtual Result<Address, Errno> route(const Address& local, const Address& remote) = 0;

    /// The uplink's name server, or any address if there is none. `send` reaches its port 53 even
    /// where `route` refuses, and lets no query that fits a frame wait for its turn.
    virtual Address name_server() = 0;

    /// Takes a port of the machine's addresses, which a socket on loopback has no need of. Fails if
    /// another guest or a forward has it. Claims are counted, and which of a guest's sockets may
    /// share a port is not the stack's business. A connection has a claim of its own, from its SYN
    /// until lwIP frees it.
    [[nodiscard]] virtual bool claim(cairn_kind kind, u16 port) = 0;
    virtual void release(cairn_kind kind, u16 port) = 0;

    /// A random ephemeral port on which nobody has a claim, or 0.
    virtual u16 draw_port(cairn_kind kind) = 0;
    virtual u64 random() = 0;

    /// Sends UDP's payload, or an echo request with its header, and routes it as `route` does. The
    /// bytes may change meanwhile. `again` asks for the same call in the next turn, and is never
    /// the answer for long. On loopback, `take_datagram` or `take_error` is called before this
    /// returns.
    virtual Result<void, Errno> send(cairn_kind kind, const Ends& ends, Bytes data,
                                     Marks marks) = 0;

    /// Delivers the TCP segments that are under way on loopback, and those that they cause. Returns
    /// false if the turn's share of that ran out first. Not from within lwIP's callbacks. The stack
    /// also does this before each turn, and gives another turn while any are left.
    [[nodiscard]] virtual bool drain_loopback() = 0;

    /// TCP's timers pass over a connection that needs none. Call this after changing keep-alive.
    virtual void wake_timers(tcp_pcb& connection) = 0;

    /// How many bytes a segment may have at present: see stack/segments.hpp.
    virtual u32 largest_segment(const tcp_pcb& sender) = 0;

    /// Resets all connections that are left, without callbacks, and empties the loopback.
    virtual void clear() = 0;

    virtual void wake_guest() = 0;

    const NetStart& start;
    const NetStart::SocketClient& client;

    /// The stack writes `counters`, `waiting` and `address6`.
    NetControl::SocketClient& control;

    /// Also what lwIP allocates from.
    Arena& arena;

    /// By the TSC, during any call to the Sockets.
    u64 now;

protected:
    Namespace(const NetStart& plan, NetControl& shown, u32 number, Arena& memory, u64 time = 0)
        : start(plan), client(plan.socket_clients[number]), control(shown.socket_clients[number]),
          arena(memory), now(time) {}
    ~Namespace() = default;
};

/// Makes a guest's sockets, in its arena.
Sockets& start_sockets(Namespace& space);

}  // namespace cairn::netsvc
