"""What each subcommand of `cairn` does."""

import argparse
import contextlib
import dataclasses
import itertools
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cairn import emulator
from cairn.authority import make_graph
from cairn.backtrace import Symbols, explain_log, find_binutil
from cairn.build import Build
from cairn.check import check_system
from cairn.control import serve_control
from cairn.ctl import ask, open_line
from cairn.display import Display
from cairn.drawing import FORMATS
from cairn.errors import CairnError, RefusedError, TimedOutError, printable, quoted
from cairn.fitting import fitting_machine, idle_forwards
from cairn.image import make_image
from cairn.keyboard import UserLeftError, open_keyboard
from cairn.keys import schema_text
from cairn.module_list import compile_report, compile_system, kernel_module
from cairn.profile_report import Report, report_files
from cairn.protocol import Request
from cairn.recording import Recording, explain_refusal, record
from cairn.session import Session
from cairn.sizes import format_size
from cairn.system import System
from cairn.system_file import read_system
from cairn.uplink import Uplink

SHOWN_ROWS = 15
NO_IOMMU_WARNING = (
    "warning: Bochs has no IOMMU, so this run sets allow_no_iommu = true; "
    "a device could reach all memory"
)


def checked_system(path: Path, build: Build) -> System:
    system = read_system(path)
    check_system(system, build)
    return system


def attached_guest(system: System, chosen: str | None, *, first_of_many: bool) -> str | None:
    names = [guest.name for guest in system.workloads()]
    if chosen is None:
        return names[0] if len(names) == 1 or first_of_many else None
    if chosen not in names:
        raise RefusedError(
            f"--attach: there is no guest {quoted(chosen)}; use one of: {', '.join(names)}"
        )
    return chosen


def check_is_no_input(option: str, output: Path, system: System) -> None:
    if output.exists() and any(map(output.samefile, [system.document.path, *system.files()])):
        raise RefusedError(
            f"{option}: {quoted(output)} is one of the system's files; choose another name"
        )


def check_can_create(output: Path) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise RefusedError(f"-o: cannot create {quoted(output)}; name a file in an existing folder")
    if not os.access(output.parent, os.W_OK):
        raise RefusedError(f"-o: cannot write in {quoted(output.parent)}; use a folder of yours")


def write_image(
    output: Path, system: System, build: Build, attached: str | None, *, menu: bool
) -> None:
    modules = [entry.module for entry in compile_system(system, build, attached)]
    report = compile_report(system, build) if menu else []
    make_image(output, kernel_module(system, build), modules, report)


@contextlib.contextmanager
def time_limit(seconds: float | None, outcome: str) -> Iterator[None]:
    """A signal, so that the limit also holds while nobody reads the output."""

    def expire(*_: object) -> None:
        raise TimedOutError(f"{outcome} after {seconds:g} seconds; raise --timeout to wait longer")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def check(options: argparse.Namespace, build: Build) -> int:
    system = checked_system(options.file, build)
    guests = ", ".join(
        f"{guest.name} ({format_size(guest.memory)})" for guest in system.workloads()
    )
    print(printable(f"{system.document.path}: ok: {guests}"))
    return 0


def build_image(options: argparse.Namespace, build: Build) -> int:
    system = checked_system(options.file, build)
    attached = attached_guest(system, options.attach, first_of_many=False)
    output: Path = options.output
    check_is_no_input("-o", output, system)
    check_can_create(output)
    write_image(output, system, build, attached, menu=True)
    print(printable(f"{output}: an image for BIOS and UEFI, for a CD or a USB stick"))
    return 0


def run(options: argparse.Namespace, build: Build) -> int:
    return run_system(checked_system(options.file, build), options, build)


def profile(options: argparse.Namespace, build: Build) -> int:
    system = checked_system(options.file, build)
    if options.cpu == "intel":
        raise RefusedError("--cpu: Bochs cannot count for a profile; use --cpu amd")
    find_binutil("addr2line")
    for output in report_files(options.output):
        check_is_no_input("-o", output, system)
        check_can_create(output)
    with record(build, system) as recording:
        options.icount = True
        options.emulator_arguments = [*recording.arguments, *options.emulator_arguments]
        starts = [] if options.start else [b""]
        try:
            status = run_system(system, options, build, lambda: starts.append(recording.snapshot()))
        except RefusedError as error:
            raise explain_refusal(error) from None
        except (CairnError, SystemExit, BrokenPipeError):  # A crash, the timeout or a signal.
            report_profile(system, options, recording, starts)
            raise
        has_profile = report_profile(system, options, recording, starts)
    return status or (0 if has_profile else RefusedError.status)


