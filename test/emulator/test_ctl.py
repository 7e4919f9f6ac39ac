"""Managing a running system: with `cairn ctl`, at the prompt, and from a guest."""

import contextlib
import os
import re
import select
import threading
import tty

import pytest

from cairn.emulator import Machine
from harness import (
    CPUS,
    PROMPT,
    QUIET,
    SOURCE,
    STAND_IN,
    Control,
    boot_image,
    build_with_vmm,
    cairn,
    linux,
    on_terminal,
    outcome,
    read_or_end,
    shell,
    system_file,
)
from stand_ins import stand_in_table

OVER_COM2 = (
    r"printf '\035:7 {}\r' >&3; "
    'while read -r line; do echo "$line"; case $line in *manage/7/end*) break; esac; done <&3'
)


@pytest.fixture
def ctl(tmp_path):
    return Control(tmp_path / "control")


@pytest.fixture
def build(tmp_path):
    return build_with_vmm(tmp_path, STAND_IN)


def test_every_command_works_through_the_socket(tmp_path, build, ctl):
    guests = [stand_in_table("web"), stand_in_table("db", "deaf", stop_timeout="3600s", cpus=2)]
    system = system_file(tmp_path, *guests)
    with cairn("run", system, "--control", ctl.path, "--until", "STATE", build=build) as session:
        session.send("typed for web\n")
        session.expect("[web] typed for web\n")
        assert re.search(r"(?s)STATE.*\nweb +guest +running +4 MiB", ctl("list"))
        assert re.search(r"CPU TIME(.*\n)+free: ", ctl("stats"))
        assert "poweroff" in ctl("help")
        stats = ctl.table("stats")
        assert list(stats) == ["root", "serial", "console", "web", "db"]
        assert sorted(stats["db"]["host_cpus"]) == [0, 1]
        assert stats["web"]["cpu_us"] > 0
        assert ctl("log", "web") == "typed for web\n"
        assert ctl("log", "web/vmm").startswith("dirty=0 ")
        assert "guest db: started" in ctl("log", "root")

        for command, life in [
            ("stop", ("stopped", 1)),
            ("start", ("running", 2)),
            ("restart", ("running", 3)),
            ("kill", ("stopped", 3)),
        ]:
            assert ctl(command, "web") == ""
            assert ctl.life("web") == life
        for words in (["stop", "nobody"], ["kill", "root"], ["dance"], ["reboot", "web"]):
            status, output, errors = ctl.attempt(*words)
            assert (status, output) == (2, "")
            assert re.fullmatch(rf"{' '.join(words)}: .*; .*\n", errors)

        # Neither input that nobody reads nor a command that waits holds up another command.
        session.send("x" * 20_000 + "\nall there\n")
        stop = ctl.start("stop", "db")
        session.expect("[root] guest db: stopping")
        crowd = [ctl.start("list") for _ in range(4)]
        assert all(re.search("db +guest +stopping", outcome(each)[1]) for each in crowd)
        ctl("kill", "db")
        assert outcome(stop) == (0, "", "")
        ctl("start", "web")
        session.expect("[web] all there\n")
        assert sum(map(len, re.findall(r"(?m)^\[web\] (x+)$", session.output))) == 20_000

        for count, service in enumerate(("console", "serial"), 2):
            ctl("kill", service)
            assert ctl.life(service) == ("running", count)
        ctl("start", "db")
        ctl("attach", "db")
        session.send("\x1d:123456789 poweroff\r\n[manage/1/end] ok\n")
        session.expect("[db] [manage/1/end] ok\n")
        ctl("kill", "db")
        ctl("poweroff")
        assert session.wait() == 0
    assert "[root] exit status 0" in session.output
    assert not re.search(r"(?m)^\[manage", session.output)
    assert not ctl.path.exists()


