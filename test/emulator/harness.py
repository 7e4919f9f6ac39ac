"""Drives emulated systems from tests: wait for text, send text, collect the exit status.

`boot` starts a hand-made module list and gives the raw serial line; `cairn` runs the command
as a user would. CAIRN_BUILD names the build folder.
"""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cairn import emulator, qemu11
from cairn.ctl import connect, notices_on
from cairn.emulator import Machine
from cairn.image import Module, make_image
from cairn.protocol import Request

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAIRN_BUILD", SOURCE / "build")).resolve()
OTHER_BUILD = Path(os.environ.get("CAIRN_OTHER_BUILD", BUILD / "clang")).resolve()
CPUS = ("amd", "intel")
STAND_IN = BUILD / "test/root/stand-in"
PROMPT = "guest:~# "
# Printing and the ciphers' self-tests take a quarter of Linux's boot.
QUIET = "console=ttyS0 quiet cryptomgr.notests"

# Only a hang should ever reach this; Bochs on a busy machine needs minutes to boot Linux.
PATIENCE_SECONDS = float(os.environ.get("CAIRN_PATIENCE", "600"))
PANIC = re.compile(r"\[kernel\] panic: .*\n")

# On a raw serial line: a cut, another channel's piece, and the marker that starts a raw piece.
NOT_THE_GUESTS = r"\x1c\n|\x1e[^\n]*\n|\x1f"


def read_or_end(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 16)
    except OSError:  # How a terminal or a reset connection reports its end.
        return b""


class Session:
    """A conversation with a running system. `output` is all so far, without carriage returns."""

    def __init__(self, reader: int, writer: int, status: Callable[[], int]) -> None:
        self.reader = reader
        self.writer = writer
        self.received = b""
        self._status = status
        self._position = 0
        self._unsent = b""
        os.set_blocking(writer, False)

    @property
    def output(self) -> str:
        return self.received.replace(b"\r", b"").decode(errors="replace")

    def send(self, text: str | bytes) -> None:
        """Queues input, which goes out during the next wait."""
        self._unsent += text.encode() if isinstance(text, str) else text

    def expect(
        self, wanted: str | re.Pattern[str], timeout: float = PATIENCE_SECONDS
    ) -> re.Match[str]:
        """Waits for literal text or a pattern, after the previous match."""
        pattern = re.compile(re.escape(wanted)) if isinstance(wanted, str) else wanted
        deadline = time.monotonic() + timeout
        while not (match := pattern.search(self.output, self._position)):
            if PANIC.search(self.output, self._position):
                raise self._failure(f"the kernel panicked before {wanted!r}")
            if not self._exchange(deadline, repr(wanted)):
                raise self._failure(f"the output ended before {wanted!r}")
        self._position = match.end()
        return match

    def expect_all(self, *wanted: str) -> list[re.Match[str]]:
        """Waits for each of these patterns, in any order."""
        start, end, found = self._position, self._position, []
        for pattern in wanted:
            self._position = start
            found.append(self.expect(re.compile(pattern)))
            end = max(end, self._position)
        self._position = end
        return found

    def forget(self) -> None:
        """Drops the whole lines up to the last match, so that a long run stays quick."""
        lines = self.output.count("\n", 0, self._position)
        self._position -= self.output.rfind("\n", 0, self._position) + 1
        self.received = self.received.split(b"\n", lines)[-1]

    def wait(self, timeout: float = PATIENCE_SECONDS) -> int:
        """Reads to the end and gives the exit status. That of Bochs itself is always 1."""
        deadline = time.monotonic() + timeout
        while self._exchange(deadline, "the end"):
            pass
        return self._status()

    def _exchange(self, deadline: float, awaited: str) -> bool:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise self._failure(f"timed out waiting for {awaited}")
        writers = [self.writer] if self._unsent else []
        readable, writable, _ = select.select([self.reader], writers, [], remaining)
        if writable:
            try:
                self._unsent = self._unsent[os.write(self.writer, self._unsent) :]
            except ConnectionError:
                self._unsent = b""
        if not readable:
            return True
        data = read_or_end(self.reader)
        self.received += data
        return bool(data)

    def _failure(self, reason: str) -> AssertionError:
        return AssertionError(f"{reason}; the last output was:\n{self.output[-6000:]}")


def component(name: str, command_line: str = "") -> Module:
    """One of the build's programs, by the name of its folder."""
    return Module(BUILD / "cairn" / name, command_line)


