"""`make run`, `cairn run` and `cairn build`, as a user meets them."""

import os
import re
import signal
import subprocess
import termios

import pytest

from cairn.emulator import Machine
from harness import (
    BUILD,
    OTHER_BUILD,
    PATIENCE_SECONDS,
    PROMPT,
    QUIET,
    SOURCE,
    STAND_IN,
    boot_image,
    build_with_vmm,
    cairn,
    linux,
    on_terminal,
    shell,
    system_file,
)
from stand_ins import stand_in_table

ATTENTION = "\x1d"
LOCAL_FLAGS = 3


def is_cooked(session):
    return bool(termios.tcgetattr(session.reader)[LOCAL_FLAGS] & termios.ICANON)


def test_make_run_gives_a_shell_that_reboots_alone_and_powers_off(monkeypatch):
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    build = os.environ.get("CAIRN_BUILD", "build")
    with on_terminal("make", "-C", SOURCE, f"BUILD={build}", "run") as session:
        session.expect(PROMPT)
        assert not is_cooked(session)
        session.send("echo $((6 * 8\x7f7))\r")
        session.expect("\n42\n")

        session.send("sh -c 'echo slee\"\"ping; exec sleep 1000'\r")
        session.expect("sleeping\n")
        session.send("\x03")
        session.expect(PROMPT)

        session.send("touch /tmp/first-life; reboot\r")
        session.expect("[root] guest hello: rebooting")
        session.expect("on Cairn.")
        session.expect(PROMPT)
        assert shell(session, "ls /tmp | wc -l") == "0"
        assert session.output.count("[console] ready") == 1

        session.send("poweroff\r")
        assert session.wait() == 0
        assert is_cooked(session)


@pytest.mark.long
def test_a_guest_reboots_and_ends_without_disturbing_its_neighbour(tmp_path):
    system = system_file(tmp_path, linux("one", cmdline=QUIET), linux("two", cmdline=QUIET))
    with on_terminal(BUILD / "bin/cairn", "run", system, "--cpus", "2") as session:

        def attach(name):
            session.send(f"{ATTENTION}a{name}\r")
            session.expect(f"[console] attached to {name}\n")
            session.send("echo HE''RE\r")
            session.expect("HERE\n")

        session.expect("[console] ready")
        attach("one")
        shell(session, "echo kept >/tmp/mark")
        attach("two")
        session.send("reboot\r")
        session.expect("[root] guest two: rebooting")
        session.expect("on Cairn.")
        session.expect(PROMPT)
        session.send("poweroff\r")
        session.expect("[root] guest two: powered off")
        attach("one")
        assert shell(session, "cat /tmp/mark") == "kept"
        session.send("poweroff\r")
        assert session.wait() == 0


def test_the_leave_key_ends_the_run_and_restores_the_terminal(tmp_path):
    with on_terminal(BUILD / "bin/cairn", "run", system_file(tmp_path, linux())) as session:
        session.expect("[console] ready")
        assert not is_cooked(session)
        session.send(ATTENTION + "q")
        assert session.wait() == 0
        assert is_cooked(session)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_emulator_does_not_outlive_the_command(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [BUILD / "bin/cairn", "run", system_file(tmp_path, linux())]
    # QEMU holds this pipe open for as long as it lives.
    os.mkfifo(tmp_path / "alive")
    with subprocess.Popen(
        [*command, "--", "-parallel", f"file:{tmp_path}/alive"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        alive = subprocess.Popen(["cat", tmp_path / "alive"], stdout=subprocess.DEVNULL)
        try:
            assert process.stdout.readline().startswith(b"[kernel] ")
            assert alive.poll() is None
            process.send_signal(ending)
            assert alive.wait(PATIENCE_SECONDS) == 0
        finally:
            alive.kill()
            process.kill()


def test_a_script_piped_in_before_boot_runs_on_the_other_compilers_build(tmp_path):
    result = subprocess.run(
        [OTHER_BUILD / "bin/cairn", "run", system_file(tmp_path, linux(cmdline=QUIET))],
        input="echo answer $((6 * 7))\npoweroff\n",
        cwd="/",
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert "\n[linux] answer 42\n" in result.stdout


def test_until_ends_the_run_after_the_matching_line(tmp_path):
    with cairn(
        "run", system_file(tmp_path, linux()), "--until", "[root] guest linux: s"
    ) as session:
        assert session.wait() == 0
        assert re.search(r"\[root\] guest linux: started .* MiB\n", session.output)
        assert PROMPT not in session.output


def test_the_machine_fits_many_guests_with_many_vcpus(tmp_path):
    build = build_with_vmm(tmp_path, STAND_IN)
    guests = [stand_in_table(f"g{number}", cpus=8, memory="2M") for number in range(32)]
    with cairn("run", system_file(tmp_path, *guests), "--cpus", "1", build=build) as session:
        session.expect(re.compile("guest g31: (started|refused)"))
    assert session.output.count(": started on") == 32


def test_the_timeout_gives_status_124(tmp_path):
    with cairn("run", system_file(tmp_path, linux()), "--timeout", "1") as session:
        assert session.wait() == 124
        assert "raise --timeout" in session.output


@pytest.mark.parametrize("cpu", ["amd", "intel"])
def test_an_emulators_complaint_about_its_arguments_is_shown(tmp_path, cpu):
    with cairn("run", system_file(tmp_path, linux()), "--cpu", cpu, "--", "bogus: x") as session:
        assert session.wait() == 2
        assert "bogus" in session.output


@pytest.mark.parametrize("firmware", [pytest.param("bios", marks=pytest.mark.long), "uefi"])
def test_a_built_image_boots_from_a_usb_stick(tmp_path, firmware):
    image, blank = tmp_path / "stick.iso", tmp_path / "blank.iso"
    with cairn("build", system_file(tmp_path, linux()), "-o", image) as session:
        assert session.wait() == 0
    blank.write_bytes(bytes(2048))
    stick = [
        *("-drive", f"if=none,id=stick,format=raw,file={image}"),
        *("-device", "qemu-xhci", "-device", "usb-storage,drive=stick,bootindex=0"),
    ]
    with boot_image(blank, Machine(firmware=firmware, arguments=stick)) as session:
        session.expect("[root] guest linux: started")
        session.expect("Linux version")