def report_profile(
    system: System, options: argparse.Namespace, recording: Recording, starts: list[bytes]
) -> bool:
    counts = recording.counts(starts[0], recording.snapshot()) if starts else None
    if not counts or not counts.executed:
        cause = "nothing has run" if starts else f"--from: {quoted(options.start)} never came"
        print(printable(f"{cause}, so there is no profile"), file=sys.stderr)
        return False
    report = Report(str(system.document.path), counts)
    report.write(options.output)
    files = ", ".join(map(str, report_files(options.output)))
    print("", *report.lines(SHOWN_ROWS), printable(f"Wrote {files}."), sep="\n")
    return True


def run_system(
    system: System,
    options: argparse.Namespace,
    build: Build,
    at_start: Callable[[], None] | None = None,
) -> int:
    # An attached guest can draw on a terminal, so among several the user must pick it.
    attached = attached_guest(system, options.attach, first_of_many=not sys.stdout.isatty())
    machine = fitting_machine(system, build, options)
    if machine.pcap:
        check_is_no_input("--pcap", machine.pcap, system)
    for warning in idle_forwards(system, options.forward):
        print(warning, file=sys.stderr)
    has_devices = system.disks() or system.needs_uplink()
    if machine.cpu == "intel" and has_devices and not system.allow_no_iommu:
        print(NO_IOMMU_WARNING, file=sys.stderr)
        system = dataclasses.replace(system, allow_no_iommu=True)
    # The file's consoles are those of a real machine. The emulator's is COM1, and nobody sees more.
    system = dataclasses.replace(
        system, serial="com1", serial_baud=None, serial_clock=None, serial_irq=None, screen=False
    )
    uplink = Uplink()
    with contextlib.ExitStack() as stack:
        control = options.control and stack.enter_context(serve_control(options.control, uplink))
        image = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cairn-")), "run.iso")
        write_image(image, system, build, attached, menu=False)
        keyboard = stack.enter_context(open_keyboard())
        display = stack.enter_context(contextlib.closing(Display(sys.stdout.buffer)))
        stack.enter_context(time_limit(options.timeout, "stopped"))
        stack.enter_context(contextlib.suppress(UserLeftError))
        if keyboard.interactive:
            print(
                "Booting. Ctrl-] q leaves; Ctrl-] n attaches the next guest; Ctrl-] m manages.",
                flush=True,
            )
        session = Session(keyboard, display, uplink, control, Symbols(build, system), options.until)
        if at_start and options.start:
            session.await_text(options.start, at_start)
        for boots in itertools.count():
            with emulator.boot(image, machine, rebooted=boots > 0) as running:
                if (status := session.run(running)) is not None:
                    return status
    return 0


def ctl(options: argparse.Namespace, _: Build) -> int:
    request = Request.of([*options.words, *(["--json"] if options.json else [])])
    outcome = f"{quoted(request.command)}, which may still run, had no answer"
    with time_limit(options.timeout, outcome), open_line(options.control, options.baud) as line:
        answer = ask(line, request)
    sys.stdout.buffer.write(answer.encode())
    return 0


def graph(options: argparse.Namespace, build: Build) -> int:
    system = checked_system(options.file, build)
    lines = FORMATS[options.format](make_graph(system, build, options.nic))
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
    return 0


def schema(_options: argparse.Namespace, _build: Build) -> int:
    sys.stdout.write(schema_text())
    return 0


def sdk(_: argparse.Namespace, build: Build) -> int:
    print(build.product("sdk/mk/sdk.mk").parents[1])
    return 0


def backtrace(options: argparse.Namespace, build: Build) -> int:
    log = sys.stdin.buffer.read() if options.log == "-" else Path(options.log).read_bytes()
    system = read_system(options.system) if options.system else None
    lines = list(explain_log(log, Symbols(build, system)))
    if not lines:
        raise RefusedError(
            f"{options.log}: no line starts with [root] or [kernel] and reports a crash; "
            "save the serial line as it is, without time stamps"
        )
    print(*map(printable, lines), sep="\n")
    return 0
