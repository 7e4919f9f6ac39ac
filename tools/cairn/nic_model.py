"""Runs the model of the Intel 82599 (test/82599) beside QEMU, which reaches it by vfio-user."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cairn.build import find_build
from cairn.emulated_nic import WIRE
from cairn.errors import CrashError
from cairn.external import OpenFile, child
from cairn.sizes import format_size

# QEMU makes this device last, when those of the user's that name no address have taken low slots.
SLOT = 0x1D
SOCKET = "82599.socket"


@dataclass(frozen=True)
class Model:
    """A running model. QEMU must inherit `descriptors`."""

    process: subprocess.Popen[bytes]
    folder: int
    wire: int

    @property
    def descriptors(self) -> list[int]:
        return [self.folder, self.wire]

    def qemu_arguments(self, memory: int) -> Iterator[str]:
        device = {
            "driver": "vfio-user-pci",
            "id": "nic",
            "addr": f"{SLOT:#x}",
            "socket": {"type": "unix", "path": f"{OpenFile(self.folder)}/{SOCKET}"},
            "rombar": 0,
            # The model times the waits between accesses, so it must see each when it is made.
            "x-no-posted-writes": True,
            "x-msg-timeout": 3_600_000,  # In ms. After it, a busy host would look like a lost card.
        }
        yield from ("-object", f"memory-backend-memfd,id=ram,size={format_size(memory)},share=on")
        yield from ("-machine", "memory-backend=ram", "-device", json.dumps(device))
        yield from ("-netdev", f"socket,id=model,fd={self.wire}")
        for end in (WIRE, "model"):
            yield from ("-netdev", f"hubport,id={end}-port,hubid=0,netdev={end}")

    def toggle_cable(self) -> None:
        self.process.send_signal(signal.SIGRTMIN)

    def toggle_module(self) -> None:
        self.process.send_signal(signal.SIGRTMIN + 1)

    @contextlib.contextmanager
    def guarding(self, qemu: subprocess.Popen[bytes]) -> Iterator[None]:
        """Stops the machine if the model fails. QEMU would go on without the device."""

        def watch() -> None:
            if self.process.wait() != 0:
                qemu.kill()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            self.process.kill()
            watcher.join()


@contextlib.contextmanager
def start_model(folder: Path) -> Iterator[Model]:
    """If the model has refused anything, the block ends with that, whatever else happened in it."""
    program = find_build().product("bin/82599-model")
    with contextlib.ExitStack() as stack:
        # By descriptor, because a socket's path may have only 107 bytes.
        folder_descriptor = os.open(folder, os.O_PATH)
        stack.callback(os.close, folder_descriptor)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"{OpenFile(folder_descriptor)}/{SOCKET}")
        listener.listen()
        ours, theirs = map(stack.enter_context, socket.socketpair())
        errors = stack.enter_context((folder / "82599.log").open("w+", errors="replace"))
        sockets = (listener.fileno(), ours.fileno())
        command = [str(program), *map(str, sockets)]
        with child(command, stderr=errors, pass_fds=sockets) as process:
            try:
                yield Model(process, folder_descriptor, theirs.fileno())
            finally:
                errors.seek(0)
                if lines := errors.read().splitlines():
                    raise CrashError(f"the 82599's model stopped the run: {lines[0]}", *lines[1:])
                if process.poll() not in (None, 0, -signal.SIGKILL):
                    raise CrashError(f"the 82599's model crashed with status {process.returncode}")
