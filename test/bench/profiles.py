"""Says where the instructions of an operation go, by what `cairn profile` counts."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from cairn.build import Build
from cairn.profile_report import Report
from cairn.recording import Counts, Site
from paths import Instruction, Program, count_dear

COPY_WIDTHS = {"movsb": 1, "movsw": 2, "movsl": 4, "movsq": 8}

disassembled = functools.cache(Program)


def program_of(site: Site) -> str:
    """All guests are one, and so are their VMMs."""
    return site.component.split()[0]


def instructions(counts: Counter[Site]) -> Counter[Instruction]:
    found: Counter[Instruction] = Counter()
    for site, count in counts.items():
        if site.program:
            found[disassembled(site.program).code[site.stack[-1]]] += count
    return found


@dataclass(frozen=True)
class Profile:
    """Each figure is for one operation. Most profiles are never read, so that waits until then."""

    read: Callable[[], Counts]
    operations: float

    @functools.cached_property
    def _counts(self) -> Counts:
        return self.read()

    def by_program(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for site, count in self._counts.executed.items():
            totals[program_of(site)] += count
        return {name: round(count / self.operations) for name, count in totals.items()}

    def string_steps(self) -> int:
        """How often string instructions repeat, in any program."""
        return round(self._counts.repeated.total() / self.operations)

    def steps_of(self, mnemonic: str) -> int:
        """How often Cairn's programs repeat that string instruction, at any width."""
        steps = instructions(self._counts.repeated).items()
        total = sum(count for each, count in steps if each.text.startswith(f"rep {mnemonic}"))
        return round(total / self.operations)

    def copies(self, programs: Collection[str]) -> tuple[int, int]:
        """Their bytes and their steps. QEMU passes once more, to find that the count is 0."""
        size = steps = 0
        for each, count in instructions(self._counts.repeated).items():
            if each.program in programs and (copy := re.match(r"rep (movs.)", each.text)):
                size += count * COPY_WIDTHS[copy[1]]
                steps += count
        return round(size / self.operations), round(steps / self.operations)

    def dear(self) -> dict[str, float]:
        found = count_dear(instructions(self._counts.executed))
        return {kind: count / self.operations for kind, count in found.items()}

    def write(self, build: Build, title: str) -> None:
        name = "-".join(re.findall(r"\w+", title.lower()))
        Report(title, self._counts, self.operations).write(build.folder / "bench" / name)