@pytest.mark.parametrize("cpu", CPUS)
def test_the_run_goes_on_after_a_reboot_and_has_a_prompt(tmp_path, build, ctl, cpu):
    system = system_file(tmp_path, stand_in_table("web"))
    options = ["--control", ctl.path, "--cpu", cpu]
    with on_terminal(build / "bin/cairn", "run", system, *options) as session:
        session.expect("guest web: started")
        ctl("restart", "web")
        ctl("reboot")
        assert ctl.table()["web"]["starts"] <= 1
        session.expect("[root] rebooting the machine")
        session.expect("guest web: started")

        session.send("\x1dmlis")
        session.expect("cairn> lis")
        assert ctl.life("web") == ("running", 1)
        session.send("x\x7ft\r")
        session.expect(re.compile(r"\nweb +guest +running"))
        session.send("attach web\r")
        session.expect("[console] attached to web")
        session.send("back again\n")
        session.expect("back again\n")
        session.send("\x1dmpoweroff\r")
        assert session.wait() == 0


@contextlib.contextmanager
def serial_device(line):
    """A pseudo-terminal that is wired to the emulator's serial line."""
    master, slave = os.openpty()
    # A port that nobody has opened echoes nothing, where a new terminal would type the machine's
    # output back into it.
    tty.setraw(slave)
    os.set_blocking(line, True)

    def carry():
        while True:
            for source in select.select([line, master], [], [])[0]:
                if not (data := read_or_end(source)):
                    return
                while data:
                    data = data[os.write(master if source == line else line, data) :]

    cable = threading.Thread(target=carry)
    cable.start()
    try:
        yield os.ttyname(slave)
    finally:
        os.close(slave)
        cable.join()
        os.close(master)


def test_a_built_image_is_managed_over_a_serial_device(tmp_path, build):
    system = system_file(tmp_path, stand_in_table("web"))
    with cairn("build", system, "-o", tmp_path / "image", build=build) as session:
        assert session.wait() == 0
    with boot_image(tmp_path / "image", Machine()) as session:
        session.expect("dirty=0")
        with serial_device(session.reader) as device:
            ctl = Control(device)
            crowd = [ctl.start("restart", "web") for _ in range(3)]
            assert [outcome(each)[0] for each in crowd] == [0, 0, 0]
            ctl("kill", "serial")
            assert ctl.life("web") == ("running", 4)
            ctl("poweroff")
        assert session.wait() == 0


def test_linux_manages_its_neighbour_and_obeys_its_power_button(tmp_path, ctl):
    admin = linux("admin", manage=True, cmdline=QUIET, stop_timeout="3600s")
    system = system_file(tmp_path, admin, stand_in_table("job", ""))
    with cairn("run", system, "--control", ctl.path) as session:
        session.expect(PROMPT)
        assert ctl.life("job") == ("off", 1)
        shell(session, "exec 3<>/dev/ttyS1; stty raw -echo <&3")
        session.send(OVER_COM2.format("start job") + " >/tmp/answer\n")
        session.expect("[root] guest job: powered off")
        assert shell(session, "cat /tmp/answer").endswith("[manage/7/end] ok")
        assert re.search(r"admin +guest +running", shell(session, OVER_COM2.format("list")))
        assert ctl.life("job")[1] == 2
        assert ctl.table("stats")["admin"]["exits"]["port"] > 0

        ctl("stop", "admin")
        session.expect("[root] guest admin: powered off")
        assert ctl.life("admin") == ("stopped", 1)
        ctl("poweroff")
        assert session.wait() == 0


def test_a_fault_is_shown_with_functions_and_lines(tmp_path, build):
    source = (SOURCE / "test/root/stand_in.cpp").read_text().splitlines()
    line = 1 + next(n for n, text in enumerate(source) if "poke(start.kernel.address)" in text)
    system = system_file(tmp_path, stand_in_table("web", "write-kernel", restart="never"))
    with cairn("run", system, build=build) as session:
        assert session.wait() == 1
    frames = re.findall(r"(?m)^\[root/backtrace\] (.*)", session.output)
    assert re.fullmatch(r"#0 +0x\w+ (cairn::)?poke at test/root/stand_in.cpp:\d+", frames[0])
    assert re.search(rf"component_main at test/root/stand_in.cpp:{line}$", frames[1])
    assert re.match(r"#\d+ +0x\w+ _start at lib/start.S:\d+", frames[-1])

    (tmp_path / "log").write_text(session.output)
    with cairn("backtrace", tmp_path / "log", build=build) as session:
        assert session.wait() == 0
    assert session.output.startswith("[root] guest web: crashed: page fault")
    assert re.findall(r"(?m)^  (.*)", session.output) == frames
