"""Root's part of device assignment: who gets which function, and what a life leaves to the next."""

import re

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from harness import BUILD, boot, component, with_services
from management import ask, free_memory, json_rows, root_lines
from stand_ins import DATA, MIB, stand_in

EDU = f"edu,dma_mask={2**64 - 1:#x}"
WORKS = "command=0x402 moved=0 stale=0x0 copied=1"


def machine(*devices, **settings):
    return Machine(arguments=[word for each in devices for word in ("-device", each)], **settings)


def edu_driver(name, pci, memory="2M"):
    """A guest with test/root/edu_driver.cpp where the VMM would be."""
    line = f"guest name={name} kernel=data memory={memory} pci={pci} budget=10"
    return Module(BUILD / "test/root/edu-driver", line)


def refusal(session, name):
    found = re.search(rf"\[root\] {name}: refused: module \d+: (.*)\n", session.output)
    assert found, (name, session.output[:6000])
    return found[1]


def test_what_cannot_be_assigned_is_refused_with_its_reason_and_listed():
    devices = [
        f"{EDU},addr=0x10",
        f"{EDU},addr=0x11.0,multifunction=on",
        f"{EDU},addr=0x11.1",
        "pci-testdev,addr=0x12",
        "pcie-pci-bridge,id=conventional,addr=0x13",
        f"{EDU},bus=conventional,addr=1",
        f"{EDU},bus=conventional,addr=2",
        "pcie-root-port,id=above,chassis=1,addr=0x14",
        "x3130-upstream,id=switch,bus=above",
        *(f"xio3130-downstream,id=down{n},bus=switch,chassis=2,slot={n}" for n in (0, 1)),
        *(f"nvme,serial=behind{n},bus=down{n}" for n in (0, 1)),
        *(f"nvme,serial=big{n},addr={0x18 + n:#x}" for n in range(6)),
    ]
    refused = {
        "absent": ("00:0f.0", "00:0f.0: this machine has none; .*ctl devices"),
        "unknown": ("1234:5678", "1234:5678: this machine has none; .*ctl devices"),
        "vague": ("1234:11e8", "has 5; name one by its address: 00:10.0 00:11.0 00:11.1 01:01.0"),
        "half": ("00:11.0", "from 00:11.1: there is no ACS .*; give the guest all of group"),
        "pin": ("1b36:0005", "00:12.0: it has no interrupt but INTx; use a device that has MSI"),
        "bridged": ("01:01.0", "from 01:02.0: they share a requester ID; give the guest all"),
        "host": ("00:00.0", "00:00.0: it is a bridge or an IOMMU; "),
        "sata": ("00:1f.2", "from 00:1f.0: there is no ACS between them; try another slot"),
        "twice": ("8086:2922", "00:1f.2: it is given to guest sata already; name it only once"),
    }
    modules = with_services(
        DATA,
        component("blksvc", "blksvc"),
        component("nvme", "driver name=nvme class=0x010802 serves=block"),
        stand_in("first", "echo", pci="00:10.0"),
        *(stand_in(name, "echo", pci=pci) for name, (pci, _) in refused.items()),
        *(stand_in(f"big{n}", "off", pci=f"00:{0x18 + n:x}.0", cpus=30) for n in range(6)),
    )
    with boot(modules, machine(*devices, memory=2048 * MIB)) as session:
        session.expect_all("guest first: started", "guest big4: powered off", "big5: refused.*\n")
        rows = {row["address"]: row for row in json_rows(session, "devices")}
        lines = ask(session, "devices")

    for name, (_, reason) in refused.items():
        assert re.search(reason, refusal(session, f"guest {name}")), name
    assert re.search("no interrupt vectors left.*; assign fewer", refusal(session, "guest big5"))
    assert "nvme/1: device 05:00.0 is not isolated from 04:00.0 (nvme)" in session.output
    assert "00:10.0 has no reset" in root_lines(session, "first")[0]

    assert rows["00:10.0"] | {"group": 0} == {
        "address": "00:10.0",
        "id": "1234:11e8",
        "class": "00ff00",
        "group": 0,
        "owner": "first",
        "assignable": True,
        "reason": None,
    }
    assert (rows["04:00.0"]["owner"], rows["00:11.1"]["owner"]) == ("nvme", None)
    groups = {}
    for address, row in rows.items():
        groups.setdefault(row["group"], []).append(address)
    assert sorted(members for group, members in groups.items() if group and members[1:]) == [
        ["00:11.0", "00:11.1"],
        ["00:1f.0", "00:1f.2", "00:1f.3"],
        ["01:01.0", "01:02.0"],
        ["04:00.0", "05:00.0"],
    ]
    verdicts = {line.split()[0]: line.split(maxsplit=5)[5] for line in lines}
    assert [verdicts[address] for address in ("00:10.0", "00:11.1", "00:12.0", "00:1f.2")] == [
        "yes",
        "with its group",
        "no: it has no interrupt but INTx",
        "no: not all of its group can be assigned",
    ]


