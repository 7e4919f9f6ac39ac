// Netsvc's end of one guest's channel: its epochs, and the requests in each turn.
#include "lib/format.hpp"
#include "services/netsvc/sockets/datagrams.hpp"
#include "services/netsvc/sockets/streams.hpp"
#include "services/netsvc/sockets/upstream.hpp"

namespace cairn::netsvc::sockets {
namespace {

class Server final : public Sockets, policy::Wires {
public:
    explicit Server(Namespace& space)
        : space_(space), guest_(space, *this),
          verdicts_(*reinterpret_cast<const cairn_verdicts*>(space.client.verdicts.address)),
          epoch_(guest_.channel.epoch) {
        start_epoch();
    }

private:
    /// A turn's share, and what a request takes of it besides its size. Calls and closes may search
    /// through all of the guest's connections.
    static constexpr i32 quantum = netsvc::Wires::quantum, request_cost = 128, search_cost = 1024;

    enum class Outcome : u8 {
        done,
        waits,    ///< For the ring or the stack, after which a turn follows.
        goes_on,  ///< In the next turn, at once.
        broken,
    };

    u64 serve(u64 now) override;
    bool take_datagram(cairn_kind kind, const Ends& ends, Bytes data, u8 time_to_live,
                       u8 type_of_service) override;

    void take_error(cairn_kind kind, const Ends& ends, Errno error, bool is_hard) override {
        if (is_hard)
            datagrams_.take_error(kind, ends, error);
    }
    void take_error(tcp_pcb& connection, Errno error) override {
        streams_.take_error(connection, error);
    }
    bool admits(tcp_pcb& receiver, const Ends& ends, u8 flags, u32 sequence,
                u32 data_size) override {
        return streams_.admits(receiver, ends, flags, sequence, data_size);
    }
    bool take_data(tcp_pcb& receiver, Bytes data) override {
        return streams_.take_data(receiver, data);
    }

    bool ask_upstream(u32 slot, Bytes query) override { return upstream_.ask(slot, query); }
    void hang_up(u32 slot) override { upstream_.hang_up(slot); }
    void answer(const policy::Asker& asker, Bytes message) override;
    u64 random() override { return space_.random(); }

    void start_epoch();
    bool take_turn();
    Outcome take_requests();
    Outcome take(const Request& request);
    Outcome take_call(const Request& request);
    Result<void, Errno> call(Socket*& socket, const cairn_call& call);
    std::optional<u32> program_of(u32 process) const;

    Outcome refuse(std::string_view fault) {
        fault_ = fault;
        return Outcome::broken;
    }

