"""The emulated machine's NIC, and what is at the other end of its cable."""

import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cairn.errors import RefusedError, quoted

SLOT = 0x02
MAC = "52:54:00:12:34:56"
# The name of the cable's far end, for QMP (`set_link`, which the 82599 does not notice) and for
# `-set netdev.wire.KEY=VALUE`.
WIRE = "wire"
QEMU_DEVICES = {
    "e1000": "e1000",
    "e1000e": "e1000e",
    # Without these two, QEMU lets the device pass the IOMMU.
    "virtio": "virtio-net-pci,disable-legacy=on,iommu_platform=on",
    "vmxnet3": "vmxnet3",  # For driver VMs: Cairn has no driver of its own for it.
}
BOCHS_NIC = "e1000"
MODELLED_NIC = "82599"  # No emulator has one; see nic_model.
NICS = (*QEMU_DEVICES, MODELLED_NIC)
NIC_IDS = {
    "e1000": "8086:100e",
    "e1000e": "8086:10d3",
    "virtio": "1af4:1041",
    "vmxnet3": "15ad:07b0",
    "82599": "8086:10fb",
}

# The addresses of QEMU's user networking. Bochs reads the file only if it starts with this line.
VNET_CONFIGURATION = """\
# vnet config
net = 10.0.2.0
host = 10.0.2.2
dns = 10.0.2.3
ftp = 10.0.2.4
dhcpstart = 10.0.2.15
"""


@dataclass(frozen=True)
class Forward:
    """From a port of 127.0.0.1 to a port on the emulated network."""

    host_port: int
    port: int
    protocol: str = "tcp"
    address: str = "10.0.2.15"  # The first that the emulator leases.


def default_nic(cpu: str) -> str:
    return BOCHS_NIC if cpu == "intel" else "e1000e"


def check_ports_are_free(forwards: Sequence[Forward]) -> None:
    """QEMU would refuse them too, but without the cause."""
    seen = set()
    for forward in forwards:
        port, is_tcp = forward.host_port, forward.protocol == "tcp"
        if (port, is_tcp) in seen:
            raise RefusedError(f"--forward: host port {port} is given twice; give each port once")
        seen.add((port, is_tcp))
        with socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM) as probe:
            # As QEMU does, so that the last run's closed connections are no obstacle.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_tcp)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError as error:
                raise RefusedError(
                    f"--forward: cannot listen on 127.0.0.1:{port}: {error.strerror}; "
                    "choose another host port"
                ) from None


def user_network(forwards: Sequence[Forward], *, restrict: bool) -> Iterator[str]:
    rules = "".join(
        f",hostfwd={each.protocol}:127.0.0.1:{each.host_port}-{each.address}:{each.port}"
        for each in forwards
    )
    yield from ("-netdev", f"user,id={WIRE},restrict={'on' if restrict else 'off'}{rules}")


def peer_network(descriptor: int) -> Iterator[str]:
    yield from ("-netdev", f"socket,id={WIRE},fd={descriptor}")


def check_tap_exists(name: str) -> None:
    """QEMU would make one if it may, which nothing would be connected to."""
    if name not in (each for _, each in socket.if_nameindex()):
        raise RefusedError(
            f"--tap: there is no device {quoted(name)}; "
            "make it with: sudo ip tuntap add NAME mode tap user $USER"
        )


def tap_network(name: str, wire: str = WIRE) -> Iterator[str]:
    settings = "script=no,downscript=no,vnet_hdr=off"
    yield from ("-netdev", f"tap,id={wire},ifname={name.replace(',', ',,')},{settings}")


def dump_arguments(file: str) -> Iterator[str]:
    """No kind of network takes offloads, so the NIC has finished each frame by here."""
    yield from ("-object", f"filter-dump,id=pcap,netdev={WIRE},file={file}")


def device_arguments(nic: str) -> Iterator[str]:
    place = f"addr={SLOT:#x}"
    if nic == "vmxnet3":  # It has no reset of its own, so root needs a port that can reset it.
        yield from ("-device", f"pcie-root-port,id=nic-port,chassis=255,{place}")
        place = "bus=nic-port"
    # With an option ROM, the firmware would drive the NIC before Cairn does.
    yield from ("-device", f"{QEMU_DEVICES[nic]},id=nic,{place},netdev={WIRE},mac={MAC},romfile=")


def bochs_nic(folder: Path) -> str:
    """The line for the configuration of a Bochs that runs in `folder`.

    Its network answers ARP, pings, DHCP and DNS by itself, and nothing leaves it. It also serves
    a folder by TFTP and FTP, which is therefore an empty one.
    """
    (folder / "served").mkdir()
    (folder / "vnet.conf").write_text(VNET_CONFIGURATION)
    return f"e1000: enabled=1, mac={MAC}, ethmod=vnet, ethdev=served, script=vnet.conf\n"
