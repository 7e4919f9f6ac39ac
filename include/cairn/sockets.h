// The socket protocol, which a guest speaks to netsvc. This is C, so that cairn.ko can include it.
//
// The channel is root's memory, which both ends map and which outlives them. Netsvc has the
// protocols, the ports and the policy, and distrusts all that it reads here. The guest has the
// descriptors, and all that waits. Numbers are little-endian, and errors are Linux's, above zero.
#pragma once

#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdint.h>
#endif

#ifdef __cplusplus
#include <cairn/ring.hpp>
using cairn_progress = cairn::Progress;
using cairn_word = std::atomic<uint32_t>;
#else
/// As `Progress` in <cairn/ring.hpp>, which says how an end sleeps and is woken.
typedef struct {
    uint32_t index __attribute__((aligned(64)));
    uint32_t awake __attribute__((aligned(64)));
} cairn_progress;
typedef uint32_t cairn_word;
#endif

enum {
    CAIRN_RING_SIZE = 256 * 1024,
    CAIRN_RECORD_ALIGNMENT = 16,
    CAIRN_MAX_RECORD = 68 * 1024,
    CAIRN_CHUNK_SIZE = 2048,
    CAIRN_CHUNKS_PER_SOCKET = 2,
    CAIRN_MAX_SEND = 64 * 1024,
    CAIRN_MAX_SOCKETS = 16384,

    /// A connection starts with the first, and a guest cannot open it wider than the second.
    CAIRN_FIRST_WINDOW = 0xffff,
    CAIRN_MAX_WINDOW = 1024 * 1024,
};

/// Records in one direction. Indices count bytes and run freely. A record is contiguous: past the
/// ring's end it goes on into the spare bytes, and those at the start that it takes hold nothing.
struct cairn_ring {
    uint8_t bytes[CAIRN_RING_SIZE + CAIRN_MAX_RECORD];
    cairn_progress produced, consumed;
} __attribute__((aligned(4096)));

/// The chunks follow this: CAIRN_CHUNKS_PER_SOCKET for each socket that the guest may have. They
/// are the guest's to hand out, and hold what TCP has yet to deliver.
///
/// Netsvc adds one to `epoch`, and signals, whenever it has forgotten the guest's sockets: at its
/// start, when `cairn_verdicts.life` has changed, and when the guest has broken this protocol. It
/// then leaves the rings alone until the guest has zeroed both ends' progress in them, copied
/// `epoch` to `guest_epoch`, and signalled.
struct cairn_channel {
    cairn_word epoch, guest_epoch;
    struct cairn_ring requests, events;
};

/// IPv4's are mapped, as in ::ffff:192.0.2.1. So ::ffff:0.0.0.0 is any of IPv4, and :: is any at
/// all, or with CAIRN_V6_ONLY any of IPv6. A ping socket's port is its identifier.
struct cairn_address {
    uint8_t bytes[16];
    uint16_t port;
    uint16_t zero;
};

/// Starts each request and event. Fields that a type does not name are zero.
struct cairn_record {
    uint32_t size;  ///< With this header, and without the padding up to the next record.
    uint16_t type;
    uint16_t socket;  ///< Netsvc picks it, from 0. It is the guest's until CAIRN_CLOSED.
    uint32_t value, extra;
};

enum cairn_kind { CAIRN_TCP, CAIRN_UDP, CAIRN_PING };

enum cairn_request_type {
    // Calls. Each is a `cairn_call`, and gets one CAIRN_REPLY without waiting for the network. All
    // that earlier requests cause within the guest, over its loopback, is reported before that.

    CAIRN_OPEN = 1,    ///< `value` is a `cairn_kind`, and `extra` 4 or 6. The reply has the socket.
    CAIRN_BIND,        ///< To `address`.
    CAIRN_LISTEN,      ///< `value` is the backlog. May be repeated.
    CAIRN_CONNECT,     ///< To `address`. For TCP, CAIRN_CONNECTED or CAIRN_ENDED follows.
    CAIRN_DISCONNECT,  ///< Resets a connection, stops a listener, or forgets a datagram's peer.

