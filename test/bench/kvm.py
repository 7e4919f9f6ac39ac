"""Runs this computer's QEMU under KVM inside the emulator, as what Cairn is compared with."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import systems
from cairn.build import Build
from cairn.errors import find_program
from cairn.kernel_modules import Modules
from cairn.pvh import unpacked_kernel
from cairn.sizes import MEBIBYTE, format_size
from systems import GUEST_MEMORY, BenchError, Linux

FIRMWARE = ("seabios/bios-256k.bin", "qemu/linuxboot_dma.bin", "qemu/pvh.bin", "qemu/kvmvapic.bin")
START = "sh -e /start-kvm; echo FAILED'': QEMU ended\n"
BOOTS = 10
LARGE_PAGES = GUEST_MEMORY // (2 * MEBIBYTE)

System = TypeVar("System")


def script(preparations: Sequence[str], devices: Sequence[str], command_line: str) -> str:
    """The emulator may deliver an injected interrupt again, at any point up to the next exit and
    even with interrupts off, which deadlocks Linux within seconds. An exit for the EOI makes that
    rare.
    """
    words = [
        "exec /qemu -L /firmware -nodefaults -no-user-config -display none -serial stdio",
        "-machine q35,sata=off,smbus=off,i8042=off,vmport=off -no-hpet",  # As in Cairn's guests.
        f"-accel kvm -cpu host,kvm-pv-eoi=off -m {format_size(GUEST_MEMORY)}",
        "-mem-path /large -mem-prealloc",  # QEMU fails rather than take small pages.
        f"-kernel /vmlinuz -initrd /initrd -append '{command_line}'",
        *devices,
    ]
    load = "for each in /kvm/*; do insmod $each; done"
    # On one CPU, polling would only burn instructions while the other side waits.
    no_polling = "echo 0 >/sys/module/kvm/parameters/halt_poll_ns"
    large_pages = "mkdir /large; mount -t hugetlbfs none /large"
    return "\n".join([load, no_polling, large_pages, *preparations, " ".join(words), ""])


def host(build: Build, linux: Linux, preparations: Sequence[str], devices: Sequence[str]) -> Linux:
    """Host and guest get the same kernel and initrd. In the host, `START` starts the guest."""
    qemu = Path(find_program("qemu-system-x86_64", package="qemu-system-x86"))
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", qemu], text=True))
    start = build.folder / "bench/start-kvm"
    start.write_text(script(preparations, devices, linux.command_line))
    modules = Modules(linux.kernel).files_for("kvm-amd")
    files = {
        "qemu": qemu,
        "vmlinuz": unpacked_kernel(linux.kernel),
        "initrd": linux.initrd,
        "start-kvm": start,
        **{library.lstrip("/"): Path(library) for library in libraries},
        **{f"firmware/{Path(each).name}": qemu.parents[1] / "share" / each for each in FIRMWARE},
        **{f"kvm/{number}.ko": each for number, each in enumerate(modules)},
    }
    initrd = build.folder / "bench/kvm-host.img"
    initrd.write_bytes(linux.initrd.read_bytes() + systems.archive(files))
    return Linux(
        linux.kernel, initrd, f"{linux.command_line} hugepages={LARGE_PAGES}", hosts_kvm=True
    )


def persist(
    boot: Callable[[], AbstractContextManager[System]], resume: Callable[[System], None]
) -> None:
    """Boots again if the emulator has wrecked the guest (see `script`)."""
    for boots_left in reversed(range(BOOTS)):
        with boot() as system:
            try:
                return resume(system)
            except BenchError as error:
                if not boots_left:
                    raise
                print(f"Booting KVM again: {error}", file=sys.stderr)
    return None
