"""Sets the figures of whole applications beside each other and their targets."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from counts import EXIT_REASONS, Cost
from tables import Rows, table, verdict
from workloads import COMPARED, TITLES, Record, Workload

SHARE_TARGET = 0.5
GROWTH_TARGET = 1.1


@dataclass(frozen=True)
class Result:
    workload: Workload
    record: Record
    tenth: "Result | None" = None

    def has(self, *systems: str) -> bool:
        return all(each in self.record for each in systems)

    def cost(self, system: str) -> Cost:
        return Cost.of(self.record[system])

    def instructions(self, system: str) -> int:
        return self.cost(system).instructions.median

    def added(self, system: str) -> int:
        return self.instructions(system) - self.instructions("bare")

    def times_bare(self, system: str) -> float:
        return self.instructions(system) / self.instructions("bare")

    def exits(self, system: str) -> list[float]:
        return [sum(each.exits.values()) for each in self.record[system]]

    def median_exits(self, system: str) -> float:
        return statistics.median_low(self.exits(system))

    def growth(self, system: str) -> float | None:
        if not (self.tenth and self.tenth.has(system) and self.has(system)):
            return None
        return self.instructions(system) / self.tenth.instructions(system)

    def has_fewer_instructions(self) -> bool:
        return self.instructions("cairn") < self.instructions("kvm")

    def has_no_more_exits(self) -> bool:
        """Where both need the same exits, noise decides which median is the higher."""
        return self.median_exits("cairn") <= max(self.exits("kvm"))

    def exits_verdict(self) -> str:
        is_above = self.median_exits("cairn") > self.median_exits("kvm")
        return "even" if is_above and self.has_no_more_exits() else verdict(not is_above)

    def adds_half(self) -> bool:
        return self.added("cairn") <= SHARE_TARGET * self.added("kvm")

    def share(self, system: str) -> str | None:
        if not self.has(system) or self.added("kvm") <= 0:
            return None
        return f"{self.added(system) / self.added('kvm'):z.0%}"


def compared(results: Sequence[Result]) -> list[Result]:
    return [each for each in results if each.has(*COMPARED)]


def instructions_table(results: Sequence[Result]) -> str:
    systems = [name for name in TITLES if any(each.has(name) for each in results)]
    rows: Rows = [
        [
            f"{each.workload.title}, per {each.workload.operation}",
            *(str(each.cost(name).instructions) if each.has(name) else None for name in systems),
        ]
        for each in results
        if each.record
    ]
    return table(["Instructions", *(TITLES[name] for name in systems)], rows) if rows else ""


def verdicts_table(results: Sequence[Result]) -> str:
    rows: Rows = [
        [
            each.workload.title,
            *(each.added("kvm"), each.added("cairn"), each.share("cairn"), each.share("bounce")),
            verdict(each.adds_half()) if each.share("cairn") else None,
            verdict(each.has_fewer_instructions()),
            each.exits_verdict(),
        ]
        for each in compared(results)
    ]
    header = ["Workload", "KVM adds", "Cairn adds", "Share", "With bounce"]
    targets = [f"Share at most {SHARE_TARGET:.0%}", "Fewer instructions", "No more exits"]
    return table([*header, *targets], rows) if rows else ""


def against_bare(results: Sequence[Result]) -> Iterator[tuple[str, float, float]]:
    """Gives each title that has such a target, its speed as a share of bare Linux's, and that."""
    for each in results:
        title, least = each.workload.title, each.workload.least_speed
        if least and each.has("bare", "cairn"):
            yield title, 1 / each.times_bare("cairn"), least
        if each.workload.beats_bare and each.has("bare", "trusted"):
            yield f"{title}, trusted", 1 / each.times_bare("trusted"), 1


def speeds_table(results: Sequence[Result]) -> str:
    rows: Rows = [
        [title, f"{speed:.2%}", f"{target:.1%}", verdict(speed > target)]
        for title, speed, target in against_bare(results)
    ]
    return table(["Under Cairn", "Of bare speed", "Target", "Verdict"], rows) if rows else ""


def exits_table(results: Sequence[Result]) -> str:
    """The reasons are those of the round with the median total."""
    rows: Rows = []
    for each in results:
        for system in (name for name in TITLES if name != "bare" and each.has(name)):
            totals, median = each.exits(system), each.median_exits(system)
            reasons = each.record[system][totals.index(median)].exits
            digits = 0 if median >= 100 else 2
            total, below, above, *counts = (
                f"{count:z,.{digits}f}"
                for count in (
                    *(median, median - min(totals), max(totals) - median),
                    *(reasons.get(reason, 0) for reason in EXIT_REASONS),
                )
            )
            title = f"{each.workload.title}: {TITLES[system]}"
            rows.append([title, f"{total} (-{below} +{above})", *counts])
    return table(["Exits", "All", *EXIT_REASONS], rows) if rows else ""


def growths(results: Sequence[Result]) -> Iterator[tuple[str, float]]:
    for each in results:
        for system in ("cairn", "trusted"):
            if growth := each.growth(system):
                yield f"{each.workload.title}: {TITLES[system]}", growth


def flatness_table(results: Sequence[Result]) -> str:
    rows: Rows = [
        [title, f"{growth:.2f}", verdict(growth <= GROWTH_TARGET)]
        for title, growth in growths(results)
    ]
    header = ["At ten times the load", "Times the cost", f"At most {GROWTH_TARGET}"]
    return table(header, rows) if rows else ""


def sections(results: Sequence[Result]) -> dict[str, str]:
    return {
        "verdicts": verdicts_table(results),
        "speeds": speeds_table(results),
        "instructions": instructions_table(results),
        "exits": exits_table(results),
        "flatness": flatness_table(results),
    }


def misses(results: Sequence[Result]) -> Iterator[str]:
    for each in compared(results):
        if not each.has_fewer_instructions():
            yield f"{each.workload.title}: Cairn needs no fewer instructions than KVM"
        if not each.has_no_more_exits():
            yield f"{each.workload.title}: Cairn needs more exits than KVM"
        if each.share("cairn") and not each.adds_half():
            yield f"{each.workload.title}: Cairn adds over {SHARE_TARGET:.0%} of what KVM adds"
    for title, speed, target in against_bare(results):
        if speed <= target:
            yield f"{title}: {speed:.2%} of bare speed is under the target of {target:.1%}"
    for title, growth in growths(results):
        if growth > GROWTH_TARGET:
            yield f"{title}: an operation costs {growth:.2f} times what it does at a tenth"
