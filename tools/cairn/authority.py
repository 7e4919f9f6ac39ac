"""Who holds what in a system, and whom each guest must therefore trust.

Each part of the system is one function in PARTS, which adds its components, what root hands to
them, and what guests that use it rely on. test/emulator/test_graph.py holds the result against
root's own record.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from cairn.build import NIC_DRIVERS, Build
from cairn.footprint import Footprint
from cairn.programs import constant_segments
from cairn.sizes import MEBIBYTE, PAGE, whole_pages
from cairn.system import Disk, Guest, Network, System

CHANNEL_SIZE = 3 * PAGE
BLOCK_CHANNEL_SIZE = 35 * PAGE
NET_CHANNEL_SIZE = 551 * PAGE
WINDOW_SIZE = DRIVER_DMA_SIZE = MEBIBYTE
SCRATCH_SIZE = 16 * PAGE
UART_PORTS = 8
DEFAULT_PRIORITY = 16

# Rights have the names that they have in include/cairn/abi.hpp.
Rights = tuple[str, ...]
READ, READ_WRITE, UP, UP_DOWN = ("read",), ("read", "write"), ("up",), ("up", "down")


class Kind(StrEnum):
    MEMORY = "memory"
    PORTS = "ports"
    INTERRUPT = "interrupt"
    PORTAL = "portal"
    SEMAPHORE = "semaphore"
    DOMAIN = "PD"
    THREAD = "thread"
    SC = "SC"


class Goal(StrEnum):
    SECRECY = "secrecy"
    INTEGRITY = "integrity"
    AVAILABILITY = "availability"


@dataclass(frozen=True)
class Resource:
    """Something that root hands out. Root and the kernel hold everything, and are not listed."""

    name: str
    kind: Kind
    holders: dict[str, Rights]
    amount: int | None = 1  # Bytes, ports or objects; None where only root knows.


# For each goal that a component can break, in which part of the guest.
Reach = Mapping[Goal, str]
WHOLE = "all"
EVERYTHING: Reach = dict.fromkeys(Goal, WHOLE)


@dataclass
class Graph:
    build: Build
    nic_driver: str  # For an uplink that names none.
    # Each component's program. A guest's own system, or a device, has none that the build knows.
    images: dict[str, str | None] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)
    # By guest, then by component.
    trust: dict[str, dict[str, dict[Goal, str]]] = field(default_factory=dict)

    def add(
        self, name: str, kind: Kind, holders: Mapping[str, Rights], amount: int | None = 1
    ) -> None:
        self.resources.append(Resource(name, kind, dict(holders), amount))

    def share(self, name: str, holder: str, rights: Rights) -> None:
        """Gives one more holder what an earlier part has added."""
        next(each for each in self.resources if each.name == name).holders[holder] = rights

    def relies(self, guest: Guest, component: str, reach: Reach) -> None:
        """Adds to what `component` can do to `guest`."""
        known = self.trust.setdefault(guest.name, {}).setdefault(component, {})
        for goal, part in reach.items():
            parts = dict.fromkeys([*known.get(goal, part).split(", "), part])
            known[goal] = WHOLE if WHOLE in parts else ", ".join(parts)

    def holders(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.resources for name in each.holders))

    def processes(self) -> list[str]:
        """The components that root starts."""
        return [name for name in self.holders() if name not in self.devices]


def vmm_of(guest: Guest) -> str:
    return f"{guest.name}/vmm"


def add_program(graph: Graph, image: str, threads: Mapping[str, int]) -> None:
    """What every component gets. `threads` names those that run this program."""
    for is_code, size in constant_segments(image, graph.build):
        part, rights = ("code", ("read", "execute")) if is_code else ("constants", READ)
        add_constant(graph, f"{part} of {image}", list(threads), rights, size)
    for name, count in threads.items():
        graph.images[name] = image
        graph.add(f"settings of {name}", Kind.MEMORY, {name: READ}, None)
        graph.add(f"data of {name}", Kind.MEMORY, {name: READ_WRITE}, None)
        # Each thread has one portal for its faults, and one to ask for its end.
        graph.add(f"reports of {name} to root", Kind.PORTAL, {name: ("call",)}, 2 * count)


def add_constant(graph: Graph, name: str, users: list[str], rights: Rights, size: int) -> None:
    """Whole pages are shared. Each user gets its own copy of a last, partial page."""
    shared = size // PAGE * PAGE if len(users) > 1 else 0
    if shared:
        graph.add(name, Kind.MEMORY, dict.fromkeys(users, rights), shared)
    if rest := whole_pages(size) - shared:
        for user in users:
            graph.add(f"{name}, last page" if shared else name, Kind.MEMORY, {user: rights}, rest)


def add_console_client(graph: Graph, name: str) -> None:
    holders = {name: READ_WRITE, "console": READ_WRITE}
    graph.add(f"channel of {name}", Kind.MEMORY, holders, CHANNEL_SIZE)
    graph.add(f"wake-up of {name}", Kind.SEMAPHORE, {name: UP_DOWN, "console": UP})
    graph.share("wake-up of console", name, UP)


def add_base(graph: Graph, system: System) -> None:
    graph.images |= {"kernel": "kernel", "root": "root"}
    for guest in system.guests:
        graph.relies(guest, "kernel", EVERYTHING)
        graph.relies(guest, "root", EVERYTHING)


def add_guests(graph: Graph, system: System) -> None:
    add_program(graph, "vmm", {vmm_of(guest): 1 + guest.cpus for guest in system.guests})
    for guest in system.guests:
        vmm = vmm_of(guest)
        everything = ("read", "write", "execute")
        graph.add(f"RAM of {guest.name}", Kind.MEMORY, {vmm: everything}, guest.memory)
        graph.add(f"PD of {vmm}", Kind.DOMAIN, {vmm: ("create", "receive")})
        graph.add(f"exit handlers of {guest.name}", Kind.THREAD, {vmm: ("handle",)}, guest.cpus)
        graph.add(f"CPU time of {guest.name}", Kind.SC, {vmm: ("schedule",)}, guest.cpus)
        graph.relies(guest, vmm, EVERYTHING)


def add_files(graph: Graph, system: System) -> None:
    for path in system.files():
        users = [vmm_of(guest) for guest in system.guests if path in (guest.kernel, guest.initrd)]
        if any(disk.image == path and disk.read_only for disk in system.disks()):
            users.append("blksvc")
        add_constant(graph, f"file {path.name}", users, READ, path.stat().st_size)


# Whoever can give commands can attach to a guest, read its log, and kill it.
MANAGEMENT: Reach = {Goal.SECRECY: "COM1", Goal.INTEGRITY: "COM1", Goal.AVAILABILITY: WHOLE}


def add_console(graph: Graph, system: System) -> None:
    add_program(graph, "console", {"console": 1})
    add_program(graph, "serial", {"serial": 1})
    graph.add("the UART", Kind.PORTS, {"serial": READ}, UART_PORTS)
    graph.add("the UART's interrupt", Kind.INTERRUPT, {"serial": ()})

    graph.add("wake-up of console", Kind.SEMAPHORE, {"console": UP_DOWN})
    for client in ["serial", *map(vmm_of, system.guests)]:
        add_console_client(graph, client)
    graph.add("channel of root", Kind.MEMORY, {"console": READ_WRITE}, CHANNEL_SIZE)
    graph.add("wake-up of root", Kind.SEMAPHORE, {"console": UP})
    graph.add("commands to root", Kind.PORTAL, {"console": ("call",)})
    graph.add("system status", Kind.MEMORY, {"console": READ}, None)
    graph.add("log history", Kind.MEMORY, {"console": READ_WRITE}, None)
    for guest in system.guests:
        graph.relies(guest, "console", MANAGEMENT)
        graph.relies(guest, "serial", MANAGEMENT)


def add_manager(graph: Graph, system: System) -> None:
    """The second line is there even if no guest has it. One that does shares its semaphore."""
    managers = [guest for guest in system.guests if guest.manage]
    holders = dict.fromkeys([*map(vmm_of, managers), "console"], READ_WRITE)
    graph.add("management channel", Kind.MEMORY, holders, CHANNEL_SIZE)
    if not managers:
        graph.add("wake-up of no manager", Kind.SEMAPHORE, {"console": UP})
    for manager in managers:
        for guest in system.guests:
            relies_on_guest(graph, guest, manager, MANAGEMENT)


def relies_on_guest(graph: Graph, guest: Guest, other: Guest, reach: Reach) -> None:
    if other is not guest:
        graph.images[other.name] = None
        graph.relies(guest, vmm_of(other), reach)
        graph.relies(guest, other.name, reach)


# Root gives the same to the driver of every controller, so one stands for all.
CONTROLLER = "nvme/device"


def add_services(graph: Graph, image: str, names: list[str]) -> None:
    add_program(graph, image, dict.fromkeys(names, 1))
    for name in names:
        add_console_client(graph, name)
        graph.add(f"root's orders to {name}", Kind.MEMORY, {name: READ_WRITE}, None)


def add_channel(graph: Graph, name: str, client: str, server: str, size: int) -> None:
    graph.add(name, Kind.MEMORY, dict.fromkeys((client, server), READ_WRITE), size)
    graph.share(f"wake-up of {client}", server, UP)
    graph.share(f"wake-up of {server}", client, UP)


def device_of(driver: str) -> str:
    return f"{driver}/device"


def add_device(graph: Graph, driver: str) -> None:
    device = device_of(driver)
    graph.images[device] = None
    graph.devices.append(device)
    graph.add(f"registers of {device}", Kind.MEMORY, {driver: READ_WRITE}, None)
    graph.add(f"interrupt of {device}", Kind.INTERRUPT, {driver: ()})
    holders = dict.fromkeys((driver, device), READ_WRITE)
    graph.add(f"queues of {driver}", Kind.MEMORY, holders, DRIVER_DMA_SIZE)


def add_controller(graph: Graph) -> None:
    add_services(graph, "nvme", ["nvme"])
    add_channel(graph, "requests for nvme", "blksvc", "nvme", BLOCK_CHANNEL_SIZE)
    add_device(graph, "nvme")
    graph.share("partition tables", CONTROLLER, READ_WRITE)


def add_disk(graph: Graph, guest: Guest, label: str, disk: Disk) -> None:
    name = f"{label} of {guest.name}"
    add_channel(graph, f"requests for {name}", vmm_of(guest), "blksvc", BLOCK_CHANNEL_SIZE)
    holders = dict.fromkeys((vmm_of(guest), "blksvc" if disk.image else CONTROLLER), READ_WRITE)
    graph.add(f"window of {name}", Kind.MEMORY, holders, WINDOW_SIZE)
    if disk.image and not disk.read_only:
        size = whole_pages(disk.image.stat().st_size)
        graph.add(f"copy for {name}", Kind.MEMORY, {"blksvc": READ_WRITE}, size)
    if disk.dma == "direct":
        graph.share(f"RAM of {guest.name}", CONTROLLER, READ_WRITE)
    # Blksvc chooses the addresses of each request, so it reaches whatever the device does.
    for component in ["blksvc"] if disk.image else ["blksvc", "nvme", CONTROLLER]:
        reach = EVERYTHING if disk.dma == "direct" else dict.fromkeys(Goal, label)
        graph.relies(guest, component, reach)


def add_storage(graph: Graph, system: System) -> None:
    if not system.disks():
        return
    add_services(graph, "blksvc", ["blksvc"])
    graph.add("partition tables", Kind.MEMORY, {"blksvc": READ_WRITE}, SCRATCH_SIZE)
    if system.has_partitions():
        add_controller(graph)
    disks = [
        (guest, f"disk{number}", disk)
        for guest in system.guests
        for number, disk in enumerate(guest.disks)
    ]
    for guest, label, disk in disks:
        add_disk(graph, guest, label, disk)
        for other, _, shared in disks:
            if disk.partition and disk.partition == shared.partition:
                writes = {} if shared.read_only else {Goal.INTEGRITY: label}
                relies_on_guest(graph, guest, other, {Goal.SECRECY: label, **writes})
    if system.allow_no_iommu and system.has_partitions():
        for guest in system.guests:
            for component in ("blksvc", "nvme", CONTROLLER):
                graph.relies(guest, component, EVERYTHING)


def driver_for(graph: Graph, network: Network) -> str:
    """Only the machine shows what is at a PCI address, so that stays in the name."""
    if network.uplink is None:
        return graph.nic_driver
    if network.uplink.partition("/")[0] in NIC_DRIVERS:
        return network.uplink
    return f"{graph.nic_driver}/{network.uplink}"


def add_switches(graph: Graph, system: System) -> None:
    switches = list(dict.fromkeys(network.process for network in system.networks))
    for name in switches:
        add_services(graph, "netsvc", [name])  # Each is made from a module of its own.
        graph.share(f"root's orders to {name}", "console", READ)  # Its counters are there too.
    graph.add("plans of the networks", Kind.MEMORY, {"console": READ}, None)


def add_uplinks(graph: Graph, system: System) -> None:
    uplinks = [network for network in system.networks if network.needs_uplink]
    switch_of = {driver_for(graph, network): network.process for network in uplinks}
    for image in NIC_DRIVERS:
        if drivers := [name for name in switch_of if name.partition("/")[0] == image]:
            add_services(graph, image, drivers)
    for driver, switch in switch_of.items():
        add_device(graph, driver)
        add_channel(graph, f"frames of {driver}", switch, driver, NET_CHANNEL_SIZE)
        graph.share(f"frames of {driver}", device_of(driver), READ_WRITE)
        # Unlike blksvc, netsvc names no address to a device, so it gains nothing here.
        for guest in system.guests if system.allow_no_iommu else ():
            graph.relies(guest, driver, EVERYTHING)
            graph.relies(guest, device_of(driver), EVERYTHING)


def relies_on_network(graph: Graph, guest: Guest, network: Network, reach: Reach) -> None:
    graph.relies(guest, network.process, reach)
    if network.needs_uplink:
        graph.relies(guest, driver := driver_for(graph, network), reach)
        graph.relies(guest, device_of(driver), reach)


def add_networks(graph: Graph, system: System) -> None:
    if not system.networks:
        return
    add_switches(graph, system)
    add_uplinks(graph, system)
    networks = {network.name: network for network in system.networks}
    for guest in system.guests:
        for number, nic in enumerate(guest.nics):
            network, reach = networks[nic.network], dict.fromkeys(Goal, f"nic{number}")
            name = f"frames of nic{number} of {guest.name}"
            add_channel(graph, name, vmm_of(guest), network.process, NET_CHANNEL_SIZE)
            relies_on_network(graph, guest, network, reach)
            for other in system.guests:
                if any(each.router and each.network == nic.network for each in other.nics):
                    relies_on_guest(graph, guest, other, reach)


def add_sockets(graph: Graph, system: System) -> None:
    for guest, network in system.socket_clients():
        vmm, netsvc, sizes = vmm_of(guest), network.process, Footprint(guest)
        add_channel(graph, f"sockets of {guest.name}", vmm, netsvc, sizes.channel)
        for name, holders, size in (
            ("verdicts", {vmm: READ_WRITE, netsvc: READ}, sizes.verdicts),
            ("hashes", {vmm: READ}, sizes.lists),
            ("measurements", {vmm: READ_WRITE}, sizes.storage),
            ("allow-lists", {netsvc: READ}, sizes.policies),
            ("connections", {netsvc: READ_WRITE}, sizes.arena),
        ):
            graph.add(f"{name} of {guest.name}", Kind.MEMORY, holders, size)
        relies_on_network(graph, guest, network, dict.fromkeys(Goal, "sockets"))


def most_vcpus_on(guest: Guest, cpu: int | None) -> int:
    """On a machine of any size. None stands for a CPU that root chooses."""
    if guest.host_cpus is None:
        return guest.cpus
    placed = [guest.host_cpus[vcpu % len(guest.host_cpus)] for vcpu in range(guest.cpus)]
    return max(map(placed.count, placed)) if cpu is None else placed.count(cpu)


def add_scheduling(graph: Graph, system: System) -> None:
    """Guests of a higher priority can starve one, unless their budgets leave part of its CPUs."""

    def priority(guest: Guest) -> int:
        return guest.priority or DEFAULT_PRIORITY

    def percent(guest: Guest) -> int:
        return int((guest.budget or "100").removesuffix("%"))

    for guest in system.guests:
        above = [other for other in system.guests if priority(other) > priority(guest)]
        for cpu in guest.host_cpus or [None]:
            shares = {other: percent(other) * most_vcpus_on(other, cpu) for other in above}
            if sum(shares.values()) >= 100:
                for other in filter(shares.get, above):
                    relies_on_guest(graph, guest, other, {Goal.AVAILABILITY: "CPU time"})


def add_timer(graph: Graph, _: System) -> None:
    """Last, since every component has it."""
    graph.add("timer", Kind.SEMAPHORE, dict.fromkeys(graph.processes(), ("down",)))


PARTS: list[Callable[[Graph, System], None]] = [
    add_base,
    add_guests,
    add_files,
    add_console,
    add_manager,
    add_storage,
    add_networks,
    add_sockets,
    add_scheduling,
    add_timer,
]


def make_graph(system: System, build: Build, nic_driver: str = "e1000") -> Graph:
    graph = Graph(build, nic_driver)
    for add_part in PARTS:
        add_part(graph, system)
    return graph
