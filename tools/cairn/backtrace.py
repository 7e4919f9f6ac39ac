"""Turns the backtrace lines of root and the kernel into functions, files and lines.

Such a line has the faulting address and every word on the stack that points into the code. The
image's call frame information tells which of those are live return addresses.
"""

import bisect
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cairn.build import Build
from cairn.errors import RefusedError, find_program
from cairn.system import System
from cairn.wire import RAW, TAGGED, Decoder, Notice

HEX = "0x[0-9a-f]{1,16}"
LINE = re.compile(
    rf"backtrace of ([A-Za-z0-9][A-Za-z0-9_.-]{{0,31}})(?:/\d+)?: ({HEX})((?: \+{HEX}={HEX})*)"
)
WRITERS = ("root", "kernel")
RETURN_ADDRESS_SIZE = 8
UNKNOWN_FUNCTION = "no known function"


@dataclass(frozen=True)
class Backtrace:
    image: str
    rip: int
    words: Mapping[int, int]  # By their offset from the stack pointer.


@dataclass(frozen=True)
class Frame:
    address: int
    is_return: bool = True
    is_certain: bool = True

    @property
    def instruction(self) -> int:
        """A call may be the last instruction of its function, or of its line."""
        return max(0, self.address - self.is_return)


@dataclass(frozen=True)
class Place:
    function: str
    line: str  # With its file, or empty.

    def __str__(self) -> str:
        return f"{self.function} at {self.line}" if self.line else self.function


@dataclass(frozen=True)
class Symbols:
    """Finds the file of a program that a backtrace names."""

    build: Build
    system: System | None = None

    def file_of(self, name: str) -> Path:
        programs = self.system.programs() if self.system else {}
        own = next((path for owner, path in programs.items() if owner.name == name), None)
        if not own and not (self.build.folder / "boot" / name).exists():
            raise RefusedError(f"{name} is no part of Cairn; if it is yours, add --system FILE")
        return own.resolve() if own else self.build.product(f"cairn/{name}")


def is_crash(notice: Notice) -> bool:
    return notice.channel == "root" and bool(
        re.match(r"(guest |component )?[\w./-]+: crashed: ", notice.line)
    )


def is_panic(notice: Notice) -> bool:
    return notice.channel == "kernel" and notice.line.startswith("panic: ")


def parse_backtrace(notice: Notice) -> Backtrace | None:
    """A line that was cut short still gives the words before the cut."""
    found = LINE.match(notice.line) if notice.channel in WRITERS else None
    if not found:
        return None
    pairs = re.findall(rf"({HEX})=({HEX})", found[3])
    return Backtrace(found[1], int(found[2], 16), {int(a, 16): int(b, 16) for a, b in pairs})


def find_binutil(name: str) -> str:
    return find_program(f"x86_64-linux-gnu-{name}", name, package="binutils")


def binutil(name: str, image: Path, *arguments: str, text: str = "") -> str:
    result = subprocess.run(
        [find_binutil(name), *arguments],
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},
        check=False,
    )
    if result.returncode != 0:
        raise RefusedError(f"{name} cannot read {image}:", *result.stderr.splitlines())
    return result.stdout


class FrameSizes:
    """For each instruction, how far above the stack pointer its function's frame ends."""

    def __init__(self, table: str) -> None:
        """`table` is what `readelf --debug-dump=frames-interp` prints."""
        ends: dict[int, int | None] = {}
        rows: dict[int, int | None] = {}
        for entry in table.split("\n\n"):
            span = re.search(r" FDE .* pc=([0-9a-f]+)\.\.([0-9a-f]+)", entry)
            # The linker moves the entries of functions that it has dropped to address 0.
            if not span or not int(span[1], 16):
                continue
            ends[int(span[2], 16)] = None
            rows[int(span[1], 16)] = RETURN_ADDRESS_SIZE
            for address, rule in re.findall(r"(?m)^([0-9a-f]{16}) (\S+)", entry):
                size = re.fullmatch(r"rsp\+(\d+)", rule)
                rows[int(address, 16)] = int(size[1]) if size else None
        self._sizes = ends | rows
        self._addresses = sorted(self._sizes)

    def at(self, address: int) -> int | None:
        """None in assembly code, and where the size depends on another register."""
        index = bisect.bisect_right(self._addresses, address)
        return self._sizes[self._addresses[index - 1]] if index else None


@functools.cache
def frame_sizes(image: Path) -> FrameSizes:
    table = binutil("readelf", image, "--wide", "--debug-dump=frames-interp", "--", str(image))
    return FrameSizes(table)


