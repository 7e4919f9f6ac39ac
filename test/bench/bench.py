"""Counts the instructions of Cairn's paths and of whole workloads, beside KVM's."""

import argparse
import dataclasses
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boots
import disk
import disk_tables
import drivers
import interrupts
import load
import net
import net_tables
import net_trusted
import paths
import servers
import systems
import tracing
import workload_chart
import workload_tables
import workloads
from cairn.build import Build
from cairn.errors import CairnError
from counts import ROUNDS
from systems import EXITS, PORTAL, BenchError, Costs
from tables import table
from workload_tables import Result

DOCUMENT = Path(__file__).resolve().parents[2] / "docs/performance.md"
EMULATORS = {"amd": "QEMU, AMD-V", "intel": "Bochs, VT-x"}
ROWS = {
    "uart_read": ("Port read, UART", 400),
    "uart_write": ("Port write, UART", 400),
    "pic_read": ("Port read, PIC", 400),
    "cpuid_leaf": ("CPUID, leaf 1", 500),
    "mmio_read": ("MMIO read, I/O APIC", 900),
    PORTAL: ("Portal call and reply", 140),
}
OVERHEAD_TARGET_KIB = 2048
LATENCY_TARGET = 20_000
CROWD_ROWS = {**{name: ROWS[name][0] for name in EXITS}, load.SWITCH: "Switch between threads"}
GUEST_ALIAS = 256 << 30  # As in exits.cpp.


@dataclass(frozen=True)
class Suite:
    """Benchmarks that only QEMU can run. `measure` takes some of the `parts`."""

    parts: Sequence[str]
    measure: Callable[[Build, Sequence[str]], Any]
    sections: Callable[[Any], dict[str, str]]
    misses: Callable[[Any], Iterable[str]] = lambda _: ()


SUITES = {
    "boot": Suite(boots.PARTS, boots.measure, boots.sections, boots.misses),
    "disk": Suite(disk.SYSTEMS, disk.measure, disk_tables.sections, disk_tables.misses),
    "net": Suite(net.PARTS, net.measure, net_tables.sections, net_tables.misses),
    **{
        name: Suite(module.PARTS, module.measure, module.sections, module.misses)
        for name, module in {"trusted": net_trusted, "interrupts": interrupts}.items()
    },
    "drivers": Suite(drivers.PARTS, drivers.measure, drivers.sections),
}
SUITE_PARTS = (*SUITES, *(f"{name}-{part}" for name in SUITES for part in SUITES[name].parts))

GROUPS: list[workloads.Group[Any]] = [servers.GROUP]
WORKLOAD_PARTS = (
    "workloads",
    *(group.name for group in GROUPS),
    *(group.part(each) for group in GROUPS for each in group.workloads),
)


@dataclass
class Figures:
    """All that is measured on one emulator."""

    cairn: Costs = field(default_factory=dict)
    kvm_kernel: Costs = field(default_factory=dict)
    kvm_user: Costs = field(default_factory=dict)
    overhead_kib: int | None = None
    dear: dict[str, dict[str, int]] = field(default_factory=dict)
    alone: Costs = field(default_factory=dict)
    in_crowd: Costs = field(default_factory=dict)
    latency: load.Latency | None = None


def trace_paths(build: Build, cpu: str, exits: Path, portal: Path) -> dict[str, dict[str, int]]:
    """Writes a profile of each path, and gives its dear instructions."""
    kernel = paths.Program(build.product("cairn/kernel"))
    vmm = paths.Program(build.product("cairn/vmm"))
    guest = paths.Program(build.product(systems.GUEST), GUEST_ALIAS)
    caller = paths.Program(build.product(systems.PORTAL_PROGRAM))
    dear = {}
    for image, programs, loops in (
        (exits, [kernel, vmm, guest], {name: guest.address_of(f"{name}_round") for name in EXITS}),
        (portal, [kernel, caller], {PORTAL: caller.address_of("increment")}),
    ):
        for name, trace in zip(loops, tracing.trace(image, cpu, [*loops.values()]), strict=True):
            path = paths.identify(trace, programs)
            (build.folder / f"bench/{cpu}-{name}.txt").write_text(paths.profile(path, programs))
            dear[name] = paths.count_dear(path)
    return dear