def with_services(*modules: Module, console: str = "console") -> list[Module]:
    """These, after the three that every system has."""
    services = [component("serial", "serial"), component("console", console)]
    return [component("root"), *services, *modules]


def use_qemu_11(monkeypatch) -> None:
    """For what Debian 12's QEMU lacks, such as x2APIC."""
    usual = emulator.qemu_command
    monkeypatch.setattr(
        emulator, "qemu_command", lambda *given: [*qemu11.command(BUILD), *usual(*given)[1:]]
    )


@contextlib.contextmanager
def boot_image(image: Path, machine: Machine) -> Iterator[Session]:
    with emulator.boot(image, machine) as running:
        yield Session(running.serial.fileno(), running.serial.fileno(), running.process.wait)


@contextlib.contextmanager
def boot(
    modules: Sequence[Module], machine: Machine | None = None, kernel: Module | None = None
) -> Iterator[Session]:
    """Boots the kernel with these modules, of which the first takes root's place."""
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "test.iso")
        make_image(image, kernel or component("kernel", "console=com1"), modules)
        with boot_image(image, machine or Machine()) as session:
            yield session


@contextlib.contextmanager
def piped(*command: str | Path) -> Iterator[Session]:
    """Runs a command on pipes, with its errors in its output."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process:
        try:
            yield Session(process.stdout.fileno(), process.stdin.fileno(), process.wait)
        finally:
            process.terminate()


def cairn(
    *arguments: str | Path, build: Path = BUILD, through: Sequence[str] = ()
) -> contextlib.AbstractContextManager[Session]:
    """Runs the `cairn` command, as `piped` does.

    `through` is a command that sets up its surroundings and then executes it.
    """
    return piped(*through, build / "bin/cairn", *arguments)


def build_with_vmm(folder: Path, vmm: Path) -> Path:
    """A build folder, for `cairn(..., build=)`, in which another program is the VMM."""
    build = folder / "build"
    for part in ("bin", "boot", "cairn"):
        shutil.copytree(BUILD / part, build / part, copy_function=os.symlink)
    # The command finds the build from its own place, so it must be a copy.
    for name, source in {
        "bin/cairn": BUILD / "bin/cairn",
        "boot/vmm": vmm,
        "cairn/vmm": vmm,
    }.items():
        (build / name).unlink()
        shutil.copy(source, build / name)
    return build


def outcome(process: subprocess.Popen[bytes]) -> tuple[int, str, str]:
    """Waits for a process on pipes, and gives its status, its output and its errors."""
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    return process.returncode, output.decode(), errors.decode()


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, default=str, ensure_ascii=False)


def system_file(folder: Path, *guests: dict[str, object], **settings: object) -> Path:
    """Writes a system file with one [[guest]] table for each dictionary."""
    lines = [f"{key} = {toml(value)}" for key, value in settings.items()]
    for guest in guests:
        lines.append("[[guest]]")
        lines += [f"{key} = {toml(value)}" for key, value in guest.items()]
    path = folder / "system.toml"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@contextlib.contextmanager
def on_terminal(*command: str | Path) -> Iterator[Session]:
    """Runs a command in the foreground of a new terminal, whose master side is `reader`."""
    master, slave = os.openpty()

    def enter_terminal() -> None:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
        os.login_tty(slave)

    with subprocess.Popen(command, preexec_fn=enter_terminal) as process:
        os.close(slave)
        try:
            yield Session(master, master, process.wait)
        finally:
            os.close(master)  # Hangs up, which ends whatever still runs there.


def linux(name: str = "linux", **keys: object) -> dict[str, object]:
    """The default guest, as an argument of `system_file`."""
    files = {"kernel": BUILD / "guest/vmlinuz", "initrd": BUILD / "guest/initrd.img"}
    return {"name": name, **files, **keys}


def mac(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"


def small(name: str, number: int, role: str, **nic: object) -> dict[str, object]:
    """A guest on the network "lan", in a role of test/guests/platform/network.cpp."""
    kernel, nics = BUILD / "test/guests/platform", [{"network": "lan", "mac": mac(number), **nic}]
    return {"name": name, "kernel": kernel, "memory": "4M", "cmdline": role, "nics": nics}


def across_pieces(text: str) -> str:
    """A pattern for the attached guest's `text`, wherever the console cuts into it."""
    return f"(?:{NOT_THE_GUESTS})*".join(map(re.escape, text))


