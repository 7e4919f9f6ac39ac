"""Counts a disk request and an exchange of frames while few guests make them, and while many do.

The guests are as small as can be and the disks are in RAM, so nearly all of the cost is Cairn's.
"""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import boots
import systems
import workloads
from cairn.build import Build
from cairn.image import Module
from cairn.module_list import trusted_module
from cairn.trusted_programs import Programs, Trusted
from counts import Round

OPERATIONS = 1000  # Of all guests together, in the shorter of a round's two boots.
ANSWERED = "answered\n"
MEMORY = 4 << 30  # The kernel's pool grows with it, and must hold all those VMMs' quotas.
DISK_SIZE = 64 * 1024


@dataclass(frozen=True)
class Crowd:
    modules: list[Module]
    last_words: dict[str, str]  # By guest.


def guest(build: Build, name: str, rest: str) -> Module:
    return build.component("vmm", f"guest name={name} memory=4M kernel=platform {rest}")


def readers(build: Build, count: int, requests: int) -> Crowd:
    disk = build.folder / "bench/crowd-disk"
    disk.write_bytes(struct.pack(f"<{DISK_SIZE // 4}I", *range(0, DISK_SIZE, 4)))
    names = [f"reader{number:02}" for number in range(count)]
    rest = f"disk0.image=disk -- reads {requests // count}"
    services = [build.component("blksvc", "blksvc"), Module(disk, "file name=disk")]
    return Crowd(
        [*services, *(guest(build, name, rest) for name in names)], dict.fromkeys(names, ANSWERED)
    )


def pairs(build: Build, count: int, requests: int) -> Crowd:
    crowd = Crowd([build.component("netsvc", "network name=lan mode=internal")], {})
    for pair in range(count // 2):
        name, mac = f"client{pair:02}", f"02:00:00:00:00:{pair:02x}"
        crowd.modules.append(
            guest(build, f"server{pair:02}", f"nic0.network=lan nic0.mac={mac} -- net-echo")
        )
        crowd.modules.append(
            guest(build, name, f"nic0.network=lan -- net-ping {mac} {2 * requests // count}")
        )
        crowd.last_words[name] = ANSWERED
    return crowd


def bystanders(build: Build, count: int, requests: int) -> Crowd:
    """One pair, and guests whose trusted programs do nothing."""
    crowd, programs = pairs(build, 2, requests), Programs(build.product("guest/initrd.img"))
    programs.add(Trusted("/bin/busybox", listen=("*",)), 0)
    crowd.modules.append(build.component("netsvc", "network name=outside"))
    crowd.modules.append(Module(build.product(systems.GUEST), "file name=exits"))
    for name in (f"idler{number:02}" for number in range(count)):
        line = f"guest name={name} memory=4M kernel=exits -- sleep"
        crowd.modules.extend([build.component("vmm", line), trusted_module(name, *programs.merged)])
        crowd.last_words[name] = "ready"
    return crowd


@dataclass(frozen=True, kw_only=True)
class Workload(workloads.Workload):
    guests: int
    crowd: Callable[[Build, int, int], Crowd]


def image_of(build: Build, workload: Workload, requests: int) -> tuple[Path, dict[str, str]]:
    crowd = workload.crowd(build, workload.guests, requests)
    kernel = Module(build.product("test/guests/platform"), "file name=platform")
    modules = [*systems.basics(build), *crowd.modules, kernel]
    return systems.cairn_image(build, f"crowd-{requests}", modules), crowd.last_words


def rounds(build: Build, workload: Workload) -> workloads.Rounds:
    images = [image_of(build, workload, times * OPERATIONS) for times in (1, 2)]
    while True:
        (once, fewer), (twice, more) = (
            boots.count_boot(build, image, last_words, MEMORY) for image, last_words in images
        )
        yield Round.of(OPERATIONS, twice - once, more - fewer)


@contextlib.contextmanager
def boot(build: Build, _: str) -> Iterator[Callable[[Workload], workloads.Rounds]]:
    yield functools.partial(rounds, build)


GROUP = workloads.Group(
    "crowd",
    [
        Workload(
            name=f"{name}-{guests}",
            title=f"{title}, {guests} guests",
            operation=operation,
            systems=("cairn",),
            tenfold_of=f"{name}-2" if guests == 20 else None,
            guests=guests,
            crowd=crowd,
        )
        for name, title, operation, crowd in (
            ("disk", "RAM disks", "read", readers),
            ("net", "Frames between pairs", "exchange", pairs),
            ("sockets", "Frames beside idle sockets", "exchange", bystanders),
        )
        for guests in (2, 20)
    ],
    boot,
)
