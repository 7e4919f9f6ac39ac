"""Counts exits and instructions for each interrupt of a NIC that is assigned to a guest."""

import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import net_systems
from cairn.build import Build
from counts import ROUNDS, Cost, Costs, Log, Round, exit_rows, median
from net import GO_ON
from net_peer import UDP_HEADER, Messages, Peer, Turn
from net_systems import System, linux
from net_wire import Packet
from systems import BenchError
from tables import Rows, table

PARTS = ("bare", "assigned")
TITLES = {"bare": "Bare Linux", "assigned": "Assigned"}
ON_THE_PATH = ("kernel", "vmm")
BURST, BURSTS = Messages(count=32, size=1472), 4
CLOSED_PORT = 9
BUSY_GAP = 50_000  # The least that a busy guest runs between two datagrams.

BUSY, IDLE, READER = "Busy guest", "Idle guest", "Idle guest, with a reader"
WORKLOADS = (BUSY, IDLE, READER)

# With a reader, Linux also starts and stops its tick for each datagram, which is no part of the
# interrupt and takes an exit each time.
EXITS_TARGET, HELD_TO_TARGET = 2, (BUSY, IDLE)


@dataclass
class Figures:
    """The inner keys of `costs` are workloads, and those of `shares` programs."""

    costs: Costs = field(default_factory=dict)
    shares: dict[str, dict[str, int]] = field(default_factory=dict)


class Stream:
    """Datagrams that arrive one by one, each when the last has been dealt with."""

    def __init__(self, system: System, reader: Peer | None, is_busy: bool = False) -> None:
        self._system, self._probe = system, system.probe
        self._reader, self._is_busy = reader, is_busy

    def run(self) -> tuple[int, int, Log]:
        """Gives the interrupts that Linux has counted, the instructions, and QEMU's log."""
        before = self._interrupts()
        start = self._pause()
        self._probe.new_log()
        for _ in range(BURSTS):
            self._send_burst()
        spent, log = self._pause() - start, self._probe.new_log()
        if (interrupts := self._interrupts() - before) == 0:
            raise BenchError("the NIC has raised no interrupt")
        return interrupts, spent, log

    def _send_burst(self) -> None:
        if self._reader:
            self._reader.take_turn(between=self._pause)
            return
        header = UDP_HEADER.pack(CLOSED_PORT, CLOSED_PORT, UDP_HEADER.size + BURST.size)
        for number in range(BURST.count):
            self._system.wire.send([Packet(socket.IPPROTO_UDP, header + BURST.numbered(number))])
            self._pause()

    def _pause(self) -> int:
        if not self._is_busy:
            return self._probe.instructions_at_rest()
        self._probe.await_instructions(self._probe.instructions() + BUSY_GAP)
        return self._probe.instructions()

    def _interrupts(self) -> int:
        self._system.run("""awk '/eth0/ { n += $2 } END { print "sum", n }' /proc/interrupts""")
        return int(self._probe.expect(self._system.channel, r"sum (\d+)\n")[1])


def streams(system: System) -> Iterator[tuple[str, Stream]]:
    with system.conversation(Turn("udp", GO_ON, BURST)) as reader:
        yield READER, Stream(system, reader)
    yield IDLE, Stream(system, None)
    system.run("(while :; do :; done &)")
    yield BUSY, Stream(system, None, is_busy=True)


def measure_rounds(stream: Stream) -> list[Round]:
    """The first round only warms up."""
    return [Round.of(*stream.run()) for _ in range(1 + ROUNDS)][1:]


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for part in chosen:
        print(f"Interrupts: {part}", file=sys.stderr)
        guest = linux(build)
        up = net_systems.bare(guest) if part == "bare" else net_systems.assigned(build, guest)
        with up as system, system.using_nic(0):
            costs = {}
            for workload, stream in streams(system):
                rounds = measure_rounds(stream)
                costs[workload] = Cost.of(rounds)
                if part == "assigned":
                    profile = median(rounds).profile
                    profile.write(build, f"interrupt, {workload}")
                    figures.shares[workload] = profile.by_program()
        figures.costs[part] = {workload: costs[workload] for workload in WORKLOADS}
    return figures


def sections(figures: Figures) -> dict[str, str]:
    """A busy guest's total would only be the length of the gaps."""
    totals: Rows = [
        [TITLES[part], *(None if each == BUSY else str(costs[each].instructions) for each in costs)]
        for part, costs in figures.costs.items()
    ]
    if figures.shares:
        totals += [
            [f"In the {name}", *(figures.shares[each][name] for each in WORKLOADS)]
            for name in ON_THE_PATH
        ]
    parts = {"Exits": exit_rows(figures.costs, TITLES), "Instructions": totals}
    tables = (table([title, *WORKLOADS], rows) for title, rows in parts.items() if rows)
    return {"interrupts": "\n\n".join(tables)}


def misses(figures: Figures) -> Iterator[str]:
    for workload, cost in figures.costs.get("assigned", {}).items():
        if workload in HELD_TO_TARGET and (exits := sum(cost.exits.values())) > EXITS_TARGET:
            yield f"{workload}: {exits:.2f} exits for an interrupt are more than {EXITS_TARGET}"
