"""Who holds what in a system, and whom each guest must therefore trust.

Each part of the system is one function in PARTS, which adds its components, what root hands to
them, and what guests that use it rely on. test/emulator/test_graph.py holds the result against
root's own record.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from cairn.build import Build
from cairn.data_plane import (
    add_lone_drivers,
    add_networks,
    add_services,
    add_sockets,
    add_storage,
    running_driver_vms,
    usual_nic_driver,
)
from cairn.graph import (
    CHANNEL_SIZE,
    EVERYTHING,
    READ,
    READ_WRITE,
    UP,
    UP_DOWN,
    WHOLE,
    Goal,
    Graph,
    Kind,
    Reach,
    add_console_client,
    add_constant,
    add_program,
    device_of,
    relies_on_guest,
    vmm_of,
)
from cairn.module_list import image_for
from cairn.system import Guest, System

UART_PORTS = 8
PS2_PORTS = 2
DEFAULT_PRIORITY = 16


def add_base(graph: Graph, system: System) -> None:
    graph.images |= {"kernel": "kernel", "root": "root"}
    for guest in system.workloads():
        graph.relies(guest, "kernel", EVERYTHING)
        graph.relies(guest, "root", EVERYTHING)


def add_vm(graph: Graph, name: str, vmm: str, memory: int, cpus: int) -> None:
    graph.add(f"RAM of {name}", Kind.MEMORY, {vmm: ("read", "write", "execute")}, memory)
    graph.add(f"PD of {vmm}", Kind.DOMAIN, {vmm: ("create", "receive")})
    graph.add(f"exit handlers of {name}", Kind.THREAD, {vmm: ("handle",)}, cpus)
    graph.add(f"CPU time of {name}", Kind.SC, {vmm: ("schedule",)}, cpus)


def add_functions(graph: Graph, name: str, vmm: str, functions: str, cpus: int) -> None:
    """All of a VM's functions reach the same memory, so they are drawn as one device."""
    device = graph.add_device(name)
    graph.add(f"registers of {functions}", Kind.MEMORY, {vmm: READ_WRITE}, None)
    graph.add(f"interrupts of {functions}", Kind.INTERRUPT, {vmm: ()}, None)
    graph.add(f"configuration of {functions}", Kind.PORTAL, {vmm: ("call",)}, cpus)
    graph.share(f"RAM of {name}", device, READ_WRITE)


def add_guests(graph: Graph, system: System) -> None:
    if system.guests:
        add_program(graph, "vmm", {vmm_of(guest): 1 + guest.cpus for guest in system.guests})
    for guest in system.guests:
        add_vm(graph, guest.name, vmm_of(guest), guest.memory, guest.cpus)
        graph.relies(guest, vmm_of(guest), EVERYTHING)
        if guest.pci:
            add_functions(graph, guest.name, vmm_of(guest), ", ".join(guest.pci), guest.cpus)
            graph.relies(guest, device_of(guest.name), EVERYTHING)


def add_components(graph: Graph, system: System) -> None:
    for each in system.components:
        add_program(graph, each.name, {each.name: 1})
        graph.add(f"RAM of {each.name}", Kind.MEMORY, {each.name: READ_WRITE}, each.memory)


def add_driver_vms(graph: Graph, system: System) -> None:
    """Their VMMs go by the drivers' names, and get a driver's channels from the later parts."""
    instances = running_driver_vms(graph, system)
    for driver in system.drivers:
        if names := [name for name, each in instances.items() if each is driver]:
            add_program(graph, "vmm", dict.fromkeys(names, 2))
    for name, driver in instances.items():
        add_vm(graph, name, name, image_for(driver, graph.build).memory, 1)
        graph.add(f"idle time of {name}", Kind.SC, {name: ("schedule",)})
        add_functions(graph, name, name, device_of(name), 1)


