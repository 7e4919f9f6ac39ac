"""Disk images of known content, and the Linux guests that run fio on them."""

import hashlib
import random
import subprocess

from harness import (
    BUILD,
    QUIET,
    linux,
)
from stand_ins import MIB

SECTOR = 512
MODES = ("bounce", "direct")
FIO = "fio --ioengine=libaio --direct=1 --verify=crc32c --verify_fatal=1 --minimal --iodepth=32"


def tool(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def make_server_disk(path):
    """A qcow2 image whose own GRUB starts the default guest."""
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", BUILD / "test/boot/linux.img", path)


class Disk:
    """A GPT image of random bytes, with a gap around each partition. Sizes are MiB."""

    def __init__(self, path, sizes):
        self.path, self.places, start = path, {}, MIB
        for name, size in sizes.items():
            self.places[name] = slice(start, start + size * MIB)
            start += (size + 1) * MIB
        path.write_bytes(random.Random(1).randbytes(start))
        lines = [
            f'start={place.start // SECTOR}, size={sizes[name] * MIB // SECTOR}, name="{name}"'
            for name, place in self.places.items()
        ]
        tool("/sbin/sfdisk", path, input="\n".join(["label: gpt", *lines]).encode())

    def read(self, name):
        return self.path.read_bytes()[self.places[name]]

    def write(self, offset, data):
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def outside(self, names):
        data = bytearray(self.path.read_bytes())
        for place in map(self.places.get, names):
            data[place] = bytes(place.stop - place.start)
        return digest(data)


def digest(data):
    return hashlib.md5(data).hexdigest()


def guest(name, *disks):
    initrd = BUILD / "test/linux/initrd-fio.img"
    return linux(name, initrd=initrd, memory="320M", cmdline=QUIET, disks=disks)


def device_digest(system, name, device):
    return system.run(name, f"dd if={device} bs=1M iflag=direct status=none | md5sum")[:32]
