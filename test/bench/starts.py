"""Counts the instructions from a `start` command to the guest's first."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import probe
import systems
from cairn.build import Build
from cairn.emulator import Machine
from cairn.sizes import MEBIBYTE
from counts import ROUNDS, Round, Spread
from paths import Program
from probe import Probe
from systems import Linux
from tables import Rows, table

PARTS = ("linux",)
TARGET = 5_000_000
REST = "All else"


@dataclass
class Figures:
    parts: dict[str, Spread] = field(default_factory=dict)


def count_start(system: Probe, entry: int) -> Round:
    system.manage("kill linux")
    system.await_answer()
    system.expect("root", "linux: killed")
    before = system.instructions_at_rest()
    with system.debugger() as stub:
        stub.ask(f"Z1,{entry:x},1")
        system.new_log()
        system.manage("start linux")
        stub.ask("c")
        taken = Round.of(1, system.instructions() - before, system.new_log())
    system.await_answer()
    return taken


def split(start: Round) -> dict[str, int]:
    zeroing, copying = map(start.profile.steps_of, ("stos", "movs"))
    return {"Zeroing": zeroing, "Copying": copying, REST: start.instructions - zeroing - copying}


def measure(build: Build, _: Sequence[str]) -> Figures:
    print("Starts of a guest", file=sys.stderr)
    code = Program(build.product("cairn/kernel")).code
    [entry] = (address for address, each in code.items() if each.text.startswith("vmrun"))
    linux = Linux(build.product("guest/vmlinuz"), build.product("guest/initrd.img"))
    image = systems.linux_guest_image(build, "start", [], "", linux, memory=128 * MEBIBYTE)
    with probe.boot(image, Machine()) as system:
        system.expect("root", "linux: started")
        starts = [count_start(system, entry) for _ in range(ROUNDS)]
        starts[-1].profile.write(build, "start")
        parts = [*map(split, starts)]
    return Figures({name: Spread.of([each[name] for each in parts]) for name in parts[0]})


def sections(figures: Figures) -> dict[str, str]:
    rows: Rows = [
        [name, TARGET if name == REST else None, str(cost)] for name, cost in figures.parts.items()
    ]
    return {"start": table(["Part", "Target", "Instructions"], rows)}


def misses(figures: Figures) -> Iterator[str]:
    if (cost := figures.parts[REST].median) > TARGET:
        yield f"Start: {cost} is over the target of {TARGET}"
