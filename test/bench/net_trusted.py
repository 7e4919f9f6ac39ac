"""Sets a trusted program beside bare Linux and a guest with virtio-net."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import net
import net_systems
import net_tables
from cairn.build import Build
from cairn.trusted_programs import Trusted
from counts import ROUNDS, Cost, Spread, exit_rows, median
from net import GO_ON, Workload
from net_peer import Messages, Turn
from net_systems import System
from net_tables import by_workload
from net_wire import PEER
from systems import Linux
from tables import Rows, table, verdict

TITLES = {"bare": "Bare Linux", "virtio": "Guest with virtio-net", "program": "Trusted program"}
PARTS = tuple(TITLES)

# The experiment of Sevigator's paper. A turn is long enough to be a round.
DATAGRAMS = Messages(count=1000, size=60)
EXPERIMENT = Workload("1,000 datagrams", Turn("udp-to", DATAGRAMS, GO_ON), DATAGRAMS.count, turns=1)
WORKLOADS = [EXPERIMENT, *net.TCP_WORKLOADS]

CURL = "/usr/bin/curl"
FIRST_START, LATER_START, UNLISTED_START = "curl, first", "curl, later", "BusyBox, not listed"


@dataclass
class Figures(net.Figures):
    starts: dict[str, dict[str, Spread]] = field(default_factory=dict)


def boot(build: Build, part: str) -> AbstractContextManager[System]:
    files = build.product("guest/generic/vmlinuz"), build.product("bench/net-trusted.img")
    linux = Linux(*files, net_systems.COMMAND_LINE)
    programs = [Trusted(each, connect=(f"{PEER}:*",)) for each in ("/bin/net-client", CURL)]
    return net_systems.connected(build, "trusted" if part == "program" else part, linux, programs)


def count_starts(system: System, command: str, count: int) -> Spread:
    """A function hides the command, since each byte that is typed costs the guest exits."""
    probe = system.probe
    system.run(f"f() {{ {command} >/dev/null; }}")
    counts = []
    for _ in range(count):
        before = probe.instructions_at_rest()
        probe.say("f && echo ok\n")
        probe.expect(system.channel, "ok\n")
        counts.append(probe.instructions_at_rest() - before)
    return Spread.of(counts)


def measure_part(build: Build, part: str, figures: Figures) -> None:
    with boot(build, part) as system:
        with system.conversation(Turn("tcp", GO_ON, GO_ON)):
            pass  # No system keeps 1,000 datagrams while it waits for ARP.
        costs = figures.costs[part] = {}
        for workload in WORKLOADS:
            with system.conversation(workload.turn) as peer:
                rounds = net.measure_rounds(system.probe, peer, workload, ROUNDS)
            costs[workload.title] = Cost.of(rounds)
            if part == "program":
                title, profile = f"trusted, {workload.title}", median(rounds).profile
                figures.breakdowns[workload.title] = net.break_down(build, title, profile)
        figures.starts[part] = {
            FIRST_START: count_starts(system, f"{CURL} --version", 1),
            LATER_START: count_starts(system, f"{CURL} --version", ROUNDS),
            UNLISTED_START: count_starts(system, "/bin/true", ROUNDS),
        }


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for part in chosen:
        print(f"Trusted programs: {part}", file=sys.stderr)
        measure_part(build, part, figures)
    return figures


def ratio(figures: Figures, workload: Workload) -> float:
    """Of the trusted program's cost to bare Linux's."""
    ours, theirs = (figures.costs[part][workload.title] for part in ("program", "bare"))
    return ours.instructions.median / theirs.instructions.median


def costs_table(figures: Figures) -> str:
    header = ["Instructions", *(TITLES[part] for part in figures.costs)]
    rows: Rows = [
        [each.title, *(str(costs[each.title].instructions) for costs in figures.costs.values())]
        for each in WORKLOADS
    ]
    if tuple(figures.costs) == PARTS:
        header += ["Times bare Linux", "Target: under 1"]
        for row, each in zip(rows, WORKLOADS, strict=True):
            times = ratio(figures, each)
            row += [f"{times:.2f}", verdict(times < 1) if each is EXPERIMENT else None]
    return table(header, rows) if figures.costs else ""


def starts_table(figures: Figures) -> str:
    rows: Rows = [
        [title, *(starts[title].median for starts in figures.starts.values())]
        for title in (FIRST_START, LATER_START, UNLISTED_START)
    ]
    return (
        table(["Start", *map(TITLES.__getitem__, figures.starts)], rows) if figures.starts else ""
    )


def sections(figures: Figures) -> dict[str, str]:
    programs = net_tables.breakdown_rows(figures, WORKLOADS) if figures.breakdowns else []
    return {
        "trusted": costs_table(figures),
        "trusted exits": by_workload("Exits", exit_rows(figures.costs, TITLES), WORKLOADS),
        "trusted programs": by_workload(TITLES["program"], programs, WORKLOADS),
        "trusted starts": starts_table(figures),
    }


def misses(figures: Figures) -> Iterator[str]:
    if tuple(figures.costs) == PARTS and ratio(figures, EXPERIMENT) >= 1:
        yield f"{EXPERIMENT.title}: a trusted program costs no less than bare Linux"
