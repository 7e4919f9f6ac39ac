"""Joins a running emulator to standard input and output and the control socket,
and decides when the run is over."""

import re
import select
import socket
import time
from collections import defaultdict
from collections.abc import Callable

from cairn.backtrace import Backtrace, Symbols, describe, is_crash, is_panic, parse_backtrace
from cairn.control import ControlServer
from cairn.display import Display, Sanitizer
from cairn.emulator import Emulator
from cairn.errors import CairnError, CrashError, RefusedError
from cairn.keyboard import Keyboard
from cairn.protocol import REBOOTING, ROOM_CHANNEL, TOOLS_CHANNEL
from cairn.uplink import Uplink
from cairn.wire import FOREIGN, Decoder, Notice, Text

SUCCESS, CRASHED = 0, 1

# How long to wait for the rest of a matched line, or of the kernel's last words.
GRACE_SECONDS = 1.0
MOST_UNSENT_BYTES = 1 << 16
TICK_SECONDS = 0.1


def is_for_the_user(channel: str) -> bool:
    return channel not in (FOREIGN, ROOM_CHANNEL) and not TOOLS_CHANNEL.fullmatch(channel)


class Search:
    """Looks for text in each channel's tagged lines, however they are cut and interleaved."""

    def __init__(self, wanted: str) -> None:
        self._wanted = wanted
        self._tails: defaultdict[str, str] = defaultdict(lambda: "\n")

    def finds(self, channel: str, plain: str) -> bool:
        tail = self._tails[channel]
        if plain and tail.endswith("\n"):
            tail += f"[{channel}] "
        tail += plain
        self._tails[channel] = tail[-len(self._wanted) :]
        return self._wanted in tail


class Session:
    def __init__(
        self,
        keyboard: Keyboard,
        display: Display,
        uplink: Uplink,
        control: ControlServer | None,
        symbols: Symbols,
        until: str | None,
    ) -> None:
        self._keyboard = keyboard
        self._display = display
        self._uplink = uplink
        self._control = control
        self._symbols = symbols
        self._search = Search(until) if until else None
        self._sanitizers: defaultdict[str, Sanitizer] = defaultdict(Sanitizer)
        self._booted = False
        self._rebooting = False
        self._saw_crash = False
        self._matched_channel: str | None = None
        self._status: int | None = None
        self._end = float("inf")
        self._awaited: tuple[Search, Callable[[], None]] | None = None

    def await_text(self, text: str, then: Callable[[], None]) -> None:
        """`until` counts only from there on."""
        self._awaited = Search(text), then

    def run(self, emulator: Emulator) -> int | None:
        """Gives the exit status, or None if the machine reset as told and must be booted again."""
        decoder = Decoder()
        self._rebooting, self._end = False, float("inf")
        emulator.serial.setblocking(False)
        while time.monotonic() < self._end and self._exchange(emulator.serial, decoder):
            self._display.flush()
        if self._status is None and not self._rebooting:
            raise self._explain_stop(emulator)
        return self._status

    def _exchange(self, serial: socket.socket, decoder: Decoder) -> bool:
        """Moves what can be moved, and tells whether the emulator still runs."""
        readers: list[socket.socket | Keyboard] = [serial]
        if self._keyboard.is_open and (
            self._keyboard.interactive or self._uplink.backlog < MOST_UNSENT_BYTES
        ):
            readers.append(self._keyboard)
        writers = [serial] if self._uplink.outgoing() else []
        if self._control:
            readers += self._control.readers()
            writers += self._control.writers()
        readable, writable, _ = select.select(readers, writers, [], TICK_SECONDS)
        if self._keyboard in readable:
            self._uplink.type(self._keyboard.read())
        if serial in writable:
            try:
                self._uplink.sent(serial.send(self._uplink.outgoing()))
            except ConnectionError:
                self._uplink.pause()
        running = serial not in readable or self._receive(serial, decoder)
        if self._control:
            self._control.serve(readable)
        return running

    def _receive(self, serial: socket.socket, decoder: Decoder) -> bool:
        try:
            data = serial.recv(1 << 16)
        except ConnectionError:
            return False
        for event in decoder.feed(data):
            if time.monotonic() >= self._end:
                break
            if isinstance(event, Notice):
                self._heed(event)
            elif is_for_the_user(event.channel):
                self._show(event)
        return bool(data)

    def _show(self, text: Text) -> None:
        self._booted = True
        plain = self._sanitizers[text.channel].feed(text.data)
        self._display.show(text, plain)
        if self._awaited:
            search, then = self._awaited
            if search.finds(text.channel, plain):
                self._awaited = None
                then()
        elif self._status is None and self._search and self._search.finds(text.channel, plain):
            self._matched_channel = text.channel
            self._finish(SUCCESS, GRACE_SECONDS)
        if text.channel == self._matched_channel and plain.endswith("\n"):
            self._finish(SUCCESS, 0)

    def _heed(self, notice: Notice) -> None:
        self._uplink.heed(notice)
        if self._control:
            self._control.heed(notice)
        if backtrace := parse_backtrace(notice):
            self._show_backtrace(notice.channel, backtrace)
        elif notice.channel == "console":
            self._display.take_back()
        elif is_panic(notice):
            self._finish(CRASHED, GRACE_SECONDS)
        elif notice == REBOOTING:
            self._rebooting = True
        elif notice.channel == "kernel" and self._rebooting:
            # QEMU ends at a reset. Bochs boots again, but its TSC-deadline timer no longer works.
            self._end = 0
        elif is_crash(notice):
            self._saw_crash = True  # Root forgets it at a reboot.
        elif notice.channel == "root" and (end := re.fullmatch(r"exit status (\d)", notice.line)):
            self._finish(CRASHED if self._saw_crash else int(end[1]), 0)

    def _show_backtrace(self, writer: str, backtrace: Backtrace) -> None:
        try:
            lines = describe(backtrace, self._symbols)
        except CairnError as error:
            lines = [f"cannot name the functions: {error.args[0]}"]
        for line in lines:
            self._show(Text(f"{writer}/backtrace", f"{line}\n".encode()))

    def _finish(self, status: int, delay: float) -> None:
        """The first verdict stands."""
        if self._status is None:
            self._status = status
        self._end = min(self._end, time.monotonic() + delay)

    def _explain_stop(self, emulator: Emulator) -> Exception:
        failed = emulator.process.wait() != 0
        complaints = emulator.complaints() if failed else []
        if self._booted:
            return CrashError("the machine stopped or reset before its guests ended", *complaints)
        return RefusedError(
            "the machine stopped before Cairn started; check --memory and any arguments after --",
            *complaints,
        )
