"""Compiles a system to the module list that root reads (docs/module-list.md)."""

import functools
import posixpath
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cairn.build import DISK_DRIVERS, NIC_DRIVERS, Build
from cairn.document import KeyPath
from cairn.driver_image import DriverImage, driver_image
from cairn.image import Module, safe_name
from cairn.sizes import format_size
from cairn.system import Component, Disk, Driver, Guest, Network, System
from cairn.trusted_programs import Program

OPTIONAL_KEYS = ("host_cpus", "priority", "budget", "period", "restart", "stop_timeout", "manage")
SOCKET_KEYS = ("network", "sockets")
DISK_KEYS = ("partition", "bus", "dma", "read_only", "iops", "bandwidth")
NIC_KEYS = ("network", "mac", "address", "router", "packets", "bandwidth")
NETWORK_KEYS = ("name", "mode", "service", "uplink", "subnet", "vlan", "mtu", "dhcp")
ADDRESS_KEYS = ("address", "gateway", "dns")
DRIVER_KEYS = ("name", "serves", "pci", "start_timeout")
ROOT_KEYS = ("audit", "allow_no_iommu", "allow_shared_cores")


@dataclass(frozen=True)
class Entry:
    """A module, and the part of the system file that it comes from."""

    module: Module
    origin: KeyPath = ()


def encode(value: str) -> str:
    return urllib.parse.quote(value, safe=",:/=+@").replace("~", "%7E")


def encode_command_line(text: str) -> str:
    """Leaves single spaces between words, which root restores, for the reader of grub.cfg."""
    return " ".join(map(encode, re.split(r"(?<=[^ ]) (?=[^ ])", text)))


def spell(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(spell, value))
    return str(value).lower() if isinstance(value, bool) else encode(str(value))


