"""Root, the console and the serial driver, with a stand-in where the VMM would be."""

import re
import time

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from harness import BUILD, CPUS, boot, component, with_services
from stand_ins import MIB, STAND_IN, stand_in

CONTENT = bytes(range(1, 251)) * 41


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(CONTENT)
    return Module(path, "file name=data")


@pytest.mark.parametrize(
    ("cpu", "firmware"), [("amd", "bios"), ("amd", "uefi"), ("intel", "bios")], ids=str
)
def test_reboots_get_clean_memory_and_keep_their_input(data, cpu, firmware):
    # Two lives' memory does not fit at once, and the input is more than all buffers hold.
    modules = with_services(
        data, stand_in("one", "echo", memory="151M"), console="console attach=one"
    )
    lines = [f"line {number:04}\n" for number in range(1200)]
    with boot(modules, Machine(cpu=cpu, firmware=firmware, memory=256 * MIB)) as session:
        session.expect("[console] ready")
        session.send("!!!" + "".join(lines) + ".")
        session.expect("[root] guest one: powered off")
        session.expect("[root] exit status 0")
        session.wait()
    lives = re.findall(r"dirty=(\d+) sum=(\d+) beyond=(\d+) time=(\d+)", session.output)
    assert [life[:3] for life in lives] == [("0", str(sum(CONTENT)), "0")] * 4
    assert abs(int(lives[0][3]) - time.time()) < 3600
    assert "".join(re.findall("\x1f([^\x1c\n]*\n?)", session.output)) == "".join(lines)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_vmm_that_oversteps_is_reported_and_harms_no_other(data, cpu):
    page_fault = r"page fault at RIP 0x4[0-9a-f]{5} .* address 0x[0-9a-f]+"
    faults = ("write-kernel", "write-start", "write-code", "pass-ram", "pass-stack", "next-channel")
    causes = dict.fromkeys(faults, page_fault)
    causes |= {"uart": "protection fault at RIP", "nonsense": "it sent root the unknown request"}
    guests = [stand_in(name, name) for name in causes]
    with boot(
        with_services(data, *guests, stand_in("good", "echo")), Machine(cpu=cpu, cpus=2)
    ) as session:
        for _ in causes:
            session.expect(": crashed: ")
        session.send("\x1dagood\rstill here\n.")
        session.expect("still here")
        session.expect("[root] exit status 1")
    for name, cause in causes.items():
        assert re.search(rf"\[root\] guest {name}: crashed: {cause}", session.output)


@pytest.mark.parametrize(
    ("serial", "console", "message", "status"),
    [
        (component("serial", "serial"), None, "module 0: there is no console module; add", 2),
        (
            component("serial", "serial"),
            Module(BUILD / "cairn/kernel", "console"),
            "module 4: the file is not a Cairn component",
            2,
        ),
        (
            Module(STAND_IN, "serial"),
            component("console", "console"),
            "serial: crashed: page fault",
            1,
        ),
    ],
    ids=["no-console", "not-a-console", "crashing-driver"],
)
def test_root_reports_without_working_services(data, serial, console, message, status):
    modules = [component("root"), data, stand_in("one", "echo"), serial, console]
    with boot([module for module in modules if module]) as session:
        session.expect(f"[root] {message}")
        session.expect(f"[root] exit status {status}")
        session.wait()
