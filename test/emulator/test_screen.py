"""Machines without COM1: the screen and its keyboard, and UARTs from SPCR or on PCI."""

import contextlib
import json
import struct
from pathlib import Path

import pytest

from audit import differences, handed_out
from cairn.emulator import Machine
from cairn.image import Module, grub_configuration
from harness import QUIET, boot, boot_image, cairn, component, linux, system_file, with_services
from screen import Screen
from stand_ins import DATA, stand_in

SCREEN = component("screen", "screen")
ECHO = with_services(SCREEN, DATA, stand_in("one", "echo"), console="console attach=one")


@contextlib.contextmanager
def on_screen(folder, modules, *arguments, line="", **machine):
    screen = Screen(folder)
    machine = Machine(arguments=[*screen.arguments, *arguments], **{"uart": None, **machine})
    with boot(modules, machine, component("kernel", line)) as session:
        yield screen, session


def build_image(system):
    with cairn("build", system, "-o", system.with_suffix(".iso")) as session:
        assert session.wait() == 0, session.output
    return system.with_suffix(".iso")


def test_the_screen_alone_is_a_console_that_can_be_restarted(tmp_path):
    with on_screen(tmp_path, ECHO) as (screen, session):
        screen.expect(r"^\[kernel\] Cairn at(.*\n)*\[one/vmm\] dirty")
        screen.type("Hello")
        screen.press("left")
        screen.press("left")
        screen.type("p")
        screen.expect("^Helpo$")

        screen.command("m")
        screen.type("list\n")
        screen.expect(r"^screen +\w+ +running")
        screen.expect(r"^serial +\w+ +off")
        screen.type("kill console\n")
        screen.expect(r"^\[root\] console: killed\n(.*\n)*cairn>")
        screen.type("kill screen\n")
        screen.expect(r"\A(?!(.*\n)*.*Helpo)(.*\n)*cairn>")
        screen.type("poweroff\n")
        assert session.wait() == 0


@pytest.mark.parametrize("size", [(800, 600), pytest.param((3840, 2160), marks=pytest.mark.long)])
def test_the_framebuffer_mirrors_a_uart_on_pci_and_shows_a_panic(tmp_path, monkeypatch, size):
    mode = f"set gfxpayload={size[0]}x{size[1]}\n"
    monkeypatch.setattr(
        "cairn.image.grub_configuration", lambda *parts: mode + grub_configuration(*parts)
    )
    arguments = ("-global", "VGA.vgamem_mb=64")
    machine = {"uart": "pci-serial,addr=10", "firmware": "uefi"}
    with on_screen(tmp_path, ECHO, *arguments, line="console=00:10.0", **machine) as (
        screen,
        session,
    ):
        session.expect("[kernel] Cairn at")
        session.expect("[one/vmm] dirty")
        session.send("\x1b[32mgrün ")
        session.expect("grün")
        screen.expect("^grün$")
        screen.type("keys")
        session.expect("keys")
        screen.expect("^grün keys$")
        assert screen.picture()[:2] == size

        uncorrected = "mce 0 1 0xb200000000000000 0x5 0 0"
        screen.monitor("human-monitor-command", **{"command-line": uncorrected})
        screen.expect(r"^\[kernel\] panic: machine check")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((), "the first module is not root"), (("-cpu", "qemu64,-nx"), "the CPU lacks 64-bit mode")],
    ids=["no-root", "no-nx"],
)
def test_a_panic_at_boot_is_on_the_screen(tmp_path, arguments, cause):
    with on_screen(tmp_path, [DATA], *arguments) as (screen, _):
        screen.expect(rf"^\[kernel\] panic: {cause}")


def test_a_refused_module_list_stays_on_the_screen(tmp_path):
    with on_screen(tmp_path, with_services(SCREEN)) as (screen, _):
        screen.expect(r"^\[root\] nothing is left to run")
        screen.expect(r"(?s)\[kernel\] Cairn at.*\[root\] module 0: there is no guest")


def test_a_refused_guest_stays_on_a_screen_without_a_keyboard(tmp_path):
    arguments = ("-cpu", "EPYC,-svm,check=off", "-machine", "i8042=off")
    with on_screen(tmp_path, ECHO, *arguments) as (screen, _):
        screen.expect(r"^\[root\] nothing is left to run")
        screen.expect(r"^\[root\] guest one: refused: this CPU has no virtualization")
        screen.expect(r"^\[root\] screen: there is no PS/2 controller")


