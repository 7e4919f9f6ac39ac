"""Stock Linux as the driver of a NIC and of a disk controller, and driver VMs that misbehave."""

import collections
import random
import re

import pytest

from audit import AUDIT
from cairn.emulator import Machine
from cairn.image import Module
from disk_images import FIO, Disk, device_digest, digest, guest
from harness import BUILD, PATIENCE_SECONDS, PROMPT, boot, component, running, with_services
from outside import outside
from stand_ins import DATA, stand_in

# By QEMU's device: its IDs, and Linux's modules for it.
DEVICES = {
    "vmxnet3": ("15ad:07b0", ["vmxnet3"]),
    "e1000e": ("8086:10d3", ["e1000e"]),
    "virtio-scsi-pci": ("1af4:1048", ["virtio_pci", "virtio_scsi"]),
    "megasas-gen2": ("1000:0079", ["megaraid_sas"]),
}
BOTH = ("nic", "scsi")
BAD_DRIVER = Module(BUILD / "test/guests/driver", "file name=bad")


def driver(name, serves, device):
    identity, modules = DEVICES[device]
    return {"name": name, "serves": serves, "pci": [identity], "modules": modules}


def scsi_controller(device, disk, iommu):
    """It gets a port that can reset it, except that QEMU's AMD-Vi serves only bus 0."""
    place = "addr=0x11" if iommu == "amd-vi" else "bus=scsi-port"
    return [
        *("-global", "virtio-scsi-pci.disable-legacy=on"),
        *("-global", "virtio-scsi-device.iommu_platform=on"),
        *("-device", "pcie-root-port,id=scsi-port,addr=0x10,chassis=16"),
        *("-device", f"{device},id=scsi,{place}"),
        *("-drive", f"id=scsi-disk,if=none,format=raw,file={disk.path}"),
        *("-device", "scsi-hd,bus=scsi.0,drive=scsi-disk"),
    ]


class Echo:
    """One TCP connection, on which the guest sends back all that it gets."""

    def __init__(self, system, listener):
        port = listener.getsockname()[1]
        system.run("web", "until ping -c1 -w1 10.0.2.2 >/dev/null; do sleep 1; done")
        system.run("web", f"nc 10.0.2.2 {port} -e cat </dev/null >/dev/null 2>&1 & true")
        self.connection = listener.accept()[0]
        self.connection.settimeout(PATIENCE_SECONDS)
        self.noise, self.under_way = random.Random(1), b""

    def send(self):
        self.under_way += (data := self.noise.randbytes(128 << 10))
        self.connection.sendall(data)

    def receive(self, leaving=0):
        while len(self.under_way) > leaving:
            data = self.connection.recv(len(self.under_way) - leaving)
            assert data, "the connection has ended"
            assert self.under_way.startswith(data)
            self.under_way = self.under_way[len(data) :]


class Writer:
    """Each pass writes other bytes and reads them back, so a lost or a late write fails it."""

    def __init__(self, system):
        self.system = system
        job = f"{FIO} --name=load --filename=/dev/vda --rw=randwrite --bsrange=4k-64k --randseed=$n"
        load = f"n=0; while ! test -e /enough && {job} --loops=4 >/fio.log; do n=$((n + 1)); done"
        system.run("web", f"({load}; touch /ended) >/dev/null 2>&1 & true")

    def await_writes(self):
        count = "$(awk '{print $5}' /sys/block/vda/stat)"
        wait = f"was={count}; until test {count} != $was -o -e /ended; do usleep 100000; done"
        assert self.system.run("web", f"{wait}; test ! -e /ended || cat /fio.log") == ""

    def finish(self):
        self.system.run("web", "touch /enough; until test -e /ended; do sleep 1; done")
        assert self.system.run("web", "cut -d';' -f5 /fio.log; dmesg | grep -c 'I/O e'; :") == "0 0"


