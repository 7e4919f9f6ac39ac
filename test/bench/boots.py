"""Counts the instructions of a boot, for more and more guests."""

import functools
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import probe
from cairn.build import Build
from cairn.emulator import Machine
from cairn.image import Module
from counts import ROUNDS, Log, Spread
from paths import Program
from systems import GUEST, basics, cairn_image
from tables import Rows, table

PARTS = ("4", "10", "20", "40")

# How much more a later guest may cost than the first ones that are added.
GROWTH_TARGET_PERCENT = 0.75


@dataclass
class Figures:
    boots: dict[int, Spread] = field(default_factory=dict)  # By the number of guests.

    def marginal(self) -> dict[int, int]:
        """What each guest has added since the boot before."""
        return {
            more: (self.boots[more].median - self.boots[fewer].median) // (more - fewer)
            for fewer, more in itertools.pairwise(self.boots)
        }


def image_of(build: Build, names: Sequence[str]) -> Path:
    """Each guest says that it is ready and sleeps, so all earlier ones are there at each start."""
    line = "memory=4M kernel=exits -- sleep"
    modules = [
        *basics(build),
        *(build.component("vmm", f"guest name={name} {line}") for name in names),
        Module(build.product(GUEST), "file name=exits"),
    ]
    return cairn_image(build, "boot", modules)


@functools.cache
def kernel_entry(kernel: Path) -> int:
    return Program(kernel).address_of("start_kernel")


def count_boot(
    build: Build, image: Path, last_words: Mapping[str, str], memory: int = Machine.memory
) -> tuple[int, Log]:
    """The instructions and exits until each of these guests has said that, and all is at rest."""
    with probe.boot(image, Machine(memory=memory, arguments=["-S"])) as system:
        with system.debugger() as stub:
            stub.ask(f"Z1,{kernel_entry(build.product('cairn/kernel')):x},1")
            stub.ask("c")
            start = system.instructions()
            system.log_exits()
            system.new_log()
        for name, words in last_words.items():
            system.expect(name, words)
        return system.instructions_at_rest() - start, system.new_log()


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for guests in map(int, chosen):
        print(f"Boot: {guests} guests", file=sys.stderr)
        names = [f"guest{number:02}" for number in range(guests)]
        image, ready = image_of(build, names), dict.fromkeys(names, "ready")
        figures.boots[guests] = Spread.of(
            [count_boot(build, image, ready)[0] for _ in range(ROUNDS)]
        )
    return figures


def sections(figures: Figures) -> dict[str, str]:
    marginal = figures.marginal()
    rows: Rows = [
        [str(guests), str(boot), marginal.get(guests)] for guests, boot in figures.boots.items()
    ]
    return {"boot": table(["Guests", "Instructions", "For each guest added"], rows) if rows else ""}


def misses(figures: Figures) -> Iterator[str]:
    marginal = figures.marginal()
    for guests, cost in marginal.items():
        target = int(marginal[min(marginal)] * (1 + GROWTH_TARGET_PERCENT / 100))
        if cost > target:
            yield f"Boot: each guest up to {guests}: {cost} is over the target of {target}"
