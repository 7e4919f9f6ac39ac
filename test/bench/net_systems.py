"""Brings up the network client on bare Linux, under KVM and under Cairn, with the peer's wire."""

import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import kvm
import net_peer
import shells
import systems
from cairn.build import NIC_DRIVER_OF, Build
from cairn.emulator import Machine
from cairn.image import Module
from cairn.module_list import trusted_module
from cairn.trusted_programs import Programs, Trusted
from net_peer import Peer, Turn
from net_wire import CLIENT, PEER, Wire
from shells import Shell
from systems import COUNTED_COMMAND_LINE, Linux

COMPARED_NIC, COMPARED_ID = "e1000e", "8086:10d3"

# KVM would pay twice for clearing and checking each packet's memory.
COMMAND_LINE = f"{COUNTED_COMMAND_LINE} init_on_alloc=0 hardened_usercopy=off"

# TCP would otherwise size its packets and probe for losses by how long the host takes to answer.
TCP_SETTINGS = (
    "congestion_control=reno",
    "min_tso_segs=64",
    "early_retrans=0",
    "slow_start_after_idle=0",
)

# The niceness of vhost's thread, and the device's options. Each setting is a NIC of the one guest.
# A nice thread waits until the guest halts, and then finds a whole batch.
KVM_SETTINGS = {
    "nice 19, mergeable": (19, "mrg_rxbuf=on"),
    "nice 19, large buffers": (19, "mrg_rxbuf=off"),
    "nice 0, mergeable": (0, "mrg_rxbuf=on"),
}


@dataclass(frozen=True, kw_only=True)
class System(Shell):
    """A shell whose machine has the peer's wire."""

    wire: Wire

    @contextlib.contextmanager
    def using_nic(self, number: int) -> Iterator[None]:
        """ARP waits for the link, however long that takes, and then does not ask again."""
        nic = f"eth{number}"
        arp = f"net.ipv4.neigh.{nic}"
        self.run(f"sysctl -qw {arp}.mcast_solicit=600 {arp}.base_reachable_time_ms=10000000")
        self.run(f"ip address add {CLIENT}/24 dev {nic} && ip link set {nic} up")
        yield
        self.run(f"ip link set {nic} down && ip address flush {nic}")

    def conversation(self, turn: Turn) -> AbstractContextManager[Peer]:
        return net_peer.conversation(self.wire, self.channel, turn)


def linux(build: Build, nic: str = COMPARED_NIC) -> Linux:
    """The default guest's kernel has no e1000e, and serves where nothing is compared."""
    kernel, initrd = ("guest/generic", "generic") if nic == COMPARED_NIC else ("guest", "client")
    files = build.product(f"{kernel}/vmlinuz"), build.product(f"bench/net-{initrd}.img")
    return Linux(*files, COMMAND_LINE)


@contextlib.contextmanager
def wired(
    boot: Callable[[Machine], AbstractContextManager[Shell]], nic: str = COMPARED_NIC
) -> Iterator[System]:
    ours, theirs = socket.socketpair()
    with ours, theirs, boot(Machine(nic=nic, peer=theirs, arguments=shells.WITHOUT_CODE)) as shell:
        shell.run(f"sysctl -qw {' '.join(f'net.ipv4.tcp_{each}' for each in TCP_SETTINGS)}")
        yield System(shell.probe, shell.channel, wire=Wire(shell.probe, ours))


def bare(guest: Linux) -> AbstractContextManager[System]:
    return wired(partial(shells.bare, guest))


def kvm_host(build: Build, guest: Linux) -> Linux:
    """Macvtap joins the guest to the NIC with no bridge, queueing discipline or firewall."""
    commands = ["ip link set eth0 up", "sysctl -qw net.core.default_qdisc=noqueue"]
    devices, renices = [], []
    for number, (nice, options) in enumerate(KVM_SETTINGS.values()):
        tap, mac, descriptor = f"mv{number}", f"02:00:00:00:01:0{number}", 3 + number
        commands += [
            f"ip link add link eth0 name {tap} type macvtap",
            f"ip link set {tap} address {mac} up",
            f"exec {descriptor}<>/dev/tap$(cat /sys/class/net/{tap}/ifindex)",
        ]
        renices.append(f"renice {nice} -p ${number + 1}")
        devices += [
            f"-netdev tap,id={tap},fd={descriptor},vhost=on",
            f"-device virtio-net-pci,netdev={tap},mac={mac},romfile=,"
            f"disable-legacy=on,modern-pio-notify=on,{options}",
        ]
    threads = "set -- $(pidof vhost-$$ | xargs -n1 | sort -n)"
    started = f"until {threads}; [ $# = {len(KVM_SETTINGS)} ]; do sleep 0.1; done"
    commands.append(f"({started}; {' && '.join(renices)} || echo 'FAILED: renice') &")
    return kvm.host(build, guest, commands, devices)


def under_kvm(build: Build, guest: Linux) -> AbstractContextManager[System]:
    return wired(partial(shells.under_kvm, kvm_host(build, guest)))


def in_guest(image: Path, nic: str = COMPARED_NIC) -> AbstractContextManager[System]:
    return wired(partial(shells.under_cairn, image), nic)


def assigned(build: Build, guest: Linux) -> AbstractContextManager[System]:
    return in_guest(systems.linux_guest_image(build, "net", [], f"pci={COMPARED_ID}", guest))


def bridged_image(build: Build, guest: Linux, driver: Sequence[Module]) -> Path:
    services = [*driver, build.component("netsvc", "network name=lan mode=bridge")]
    return systems.linux_guest_image(build, "net", services, "nic0.network=lan", guest)


def cairn(build: Build, guest: Linux, nic: str = COMPARED_NIC) -> AbstractContextManager[System]:
    return in_guest(bridged_image(build, guest, [build.nic_driver(NIC_DRIVER_OF[nic])]), nic)


@contextlib.contextmanager
def trusting(build: Build, guest: Linux, trusted: Sequence[Trusted]) -> Iterator[System]:
    """Cairn with a guest that has no NIC, and in which these programs are trusted."""
    programs = Programs(guest.initrd)
    for number, each in enumerate(trusted):
        programs.add(each, number)
    services = [
        build.nic_driver(NIC_DRIVER_OF[COMPARED_NIC]),
        build.component("netsvc", f"network name=lan address={CLIENT}/24 gateway={PEER}"),
        *(trusted_module("linux", program) for program in programs.merged),
    ]
    image = systems.linux_guest_image(build, "trusted", services, "network=lan", guest)
    with in_guest(image) as system:
        system.run("insmod /lib/cairn.ko")
        yield system


@contextlib.contextmanager
def connected(
    build: Build, name: str, guest: Linux, trusted: Sequence[Trusted]
) -> Iterator[System]:
    """Any of the four systems, ready for the peer. KVM has the first of its settings."""
    if name == "trusted":
        with trusting(build, guest, trusted) as system:
            yield system
        return
    hypervisor = under_kvm if name == "kvm" else cairn
    with bare(guest) if name == "bare" else hypervisor(build, guest) as system, system.using_nic(0):
        yield system
