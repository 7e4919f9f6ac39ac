"""What a system file describes: guests, components, networks and drivers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cairn.document import Document, KeyPath
from cairn.errors import quoted
from cairn.sizes import MEBIBYTE
from cairn.trusted_programs import Program

# Each field has the name of its key. None leaves the choice to root.


@dataclass(frozen=True)
class Disk:
    partition: str | None = None
    image: Path | None = None
    bus: str | None = None
    dma: str | None = None
    read_only: bool | None = None
    iops: int | None = None
    bandwidth: str | None = None


@dataclass(frozen=True)
class Nic:
    network: str
    mac: str | None = None
    address: str | None = None
    router: bool | None = None
    packets: int | None = None
    bandwidth: str | None = None


@dataclass(frozen=True)
class Forward:
    port: int
    to: str
    protocol: str = "tcp"

    def __str__(self) -> str:
        return f"{self.protocol}:{self.port}:{self.to}"


@dataclass(frozen=True)
class Network:
    name: str
    mode: str | None = None
    service: str | None = None
    uplink: str | None = None
    subnet: str | None = None
    vlan: int | None = None
    mtu: int | None = None
    dhcp: bool | None = None
    address: str | None = None
    gateway: str | None = None
    dns: str | None = None
    forward: tuple[Forward, ...] = ()

    @property
    def needs_uplink(self) -> bool:
        return self.mode != "internal"

    @property
    def is_nat(self) -> bool:
        return self.mode in (None, "nat")

    @property
    def process(self) -> str:
        """The name of the netsvc that serves it."""
        return "netsvc" if self.service in (None, "netsvc") else f"netsvc/{self.service}"


@dataclass(frozen=True)
class Guest:
    name: str
    kernel: Path | None = None
    initrd: Path | None = None
    cmdline: str = ""
    boot: str | None = None
    memory: int = 256 * MEBIBYTE
    cpus: int = 1
    host_cpus: tuple[int, ...] | None = None
    priority: int | None = None
    budget: str | None = None
    period: str | None = None
    restart: str | None = None
    stop_timeout: str | None = None
    manage: bool | None = None
    disks: tuple[Disk, ...] = ()
    nics: tuple[Nic, ...] = ()
    pci: tuple[str, ...] = ()
    network: str | None = None
    sockets: int | None = None
    trusted: tuple[Program, ...] = ()

    def files(self) -> dict[KeyPath, Path]:
        """By the keys that name them."""
        named: dict[KeyPath, Path | None] = {("kernel",): self.kernel, ("initrd",): self.initrd}
        named |= {("disks", number, "image"): disk.image for number, disk in enumerate(self.disks)}
        return {keys: path for keys, path in named.items() if path}


@dataclass(frozen=True, kw_only=True)
class Component(Guest):
    """A user's own program, which root treats as a guest without a VM."""

    program: Path
    memory: int = 2 * MEBIBYTE


@dataclass(frozen=True)
class Driver:
    """A driver VM or, with `program`, a user's native driver."""

    name: str
    serves: str  # Empty for a native driver that serves nobody.
    pci: tuple[str, ...]
    program: Path | None = None
    modules: tuple[str, ...] = ()
    firmware: Path | None = None
    kernel: Path | None = None
    cmdline: str = ""
    memory: int | None = None
    start_timeout: str | None = None


def is_given(vm: Guest | Driver, function: str) -> bool:
    """`function` is an address or an ID, as lspci writes it."""
    return any(each.lower().removeprefix("0000:") == function for each in vm.pci)


@dataclass(frozen=True)
class System:
    document: Document
    guests: list[Guest]
    networks: list[Network]
    drivers: list[Driver]
    components: list[Component]
    audit: bool = False
    allow_no_iommu: bool = False
    allow_shared_cores: bool = False
    on_panic: str | None = None
    serial: str | None = None
    serial_baud: int | None = None
    serial_clock: int | None = None
    serial_irq: str | None = None
    screen: bool = True

    def origin(self, vm: Guest | Driver) -> KeyPath:
        if isinstance(vm, Component):
            return ("component", self.components.index(vm))
        if isinstance(vm, Guest):
            return ("guest", self.guests.index(vm))
        return ("driver", self.drivers.index(vm))

    def place(self, vm: Guest | Driver, *keys: str | int) -> str:
        """How a message about this key starts."""
        origin = self.origin(vm)
        line = self.document.line(*origin, *keys)
        return f"{self.document.path}:{line}: {origin[0]} {quoted(vm.name)}"

    def workloads(self) -> list[Guest]:
        return [*self.guests, *self.components]

    def driver_vms(self) -> list[Driver]:
        return [driver for driver in self.drivers if not driver.program]

    def programs(self) -> dict[Component | Driver, Path]:
        """What the user has built with the SDK."""
        owners: list[Component | Driver] = [*self.components, *self.drivers]
        return {owner: owner.program for owner in owners if owner.program}

    def device_owners(self) -> list[Guest | Driver]:
        """The VMs that drive PCI functions themselves."""
        return [*(guest for guest in self.guests if guest.pci), *self.driver_vms()]

    def files(self) -> list[Path]:
        """The kernels, initrds, RAM disks and programs, each once."""
        paths = (path for guest in self.guests for path in guest.files().values())
        return list(dict.fromkeys([*paths, *self.programs().values()]))

    def disks(self) -> list[Disk]:
        return [disk for guest in self.guests for disk in guest.disks]

    def has_partitions(self) -> bool:
        return any(disk.partition is not None for disk in self.disks())

    def nics(self) -> list[Nic]:
        return [nic for guest in self.guests for nic in guest.nics]

    def needs_uplink(self) -> bool:
        return any(network.needs_uplink for network in self.networks)

    def socket_clients(self) -> Iterator[tuple[Guest, Network]]:
        """Each guest that has trusted programs, and the network whose address they use."""
        for guest in self.guests:
            if guest.trusted:
                fitting = (each for each in self.networks if guest.network in (None, each.name))
                yield guest, next(each for each in fitting if each.is_nat)
