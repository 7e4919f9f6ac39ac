"""Runs other programs: emulators, and the tools that make partition tables and file systems."""

import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from cairn.errors import RefusedError, find_program

MOST_COMPLAINTS = 12
PR_SET_PDEATHSIG = 1


class OpenFile(int):
    """A descriptor as an argument: the tool gets that very file, and never parses its name."""

    def __str__(self) -> str:
        return f"/proc/self/fd/{int(self)}"


@contextlib.contextmanager
def child(command: Sequence[str], **options: object) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a process that ends with the block, or with this process if that is killed."""
    prctl = ctypes.CDLL(None).prctl
    process: subprocess.Popen[bytes] = subprocess.Popen(  # type: ignore[call-overload]
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        **options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def run_tool(
    name: str,
    *arguments: str | Path | OpenFile,
    package: str,
    text: str = "",
    good_statuses: Collection[int] = (0,),
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    shows_progress: bool = False,
    files: Sequence[OpenFile] = (),
) -> subprocess.CompletedProcess[str]:
    """If this process is told to end, so is the tool.

    `text` is the tool's input, and `files` are those that are named within an argument.
    """
    command = [find_program(name, package=package), *map(str, arguments)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if shows_progress else subprocess.PIPE,
        pass_fds=[each for each in (*arguments, *files) if isinstance(each, OpenFile)],
        cwd=folder,
        env={**os.environ, "LC_ALL": "C.UTF-8", **(environment or {})},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        umask=0o022,
    ) as process:
        try:
            output, errors = process.communicate(text)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    if process.returncode not in good_statuses:
        complaints = [line for line in f"{output}\n{errors or ''}".splitlines() if line.strip()]
        raise RefusedError(
            f"{name} failed, and nothing was changed:", *complaints[-MOST_COMPLAINTS:]
        )
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
