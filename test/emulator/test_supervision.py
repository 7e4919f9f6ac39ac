"""Root's supervision and the management commands, on the raw serial line."""

import re

import pytest

from cairn.emulator import Machine
from harness import CPUS, boot, component, with_services
from management import ask, free_memory, root_lines, table
from stand_ins import DATA, MIB, stand_in


@pytest.mark.parametrize(
    ("cpu", "restarts"),
    [("amd", 100), *(pytest.param(cpu, 1000, marks=pytest.mark.long) for cpu in ("amd", "intel"))],
)
def test_restarts_leave_free_memory_exactly_as_it_was(cpu, restarts):
    """The real VMM is killed wherever it happens to be. The stand-in looks for old data in RAM."""
    real = component("vmm", "guest name=real kernel=data memory=4M cpus=2 restart=always")
    modules = with_services(DATA, real, stand_in("one", "echo"), console="console attach=one")
    with boot(modules, Machine(cpu=cpu, cpus=2, memory=64 * MIB)) as session:
        session.expect("guest real: powered off")
        # With both down, because their small kernel objects share pages, in no fixed order.
        ask(session, "kill real")
        ask(session, "kill one")
        before = free_memory(session)

        for _ in range(restarts):
            ask(session, "start real")
            ask(session, "kill real")
            session.forget()
        ask(session, "start one")
        assert all(now < free for now, free in zip(free_memory(session), before, strict=True))
        for _ in range(restarts):
            session.send("!")
            assert session.expect(re.compile(r"dirty=(\d+) "))[1] == "0"
            session.forget()
        session.send("ready\n")
        session.expect("\x1fready")
        ask(session, "kill one")

        guests = table(session, "list")
        assert guests["real"]["starts"] > restarts
        assert guests["one"]["starts"] == restarts + 2
        assert free_memory(session) == before


@pytest.mark.parametrize("cpu", CPUS)
def test_crashes_are_restarted_by_policy_while_a_neighbour_floods_and_one_spins(cpu):
    guests = [
        stand_in("faulty", "write-code", restart="on-crash"),
        stand_in("scribbler", "scribble", restart="on-crash"),
        stand_in("flood", "flood"),
        stand_in("spin", "spin", priority=1),
    ]
    with boot(with_services(DATA, *guests), Machine(cpu=cpu)) as session:
        session.expect("[console] ready")
        session.send("\x1d:1 log flood/vmm\r\x1dascribbler\rx")
        session.expect("guest scribbler: crashed")
        session.expect("[scribbler/vmm] dirty=0")  # Its next life has a channel that works.
        ask(session, "kill flood")
        while "stays down" not in root_lines(session, "faulty"):
            session.expect("\n")

        listed = table(session, "stats")
        assert [listed["faulty"][key] for key in ("state", "starts", "crashes")] == [
            "crashed",
            6,
            6,
        ]
        assert listed["spin"]["state"] == "running"
        assert 0 < listed["spin"]["cpu_us"] < listed["spin"]["uptime_us"]
        ask(session, "kill spin")
        ask(session, "poweroff")
        session.expect("[root] exit status 1")
    delays = re.findall(r"starts again in (\d+) ms", "\n".join(root_lines(session, "faulty")))
    assert delays == ["0", "250", "500", "1000", "2000"]
    assert re.search(r"\[root\] backtrace of vmm: 0x4\w+( \+0x\w+=0x4\w+)+\n", session.output)


@pytest.mark.parametrize("cpu", CPUS)
def test_commands_stop_kill_and_start_guests_and_services(cpu):
    guests = [
        stand_in("polite", "echo"),
        stand_in("deaf", "deaf", stop_timeout="300ms"),
        stand_in("looping", "reboot", memory="100M"),
        stand_in("nowhere", "echo", host_cpus=7),
    ]
    with boot(
        with_services(DATA, *guests, console="console attach=polite"), Machine(cpu=cpu)
    ) as session:
        session.expect("guest nowhere: refused: module 7: host_cpus names CPU 7")
        for name in ("polite", "deaf", "looping"):
            ask(session, f"stop {name}")
        assert table(session, "stats")["root"]["free_memory"] > 400 * MIB
        states = {name: row["state"] for name, row in table(session, "list").items()}
        assert states == {
            **dict.fromkeys(["root", "serial", "console"], "running"),
            **dict.fromkeys(["polite", "deaf", "looping"], "stopped"),
            "nowhere": "refused",
        }
        assert root_lines(session, "polite")[-3:] == ["stopping", "powered off", "stopped"]
        assert root_lines(session, "deaf")[-2:] == ["stopping", "killed"]

        ask(session, "start polite")
        ask(session, "restart polite")
        session.send("kept\n")
        session.expect("\x1fkept")
        free = set()
        for service in ("serial", "console", "serial"):
            ask(session, f"kill {service}")
            session.expect("[console] attached to polite")
            free.add(free_memory(session))
        assert len(free) == 1
        assert ask(session, "log polite") == ["kept"]
        assert table(session, "list")["polite"]["starts"] == 3

        ask(session, "poweroff")
        session.expect("[root] exit status 2")
        session.wait()
    assert root_lines(session, "polite")[-2:] == ["powered off", "stopped"]
