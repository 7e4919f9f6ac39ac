"""`cairn graph` against root's own record of what it handed out."""

import collections
import itertools
import json
import re

import pytest

from cairn.build import DISK_DRIVERS
from harness import SOURCE, cairn, linux, system_file
from outside import outside

AUDIT = re.compile(r"\[root\] audit (\S+): (\w+) (0x\w+)(?: (0x\w+) rights (0x\w+))?")
GUESTS = ("admin", "web", "db")
KIND_OF_SPACE = {"port": "ports", "device": "interrupt"}
ACCESS = ("read", "write", "execute")
KIND_OF_RIGHT = {
    "call": "portal",
    "up": "semaphore",
    "down": "semaphore",
    "create": "PD",
    "receive": "PD",
    "handle": "thread",
    "schedule": "SC",
}


def rights_in(bits, space):
    header = (SOURCE / "include/cairn/abi.hpp").read_text()
    rights = re.search(r"enum class Rights.*?};", header, re.DOTALL)[0]
    names = {
        int(bit): name
        for name, bit in re.findall(r"(\w+) = 1 << (\d+)", rights)
        if (name in ACCESS) == (space != "capability")
    }
    return {names[bit] for bit in range(bits.bit_length()) if bits >> bit & 1}


def sharing(kind, holders):
    return kind, frozenset((name, frozenset(rights)) for name, rights in holders.items())


def handed_out(output):
    """How much of each kind is held by exactly these components with exactly these rights."""
    spaces = collections.defaultdict(list)
    for line in output.splitlines():
        if line.startswith("[root] audit"):
            name, space, base, size, bits = AUDIT.fullmatch(line).groups()
            holder = f"{name}/vmm" if name in GUESTS else name
            if space == "dma":
                holder, space = f"{name}/device", "memory"
            span = range(int(base, 16), int(base, 16) + int(size or "1", 16))
            spaces[space].append((span, holder, rights_in(int(bits or "0", 16), space)))
    amounts = collections.Counter()
    for space, grants in spaces.items():
        edges = {edge for span, _, _ in grants for edge in (span.start, span.stop)}
        for start, stop in itertools.pairwise(sorted(edges)):
            holders = collections.defaultdict(set)
            for span, holder, rights in grants:
                if start in span:
                    holders[holder] |= rights
            if holders and space == "capability":
                (kind,) = {KIND_OF_RIGHT[right] for rights in holders.values() for right in rights}
                amounts[sharing(kind, holders)] += stop - start
            elif holders:
                amounts[sharing(KIND_OF_SPACE.get(space, space), holders)] += stop - start
    return amounts


def differences(resources, amounts):
    drawn = collections.defaultdict(list)
    for resource in resources:
        drawn[sharing(resource["kind"], resource["holders"])].append(resource["amount"])
    found = [("not drawn", key) for key in amounts.keys() - drawn.keys()]
    for key, parts in drawn.items():
        known = sum(filter(None, parts))
        if not (amounts[key] > known if None in parts else amounts[key] == known):
            found.append((f"drawn as {parts}, handed out as {amounts[key]}", key))
    return found


DISKS = {
    "web": [{"partition": "web"}, {"image": "initrd", "read_only": True}],
    "db": [{"partition": "db", "dma": "direct"}, {"image": "initrd"}],
}
NETWORKS = [
    {"name": "lan", "mode": "nat"},
    {"name": "site", "mode": "bridge"},
    {"name": "back", "mode": "internal", "service": "back"},
]


DRIVER_VMS = [
    {"name": "vmx", "serves": "net", "pci": "15ad:07b0", "modules": "vmxnet3"},
    {"name": "raid", "serves": "block", "pci": "00:11.0"},
]
VM_DEVICES = ("--nic", "vmxnet3", "--", "-device", "edu,addr=10", "-device", "edu,addr=11")


@pytest.mark.parametrize("kind", ["manage", "devices", "vms"])
def test_the_graph_shows_all_that_root_hands_out_and_nothing_else(tmp_path, kind):
    manage = kind == "manage"
    disks, networks = ({}, []) if manage else (DISKS, NETWORKS)
    nics = [{"network": network["name"]} for network in networks]
    (tmp_path / "initrd").write_bytes(bytes(39 * 512))
    with cairn("disk", "create", tmp_path / "disk.img", "web=1M", "db=1M") as session:
        assert session.wait() == 0
    programs = [{"root": "/", "program": path} for path in ("/bin/sh", "/usr/bin/env")]
    trust = {} if manage else {"trusted": programs, "sockets": 99}
    guests = [
        linux("admin", manage=manage, memory="96M", **trust),
        linux("web", cpus=3, memory="99M", disks=disks.get("web", []), nics=nics),
        linux("db", initrd="initrd", memory="96M", disks=disks.get("db", []), nics=nics[2:]),
    ]
    drivers, devices = (DRIVER_VMS, VM_DEVICES) if kind == "vms" else ([], ("--nic", "virtio"))
    if drivers:
        guests[1]["pci"] = "00:10.0"
        guests[2] = {"name": "db", "boot": "disk", "memory": "8M", "disks": [{"partition": "db"}]}
    system = system_file(tmp_path, *guests, audit=True, network=networks, driver=drivers)
    with cairn("graph", system, *devices[:2], "--format", "json") as session:
        assert session.wait() == 0
    resources = json.loads(session.output)["resources"]
    machine = ("--cpus", "1", "--disk", tmp_path / "disk.img", *devices)
    with outside() as world, cairn("run", system, *machine, through=world.enter) as session:
        names = [*GUESTS, *(each["name"] for each in drivers), *([] if manage else DISK_DRIVERS)]
        session.expect_all(*(rf"\[root\] (guest )?{name}: started" for name in names))
    amounts = handed_out(session.output)
    assert differences(resources, amounts) == []

    # The comparison notices a grant too many, and one too few.
    ram = re.search(r"\[root\] audit web: memory .* rights 0x7\n", session.output)[0]
    assert differences(resources, handed_out(session.output + ram.replace("web", "db")))
    assert differences(resources, handed_out(session.output.replace(ram, "")))
