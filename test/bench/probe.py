"""Talks to a system in QEMU, and counts from outside what its one CPU does."""

import contextlib
import functools
import itertools
import json
import re
import select
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from cairn import emulator
from cairn.build import find_build
from cairn.emulator import Emulator, Machine
from cairn.pvh import unpacked_kernel
from cairn.recording import Recording, record
from cairn.wire import Decoder, Text
from counts import Log
from systems import FAILURE, PATIENCE_SECONDS, BenchError, Linux
from tracing import GdbStub

QUIET_SECONDS = 0.002

# A system that needs more instructions than these spins.
MOST_FOR_COMMAND = 500_000_000
MOST_FOR_TURN = 30_000_000

# One that runs fewer than these for so many seconds on end has lost a wake-up.
IDLE_IN_A_SECOND, MOST_IDLE_SECONDS = 5_000_000, 15


class Probe:
    """`heard` holds the text since `say` for each of Cairn's channels, and under "" all of it."""

    def __init__(
        self,
        running: Emulator,
        qmp: TextIO,
        log: Path,
        recording: Recording,
        hosts_kvm: bool,
    ) -> None:
        self.heard: dict[str, str] = {}
        self._process = running.process
        self._serial = running.serial
        self._qmp = qmp
        self._log = log
        self._logged = 0
        self._recording = recording
        self._recorded = b""
        self._hosts_kvm = hosts_kvm
        self._decoder = Decoder()
        self.ask("qmp_capabilities")

    def ask(self, command: str, arguments: dict[str, str] | None = None) -> Any:
        self._qmp.write(json.dumps({"execute": command, "arguments": arguments or {}}))
        self._qmp.flush()
        for line in self._qmp:
            answer = json.loads(line)
            if "error" in answer:
                raise BenchError(f"QEMU refused {command}: {answer['error']['desc']}")
            if "return" in answer:
                return answer["return"]
        raise BenchError("QEMU ended while it was measured")

    def monitor(self, command: str) -> str:
        return str(self.ask("human-monitor-command", {"command-line": command}))

    def say(self, text: str) -> None:
        self.heard = {}
        self._serial.sendall(text.encode())

    def manage(self, command: str, then: str = "") -> None:
        """The answer comes on the channel "manage/1"."""
        self.say(f"\x1d:1 {command}\r{then}")

    def await_answer(self) -> None:
        self.expect("manage/1/end", "ok\n")

    def expect(self, channel: str, pattern: str) -> re.Match[str]:
        while not (found := re.search(pattern, self.heard.get(channel, ""))):
            self._hear(repr(pattern))
        return found

    def _hear(self, awaited: str) -> None:
        try:
            data = self._serial.recv(1 << 16)
        except OSError:
            data = b""
        tagged = [p for p in self._decoder.feed(data) if isinstance(p, Text) and p.channel]
        for piece in (Text("", data), *tagged):
            text = piece.data.replace(b"\r", b"").decode(errors="replace")
            self.heard[piece.channel] = self.heard.get(piece.channel, "") + text
        if not data or any(map(FAILURE.search, self.heard.values())):
            raise BenchError(f"{awaited} did not come after:\n{self.heard[''][-3000:]}")

    def await_output(self, most: int = MOST_FOR_COMMAND) -> None:
        """Notices sooner than `expect` that the system spins or hangs."""
        self.await_readable(self._serial, most)

    def await_readable(self, source: socket.socket, most: int = MOST_FOR_TURN) -> None:
        start = count = self.instructions()
        idle_seconds = 0
        while source not in (ready := select.select([source, self._serial], [], [], 1)[0]):
            if ready:
                self._hear("an answer")
                continue
            last, count = count, self.instructions()
            idle_seconds = idle_seconds + 1 if count - last < IDLE_IN_A_SECOND else 0
            if count > start + most or idle_seconds > MOST_IDLE_SECONDS:
                raise BenchError("the system has stopped answering")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """The emulator takes no input during the block."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def debugger(self) -> Iterator[GdbStub]:
        """During the block, the machine runs only when the stub lets it."""
        path = self._log.with_name("gdb")
        self.ask("stop")
        self.monitor(f"gdbserver unix:{path},server=on,wait=off")
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(path))
            connection.settimeout(PATIENCE_SECONDS)
            stub = GdbStub(connection)
            try:
                yield stub
            except TimeoutError:
                raise BenchError("the system does not reach its breakpoint") from None
            stub.ask("D")
        self.monitor("gdbserver none")

    def instructions(self) -> int:
        """Those executed so far. Unlike the TSC, this stands still while the CPU is halted."""
        return int(self.ask("query-replay")["icount"])

    def instructions_at_rest(self) -> int:
        samples = itertools.pairwise(self._samples("come to rest"))
        return next(
            now
            for last, now in samples
            if now == last and "HLT=1" in self.monitor("info registers")
        )

    def await_instructions(self, count: int) -> None:
        next(now for now in self._samples("get to work") if now >= count)

    def _samples(self, awaited: str) -> Iterator[int]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        limit = self.instructions() + MOST_FOR_TURN
        while (count := self.instructions()) < limit and time.monotonic() < deadline:
            yield count
            time.sleep(QUIET_SECONDS)
        raise BenchError(f"the system does not {awaited}")

    def log_exits(self) -> None:
        """QEMU logs each VM entry and exit along with the code that it translates."""
        self.monitor("log in_asm")

    def new_log(self) -> Log:
        """Of the time since the last call."""
        with self._log.open() as log:
            log.seek(self._logged)
            text = log.read()
        self._logged += len(text)
        start, self._recorded = self._recorded, self._recording.snapshot()
        counts = functools.partial(self._recording.counts, start, self._recorded)
        return Log.of(text, counts, hosts_kvm=self._hosts_kvm)


@contextlib.contextmanager
def boot(system: Path | Linux, machine: Machine) -> Iterator[Probe]:
    """Each system runs with the profiler, which slows the CPU and so makes devices seem faster."""
    with (
        tempfile.TemporaryDirectory(prefix="cairn-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
        record(find_build()) as recording,
    ):
        listener.bind(f"{folder}/qmp")
        listener.listen()
        listener.settimeout(PATIENCE_SECONDS)
        arguments = ["-qmp", f"unix:{folder}/qmp", "-D", f"{folder}/log", *machine.arguments]
        arguments += recording.arguments
        image = system if isinstance(system, Path) else Path(folder, "no-disc")
        if isinstance(system, Linux):
            image.touch()
            arguments += ["-kernel", str(unpacked_kernel(system.kernel))]
            arguments += ["-initrd", str(system.initrd), "-append", system.command_line]
        with (
            emulator.boot(image, replace(machine, icount=True, arguments=arguments)) as running,
            listener.accept()[0] as connection,
            connection.makefile("rw") as qmp,
        ):
            connection.settimeout(PATIENCE_SECONDS)
            running.serial.settimeout(PATIENCE_SECONDS)
            hosts_kvm = isinstance(system, Linux) and system.hosts_kvm
            yield Probe(running, qmp, Path(folder, "log"), recording, hosts_kvm)
