"""Says where Cairn's instructions go in an operation, from QEMU's log of each one."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cairn.build import Build
from paths import Instruction, Program

BYSTANDERS = ("console", "serial", "root")
EVENT = re.compile(r"^(?:Trace .*?\[\w+/(\w+)/|(vmrun!|vmexit\(|Stopped execution))", re.MULTILINE)
GUEST = Instruction(0, "guest", "", "")
UNKNOWN = Instruction(0, "unknown", "", "")
KERNEL_HALF = 1 << 63
COPY_WIDTHS = {"movsb": 1, "movsw": 2, "movsl": 4, "movsq": 8}


@dataclass(frozen=True)
class Trace:
    executed: Counter[Instruction]
    copy_steps: int
    copied_bytes: int


def programs(build: Build, on_the_path: Sequence[str]) -> list[Program]:
    return [Program(build.product(f"cairn/{name}")) for name in (*on_the_path, *BYSTANDERS)]


def addresses_in(log: str) -> list[int]:
    """The guest's are negative."""
    addresses = []
    in_guest = False
    for address, event in EVENT.findall(log):
        if address:
            addresses.append(~int(address, 16) if in_guest else int(address, 16))
        elif event.startswith("vm"):
            in_guest = event == "vmrun!"
        elif addresses:
            addresses.pop()  # It was logged, but an interrupt came first.
    return addresses


def string_steps(log: str) -> int:
    """How often string instructions repeat, in any program: no others follow themselves."""
    return sum(last == now for last, now in itertools.pairwise(addresses_in(log)))


def instructions_in(log: str, programs: Sequence[Program]) -> Iterator[Instruction]:
    """Components share addresses, but only one has an instruction at each of a whole stretch."""
    for _, group in itertools.groupby(addresses_in(log), lambda at: (at > 0, at >= KERNEL_HALF)):
        stretch = list(group)
        distinct = set(stretch)
        code = next((each.code for each in programs if each.code.keys() >= distinct), {})
        yield from (code.get(address, GUEST if address < 0 else UNKNOWN) for address in stretch)


def read(log: str, programs: Sequence[Program], copiers: Sequence[str]) -> Trace:
    executed: Counter[Instruction] = Counter()
    steps = copied = 0
    for instruction, group in itertools.groupby(instructions_in(log, programs)):
        count = len(list(group))
        executed[instruction] += count
        copy = re.match(r"rep (movs.)", instruction.text)
        if copy and instruction.program in copiers:
            # QEMU passes once more, to find that the count is 0.
            steps += count - 1
            copied += (count - 1) * COPY_WIDTHS[copy[1]]
    return Trace(executed, steps, copied)


def by_program(executed: Counter[Instruction]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for each, count in executed.items():
        totals[each.program] += count
    return totals


def write(
    build: Build,
    title: str,
    executed: Counter[Instruction],
    operations: float,
    programs: Sequence[Program],
) -> None:
    """Counts for one operation: by program, by function, and by the line that was inlined there."""
    origins = {
        program.path.name: program.origins(
            [each.address for each in executed if each.program == program.path.name]
        )
        for program in programs
    }
    totals: list[Counter[str]] = [by_program(executed), Counter(), Counter()]
    for each, count in executed.items():
        if each.program in origins:
            totals[1][f"{each.program}: {each.function}"] += count
            totals[2][f"{each.program}: {origins[each.program][each.address]}"] += count
    text = "\n".join(
        "".join(
            f"{count / operations:9.1f} {name}\n"
            for name, count in total.most_common()
            if count >= operations / 2
        )
        for total in totals
    )
    name = "-".join(title.lower().replace(",", "").split())
    (build.folder / f"bench/{name}.txt").write_text(text)
