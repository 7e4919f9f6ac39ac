"""Measures Cairn among many guests, and during a long revocation."""

import re
from dataclasses import dataclass

from cairn.build import Build
from cairn.emulator import BOCHS_MOST_MEMORY
from cairn.image import Module
from cairn.wire import Decoder, Text
from systems import GUEST, Costs, cairn_image, costs_in, output_until

CROWD = 32
SWITCH = "thread_switch"

# The kernel's pool grows with RAM, and 8 GiB give it room for a node for each page of 1 GiB.
LATENCY_MEMORY = {"amd": 8 << 30, "intel": BOCHS_MOST_MEMORY}


@dataclass(frozen=True)
class Latency:
    worst: int
    wakeups: int
    ranges: int


def said_by(prefix: str, output: str) -> str:
    """The text of all channels whose names start so."""
    pieces = Decoder().feed(output.encode())
    ours = (each for each in pieces if isinstance(each, Text) and each.channel.startswith(prefix))
    return "".join(piece.data.decode(errors="replace") for piece in ours)


def run_among(build: Build, cpu: str, guests: int, subject: Module) -> str:
    """Lets the guest named "subject" measure once all the others are in place."""
    others = [f"other{number}" for number in range(guests - 1)]
    modules = [
        build.component("root"),
        build.component("serial", "serial"),
        build.component("console", "console attach=subject"),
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


def measure_among(build: Build, cpu: str, guests: int) -> Costs:
    line = "guest name=subject memory=4M kernel=exits"
    exits = run_among(build, cpu, guests, build.component("vmm", f"{line} -- measure"))
    threads = Module(build.product("bench/decisions"), f"{line} cpus=2 priority=17")
    switch = re.findall(rf"{SWITCH} (\d+)", run_among(build, cpu, guests, threads))[0]
    return {**costs_in(exits, ""), SWITCH: int(switch)}


def measure_latency(build: Build, cpu: str) -> Latency:
    image = cairn_image(build, "wake", [Module(build.product("test/wake-bench"))])
    pattern = r"wake_latency (\d+) in (\d+) wake-ups, with (\d+) ranges"
    output = output_until(image, cpu, pattern, LATENCY_MEMORY[cpu])
    return Latency(*map(int, re.findall(pattern, output)[0]))