def add_files(graph: Graph, system: System) -> None:
    users: dict[tuple[Path, int], list[str]] = defaultdict(list)
    for guest in system.guests:
        for path in filter(None, (guest.kernel, guest.initrd)):
            users[path, path.stat().st_size].append(vmm_of(guest))
    for disk in system.disks():
        if disk.image and disk.read_only:
            users[disk.image, disk.image.stat().st_size].append("blksvc")
    for name, driver in running_driver_vms(graph, system).items():
        image = image_for(driver, graph.build)
        users[image.kernel, image.kernel.stat().st_size].append(name)
        users[Path(f"{driver.name}.img"), len(image.initrd)].append(name)
    for (path, size), names in users.items():
        add_constant(graph, f"file {path.name}", list(dict.fromkeys(names)), READ, size)


# Whoever can give commands can attach to a guest, read its log, and kill it.
MANAGEMENT: Reach = {Goal.SECRECY: "COM1", Goal.INTEGRITY: "COM1", Goal.AVAILABILITY: WHOLE}


def add_console(graph: Graph, system: System) -> None:
    add_program(graph, "console", {"console": 1})
    add_program(graph, "serial", {"serial": 1})
    graph.add("the UART", Kind.PORTS, {"serial": READ}, UART_PORTS)
    graph.add("the UART's interrupt", Kind.INTERRUPT, {"serial": ()})

    graph.add("wake-up of console", Kind.SEMAPHORE, {"console": UP_DOWN})
    for client in ["serial", *map(vmm_of, system.workloads())]:
        add_console_client(graph, client)
    graph.add("channel of root", Kind.MEMORY, {"console": READ_WRITE}, CHANNEL_SIZE)
    graph.add("wake-up of root", Kind.SEMAPHORE, {"console": UP})
    graph.add("commands to root", Kind.PORTAL, {"console": ("call",)})
    graph.add("system status", Kind.MEMORY, {"console": READ}, None)
    graph.add("log history", Kind.MEMORY, {"console": READ_WRITE}, None)
    for guest in system.workloads():
        graph.relies(guest, "console", MANAGEMENT)
        graph.relies(guest, "serial", MANAGEMENT)
    if system.screen:
        add_screen(graph, system)


def add_screen(graph: Graph, system: System) -> None:
    add_services(graph, "screen", ["screen"])
    graph.add("video memory", Kind.MEMORY, {"screen": READ_WRITE}, None)
    graph.add("the PS/2 controller", Kind.PORTS, {"screen": READ}, PS2_PORTS)
    graph.add("the keyboard's interrupt", Kind.INTERRUPT, {"screen": ()})
    for guest in system.workloads():
        graph.relies(guest, "screen", MANAGEMENT)


def add_manager(graph: Graph, system: System) -> None:
    """The second line is there even if no guest has it. One that does shares its semaphore."""
    managers = [guest for guest in system.workloads() if guest.manage]
    holders = dict.fromkeys([*map(vmm_of, managers), "console"], READ_WRITE)
    graph.add("management channel", Kind.MEMORY, holders, CHANNEL_SIZE)
    if not managers:
        graph.add("wake-up of no manager", Kind.SEMAPHORE, {"console": UP})
    for manager in managers:
        for guest in system.workloads():
            relies_on_guest(graph, guest, manager, MANAGEMENT)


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

    for guest in system.workloads():
        above = [other for other in system.workloads() if priority(other) > priority(guest)]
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
    add_components,
    add_driver_vms,
    add_files,
    add_console,
    add_manager,
    add_storage,
    add_networks,
    add_lone_drivers,
    add_sockets,
    add_scheduling,
    add_timer,
]


def make_graph(system: System, build: Build, nic: str | None) -> Graph:
    own_programs = {owner.name: path for owner, path in system.programs().items()}
    graph = Graph(build, usual_nic_driver(system, nic), own_programs)
    for add_part in PARTS:
        add_part(graph, system)
    return graph