    /// Tells what would become of a datagram to `address`, and binds the socket if need be.
    CAIRN_ROUTE,

    // The others have no reply.

    CAIRN_CONFIGURE = 16,  ///< A `cairn_configure`.

    /// More of a stream: `extra` bytes, up to CAIRN_MAX_SEND, at offset `value` of the chunks.
    /// While any of a chunk's bytes are unacknowledged, only those that follow them may be sent
    /// from it, on the same socket, and only until that has sent from another. Bytes cost least if
    /// they lie together.
    CAIRN_SEND,

    /// A `cairn_datagram`. If it is refused, CAIRN_ERROR follows.
    CAIRN_SEND_TO,

    CAIRN_GRANT,     ///< The peer may send `value` more bytes.
    CAIRN_TAKE,      ///< `value` of a listener's connections have left its backlog.
    CAIRN_SHUTDOWN,  ///< Ends the stream after what has been sent.

    /// The guest names this socket no more. If `value` is 1, a connection is reset at once.
    CAIRN_CLOSE,
};

enum cairn_event_type {
    /// A `cairn_names`. `value` is 0 or an error, and `extra` is the call's tag. EAGAIN says that
    /// the machine is still waiting for its first address, and that the call may be repeated.
    CAIRN_REPLY = 1,

    CAIRN_CONNECTED,  ///< `value` is the largest segment.

    /// A `cairn_names` for a new socket, which has the options of the listener `extra`. `value` is
    /// the largest segment.
    CAIRN_ACCEPTED,

    CAIRN_DATA,           ///< The stream's next bytes follow the header.
    CAIRN_RECEIVED_FROM,  ///< A `cairn_datagram`.
    CAIRN_ACKNOWLEDGED,   ///< Netsvc is done with `value` more of the bytes that were sent.
    CAIRN_END_OF_STREAM,  ///< The peer sends no more.

    /// The connection is over, or has failed to open. `value` is 0 or an error. What is sent from
    /// now on is dropped, and every byte is still acknowledged. The socket may connect again after
    /// CAIRN_DISCONNECT.
    CAIRN_ENDED,

    CAIRN_ERROR,  ///< A `cairn_datagram` without data: one to `remote` has met the error `value`.

    /// Follows CAIRN_CLOSE, once the stream is delivered or lost. Frees the socket and its chunks.
    CAIRN_CLOSED,
};

struct cairn_call {
    struct cairn_record record;
    uint32_t tag;

    /// The caller, as in <cairn/trust.h>. It gives a new socket its program, and must be of that
    /// program in each later call.
    uint32_t process;
    struct cairn_address address;
};

/// A socket's addresses as they are now.
struct cairn_names {
    struct cairn_record record;
    struct cairn_address local, remote;
};

/// The data follow; for ping they start with ICMP's header. In a request, `local` is the source
/// address, or zeroes to leave that to the socket. In CAIRN_RECEIVED_FROM, `value` is the time to
/// live and `extra` the type of service.
struct cairn_datagram {
    struct cairn_record record;
    struct cairn_address local, remote;
};

enum cairn_flag {
    CAIRN_REUSE_ADDRESS = 1 << 0,
    CAIRN_REUSE_PORT = 1 << 1,
    CAIRN_V6_ONLY = 1 << 2,
    CAIRN_NO_DELAY = 1 << 3,
    CAIRN_KEEP_ALIVE = 1 << 4,
};

/// All of a socket's options. They start as zeroes, and a zero stands for Linux's default.
struct cairn_configure {
    struct cairn_record record;
    uint32_t flags;
    uint32_t user_timeout_ms;
    uint16_t keep_idle_seconds, keep_interval_seconds;
    uint8_t keep_count, time_to_live, type_of_service, zero;
};

#ifdef __cplusplus
static_assert(sizeof(cairn_channel) == 660 * 1024 && sizeof(cairn_record) == 16 &&
              sizeof(cairn_call) == 44 && sizeof(cairn_names) == 56 &&
              sizeof(cairn_datagram) == 56 && sizeof(cairn_configure) == 32);
#endif
