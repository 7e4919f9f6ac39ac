"""What one operation costs, as the disk and the network benchmarks take and show it."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tables import Rows

ROUNDS = 5
RECOVERY_TARGET = 10_000_000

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
INJECTED = "injected"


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
class Round:
    """For one operation."""

    instructions: int
    exits: dict[str, float]
    injected: float  # Interrupts.

    @staticmethod
    def of(operations: float, instructions: int, exits: Counter[str]) -> "Round":
        each = {name: round(count / operations, 3) for name, count in exits.most_common()}
        injected = each.pop(INJECTED, 0)
        return Round(round(instructions / operations), each, injected)


@dataclass(frozen=True)
class Cost:
    """For one operation. The exits are those of the median round."""

    instructions: Spread
    exits: dict[str, float]

    @staticmethod
    def of(rounds: Sequence[Round]) -> "Cost":
        spread = Spread.of([each.instructions for each in rounds])
        median = next(each for each in rounds if each.instructions == spread.median)
        return Cost(spread, median.exits)


Costs = dict[str, dict[str, Cost]]  # By system, and then by workload.


def exits_in(log: str) -> Counter[str]:
    """Also counts the interrupts that were injected, which `Round.of` sets apart."""
    codes = re.findall(r"^vmexit\((\w+),", log, re.MULTILINE)
    exits = Counter(EXIT_NAMES.get(int(code, 16), "other") for code in codes)
    exits[INJECTED] = log.count("): INTR")
    return exits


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
