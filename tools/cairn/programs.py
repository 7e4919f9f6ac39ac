"""The sizes of the programs that the build made: in lines of code, and in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cairn.build import Build
from cairn.elf import EXECUTABLE, LOADED, WRITABLE, read_elf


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


def constant_segments(image: str, build: Build) -> Iterator[tuple[bool, int]]:
    """For each read-only segment, whether it is code, and its size."""
    elf = read_elf(build.product(f"boot/{image}").read_bytes())
    for segment in elf.segments if elf else ():
        if segment.kind == LOADED and not segment.flags & WRITABLE:
            yield bool(segment.flags & EXECUTABLE), segment.size
