"""Counts instructions and exits for each disk request, and for a restart of the disk stack."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import disk_systems
import kills
import kvm
from cairn.build import Build
from counts import ROUNDS, Cost, Costs, Round, Spread, median
from disk_systems import KVM_SETTINGS, limit_disk
from shells import Shell
from systems import BenchError

MODES = ("direct", "bounce")
SYSTEMS = ("bare", "kvm", "assigned", *MODES)
SERVICES = ("nvme", "blksvc")
REQUESTS = 256
KILL_ATTEMPTS = 5

# The others run now and then, on a timer or for the client's output, and never see a request.
ON_THE_PATH = ("kernel", "vmm", *SERVICES)


@dataclass(frozen=True)
class Workload:
    kib: int
    depth: int
    iops: int = 0  # A limit on the emulated disk, or 0 for none.
    requests: int = REQUESTS  # In the shorter run of a round.

    def __str__(self) -> str:
        return f"{self.kib} KiB, depth {self.depth}{', slow' if self.iops else ''}"

    def command(self, count: int, disk: int = 0, direction: str = "r") -> str:
        return f"{disk} {direction} {self.kib} {self.depth} {count}"


# Left alone, the disk often answers before Linux has gone idle, which spares it waking up again.
# The limit must be far below what the emulator gets done under KVM, or only the others would wait.
SLOW = Workload(kib=4, depth=1, iops=50, requests=48)
FAST = [Workload(kib, depth) for kib in (4, 128) for depth in (1, 32)]
WORKLOADS = [*FAST, SLOW]
ONE_AT_A_TIME = [each for each in FAST if each.depth == 1]


@dataclass(frozen=True)
class Copies:
    """What Cairn's string instructions move for one request, and how many steps they count as."""

    size: int
    steps: int


@dataclass(frozen=True)
class Recovery:
    instructions: Spread
    reset_ms: int | None


@dataclass
class Figures:
    """The inner keys are workloads, but those of `recovery` are services."""

    costs: Costs = field(default_factory=dict)
    copies: dict[str, dict[str, Copies]] = field(default_factory=dict)
    kvm_trials: dict[str, dict[str, int]] = field(default_factory=dict)
    recovery: dict[str, dict[str, Recovery]] = field(default_factory=dict)


def measure_round(client: Shell, workload: Workload, disk: int) -> Round:
    limit_disk(client, workload.iops)
    once, twice = (workload.command(times * workload.requests, disk) for times in (1, 2))
    taken = client.difference(once, twice, workload.requests)
    limit_disk(client, 0)
    return taken


def warm_up(client: Shell, disk: int = 0) -> None:
    client.ask(Workload(kib=128, depth=32).command(REQUESTS, disk))


def measure_rounds(client: Shell, workload: Workload, disk: int = 0) -> list[Round]:
    return [measure_round(client, workload, disk) for _ in range(ROUNDS)]


def measure_costs(client: Shell, workloads: Sequence[Workload] = WORKLOADS) -> dict[str, Cost]:
    warm_up(client)
    return {str(workload): Cost.of(measure_rounds(client, workload)) for workload in workloads}


def continue_kvm(client: Shell, figures: Figures) -> None:
    """Tries each setting once, and then measures the best for each workload anew."""
    for disk, setting in enumerate(KVM_SETTINGS):
        warm_up(client, disk)
        if setting not in figures.kvm_trials:
            figures.kvm_trials[setting] = {
                str(each): measure_round(client, each, disk).instructions for each in FAST
            }
    costs = figures.costs.setdefault("kvm", {})
    for workload in WORKLOADS[len(costs) :]:
        trials = [trial[str(replace(workload, iops=0))] for trial in figures.kvm_trials.values()]
        costs[str(workload)] = Cost.of(measure_rounds(client, workload, trials.index(min(trials))))


def measure_mode(build: Build, client: Shell, mode: str, figures: Figures) -> None:
    """Also writes the profiles."""
    warm_up(client)
    costs, copies = figures.costs.setdefault(mode, {}), figures.copies.setdefault(mode, {})
    for workload in WORKLOADS:
        rounds = measure_rounds(client, workload)
        costs[str(workload)] = Cost.of(rounds)
        profile = median(rounds).profile
        profile.write(build, f"disk {mode}, {workload}")
        if workload in ONE_AT_A_TIME:
            copies[str(workload)] = Copies(*profile.copies(ON_THE_PATH))


def kill_under_load(client: Shell, service: str) -> kills.Kill:
    """Gives an upper bound on the instructions until I/O resumes, and the milliseconds of a reset.

    The client hears of the kill only after the console has. It then waits for all of its writes
    under way, and for one more, which cannot have begun before. If its answer is here as soon as
    root's line, as on a busy host, their order is not known, and the kill is tried again.
    """
    probe, load = client.probe, Workload(kib=4, depth=32)
    is_in_order = False

    def resume() -> list[int]:
        nonlocal is_in_order
        probe.expect("root", rf"{service}: killed")
        is_in_order = probe.heard.get(client.channel, "").count("ok\n") < 2
        probe.expect(client.channel, "ok\nok\n")
        probe.await_answer()
        if service != "nvme":
            return []
        return [int(probe.expect("root", r"left alone for (\d+) ms")[1])]

    for _ in range(KILL_ATTEMPTS):
        idle = probe.instructions_at_rest()
        probe.say(f"{load.command(0, direction='w')}\n")
        probe.await_instructions(idle + 5_000_000)
        kill = kills.kill(probe, service, resume, then=f"{load.command(1, direction='w')}\n")
        if is_in_order:
            return kill
    raise BenchError(f"the guest was always done before {service} was killed")


def measure_recovery(client: Shell, service: str) -> Recovery:
    instructions, waits = kills.repeat(lambda: kill_under_load(client, service))
    return Recovery(instructions, waits[0] if waits else None)


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for system in chosen:
        print(f"Disk requests: {system}", file=sys.stderr)
        if system == "kvm":
            kvm.persist(
                lambda: disk_systems.client(build, "kvm"), lambda up: continue_kvm(up, figures)
            )
            continue
        with disk_systems.client(build, system) as client:
            if system not in MODES:
                figures.costs[system] = measure_costs(client)
            else:
                measure_mode(build, client, system, figures)
                figures.recovery[system] = {
                    service: measure_recovery(client, service) for service in SERVICES
                }
    return figures
