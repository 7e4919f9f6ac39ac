"""Puts its clients' requests to a server in the emulated machine, a fixed number at a time.

The host is far faster than that machine, and sometimes busy. So a turn's requests go out together
while the machine is at rest, and batches are the same for every system and on every host.
"""

import contextlib
import socket
import struct
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

import net_peer
from net_tcp import Connection
from net_wire import Wire
from systems import BenchError


@dataclass(frozen=True)
class Exchange:
    """A request, and the only right answer: a head that starts with `status`, and the body."""

    request: bytes
    status: bytes
    body: bytes = b""
    end_of_head: bytes = b"\r\n"

    def is_answered_by(self, answer: bytearray) -> bool:
        """False while the answer is incomplete."""
        head_size = answer.find(self.end_of_head) + len(self.end_of_head)
        if head_size < len(self.end_of_head):
            return False
        has_status = answer.startswith(self.status)
        if has_status and len(answer) < head_size + len(self.body):
            return False
        if not has_status or answer[head_size:] != self.body:
            raise BenchError(f"{self.request[:80]!r} got the wrong answer {bytes(answer[:200])!r}")
        return True


# One connection's requests. It is sent the answer to each.
Client = Generator[Exchange, bytes, None]


class Caller:
    """A client with its connection."""

    def __init__(self, client: Client, port: int) -> None:
        self.connection = Connection(next(net_peer.ports), port)
        self.exchange = next(client)
        self._client = client

    def is_connected(self) -> bool:
        return self.connection.is_open

    def is_answered(self) -> bool:
        return self.exchange.is_answered_by(self.connection.unread)

    def pass_on_answer(self) -> None:
        self.exchange = self._client.send(bytes(self.connection.unread))
        self.connection.unread.clear()


class Callers:
    """They take turns, `outstanding` at a time. A request acknowledges the answer before it."""

    def __init__(self, wire: Wire, callers: Sequence[Caller], outstanding: int) -> None:
        self._wire = wire
        self._connections = {each.connection.port: each.connection for each in callers}
        starts = range(0, len(callers), outstanding)
        self._groups = deque(callers[at : at + outstanding] for at in starts)

    def connect(self) -> None:
        for group in self._groups:
            self._wire.send([each.connection.open() for each in group])
            self._listen(group, Caller.is_connected)
            self._wire.probe.instructions_at_rest()

    def take_turn(self) -> None:
        """Starts and ends with the machine at rest."""
        group = self._groups[0]
        self._groups.rotate(-1)
        requests = (each.connection.send(each.exchange.request) for each in group)
        self._wire.send([segment for request in requests for segment in request])
        self._listen(group, Caller.is_answered)
        for each in group:
            each.pass_on_answer()

    def hang_up(self) -> None:
        for group in self._groups:
            self._wire.send([each.connection.reset() for each in group])
            self._wire.probe.instructions_at_rest()

    def _listen(self, group: Sequence[Caller], is_done: Callable[[Caller], bool]) -> None:
        """Sends bare ACKs only where the server has stopped short of a whole answer."""
        while True:
            replies = []
            for packet in self._wire.receive():
                connection = self._connections.get(struct.unpack_from("!2xH", packet.data)[0])
                if packet.protocol == socket.IPPROTO_TCP and connection:
                    replies += connection.take(packet.data)
            group = [each for each in group if not is_done(each)]
            replies += [ack for each in group for ack in each.connection.acknowledge()]
            self._wire.send(replies)
            if not group:
                return


@contextlib.contextmanager
def calling(
    wire: Wire, port: int, clients: Sequence[Client], outstanding: int
) -> Iterator[Callers]:
    wire.find_client()
    callers = Callers(wire, [Caller(each, port) for each in clients], outstanding)
    callers.connect()
    yield callers
    callers.hang_up()