def settings(source: object, keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        if (value := getattr(source, key)) not in (None, ()):
            yield f"{key}={spell(value)}"


def disk_settings(disk: Disk, file_names: dict[Path, str]) -> Iterator[str]:
    if disk.image:
        yield f"image={file_names[disk.image]}"
    yield from settings(disk, DISK_KEYS)


def guest_line(guest: Guest, file_names: dict[Path, str]) -> str:
    words = [f"name={encode(guest.name)}", f"memory={format_size(guest.memory)}"]
    if isinstance(guest, Component):
        words = ["component", *words]
    else:
        words = ["guest", *words, f"cpus={guest.cpus}"]
    if guest.kernel:
        words.append(f"kernel={file_names[guest.kernel]}")
    if guest.initrd:
        words.append(f"initrd={file_names[guest.initrd]}")
    words += settings(guest, ("boot", "pci", *OPTIONAL_KEYS, *SOCKET_KEYS))
    for number, disk in enumerate(guest.disks):
        words += (f"disk{number}.{setting}" for setting in disk_settings(disk, file_names))
    for number, nic in enumerate(guest.nics):
        words += (f"nic{number}.{setting}" for setting in settings(nic, NIC_KEYS))
    if guest.cmdline:
        words += ["--", encode_command_line(guest.cmdline)]
    return " ".join(words)


@functools.cache
def image_for(driver: Driver, build: Build) -> DriverImage:
    """With the user's own choices worked in."""
    image = driver_image(build, driver.serves, driver.modules, driver.kernel, driver.firmware)
    cmdline = f"{image.cmdline} {driver.cmdline}".strip()
    memory = image.memory if driver.memory is None else driver.memory
    return replace(image, cmdline=cmdline, memory=memory)


def driver_line(driver: Driver, image: DriverImage, kernel: str, initrd: str) -> str:
    words = ["driver", *settings(driver, DRIVER_KEYS), f"memory={format_size(image.memory)}"]
    words += [f"kernel={kernel}", f"initrd={initrd}", "--", encode_command_line(image.cmdline)]
    return " ".join(words)


def network_line(network: Network) -> str:
    words = ["network", *settings(network, NETWORK_KEYS + ADDRESS_KEYS)]
    if network.forward:
        words.append(f"forward={spell(network.forward)}")
    return " ".join(words)


def trusted_module(guest: str, program: Program) -> Module:
    words = ["trusted", f"guest={encode(guest)}", f"program={encode(program.path)}"]
    rules = {"connect": program.connect, "listen": program.listen}
    words += (f"{key}={spell(values)}" for key, values in rules.items() if values)
    name = Path(f"{posixpath.basename(program.path)}.list")
    return Module(name, " ".join(words), b"".join(file.packed() for file in program.files))


def kernel_module(system: System, build: Build) -> Module:
    values = {
        "console": system.serial,
        "baud": system.serial_baud,
        "clock": system.serial_clock,
        "screen": None if system.screen else "none",
        "panic": system.on_panic,
    }
    words = (f"{key}={value}" for key, value in values.items() if value)
    return build.component("kernel", " ".join(words))


def root_line(system: System) -> str:
    words = [f"{key}=true" for key in ROOT_KEYS if getattr(system, key)]
    return " ".join(["root", *words]) if words else ""


def consoles(system: System, build: Build, attached: str | None) -> Iterator[Entry]:
    serial = f"serial irq={system.serial_irq}" if system.serial_irq else "serial"
    yield Entry(build.component("serial", serial))
    yield Entry(
        build.component("console", f"console attach={encode(attached)}" if attached else "console")
    )
    if system.screen:
        yield Entry(build.component("screen", "screen"))


def storage(system: System, build: Build) -> Iterator[Entry]:
    if system.disks():
        yield Entry(build.component("blksvc", "blksvc"))
    if system.has_partitions():
        yield from (Entry(build.disk_driver(name)) for name in DISK_DRIVERS)


def networking(system: System, build: Build) -> Iterator[Entry]:
    """Every driver goes in, since only root knows the machine's NICs."""
    for index, network in enumerate(system.networks):
        yield Entry(build.component("netsvc", network_line(network)), ("network", index))
    if system.needs_uplink():
        yield from (Entry(build.nic_driver(name)) for name in NIC_DRIVERS)


class Files:
    """The `file` modules, each of them once."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._names: dict[tuple[Path, bytes | None], str] = {}

    def add(self, origin: KeyPath, path: Path, data: bytes | None = None) -> str:
        """Gives its name."""
        if (path, data) not in self._names:
            name = self._names[path, data] = safe_name(path, self._names.values())
            self.entries.append(Entry(Module(path, f"file name={name}", data), origin))
        return self._names[path, data]


def drivers(system: System, build: Build, files: Files) -> Iterator[Entry]:
    for index, driver in enumerate(system.drivers):
        origin = ("driver", index)
        if driver.program:
            words = settings(driver, DRIVER_KEYS if driver.serves else ("name", "pci"))
            yield Entry(Module(driver.program, " ".join(["driver", *words])), origin)
            continue
        image = image_for(driver, build)
        kernel = files.add((*origin, "kernel"), image.kernel)
        initrd = files.add((*origin, "modules"), Path(f"{driver.name}.img"), image.initrd)
        yield Entry(build.component("vmm", driver_line(driver, image, kernel, initrd)), origin)


def compile_system(system: System, build: Build, attached: str | None = None) -> list[Entry]:
    guests, files = [], Files()
    for index, guest in enumerate(system.guests):
        named = guest.files().items()
        file_names = {path: files.add(("guest", index, *keys), path) for keys, path in named}
        module = build.component("vmm", guest_line(guest, file_names))
        guests.append(Entry(module, ("guest", index)))
        for program in guest.trusted:
            origin = ("guest", index, "trusted", program.number)
            guests.append(Entry(trusted_module(guest.name, program), origin))
    for component in system.components:
        module = Module(component.program, guest_line(component, {}))
        guests.append(Entry(module, system.origin(component)))
    return [
        Entry(build.component("root", root_line(system))),
        *consoles(system, build, attached),
        # Of two drivers with the same ID, the first gets the device.
        *drivers(system, build, files),
        *storage(system, build),
        *networking(system, build),
        *guests,
        *files.entries,
    ]


def compile_report(system: System, build: Build) -> list[Module]:
    """The kernel and modules of the hardware report: the system's, and all native drivers."""
    _, *modules = (entry.module for entry in compile_system(system, build))
    drivers = [*map(build.disk_driver, DISK_DRIVERS), *map(build.nic_driver, NIC_DRIVERS)]
    return [
        kernel_module(replace(system, on_panic=None), build),
        build.component("root", f"{root_line(system) or 'root'} report=true"),
        *modules,
        *(driver for driver in drivers if driver not in modules),
    ]
