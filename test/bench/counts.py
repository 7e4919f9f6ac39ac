"""What one operation costs, as the disk and the network benchmarks take and show it."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cairn.recording import Counts
from profiles import Profile
from tables import Rows

ROUNDS = 5
RECOVERY_TARGET = 10_000_000

# KVM has to run without its paravirtual EOI (see kvm.py), so it is not charged for the exit that
# ends each interrupt which it injects. A trace from that exit to the next entry has 3,297.
EOI_INSTRUCTIONS = 3300

# AMD's manual, volume 2, appendix C.
EXIT_NAMES = {
    0x60: "interrupt",
    0x64: "interrupt window",
    0x78: "HLT",
    0x7B: "port",
    0x7C: "MSR",
    0x400: "MMIO",
}
EXIT_REASONS = (*EXIT_NAMES.values(), "other")


@dataclass(frozen=True)
class Spread:
    median: int
    least: int
    most: int

    @staticmethod
    def of(values: Sequence[int]) -> "Spread":
        return Spread(statistics.median_low(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:,} (-{self.median - self.least:,} +{self.most - self.median:,})"


@dataclass(frozen=True)
class Log:
    """What the emulator has noted during a stretch."""

    exits: Counter[str]
    excused: int  # KVM's EOIs, which are not among the exits.
    counts: Callable[[], Counts]

    @staticmethod
    def of(text: str, counts: Callable[[], Counts], *, hosts_kvm: bool) -> "Log":
        codes = re.findall(r"^vmexit\((\w+),", text, re.MULTILINE)
        exits = Counter(EXIT_NAMES.get(int(code, 16), "other") for code in codes)
        excused = min(text.count("): INTR"), exits["MSR"]) if hosts_kvm else 0
        return Log(exits - Counter(MSR=excused), excused, counts)

    def __sub__(self, other: "Log") -> "Log":
        exits = self.exits.copy()
        exits.subtract(other.exits)
        return Log(exits, self.excused - other.excused, lambda: self.counts() - other.counts())


@dataclass(frozen=True)
class Round:
    """For one operation, and without KVM's `excused` EOIs."""

    instructions: int
    exits: dict[str, float]
    excused: float
    profile: Profile = Profile(Counts, 1)  # noqa: RUF009

    @staticmethod
    def of(operations: float, instructions: int, log: Log) -> "Round":
        exits = {name: round(count / operations, 3) for name, count in log.exits.most_common()}
        charged = round((instructions - log.excused * EOI_INSTRUCTIONS) / operations)
        profile = Profile(log.counts, operations)
        return Round(charged, exits, round(log.excused / operations, 3), profile)


def median(rounds: Sequence[Round]) -> Round:
    return sorted(rounds, key=lambda each: each.instructions)[(len(rounds) - 1) // 2]


@dataclass(frozen=True)
class Cost:
    """For one operation. The exits are those of the median round."""

    instructions: Spread
    exits: dict[str, float]

    @staticmethod
    def of(rounds: Sequence[Round]) -> "Cost":
        return Cost(Spread.of([each.instructions for each in rounds]), median(rounds).exits)


Costs = dict[str, dict[str, Cost]]  # By system, and then by workload.


def added_to_bare(costs: Costs, system: str, workload: str) -> int:
    ours, bare = (costs[name][workload].instructions.median for name in (system, "bare"))
    return ours - bare


def exit_rows(costs: Costs, titles: Mapping[str, str]) -> Rows:
    """Each hypervisor's totals, and below them each reason that matters."""
    rows: Rows = []
    for system, by_workload in costs.items():
        if system == "bare":
            continue
        exits = [cost.exits for cost in by_workload.values()]
        rows.append([f"**{titles[system]}**", *(f"{sum(each.values()):.2f}" for each in exits)])
        for reason in EXIT_REASONS:
            counts = [each.get(reason, 0) for each in exits]
            if max(counts) >= 0.05:
                rows.append([reason, *(f"{count:z.2f}" for count in counts)])
    return rows
