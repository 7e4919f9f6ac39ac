"""Runs the ring-3 suite of test/hypercalls in root's place, and holds the reference to it."""

import functools
import re
from dataclasses import dataclass

import pytest

from cairn.emulator import QEMU_CPU, Machine
from cairn.image import Module
from harness import BUILD, CPUS, SOURCE, boot

pytestmark = pytest.mark.xdist_group("hypercalls")

MACHINES = {
    "amd": Machine(cpu="amd", cpus=2),
    "intel": Machine(cpu="intel", cpus=2),
    "no virtualization": Machine(
        iommu="amd-vi",
        arguments=["-cpu", QEMU_CPU.replace("+svm", "-svm"), "-device", "pci-bridge,chassis_nr=1"],
    ),
}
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


@functools.cache
def run_on(machine: str) -> Run:
    with boot([Module(BUILD / "test/hypercall-suite")], MACHINES[machine]) as session:
        session.expect("\nend\n")
        return Run(session.output)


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


@pytest.mark.parametrize("machine", MACHINES)
def test_the_suite_passes(machine: str) -> None:
    run = run_on(machine)
    assert not re.findall(r"^(?:#|FAIL) .*", run.output, re.MULTILINE)
    assert run.tests("pass")


def test_every_test_runs_on_some_machine() -> None:
    runs = [run_on(machine) for machine in MACHINES]
    assert not set.intersection(*(run.tests("unfit") for run in runs))


@pytest.mark.parametrize("cpu", CPUS)
def test_each_vendor_gives_exactly_the_documented_outcomes(cpu: str) -> None:
    """But for those that depend on the machine. test_iommu.py and test_machine.py have two."""
    elsewhere = {
        (name, status)
        for machine in MACHINES
        for name, status in run_on(machine).outcomes()
        if name in ("assign_device", "query_device") or status == "unsupported"
    }
    others = {("read_fault", "success"), ("reset_machine", "success")}
    assert run_on(cpu).outcomes() | elsewhere | others == documented_outcomes()


def test_the_reference_covers_the_headers() -> None:
    numbered = [(str(number), name) for number, name in enumerate(hypercall_names())]
    assert [row[:2] for row in reference_rows()] == [*numbered, ("", OTHER_NUMBER)]
    errors = {status for _, status in documented_outcomes()} - {"success"}
    assert errors == set(enumerators("result.hpp", "Error"))


@pytest.mark.counts_instructions
@pytest.mark.parametrize("cpu", CPUS)
def test_a_portal_call_and_reply_take_at_most_140_instructions(cpu: str) -> None:
    with boot([Module(BUILD / "test/portal-bench")], Machine(cpu=cpu, icount=True)) as session:
        assert 0 < int(session.expect(re.compile(r"portal_call (\d+)\n"))[1]) <= 140
