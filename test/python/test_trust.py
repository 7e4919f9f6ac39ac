"""What `cairn graph` says that a guest must trust, and how the lines are counted."""

import json
import re
import subprocess

import pytest

from count_lines import lines_of_code
from harness import BUILD, SOURCE, linux, outcome, system_file

CORE = ["kernel", "root", "web/vmm"]
SERVICES = ["console", "serial", "screen"]


@pytest.fixture
def graph(start, tmp_path):
    def drawn(*guests, form="json", **settings):
        status, output, errors = outcome(
            start("graph", system_file(tmp_path, *guests, **settings), "--format", form)
        )
        assert (status, errors) == (0, "")
        return json.loads(output) if form == "json" else output

    return drawn


def counted(image):
    return json.loads((BUILD / f"cairn/{image}.lines").read_text())


def test_guests_trust_the_manager_and_not_each_other(graph):
    guests = graph(linux("web"), linux("db"), linux("admin", manage=True))["guests"]
    web = guests["web"]["bases"]
    assert web["memory"]["components"] == CORE
    assert not web["memory"]["includes_a_guest"]
    for goal in ("secrecy", "integrity", "availability"):
        assert web[goal]["components"] == [*CORE, *SERVICES, "admin/vmm", "admin"]
        assert web[goal]["includes_a_guest"]
    assert list(guests["admin"]["trusts"]) == ["kernel", "root", "admin/vmm", *SERVICES]


@pytest.mark.parametrize(
    ("others", "starves"),
    [
        ([{}], False),
        ([{"priority": 17}], True),
        ([{"priority": 17, "host_cpus": [1]}], False),
        ([{"priority": 17, "host_cpus": [1, 0], "cpus": 2}], True),
        ([{"priority": 17, "budget": "50%"}], False),
        ([{"priority": 17, "budget": "50%", "cpus": 2}], True),
        ([{"priority": 17, "budget": "50%"}, {"priority": 18, "budget": 50}], True),
    ],
)
def test_a_guest_relies_on_those_that_can_take_all_of_its_cpu(graph, others, starves):
    others = [linux(f"other{index}", **keys) for index, keys in enumerate(others)]
    trusts = graph(linux("web", host_cpus=[0]), *others)["guests"]["web"]["trusts"]
    assert trusts.get("other0") == ({"availability": "CPU time"} if starves else None)


def test_a_nic_puts_only_its_traffic_in_reach_of_the_network_stack(graph):
    networks = [
        {"name": "lan", "uplink": "ixgbe/1"},
        {"name": "back", "mode": "internal", "service": "back"},
    ]
    guests = [
        linux("wall", nics=[{"network": "lan"}, {"network": "back", "router": True}]),
        linux("web", nics=[{"network": "back"}]),
        linux("none"),
    ]

    def beyond_the_core(guest, **settings):
        trusts = graph(*guests, network=networks, **settings)["guests"][guest]["trusts"]
        core = ["kernel", "root", f"{guest}/vmm", *SERVICES]
        return {name: {*reach.values()} for name, reach in trusts.items() if name not in core}

    uplink = ["ixgbe/1", "ixgbe/1/device"]
    outer = {name: {"nic0"} for name in ["netsvc", *uplink]}
    assert beyond_the_core("wall") == {**outer, "netsvc/back": {"nic1"}}
    assert beyond_the_core("web") == {
        name: {"nic0"} for name in ["netsvc/back", "wall/vmm", "wall"]
    }
    assert beyond_the_core("none") == {}
    assert beyond_the_core("none", allow_no_iommu=True) == {name: {"all"} for name in uplink}


STACK = ["blksvc", "nvme", "nvme/device", "ahci", "ahci/device"]


def test_only_a_direct_disk_puts_the_disk_stack_in_reach_of_memory(graph, tmp_path):
    (tmp_path / "seed").write_bytes(bytes(4096))
    guests = graph(
        linux("web", disks=[{"partition": "web"}, {"image": "seed"}]),
        linux("db", disks=[{"partition": "db", "dma": "direct"}]),
        linux("ram", disks=[{"image": "seed"}]),
        linux("none"),
    )["guests"]

    def reach(guest):
        return [guests[guest]["trusts"].get(name, {}).get("secrecy") for name in STACK]

    assert reach("web") == ["disk0, disk1", *["disk0"] * 4]
    assert reach("db") == ["all"] * 5
    assert reach("ram") == ["disk0", *[None] * 4]
    assert reach("none") == [None] * 5
    assert guests["web"]["bases"]["memory"]["components"] == CORE
    direct = guests["db"]["bases"]["memory"]
    assert direct["components"][3:] == STACK
    assert (direct["includes_a_device"], direct["includes_a_guest"]) == (True, False)