def unwind(backtrace: Backtrace, sizes: FrameSizes) -> list[Frame]:
    """Once the chain breaks, any word above may be a caller, so all of them follow as guesses."""
    frames = [Frame(backtrace.rip, is_return=False)]
    stack = 0
    while size := sizes.at(frames[-1].instruction):
        slot = stack + size - RETURN_ADDRESS_SIZE
        if slot not in backtrace.words:
            stack = slot
            break
        frames.append(Frame(backtrace.words[slot]))
        stack += size
    rest = (word for offset, word in sorted(backtrace.words.items()) if offset >= stack)
    return frames + [Frame(word, is_certain=False) for word in rest]


@functools.cache
def short_name(function: str) -> str:
    """Without parameters, which can fill several lines."""
    name = function.replace("(anonymous namespace)::", "").replace("operator()", "operator\0")
    while (shorter := re.sub(r"\([^()]*\)( const)?| \[clone [^]]*\]", "", name)) != name:
        name = shorter
    return name.replace("\0", "()")


def look_up(image: Path, addresses: Sequence[int]) -> list[list[Place]]:
    options = ("--addresses", "--functions", "--inlines", "--demangle", f"--exe={image}")
    listing = binutil("addr2line", image, *options, text="".join(f"{at:#x}\n" for at in addresses))
    located = []
    for entry in re.split(r"(?m)^0x[0-9a-f]+\n", listing)[1:]:
        lines = entry.splitlines()
        places = []
        for function, position in zip(lines[::2], lines[1::2], strict=True):
            name = UNKNOWN_FUNCTION if function == "??" else short_name(function)
            line = re.match(r"(.*):([1-9][0-9]*)", position)
            places.append(Place(name, f"{os.path.normpath(line[1])}:{line[2]}" if line else ""))
        located.append(places)
    return located


def functions_at(image: Path, addresses: Sequence[int]) -> Iterator[str]:
    """By the symbol table, which has whole names, and those of assembly code."""
    listing = binutil("nm", image, "--numeric-sort", "--print-size", "--demangle", "--", str(image))
    found = re.findall(r"(?m)^([0-9a-f]{16}) ([0-9a-f]{16} )?(\w) (.*)", listing)
    # Of several at one address, one with a size is more than a label.
    symbols = sorted((int(at, 16), size, kind, name) for at, size, kind, name in found)
    for address in addresses:
        index = bisect.bisect_right(symbols, address, key=lambda symbol: symbol[0])
        start, size, kind, name = symbols[index - 1] if index else (0, "", "?", "")
        is_inside = kind in "tTwW" and (not size or address < start + int(size, 16))
        yield short_name(name) if is_inside else UNKNOWN_FUNCTION


def locate(image: Path, addresses: Sequence[int]) -> list[list[Place]]:
    """For each address, the functions that were inlined there, and then its own."""
    # Given symbols, addr2line names an inlined static function after the one that holds it.
    with tempfile.TemporaryDirectory(prefix="cairn-") as folder:
        bare = Path(folder, "image")
        binutil("objcopy", image, "--strip-all", "--keep-section=.debug_*", str(image), str(bare))
        pairs = zip(look_up(bare, addresses), functions_at(image, addresses), strict=True)
    return [[*inlined, Place(name, own.line)] for (*inlined, own), name in pairs]


def describe(backtrace: Backtrace, symbols: Symbols) -> list[str]:
    image = symbols.file_of(backtrace.image)
    frames = unwind(backtrace, frame_sizes(image))
    located = locate(image, [frame.instruction for frame in frames])
    lines = []
    for number, (frame, places) in enumerate(zip(frames, located, strict=True)):
        label = f"#{number}" if frame.is_certain else "?"
        head = f"{label:<3} {frame.address:#x}"
        lines.append(f"{head} {places[0]}")
        lines += [f"{'':{len(head)}} inlined in {place}" for place in places[1:]]
    return lines


def notices_in(log: bytes) -> Iterator[Notice]:
    """From a capture of the line, or from text that has lost its markers, such as `cairn run`'s."""
    if TAGGED in log or RAW in log:
        # A capture may begin in the middle of a guest's line, so no line starts with it.
        start = b"" if log.startswith((TAGGED, RAW)) else b" "
        yield from (e for e in Decoder().feed(start + log + b"\n") if isinstance(e, Notice))
        return
    for line in log.decode(errors="replace").split("\n"):
        if tagged := re.match(r"\[(root|kernel)\] (.*)", line):
            yield Notice(tagged[1], tagged[2].rstrip())


def explain_log(log: bytes, symbols: Symbols) -> Iterator[str]:
    """The reports of crashes and their backtraces, in the log's order."""
    for notice in notices_in(log):
        if is_crash(notice) or is_panic(notice):
            yield f"[{notice.channel}] {notice.line}"
        elif backtrace := parse_backtrace(notice):
            yield f"[{notice.channel}] backtrace of {backtrace.image}:"
            yield from (f"  {line}" for line in describe(backtrace, symbols))
