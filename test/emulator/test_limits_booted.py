"""Systems and machines that are at the limits of docs/limits.md."""

from pathlib import Path

import pytest

from cairn import limits
from cairn.emulator import QEMU_CPU, Machine
from cairn.image import Module
from cairn.wire import ATTENTION
from disk_images import Disk, device_digest, digest
from harness import BUILD, PROMPT, QUIET, boot, cairn, linux, running, system_file, use_qemu_11
from small_guests import channels, guest, modules, wait_until

GIBIBYTE = 1 << 30


@pytest.mark.long
def test_the_most_guests_vcpus_and_modules_run_and_one_more_of_each_is_refused():
    """All wait for a key at once, and their kernel is the last module that counts."""
    names = [f"g{number}" for number in range(limits.MOST_GUESTS)]
    guests = [guest(name, "platform", "input", "cpus=64") for name in names]
    guests += [guest("extra", "platform"), guest("wide", "platform", keys="cpus=65")]
    listed = modules(guests, ["platform"])
    spare = range(limits.MOST_MODULES + 1 - len(listed))
    first, *files = (Module(Path("spare"), f"file name=f{number}", b"x") for number in spare)
    # Each vCPU takes of the kernel's pool, which grows with the RAM. Little of that is touched.
    ram = ["-object", "memory-backend-ram,id=ram,size=40G,reserve=off", "-M", "memory-backend=ram"]
    machine = Machine(cpus=2, memory=40 * GIBIBYTE, arguments=ram)
    with boot([*listed[:-1], *files, listed[-1], first], machine) as session:
        for name in names:
            wait_until(session, lambda name=name: "waiting" in channels(session)[name])
        for name in names:
            session.send(ATTENTION + f"a{name}\r!".encode())
            session.expect(f"guest {name}: powered off")
        session.expect("exit status 2")
    refusals = [line for line in channels(session)["root"] if line.startswith("module ")]
    assert [line.partition(": ")[2].partition(";")[0] for line in refusals] == [
        'guest "extra": there are too many guests',
        'guest "wide": cpus "65" is not possible',
        "this module and all after it are too many",
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("firmware", "size"),
    [("bios", limits.LARGEST_LOAD - (4 << 20)), ("uefi", 896 << 20)],
    ids=["bios", "uefi"],
)
def test_grub_loads_a_vast_file_into_2_gib_of_low_memory(tmp_path, firmware, size):
    """With Cairn's own modules, the first is at the limit."""
    image = tmp_path / "large"
    with image.open("wb") as file:
        file.truncate(size)
    keys = {"name": "g", "kernel": BUILD / "test/guests/multiboot2-64", "memory": "4M"}
    system = system_file(tmp_path, {**keys, "disks": [{"image": image, "read_only": True}]})
    with cairn("run", system, "--firmware", firmware, "--memory", "4G") as session:
        session.expect("guest g: powered off")
        assert session.wait() == 0


@pytest.mark.long
def test_guests_run_on_cpus_with_numbers_over_255(monkeypatch):
    use_qemu_11(monkeypatch)
    arguments = ["-cpu", f"{QEMU_CPU},+x2apic"]
    machine = Machine(cpus=300, memory=8 * GIBIBYTE, arguments=arguments)
    # CPUs 43 and 299 have the same bit in a semaphore's set.
    smp = guest("smp", "platform", "smp", "cpus=3 host_cpus=43,256,299")
    with boot(modules([smp], ["platform"]), machine) as session:
        session.expect("guest smp: started on CPU 43,256,299")
        session.expect("exit status 0")
    assert channels(session)["smp"][-1] == "done"


@pytest.mark.long
def test_the_last_of_the_most_controllers_serves_a_guest(tmp_path):
    """The chipset's AHCI controller, whose address is higher still, is one too many."""
    disk = Disk(tmp_path / "disk.img", {"last": 1})
    arguments = []
    for number in range(limits.MOST_DRIVERS):
        is_last = number == limits.MOST_DRIVERS - 1
        source = f"driver=file,filename={disk.path}" if is_last else "driver=null-co,read-zeroes=on"
        address = f"{0x10 + number // 8:x}.{number % 8},multifunction=on"
        arguments += ["-blockdev", f"node-name=d{number},{source}"]
        arguments += ["-device", f"nvme,drive=d{number},serial={number},addr={address}"]
    guests = [linux("g", cmdline=QUIET, disks=[{"partition": "last"}])]
    with running(tmp_path, guests, "--memory", "1G", "--", *arguments) as system:
        system.session.expect(PROMPT)
        assert "device 00:1f.2 gets no driver: at most 32 can" in system.session.output
        assert device_digest(system, "g", "/dev/vda") == digest(disk.read("last"))
