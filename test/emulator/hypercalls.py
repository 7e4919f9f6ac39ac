"""The hypercalls as the headers, the reference and the suites in ring 3 give them."""

import re
from dataclasses import dataclass

from harness import SOURCE

OTHER_NUMBER = "any other number"


@dataclass(frozen=True)
class Run:
    """What test/hypercalls/runner.cpp printed."""

    output: str

    def tests(self, verdict: str) -> set[str]:
        return set(re.findall(rf"^{verdict} (.*)$", self.output, re.MULTILINE))

    def outcomes(self) -> set[tuple[str, str]]:
        names = [*hypercall_names(), OTHER_NUMBER]
        found = re.findall(r"^outcome (\d+) (\w+)$", self.output, re.MULTILINE)
        return {(names[int(number)], status) for number, status in found}


def enumerators(header: str, name: str) -> list[str]:
    text = (SOURCE / "include/cairn" / header).read_text()
    body = text.split(f"enum class {name} ")[1].split("};")[0]
    return re.findall(r"^    (\w+)[ ,]", body, re.MULTILINE)


def hypercall_names() -> list[str]:
    return enumerators("abi.hpp", "Hypercall")


def reference_rows() -> list[tuple[str, str, str]]:
    """The number, name and errors of each row of the reference's summary."""
    summary = (SOURCE / "docs/hypercalls.md").read_text().split("## Summary")[1].split("\n#")[0]
    rows = [line.replace("`", "").split("|")[1:-1] for line in summary.splitlines() if "|" in line]
    return [(row[0].strip(), row[1].strip(), row[-1]) for row in rows[2:]]


def documented_outcomes() -> set[tuple[str, str]]:
    return {(name, "success") for name in hypercall_names()} | {
        (name, error.strip()) for _, name, errors in reference_rows() for error in errors.split(",")
    }
