"""Sizes the emulated machine to fit a system. Whether it really fits is for root to say."""

import argparse
import os
import re
from collections.abc import Iterator

from cairn import emulator
from cairn.build import NIC_DRIVER_OF, Build
from cairn.emulated_nic import NIC_IDS, Forward, default_nic
from cairn.errors import RefusedError, quoted
from cairn.footprint import Footprint
from cairn.module_list import image_for
from cairn.programs import data_size
from cairn.sizes import GIBIBYTE, MEBIBYTE, PAGE, format_size, whole_mebibytes
from cairn.system import Driver, Guest, Network, System, is_given

# Each emulated CPU slows the others, so beyond this many, vCPUs had better share.
MOST_UNASKED_CPUS = 8

# Beside guests, files and the kernel's pool: the firmware, GRUB, root and the services.
BASE_MEMORY = 116 * MEBIBYTE
LEAST_BASE_MEMORY = {"bios": 24 * MEBIBYTE, "uefi": 96 * MEBIBYTE}

# A VMM's data, its logs and what alignment wastes; a handler's stack and counters.
MEMORY_PER_GUEST = 4 * MEBIBYTE
MEMORY_PER_VCPU = 16 * PAGE

# A disk's window and channel; a driver's memory for DMA and its data, and as much for blksvc.
MEMORY_PER_DISK = 3 * MEBIBYTE // 2
MEMORY_PER_DRIVER = 2 * MEBIBYTE

# A NIC's channel, be it a guest's or the machine's; netsvc's tables and lwIP's buffers.
MEMORY_PER_NIC = 9 * MEBIBYTE // 4
MEMORY_PER_NETSVC = 8 * MEBIBYTE

# What the kernel, root and the services take from the pool for themselves.
BASE_POOL = 4 * MEBIBYTE
POOL_PER_CPU = 32 * PAGE
POOL_PER_DRIVER = 128 * PAGE
POOL_PER_DISK = POOL_PER_NIC = 16 * PAGE
POOL_PER_SOCKET_CLIENT = 96 * PAGE
POOL_PER_FUNCTION = 128 * PAGE

BRINGS_A_DISK = re.compile("nvme|^--?(drive|blockdev|hd[a-d]|readconfig)$")


def machine_cpus(system: System, options: argparse.Namespace) -> int:
    if options.cpus is not None:
        return int(options.cpus)
    # With several CPUs the TSC no longer counts one CPU's instructions.
    cpus = 1 if options.icount else min(max(g.cpus for g in system.workloads()), MOST_UNASKED_CPUS)
    most = emulator.BOCHS_MOST_CPUS if options.cpu == "intel" else emulator.MOST_CPUS
    for guest in system.workloads():
        cpus = max(cpus, max(guest.host_cpus or [0]) + 1)
        if cpus > most:
            raise RefusedError(
                f"{system.place(guest, 'host_cpus')}: host_cpus names CPU {cpus - 1}, but the "
                f"emulator has at most {most} CPUs; name CPUs from 0 to {most - 1}"
            )
    return cpus


