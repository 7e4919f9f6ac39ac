"""`cairn graph` against root's own record of what it handed out."""

import json
import re

import pytest

from audit import differences, handed_out
from cairn.build import DISK_DRIVERS
from harness import cairn, linux, system_file
from outside import outside

GUESTS = ("admin", "web", "db")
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
    system = system_file(
        tmp_path, *guests, audit=True, screen=False, network=networks, driver=drivers
    )
    with cairn("graph", system, *devices[:2], "--format", "json") as session:
        assert session.wait() == 0
    resources = json.loads(session.output)["resources"]
    machine = ("--cpus", "1", "--disk", tmp_path / "disk.img", *devices)
    with outside() as world, cairn("run", system, *machine, through=world.enter) as session:
        names = [*GUESTS, *(each["name"] for each in drivers), *([] if manage else DISK_DRIVERS)]
        session.expect_all(*(rf"\[root\] (guest )?{name}: started" for name in names))
    amounts = handed_out(session.output, GUESTS)
    assert differences(resources, amounts) == []

    # The comparison notices a grant too many, and one too few.
    ram = re.search(r"\[root\] audit web: memory .* rights 0x7\n", session.output)[0]
    assert differences(resources, handed_out(session.output + ram.replace("web", "db"), GUESTS))
    assert differences(resources, handed_out(session.output.replace(ram, ""), GUESTS))
