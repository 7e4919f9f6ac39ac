"""Brings up the disk client on bare Linux, under KVM and under Cairn, on one emulated machine."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import kvm
import probe
import systems
from cairn.build import Build
from cairn.emulator import Machine
from cairn.image import Module
from cairn.sizes import MEBIBYTE, PAGE
from probe import Probe
from systems import PROMPT, BenchError, Linux

PARTITION_SIZE = 64 * MEBIBYTE
PARTITION = "/dev/nvme0n1p1"
CONTROLLER = "1b36:0010"  # QEMU's NVMe.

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


@dataclass(frozen=True)
class Client:
    """disk_client.cpp, whose output comes on `channel`."""

    probe: Probe
    channel: str = ""

    def start(self, disks: Sequence[str]) -> None:
        self.probe.expect(self.channel, PROMPT)
        schedulers = "for each in /sys/block/*/queue/scheduler; do echo none >$each; done"
        self.command(f"{schedulers}; stty -echo; disk-client {' '.join(disks)}")
        self.probe.log_exits()

    def command(self, line: str) -> None:
        self.probe.say(f"{line}\n")
        self.probe.await_output()
        self.probe.expect(self.channel, "ok\n")

    def limit_disk(self, iops: int) -> None:
        if refusal := self.probe.monitor(f"block_set_io_throttle disk0 0 0 0 {iops} 0 0"):
            raise BenchError(f"QEMU does not limit its disk: {refusal}")


def linux(build: Build) -> Linux:
    return Linux(build.product("guest/vmlinuz"), build.product("bench/disk-client.img"))


def make_disk(build: Build, folder: Path) -> Path:
    pages = (number.to_bytes(PAGE, "little") for number in range(PARTITION_SIZE // PAGE))
    (folder / "pages").write_bytes(b"".join(pages))
    command = [str(build.product("bin/cairn")), "disk", "create", "disk.img", "bench=pages"]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return folder / "disk.img"


@contextlib.contextmanager
def boot(build: Build, system: Path | Linux) -> Iterator[Probe]:
    with tempfile.TemporaryDirectory(prefix="cairn-") as folder:
        disk = make_disk(build, Path(folder))
        with probe.boot(system, Machine(memory=768 * MEBIBYTE, disks=[disk])) as running:
            yield running


@contextlib.contextmanager
def bare(build: Build) -> Iterator[Client]:
    with boot(build, linux(build)) as running:
        client = Client(running)
        client.start([PARTITION])
        yield client


def kvm_host(build: Build) -> Linux:
    words = ["-object iothread,id=thread,poll-max-ns=0"]
    for number, (drive, device) in enumerate(KVM_SETTINGS.values()):
        words += [
            f"-drive id=d{number},if=none,format=raw,file={PARTITION},file.locking=off,"
            f"cache=none,{drive}",
            f"-device virtio-blk-pci,drive=d{number},disable-legacy=on,modern-pio-notify=on,"
            f"{device}",
        ]
    return kvm.host(build, linux(build), [], words)


@contextlib.contextmanager
def under_kvm(build: Build) -> Iterator[Client]:
    with boot(build, kvm_host(build)) as running:
        running.expect("", PROMPT)
        scheduler = "echo none >/sys/block/nvme0n1/queue/scheduler"
        running.say(f"{scheduler}; {kvm.START}")
        client = Client(running)
        client.start([f"/dev/vd{chr(ord('a') + number)}" for number in range(len(KVM_SETTINGS))])
        yield client


@contextlib.contextmanager
def assigned(build: Build) -> Iterator[Client]:
    image = systems.linux_guest_image(build, "disk", [], f"pci={CONTROLLER}", linux(build))
    with boot(build, image) as running:
        client = Client(running, "linux")
        client.start([PARTITION])
        yield client


@contextlib.contextmanager
def cairn(build: Build, dma: str, driver: Sequence[Module] = ()) -> Iterator[Client]:
    services = [build.component("blksvc", "blksvc"), *(driver or [build.disk_driver("nvme")])]
    keys = f"disk0.partition=bench disk0.dma={dma}"
    image = systems.linux_guest_image(build, "disk", services, keys, linux(build))
    with boot(build, image) as running:
        client = Client(running, "linux")
        client.start(["/dev/vda"])
        yield client
