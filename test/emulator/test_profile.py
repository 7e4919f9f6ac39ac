"""`cairn profile`, against counts that do not come from its plugin."""

import contextlib
import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_SECONDS, Control, Session, cairn, system_file

ROUNDS = {"few": 1000, "many": 3000}
LOOP = 10_000  # The instructions of the loop in each round of test/guests/counted.cpp.
EXITS = {
    "port": "write 0x3ff (COM1)",
    "MSR": "read 0x1b",
    "MMIO": "read 0xfee00030 (APIC)",
    "CPUID": "0x1234",
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small(name, kernel, cmdline, **keys):
    files = {"kernel": BUILD / "test/guests" / kernel}
    return {"name": name, **files, "memory": "4M", "cmdline": cmdline, **keys}


@contextlib.contextmanager
def ended_by(number, *arguments):
    """A `cairn profile` that gets this signal after the block."""
    command = [BUILD / "bin/cairn", "profile", *arguments]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A shell's background job ignores SIGINT, and the command would keep to that.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        session = Session(process.stdout.fileno(), process.stdin.fileno(), process.wait)
        try:
            yield session
        finally:
            process.send_signal(number)
            session.wait()
        assert process.returncode == (124 if number == signal.SIGALRM else 128 + number)


def figures():
    return json.loads(Path("profile.json").read_text())


def stacks():
    lines = Path("profile.folded").read_text().splitlines()
    return {stack: int(count) for stack, _, count in (line.rpartition(" ") for line in lines)}


def stop_and_count():
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("qmp")
        connection.settimeout(PATIENCE_SECONDS)
        for command in ("qmp_capabilities", "stop", "query-replay"):
            connection.sendall(json.dumps({"execute": command}).encode())
        answers = (json.loads(line).get("return", {}) for line in connection.makefile())
        return next(answer["icount"] for answer in answers if "icount" in answer)


@pytest.mark.parametrize(
    ("cpus", "options"),
    [
        (1, ""),
        *(pytest.param(*each, marks=pytest.mark.long) for each in [(2, ""), (1, "--nic 82599")]),
    ],
)
def test_each_instruction_and_exit_goes_to_its_owner_and_ctrl_c_gives_the_report(cpus, options):
    system = system_file(Path(), *(small(name, "counted", str(n)) for name, n in ROUNDS.items()))
    qmp = ("--", "-qmp", "unix:qmp,server=on,wait=off")
    with ended_by(signal.SIGINT, system, f"--cpus={cpus}", *options.split(), *qmp) as session:
        session.expect_all(*(rf"\[{name}\] counted" for name in ROUNDS))
        executed = stop_and_count()

    found = figures()
    components, exits = found["components"], found["exits"]
    if cpus == 1:  # QEMU counts the rest of its turn for a CPU that gets an INIT.
        # It leaves out an instruction that exits or faults; the plugin lacks only the last block.
        surplus = found["instructions"] - executed
        assert -100 < surplus < sum(each["count"] for each in exits.values()) + 100
    assert sum(stacks().values()) == found["instructions"]
    assert components.keys() == {
        *("firmware and loader", "kernel", "root", "console", "serial"),
        *(f"{kind} {name}" for kind in ("guest", "vmm") for name in ROUNDS),
    }
    for name, rounds in ROUNDS.items():
        guest, vmm = (components[f"{kind} {name}"]["instructions"] for kind in ("guest", "vmm"))
        assert guest == pytest.approx(rounds * LOOP, rel=0.02)
        own = exits[f"guest {name}"]
        for reason, detail in EXITS.items():
            assert own["parts"][reason]["parts"][detail]["count"] == rounds
        # Exits are charged all that the VMM does once it has started, and the kernel's part.
        start = sum(n for stack, n in stacks().items() if stack.startswith(f"vmm {name};_start"))
        assert vmm - start < own["instructions"] < vmm + components["kernel"]["instructions"]
        assert re.search(rf"(?m)^ *{rounds:,} +[\d,]+ +[\d,]+ +0x1234$", session.output)

    # Root's handlers interrupt its main thread, and the VMM's never return.
    for stack in stacks():
        frames = stack.split(";")
        assert ("component_main" in frames) <= (frames[1:3] == ["_start", "start_component"]), stack
        assert frames[0] != "console" or frames[1] == "_start", stack
        assert max(map(frames.count, ("on_exit", "vmm::on_exit", "syscall_entry"))) <= 1, stack
    assert any(re.match(r"root;_start;.*;root::Process::zero_ram;memset$", s) for s in stacks())


@pytest.mark.long
def test_a_stretch_leaves_out_the_boot_and_ends_at_the_timeout():
    guests = small("quiet", "counted", "1"), small("hectic", "platform", "interrupts")
    options = ("--from", "[console] ready", "--timeout", "1e6")
    with ended_by(signal.SIGALRM, system_file(Path(), *guests), *options) as session:
        session.expect_all("counted", "guest hectic: powered off")
    assert "firmware and loader" not in figures()["components"]
    exits = figures()["exits"]
    assert exits["guest hectic"]["interrupts"] > 0
    assert exits.get("guest quiet", {}).get("interrupts", 0) == 0


@pytest.mark.long
def test_a_profile_goes_on_through_a_reboot():
    system = system_file(Path(), small("web", "counted", "100", stop_timeout="1s"))
    stretch = ("--from", "[web] counted", "--until", "[web] counted")
    with cairn("profile", system, *stretch, "--control", "control") as session:
        session.expect("counted\n")
        Control("control")("reboot")
        assert session.wait() == 0
    cpuids = figures()["exits"]["guest web"]["parts"]["CPUID"]["parts"]
    assert cpuids[EXITS["CPUID"]]["count"] == 100


@pytest.mark.long
def test_several_cpus_are_refused_where_qemu_does_not_tell_them_apart():
    system = system_file(Path(), small("web", "counted", "1"))
    with cairn("profile", system, "--nic", "82599", "--cpus", "2") as session:
        assert session.wait() == 2
    assert "give --cpus 1" in session.output
