"""Runs the ring-3 suite of test/hypercalls in root's place, and holds the reference to it."""

import functools
import re

import pytest

from cairn.emulator import QEMU_CPU, Machine
from cairn.image import Module
from harness import BUILD, CPUS, boot
from hypercalls import (
    OTHER_NUMBER,
    Run,
    documented_outcomes,
    enumerators,
    hypercall_names,
    reference_rows,
)

pytestmark = pytest.mark.xdist_group("hypercalls")

MACHINES = {
    "amd": Machine(cpu="amd", cpus=2),
    "intel": Machine(cpu="intel", cpus=2),
    "no virtualization": Machine(
        iommu="amd-vi",
        arguments=["-cpu", QEMU_CPU.replace("+svm", "-svm"), "-device", "pci-bridge,chassis_nr=1"],
    ),
}


@functools.cache
def run_on(machine: str) -> Run:
    with boot([Module(BUILD / "test/hypercall-suite")], MACHINES[machine]) as session:
        session.expect("\nend\n")
        return Run(session.output)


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
