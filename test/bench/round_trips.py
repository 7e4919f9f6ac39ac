"""Counts the instructions of an exit's round trip, beside KVM's, and of a portal call."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import paths
import systems
import tracing
from cairn.build import Build
from cairn.image import Module
from counts import ROUNDS, Spread
from systems import EMULATORS, GUEST, LINUX_COMMAND_LINE, BenchError, output_until
from tables import Rows, table

PARTS = (*EMULATORS, *(f"kvm-{cpu}" for cpu in EMULATORS))

# Each title and target, in the order in which exits.cpp runs them.
EXITS = {
    "uart_read": ("Port read, UART", 400),
    "uart_write": ("Port write, UART", 400),
    "pic_read": ("Port read, PIC", 400),
    "cpuid_leaf": ("CPUID, leaf 1", 500),
    "mmio_read": ("MMIO read, I/O APIC", 900),
}
PORTAL, MEMORY = "portal_call", "memory"
ROWS = {**EXITS, PORTAL: ("Portal call and reply", 140), MEMORY: ("VMM's memory, KiB", 2048)}

PORTAL_PROGRAM = "test/portal-bench"
GUEST_ALIAS = 256 << 30  # As in exits.cpp.

Run = dict[str, int]


@dataclass
class Columns:
    cairn: dict[str, Spread] = field(default_factory=dict)
    kvm_kernel: dict[str, Spread] = field(default_factory=dict)
    kvm_user: dict[str, Spread] = field(default_factory=dict)
    dear: dict[str, dict[str, int]] = field(default_factory=dict)


@dataclass
class Figures:
    versions: str
    by_cpu: dict[str, Columns] = field(default_factory=dict)


def costs_in(text: str, label: str = "") -> Run:
    found = dict(re.findall(rf"{label} ?cost (\w+) (0x\w+)\n", text))
    if [*found] != [*EXITS]:
        raise BenchError(f"figures are missing from:\n{text[-3000:]}")
    return {name: int(value, 16) for name, value in found.items()}


def spreads(runs: Sequence[Run]) -> dict[str, Spread]:
    return {name: Spread.of([run[name] for run in runs]) for name in runs[0]}


def run_cairn(cpu: str, exits: Path, portal: Path) -> Run:
    text = output_until(exits, cpu, r"exit status \d")
    memory = re.search(r"guest exits: overhead (\d+) KiB", text)
    if not memory:
        raise BenchError(f"root did not report the VMM's memory:\n{text[-3000:]}")
    pattern = rf"{PORTAL} (\d+)\n"
    call = re.findall(pattern, output_until(portal, cpu, pattern))[0]
    return costs_in(systems.said_by("exits", text)) | {PORTAL: int(call), MEMORY: int(memory[1])}


def trace_paths(build: Build, cpu: str, exits: Path, portal: Path) -> dict[str, dict[str, int]]:
    """Writes a profile of each path, and gives its dear instructions."""
    kernel = paths.Program(build.product("cairn/kernel"))
    vmm = paths.Program(build.product("cairn/vmm"))
    guest = paths.Program(build.product(GUEST), GUEST_ALIAS)
    caller = paths.Program(build.product(PORTAL_PROGRAM))
    dear = {}
    for image, programs, loops in (
        (exits, [kernel, vmm, guest], {name: guest.address_of(f"{name}_round") for name in EXITS}),
        (portal, [kernel, caller], {PORTAL: caller.address_of("increment")}),
    ):
        for name, trace in zip(loops, tracing.trace(image, cpu, [*loops.values()]), strict=True):
            path = paths.identify(trace, programs)
            (build.folder / f"bench/{cpu}-{name}.txt").write_text(paths.profile(path, programs))
            dear[name] = paths.count_dear(Counter(path))
    return dear


def measure_cairn(build: Build, cpu: str, columns: Columns) -> None:
    modules = [
        *systems.basics(build),
        build.component("vmm", "guest name=exits memory=256M kernel=exits"),
        Module(build.product(GUEST), "file name=exits"),
    ]
    exits = systems.cairn_image(build, "exits", modules)
    portal = systems.cairn_image(build, "portal", [Module(build.product(PORTAL_PROGRAM))])
    columns.cairn = spreads([run_cairn(cpu, exits, portal) for _ in range(ROUNDS)])
    columns.dear = trace_paths(build, cpu, exits, portal)


def kvm_image(build: Build, cpu: str) -> Path:
    modules = ["irqbypass.ko", "kvm.ko", f"kvm-{cpu}.ko"]
    files = {name: next(systems.linux_modules(build).rglob(name)) for name in modules}
    files |= {"init": build.product("bench/kvm-host"), "guest": build.product(GUEST)}
    command_line = f"{LINUX_COMMAND_LINE} -- {ROUNDS} {' '.join(modules)}"
    kernel = build.product("guest/vmlinuz")
    return systems.linux_image(build, f"kvm-{cpu}", kernel, systems.archive(files), command_line)


def measure_kvm(build: Build, cpu: str, columns: Columns) -> None:
    """What KVM handles in its kernel, and what it hands to user space."""
    *runs, _ = output_until(kvm_image(build, cpu), cpu, r"finished\n").split("end of the run\n")
    kernel, user = (spreads([costs_in(run, label) for run in runs]) for label in ("kernel", "user"))
    columns.kvm_kernel = {name: cost for name, cost in kernel.items() if "uart" not in name}
    columns.kvm_user = {name: cost for name, cost in user.items() if name != "cpuid_leaf"}


def versions(build: Build) -> str:
    def first_match(pattern: str, *command: str | Path) -> str:
        ran = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
        found = re.search(pattern, (ran.stdout + ran.stderr).decode(errors="replace"))
        return found[1] if found else "(unknown version)"

    qemu = first_match(r"version ([\d.]+)", "qemu-system-x86_64", "--version")
    bochs = first_match(r"Emulator ([\d.]+)", "bochs", "--help")
    flags = (build.folder / "obj/kernel/flags").read_text()
    compiler = first_match(r"(.*)", flags.split()[0], "--version")
    linux = systems.linux_modules(build).name
    return f"QEMU {qemu}, Bochs {bochs} and Linux {linux} gave these.\nCompiler: {compiler}."


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures(versions(build))
    for part in chosen:
        print(f"Round trips: {part}", file=sys.stderr)
        cpu = part.removeprefix("kvm-")
        columns = figures.by_cpu.setdefault(cpu, Columns())
        (measure_cairn if part == cpu else measure_kvm)(build, cpu, columns)
    return figures


def costs_table(cpu: str, columns: Columns) -> str:
    costs = (columns.cairn, columns.kvm_kernel, columns.kvm_user)
    rows: Rows = [
        [title, target, *(str(each.get(name, "")) for each in costs)]
        for name, (title, target) in ROWS.items()
    ]
    return table([EMULATORS[cpu], "Target", "Cairn", "KVM, in kernel", "KVM, user space"], rows)


def dear_table(cpu: str, columns: Columns) -> str:
    rows: Rows = [[kind, *(each[kind] for each in columns.dear.values())] for kind in paths.DEAR]
    return table([EMULATORS[cpu], *(ROWS[name][0] for name in columns.dear)], rows)


def sections(figures: Figures) -> dict[str, str]:
    measured = figures.by_cpu.items()
    return {
        "costs": "\n\n".join(costs_table(cpu, each) for cpu, each in measured),
        "dear": "\n\n".join(dear_table(cpu, each) for cpu, each in measured if each.dear),
        "versions": figures.versions,
    }


def misses(figures: Figures) -> Iterator[str]:
    for cpu, columns in figures.by_cpu.items():
        for name, cost in columns.cairn.items():
            title, target = ROWS[name]
            if cost.median > target:
                yield f"{EMULATORS[cpu]}: {title}: {cost.median} is over the target of {target}"
