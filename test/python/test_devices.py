"""Assigned functions, driver VMs and disk boot, from the system file to the emulated machine."""

import re
from pathlib import Path

import pytest

from cairn.arguments import parse_arguments
from cairn.build import Build
from cairn.commands import checked_system
from cairn.errors import RefusedError
from cairn.fitting import fitting_machine
from cairn.module_list import compile_system
from cairn.sizes import MEBIBYTE
from harness import BUILD

GUEST = '[[guest]]\nname = "web"\nkernel = "vmlinuz"\n'
SERVER = '[[guest]]\nname = "web"\nboot = "disk"\ndisks = [{ partition = "p" }]\n'
DRIVER = '[[driver]]\nname = "vmx"\nserves = "net"\npci = ["15ad:07b0"]\nmodules = ["vmxnet3"]\n'
NETWORK = '[[network]]\nname = "lan"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vmlinuz").symlink_to(BUILD / "guest/vmlinuz")


def checked(text):
    Path("system.toml").write_text(text)
    return checked_system(Path("system.toml"), Build(BUILD))


def command_lines(text):
    return [entry.module.command_line for entry in compile_system(checked(text), Build(BUILD))]


def machine(text, options=""):
    parsed = parse_arguments(["run", "system.toml", *options.split()])
    return fitting_machine(checked(text), Build(BUILD), parsed)


def test_a_guest_that_boots_from_disk_has_no_files_and_no_command_line():
    text = SERVER.replace('"p"', '"p", bus = "ahci"') + 'pci = [" 00:10.0", "8086:10fb"]'
    assert command_lines(text)[-1] == (
        "guest name=web memory=256M cpus=1 boot=disk pci=00:10.0,8086:10fb "
        "disk0.partition=p disk0.bus=ahci"
    )


def test_a_driver_vm_gets_all_its_keys_and_comes_before_the_native_drivers():
    keys = 'memory = "200M"\ncmdline = "a=$b"\nstart_timeout = "9 s"\n'
    lines = command_lines(f'{DRIVER}{keys}{NETWORK}uplink = "vmx/1"\n{GUEST}')
    first = next(line for line in lines if line.startswith("driver"))
    assert re.fullmatch(
        r"driver name=vmx serves=net pci=15ad:07b0 start_timeout=9s memory=200M "
        r"kernel=\S+ initrd=vmx.img -- console=ttyS0 .* a=%24b",
        first,
    )


def test_driver_vms_share_their_kernel():
    other = DRIVER.replace('"vmx"', '"two"').replace("15ad:07b0", "03:00.0")
    files = [line for line in command_lines(DRIVER + other + GUEST) if line.startswith("file")]
    assert len(files) == 4  # The guest's kernel, theirs, and their two initrds.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{GUEST}pci = ["00:10.0",\n"eth0"]', '5: guest "web": pci "eth0" names no device; '),
        (f'{GUEST}pci = "00:10.0, 00:11.0"', "4: .*one device in each pair of quotes"),
        (f"{GUEST}pci = [3]", '4: guest "web": pci is not a string; '),
        (f'{GUEST}devices = ["00:10.0"]', '4: .*did you mean "pci"'),
        (f'{DRIVER}{GUEST}pci = "15ad:07b0"', '9: .*already given to driver "vmx"; '),
        (
            f'{GUEST}pci = "00:10.0"\n[[guest.trusted]]\nroot = "/"\nprogram = "/bin/sh"',
            "4: .*could change its trusted programs' code",
        ),
        (f'{SERVER}kernel = "vmlinuz"', "5: .*its own boot loader loads the kernel; "),
        (f'{SERVER}cmdline = "quiet"', "5: .*its own boot loader gives the command line; "),
        (SERVER.partition("disks")[0], "3: .*it has no disks; "),
        (SERVER.replace('"p"', '"p", bus = "sata"'), '4: .*write "virtio" or "ahci"'),
        (
            SERVER.replace('"p"', '"p", dma = "direct"') + DRIVER.replace("net", "block", 1),
            '4: .*the driver VM "vmx" could reach all of its memory',
        ),
        (DRIVER.replace("net", "disk", 1) + GUEST, '3: driver "vmx": serves "disk" .*"block"'),
        (DRIVER.replace('"15ad:07b0"', "") + GUEST, '4: driver "vmx": pci is empty; '),
        (DRIVER.replace("pci", "#") + GUEST, '1: driver "vmx" has no pci; '),
        (DRIVER.replace("vmxnet3", "vmxnet") + GUEST, '5: driver "vmx": .*did you mean "vmxnet3"'),
        (DRIVER.replace('"vmx"', '"web"') + GUEST, "7: .*the driver on line 2 already has this"),
        (DRIVER.replace('"vmx"', '"e1000"') + GUEST, "2: .*belongs to a part of the system; "),
        (f'{DRIVER}memory = "16M"\n{GUEST}', '6: driver "vmx": memory: '),
        (f'{DRIVER}firmware = "vmlinuz"\n{GUEST}', '6: .*firmware "vmlinuz" is no folder; '),
        (
            f'{DRIVER}{NETWORK}uplink = "vmxnet3"\n{GUEST}',
            r"8: .*names no NIC; .*virtio-net, vmx\)",
        ),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_refused_on_its_line(text, message):
    with pytest.raises(RefusedError) as refusal:
        checked(text)
    (line,) = refusal.value.args
    assert re.match(f"system.toml:{message}", line), line


@pytest.mark.parametrize(
    ("text", "options", "nic"),
    [
        (GUEST, "", None),
        (GUEST, "--nic 82599 --forward 8080:80", "82599"),
        (f'{GUEST}pci = "8086:10FB"', "", "82599"),
        (f'{GUEST}pci = "8086:10d3"', "-- -device e1000e", None),
        (DRIVER + NETWORK + GUEST, "", "vmxnet3"),
        (f'{DRIVER}{NETWORK}uplink = "vmx"\n{GUEST}', "", "vmxnet3"),
        (f'{DRIVER}{NETWORK}uplink = "ixgbe"\n{GUEST}', "", "82599"),
    ],
    ids=range(7),
)
def test_the_machine_has_the_nic_that_is_asked_for_or_needed(text, options, nic):
    assert machine(text, options).nic == nic


def test_the_machine_has_room_for_a_driver_vm_on_each_of_its_devices():
    driver = DRIVER.replace('"15ad:07b0"', '"01:00.0", "02:00.0"') + 'memory = "300M"\n'
    assert machine(driver + GUEST).memory > machine(GUEST).memory + 600 * MEBIBYTE


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f'{GUEST}pci = "00:10.0"', "--iommu none", 'system.toml:4: guest "web": without an IOMMU'),
        (DRIVER + GUEST, "--cpu intel", 'system.toml:4: driver "vmx": .*Bochs has none'),
        (SERVER, "--sata a.img --cpu intel", "--sata: Bochs has no AHCI"),
        (SERVER, "--sata a.img " * 7, "--sata: the machine takes at most 6"),
        (SERVER, "", 'system.toml:4: guest "web": partition "p" needs a disk'),
    ],
    ids=range(5),
)
def test_hardware_that_the_emulator_lacks_is_refused(text, options, message):
    with pytest.raises(RefusedError, match=message):
        machine(text, options)
