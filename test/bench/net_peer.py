"""Takes turns with net_client.cpp, over UDP or TCP.

It speaks only while the machine is at rest, and then says all of a turn at once. So batches are
the same however fast or busy the host is.
"""

import contextlib
import itertools
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from net_tcp import Connection
from net_wire import PEER, Packet, Wire
from systems import BenchError

UDP_HEADER = struct.Struct("!HHH2x")

ports = itertools.count(5000)


@dataclass(frozen=True)
class Messages:
    count: int
    size: int

    def numbered(self, number: int) -> bytes:
        return number.to_bytes(4, "little").ljust(self.size, b"\x5a")


@dataclass(frozen=True)
class Turn:
    """What the client sends, and then waits for."""

    protocol: str
    sent: Messages
    received: Messages


class Peer(ABC):
    def __init__(self, wire: Wire, turn: Turn) -> None:
        self.port = next(ports)
        self._wire = wire
        self._turn = turn
        self._client_port = 0
        self._said = self._heard = 0

    def take_turn(self, between: Callable[[], object] | None = None) -> None:
        """Starts and ends with the machine at rest. With `between`, each message goes alone."""
        first, self._said = self._said + 1, self._said + self._turn.received.count
        messages = [self._turn.received.numbered(each) for each in range(first, self._said + 1)]
        while between and len(messages) > 1:
            self._say([messages.pop(0)])
            between()
        self._say(messages)
        self.listen()

    def listen(self) -> None:
        for _ in range(self._turn.sent.count):
            self._heard += 1
            message = self._next_message()
            number = int.from_bytes(message[:4], "little")
            if number != self._heard or len(message) != self._turn.sent.size:
                raise BenchError(f"the client's message {self._heard} is missing")

    def finish(self) -> None:
        self._say([self._turn.received.numbered(0)])

    def _arrivals(self, protocol: int) -> Iterator[bytes]:
        for packet in self._wire.receive():
            source, destination = struct.unpack_from("!HH", packet.data)
            if packet.protocol == protocol and destination == self.port:
                self._client_port = source
                yield packet.data

    @abstractmethod
    def _say(self, messages: Sequence[bytes]) -> None: ...

    @abstractmethod
    def _next_message(self) -> bytes: ...


class UdpPeer(Peer):
    def __init__(self, wire: Wire, turn: Turn) -> None:
        super().__init__(wire, turn)
        self._unread: list[bytes] = []

    def _say(self, messages: Sequence[bytes]) -> None:
        size = UDP_HEADER.size + self._turn.received.size
        header = UDP_HEADER.pack(self.port, self._client_port, size)
        self._wire.send([Packet(socket.IPPROTO_UDP, header + each) for each in messages])

    def _next_message(self) -> bytes:
        while not self._unread:
            self._unread += self._arrivals(socket.IPPROTO_UDP)
        return self._unread.pop(0)[UDP_HEADER.size :]


class TcpPeer(Peer):
    """Its answer acknowledges a turn. It sends bare ACKs only if the client stops short of that."""

    def __init__(self, wire: Wire, turn: Turn) -> None:
        super().__init__(wire, turn)
        self._connection = Connection(self.port)

    def _say(self, messages: Sequence[bytes]) -> None:
        self._wire.send(self._connection.send(b"".join(messages)))

    def _next_message(self) -> bytes:
        size, unread = self._turn.sent.size, self._connection.unread
        while len(unread) < size:
            self._wire.send(self._connection.acknowledge())
            for segment in self._arrivals(socket.IPPROTO_TCP):
                self._wire.send(self._connection.take(segment))
        message = bytes(unread[:size])
        del unread[:size]
        return message


@contextlib.contextmanager
def conversation(wire: Wire, channel: str, turn: Turn) -> Iterator[Peer]:
    """Starts the client behind the shell on `channel`. Its "ok" says that it has missed nothing."""
    peer = (TcpPeer if turn.protocol == "tcp" else UdpPeer)(wire, turn)
    sizes = " ".join(f"{each.count} {each.size}" for each in (turn.sent, turn.received))
    # Without echo, BusyBox's shell takes the end of a child of its own for the end of its input.
    wire.probe.say(f"(net-client {turn.protocol} {PEER} {peer.port} {sizes} &)\n")
    wire.probe.expect(channel, "started\n")
    peer.listen()
    yield peer
    peer.finish()
    wire.probe.expect(channel, "ok\n")
