"""Usage: line_coverage.py PERCENT BUILD

Adds up gcov's counts for the product's lines, and fails if fewer than PERCENT of them have run.
BUILD/missed.txt lists the others.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

PRODUCT = ("drivers", "guest", "include", "kernel", "lib", "root", "services", "vmm")
WITH_PARTS = ("drivers", "guest", "services")

Lines = dict[int, bool]  # By number, whether the line has run.


def counts_in(notes: Path) -> Iterator[tuple[str, int, int]]:
    """The file, number and count of each line in one object. One that never ran counts zeros."""
    command = ["gcov", "--json-format", "--stdout", str(notes)]
    report = subprocess.run(command, capture_output=True, check=True).stdout
    for file in json.loads(report)["files"]:
        for line in file["lines"]:
            yield os.path.relpath(file["file"]), line["line_number"], line["count"]


def merge(counts: Iterable[tuple[str, int, int]]) -> dict[str, Lines]:
    """A header's line has run if it has in any object or any instance of its template."""
    files: dict[str, Lines] = defaultdict(dict)
    for path, number, count in counts:
        if path.split("/")[0] in PRODUCT:
            files[path][number] = files[path].get(number, False) or count > 0
    return files


def part_of(path: str) -> str:
    folders = path.split("/")
    return "/".join(folders[: 2 if folders[0] in WITH_PARTS else 1])


def report(files: dict[str, Lines], least_percent: float) -> bool:
    parts: dict[str, list[bool]] = defaultdict(list)
    for path, lines in sorted(files.items()):
        parts[part_of(path)] += lines.values()
    everything = [has_run for lines in parts.values() for has_run in lines]
    if not everything:
        return False
    for name, part in [*parts.items(), ("all", everything)]:
        print(f"{name:<20}{sum(part):>7} of{len(part):>7}{sum(part) / len(part):>8.1%}")
    return 100 * sum(everything) >= least_percent * len(everything)


def main(least_percent: str, build: str) -> None:
    files = merge(count for notes in Path(build).rglob("*.gcno") for count in counts_in(notes))
    missed = sorted(
        (path, number) for path, lines in files.items() for number in lines if not lines[number]
    )
    listing = Path(build, "missed.txt")
    listing.write_text("".join(f"{path}:{number}\n" for path, number in missed))
    if not report(files, float(least_percent)):
        sys.exit(f"the host tests run fewer than {least_percent}% of the lines; see {listing}")


if __name__ == "__main__":
    main(*sys.argv[1:])
