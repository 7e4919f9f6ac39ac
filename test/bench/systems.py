"""Boots the systems that are measured, and reads their figures."""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cairn import emulator
from cairn.build import Build
from cairn.emulator import Machine
from cairn.image import Module, find_mkrescue, make_image
from cairn.pvh import unpacked_kernel
from cairn.sizes import MEBIBYTE, format_size
from cairn.tree import Tree, from_host, overlay, write_cpio
from cairn.wire import Decoder, Text

EMULATORS = {"amd": "QEMU, AMD-V", "intel": "Bochs, VT-x"}
GUEST = "test/guests/exits"

PATIENCE_SECONDS = 600
FAILURE = re.compile(r"FAILED: .*\n|\] panic: .*\n|Kernel panic.*\n|: (crashed|refused): .*\n")

# The last two words only shorten the boot.
LINUX_COMMAND_LINE = "console=ttyS0 mitigations=off quiet cryptomgr.notests"

# Linux is at its cheapest if it maps nothing in the IOMMU for a request, never doubts its TSC, and
# sends no packets of its own.
COUNTED_COMMAND_LINE = f"{LINUX_COMMAND_LINE} iommu=pt tsc=reliable ip=off ipv6.disable=1"
GUEST_MEMORY = 256 * MEBIBYTE
PROMPT = "guest:~# "


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Linux:
    kernel: Path
    initrd: Path
    command_line: str = COUNTED_COMMAND_LINE
    hosts_kvm: bool = False


def output_until(
    image: Path,
    cpu: str,
    ending: str,
    memory: int = Machine.memory,
    key_when: Callable[[str], bool] | None = None,
) -> str:
    """Runs on one CPU whose TSC counts instructions, until the output matches `ending`."""
    text = ""
    with emulator.boot(image, Machine(cpu=cpu, memory=memory, icount=True)) as running:
        running.serial.settimeout(PATIENCE_SECONDS)
        while not re.search(ending, text):
            if key_when and key_when(text):
                running.serial.sendall(b"!")
                key_when = None
            try:
                data = running.serial.recv(1 << 16)
            except OSError:
                data = b""
            text += data.replace(b"\r", b"").decode(errors="replace")
            if not data or (FAILURE.search(text) and not re.search(ending, text)):
                raise BenchError(f"{image.name} did not finish on {cpu}:\n{text[-3000:]}")
    return text


def said_by(prefix: str, output: str) -> str:
    """The text of all channels whose names start so."""
    pieces = Decoder().feed(output.encode())
    ours = (each for each in pieces if isinstance(each, Text) and each.channel.startswith(prefix))
    return "".join(piece.data.decode(errors="replace") for piece in ours)


def cairn_image(build: Build, name: str, modules: Sequence[Module]) -> Path:
    image = build.folder / "bench" / f"{name}.iso"
    make_image(image, build.component("kernel", "console=com1"), modules)
    return image


def basics(build: Build, console: str = "console") -> list[Module]:
    """The modules that every system has."""
    return [
        build.component("root"),
        build.component("serial", "serial"),
        build.component("console", console),
    ]


def linux_guest_image(
    build: Build,
    name: str,
    services: Sequence[Module],
    keys: str,
    linux: Linux,
    memory: int = GUEST_MEMORY,
) -> Path:
    """Cairn with one guest, "linux", which has the keyboard."""
    guest = f"guest name=linux memory={format_size(memory)} kernel=linux initrd=initrd"
    modules = [
        *basics(build, "console attach=linux"),
        *services,
        build.component("vmm", f"{guest} {keys} -- {linux.command_line}"),
        Module(unpacked_kernel(linux.kernel), "file name=linux"),
        Module(linux.initrd, "file name=initrd"),
    ]
    return cairn_image(build, name, modules)


def linux_modules(build: Build) -> Path:
    return next((build.folder / "guest/lib/modules").iterdir())


def archive(files: Mapping[str, Path]) -> bytes:
    """An initrd that holds each file at the path that is its key."""
    tree: Tree = {}
    for name, source in files.items():
        overlay(tree, from_host(source.resolve(), name))
    output = io.BytesIO()
    write_cpio(tree, output)
    return output.getvalue()


def linux_image(build: Build, name: str, kernel: Path, initrd: bytes, command_line: str) -> Path:
    """Boots Linux with no hypervisor below it."""
    image = build.folder / "bench" / f"{name}.iso"
    mkrescue = find_mkrescue()
    with tempfile.TemporaryDirectory(prefix="cairn-") as tree:
        grub = Path(tree, "boot", Path(mkrescue).name.removesuffix("-mkrescue"))
        grub.mkdir(parents=True)
        (grub / "grub.cfg").write_text(f"linux /vmlinuz {command_line}\ninitrd /initrd\nboot\n")
        Path(tree, "initrd").write_bytes(initrd)
        shutil.copy(kernel, Path(tree, "vmlinuz"))
        options = ["--fonts=", "--locales=", "--themes=", f"--output={image}"]
        subprocess.run([mkrescue, *options, tree], capture_output=True, check=True)
    return image