def measure(build: Build, cpus: Sequence[str], only: str | None) -> dict[str, Figures]:
    results = {cpu: Figures() for cpu in cpus}
    if only in (None, "cairn"):
        exits, portal = systems.exits_image(build), systems.portal_image(build)
        for cpu, figures in results.items():
            print(f"Cairn on {EMULATORS[cpu]}", file=sys.stderr)
            figures.cairn, figures.overhead_kib = systems.measure_exits(exits, cpu)
            figures.cairn[PORTAL] = systems.measure_portal(portal, cpu)
            figures.dear = trace_paths(build, cpu, exits, portal)
    if only in (None, "load"):
        for cpu, figures in results.items():
            print(f"Cairn under load on {EMULATORS[cpu]}", file=sys.stderr)
            figures.alone = load.measure_among(build, cpu, guests=1)
            figures.in_crowd = load.measure_among(build, cpu, guests=load.CROWD)
            figures.latency = load.measure_latency(build, cpu)
    if only in (None, "kvm"):
        for cpu, figures in results.items():
            print(f"KVM on {EMULATORS[cpu]}", file=sys.stderr)
            figures.kvm_kernel, figures.kvm_user = systems.measure_kvm(build, cpu)
    return results


def costs_table(cpu: str, figures: Figures) -> str:
    columns = (figures.cairn, figures.kvm_kernel, figures.kvm_user)
    rows: list[list[str | int | None]] = [
        [title, target, *(costs.get(name) for costs in columns)]
        for name, (title, target) in ROWS.items()
    ]
    rows.append(["VMM's memory, KiB", OVERHEAD_TARGET_KIB, figures.overhead_kib, None, None])
    return table([EMULATORS[cpu], "Target", "Cairn", "KVM, in kernel", "KVM, user space"], rows)


def dear_table(cpu: str, figures: Figures) -> str:
    titles = [ROWS[name][0] for name in figures.dear]
    rows: list[list[str | int | None]] = [
        [kind, *(counts[kind] for counts in figures.dear.values())] for kind in paths.DEAR
    ]
    return table([EMULATORS[cpu], *titles], rows)


def crowd_table(cpu: str, figures: Figures) -> str:
    rows: list[list[str | int | None]] = [
        [title, figures.alone[name], figures.in_crowd[name]] for name, title in CROWD_ROWS.items()
    ]
    return table([EMULATORS[cpu], "1 guest", f"{load.CROWD} guests"], rows)


def latency_table(results: dict[str, Figures]) -> str:
    rows: list[list[str | int | None]] = [
        [EMULATORS[cpu], latency.ranges, latency.wakeups, LATENCY_TARGET, latency.worst]
        for cpu, figures in results.items()
        if (latency := figures.latency)
    ]
    return table(["Emulator", "Ranges", "Wake-ups", "Target", "Latest"], rows) if rows else ""


def misses(cpu: str, figures: Figures) -> list[str]:
    found = [(*ROWS[name], cost) for name, cost in figures.cairn.items()]
    found.append(("VMM's memory", OVERHEAD_TARGET_KIB, figures.overhead_kib or 0))
    found += [
        (f"{CROWD_ROWS[name]} with {load.CROWD} guests", figures.alone[name], cost)
        for name, cost in figures.in_crowd.items()
    ]
    if figures.latency:
        found.append(("Wake-up", LATENCY_TARGET, figures.latency.worst))
    return [
        f"{EMULATORS[cpu]}: {title}: {cost} is over the target of {target}"
        for title, target, cost in found
        if cost > target
    ]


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


def update_document(sections: dict[str, str], document: Path = DOCUMENT) -> None:
    text = document.read_text()
    for name, content in sections.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise BenchError(f"{document} has lost its <!-- {name} --> section")
        text = f"{before}{start}{content}\n{end}{after}"
    document.write_text(text)


def chosen_parts(suite: str, only: str | None) -> list[str]:
    return [part for part in SUITES[suite].parts if only in (None, suite, f"{suite}-{part}")]


