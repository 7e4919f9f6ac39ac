"""Measures whole applications on each system, and keeps the rounds. See docs/workloads.md."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import kvm
from cairn.build import Build
from counts import Round, median

RECORDS = Path(__file__).resolve().parents[2] / "docs/workloads"
COMPARED = ("bare", "kvm", "cairn")
TITLES = {
    "bare": "Bare Linux",
    "kvm": "KVM",
    "cairn": "Cairn",
    "bounce": "Cairn, bounce",
    "trusted": "Cairn, trusted",
}

Rounds = Generator[Round, None, None]
Record = dict[str, list[Round]]  # By system.


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    title: str
    operation: str  # What each figure is the cost of.
    systems: Sequence[str] = COMPARED
    least_speed: float | None = None  # A target, as a share of bare Linux's.
    beats_bare: bool = False  # A target for the trusted program.
    tenfold_of: str | None = None  # The name of the workload with a tenth of this one's load.


Kind = TypeVar("Kind", bound=Workload)


@dataclass(frozen=True)
class Group(Generic[Kind]):
    """Workloads that share a boot of each system. `boot` gives what runs endless rounds of one."""

    name: str
    workloads: Sequence[Kind]
    boot: Callable[[Build, str], AbstractContextManager[Callable[[Kind], Rounds]]]

    def part(self, workload: Kind) -> str:
        return f"{self.name}-{workload.name}"

    def chosen(self, only: str | None) -> list[Kind]:
        whole = only in (None, "workloads", self.name)
        return [each for each in self.workloads if whole or only == self.part(each)]


def load(part: str) -> Record:
    """Each workload has a file of its own, so that separate runs add up."""
    path = RECORDS / f"{part}.json"
    plain = json.loads(path.read_text()) if path.exists() else {}
    return {system: [Round(**each) for each in rounds] for system, rounds in plain.items()}


def save(part: str, record: Record) -> None:
    def figures(taken: Round) -> dict[str, object]:
        return {name: value for name, value in vars(taken).items() if name != "profile"}

    def lines(rounds: list[Round]) -> str:
        return ",\n".join(f"    {json.dumps(figures(each))}" for each in rounds)

    entries = (f'  "{name}": [\n{lines(record[name])}\n  ]' for name in TITLES if name in record)
    RECORDS.mkdir(exist_ok=True)
    (RECORDS / f"{part}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


def measure(
    build: Build, group: Group[Kind], chosen: Sequence[Kind], system: str, count: int
) -> dict[str, list[Round]]:
    """Gives `count` rounds for each part that runs on that system."""
    taken: dict[str, list[Round]] = {
        group.part(each): [] for each in chosen if system in each.systems
    }
    start = time.monotonic()

    def resume(rounds_of: Callable[[Kind], Rounds]) -> None:
        for workload in chosen:
            rounds = taken.get(group.part(workload))
            if rounds is None or len(rounds) == count:
                continue
            with contextlib.closing(rounds_of(workload)) as source:
                for each in itertools.islice(source, count - len(rounds)):
                    rounds.append(each)
                    print(
                        f"{time.monotonic() - start:4.0f} s  {workload.title}, {TITLES[system]}, "
                        f"round {len(rounds)} of {count}: {each.instructions:,} instructions",
                        file=sys.stderr,
                    )
            if system not in ("bare", "kvm"):
                median(rounds).profile.write(build, f"{group.part(workload)}, {system}")
            rounds[:] = (Round(each.instructions, each.exits, each.excused) for each in rounds)

    if taken:
        print(f"Booting {TITLES[system]} for the group {group.name}", file=sys.stderr)
        if system == "kvm":
            kvm.persist(lambda: group.boot(build, system), resume)
        else:
            with group.boot(build, system) as rounds_of:
                resume(rounds_of)
    return taken
