"""Management requests and their answers (docs/managing.md), for both ends of a control socket."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cairn.errors import RefusedError, quoted
from cairn.wire import ATTENTION, TAGGED, Notice

READY = Notice("console", "ready")
REBOOTING = Notice("root", "rebooting the machine")
ROOM_CHANNEL = "manage/room"

# The tools draw numbers of nine digits, and leave shorter ones to people who type requests.
FIRST_NUMBER = 10**8
TOOLS_CHANNEL = re.compile(r"manage/[0-9]{9}(/end)?")

WORD = re.compile(r"[!-~]+")
LONGEST_COMMAND = 64
REQUEST = re.compile(rb"\x1d:([1-9][0-9]{0,8}) ([ -~]{1,%d})\r" % LONGEST_COMMAND)
LONGEST_REQUEST = len(b"]:123456789 \r") + LONGEST_COMMAND

# Those of services/console/shell.cpp, each with its argument and what it does.
COMMANDS = {
    "list": ("", "each guest's and service's state"),
    "stats": ("", "their CPU time, memory and exits"),
    "net": ("", "the networks' addresses, leases and counters"),
    "devices": ("", "the PCI functions, and their owners"),
    "start": ("NAME", "starts a guest"),
    "stop": ("NAME", "presses its power button, and kills it after its stop_timeout"),
    "restart": ("NAME", "stops it, and starts it again"),
    "kill": ("NAME", "destroys a guest or a service without asking"),
    "log": ("NAME", "its last output; NAME/vmm gives that of a guest's VMM"),
    "attach": ("NAME", "joins the console to that guest's serial port"),
    "reboot": ("", "stops all guests, and resets the machine"),
    "poweroff": ("", "stops all guests, and turns the machine off"),
    "help": ("", "the commands that the running system knows"),
}
READ_ONLY = ("list", "stats", "net", "devices", "log", "help")


@dataclass(frozen=True)
class Request:
    number: int
    command: str

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        """The number is random, so that a late answer to another program is not taken for ours."""
        for word in words:
            if not WORD.fullmatch(word):
                raise RefusedError(
                    f"{quoted(word)} cannot be a word of a command; give each word as an "
                    "argument of its own, in ASCII without spaces or control characters"
                )
        command = " ".join(words)
        if len(command) > LONGEST_COMMAND:
            raise RefusedError(
                f"{quoted(command)} is too long for a command; "
                f"use at most {LONGEST_COMMAND} characters"
            )
        return cls(FIRST_NUMBER + secrets.randbelow(9 * FIRST_NUMBER), command)

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        found = REQUEST.fullmatch(data)
        return cls(int(found[1]), found[2].decode()) if found and found[2].strip() else None

    def encode(self) -> bytes:
        return ATTENTION + f":{self.number} {self.command}\r".encode()

    @property
    def words(self) -> list[str]:
        return self.command.split()

    @property
    def channel(self) -> str:
        return f"manage/{self.number}"

    @property
    def end_channel(self) -> str:
        return f"{self.channel}/end"

    @property
    def can_be_repeated(self) -> bool:
        return self.words[0] in READ_ONLY

    @property
    def restarts_console(self) -> bool:
        verb, *names = self.words
        return verb in ("kill", "restart") and names in (["console"], ["serial"])

    @property
    def ends_machine(self) -> bool:
        return self.words in (["reboot"], ["poweroff"])


def encode_line(notice: Notice) -> bytes:
    return TAGGED + f"[{notice.channel}] {notice.line}\r\n".encode()
