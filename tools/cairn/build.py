"""What `make` has built or a package carries, and the devices that each of its drivers takes."""

import os
from dataclasses import dataclass
from pathlib import Path

from cairn.errors import RefusedError
from cairn.image import Module

# The PCI class that each driver takes.
DISK_DRIVERS = {"nvme": "0x010802", "ahci": "0x010601"}

# The vendor and the devices that each driver takes (docs/nics.md).
NIC_DRIVERS = {
    "ixgbe": ("8086", "10fb 154d 1557 154a 1507 1529 10f7 10f8 10fc 1514 1517 152a"),
    "e1000": ("8086", "100e 10d3 10f6"),
    "virtio-net": ("1af4", "1041 1000"),
}
NIC_DRIVER_OF = {"e1000": "e1000", "e1000e": "e1000", "82599": "ixgbe", "virtio": "virtio-net"}

PACKAGE = Path(__file__).resolve().parent

# For the sources themselves, as tests and an editable install import them.
CHECKOUTS_BUILD = Path(os.environ.get("CAIRN_BUILD", PACKAGE / "../../build")).resolve()


@dataclass(frozen=True)
class Build:
    """The folder that `make` filled, or the part of it that a package carries."""

    folder: Path

    @property
    def is_packaged(self) -> bool:
        return (self.folder / "licences").is_dir()

    def product(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file():
            fix = "install Cairn again" if self.is_packaged else "run make"
            raise RefusedError(f"{path} is missing; {fix}")
        return path

    def component(self, name: str, command_line: str = "") -> Module:
        return Module(self.product(f"boot/{name}"), command_line)

    def disk_driver(self, name: str) -> Module:
        return self.component(name, f"driver name={name} class={DISK_DRIVERS[name]} serves=block")

    def nic_driver(self, name: str) -> Module:
        vendor, devices = NIC_DRIVERS[name]
        ids = ",".join(f"{vendor}:{device}" for device in devices.split())
        return self.component(name, f"driver name={name} id={ids} serves=net")


def find_build() -> Build:
    """The one that belongs to this code."""
    if PACKAGE.parent.is_file():  # The zip file bin/cairn, of `make` or of the Debian package.
        return Build(PACKAGE.parents[2])
    in_wheel = PACKAGE / "files"
    return Build(in_wheel if in_wheel.is_dir() else CHECKOUTS_BUILD)
