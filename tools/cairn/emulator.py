"""Boots an image in QEMU (AMD-V) or Bochs (VT-x), with COM1 as a socket."""

import contextlib
import os
import re
import select
import socket
import subprocess
import tempfile
import threading
import tty
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cairn import emulated_nic, qemu11
from cairn.build import find_build
from cairn.capture import capture
from cairn.disk_file import open_disk, share_with_emulator
from cairn.emulated_nic import BOCHS_NIC, MODELLED_NIC, NICS, Forward
from cairn.errors import RefusedError, find_program, quoted
from cairn.external import OpenFile, child
from cairn.nic_model import Model, start_model
from cairn.sizes import MEBIBYTE, format_size

QEMU_CPU = "EPYC,+svm,+npt,+vgif,check=off"
UEFI_FIRMWARE = (
    "/usr/share/OVMF/OVMF_CODE_4M.fd",
    "/usr/share/OVMF/OVMF_CODE.fd",
    "/usr/share/edk2/x64/OVMF_CODE.4m.fd",
)
QEMU_IOMMUS = {"vt-d": "intel-iommu,intremap=on", "amd-vi": "amd-iommu,intremap=on"}
# Only with these does an IOMMU tell a device in another process of its mappings.
SHADOWING = {"vt-d": ",caching-mode=on", "amd-vi": ",dma-remap=on"}
MOST_CPUS = 255
MOST_DISKS = 16
MOST_SATA_DISKS = 6
# On bus 0, after the NIC. Users write these addresses into their system files.
SATA_SLOT, FIRST_NVME_SLOT = 0x03, 0x04
BOCHS_MOST_MEMORY = 2048 * MEBIBYTE
BOCHS_MOST_CPUS = 8


@dataclass(frozen=True)
class Machine:
    """The emulated computer. `arguments` go to the emulator last, so they override the rest."""

    cpu: str = "amd"
    cpus: int = 1
    memory: int = 512 * MEBIBYTE
    firmware: str = "bios"
    icount: bool = False
    iommu: str | None = "vt-d"  # Or "amd-vi". Bochs has none, whatever this says.
    disks: Sequence[Path] = ()  # Number N is the drive diskN behind the controller nvmeN.
    sata: Sequence[Path] = ()  # Number N is the drive sataN, on port N of the controller ahci.
    arguments: Sequence[str] = ()
    # A thread for each of QEMU's CPUs. Then CPU 0 must run no guest: whenever another CPU restores
    # its FPU, QEMU rewrites a word of CPU 0's without a lock, and that word holds AMD-V's state.
    parallel: bool = False
    nic: str | None = None  # One of NICS, on user networking unless there is a `peer`.
    forwards: Sequence[Forward] = ()
    pcap: Path | None = None
    # Nothing leaves user networking but the answers on forwarded TCP connections. Its leases then
    # name no router and no DNS server; 10.0.2.2 still answers pings.
    restrict: bool = False
    # The NIC's end of a socket pair, which is then the whole network. A datagram is a frame; in a
    # stream, each frame follows its length in four big-endian bytes.
    peer: socket.socket | None = None
    tap: str | None = None  # The name of a tap device, which is then the whole network.
    uart: str | None = "isa-serial"  # QEMU's device for the serial line, with its options.
    medium: str = "cd"  # Or "usb", in QEMU.

    @property
    def images(self) -> list[Path]:
        return [*self.disks, *self.sata]

    def check(self) -> None:
        """Refuses hardware that the emulator lacks."""
        if len(self.disks) > MOST_DISKS:
            raise RefusedError(f"--disk: the machine takes at most {MOST_DISKS}; give fewer")
        if len(self.sata) > MOST_SATA_DISKS:
            raise RefusedError(f"--sata: the machine takes at most {MOST_SATA_DISKS}; give fewer")
        self._check_network()
        if self.cpu != "intel":
            return
        other = "--cpu amd"
        if self.images:
            lack = "--disk: Bochs has no NVMe" if self.disks else "--sata: Bochs has no AHCI"
            raise RefusedError(f"{lack} controller; use {other}, or give the guests RAM disks")
        if self.firmware == "uefi":
            raise RefusedError(f"Bochs has no UEFI firmware; use --firmware bios, or {other}")
        if self.cpus > BOCHS_MOST_CPUS:
            raise RefusedError(
                f"Bochs emulates at most {BOCHS_MOST_CPUS} CPUs; ask for fewer, or use {other}"
            )
        if self.nic not in (None, BOCHS_NIC):
            raise RefusedError(
                f"--nic: Bochs has no {self.nic}, only the {BOCHS_NIC}; "
                f"leave --nic out, or use {other}"
            )
        if option := self._option_on_the_wire():
            raise RefusedError(f"{option}: Bochs keeps its network to itself; use {other}")

    def _option_on_the_wire(self) -> str | None:
        options: dict[str, object] = {"--forward": self.forwards, "--pcap": self.pcap}
        options |= {"--tap": self.tap, "peer": self.peer}
        return next((name for name, value in options.items() if value), None)

    def _check_network(self) -> None:
        if self.nic not in (None, *NICS):
            raise RefusedError(f"--nic: there is no {quoted(self.nic)}; use {', '.join(NICS)}")
        if self.nic == "vmxnet3" and self.iommu == "amd-vi":
            raise RefusedError(
                "--nic: vmxnet3 is behind a port, where QEMU's AMD-Vi blocks all DMA; "
                "use --iommu vt-d"
            )
        if not self.nic and (option := self._option_on_the_wire()):
            raise RefusedError(f"{option}: the machine has no NIC; add --nic")
        if (self.peer or self.tap) and self.forwards:
            raise RefusedError("--forward needs user networking; leave it out, or --tap")
        if self.tap:
            emulated_nic.check_tap_exists(self.tap)
        pcap = self.pcap
        if pcap and pcap.exists() and any(d.exists() and d.samefile(pcap) for d in self.images):
            raise RefusedError(f"--pcap: {quoted(pcap)} is one of the disks; name another file")


