"""The parts of an authority graph that move data: drivers, disks, networks and sockets."""

from cairn.build import DISK_DRIVERS, NIC_DRIVER_OF, NIC_DRIVERS
from cairn.emulated_nic import NIC_IDS
from cairn.errors import RefusedError
from cairn.footprint import Footprint
from cairn.graph import (
    EVERYTHING,
    READ,
    READ_WRITE,
    UP,
    Goal,
    Graph,
    Kind,
    Reach,
    add_console_client,
    add_program,
    device_of,
    relies_on_guest,
    vmm_of,
)
from cairn.sizes import MEBIBYTE, PAGE, whole_pages
from cairn.system import Disk, Driver, Guest, Network, System, is_given

BLOCK_CHANNEL_SIZE = 35 * PAGE
NET_CHANNEL_SIZE = 551 * PAGE
WINDOW_SIZE = DRIVER_DMA_SIZE = MEBIBYTE
SCRATCH_SIZE = 32 * PAGE


def add_service(graph: Graph, name: str) -> None:
    add_console_client(graph, name)
    graph.add(f"root's orders to {name}", Kind.MEMORY, {name: READ_WRITE}, None)


def add_services(graph: Graph, image: str, names: list[str]) -> None:
    add_program(graph, image, dict.fromkeys(names, 1))
    for name in names:
        add_service(graph, name)


def add_channel(graph: Graph, name: str, client: str, server: str, size: int) -> None:
    graph.add(name, Kind.MEMORY, dict.fromkeys((client, server), READ_WRITE), size)
    graph.share(f"wake-up of {client}", server, UP)
    graph.share(f"wake-up of {server}", client, UP)


def add_drivers(graph: Graph, system: System, names: list[str]) -> dict[str, str]:
    """Gives for each the holder of the data that it moves: its device, or a driver VM's VMM."""
    vms = running_driver_vms(graph, system)
    for image in (*DISK_DRIVERS, *NIC_DRIVERS, *graph.own_programs):
        if instances := [name for name in names if name.partition("/")[0] == image]:
            add_services(graph, image, instances)
    for name in names:
        if name in vms:
            add_service(graph, name)
            continue
        device = graph.add_device(name)
        graph.add(f"registers of {device}", Kind.MEMORY, {name: READ_WRITE}, None)
        graph.add(f"interrupt of {device}", Kind.INTERRUPT, {name: ()})
        holders = dict.fromkeys((name, device), READ_WRITE)
        graph.add(f"queues of {name}", Kind.MEMORY, holders, DRIVER_DMA_SIZE)
        for guest in system.workloads() if system.allow_no_iommu else ():
            relies_on_driver(graph, guest, name, EVERYTHING)
    return {name: name if name in vms else device_of(name) for name in names}


def relies_on_driver(graph: Graph, guest: Guest, driver: str, reach: Reach) -> None:
    graph.relies(guest, driver, reach)
    if graph.images[driver] == "vmm":
        graph.images[f"{driver}/linux"] = None
        graph.relies(guest, f"{driver}/linux", reach)
    graph.relies(guest, device_of(driver), reach)


def running_driver_vms(graph: Graph, system: System) -> dict[str, Driver]:
    """By name: one for each NIC that a network uses, and one for all of a kind of controller."""
    drivers = {driver.name: driver for driver in system.driver_vms()}
    names = [name for name, driver in drivers.items() if driver.serves == "block"]
    names += (driver_for(graph, system, each) for each in system.networks if each.needs_uplink)
    return {name: drivers[stem] for name in names if (stem := name.partition("/")[0]) in drivers}


def add_lone_drivers(graph: Graph, system: System) -> None:
    """A user's drivers that serve nobody."""
    add_drivers(graph, system, [driver.name for driver in system.drivers if not driver.serves])


def add_controllers(graph: Graph, system: System) -> dict[str, str]:
    """Root gives the same to the driver of every controller, so one of each kind stands for all."""
    names = [driver.name for driver in system.drivers if driver.serves == "block"]
    movers = add_drivers(
        graph, system, [*(DISK_DRIVERS if system.has_partitions() else ()), *names]
    )
    for driver, mover in movers.items():
        add_channel(graph, f"requests for {driver}", "blksvc", driver, BLOCK_CHANNEL_SIZE)
        graph.share("partition tables", mover, READ_WRITE)
    return movers


