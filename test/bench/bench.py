"""Counts the instructions of Cairn's paths and of whole workloads, beside KVM's."""

import argparse
import dataclasses
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boots
import crowd_group
import disk
import disk_tables
import drivers
import files_group
import interrupts
import linux_group
import load
import net
import net_tables
import net_trusted
import round_trips
import servers_group
import starts
import workload_chart
import workload_tables
import workloads
from cairn.build import Build
from cairn.errors import CairnError
from counts import ROUNDS
from systems import BenchError
from workload_tables import Result

DOCUMENT = Path(__file__).resolve().parents[2] / "docs/performance.md"


@dataclass(frozen=True)
class Suite:
    """Benchmarks of single paths. `measure` takes some of the `parts`."""

    parts: Sequence[str]
    measure: Callable[[Build, Sequence[str]], Any]
    sections: Callable[[Any], dict[str, str]]
    misses: Callable[[Any], Iterable[str]] = lambda _: ()


SUITES = {
    **{
        name: Suite(module.PARTS, module.measure, module.sections, module.misses)
        for name, module in {
            "exits": round_trips,
            "load": load,
            "boot": boots,
            "start": starts,
        }.items()
    },
    "disk": Suite(disk.SYSTEMS, disk.measure, disk_tables.sections, disk_tables.misses),
    "net": Suite(net.PARTS, net.measure, net_tables.sections, net_tables.misses),
    **{
        name: Suite(module.PARTS, module.measure, module.sections, module.misses)
        for name, module in {"trusted": net_trusted, "interrupts": interrupts}.items()
    },
    "drivers": Suite(drivers.PARTS, drivers.measure, drivers.sections),
}
SUITE_PARTS = (*SUITES, *(f"{name}-{part}" for name in SUITES for part in SUITES[name].parts))

GROUPS: list[workloads.Group[Any]] = [
    files_group.GROUP,
    servers_group.GROUP,
    *linux_group.GROUPS,
    crowd_group.GROUP,
]
WORKLOAD_PARTS = (
    "workloads",
    *(group.name for group in GROUPS),
    *(group.part(each) for group in GROUPS for each in group.workloads),
)


def update_document(sections: dict[str, str], document: Path = DOCUMENT) -> None:
    text = document.read_text()
    for name, content in sections.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise BenchError(f"{document} has lost its <!-- {name} --> section")
        text = f"{before}{start}{content}\n{end}{after}"
    document.write_text(text)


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


def run_suite(build: Build, name: str, only: str | None) -> Iterable[str]:
    """Gives the targets that are missed. Only a whole suite's figures go into the document."""
    suite = SUITES[name]
    parts = [part for part in suite.parts if only in (None, "paths", name, f"{name}-{part}")]
    if not parts:
        return ()
    figures = suite.measure(build, parts)
    sections, output = suite.sections(figures), build.folder / f"bench/{name}.json"
    output.write_text(json.dumps(dataclasses.asdict(figures), indent=2) + "\n")
    print(*filter(None, sections.values()), f"The figures are in {output}.\n", sep="\n\n")
    if parts == [*suite.parts]:
        update_document(sections)
    return suite.misses(figures)


def run(build: Build, options: argparse.Namespace) -> int:
    (build.folder / "bench").mkdir(exist_ok=True)
    only = options.only
    missed = [line for name in SUITES for line in run_suite(build, name, only)]
    if only in (None, *WORKLOAD_PARTS):
        chosen = [each for each in workloads.TITLES if options.system in (None, each)]
        missed += run_workloads(build, only, chosen, options.rounds)
    for line in missed:
        print(line, file=sys.stderr)
    return 1 if missed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parts = ("paths", *SUITE_PARTS, *WORKLOAD_PARTS)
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
    try:
        return run(Build(arguments.build.resolve()), arguments)
    except (BenchError, CairnError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