def check_authority(log):
    grants = collections.defaultdict(set)
    for name, kind, base, size, rights in AUDIT.findall(log):
        if kind == "capability":
            grants[name, kind].add(base)
        elif kind in ("memory", "dma") and int(rights, 16) & 2:
            grants[name, kind] |= {*range(int(base, 16), int(base, 16) + int(size, 16), 4096)}

    def shared(name):
        """How many writable pages and capabilities it or its device has in common with others."""
        own = grants[name, "memory"] | grants[name, "dma"] | grants[name, "capability"]
        counts = collections.Counter()
        for (other, kind), held in grants.items():
            if other not in (name, "ahci", "scsi"):
                counts[other, kind] += len(own & held)
        return {key: count for key, count in counts.items() if count}

    assert shared("scsi") == shared("ahci")
    assert shared("scsi")["web", "memory"] == 256  # The disk's window.
    assert {other for other, kind in shared("nic") if kind != "capability"} == {"console", "netsvc"}
    for name in BOTH:
        others = (held for (other, _), held in grants.items() if other != name)
        assert grants[name, "dma"]
        assert all(grants[name, "dma"].isdisjoint(held) for held in others)


LONG = pytest.mark.long
MANY_KILLS = [("nic",), ("scsi",), ("scsi", "blksvc"), BOTH, ("scsi", "scsi")] * 4


@pytest.mark.parametrize(
    ("iommu", "nic", "controller", "rounds"),
    [
        pytest.param("vt-d", "vmxnet3", "virtio-scsi-pci", [BOTH], id="once"),
        pytest.param("vt-d", "vmxnet3", "virtio-scsi-pci", MANY_KILLS, id="often", marks=LONG),
        pytest.param("vt-d", "vmxnet3", "megasas-gen2", [("scsi",)], id="megaraid", marks=LONG),
        pytest.param("amd-vi", "e1000e", "virtio-scsi-pci", [BOTH], id="amd-vi", marks=LONG),
    ],
)
def test_killing_driver_vms_costs_a_pause_and_no_data(tmp_path, iommu, nic, controller, rounds):
    disk = Disk(tmp_path / "disk.img", {"data": 2, "unused": 1})
    before = disk.outside(["data"])
    web = guest("web", {"partition": "data"}) | {"nics": [{"network": "lan"}]}
    drivers = [driver("nic", "net", nic), driver("scsi", "block", controller)]
    options = ("--iommu", iommu, "--nic", nic, "--", *scsi_controller(controller, disk, iommu))
    settings = {"driver": drivers, "network": [{"name": "lan"}], "audit": True}
    with (
        outside() as world,
        world.socket() as listener,
        running(tmp_path, [web], *options, through=world.enter, **settings) as system,
    ):
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        system.session.expect(PROMPT)
        assert device_digest(system, "web", "/dev/vda") == digest(disk.read("data"))
        check_authority(system.session.output)
        echo, writer = Echo(system, listener), Writer(system)
        with echo.connection:
            for victims in rounds:
                writer.await_writes()
                echo.send()
                echo.receive(leaving=120 << 10)
                for victim in victims:
                    system.ask("kill", victim)
                echo.send()
                writer.await_writes()
                echo.receive()
        writer.finish()
        final = device_digest(system, "web", "/dev/vda")

        listed = system.ctl.table("stats")
        for name in BOTH:
            assert listed[name]["starts"] == 1 + sum(each.count(name) for each in rounds)
            assert listed[name]["memory"] > listed[name]["own_memory"] > 0
        assert "ready with 1 disk" in system.ctl("log", "scsi")
        system.ctl("poweroff")
        assert system.session.wait() == 0
    assert not re.search("blocked|in time", system.session.output)
    assert digest(disk.read("data")) == final
    assert disk.outside(["data"]) == before


def bad_driver(role, keys):
    return component("vmm", f"driver name={role} kernel=bad memory=4M {keys} -- {role}")


