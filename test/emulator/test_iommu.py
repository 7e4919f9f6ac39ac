"""Runs test/iommu, a driver that misuses QEMU's `edu` device, behind each kind of IOMMU."""

import functools
import re

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from harness import BUILD, boot
from hypercalls import Run

pytestmark = pytest.mark.xdist_group("iommu")

# Without the mask, edu cuts addresses to 28 bits. Each transfer takes 100 ms, which are skipped.
EDUS = [f"edu,addr={slot:#x},dma_mask={2**64 - 1:#x}" for slot in (0x10, 0x11)]
NO_SLEEP = ["-icount", "shift=0,sleep=off"]

# The device, the boot log's line, and how many tests need another machine.
IOMMUS = {
    "vt-d": (
        "intel-iommu,intremap=on",
        "VT-d at 0xfed90000: 39-bit addresses, interrupts remapped",
        1,
    ),
    "vt-d, caching mode": (
        "intel-iommu,intremap=off,caching-mode=on,aw-bits=48",
        "VT-d at 0xfed90000: 48-bit addresses, interrupts not remapped",
        3,
    ),
    "amd-vi": (
        "amd-iommu,intremap=on",
        "AMD-Vi at 0xfed80000: 48-bit addresses, interrupts remapped",
        2,
    ),
    "none": (None, "no IOMMU, so devices are not confined", 11),
}


@functools.cache
def run_behind(iommu: str) -> Run:
    devices = [device for device in (IOMMUS[iommu][0], *EDUS) if device]
    arguments = [*NO_SLEEP, *(word for device in devices for word in ("-device", device))]
    machine = Machine(iommu=None, arguments=arguments)
    with boot([Module(BUILD / "test/iommu-suite")], machine) as session:
        session.expect("\nend\n")
        return Run(session.output)


@pytest.mark.parametrize("iommu", IOMMUS)
def test_a_device_reaches_only_what_was_delegated(iommu: str) -> None:
    run = run_behind(iommu)
    _, found, unfit = IOMMUS[iommu]
    assert f"[kernel] {found}\n" in run.output
    assert not re.findall(r"^(?:#|FAIL) .*", run.output, re.MULTILINE)
    assert run.tests("pass")
    assert len(run.tests("unfit")) == unfit


def test_every_test_runs_behind_some_iommu() -> None:
    assert not set.intersection(*(run_behind(iommu).tests("unfit") for iommu in IOMMUS))
    assert ("read_fault", "success") in run_behind("vt-d").outcomes()