@dataclass(frozen=True)
class Emulator:
    """A running emulator. `serial` reaches its end of file when the machine stops."""

    process: subprocess.Popen[bytes]
    serial: socket.socket
    log: Path
    model: Model | None = None

    def complaints(self) -> list[str]:
        return complaints_in(self.log)


def complaints_in(log: Path) -> list[str]:
    """What the emulator said about a failure. Bochs says much else, and marks the reason."""
    text = log.read_text(errors="replace")
    return re.findall(r"exiting with the following message:\n(.*)", text) or text.splitlines()[-10:]


def uefi_arguments() -> list[str]:
    for code in UEFI_FIRMWARE:
        variables = code.replace("CODE", "VARS")
        if Path(code).exists() and Path(variables).exists():
            return [
                *("-drive", f"if=pflash,format=raw,readonly=on,file={code}"),
                *("-drive", f"if=pflash,format=raw,snapshot=on,file={variables}"),
            ]
    raise RefusedError("UEFI firmware is not installed; on Debian, run: apt install ovmf")


def drive_arguments(name: str, descriptor: int) -> Iterator[str]:
    yield from ("-drive", f"id={name},if=none,format=raw,discard=unmap,file={OpenFile(descriptor)}")


def nvme_arguments(descriptors: Sequence[int]) -> Iterator[str]:
    for number, descriptor in enumerate(descriptors):
        yield from drive_arguments(f"disk{number}", descriptor)
        controller = f"nvme,id=nvme{number},addr={FIRST_NVME_SLOT + number:#x}"
        yield from ("-device", f"{controller},drive=disk{number},serial=cairn{number}")


def sata_arguments(descriptors: Sequence[int]) -> Iterator[str]:
    """The chipset's own controller could not be assigned: it is one function among several."""
    if descriptors:
        yield from ("-device", f"ich9-ahci,id=ahci,addr={SATA_SLOT:#x}")
    for number, descriptor in enumerate(descriptors):
        yield from drive_arguments(f"sata{number}", descriptor)
        yield from ("-device", f"ide-hd,id=sata-disk{number},bus=ahci.{number},drive=sata{number}")


