"""The sizes of the programs: in lines of code, and in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cairn.build import Build
from cairn.elf import EXECUTABLE, LOADED, WRITABLE, Segment, read_elf


@dataclass(frozen=True)
class CodeSize:
    own: int
    third_party: int


def code_size(images: Iterable[str], build: Build) -> CodeSize:
    """A file that is in several of the programs counts once, as it needs to be read only once."""
    own: dict[str, int] = {}
    third_party: dict[str, int] = {}
    for image in set(images):
        counts = json.loads(build.product(f"cairn/{image}.lines").read_text())
        own |= counts["own"]
        third_party |= counts["third_party"]
    return CodeSize(sum(own.values()), sum(third_party.values()))


def segments(program: Path) -> list[Segment]:
    elf = read_elf(program.read_bytes())
    return [each for each in elf.segments if each.kind == LOADED] if elf else []


def constant_segments(program: Path) -> Iterator[tuple[bool, int]]:
    """For each read-only segment, whether it is code, and its size."""
    for segment in segments(program):
        if not segment.flags & WRITABLE:
            yield bool(segment.flags & EXECUTABLE), segment.size


def data_size(program: Path) -> int:
    return sum(segment.size for segment in segments(program) if segment.flags & WRITABLE)