def add_disk(graph: Graph, guest: Guest, label: str, disk: Disk, movers: dict[str, str]) -> None:
    name = f"{label} of {guest.name}"
    add_channel(graph, f"requests for {name}", vmm_of(guest), "blksvc", BLOCK_CHANNEL_SIZE)
    others = ["blksvc"] if disk.image else movers.values()
    holders = dict.fromkeys((vmm_of(guest), *others), READ_WRITE)
    graph.add(f"window of {name}", Kind.MEMORY, holders, WINDOW_SIZE)
    if disk.image and not disk.read_only:
        size = whole_pages(disk.image.stat().st_size)
        graph.add(f"copy for {name}", Kind.MEMORY, {"blksvc": READ_WRITE}, size)
    reach = EVERYTHING if disk.dma == "direct" else dict.fromkeys(Goal, label)
    # Blksvc chooses the addresses of each request, so it reaches whatever the device does.
    graph.relies(guest, "blksvc", reach)
    for driver, mover in movers.items() if disk.partition else ():
        relies_on_driver(graph, guest, driver, reach)
        if disk.dma == "direct":
            graph.share(f"RAM of {guest.name}", mover, READ_WRITE)


def add_storage(graph: Graph, system: System) -> None:
    if not system.disks():
        return
    add_services(graph, "blksvc", ["blksvc"])
    graph.add("partition tables", Kind.MEMORY, {"blksvc": READ_WRITE}, SCRATCH_SIZE)
    movers = add_controllers(graph, system)
    disks = [
        (guest, f"disk{number}", disk)
        for guest in system.guests
        for number, disk in enumerate(guest.disks)
    ]
    for guest, label, disk in disks:
        add_disk(graph, guest, label, disk, movers)
        for other, _, shared in disks:
            if disk.partition and disk.partition == shared.partition:
                writes = {} if shared.read_only else {Goal.INTEGRITY: label}
                relies_on_guest(graph, guest, other, {Goal.SECRECY: label, **writes})
    if system.allow_no_iommu and system.has_partitions():
        for guest in system.workloads():
            graph.relies(guest, "blksvc", EVERYTHING)  # Unlike netsvc, it names addresses.


def usual_nic_driver(system: System, nic: str | None) -> str:
    """That of the machine's first NIC."""
    for driver in system.drivers:
        if driver.serves == "net" and (nic is None or is_given(driver, NIC_IDS[nic])):
            return driver.name
    if nic is not None and nic not in NIC_DRIVER_OF:
        raise RefusedError(f"--nic: nothing drives a {nic}; add a [[driver]] for {NIC_IDS[nic]}")
    return NIC_DRIVER_OF[nic or "e1000e"]


def driver_for(graph: Graph, system: System, network: Network) -> str:
    """Only the machine shows what is at a PCI address, so that stays in the name."""
    if network.uplink is None:
        return graph.nic_driver
    if ":" not in network.uplink:
        return network.uplink
    named = (driver.name for driver in system.drivers if is_given(driver, network.uplink))
    return f"{next(named, graph.nic_driver)}/{network.uplink}"


def add_switches(graph: Graph, system: System) -> None:
    switches = list(dict.fromkeys(network.process for network in system.networks))
    for name in switches:
        add_services(graph, "netsvc", [name])  # Each is made from a module of its own.
        graph.share(f"root's orders to {name}", "console", READ)  # Its counters are there too.
    graph.add("plans of the networks", Kind.MEMORY, {"console": READ}, None)


def add_uplinks(graph: Graph, system: System) -> None:
    uplinks = [network for network in system.networks if network.needs_uplink]
    switch_of = {driver_for(graph, system, network): network.process for network in uplinks}
    for driver, mover in add_drivers(graph, system, list(switch_of)).items():
        add_channel(graph, f"frames of {driver}", switch_of[driver], driver, NET_CHANNEL_SIZE)
        graph.share(f"frames of {driver}", mover, READ_WRITE)


def relies_on_network(
    graph: Graph, system: System, guest: Guest, network: Network, reach: Reach
) -> None:
    graph.relies(guest, network.process, reach)
    if network.needs_uplink:
        relies_on_driver(graph, guest, driver_for(graph, system, network), reach)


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
            relies_on_network(graph, system, guest, network, reach)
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
        relies_on_network(graph, system, guest, network, dict.fromkeys(Goal, "sockets"))