def medium_arguments(medium: str, descriptor: int) -> Iterator[str]:
    """The firmware must not prefer a boot loader that a guest has written to a disk."""
    kind = "media=cdrom" if medium == "cd" else "readonly=on"
    yield from ("-drive", f"id=cd,if=none,{kind},format=raw,file={OpenFile(descriptor)}")
    if medium == "cd":
        yield from ("-device", "ide-cd,drive=cd,bus=ide.2,bootindex=1")
    else:
        yield from ("-device", "qemu-xhci,addr=0x1d", "-device", "usb-storage,drive=cd,bootindex=1")


def qemu_command(
    machine: Machine, image_descriptor: int, serial_descriptor: int, devices: Sequence[str]
) -> list[str]:
    """Files go by descriptor, so that no path is ever parsed as options."""
    iommu = QEMU_IOMMUS[machine.iommu] if machine.iommu else ""
    if machine.nic == MODELLED_NIC:
        program = qemu11.command(find_build().folder)
        iommu += SHADOWING[machine.iommu] if machine.iommu else ""
    else:
        program = [find_program("qemu-system-x86_64", package="qemu-system-x86")]
    return [
        *program,
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
        *("-accel", f"tcg,thread={'multi' if machine.parallel else 'single'}"),
        *("-machine", "q35", "-cpu", QEMU_CPU),
        *("-smp", str(machine.cpus), "-m", format_size(machine.memory)),
        *(("-device", iommu) if iommu else ()),
        *medium_arguments(machine.medium, image_descriptor),
        *devices,
        # Slot 1 is an AMD IOMMU's, which cannot be moved, and the slots after it are spoken for.
        *("-device", "VGA,addr=0x1e" if machine.iommu == "amd-vi" else "VGA"),
        *("-chardev", f"socket,id=com1,fd={serial_descriptor}"),
        *(("-device", f"{machine.uart},chardev=com1") if machine.uart else ()),
        *(uefi_arguments() if machine.firmware == "uefi" else ()),
        *(("-icount", "shift=0") if machine.icount else ()),
        *machine.arguments,
    ]


@contextlib.contextmanager
def open_disks(machine: Machine) -> Iterator[list[int]]:
    paths = machine.images
    with contextlib.ExitStack() as stack:
        descriptors: list[int] = []
        for number, path in enumerate(paths):
            if os.path.exists(path) and any(map(path.samefile, paths[:number])):
                option = "--disk" if number < len(machine.disks) else "--sata"
                raise RefusedError(f"{option}: {quoted(path)} is given twice; give each image once")
            descriptors.append(stack.enter_context(open_disk(path, writable=True)))
            share_with_emulator(descriptors[-1])
        yield descriptors


@contextlib.contextmanager
def open_network(machine: Machine, rebooted: bool) -> Iterator[tuple[list[str], list[int]]]:
    """Gives QEMU's arguments for the far end of the cable, and the descriptors that they name."""
    if machine.peer:
        descriptors = [machine.peer.fileno()]
        arguments = [*emulated_nic.peer_network(*descriptors)]
    elif machine.tap:
        descriptors = []
        arguments = [*emulated_nic.tap_network(machine.tap)]
    else:
        emulated_nic.check_ports_are_free(machine.forwards)
        descriptors = []
        arguments = [*emulated_nic.user_network(machine.forwards, restrict=machine.restrict)]
    with contextlib.ExitStack() as stack:
        if machine.pcap:
            descriptors.append(stack.enter_context(capture(machine.pcap, append=rebooted)))
            arguments += emulated_nic.dump_arguments(str(OpenFile(descriptors[-1])))
        yield arguments, descriptors


@contextlib.contextmanager
def start_qemu(image: Path, machine: Machine, log: Path, rebooted: bool) -> Iterator[Emulator]:
    with contextlib.ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        disc = stack.enter_context(image.open("rb"))
        output = stack.enter_context(log.open("ab"))
        disks = stack.enter_context(open_disks(machine))
        descriptors = [disc.fileno(), theirs.fileno(), *disks]
        first_sata = len(machine.disks)
        devices = [*nvme_arguments(disks[:first_sata]), *sata_arguments(disks[first_sata:])]
        if machine.nic:
            network, named = stack.enter_context(open_network(machine, rebooted))
            devices += network
            descriptors += named
        model = None
        if machine.nic == MODELLED_NIC:
            model = stack.enter_context(start_model(log.parent))
            devices += model.qemu_arguments(machine.memory)
            descriptors += model.descriptors
        elif machine.nic:
            devices += emulated_nic.device_arguments(machine.nic)
        command = qemu_command(machine, disc.fileno(), theirs.fileno(), devices)
        process = stack.enter_context(
            child(command, stdout=output, stderr=output, pass_fds=descriptors)
        )
        theirs.close()
        if model:
            stack.enter_context(model.guarding(process))
        yield Emulator(process, ours, log, model)


