"""The peer's end of a TCP connection: as much of RFC 9293 as a perfect wire needs.

It has no timers, so it sends the same segments however long the emulated machine takes.
"""

import socket
import struct

from net_wire import Packet
from systems import BenchError

HEADER = struct.Struct("!HHIIBBH4x")
SYN, RESET, PUSH, ACK = 0x02, 0x04, 0x08, 0x10
SEGMENT = 1460
SEGMENT_OPTION = struct.pack("!BBH", 2, 4, SEGMENT)

# Linux fills no more than half of the largest window that it has seen with one packet.
WINDOW, WINDOW_OPTION = 0xFFFF, bytes([1, 3, 3, 2])


class Connection:
    """Each method gives what is to go on the wire. What has arrived collects in `unread`."""

    def __init__(self, port: int, far_port: int = 0) -> None:
        self.port = port
        self.is_open = False
        self.unread = bytearray()
        self._far_port = far_port
        self._next = self._expected = self._acknowledged = 0

    def open(self) -> Packet:
        return self._segment(SYN, options=SEGMENT_OPTION + WINDOW_OPTION)

    def reset(self) -> Packet:
        return self._segment(RESET | ACK)

    def send(self, data: bytes) -> list[Packet]:
        """The data must fit the window that the other end starts with."""
        *full, last = (data[at : at + SEGMENT] for at in range(0, len(data), SEGMENT))
        return [*(self._segment(ACK, each) for each in full), self._segment(ACK | PUSH, last)]

    def acknowledge(self) -> list[Packet]:
        return [self._segment(ACK)] if self._acknowledged != self._expected else []

    def take(self, segment: bytes) -> list[Packet]:
        self._far_port, _, sequence, _, length, flags, _ = HEADER.unpack_from(segment)
        if flags & RESET:
            raise BenchError(f"the connection to port {self._far_port} was reset")
        if flags & SYN:
            self.is_open, self._expected = True, sequence + 1
            if flags & ACK:
                return [self._segment(ACK)]
            self._next = 0
            return [self._segment(SYN | ACK, options=SEGMENT_OPTION + WINDOW_OPTION)]
        repeated = (self._expected - sequence) % 2**32
        if repeated >= 2**31:
            raise BenchError("a TCP segment is missing on the wire")
        new = segment[4 * (length >> 4) + repeated :]
        self.unread += new
        self._expected += len(new)
        return []

    def _segment(self, flags: int, data: bytes = b"", options: bytes = b"") -> Packet:
        length = (HEADER.size + len(options)) // 4
        numbers = (self._next % 2**32, self._expected % 2**32)
        header = HEADER.pack(self.port, self._far_port, *numbers, length << 4, flags, WINDOW)
        self._next += len(data) + bool(flags & SYN)
        self._acknowledged = self._expected
        return Packet(socket.IPPROTO_TCP, header + options + data)
