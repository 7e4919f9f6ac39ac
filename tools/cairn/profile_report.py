"""Names the functions in a recording, and writes it as text, a flame graph, stacks and JSON."""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cairn.backtrace import UNKNOWN_FUNCTION, Place, locate
from cairn.errors import printable
from cairn.exit_names import detail_name, reason_name
from cairn.flame_graph import Stack, flame_graph
from cairn.recording import Counts, Site

SUFFIXES = ("svg", "txt", "folded", "json")
FILED_ROWS = 200
ROWS_FOR_EACH_DETAIL = 3


def report_files(name: Path) -> list[Path]:
    """The flame graph is first. `name` may be that of any of them."""
    stem = re.sub(rf"\.({'|'.join(SUFFIXES)})$", "", str(name))
    return [Path(f"{stem}.{suffix}") for suffix in SUFFIXES]


@functools.cache
def frame_name(function: str) -> str:
    """Without the project's namespace, and the arguments and the result of a template."""
    name = re.sub(r"\bcairn::", "", function)
    while (shorter := re.sub(r"(?<!operator)(?<!operator<)<[^<>]*>", "", name)) != name:
        name = shorter
    is_plain = "operator" in name or name == UNKNOWN_FUNCTION
    return name if is_plain else name.rpartition(" ")[2]


def places_of(sites: Iterable[Site]) -> dict[tuple[Path, int], list[Place]]:
    """For each address of each program, its function and then those that were inlined there."""
    addresses: defaultdict[Path, set[int]] = defaultdict(set)
    for site in sites:
        if site.program:
            addresses[site.program].update(site.stack)
    return {
        (program, address): [Place(frame_name(each.function), each.line) for each in places[::-1]]
        for program, ordered in ((program, sorted(each)) for program, each in addresses.items())
        for address, places in zip(ordered, locate(program.resolve(), ordered), strict=True)
    }


@dataclass
class Exits:
    """Of a guest, of one of its reasons, or of one port, MSR or address for that reason."""

    count: int = 0
    instructions: int = 0
    parts: dict[str, "Exits"] = field(default_factory=dict)

    def add(self, names: Sequence[str], count: int, instructions: int) -> None:
        self.count += count
        self.instructions += instructions
        if names and names[0]:
            self.parts.setdefault(names[0], Exits()).add(names[1:], count, instructions)

    def dearest(self) -> list[tuple[str, "Exits"]]:
        return sorted(self.parts.items(), key=lambda part: -part[1].instructions)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Numbers, and then a name of any length."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for *numbers, name in (header, *rows):
        yield printable("  ".join([*map(str.rjust, numbers, widths), name]))
    yield ""


class Report:
    """With `operations`, the text gives each figure for one of so many."""

    def __init__(self, title: str, counts: Counts, operations: float | None = None) -> None:
        self._title, self._operations = title, operations
        self._total = counts.executed.total()
        self._interrupts = counts.interrupts
        self._components: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()
        self._functions: Counter[tuple[str, str]] = Counter()
        self._lines: Counter[tuple[str, str]] = Counter()
        self._stacks: Counter[Stack] = Counter()
        places = places_of(counts.executed)
        for site, count in counts.executed.items():
            self._components[site.component] += count
            self._repeats[site.component] += counts.repeated[site]
            frames = [places[site.program, at] for at in site.stack] if site.program else []
            names = (place.function for frame in frames for place in frame)
            self._stacks[site.component, *names] += count
            if frames:
                self._functions[site.component, frames[-1][0].function] += count
                self._lines[site.component, str(frames[-1][-1])] += count
        self._exits = Exits()
        for key, count in counts.exits.items():
            path = key.guest, reason_name(key.code), detail_name(key.code, key.detail)
            self._exits.add(path, count, counts.exit_costs[key])

    def lines(self, most: int) -> Iterator[str]:
        """At most so many functions."""
        rows = [
            [*self._share(count), self._number(self._repeats[name]), name]
            for name, count in self._components.most_common()
        ]
        rows.append([*self._share(self._total), self._number(self._repeats.total()), "all"])
        yield from table(["instructions", "share", "of them REP", "component"], rows)
        yield from self._ranking("function, with what is inlined in it", self._functions, most)
        for guest, exits in self._exits.dearest():
            rows = [*self._exit_rows(exits, most // ROWS_FOR_EACH_DETAIL)]
            rows.append(self._exit_row("all", exits))
            rows.append([self._number(self._interrupts[guest]), "", "", "interrupts injected"])
            yield from table(["exits", "instructions", "each", f"reason, for {guest}"], rows)

    def write(self, name: Path) -> None:
        lines = [*self.lines(FILED_ROWS), *self._ranking("line", self._lines, FILED_ROWS)]
        stacks = +self._stacks
        folded = (
            f"{';'.join(printable(frame).replace(';', ':') for frame in stack)} {count}\n"
            for stack, count in sorted(stacks.items())
        )
        texts = flame_graph(self._title, stacks), "\n".join(lines), "".join(folded), self._json()
        for path, text in zip(report_files(name), texts, strict=True):
            path.write_text(text, encoding="utf-8")

    def _json(self) -> str:
        components = {
            name: {
                "instructions": count,
                "repeats": self._repeats[name],
                "functions": {
                    function: own
                    for (component, function), own in self._functions.most_common()
                    if component == name
                },
            }
            for name, count in self._components.most_common()
        }
        exits = {
            guest: {"interrupts": self._interrupts[guest], **asdict(each)}
            for guest, each in self._exits.dearest()
        }
        whole = {"instructions": self._total, "components": components, "exits": exits}
        return json.dumps(whole, indent=2) + "\n"

    def _ranking(self, what: str, counts: Counter[tuple[str, str]], most: int) -> Iterator[str]:
        rows = [[*self._share(count), ": ".join(key)] for key, count in counts.most_common(most)]
        return table(["instructions", "share", what], rows)

    def _exit_rows(self, exits: Exits, most_details: int) -> Iterator[list[str]]:
        for reason, each in exits.dearest():
            yield self._exit_row(reason, each)
            for detail, part in each.dearest()[:most_details]:
                yield self._exit_row(f"  {detail}", part)

    def _exit_row(self, name: str, exits: Exits) -> list[str]:
        each = f"{exits.instructions / exits.count:,.0f}" if exits.count else ""
        return [self._number(exits.count), self._number(exits.instructions), each, name]

    def _share(self, count: int) -> tuple[str, str]:
        return self._number(count), f"{count / (self._total or 1):.2%}"

    def _number(self, count: int) -> str:
        return f"{count / self._operations:,.2f}" if self._operations else f"{count:,}"
