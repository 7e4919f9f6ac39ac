"""Brings up a shell of one Linux: bare, under KVM or under Cairn. Counts what its commands cost."""

import contextlib
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import kvm
import probe
import systems
from cairn.build import Build
from cairn.emulator import Machine
from cairn.sizes import MEBIBYTE
from counts import Log, Round
from probe import MOST_FOR_COMMAND, Probe
from systems import GUEST_MEMORY, PROMPT, Linux

HOST_MEMORY = 768 * MEBIBYTE

# Keeps the exits in QEMU's log, and leaves out the code that it translates.
WITHOUT_CODE = ("-dfilter", "0+1")


@dataclass(frozen=True)
class Shell:
    """Its output comes on `channel`."""

    probe: Probe
    channel: str = ""

    def start(self) -> None:
        self.probe.expect(self.channel, PROMPT)
        self.run("stty -echo")
        self.probe.log_exits()

    def ask(self, line: str, most: int = MOST_FOR_COMMAND) -> None:
        """Whatever reads that line must answer "ok" within `most` instructions."""
        self.probe.say(f"{line}\n")
        self.probe.await_output(most)
        self.probe.expect(self.channel, "ok\n")

    def run(self, command: str, most: int = MOST_FOR_COMMAND) -> None:
        self.ask(answered(command), most)
        self.probe.expect(self.channel, f"(?s)ok\n.*{PROMPT}")

    @contextlib.contextmanager
    def serving(self, command: str) -> Iterator[None]:
        """Runs the command for each line, which is in $line. So little is typed during a count."""
        self.ask(f'echo ok""; while read line && [ "$line" ]; do {answered(command)}; done')
        with contextlib.suppress(GeneratorExit):  # That is how endless rounds end.
            yield
        self.probe.say("\n")
        self.probe.expect(self.channel, PROMPT)

    def count(self, line: str, most: int = MOST_FOR_COMMAND) -> tuple[int, Log]:
        """Gives the instructions from rest to rest, and QEMU's log of that time."""
        start = self.probe.instructions_at_rest()
        self.probe.new_log()
        self.ask(line, most)
        return self.probe.instructions_at_rest() - start, self.probe.new_log()

    def difference(self, once: str, twice: str, operations: int) -> Round:
        """The second line makes that many operations more, so starting and ending cancel out."""
        (short, short_log), (long, long_log) = self.count(once), self.count(twice)
        return Round.of(operations, long - short, long_log - short_log)

    def differences(self, command: str, operations: int) -> Generator[Round, None, None]:
        """The command makes as many operations as $line says."""
        with self.serving(command):
            self.ask(str(operations))
            while True:
                yield self.difference(str(operations), str(2 * operations), operations)


def answered(command: str) -> str:
    return f"{command} && echo ok'' || echo FAILED'': in the shell"


@contextlib.contextmanager
def bare(linux: Linux, machine: Machine) -> Iterator[Shell]:
    """With as much memory as a guest, since Linux sizes much by it."""
    with probe.boot(linux, replace(machine, memory=GUEST_MEMORY)) as running:
        shell = Shell(running)
        shell.start()
        yield shell


@contextlib.contextmanager
def under_kvm(host: Linux, machine: Machine) -> Iterator[Shell]:
    with probe.boot(host, replace(machine, memory=HOST_MEMORY)) as running:
        running.expect("", PROMPT)
        running.say(kvm.START)
        shell = Shell(running)
        shell.start()
        yield shell


@contextlib.contextmanager
def under_cairn(image: Path, machine: Machine) -> Iterator[Shell]:
    with probe.boot(image, replace(machine, memory=HOST_MEMORY)) as running:
        shell = Shell(running, "linux")
        shell.start()
        yield shell


def without_devices(
    build: Build, system: str, linux: Linux, cpus: int = 1
) -> AbstractContextManager[Shell]:
    """Only guests have more than one CPU, or the virtio-rng that Cairn gives to each."""
    machine = Machine(arguments=WITHOUT_CODE)
    if system == "bare":
        return bare(linux, machine)
    if system == "kvm":
        return under_kvm(
            kvm.host(
                build,
                linux,
                [],
                [f"-smp {cpus}", "-device virtio-rng-pci,disable-legacy=on,modern-pio-notify=on"],
            ),
            machine,
        )
    return under_cairn(
        systems.linux_guest_image(build, "linux", [], f"cpus={cpus}", linux), machine
    )