def bochs_configuration(machine: Machine, port: int) -> str:
    memory = machine.memory // MEBIBYTE
    # Left alone, Bochs skips idle time, and an idle guest's clock races ahead.
    pace = "none" if machine.icount else "slowdown"
    return f"""\
display_library: term
cpu: model=corei7_haswell_4770, count={machine.cpus}, ips=100000000, reset_on_triple_fault=0
memory: guest={memory}, host={memory}
romimage: file=$BXSHARE/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$BXSHARE/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=image.iso, status=inserted
boot: cdrom
clock: sync={pace}, time0=utc
com1: enabled=1, mode=socket-client, dev=127.0.0.1:{port}
sound: driver=dummy
speaker: enabled=0
info: action=ignore
error: action=ignore
panic: action=fatal
"""


def drain_bochs_screen(output: IO[bytes]) -> None:
    """Bochs draws its screen on a terminal of its own, and stalls unless someone reads that."""
    watched = [output.fileno()]
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        while True:
            for descriptor in select.select(watched, [], [])[0]:
                data = os.read(descriptor, 1 << 16)
                if not data:
                    return
                found = re.search(rb'connected to screen "(/dev/pts/\d+)"', data)
                if found and len(watched) == 1:
                    screen = os.open(found[1], os.O_RDWR | os.O_NOCTTY)
                    stack.callback(os.close, screen)
                    tty.setraw(screen)
                    watched.append(screen)


def accept_serial(
    listener: socket.socket, process: subprocess.Popen[bytes], log: Path
) -> socket.socket:
    while not select.select([listener], [], [], 0.1)[0]:
        if process.poll() is not None:
            raise RefusedError("Bochs did not start:", *complaints_in(log))
    serial, _ = listener.accept()
    serial.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return serial


@contextlib.contextmanager
def start_bochs(image: Path, machine: Machine, log: Path) -> Iterator[Emulator]:
    bochs = find_program("bochs", package="bochs bochs-term bochsbios vgabios")
    folder = log.parent
    (folder / "image.iso").symlink_to(image.absolute())
    # Debian's build starts in its debugger, and returns there if the machine halts for good.
    (folder / "debugger").write_text("continue\nquit\n")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        configuration = bochs_configuration(machine, listener.getsockname()[1])
        nic = emulated_nic.bochs_nic(folder) if machine.nic else ""
        (folder / "bochsrc").write_text(configuration + nic)
        # On a terminal, Bochs names its screen at once; into a pipe, only when it exits.
        reader, writer = os.openpty()
        output = stack.enter_context(os.fdopen(reader, "rb", buffering=0))
        with os.fdopen(writer, "wb") as terminal, log.open("wb") as errors:
            process = stack.enter_context(
                child(
                    [bochs, "-q", "-f", "bochsrc", "-rc", "debugger", *machine.arguments],
                    cwd=folder,
                    env={**os.environ, "TERM": "vt100"},
                    stdout=terminal,
                    stderr=errors,
                )
            )
        drain = threading.Thread(target=drain_bochs_screen, args=(output,))
        drain.start()
        stack.callback(drain.join)
        stack.callback(process.kill)
        serial = stack.enter_context(accept_serial(listener, process, log))
        listener.close()
        yield Emulator(process, serial, log)


@contextlib.contextmanager
def boot(image: Path, machine: Machine, *, rebooted: bool = False) -> Iterator[Emulator]:
    """Runs the emulator for the length of the block. If `rebooted`, the last capture goes on."""
    machine.check()
    with tempfile.TemporaryDirectory(prefix="cairn-") as folder:
        log = Path(folder, "emulator.log")
        with (
            start_bochs(image, machine, log)
            if machine.cpu == "intel"
            else start_qemu(image, machine, log, rebooted)
        ) as emulator:
            yield emulator
