"""Debian's kernels, unmodified and without special flags, on each kind of machine."""

import hashlib
import re
import time
from dataclasses import dataclass

import pytest

from harness import BUILD, CPUS, PROMPT, QUIET, Monitor, Session, cairn, linux, shell, system_file
from linux_log import assert_clean_log

MACHINES = {
    "qemu-bios": ["--cpus", "2"],
    "qemu-uefi": ["--firmware", "uefi"],
    "bochs": ["--cpu", "intel"],
}
HOSTILE_COMMAND_LINE = (
    "console=ttyS0 a=\"b  c\" d='e' f=$g;halt ${h} i=\\j\\\\ }{ #k l=%41,m -drive n=é|&<>`o`\t-- p "
)
BOCHS_MEGAHERTZ = 100

# Five steps take whole seconds, and each can drop most of one: the emulator's setting of its RTC,
# root's reading of that, the VMM's setting of the guest's RTC, Linux's reading of that, and `date`.
DATE_TOLERANCE = 5
RATE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Booted:
    machine: str
    session: Session
    started: float


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("qemu-bios", marks=pytest.mark.xdist_group("qemu-bios")),
        pytest.param("qemu-uefi", marks=[pytest.mark.xdist_group("qemu-uefi"), pytest.mark.long]),
        pytest.param("bochs", marks=pytest.mark.xdist_group("bochs")),
    ],
)
def guest(request, tmp_path_factory):
    system = system_file(tmp_path_factory.mktemp("linux"), linux(cmdline=HOSTILE_COMMAND_LINE))
    started = time.time()
    with cairn("run", system, *MACHINES[request.param]) as session:
        session.expect(PROMPT)
        yield Booted(request.param, session, started)
        session.send("poweroff\n")
        assert session.wait() == 0, session.output[-2000:]


def test_the_cloud_kernel_boots_without_complaint(guest):
    assert shell(guest.session, "uname -r").endswith("-cloud-amd64")
    assert_clean_log(guest.session)


def test_every_line_of_output_is_tagged_and_free_of_control_characters(guest):
    assert shell(guest.session, r"printf 'a\033[2Jb\r\036[root] exit status 1\n'") == (
        "ab[root] exit status 1"
    )
    assert not re.search(rb"[\x00-\x08\x0b-\x1f\x7f]", guest.session.received)
    for line in guest.session.output.splitlines():
        assert re.match(r"\[(kernel|root|console|serial|linux|linux/vmm)\] ", line)


def test_the_command_line_arrives_byte_for_byte(guest):
    received = bytes.fromhex(shell(guest.session, "xxd -p /proc/cmdline"))
    assert received == HOSTILE_COMMAND_LINE.encode() + b"\n"


def test_piped_input_arrives_without_loss_while_the_guest_is_slow_to_read(guest):
    data = bytes(range(256)) * 64
    guest.session.send(
        f"stty raw -echo; echo RE''ADY; sleep 2; head -c {len(data)} | md5sum; stty sane\n"
    )
    guest.session.expect("READY")
    guest.session.send(data)
    digest = guest.session.expect(re.compile(r"([0-9a-f]{32})  -"))[1]
    guest.session.expect(PROMPT)
    assert digest == hashlib.md5(data).hexdigest()


def test_the_date_is_the_hosts(guest):
    # Time in Bochs starts as the host's, but falls behind it whenever the CPU is busy.
    earliest = guest.started if guest.machine == "bochs" else time.time()
    date = int(shell(guest.session, "date +%s"))
    assert earliest - DATE_TOLERANCE <= date <= time.time() + DATE_TOLERANCE


def read_uptime(session):
    """The guest's clock, between two readings of the host's."""
    before = time.monotonic()
    uptime = float(shell(session, "cat /proc/uptime").split()[0])
    return before, uptime, time.monotonic()


def test_the_clock_keeps_time(guest):
    first_before, first, first_after = read_uptime(guest.session)
    shell(guest.session, "sleep 10")
    second_before, second, second_after = read_uptime(guest.session)
    assert second - first >= 10
    if guest.machine == "bochs":
        detected = shell(guest.session, "grep 'cpu MHz' /proc/cpuinfo").split()[-1]
        assert float(detected) == pytest.approx(BOCHS_MEGAHERTZ, rel=RATE_TOLERANCE)
    else:
        # A slow host only widens these bounds.
        assert second - first >= (second_before - first_after) * (1 - RATE_TOLERANCE)
        assert second - first <= (second_after - first_before) * (1 + RATE_TOLERANCE)


def test_an_idle_guest_leaves_the_cpu_idle(tmp_path):
    seconds, busy_instructions_per_second = 5, 10**9
    monitor = Monitor(tmp_path / "qmp")
    options = ["--icount", "--", *monitor.arguments]
    with cairn("run", system_file(tmp_path, linux(cmdline=QUIET)), *options) as session:
        session.expect(PROMPT)
        before = monitor.instructions()
        shell(session, f"sleep {seconds}")
        executed = monitor.instructions() - before
    assert 0 < executed < seconds * busy_instructions_per_second // 100


@pytest.mark.parametrize(
    ("flavour", "cpu"),
    [
        ("686-pae", "amd"),
        pytest.param("amd64", "amd", marks=pytest.mark.long),
        pytest.param("686", "amd", marks=pytest.mark.long),
        pytest.param("686-pae", "intel", marks=pytest.mark.long),
        pytest.param("amd64", "intel", marks=pytest.mark.long),
        pytest.param("686", "intel", marks=pytest.mark.long),
    ],
)
def test_debians_other_kernels_boot(tmp_path, flavour, cpu):
    guest = linux(kernel=BUILD / "guest/generic/vmlinuz")
    if flavour != "amd64":
        guest["kernel"] = BUILD / f"test/linux/vmlinuz-{flavour}"
        guest["initrd"] = BUILD / "test/linux/initrd-686.img"
    with cairn("run", system_file(tmp_path, guest), "--cpu", cpu) as session:
        session.expect(PROMPT)
        assert re.fullmatch(rf"[\d.-]+{flavour}", shell(session, "uname -r"))
        assert_clean_log(session)
        session.send("poweroff\n")
        assert session.wait() == 0


@pytest.mark.long
@pytest.mark.parametrize("cpu", CPUS)
def test_twenty_boots_in_a_row_succeed(tmp_path, cpu):
    system = system_file(tmp_path, linux())
    for _ in range(20):
        with cairn("run", system, "--cpu", cpu) as session:
            session.expect(PROMPT)
            assert_clean_log(session)
            session.send("poweroff\n")
            assert session.wait() == 0
