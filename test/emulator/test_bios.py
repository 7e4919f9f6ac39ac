"""Guests that boot from their disks: Debian's boot loaders, and the 16-bit modes."""

import contextlib
import hashlib
import re
import uuid

import pytest

from cairn.display import Sanitizer
from cairn.emulator import Machine
from cairn.image import Module
from cairn.wire import ATTENTION, Decoder, Text
from harness import (
    BUILD,
    PROMPT,
    SOURCE,
    boot,
    cairn,
    component,
    running,
    shell,
    system_file,
    with_services,
)

IMAGES = BUILD / "test/boot"
DOWN, HOME, DELETE, ESCAPE = "\x1b[B", "\x1b[H", "\x1b[3~", "\x1b"

# Each guest's first disk. All have an empty one after it.
GUESTS = {
    "grub": "grub.img",
    "grub-ahci": "grub.img disk0.bus=ahci",
    "grub-cd": "grub.iso",
    "syslinux": "syslinux.img",
    "isolinux": "isolinux.iso",
    "real-mode": "real-mode.img",
    "blank": "empty",
}


class Guests:
    """They wait at their menus until a test attaches them."""

    def __init__(self, session):
        self.session, self.positions = session, {}

    def text(self, channel):
        pieces = Decoder().feed(self.session.received)
        data = (each.data for each in pieces if isinstance(each, Text) and each.channel == channel)
        return Sanitizer().feed(b"".join(data))

    def expect(self, channel, pattern):
        """After the channel's previous match. Root's lines may come in any order."""
        start = 0 if channel == "root" else self.positions.get(channel, 0)
        while not (match := re.compile(pattern, re.MULTILINE).search(self.text(channel), start)):
            self.session.expect(re.compile(r"(?s).+"))
        self.positions[channel] = match.end()
        return match

    def type(self, name, keys):
        self.session.send(ATTENTION + f"a{name}\r{keys}".encode())

    def expect_kernel(self, name, argument):
        self.expect(name, rf"^command line( \w+)* {ord(argument):#x}\n")
        self.expect(name, "^memory 0x0 0xa0000 0x1\nmemory 0xa0000 0x60000 0x2\n")
        self.expect("root", f"guest {name}: powered off")


@contextlib.contextmanager
def started(cpu, names):
    files = {GUESTS[name].split()[0] for name in names} - {"empty"}
    keys = "memory=16M boot=disk disk1.image=empty disk0.image="
    modules = with_services(
        component("blksvc", "blksvc"),
        *(component("vmm", f"guest name={name} {keys}{GUESTS[name]}") for name in names),
        *(Module(IMAGES / name, f"file name={name}") for name in sorted(files)),
        Module(IMAGES / "empty", "file name=empty", bytes(4096)),
    )
    with boot(modules, Machine(cpu=cpu, cpus=1)) as session:
        session.expect("[console] ready")
        yield Guests(session)


@pytest.fixture(scope="module", params=[pytest.param("amd", marks=pytest.mark.xdist_group("bios"))])
def guests(request):
    with started(request.param, GUESTS) as all_guests:
        yield all_guests


def check_16_bit_modes(guests):
    ending = guests.expect("root", "guest real-mode: (powered off|crashed|refused)")[1]
    checks = re.findall(r'(?m)^ +check "(.*)"', (SOURCE / "test/boot/real_mode.S").read_text())
    assert sorted(guests.text("real-mode").splitlines()) == sorted(f"ok: {each}" for each in checks)
    assert ending == "powered off"


def check_menu(guests, name):
    guests.expect(name, r"^ +│[ *]First choice +│ *\n")
    guests.expect(name, r"^ +│ Second choice +│ *\n")
    guests.type(name, f"{DOWN}\r")
    guests.expect_kernel(name, "2")


def test_the_16_bit_modes_work(guests):
    check_16_bit_modes(guests)


@pytest.mark.parametrize("name", ["grub-ahci", "grub-cd", "syslinux", "isolinux"])
def test_a_menu_shows_as_lines_and_takes_keys(guests, name):
    check_menu(guests, name)


@pytest.mark.parametrize(
    "name",
    ["grub-cd", *(pytest.param(name, marks=pytest.mark.long) for name in ("grub", "syslinux"))],
)
def test_the_16_bit_modes_and_a_boot_loader_work_on_vt_x(name):
    with started("intel", ["real-mode", name]) as guests:
        check_16_bit_modes(guests)
        check_menu(guests, name)


def test_a_disk_without_a_boot_sector_is_refused(guests):
    guests.expect("root", "guest blank: refused")
    assert guests.text("blank/vmm").splitlines() == [
        "BIOS: disk0 has no boot sector: its first sector does not end in 55 aa",
        "BIOS: disk1 has no boot sector: its first sector does not end in 55 aa",
        "BIOS: no disk boots; install a boot loader for BIOS on one, or give the guest a kernel",
    ]


def test_grubs_prompt_can_be_used_with_or_without_its_own_serial_driver(guests):
    def run(command, answer):
        guests.type("grub", f"{command}\r")
        guests.expect("grub", answer)
        guests.expect("grub", "grub> ")

    guests.expect("grub", "Second choice")
    guests.type("grub", "c")
    guests.expect("grub", "^grub> ")
    run(f"xecho $root!\x7f{HOME}{DELETE}", "^hd0,msdos1\n")
    run("ls", r"^\(hd0\) \(hd0,msdos1\) \(hd1\) *\n")
    run("a=saved; save_env a; list_env", "^a=saved\n")
    run("terminal_input --append serial; terminal_output --append serial", "\n")
    run("echo both$a", "^bothsaved\n")
    assert guests.text("grub").count("bothsaved") == 1
    guests.type("grub", ESCAPE)
    guests.expect("grub", "Second choice")
    guests.type("grub", "\r")
    guests.expect_kernel("grub", "1")


def test_a_guest_at_its_menu_stops_at_once(tmp_path):
    guest = {"name": "menu", "boot": "disk", "memory": "16M", "stop_timeout": "3600s"}
    with running(tmp_path, [{**guest, "disks": [{"image": IMAGES / "grub.img"}]}]) as system:
        system.session.expect("Second choice")
        system.ask("stop", "menu")
        system.session.expect("guest menu: powered off")


@pytest.mark.parametrize(
    ("bus", "cpu"),
    [
        ("virtio", "amd"),
        pytest.param("ahci", "amd", marks=pytest.mark.long),
        pytest.param("virtio", "intel", marks=pytest.mark.long),
    ],
)
def test_grub_starts_linux_which_finds_its_name_in_smbios(tmp_path, bus, cpu):
    disks = [{"image": IMAGES / "linux.img", "bus": bus}]
    system = system_file(tmp_path, {"name": "web", "boot": "disk", "disks": disks})
    digest = bytearray(hashlib.sha256(b"Cairn guest web").digest()[:16])
    digest[6], digest[8] = 0x80 | digest[6] & 0x0F, 0x80 | digest[8] & 0x3F
    with cairn("run", system, "--cpu", cpu) as session:
        session.expect("[web] Loading Linux ...")
        session.expect(PROMPT)
        names = shell(session, "(cd /sys/class/dmi/id; cat sys_vendor *t_serial *_uuid)")
        assert names.split() == ["Cairn", "web", str(uuid.UUID(bytes=bytes(digest)))]
        assert shell(session, "dmesg | grep -c -e 'Call Trace' -e 'Firmware Bug'") == "0"
        session.send("poweroff\n")
        assert session.wait() == 0