def test_driver_vms_that_misbehave_are_replaced_then_given_up_and_harm_no_other(tmp_path):
    disk = Disk(tmp_path / "disk.img", {"data": 1})
    causes = {
        "refuses": None,
        "garbles": "it sent root the unknown request 0x63",
        "never-serves": "it has not begun to serve within 1 s",
        "hangs": "it hangs",
    }
    drivers, devices = [], []
    for slot, role in enumerate(causes, 10):
        timeout = "start_timeout=1s" if role == "never-serves" else ""
        drivers.append(bad_driver(role, f"serves=block pci=00:{slot}.0 {timeout}"))
        devices += ["-device", f"nvme,addr={slot},serial={slot}"]
    modules = with_services(
        *(DATA, BAD_DRIVER, *drivers),
        component("blksvc", "blksvc"),
        component("nvme", "driver name=nvme class=0x010802 serves=block"),
        component("vmm", "guest name=one kernel=data memory=4M disk0.partition=data"),
    )
    with boot(modules, Machine(disks=[disk.path], arguments=devices)) as session:
        session.expect("[root] exit status 1")
    log = session.output
    for role, cause in causes.items():
        assert f"[root] {role}: refused" in log
        assert (f"[root] {role}: crashed: {cause}" in log) == bool(cause)
    assert "[hangs] life 0x2" in log
    assert "[root] hangs: crashed: it ended unasked" in log
    assert "[root] guest one: powered off" in log
    assert not re.search("(blksvc|nvme|console): crashed", log)


def test_a_driver_vm_and_the_guests_on_its_cpu_do_not_starve_each_other():
    modules = with_services(
        *(DATA, BAD_DRIVER, Module(BUILD / "test/guests/platform", "file name=platform")),
        bad_driver("never-serves", "serves=net id=8086:10d3 start_timeout=3600s"),
        component("netsvc", "network name=lan"),
        component("vmm", "guest name=busy kernel=platform memory=4M priority=31 -- busy"),
        component("vmm", "guest name=meek kernel=data memory=4M priority=1 nic0.network=lan"),
    )
    with boot(modules, Machine(cpus=1, nic="e1000e", restrict=True)) as session:
        session.expect_all("guest busy: started", r"\[never-serves\] life 0x1")
        session.send("\x1d:1 kill never-serves\r")
        session.expect("[never-serves] life 0x2")
        session.send("\x1d:2 kill busy\r")
        session.expect("[manage/2/end] ok")
        session.send("\x1d:3 start meek\r")
        session.expect("guest meek: powered off")
        session.send("\x1d:4 poweroff\r")
        session.expect("[root] exit status 0")
    assert "in time" not in session.output


def test_a_disk_driver_that_is_between_lives_at_poweroff_is_started_to_flush():
    modules = with_services(
        *(DATA, BAD_DRIVER, bad_driver("falters", "serves=block class=0x010802")),
        component("blksvc", "blksvc"),
        stand_in("one", "echo", stop_timeout="1ms", **{"disk0.image": "data"}),
    )
    with boot(modules, Machine(arguments=["-device", "nvme,serial=1"])) as session:
        session.expect("falters: starts again in 2000 ms")
        session.send("\x1d:1 poweroff\r")
        session.expect("falters: started")
        session.expect("[root] exit status 1")


def test_a_driver_vm_needs_an_iommu_whatever_its_owner_accepts():
    modules = with_services(
        *(DATA, BAD_DRIVER, bad_driver("refuses", "serves=net id=8086:10d3")),
        component("netsvc", "network name=lan"),
        component("vmm", "guest name=one kernel=data memory=4M nic0.network=lan"),
    )
    modules[0] = component("root", "root allow_no_iommu=true")
    with boot(modules, Machine(iommu=None, nic="e1000e", restrict=True)) as session:
        session.expect(re.compile(r"refuses: refused: .*IOMMU"))
        session.expect("guest one: powered off")
    assert "[refuses]" not in session.output
