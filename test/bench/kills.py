"""Counts the instructions from the kill of a driver or service until work has resumed."""

import statistics
from collections.abc import Callable

from counts import ROUNDS, Spread
from probe import Probe

# An instruction count, and the times that the caller has taken.
Kill = tuple[int, list[int]]


def kill(probe: Probe, name: str, resume: Callable[[], list[int]], then: str = "") -> Kill:
    """`then` is typed after the command. `resume` awaits its answer, and the work."""
    probe.ask("stop")
    start = probe.instructions()
    probe.manage(f"kill {name}", then)
    probe.ask("cont")
    times = resume()
    return probe.instructions_at_rest() - start, times


def repeat(one_kill: Callable[[], Kill]) -> tuple[Spread, list[int]]:
    """Gives the median of each time."""
    counts, times = zip(*(one_kill() for _ in range(ROUNDS)), strict=True)
    return Spread.of(counts), [statistics.median_low(each) for each in zip(*times, strict=True)]
