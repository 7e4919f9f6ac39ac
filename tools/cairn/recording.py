"""Has QEMU load the profiler's plugin (tools/profiler), and reads what that has counted."""

import contextlib
import enum
import functools
import struct
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple

from cairn.build import Build
from cairn.elf import EXECUTABLE
from cairn.errors import RefusedError
from cairn.programs import segments
from cairn.system import Component, System

# As in tools/profiler/records.hpp.
RECORD = struct.Struct("<IIQQQ32s")
Kind = enum.IntEnum(
    "Kind", "TOP OUTSIDE SPACE PROGRAM CALL INSTRUCTION GUEST INTERRUPTS REASON EXIT", start=0
)
FIRST_PAGE = struct.Struct("<512Q")

MOST_RECORDS = 1 << 22
OUTSIDE = "firmware and loader"
UNKNOWN = "unknown program"
UNRECORDED = "no room to record"


class Record(NamedTuple):
    kind: int
    parent: int
    key: int
    first: int
    second: int
    name: bytes


class Site(NamedTuple):
    """In a program, `stack` has the address of each CALL, and then the instruction's own."""

    component: str
    program: Path | None = None
    stack: tuple[int, ...] = ()


class Exit(NamedTuple):
    guest: str
    code: int
    detail: int


@dataclass
class Counts:
    executed: Counter[Site] = field(default_factory=Counter)
    repeated: Counter[Site] = field(default_factory=Counter)  # Steps of REP, but for the first.
    exits: Counter[Exit] = field(default_factory=Counter)
    exit_costs: Counter[Exit] = field(default_factory=Counter)
    interrupts: Counter[str] = field(default_factory=Counter)  # By guest.

    def __sub__(self, other: "Counts") -> "Counts":
        """Unlike a Counter's, the difference keeps what is negative."""
        result = Counts()
        for each in fields(self):
            getattr(result, each.name).update(getattr(self, each.name))
            getattr(result, each.name).subtract(getattr(other, each.name))
        return result


def fingerprint(program: Path) -> int:
    """Of the first page of its code, as the plugin takes it."""
    code = next(each for each in segments(program) if each.flags & EXECUTABLE)
    page = program.read_bytes()[code.offset :][: min(code.file_size, FIRST_PAGE.size)]
    result = 0xCBF29CE484222325
    for word in FIRST_PAGE.unpack(page.ljust(FIRST_PAGE.size, b"\0")):
        result = (result ^ word) * 0x100000001B3 % (1 << 64)
    return result


def name_in(space: Record) -> str:
    return space.name.partition(b"\0")[0].decode(errors="replace")


class Recording:
    """It may be read while QEMU runs, and goes on through reboots."""

    def __init__(self, file: Path, build: Build, system: System | None) -> None:
        self._file, self._build = file, build
        self._own = system.programs() if system else {}

    @property
    def arguments(self) -> list[str]:
        """For QEMU, which must also get -icount."""
        options = f"file={self._build.product('bin/cairn-profiler.so')}", f"records={self._file}"
        return ["-plugin", ",".join(each.replace(",", ",,") for each in options)]

    def snapshot(self) -> bytes:
        with self._file.open("rb") as file:
            count = Record(*RECORD.unpack(file.read(RECORD.size))).key
            file.seek(0)
            return file.read(count * RECORD.size)

    def counts(self, start: bytes, end: bytes) -> Counts:
        """Between two snapshots. An empty one is from before the boot."""
        records = list(map(Record._make, RECORD.iter_unpack(end)))
        earlier = map(Record._make, RECORD.iter_unpack(start.ljust(len(end), b"\0")))
        counts = Counts()
        sites: list[Site] = []  # A record follows its parent.
        for record, old in zip(records, earlier, strict=True):
            parent = records[record.parent]
            sites.append(site := self._site(record, parent, sites))
            first, second = record.first - old.first, record.second - old.second
            if not first and not second:
                continue
            if record.kind == Kind.INTERRUPTS:
                counts.interrupts[sites[record.parent].component] += first
            elif record.kind == Kind.EXIT:
                key = Exit(sites[parent.parent].component, parent.key, record.key)
                counts.exits[key] += first
                counts.exit_costs[key] += second
            elif record.kind != Kind.REASON:
                counts.executed[site] += first
                counts.repeated[site] += second
        return counts

    def _site(self, record: Record, parent: Record, sites: list[Site]) -> Site:
        match record.kind:
            case Kind.CALL | Kind.INSTRUCTION:
                component, program, stack = sites[record.parent]
                return Site(component, program, (*stack, record.key))
            case Kind.PROGRAM:
                return self._program(record.key, name_in(parent))
            case Kind.GUEST:
                return Site(f"guest {name_in(parent)}".rstrip())
        return Site(OUTSIDE if record.kind == Kind.OUTSIDE else UNRECORDED)

    def _program(self, wanted: int, name: str) -> Site:
        """Only a VMM and a user's component have a name at the start of their information."""
        site = self._programs.get(wanted, Site(UNKNOWN))
        if site.component == "component":  # Several may have one program, or one first page.
            path = next((own for each, own in self._own.items() if each.name == name), site.program)
            return Site(f"component {name}", path)
        return site._replace(component=f"vmm {name}") if site.component == "vmm" else site

    @functools.cached_property
    def _programs(self) -> dict[int, Site]:
        """By their fingerprints."""
        folder = self._build.folder
        # Not all that goes into an image is a component, with a file that has its symbols.
        paths = (folder / "cairn" / path.name for path in (folder / "boot").iterdir())
        programs = [(path.name, path) for path in paths if path.is_file()]
        for owner, path in self._own.items():
            is_component = isinstance(owner, Component)
            programs.append(("component" if is_component else f"driver {owner.name}", path))
        return {fingerprint(path): Site(name, path) for name, path in programs}


@contextlib.contextmanager
def record(build: Build, system: System | None = None) -> Iterator[Recording]:
    with tempfile.NamedTemporaryFile(prefix="cairn-") as file:
        file.truncate(MOST_RECORDS * RECORD.size)
        yield Recording(Path(file.name), build, system)


def explain_refusal(error: RefusedError) -> RefusedError:
    """QEMU's complaints follow the first line."""
    complaints = [line for line in error.args[1:] if "plugin" in line]
    if not complaints:
        return error
    return RefusedError("this QEMU cannot count for a profile, which takes a plugin:", *complaints)
