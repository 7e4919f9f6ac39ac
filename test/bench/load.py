"""Measures Cairn among many guests, and during a long revocation."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cairn.build import Build
from cairn.emulator import BOCHS_MOST_MEMORY
from cairn.image import Module
from counts import ROUNDS, Spread
from round_trips import EXITS, Run, costs_in, spreads
from systems import EMULATORS, GUEST, basics, cairn_image, output_until, said_by
from tables import Rows, table

PARTS = tuple(EMULATORS)
CROWD = 32
SWITCH = "thread_switch"
TITLES = {name: title for name, (title, _) in EXITS.items()} | {SWITCH: "Switch between threads"}
LATENCY_TARGET = 20_000

# The kernel's pool grows with RAM, and 8 GiB give it room for a node for each page of 1 GiB.
LATENCY_MEMORY = {"amd": 8 << 30, "intel": BOCHS_MOST_MEMORY}


@dataclass
class Figures:
    """By CPU."""

    switch: dict[str, Spread] = field(default_factory=dict)
    added_by_crowd: dict[str, dict[str, Spread]] = field(default_factory=dict)
    revocation: dict[str, dict[str, Spread]] = field(default_factory=dict)


def run_among(build: Build, cpu: str, guests: int, subject: Module) -> str:
    """Lets the guest named "subject" measure once all the others are in place."""
    others = [f"other{number}" for number in range(guests - 1)]
    modules = [
        *basics(build, "console attach=subject"),
        subject,
        *(
            build.component("vmm", f"guest name={name} memory=4M kernel=exits -- {role}")
            for name, role in zip(others, ("spin", "sleep") * guests, strict=False)
        ),
        Module(build.product(GUEST), "file name=exits"),
    ]
    output = output_until(
        cairn_image(build, "crowd", modules),
        cpu,
        "guest subject: powered off",
        key_when=lambda text: (
            said_by("subject", text).count("ready") == 1
            and said_by("other", text).count("\n") == len(others)
        ),
    )
    return said_by("subject", output)


def count_among(build: Build, cpu: str, guests: int) -> Run:
    line = "guest name=subject memory=4M kernel=exits"
    exits = run_among(build, cpu, guests, build.component("vmm", f"{line} -- measure"))
    threads = Module(build.product("bench/decisions"), f"{line} cpus=2 priority=17")
    switch = re.findall(rf"{SWITCH} (\d+)", run_among(build, cpu, guests, threads))[0]
    return costs_in(exits) | {SWITCH: int(switch)}


def watch_revocation(build: Build, cpu: str) -> Run:
    image = cairn_image(build, "wake", [Module(build.product("test/wake-bench"))])
    pattern = r"wake_latency (\d+) in (\d+) wake-ups, with (\d+) ranges"
    found = re.findall(pattern, output_until(image, cpu, pattern, LATENCY_MEMORY[cpu]))[0]
    return dict(zip(("latest", "wake-ups", "ranges"), map(int, found), strict=True))


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for cpu in chosen:
        print(f"Under load: {cpu}", file=sys.stderr)
        runs = [[count_among(build, cpu, guests) for guests in (1, CROWD)] for _ in range(ROUNDS)]
        figures.switch[cpu] = Spread.of([alone[SWITCH] for alone, _ in runs])
        figures.added_by_crowd[cpu] = spreads(
            [{name: among[name] - alone[name] for name in TITLES} for alone, among in runs]
        )
        figures.revocation[cpu] = spreads([watch_revocation(build, cpu) for _ in range(ROUNDS)])
    return figures


def sections(figures: Figures) -> dict[str, str]:
    crowd: Rows = [[f"{TITLES[SWITCH]}, alone", *map(str, figures.switch.values())]]
    crowd += [
        [f"{title}, added among {CROWD}", *(str(c[name]) for c in figures.added_by_crowd.values())]
        for name, title in TITLES.items()
    ]
    latency: Rows = [
        [EMULATORS[cpu], c["ranges"].median, c["wake-ups"].median, LATENCY_TARGET, str(c["latest"])]
        for cpu, c in figures.revocation.items()
    ]
    return {
        "crowd": table(["Instructions", *(EMULATORS[cpu] for cpu in figures.switch)], crowd),
        "latency": table(["Emulator", "Ranges", "Wake-ups", "Target", "Latest"], latency),
    }


def misses(figures: Figures) -> Iterator[str]:
    for cpu, added in figures.added_by_crowd.items():
        for name, cost in added.items():
            if cost.median > 0:
                yield f"{EMULATORS[cpu]}: {TITLES[name]} costs more among {CROWD} guests"
        if (latest := figures.revocation[cpu]["latest"].most) > LATENCY_TARGET:
            yield f"{EMULATORS[cpu]}: Wake-up: {latest} is over the target of {LATENCY_TARGET}"
