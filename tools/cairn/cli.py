"""The `cairn` command: its error messages and its exit statuses."""

import os
import signal
import sys
from typing import NoReturn

from cairn.arguments import parse_arguments
from cairn.build import find_build
from cairn.errors import CairnError, RefusedError, printable

KILLED_BY = 128


def leave(number: int, _: object) -> NoReturn:
    """Unwinds, which ends the emulator and restores the terminal."""
    sys.exit(KILLED_BY + number)


def report(error: CairnError) -> int:
    for line in error.args:
        print(printable(line), file=sys.stderr)
    return error.status


def main() -> NoReturn:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)
    # Otherwise the next file opened would take the place of a closed standard stream.
    while os.open(os.devnull, os.O_RDWR) <= 2:
        pass
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    try:
        options = parse_arguments(sys.argv[1:])
        status = options.action(options, find_build())
        sys.stdout.flush()
    except CairnError as error:
        status = report(error)
    except BrokenPipeError:
        os._exit(KILLED_BY + signal.SIGPIPE)
    except OSError as error:
        status = report(RefusedError(f"{error.filename or 'cairn'}: {error.strerror or error}"))
    sys.exit(status)