def kernel_pool(memory: int) -> int:
    """As in kernel/boot/boot_memory.cpp."""
    return 8 * MEBIBYTE + min(memory // 32, 16 * MEBIBYTE) + memory // 128


def pool_for(guest: Guest) -> int:
    """The VMM's quota, and root's own records of what it hands to that VMM."""
    quota = 64 + 16 * guest.cpus + 2 * -(-guest.memory // GIBIBYTE)
    devices = len(guest.disks) * POOL_PER_DISK + len(guest.nics) * POOL_PER_NIC
    devices += len(guest.pci) * (POOL_PER_FUNCTION + dma_table_pages(guest) * PAGE)
    if guest.trusted:
        quota += Footprint(guest).quota_pages
        devices += POOL_PER_SOCKET_CLIENT
    return (quota + 4 + 2 * guest.cpus) * PAGE + devices


def dma_table_pages(guest: Guest) -> int:
    """To map all of its RAM for one device, if the IOMMU has no large pages."""
    return 33 + guest.memory // (2040 << 10)


def as_guest(driver: Driver, build: Build) -> Guest:
    """What one instance of a driver VM costs, beside what any driver does."""
    return Guest(driver.name, memory=image_for(driver, build).memory, pci=driver.pci[:1])


def file_bytes(system: System, build: Build) -> int:
    images = [image_for(driver, build) for driver in system.driver_vms()]
    paths = {*system.files(), *(image.kernel for image in images)}
    return sum(path.stat().st_size for path in paths) + sum(len(each.initrd) for each in images)


def disk_bytes(system: System) -> int:
    disks = system.disks()
    copies = sum(disk.image.stat().st_size for disk in disks if disk.image and not disk.read_only)
    return len(disks) * MEMORY_PER_DISK + copies


def device_tables(system: System) -> int:
    """What one controller's IOMMU tables may take, if they have no large pages."""
    direct = [g for g in system.guests for disk in g.disks if disk.dma == "direct"]
    pages = 4 * len(system.disks()) + sum(map(dma_table_pages, direct))
    return pages * PAGE


def fitting_memory(system: System, build: Build, cpus: int, controllers: int = 0) -> int:
    uplinks = len({network.uplink for network in system.networks if network.needs_uplink})
    switches = len({network.process for network in system.networks})
    driver_vms = [as_guest(driver, build) for driver in system.driver_vms() for _ in driver.pci]
    vms = [*system.workloads(), *driver_vms]
    controllers += sum(len(driver.pci) for driver in system.drivers)
    drivers = controllers + bool(system.disks()) + uplinks
    guests = sum(g.memory + MEMORY_PER_GUEST + g.cpus * MEMORY_PER_VCPU for g in vms)
    # UEFI's GRUB holds a file twice to move it.
    outside_pool = BASE_MEMORY + 2 * file_bytes(system, build) + guests
    outside_pool += sum(map(data_size, system.programs().values()))
    outside_pool += disk_bytes(system) + drivers * MEMORY_PER_DRIVER
    outside_pool += (len(system.nics()) + uplinks) * MEMORY_PER_NIC + switches * MEMORY_PER_NETSVC
    outside_pool += sum(Footprint(guest).total for guest in system.guests if guest.trusted)
    in_pool = BASE_POOL + cpus * POOL_PER_CPU + sum(map(pool_for, vms))
    in_pool += (drivers + switches) * POOL_PER_DRIVER + controllers * device_tables(system)
    memory = whole_mebibytes(outside_pool)
    # The pool grows only with the machine, so many vCPUs need memory that no guest uses.
    while not in_pool + memory // 1024 <= kernel_pool(memory) <= memory - outside_pool:
        memory += max(1, memory // GIBIBYTE) * MEBIBYTE
    return memory


def machine_memory(system: System, build: Build, options: argparse.Namespace, cpus: int) -> int:
    # The chipset's AHCI controller, which has the CD, gets a driver too.
    controllers = len(options.disk) + bool(options.sata) + system.has_partitions()
    fitting = fitting_memory(system, build, cpus, controllers)
    if options.memory is None:
        vms: list[Guest | Driver] = [*system.workloads(), *system.drivers]
        greediest = max(vms, key=lambda vm: vm.memory or 0)
        memory, place = fitting, system.place(greediest, "memory")
    else:
        memory, place = options.memory, "--memory"
    if memory < file_bytes(system, build) + LEAST_BASE_MEMORY[options.firmware]:
        raise RefusedError(
            f"{place}: {format_size(memory)} cannot hold Cairn and the guests' files; "
            f"write {format_size(fitting)}, or leave the option out"
        )
    limits = {"this computer has": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")}
    if options.cpu == "intel":
        limits["Bochs emulates"] = emulator.BOCHS_MOST_MEMORY
    for holder, limit in limits.items():
        if memory > limit:
            raise RefusedError(
                f"{place}: the machine would have {format_size(memory)} of memory, but {holder} "
                f"only {format_size(limit)}; ask for less memory, or for fewer vCPUs"
            )
    return memory


def machine_iommu(options: argparse.Namespace) -> str | None:
    if options.cpu != "intel":
        return None if options.iommu == "none" else options.iommu or emulator.Machine.iommu
    if options.iommu not in (None, "none"):
        raise RefusedError("--iommu: Bochs has no IOMMU; leave the option out, or use --cpu amd")
    return None


def check_devices_can_be_confined(system: System, machine: emulator.Machine) -> None:
    # Arguments for QEMU may bring an IOMMU of their own.
    if machine.iommu or any("-iommu" in argument for argument in machine.arguments):
        return
    for vm in system.device_owners():
        fix = (
            "Bochs has none; use --cpu amd" if machine.cpu == "intel" else "leave --iommu none out"
        )
        raise RefusedError(
            f"{system.place(vm, 'pci')}: without an IOMMU, "
            f"its devices could reach all memory; {fix}"
        )


def check_partitions_have_a_disk(system: System, machine: emulator.Machine) -> None:
    # Arguments for QEMU may bring a disk of their own.
    if machine.images or any(map(BRINGS_A_DISK.search, machine.arguments)):
        return
    for guest in system.guests:
        for number, disk in enumerate(guest.disks):
            if disk.partition is None:
                continue
            fix = (
                "Bochs has no NVMe controller; use --cpu amd with --disk IMAGE, or a RAM disk"
                if machine.cpu == "intel"
                else "the machine has none; add --disk IMAGE (cairn disk create makes one)"
            )
            raise RefusedError(
                f"{system.place(guest, 'disks', number)}: partition {quoted(disk.partition)} "
                f"needs a disk, but {fix}"
            )


def listeners(system: System, port: int) -> Iterator[tuple[str, Network]]:
    """The protocols with which this port of a network's address may reach a guest."""
    for guest, network in system.socket_clients():
        if any(program.may_listen_on(port) for program in guest.trusted):
            yield from (("tcp", network), ("udp", network))
    for network in system.networks:
        yield from ((each.protocol, network) for each in network.forward if each.port == port)


def machine_forwards(system: System, pairs: list[tuple[int, int]]) -> Iterator[Forward]:
    """Each has the protocols and the address of what the system has on that port, if anything."""
    for host_port, port in pairs:
        matching = {
            protocol: (network.address or Forward.address).partition("/")[0]
            for protocol, network in listeners(system, port)
        }
        for protocol, address in (matching or {"tcp": Forward.address}).items():
            yield Forward(host_port, port, protocol, address)


def idle_forwards(system: System, pairs: list[tuple[int, int]]) -> Iterator[str]:
    """Warnings, since a closed port may be what the user wants to try."""
    has_bridge = any(network.mode == "bridge" for network in system.networks)
    for host_port, port in pairs:
        if not has_bridge and not any(listeners(system, port)):
            fix = (
                f'give a network forward = [{{ port = {port}, to = "GUEST:PORT" }}]'
                if system.nics() or not any(system.socket_clients())
                else f"give a trusted program listen = [{port}]"
            )
            yield f"warning: --forward {host_port}:{port} reaches no guest; {fix}"


def machine_nic(system: System, options: argparse.Namespace) -> str | None:
    """One for the first driver that an uplink names, or else one that a VM names by its ID."""
    if options.nic:
        return str(options.nic)
    owners: list[Guest | Driver] = [*system.guests, *system.drivers]
    given = {vm.name: nic for vm in owners for nic in NIC_IDS if is_given(vm, NIC_IDS[nic])}
    if not system.needs_uplink():
        # Arguments for QEMU may bring that NIC, and its ID must not match two.
        return None if "-device" in options.emulator_arguments else next(iter(given.values()), None)
    nics = {driver: nic for nic, driver in NIC_DRIVER_OF.items()} | given
    names = [*(each.uplink for each in system.networks), *(each.name for each in system.drivers)]
    fitting = (nics[name] for name in names if name in nics and options.cpu != "intel")
    return next(fitting, default_nic(options.cpu))


def check_wire_is_needed(options: argparse.Namespace, nic: str | None) -> None:
    for option in ("forward", "tap", "pcap"):
        if getattr(options, option) and not nic:
            raise RefusedError(
                f"--{option}: no network of the system uses a NIC; leave the option out, "
                'give --nic, or add a [[network]] with mode = "nat" or "bridge"'
            )


def fitting_machine(system: System, build: Build, options: argparse.Namespace) -> emulator.Machine:
    nic = machine_nic(system, options)
    check_wire_is_needed(options, nic)
    cpus = machine_cpus(system, options)
    machine = emulator.Machine(
        cpu=options.cpu,
        cpus=cpus,
        memory=machine_memory(system, build, options, cpus),
        firmware=options.firmware,
        icount=options.icount,
        iommu=machine_iommu(options),
        disks=options.disk,
        sata=options.sata,
        arguments=options.emulator_arguments,
        nic=nic,
        forwards=list(machine_forwards(system, options.forward)),
        tap=options.tap,
        pcap=options.pcap,
    )
    check_devices_can_be_confined(system, machine)
    machine.check()
    check_partitions_have_a_disk(system, machine)
    return machine