def test_without_an_iommu_every_guest_trusts_the_disk_stack(graph):
    guests = (linux("web"), linux("db", disks=[{"partition": "db"}]))
    memory = graph(*guests, allow_no_iommu=True)["guests"]["web"]["bases"]["memory"]
    assert {*memory["components"]} == {*CORE, *STACK}


def test_an_assigned_device_reaches_its_guest_and_a_driver_vm_only_what_it_carries(graph):
    drivers = [
        {"name": "nic", "serves": "net", "pci": "03:00.0"},
        {"name": "raid", "serves": "block", "pci": "1000:005d"},
    ]
    web = linux("web", nics=[{"network": "lan"}], disks=[{"partition": "web"}])
    networks = [{"name": "lan"}]
    guests = graph(web, linux("db", pci="04:00.0"), driver=drivers, network=networks)["guests"]
    assert guests["web"]["bases"]["memory"]["components"] == CORE
    for driver, part in (("nic", "nic0"), ("raid", "disk0")):
        for name in (driver, f"{driver}/linux", f"{driver}/device"):
            assert {*guests["web"]["trusts"][name].values()} == {part}
    assert list(guests["db"]["trusts"]) == ["kernel", "root", "db/vmm", "db/device", *SERVICES]
    assert "db/device" in guests["db"]["bases"]["memory"]["components"]


def test_guests_that_share_a_partition_trust_each_other_with_it(graph):
    disks = [{"partition": "shared", "read_only": True}]
    guests = graph(linux("web", disks=disks), linux("db", disks=disks))["guests"]
    assert guests["web"]["trusts"]["db"] == {"secrecy": "disk0"}


def test_totals_count_shared_files_once_and_third_parties_apart(graph):
    lines = graph(linux("web"))["guests"]["web"]["bases"]["memory"]["lines"]
    kernel, root, vmm = map(counted, ("kernel", "root", "vmm"))
    assert "include/cairn/abi.hpp" in kernel["own"].keys() & root["own"].keys()
    assert lines["own"] == sum((kernel["own"] | root["own"] | vmm["own"]).values())
    assert lines["third_party"] == sum(vmm["third_party"].values())
    assert any(name.endswith("/src/Decoder.c") for name in vmm["third_party"])
    assert not kernel["third_party"]


def test_the_count_agrees_with_cloc():
    files = counted("kernel")["own"]
    assert {"kernel/kernel.ld", "kernel/x86/entry.S", "kernel/x86/macros.inc"} <= files.keys()
    report = subprocess.check_output(["tools/ring0-size", "99999", *files], cwd=SOURCE, text=True)
    assert f"ring 0: {sum(files.values())} lines" in report


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a; /* b\nc\n*/ d;\n\n  // e\n", 2),
        ('"/*";\na;\n"*/";', 3),
        ("a = '\"'; /* \"\nb */", 1),
        ("a = 1'000; /* '\nb */", 1),
    ],
)
def test_comments_are_told_from_code(text, lines):
    assert lines_of_code(text) == lines


def test_every_format_shows_every_resource_and_total(graph, tmp_path):
    odd = tmp_path / 'a"\\\x1b[2J'
    odd.write_bytes(bytes(8192))
    disks = [{"partition": "db", "dma": "direct"}]
    guests = (linux("web", cpus=2, initrd=odd), linux("db", manage=True, disks=disks))
    facts, text, dot = (graph(*guests, form=form) for form in ("json", "text", "dot"))
    for resource in facts["resources"]:
        if odd.name not in resource["name"]:
            for holder, rights in resource["holders"].items():
                section = text.split(f"─ {holder}\n")[1].split("─")[0]
                assert re.search(rf"  {resource['name']}( \(\w+\))? *{' '.join(rights)}", section)
            assert resource["name"] in dot
    for guest in facts["guests"].values():
        for base in guest["bases"].values():
            assert f"{base['lines']['own']:,}" in text
            assert f"{base['lines']['own']:,}" in dot
    assert max(map(len, text.splitlines())) <= 100
    assert "\x1b" not in text + dot
    for line in dot.splitlines():
        assert '"' not in re.sub(r'"(\\.|[^"\\])*"', "", line)