def workload_results(only: str | None, fresh: dict[str, workloads.Record]) -> list[Result]:
    """What was not measured just now comes from the records."""

    def result(group: workloads.Group[Any], workload: workloads.Workload) -> Result:
        part = group.part(workload)
        tenth = (result(group, w) for w in group.workloads if w.name == workload.tenfold_of)
        return Result(workload, workloads.load(part) | fresh.get(part, {}), next(tenth, None))

    return [result(group, each) for group in GROUPS for each in group.chosen(only)]


def run_workloads(build: Build, only: str | None, chosen: Sequence[str], rounds: int) -> list[str]:
    """Gives the targets that are missed."""
    fresh: dict[str, workloads.Record] = {}
    for group, system in itertools.product(GROUPS, chosen):
        taken = workloads.measure(build, group, group.chosen(only), system, rounds)
        for part in taken:
            fresh.setdefault(part, {})[system] = taken[part]
            if rounds == ROUNDS:
                workloads.save(part, workloads.load(part) | fresh[part])
    results = workload_results(only, fresh)
    print(*filter(None, workload_tables.sections(results).values()), sep="\n\n")
    if rounds == ROUNDS:
        recorded = workload_results(None, {})
        update_document(workload_tables.sections(recorded), workloads.RECORDS.with_suffix(".md"))
        (workloads.RECORDS / "chart.svg").write_text(workload_chart.chart(recorded))
    return [*workload_tables.misses(results)]


def run_paths(build: Build, cpu: str | None, only: str | None) -> list[str]:
    """Gives the targets that are missed."""
    output = build.folder / "bench"
    cpus = [cpu] if cpu else [*EMULATORS]
    results = measure(build, [] if only in SUITE_PARTS else cpus, only)
    found = {
        name: suite.measure(build, chosen_parts(name, only) if "amd" in cpus else ())
        for name, suite in SUITES.items()
    }
    devices = {name: suite.sections(found[name]) for name, suite in SUITES.items()}
    sections = {
        "costs": "\n\n".join(costs_table(*result) for result in results.items() if only != "load"),
        "crowd": "\n\n".join(crowd_table(*result) for result in results.items() if result[1].alone),
        "latency": latency_table(results),
        "dear": "\n\n".join(dear_table(*result) for result in results.items() if result[1].dear),
        **{name: text for part in devices.values() for name, text in part.items()},
    }
    print(*filter(None, sections.values()), sep="\n\n")
    plain = {name: dataclasses.asdict(figures) for name, figures in (results | found).items()}
    (output / "results.json").write_text(json.dumps(plain, indent=2) + "\n")
    print(f"\nThe figures are in {output}/results.json, and the profiles beside it.")
    if not cpu and not only:
        update_document({**sections, "versions": versions(build)})
    elif only in devices:
        update_document(devices[only])

    missed = [line for result in results.items() for line in misses(*result)]
    return missed + [line for name, suite in SUITES.items() for line in suite.misses(found[name])]


def run(build: Build, options: argparse.Namespace) -> int:
    (build.folder / "bench").mkdir(exist_ok=True)
    only, missed = options.only, []
    if only not in WORKLOAD_PARTS:
        missed += run_paths(build, options.cpu, None if only == "paths" else only)
    if only in (None, *WORKLOAD_PARTS) and options.cpu != "intel":
        chosen = [each for each in workloads.TITLES if options.system in (None, each)]
        missed += run_workloads(build, only, chosen, options.rounds)
    for line in missed:
        print(line, file=sys.stderr)
    return 1 if missed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--cpu", choices=EMULATORS, help="use only this emulator")
    parts = ("cairn", "load", "kvm", "paths", *SUITE_PARTS, *WORKLOAD_PARTS)
    parser.add_argument("--only", choices=parts, help="measure only this part")
    parser.add_argument(
        "--system",
        choices=(*workloads.TITLES, "none"),
        help="run workloads only there, and take the other systems' figures from the records",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, ROUNDS + 1),
        default=ROUNDS,
        help=f"for each workload; with fewer than {ROUNDS}, nothing is recorded",
    )
    arguments = parser.parse_args()
    if arguments.cpu == "intel" and arguments.only in (*SUITE_PARTS, *WORKLOAD_PARTS):
        parser.error(f"only QEMU can measure {arguments.only}; leave out --cpu")
    try:
        return run(Build(arguments.build.resolve()), arguments)
    except (BenchError, CairnError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