def test_a_screen_driver_that_cannot_start_holds_up_no_guest(tmp_path):
    no_program = Module(Path(__file__), "screen")
    talker = component("vmm", f"guest name=one kernel=data memory=4M -- {'x' * 2000}")
    modules = with_services(no_program, DATA, talker, console="console attach=one")
    with on_screen(tmp_path, modules) as (screen, _):
        screen.expect(r"^\[root\] nothing is left to run")


@pytest.mark.long
def test_a_report_that_is_longer_than_the_screen_comes_in_pages(tmp_path):
    devices = [word for slot in range(8, 28) for word in ("-device", f"edu,addr={slot:x}")]
    with on_screen(tmp_path, [component("root", "root report=true")], *devices) as (screen, _):
        assert "[kernel] Cairn at" in screen.expect(r"^\(more in 10 seconds\)")
        assert "[root]" in screen.expect(r"^\(the end; again in 10 seconds\)")


@pytest.mark.parametrize(
    "irq", [pytest.param(5, marks=pytest.mark.long), 6], ids=["right-irq", "wrong-irq"]
)
def test_spcr_names_the_uart(tmp_path, irq):
    table = struct.pack("<I4BQBBIB21x", 0, 1, 8, 0, 1, 0x2E8, 3, irq, irq, 7)
    (tmp_path / "spcr").write_bytes(table)
    arguments = ["-acpitable", f"sig=SPCR,rev=2,data={tmp_path}/spcr"]
    machine = Machine(uart="isa-serial,iobase=0x2e8,irq=5", arguments=arguments)
    with boot(ECHO, machine, component("kernel")) as session:
        session.expect("[kernel] Cairn at")
        session.expect("[one/vmm] dirty")
        session.send("x" * 300 + ".")
        session.expect("[root] exit status 0")
        assert session.output.count("x") >= 300


@pytest.mark.long
def test_com1_takes_the_place_of_a_uart_that_is_not_there():
    with boot(ECHO, kernel=component("kernel", "console=00:10.0")) as session:
        session.expect("[kernel] no UART answers where console= says")
        session.expect("[console] ready")


@pytest.mark.long
def test_the_screen_holds_what_the_graph_shows_and_no_guest_gets_it(tmp_path):
    system = system_file(tmp_path, linux(), audit=True)
    with cairn("graph", system, "--format", "json") as session:
        assert session.wait() == 0
    resources = json.loads(session.output)["resources"]
    with boot_image(build_image(system), Machine()) as session:
        session.expect("[root] guest linux: started")
    assert differences(resources, handed_out(session.output, ["linux"])) == []

    system = system_file(tmp_path, linux(pci="00:01.0"))
    for firmware in ("bios", "uefi"):
        with boot_image(build_image(system), Machine(firmware=firmware)) as session:
            session.expect("device 00:01.0: it shows the console")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build_image(system_file(tmp_path_factory.mktemp("image"), linux(cmdline=QUIET)))


@pytest.mark.xdist_group("one-image")
@pytest.mark.parametrize(
    ("firmware", "medium"),
    [
        ("bios", "usb"),
        pytest.param("bios", "cd", marks=pytest.mark.long),
        pytest.param("uefi", "usb", marks=pytest.mark.long),
        pytest.param("uefi", "cd", marks=pytest.mark.long),
    ],
)
def test_one_image_gives_a_shell_on_a_machine_without_legacy_devices(
    tmp_path, image, firmware, medium
):
    screen = Screen(tmp_path)
    arguments = [
        *screen.arguments,
        *("-object", "memory-backend-ram,id=ram,size=16G,reserve=off"),
        *("-machine", "pit=off,hpet=off,memory-backend=ram"),
        *("-smp", "6,sockets=2,cores=3,threads=1"),
    ]
    machine = Machine(
        memory=16 << 30, firmware=firmware, medium=medium, uart=None, arguments=arguments
    )
    with boot_image(image, machine) as session:
        screen.expect("^guest:~#")
        screen.type("uname -sr; echo $((6 * 7))\n")
        screen.expect("^Linux .*\n42\nguest:~#")
        screen.expect("guest linux: started on CPU 5")
        screen.monitor("screendump", filename=str(tmp_path / "shell.png"), format="png")
        screen.type("poweroff -f\n")
        assert session.wait() == 0
