"""Counts instructions and exits for each disk request, and for a restart of the disk stack."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import disk_systems
import kills
import kvm
import profiles
from cairn.build import Build
from counts import ROUNDS, Cost, Costs, Round, Spread
from disk_systems import KVM_SETTINGS, limit_disk
from shells import Shell
from systems import BenchError

MODES = ("direct", "bounce")
SYSTEMS = ("bare", "kvm", "assigned", *MODES)
SERVICES = ("nvme", "blksvc")
REQUESTS = 256

# The others run now and then, on a timer or for the client's output, and never see a request.
ON_THE_PATH = ("kernel", "vmm", *SERVICES)


@dataclass(frozen=True)
class Workload:
    kib: int
    depth: int
    iops: int = 0  # A limit on the emulated disk, or 0 for none.

    def __str__(self) -> str:
        return f"{self.kib} KiB, depth {self.depth}{', slow' if self.iops else ''}"

    def command(self, count: int, disk: int = 0, direction: str = "r") -> str:
        return f"{disk} {direction} {self.kib} {self.depth} {count}"


# Left alone, the disk often answers before Linux has gone idle, which spares it waking up again.
SLOW = Workload(kib=4, depth=1, iops=200)
FAST = [Workload(kib, depth) for kib in (4, 128) for depth in (1, 32)]
WORKLOADS = [*FAST, SLOW]
TRACED_REQUESTS = {Workload(kib=4, depth=1): 32, Workload(kib=128, depth=1): 4}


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
    once, twice = (workload.command(count, disk) for count in (REQUESTS, 2 * REQUESTS))
    taken = client.difference(once, twice, REQUESTS)
    limit_disk(client, 0)
    return taken


def warm_up(client: Shell, disk: int = 0) -> None:
    client.ask(Workload(kib=128, depth=32).command(REQUESTS, disk))


def measure_cost(client: Shell, workload: Workload, disk: int = 0) -> Cost:
    return Cost.of([measure_round(client, workload, disk) for _ in range(ROUNDS)])


def measure_costs(client: Shell) -> dict[str, Cost]:
    warm_up(client)
    return {str(workload): measure_cost(client, workload) for workload in WORKLOADS}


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
        costs[str(workload)] = measure_cost(client, workload, trials.index(min(trials)))


def trace_requests(build: Build, client: Shell, mode: str) -> dict[str, Copies]:
    """Writes a profile for each size of request at depth 1, and gives what is copied."""
    programs = profiles.programs(build, ON_THE_PATH)
    copies = {}
    for workload, requests in TRACED_REQUESTS.items():
        with client.probe.logging_each_instruction():
            once, twice = (
                profiles.read(client.count(workload.command(count))[1], programs, ON_THE_PATH)
                for count in (requests, 2 * requests)
            )
        twice.executed.subtract(once.executed)
        profiles.write(build, f"disk {mode} {workload.kib}k", twice.executed, requests, programs)
        copies[str(workload)] = Copies(
            round((twice.copied_bytes - once.copied_bytes) / requests),
            round((twice.copy_steps - once.copy_steps) / requests),
        )
    return copies


def kill_under_load(client: Shell, service: str) -> kills.Kill:
    """Gives an upper bound on the instructions until I/O resumes, and the milliseconds of a reset.

    The client hears of the kill only after the console has. It then waits for all of its writes
    under way, and for one more, which cannot have begun before.
    """
    probe, load = client.probe, Workload(kib=4, depth=32)

    def resume() -> list[int]:
        probe.expect("root", rf"{service}: killed")
        if probe.heard.get(client.channel, "").count("ok\n") > 1:
            raise BenchError(f"the guest was done before {service} was killed")
        probe.expect(client.channel, "ok\nok\n")
        probe.await_answer()
        if service != "nvme":
            return []
        return [int(probe.expect("root", r"left alone for (\d+) ms")[1])]

    idle = probe.instructions_at_rest()
    probe.say(f"{load.command(0, direction='w')}\n")
    probe.await_instructions(idle + 5_000_000)
    return kills.kill(probe, service, resume, then=f"{load.command(1, direction='w')}\n")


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
            figures.costs[system] = measure_costs(client)
            if system in MODES:
                figures.copies[system] = trace_requests(build, client, system)
                figures.recovery[system] = {
                    service: measure_recovery(client, service) for service in SERVICES
                }
    return figures