def shell(session: Session, command: str) -> str:
    """Runs a command at the default guest's prompt, and gives what it printed, without tags."""
    session.send(f"echo BEGIN''S; {command}; echo END''S\n")
    begin, end = across_pieces("BEGINS\n"), across_pieces("ENDS\n")
    printed = session.expect(re.compile(rf"{begin}(.*?)(?:\[[\w.-]+\] )?{end}", re.DOTALL))[1]
    session.expect(re.compile(across_pieces(PROMPT)))
    printed = re.sub(NOT_THE_GUESTS, "", printed)
    return re.sub(r"(?m)^\[[\w-]+\] ", "", printed).removesuffix("\n")


class Control:
    """Runs `cairn ctl`. Each method but `start` and `attempt` expects success."""

    def __init__(self, path):
        self.path = path

    def start(self, *words):
        options = ["--control", self.path, "--timeout", str(PATIENCE_SECONDS)]
        command = [BUILD / "bin/cairn", "ctl", *options, *words]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def attempt(self, *words):
        return outcome(self.start(*words))

    def __call__(self, *words):
        status, output, errors = self.attempt(*words)
        assert (status, errors) == (0, "")
        return output

    def table(self, command="list"):
        return {row["name"]: row for row in json.loads(self(command, "--json"))}

    def life(self, name):
        row = self.table()[name]
        return row["state"], row["starts"]


def until(condition):
    """For what the system does not announce."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return outcome


class System:
    """A system under `cairn run --control`."""

    def __init__(self, session, ctl):
        self.session, self.ctl = session, ctl

    @contextlib.contextmanager
    def asking(self, *words):
        """Sends a command at once, and has its answer in the list after the block.

        This saves the start of a process, and so lets a test choose the moment.
        """
        request, lines = Request.of(words), []
        with socket.socket(socket.AF_UNIX) as line:
            patience = struct.pack("ll", int(PATIENCE_SECONDS), 0)
            line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)
            connect(line, self.ctl.path)
            line.sendall(request.encode())
            yield lines
            for notice in notices_on(line.fileno()):
                if notice.channel == request.end_channel:
                    assert notice.line == "ok", words
                    return
                lines.append(notice.line)
        raise AssertionError(f"no answer to {words}")

    def ask(self, *words):
        with self.asking(*words) as lines:
            pass
        return "\n".join(lines)

    def net(self, kind, name):
        rows = json.loads(self.ask("net", "--json"))
        return next(row for row in rows if (row["kind"], row["name"]) == (kind, name))

    def await_leases(self, name, count):
        self.run(name, f"until [ $(ls /run/leases | wc -l) = {count} ]; do sleep 1; done")

    def run(self, name, command):
        """What the command printed in that guest, as one line, wherever other lines cut it."""
        self.ask("attach", name)
        self.session.send(f"r=$( {{ {command}; }} 2>&1); echo RES''ULT $? $r END\n")
        printed = ""
        while not (result := re.search(r"RESULT (\d+) (.*?) ?END", printed)):
            printed += self.session.expect(re.compile(rf"\[{name}\] (.*)\n"))[1]
        assert result[1] == "0", (command, result[2])
        return result[2]


@contextlib.contextmanager
def running(folder, guests, *options, through=(), **settings):
    ctl = Control(folder / "control")
    file = system_file(folder, *guests, **settings)
    arguments = ("run", file, "--control", ctl.path, "--cpus", "1", *options)
    with cairn(*arguments, through=through) as session:
        session.expect("[console] ready")
        yield System(session, ctl)


class Monitor:
    """QEMU's own control socket."""

    def __init__(self, path):
        self.path = path
        self.arguments = ["-qmp", f"unix:{path},server=on,wait=off"]

    def __call__(self, command, **arguments):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as stream:
            connection.settimeout(PATIENCE_SECONDS)
            connect(connection, self.path)
            for request in (
                {"execute": "qmp_capabilities"},
                {"execute": command, "arguments": arguments},
            ):
                print(json.dumps(request), file=stream, flush=True)
                reply = next(
                    each for each in map(json.loads, stream) if {"return", "error"} & {*each}
                )
                assert "return" in reply, reply
            return reply["return"]

    def instructions(self):
        """Those executed so far. Unlike the TSC, this stands still while the CPU is halted."""
        return self("query-replay")["icount"]
