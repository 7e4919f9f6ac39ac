"""Gives one NVMe partition to bare Linux, to a guest of KVM and to a guest of Cairn."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import kvm
import shells
import systems
from cairn.build import Build
from cairn.emulator import Machine
from cairn.image import Module
from cairn.sizes import MEBIBYTE, PAGE
from shells import Shell
from systems import BenchError, Linux

PAGES_SIZE = 64 * MEBIBYTE
PARTITION = "/dev/nvme0n1p1"
CONTROLLER = "1b36:0010"  # QEMU's NVMe.
NO_SCHEDULER = "echo none | tee /sys/block/*/queue/scheduler >/dev/null"

# Options of QEMU's drive and of its device. Each setting is a disk of the one guest.
KVM_SETTINGS = {
    f"{aio}, {name}": (f"aio={aio}", options)
    for aio in ("native", "io_uring")
    for name, options in {
        "iothread": "iothread=thread",
        "main loop": "ioeventfd=on",
        "no ioeventfd": "ioeventfd=off",
    }.items()
}


def devices(system: str) -> list[str]:
    """The partition's names in that system's shell: under KVM, one for each setting."""
    if system in ("bare", "assigned"):
        return [PARTITION]
    count = len(KVM_SETTINGS) if system == "kvm" else 1
    return [f"/dev/vd{chr(ord('a') + number)}" for number in range(count)]


def write_pages(path: Path) -> None:
    """What disk_client.cpp expects to read."""
    pages = (number.to_bytes(PAGE, "little") for number in range(PAGES_SIZE // PAGE))
    path.write_bytes(b"".join(pages))


@contextlib.contextmanager
def disk_of(build: Build, fill: Callable[[Path], None]) -> Iterator[Path]:
    """`fill` makes the partition's contents, as a file or as a folder."""
    with tempfile.TemporaryDirectory(prefix="cairn-") as folder:
        fill(Path(folder, "contents"))
        command = [str(build.product("bin/cairn")), "disk", "create", "disk.img", "bench=contents"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        yield Path(folder, "disk.img")


def kvm_devices() -> Iterator[str]:
    yield "-object iothread,id=thread,poll-max-ns=0"
    for number, (drive, device) in enumerate(KVM_SETTINGS.values()):
        yield (
            f"-drive id=d{number},if=none,format=raw,file={PARTITION},file.locking=off,"
            f"cache=none,{drive}"
        )
        yield (
            f"-device virtio-blk-pci,drive=d{number},disable-legacy=on,modern-pio-notify=on,"
            f"{device}"
        )


def shell_on(
    build: Build, system: str, machine: Machine, driver: Sequence[Module] = ()
) -> AbstractContextManager[Shell]:
    """Cairn's systems are "assigned", "direct" and "bounce"."""
    linux = Linux(build.product("guest/vmlinuz"), build.product("bench/disk-client.img"))
    if system == "bare":
        return shells.bare(linux, machine)
    if system == "kvm":
        return shells.under_kvm(kvm.host(build, linux, [NO_SCHEDULER], [*kvm_devices()]), machine)
    if system == "assigned":
        services, keys = [], f"pci={CONTROLLER}"
    else:
        services = [build.component("blksvc", "blksvc"), *(driver or [build.disk_driver("nvme")])]
        keys = f"disk0.partition=bench disk0.dma={system}"
    image = systems.linux_guest_image(build, "disk", services, keys, linux)
    return shells.under_cairn(image, machine)


@contextlib.contextmanager
def client(build: Build, system: str, driver: Sequence[Module] = ()) -> Iterator[Shell]:
    """A shell in which disk_client.cpp reads the input."""
    with (
        disk_of(build, write_pages) as disk,
        shell_on(build, system, Machine(disks=[disk]), driver) as shell,
    ):
        shell.ask(f"{NO_SCHEDULER}; disk-client {' '.join(devices(system))}")
        yield shell


def limit_disk(shell: Shell, iops: int) -> None:
    if refusal := shell.probe.monitor(f"block_set_io_throttle disk0 0 0 0 {iops} 0 0"):
        raise BenchError(f"QEMU does not limit its disk: {refusal}")