@pytest.mark.parametrize(
    ("iommu", "reason"),
    [([], "there is no IOMMU"), (["intel-iommu,intremap=off"], "does not remap interrupts")],
)
def test_nothing_is_assigned_without_remapping_whatever_the_owner_allows(iommu, reason):
    _, *modules = with_services(DATA, stand_in("one", "off", pci="00:10.0"))
    modules.insert(0, component("root", "root allow_no_iommu=true"))
    with boot(modules, machine(*iommu, f"{EDU},addr=0x10", iommu=None)) as session:
        session.expect("[root] exit status 2")
    assert re.search(f"{reason}; turn on VT-d or AMD-Vi", refusal(session, "guest one"))


@pytest.mark.parametrize("iommu", ["vt-d", "amd-vi"])
def test_each_life_finds_its_functions_idle_and_gives_all_back(iommu):
    """One has no reset. Two share their requester ID and their bus's reset, or on AMD-Vi a slot:
    there QEMU 7.2 takes all DMA to come from bus 0.
    """
    if iommu == "vt-d":
        pair = "01:01.0,01:02.0"
        devices = ["pcie-pci-bridge,id=conventional,addr=0x11"]
        devices += [f"{EDU},bus=conventional,addr={slot}" for slot in (1, 2)]
    else:
        pair = "00:11.0,00:11.1"
        devices = [f"{EDU},addr=0x11.0,multifunction=on", f"{EDU},addr=0x11.1"]
    guests = {"plain": "00:10.0", "pair": pair}
    modules = with_services(DATA, *(edu_driver(name, pci) for name, pci in guests.items()))
    lasts = [r"\[plain/vmm\] function 0: .*\n", r"\[pair/vmm\] function 1: .*\n"]

    def free_once_killed():
        for name in guests:
            ask(session, f"kill {name}")
        return free_memory(session)

    with boot(modules, machine(f"{EDU},addr=0x10", *devices, iommu=iommu, cpus=2)) as session:
        session.expect_all(*lasts)
        before = free_once_killed()
        for name in guests:
            session.send(f"\x1d:2 start {name}\r")
        session.expect_all(*lasts)
        for name, last in zip(guests, lasts, strict=True):
            session.send(f"\x1d:2 attach {name}\r!")
            session.expect_all(last)
        assert free_once_killed() == before
        ask(session, "poweroff")
        session.expect("[root] exit status 0")

    assert re.findall(r"/vmm\] function \d: (.*)\n", session.output) == [WORKS] * 9
    if iommu == "vt-d":  # QEMU's AMD-Vi logs no faults.
        assert not any("no reset" in line for line in root_lines(session, "pair"))
        for sender in ("00:10.0 (guest plain)", "01:00.0 (guest pair)"):
            assert f"device {sender}: blocked DMA write at 0x200000" in session.output


@pytest.mark.long
def test_a_function_reaches_the_ram_above_the_hole():
    modules = with_services(DATA, edu_driver("large", "00:10.0", memory="3074M"))
    with boot(modules, machine(f"{EDU},addr=0x10", memory=3584 * MIB)) as session:
        session.expect_all(WORKS, "blocked DMA write at 0x100200000")
