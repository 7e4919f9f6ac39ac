"""Holds the fast paths to the counts in docs/performance.md. They do not depend on the host."""

import re

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from harness import BUILD, CPUS, OTHER_BUILD, SOURCE, boot, with_services
from small_guests import channels, has_ended, wait_until

pytestmark = pytest.mark.counts_instructions

EMULATORS = {"amd": "QEMU, AMD-V", "intel": "Bochs, VT-x"}
ROWS = {
    "uart_read": "Port read, UART",
    "uart_write": "Port write, UART",
    "pic_read": "Port read, PIC",
    "cpuid_leaf": "CPUID, leaf 1",
    "mmio_read": "MMIO read, I/O APIC",
    "portal_call": "Portal call and reply",
}
TOLERANCE = 0.10

# The docs count what GCC makes, and `make test` builds with both compilers.
PROGRAMS = (OTHER_BUILD if OTHER_BUILD.name == "gcc" else BUILD) / "cairn"


def documented(cpu):
    """Cairn's column of the first table that is about this emulator."""
    text = (SOURCE / "docs/performance.md").read_text()
    table = text[text.index(f"| {EMULATORS[cpu]} ") :].split("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
    cells = {row[1]: row[header.index("Cairn")] for row in rows if len(row) == len(header)}
    return {name: int(cells[title].split()[0].replace(",", "")) for name, title in ROWS.items()}


def measured(cpu):
    machine, kernel = Machine(cpu=cpu, icount=True), Module(PROGRAMS / "kernel", "console=com1")
    with boot([Module(BUILD / "test/portal-bench")], machine, kernel) as session:
        costs = {"portal_call": int(session.expect(re.compile(r"portal_call (\d+)\n"))[1])}
    modules = with_services(
        Module(PROGRAMS / "vmm", "guest name=exits memory=4M kernel=exits"),
        Module(BUILD / "test/guests/exits", "file name=exits"),
    )
    with boot(modules, machine, kernel) as session:
        wait_until(session, lambda: has_ended(session, "exits"))
        lines = "\n".join(channels(session)["exits"])
    return costs | {name: int(cost, 16) for name, cost in re.findall(r"cost (\w+) (\w+)", lines)}


@pytest.mark.parametrize("cpu", CPUS)
def test_exits_and_portal_calls_cost_what_the_docs_say_within_a_tenth(cpu):
    """A path that has become cheaper fails too, or it could grow back unseen. `make bench
    BENCH_FLAGS=--only=exits` rewrites the table.
    """
    assert measured(cpu) == pytest.approx(documented(cpu), rel=TOLERANCE)
