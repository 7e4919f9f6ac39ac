"""Counts instructions and exits for each packet, each MiB of TCP and each request and response."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import kvm
import net_recovery
import net_systems
from cairn.build import NIC_DRIVER_OF, Build
from cairn.sizes import MEBIBYTE
from counts import ROUNDS, Cost, Costs, Log, Round, median
from net_peer import Messages, Peer, Turn
from net_recovery import Recovery
from net_systems import KVM_SETTINGS, System, linux
from net_tcp import SEGMENT
from probe import Probe
from profiles import Profile
from server_peer import Callers

SYSTEMS = ("bare", "kvm", "cairn")
PARTS = (*SYSTEMS, "82599", "virtio")
BURST = 32
LAP = 512 // BURST  # The bursts that fill a queue, whose books netsvc does about once in that time.
TRIAL_ROUNDS = 3
FRAME_OVERHEAD = 46  # The headers of Ethernet, IPv4 and UDP, and the frame check sequence.

GO_ON = Messages(count=1, size=4)
REQUEST = Messages(count=1, size=64)
BULK = Messages(count=1, size=44 * SEGMENT)  # The most that one packet of 64 KiB holds.


@dataclass(frozen=True)
class Workload:
    title: str
    turn: Turn
    operations: float  # In one turn.
    turns: int = 8  # In one round.


def both_ways(title: str, protocol: str, messages: Messages, operations: float) -> list[Workload]:
    return [
        Workload(f"{title}, sent", Turn(protocol, messages, GO_ON), operations),
        Workload(f"{title}, received", Turn(protocol, GO_ON, messages), operations),
    ]


def frames_of(size: int) -> list[Workload]:
    return both_ways(f"{size:,} bytes", "udp-burst", Messages(BURST, size - FRAME_OVERHEAD), BURST)


TCP_WORKLOADS = [
    *both_ways("TCP MiB", "tcp", BULK, BULK.size / MEBIBYTE),
    Workload("Request and response", Turn("tcp", REQUEST, REQUEST), 1),
]
WORKLOADS = [
    *both_ways("UDP 64", "udp", Messages(BURST, 64), BURST),
    *both_ways("UDP 1,472", "udp", Messages(BURST, 1472), BURST),
    *TCP_WORKLOADS,
]
SMALL_FRAME, FULL_FRAME = 64, 1518
SMALL_FRAMES, FULL_FRAMES = frames_of(SMALL_FRAME), frames_of(FULL_FRAME)


@dataclass(frozen=True)
class Breakdown:
    """For one operation: each program's instructions, the steps of copies, and the dear ones."""

    programs: dict[str, int]
    copy_steps: int
    dear: dict[str, float]


@dataclass
class Figures:
    """The innermost keys are workloads, but those of `recovery` are drivers."""

    costs: Costs = field(default_factory=dict)
    string_steps: dict[str, dict[str, int]] = field(default_factory=dict)
    kvm_trials: dict[str, dict[str, int]] = field(default_factory=dict)
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)
    recovery: dict[str, Recovery] = field(default_factory=dict)


def run(probe: Probe, peer: Peer | Callers, turns: int) -> tuple[int, Log]:
    """Gives the instructions that they took, and QEMU's log of that time."""
    start = probe.instructions_at_rest()
    probe.new_log()
    for _ in range(turns):
        peer.take_turn()
    return probe.instructions_at_rest() - start, probe.new_log()


def measure_rounds(probe: Probe, peer: Peer, workload: Workload, count: int) -> list[Round]:
    """The first round only warms up, so the second is the count at 2N less that at N."""
    _, *runs = (run(probe, peer, workload.turns) for _ in range(1 + count))
    operations = workload.turns * workload.operations
    return [Round.of(operations, spent, log) for spent, log in runs]


def measure_workload(system: System, name: str, workload: Workload, figures: Figures) -> Profile:
    """Gives that of the median round."""
    with system.conversation(workload.turn) as peer:
        rounds = measure_rounds(system.probe, peer, workload, ROUNDS)
    figures.costs.setdefault(name, {})[workload.title] = Cost.of(rounds)
    profile = median(rounds).profile
    figures.string_steps.setdefault(name, {})[workload.title] = profile.string_steps()
    return profile


def try_setting(system: System, workload: Workload) -> int:
    with system.conversation(workload.turn) as peer:
        cost = Cost.of(measure_rounds(system.probe, peer, workload, TRIAL_ROUNDS))
    return cost.instructions.median


def continue_kvm(system: System, figures: Figures) -> None:
    """Tries each setting, and then measures the best for each workload anew."""
    for nic, setting in enumerate(KVM_SETTINGS):
        trials = figures.kvm_trials.setdefault(setting, {})
        with system.using_nic(nic):
            for workload in WORKLOADS[len(trials) :]:
                trials[workload.title] = try_setting(system, workload)
    for workload in WORKLOADS[len(figures.costs.get("kvm", {})) :]:
        tried = [trials[workload.title] for trials in figures.kvm_trials.values()]
        with system.using_nic(tried.index(min(tried))):
            measure_workload(system, "kvm", workload, figures)


def break_down(build: Build, title: str, profile: Profile) -> Breakdown:
    """Also writes the profile."""
    profile.write(build, title)
    _, copy_steps = profile.copies(["netsvc", *NIC_DRIVER_OF.values()])
    return Breakdown(profile.by_program(), copy_steps, profile.dear())


def measure_bare(build: Build, figures: Figures) -> None:
    with net_systems.bare(linux(build)) as system, system.using_nic(0):
        for workload in WORKLOADS:
            measure_workload(system, "bare", workload, figures)


def measure_kvm(build: Build, figures: Figures) -> None:
    boot = partial(net_systems.under_kvm, build, linux(build))
    kvm.persist(boot, partial(continue_kvm, figures=figures))


def measure_cairn(build: Build, figures: Figures) -> None:
    with net_systems.cairn(build, linux(build)) as system, system.using_nic(0):
        for workload in WORKLOADS:
            profile = measure_workload(system, "cairn", workload, figures)
            figures.breakdowns[workload.title] = break_down(
                build, f"net, {workload.title}", profile
            )
        figures.recovery["e1000"] = net_recovery.measure(system, "e1000")


def measure_82599(build: Build, figures: Figures) -> None:
    with net_systems.cairn(build, linux(build, "82599"), "82599") as system, system.using_nic(0):
        for workload in (*SMALL_FRAMES, *FULL_FRAMES):
            with system.conversation(workload.turn) as peer:
                run(system.probe, peer, workload.turns)
                lap = Round.of(LAP * workload.operations, *run(system.probe, peer, LAP))
            figures.breakdowns[workload.title] = break_down(
                build, f"net, {workload.title}", lap.profile
            )
        figures.recovery["ixgbe"] = net_recovery.measure(system, "ixgbe")


def measure_virtio(build: Build, figures: Figures) -> None:
    with net_systems.cairn(build, linux(build, "virtio"), "virtio") as system, system.using_nic(0):
        figures.recovery["virtio-net"] = net_recovery.measure(system, "virtio-net")


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    steps = (measure_bare, measure_kvm, measure_cairn, measure_82599, measure_virtio)
    for part, step in zip(PARTS, steps, strict=True):
        if part in chosen:
            print(f"Network: {part}", file=sys.stderr)
            step(build, figures)
    return figures