    Namespace& space_;
    Guest guest_;
    const cairn_verdicts& verdicts_;
    Requests requests_{guest_.channel.requests};
    Streams streams_{guest_};
    Datagrams datagrams_{guest_};
    Upstream upstream_{space_};
    u32 epoch_, life_ = 0;
    bool is_up_ = false;
    bool has_answered_ = false;  ///< The resolver, since the guest was last told anything.
    std::string_view fault_;     ///< How the guest has broken the protocol.
};

void Server::start_epoch() {
    life_ = verdicts_.life;
    is_up_ = false;
    streams_.clear();
    guest_.table.clear();
    guest_.gate.resolver().forget_askers();
    requests_ = Requests(guest_.channel.requests);
    guest_.events = Events(guest_.channel.events);
    guest_.channel.epoch = ++epoch_;
    space_.wake_guest();
}

u64 Server::serve(u64 now) {
    if (verdicts_.life != life_) [[unlikely]]
        start_epoch();
    if (!is_up_) [[unlikely]]
        is_up_ = guest_.channel.guest_epoch == epoch_;

    bool has_work_left = is_up_ && take_turn();
    has_answered_ = false;
    u64 deadline = guest_.gate.run_timers(now);

    NetControl::SocketClient& control = space_.control;
    control.is_up = is_up_;
    control.sockets = guest_.table.count();
    control.buffered = space_.arena.used() + guest_.chunks.used();
    return has_work_left || has_answered_ ? now : deadline;
}

/// Returns whether work is left.
bool Server::take_turn() {
    Events& events = guest_.events;
    events.start_turn();
    streams_.start_turn();
    Outcome outcome = requests_.is_undisturbed() ? Outcome::done : take_requests();
    if (events.is_garbled()) [[unlikely]]
        outcome = refuse("the event ring is garbled");
    if (outcome == Outcome::broken) [[unlikely]] {
        if (verdicts_.life == life_)
            guest_.gate.complain(
                Text<160>("has broken the socket protocol, and lost its sockets: {}", fault_),
                space_.now);
        start_epoch();
        return false;
    }

    bool is_settled = streams_.settle();
    bool awaits_events = events.publish(), awaits_room = requests_.release();
    if (awaits_events || awaits_room)
        space_.wake_guest();
    return outcome == Outcome::goes_on || !is_settled || events.is_garbled() || !events.may_sleep();
}

[[gnu::noinline]] Server::Outcome Server::take_requests() {
    for (i32 credit = quantum; credit > 0;) {
        if (requests_.is_empty())
            return requests_.may_sleep() ? Outcome::done : Outcome::goes_on;
        auto request = requests_.peek();
        if (!request) [[unlikely]]
            return refuse("the request ring is garbled");
        if (Outcome outcome = take(*request); outcome != Outcome::done) [[unlikely]]
            return outcome;
        requests_.pop(*request);

        const cairn_record& record = request->record;
        bool may_search = record.type < CAIRN_CONFIGURE || record.type == CAIRN_CLOSE;
        credit -= i32(record.size) + (may_search ? search_cost : request_cost);
    }
    return Outcome::goes_on;
}

Server::Outcome Server::take(const Request& request) {
    const cairn_record& record = request.record;
    if (record.type < CAIRN_CONFIGURE)
        return take_call(request);
    Socket* socket = guest_.table.find(record.socket);
    if (!socket) [[unlikely]]
        return refuse("a request names no socket");
    bool is_stream = socket->kind == CAIRN_TCP;

    if (record.type == CAIRN_SEND_TO) {
        auto header = request.as<cairn_datagram>();
        if (!header || is_stream) [[unlikely]]
            return refuse("a datagram is too short, or for a stream");
        return datagrams_.send(*socket, *header, request.bytes.subspan(sizeof(*header)))
                   ? Outcome::done
                   : Outcome::waits;
    }
    if (record.size != (record.type == CAIRN_CONFIGURE ? sizeof(cairn_configure) : sizeof(record)))
        return refuse("a request has the wrong size");
    if (!is_stream && record.type != CAIRN_CONFIGURE && record.type != CAIRN_CLOSE)
        return refuse("a request is only for streams");

    switch (record.type) {
    case CAIRN_CONFIGURE:
        socket->options = *request.as<cairn_configure>();
        streams_.configure(*socket);
        break;
    case CAIRN_SEND:
        if (!streams_.send(*socket, record.value, record.extra))
            return refuse("it has sent from a chunk that is not free, or after a shutdown");
        break;
    case CAIRN_GRANT: streams_.grant(*socket, record.value); break;
    case CAIRN_TAKE:
        socket->stream.waiting -= std::min(record.value, socket->stream.waiting);
        break;
    case CAIRN_SHUTDOWN: streams_.shut_down(*socket); break;
    case CAIRN_CLOSE:
        socket->state = Socket::State::closing;
        if (is_stream) {
            streams_.close(*socket, record.value == 1);
        } else {
            guest_.table.leave_port(*socket);
            guest_.reports.add(*socket, CAIRN_CLOSED);
        }
        break;
    default: return refuse("a request is of an unknown type");
    }
    return Outcome::done;
}

[[gnu::noinline]] Server::Outcome Server::take_call(const Request& request) {
    const cairn_record& record = request.record;
    if (record.size != sizeof(cairn_call) || record.type < CAIRN_OPEN || record.type > CAIRN_ROUTE)
        return refuse("a call has the wrong size or an unknown type");
    cairn_call copy = *request.as<cairn_call>();
    copy.record = record;

    // The barrier. The room is also for what the call itself has to tell.
    if (!streams_.settle())
        return Outcome::goes_on;
    if (!guest_.reports.is_empty() || !guest_.events.await_room(Reports::room_needed + KiB))
        return Outcome::waits;

    Socket* socket = nullptr;
    if (record.type != CAIRN_OPEN) {
        socket = guest_.table.find(record.socket);
        if (!socket)
            return refuse("a call names no socket");
    }
    auto result = call(socket, copy);
    guest_.reports.flush();

    cairn_names reply{{0, CAIRN_REPLY, 0, result ? 0 : u32(result.error()), copy.tag}, {}, {}};
    if (socket) {
        reply.record.socket = socket->number;
        reply.local = socket->ends.local.plain();
        reply.remote = socket->ends.remote.plain();
    }
    guest_.events.push(reply);

    // A connection on loopback is made before the next request, or else in the next turn.
    (void)streams_.settle();
    return Outcome::done;
}

Result<void, Errno> Server::call(Socket*& socket, const cairn_call& call) {
    auto program = program_of(call.process);
    if (!program || (socket && *program != socket->program)) {
        guest_.gate.note_stranger(space_.now);
        return Errno::access;
    }
    const cairn_record& record = call.record;
    if (!socket) {
        if (record.value > CAIRN_PING || (record.extra != 4 && record.extra != 6))
            return Errno::invalid;
        socket = guest_.table.open(cairn_kind(record.value), record.extra == 4, *program);
        if (!socket)
            return guest_.run_out(all_sockets_used);
        return {};
    }

    auto address = SocketAddress::of(call.address);
    bool is_stream = socket->kind == CAIRN_TCP;
    switch (record.type) {
    case CAIRN_BIND: return guest_.table.bind(*socket, address);
    case CAIRN_LISTEN:
        return is_stream ? streams_.listen(*socket, record.value) : Errno::not_supported;
    case CAIRN_CONNECT:
        return is_stream ? streams_.connect(*socket, address)
                         : datagrams_.connect(*socket, address);
    case CAIRN_DISCONNECT:
        is_stream ? streams_.disconnect(*socket) : guest_.table.disconnect(*socket);
        return {};
    default: return is_stream ? Errno::not_supported : datagrams_.route(*socket, address);
    }
}

std::optional<u32> Server::program_of(u32 process) const {
    u64 verdict =
        __atomic_load_n(&verdicts_.processes[process % CAIRN_MAX_PROCESSES], __ATOMIC_ACQUIRE);
    if (process == 0 || u32(verdict) != process || verdict >> 32 >= guest_.policies.size())
        return std::nullopt;
    return u32(verdict >> 32);
}

bool Server::take_datagram(cairn_kind kind, const Ends& ends, Bytes data, u8 time_to_live,
                           u8 type_of_service) {
    if (auto slot = upstream_.slot_of(ends); slot && kind == CAIRN_UDP) [[unlikely]] {
        guest_.gate.resolver().take_upstream(*slot, DnsCopy(data).bytes(), space_.now);
        return true;
    }
    return datagrams_.take(kind, ends, data, {time_to_live, type_of_service});
}

void Server::answer(const policy::Asker& asker, Bytes message) {
    Socket* socket = guest_.table.find_token(asker.token);
    Ends ends{SocketAddress::of(asker.client), SocketAddress::of(asker.server)};
    if (!socket || socket->ends.local.port != ends.local.port ||
        (socket->has_peer && socket->ends.remote != ends.remote))
        return;
    has_answered_ = true;
    if (socket->kind == CAIRN_TCP)
        streams_.take_answer(*socket, message);
    else
        datagrams_.deliver(*socket, ends, message, {initial_time_to_live, 0});
}

}  // namespace
}  // namespace cairn::netsvc::sockets

namespace cairn::netsvc {

Sockets& start_sockets(Namespace& space) {
    return space.arena.make<sockets::Server>(space);
}

}  // namespace cairn::netsvc
