"""A host at the other end of the emulated NIC's cable: Ethernet, ARP and IPv4."""

import contextlib
import itertools
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probe import Probe
from systems import PATIENCE_SECONDS, BenchError

PEER, CLIENT = "192.0.2.1", "192.0.2.2"
PEER_MAC = bytes.fromhex("020000000001")
BROADCAST = bytes.fromhex("ffffffffffff")
ADDRESSES = socket.inet_aton(PEER) + socket.inet_aton(CLIENT)
MTU = 1500
SHORTEST_FRAME = 60
IPV4, ARP = b"\x08\x00", b"\x08\x06"
ARP_REQUEST, ARP_REPLY = (b"\x00\x01" + IPV4 + bytes([6, 4, 0, code]) for code in (1, 2))
IP_HEADER = struct.Struct("!BxHHHBBH8s")
DONT_FRAGMENT, MORE_FRAGMENTS, FRAGMENT_OFFSET = 0x4000, 0x2000, 0x1FFF
CHECKSUM_AT = {socket.IPPROTO_TCP: 16, socket.IPPROTO_UDP: 6}


@dataclass(frozen=True)
class Packet:
    protocol: int
    data: bytes  # From TCP's or UDP's header on.


def remainder(data: bytes) -> int:
    """The one's complement sum of its words, which is 0 if it holds its own checksum."""
    return int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def with_checksum(data: bytes, offset: int, pseudo_header: bytes = b"") -> bytes:
    checksum = 0xFFFF - remainder(pseudo_header + data)
    return data[:offset] + checksum.to_bytes(2) + data[offset + 2 :]


def pseudo_header(packet: Packet) -> bytes:
    """Its sum is the same in both directions."""
    return ADDRESSES + struct.pack("!HH", packet.protocol, len(packet.data))


class Wire:
    """On `cable`, each frame follows its length. The wire neither loses nor reorders."""

    def __init__(self, probe: Probe, cable: socket.socket) -> None:
        self.probe = probe
        self._cable = cable
        self._unread = bytearray()
        self._fragments = b""
        self._client_mac = b""
        self._numbers = itertools.count()

    def send(self, packets: Sequence[Packet]) -> None:
        if packets:
            self._send_frames(IPV4, [self._with_ip_header(packet) for packet in packets])

    def find_client(self) -> None:
        """Asks for its address by ARP until the link is up, so that we can speak first."""
        self._client_mac = BROADCAST
        question = ARP_REQUEST + PEER_MAC + ADDRESSES[:4] + bytes(6) + ADDRESSES[4:]
        for _ in range(PATIENCE_SECONDS):
            self._send_frames(ARP, [question])
            if select.select([self._cable], [], [], 1)[0]:
                self.receive()
            if self._client_mac != BROADCAST:
                return
        raise BenchError(f"{CLIENT} does not answer ARP")

    def receive(self) -> list[Packet]:
        """Waits for a frame, and then until the machine has done all that it can without us."""
        self.probe.await_readable(self._cable)
        self.probe.instructions_at_rest()
        # The emulator keeps what the cable has no room for, and passes it on before it answers.
        while self._drain():
            self.probe.instructions()
        packets = []
        for frame in self._frames():
            kind, body = frame[12:14], frame[14:]
            if kind == ARP and body[24:28] == ADDRESSES[:4]:
                self._client_mac = frame[6:12]
                if body.startswith(ARP_REQUEST):
                    self._send_frames(ARP, [ARP_REPLY + PEER_MAC + ADDRESSES[:4] + body[8:18]])
            elif kind == IPV4 and frame.startswith(PEER_MAC) and (packet := self._read_ip(body)):
                packets.append(packet)
        return packets

    def _drain(self) -> bool:
        """Whether there was anything on the cable."""
        before = len(self._unread)
        with contextlib.suppress(BlockingIOError):
            while data := self._cable.recv(1 << 20, socket.MSG_DONTWAIT):
                self._unread += data
            raise BenchError("the emulator has left the wire")
        return len(self._unread) > before

    def _frames(self) -> Iterator[bytes]:
        while len(self._unread) >= (end := 4 + int.from_bytes(self._unread[:4])):
            frame = bytes(self._unread[4:end])
            del self._unread[:end]
            yield frame

    def _send_frames(self, kind: bytes, bodies: Sequence[bytes]) -> None:
        header = self._client_mac + PEER_MAC + kind
        frames = ((header + body).ljust(SHORTEST_FRAME, b"\0") for body in bodies)
        stream = b"".join(len(frame).to_bytes(4) + frame for frame in frames)
        # Or the host's scheduler would decide where the burst is split.
        with self.probe.frozen():
            self._cable.sendall(stream)

    def _with_ip_header(self, packet: Packet) -> bytes:
        """Macvtap would split again what Linux has coalesced from packets that share a number."""
        size, number = IP_HEADER.size + len(packet.data), next(self._numbers) % 2**16
        fields = (size, number, DONT_FRAGMENT, 64, packet.protocol, 0, ADDRESSES)
        header = IP_HEADER.pack(0x45, *fields)
        data = with_checksum(packet.data, CHECKSUM_AT[packet.protocol], pseudo_header(packet))
        return with_checksum(header, 10) + data

    def _read_ip(self, body: bytes) -> Packet | None:
        """QEMU 7.2's e1000e does segmentation offload by cutting the packet into IP fragments."""
        _, size, _, place, _, protocol, _, _ = IP_HEADER.unpack_from(body)
        if protocol not in CHECKSUM_AT:
            return None
        if remainder(body[: IP_HEADER.size]) or not size <= len(body) <= MTU:
            raise BenchError(f"a packet on the wire has a bad IP header: {body[:40].hex()}")
        if 8 * (place & FRAGMENT_OFFSET) != len(self._fragments):
            raise BenchError("a fragment is missing on the wire")
        self._fragments += body[IP_HEADER.size : size]
        if place & MORE_FRAGMENTS:
            return None
        packet, self._fragments = Packet(protocol, self._fragments), b""
        if remainder(pseudo_header(packet) + packet.data):
            raise BenchError(f"a packet on the wire has a bad checksum: {packet.data[:40].hex()}")
        return packet
