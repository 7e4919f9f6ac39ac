"""examples/sdk, copied and built outside the tree as a user does, and then booted."""

import json
import os
import re
import subprocess

import pytest

from audit import differences, handed_out
from cairn.emulator import Machine
from cairn.image import Module
from harness import (
    BUILD,
    PROMPT,
    QUIET,
    Control,
    boot,
    cairn,
    linux,
    running,
    system_file,
    with_services,
)
from outside import outside

pytestmark = pytest.mark.xdist_group("sdk")

EDU = ("--", "-device", "edu,dma_mask=0xffffffffffff")
ANSWER = r"\[edu\] 10! is 3628800, and DMA brought back 3628800"
GUEST = {"name": "small", "kernel": BUILD / "test/guests/platform", "memory": "4M"}


def build_example(folder, *variables):
    environment = {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    script = 'cp -r "$(cairn sdk)/example/." . && make "$@"'
    subprocess.run(["sh", "-c", script, "sh", *variables], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return build_example(tmp_path_factory.mktemp("sdk"))


def printed(*arguments, status=0):
    with cairn(*arguments) as session:
        assert session.wait() == status, session.output
    return session.output


def use_as_meant(example, command=("run",)):
    with cairn(*command, example, *EDU) as session:
        session.expect_all(r"\[notes\] Shopping: room for \d+ notes in life 1", ANSWER)
        session.send("milk\ntea\nlist\nquit\n")
        session.expect("[notes] 1. milk\n[notes] 2. tea\n")
        session.expect("[root] component notes: finished")
        assert session.wait() == 0


def test_the_example_works_and_the_machine_goes_off_with_its_component(example):
    use_as_meant(example)


@pytest.mark.long
def test_a_profile_has_the_users_programs(example, tmp_path):
    use_as_meant(example, ("profile", "-o", tmp_path / "sdk"))
    stacks = (tmp_path / "sdk.folded").read_text()
    for name in ("component notes", "driver edu"):
        assert f"\n{name};_start;start_component;component_main" in stacks


@pytest.mark.long
def test_the_example_works_when_clang_builds_it(tmp_path):
    use_as_meant(build_example(tmp_path, "TOOLCHAIN=clang"))


def test_both_are_managed_and_supervised_and_hold_only_what_the_graph_shows(example, tmp_path):
    notes = {"program": example / "build/notes", "memory": "6M", "host_cpus": [1]}
    tables = {
        "component": [{"name": "Notes.1", **notes}],
        "driver": [{"name": "edu", "program": example / "build/edu", "pci": "1234:11e8"}],
    }
    system = system_file(tmp_path, audit=True, screen=False, **tables)
    ctl = Control(tmp_path / "control")
    with cairn("run", system, "--control", ctl.path, *EDU) as session:
        session.expect_all("in life 1", ANSWER)
        resources = json.loads(printed("graph", system, "--format", "json"))["resources"]
        assert differences(resources, handed_out(session.output)) == []
        held = {each["kind"] for each in resources if "Notes.1" in each["holders"]}
        assert held == {"memory", "portal", "semaphore"}

        row = ctl.table("stats")["Notes.1"]
        assert (row["kind"], row["host_cpus"], row["memory"]) == ("component", [1], 6 << 20)
        assert row["cpu_us"] > 0

        session.send("milk\ncrash\n")
        session.expect("[root] component Notes.1: crashed: invalid opcode or panic")
        frame = r"cairn::component_main at \S*notes.cpp:\d+"
        session.expect_all(frame, "in life 2")
        assert "1 notes are lost" in ctl("log", "Notes.1")
        assert "only a guest has a VMM" in ctl.attempt("log", "Notes.1/vmm")[2]

        ctl("stop", "Notes.1")
        session.expect("[root] component Notes.1: finished")
        assert ctl.life("Notes.1") == ("stopped", 2)
        ctl("start", "Notes.1")
        session.expect("in life 3")
        ctl("kill", "Notes.1")
        session.expect("[root] component Notes.1: killed")
        ctl("kill", "edu")
        session.expect(re.compile(ANSWER))
        ctl("poweroff")
        assert session.wait() == 1

    (log := tmp_path / "log").write_text(session.output)
    assert re.search(frame, printed("backtrace", log, "--system", system))
    assert "add --system FILE" in printed("backtrace", log, status=2)


@pytest.mark.long
def test_a_users_drivers_serve_a_network_and_a_disk(tmp_path):
    """Cairn's own drivers play them, under other names."""
    drivers = [
        {"name": "wire", "program": BUILD / "cairn/e1000", "pci": "8086:10d3", "serves": "net"},
        {"name": "store", "program": BUILD / "cairn/nvme", "pci": "1b36:0010", "serves": "block"},
    ]
    guest = linux(cmdline=QUIET, nics=[{"network": "lan"}], disks=[{"partition": "data"}])
    printed("disk", "create", disk := tmp_path / "disk.img", "data=8M", "--ext4")
    tables = {"driver": drivers, "network": [{"name": "lan", "uplink": "wire"}]}
    with (
        outside() as world,
        running(tmp_path, [guest], "--disk", disk, through=world.enter, **tables) as system,
    ):
        system.session.expect(PROMPT)
        system.run("linux", "mount /dev/vda /mnt && until ping -c 1 10.0.2.2; do sleep 1; done")
        assert {"wire", "store"} <= {
            row["owner"] for row in json.loads(system.ask("devices", "--json"))
        }
    drawn = printed("graph", tmp_path)
    assert re.search(r"wire \(yours\) +nic0", drawn)
    assert re.search(r"store \(yours\) +disk0", drawn)


def test_a_guest_trusts_a_component_that_can_starve_it(example, tmp_path):
    notes = {"name": "notes", "program": example / "build/notes", "priority": 20}
    drawn = printed("graph", system_file(tmp_path, GUEST, component=[notes]))
    assert re.search(r"small trusts(.*\n)*  notes \(yours\) +- +- +CPU time", drawn)
    assert "notes trusts" in drawn


@pytest.fixture
def without_entry(example, tmp_path):
    data = bytearray((example / "build/notes").read_bytes())
    data[24:32] = bytes(8)
    (tmp_path / "broken").write_bytes(data)
    return tmp_path / "broken"


def test_a_component_that_cannot_run_harms_no_other_and_none_needs_virtualization(
    example, without_entry
):
    modules = with_services(
        Module(without_entry, "component name=broken"),
        Module(example / "build/notes", "component name=greedy memory=64G"),
        Module(BUILD / "test/root/refuser", "component name=refuser"),
        Module(example / "build/notes", "component name=notes"),
        console="console attach=notes",
    )
    with boot(modules, Machine(arguments=["-cpu", "EPYC,-svm,check=off"])) as session:
        session.expect_all(
            "component broken: refused: module 3: the file is not a Cairn component",
            "component greedy: refused: module 4: memory is 65536 MiB",
            "component refuser: refused: module 5: its last line says why",
            "in life 1",
        )
        session.send("quit\r")
        session.expect("exit status 2")


def test_the_check_refuses_what_root_would(without_entry, example, tmp_path):
    def refusal(**tables):
        return printed("check", system_file(tmp_path, GUEST, **tables), status=2)

    assert "not a Cairn component" in refusal(component=[{"name": "a", "program": without_entry}])
    edu = {"name": "edu", "program": example / "build/edu", "pci": "1234:11e8"}
    assert "memory is for a driver VM" in refusal(driver=[{**edu, "memory": "8M"}])
    assert "Cairn has a driver of this name" in refusal(driver=[{**edu, "name": "nvme"}])
    assert "no guest has one" in refusal(driver=[{**edu, "serves": "block"}])
    twin = {"name": "small", "program": example / "build/notes"}
    assert "already has this name" in refusal(component=[twin])
