"""Machines and firmware unlike the usual emulated one. test/host/kernel has what none can show."""

import contextlib
import dataclasses
import functools
import random
import re
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cairn import emulator
from cairn.emulator import QEMU_CPU, Machine
from cairn.image import Module
from cairn.wire import ATTENTION
from disk_images import Disk
from harness import Monitor, Session, boot, boot_image, component, use_qemu_11
from odd_firmware import (
    AVAILABLE,
    RESERVED,
    RIP,
    Debugger,
    Handover,
    address_of,
    image_with,
    instructions,
)
from small_guests import channels, guest, modules

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PAGE = 4 * KIB
IO_APIC, VT_D, ECAM = 0xFEC0_0000, 0xFED9_0000, 0xB000_0000
REPORTER = "multiboot2-64"


def suite(name, keys=""):
    """A system whose one guest runs a suite of test/guests/platform."""
    return modules([guest("one", "platform", name, f"restart=never {keys}")], ["platform"])


def assert_passes(session):
    session.expect(re.compile(r"\[root\] exit status \d"))
    lines = channels(session)["one"]
    assert "[root] exit status 0" in session.output, session.output
    assert [line for line in lines if line.startswith("FAILED")] == []
    assert lines[-1] == "done"


def cpu(socket, core, features=""):
    place = f"socket-id={socket},core-id={core},thread-id=0"
    return ["-device", f"EPYC-x86_64-cpu,{place},{features}".rstrip(",")]


def bochs(*arguments, cpus=1):
    return Machine("intel", cpus, 128 * MIB, icount=True, arguments=arguments)


@dataclasses.dataclass
class Stopped:
    session: object
    debugger: Debugger
    monitor: Monitor

    def command(self, line):
        return self.monitor("human-monitor-command", **{"command-line": line})

    def register(self, address):
        """The debugger reaches only memory."""
        return int(self.command(f"xp /1wx {address:#x}").split()[-1], 16)


@contextlib.contextmanager
def stopped(folder, system, *arguments, after=(), **machine):
    """QEMU at the kernel's start."""
    debugger, monitor = Debugger(folder / "gdb"), Monitor(folder / "qmp")
    arguments = [*arguments, *debugger.arguments, *monitor.arguments]
    image = image_with(folder, system, after=after)
    with (
        boot_image(image, Machine(arguments=arguments, **machine)) as session,
        debugger.at_kernel_start(),
    ):
        yield Stopped(session, debugger, monitor)


# Clocks and legacy devices.


def test_a_machine_needs_no_pit_hpet_pic_i8042_or_rtc():
    arguments = ["-machine", "pit=off,hpet=off,pic=off,i8042=off"]
    # QEMU's RTC cannot be left out, but it can be covered by a port that reads as an empty one.
    arguments += ["-chardev", "null,id=void"]
    arguments += ["-device", "isa-debugcon,chardev=void,iobase=0x71,readback=0xff"]
    with boot(suite("memory"), Machine(cpus=2, memory=16 * GIB, arguments=arguments)) as session:
        session.expect("the RTC holds no date")
        assert_passes(session)


def move_pm_timer(machine, port):
    with Handover(machine.debugger).table(b"FACP") as fadt:
        fadt[76:80] = struct.pack("<I", port)
        fadt[212:220] = struct.pack("<Q", port)
    machine.debugger.resume()


def test_the_hpet_stands_in_for_a_pm_timer_that_does_not_run(tmp_path):
    with stopped(tmp_path, suite("memory"), "-icount", "shift=5") as machine:
        move_pm_timer(machine, 0x7654)
        kilohertz = int(machine.session.expect(re.compile(r"TSC (\d+) kHz"))[1])
        assert kilohertz == pytest.approx(1_000_000, rel=1e-4)  # It counts nanoseconds.
        assert_passes(machine.session)


@pytest.mark.long
def test_a_machine_with_no_clock_at_all_says_so(tmp_path):
    with stopped(tmp_path, [component("root")], "-machine", "hpet=off") as machine:
        move_pm_timer(machine, 0)
        machine.session.expect("panic: cannot measure the TSC; turn the ACPI PM timer or the HPET")


# CPUs and interrupt controllers.


def test_sparse_cpus_are_used_and_unlike_ones_are_left_out():
    arguments = ["-smp", "1,maxcpus=24,sockets=4,cores=3,threads=2"]
    arguments += [
        *cpu(0, 2, "avx2=off"),
        *cpu(1, 1),
        *cpu(2, 0, "pdpe1gb=off"),
        *cpu(3, 2, "stepping=9"),
    ]
    with boot(suite("smp", "cpus=3 host_cpus=0,1,2"), Machine(arguments=arguments)) as session:
        session.expect("APIC ID 4 stays unused: its CPUID leaf 0x7 differs")
        session.expect("APIC ID 16 stays unused: its CPUID leaf 0x80000001 differs")
        session.expect(": 3 CPUs")
        assert_passes(session)


def test_cpus_listed_only_as_x2apic_are_used_beyond_id_255(tmp_path, monkeypatch):
    use_qemu_11(monkeypatch)
    arguments = ["-cpu", f"{QEMU_CPU},+x2apic", "-smp", "1,maxcpus=288,sockets=9,cores=32"]
    arguments += ["-device", "intel-iommu,intremap=on,eim=on", *cpu(1, 0), *cpu(8, 3)]
    system = suite("smp", "cpus=3 host_cpus=0,1,2")
    with stopped(tmp_path, system, *arguments, iommu=None) as machine:
        with Handover(machine.debugger).table(b"APIC") as madt:
            madt[44:] = struct.pack("<BBBxII", 1, 12, 0, IO_APIC, 0)
            for apic_id in (259, 0, 32, 259, 0xFFFF_FFFF):
                madt += struct.pack("<BB2xIII", 9, 16, apic_id, 1, 0)
        machine.debugger.resume()
        machine.session.expect(": 3 CPUs")
        machine.session.expect("interrupts remapped")
        assert_passes(machine.session)


@pytest.mark.parametrize(
    ("model", "mode"),
    [
        ("corei7_haswell_4770", ["wrmsr 0x1b 0xfee00d00"]),
        # It has no TSC_ADJUST. Nor has it a deadline timer, which in Bochs ignores a moved TSC.
        pytest.param("corei5_arrandale_m520", [], marks=pytest.mark.long),
    ],
)
def test_a_boot_cpu_may_come_in_x2apic_mode_and_with_its_tsc_far_ahead(tmp_path, model, mode):
    """Root tells the date by the TSC of CPU 0, and the guest by that of CPU 1."""
    after = [*mode, f"wrmsr 0x10 {1 << 44:#x}"]  # That is two days.
    image = image_with(tmp_path, suite("clocks", "host_cpus=1"), after=after)
    with boot_image(image, bochs(f"cpu: model={model}", cpus=2)) as session:
        session.expect(": 2 CPUs")
        assert_passes(session)
    date = int(channels(session)["one"][-2].removeprefix("time "), 16)
    assert date == pytest.approx(time.time(), abs=3600)


@pytest.mark.long
def test_vt_x_that_is_locked_off_is_named_as_the_cause(tmp_path):
    """Bochs's own BIOS would lock it on."""
    image = image_with(tmp_path, suite("memory"), after=["wrmsr 0x3a 1"])
    seabios = "romimage: file=/usr/share/seabios/bios.bin"
    with boot_image(image, bochs(seabios)) as session:
        session.expect("guest one: refused: the firmware has turned virtualization off")


def test_the_console_may_hang_on_the_last_of_several_io_apics(tmp_path):
    with stopped(tmp_path, suite("input"), iommu=None) as machine:
        stand_in, absent = 0x7_0000, 0xFEC4_0000
        machine.debugger.write(stand_in + 0x10, struct.pack("<I", 0x17_0020))  # 24 pins.
        with Handover(machine.debugger).table(b"APIC") as madt:
            madt[44:] = struct.pack("<BBBBI", 0, 8, 0, 0, 1)
            for number, (address, first) in enumerate([(stand_in, 0), (absent, 40), (IO_APIC, 48)]):
                madt += struct.pack("<BBBxII", 1, 12, number, address, first)
            madt += struct.pack("<BBBBIH", 2, 10, 0, 4, 48 + 4, 0)
        machine.debugger.resume()
        machine.session.expect(f"the I/O APIC at {absent:#x} does not answer")
        machine.session.expect("waiting")
        assert not re.search(r"pin 4 .*masked", machine.command("info pic"))
        machine.session.send(ATTENTION + b"aone\r!")
        assert_passes(machine.session)


# Memory.


def hash_of(data):
    """As test/guests/report.cpp prints it."""
    return f"{len(data):#x} {functools.reduce(lambda a, b: (a * 31 + b) % 2**32, data, 0):#x}"


@pytest.mark.parametrize("at_zero", ["information", pytest.param("module", marks=pytest.mark.long)])
def test_boot_data_may_lie_at_0_and_where_cpus_start_in_a_map_of_crumbs(tmp_path, at_zero):
    """The larger guest fits only in the RAM at 300 GiB."""
    data = random.Random(1).randbytes(4 * PAGE)
    large = component("vmm", "guest name=one memory=96M kernel=platform -- memory")
    system = modules([large, guest("two", REPORTER, keys="initrd=data")], ["platform", REPORTER])
    system.append(Module(tmp_path / "data", "file name=data", data))
    far = ["-m", "64M,slots=1,maxmem=400G", "-object", "memory-backend-ram,id=far,size=128M"]
    far += ["-device", f"pc-dimm,memdev=far,addr={300 * GIB}"]
    with stopped(tmp_path, system, *far, cpus=2) as machine:
        debugger, handover = machine.debugger, Handover(machine.debugger)
        step, entries = 384 * KIB, []
        for base, size in [*handover.ram(), (300 * GIB, 128 * MIB)]:
            pieces = range(base, base + size, step)
            entries += [(at, min(step + PAGE, base + size - at), AVAILABLE) for at in pieces]
        holes = [*range(44 * MIB, 56 * MIB, 128 * KIB), 300 * GIB + 125 * MIB]
        for hole in holes:
            entries.append((hole, 4, RESERVED))
            debugger.write(hole, b"kept")
        random.Random(1).shuffle(entries)
        handover.set_memory_map(entries)
        places = [0, 0x9_F000 - len(data)]
        handover.move_module(-1, places[at_zero != "module"])
        handover.store(places[at_zero == "module"])
        debugger.resume()

        machine.session.expect(": 2 CPUs")
        assert_passes(machine.session)
        assert f"module {hash_of(data)}" in channels(machine.session)["two"]
        debugger.receive()
        assert {debugger.read(hole, 4) for hole in holes} == {b"kept"}


@pytest.mark.long
def test_uefi_loads_hundreds_of_mib_of_modules_around_hundreds_of_holes(tmp_path):
    data = random.Random(1).randbytes(MIB)
    system = modules([guest("one", REPORTER, keys="initrd=data")], [REPORTER])
    system += [Module(tmp_path / "bulk", f"file name=bulk{n}", bytes(100 * MIB)) for n in range(4)]
    system.append(Module(tmp_path / "data", "file name=data", data))
    holes = [f"cutmem {at} {at + PAGE}" for at in range(1024 * MIB, 1324 * MIB, MIB)]
    image = image_with(tmp_path, system, before=["insmod all_video", *holes], firmware="uefi")
    with boot_image(image, Machine(cpus=2, memory=16 * GIB, firmware="uefi")) as session:
        session.expect("[root] exit status 0")
    assert f"module {hash_of(data)}" in channels(session)["one"]


# Devices.


def test_what_firmware_left_running_is_taken_over_and_a_bar_may_lie_at_56_tib(tmp_path):
    queue, edu_command = 0x3000, ECAM + (0x10 << 15) + 4
    queued, translating, bus_master = 1 << 26, 1 << 31, 1 << 2
    writes = [(IO_APIC, 0x10 + 2 * 20), (IO_APIC + 0x10, 0x200)]  # Pin 20 raises an SMI,
    writes += [(IO_APIC, 0x10 + 2 * 21), (IO_APIC + 0x10, 0x55)]  # and pin 21 a vector.
    writes += [(queue + 4 * n, word) for n, word in enumerate([0x25, 1, queue + 0x800, 0])]
    writes += [(VT_D + 0x90, queue), (VT_D + 0x18, queued), (VT_D + 0x88, 0x10)]
    writes += [(VT_D + 0x20, queue + PAGE), (VT_D + 0x18, queued | 1 << 30)]
    writes += [(VT_D + 0x18, queued | translating)]
    after = ["setpci -s 00:10.0 0x4.w=6", "setpci -s 00:04.0 0x14.l=3800"]
    after += [f"write_dword {address:#x} {value:#x}" for address, value in writes]

    system = suite("input", "disk0.partition=data")
    system += [component("blksvc", "blksvc")]
    system += [component("nvme", "driver name=nvme class=0x010802 serves=block")]
    arguments = ["-cpu", f"{QEMU_CPU},phys-bits=46", "-device", "edu,addr=0x10"]
    disks = [Disk(tmp_path / "disk.img", {"data": 1}).path]
    with stopped(tmp_path, system, *arguments, after=after, disks=disks) as machine:
        assert machine.register(VT_D + 0x1C) & translating
        assert machine.register(edu_command) & bus_master
        machine.debugger.resume()
        machine.session.expect("interrupts remapped")
        machine.session.expect("waiting")  # So the partition was read.
        assert not machine.register(edu_command) & bus_master
        assert machine.register(ECAM + (4 << 15) + 0x14) == 0x3800
        pins = dict(re.findall(r"pin (2[01]) +(0x\w+)", machine.command("info pic")))
        assert (int(pins["20"], 16), int(pins["21"], 16)) == (0x200, 1 << 16)


# NMIs and machine checks.


def strike_once_at_each(machine, places):
    """Until the power goes off. Gives those after which the kernel has taken an NMI."""
    debugger, handler = machine.debugger, address_of("nmi_entry")
    for address in places:
        debugger.set_breakpoint(address)
    pending, struck = set(), set()
    while debugger.ask("c").startswith("T05"):
        address = debugger.register(RIP)
        debugger.set_breakpoint(address, on=False)
        if address == handler:
            struck |= pending
            pending.clear()
            continue
        if not pending:
            debugger.set_breakpoint(handler)
        pending.add(places[address])
        machine.monitor("inject-nmi")
    return struck


def test_an_nmi_does_no_harm_at_any_instruction_of_the_ways_in_and_out(tmp_path):
    """One that is pending at VMRUN strikes in the guest."""
    paths = ("syscall_entry", "trap_entry", "resume_user", "enter_svm")
    places = {at: (path, name) for path in paths for at, name in instructions(path).items()}
    returns = {at: ("any", name) for at, name in instructions().items() if name == "sysretq"}
    with ThreadPoolExecutor() as threads, stopped(tmp_path, suite("memory")) as machine:
        machine.debugger.run_to(address_of("memcpy"))  # Long before there is a TSS.
        machine.monitor("inject-nmi")
        machine.debugger.run_to(address_of("nmi_entry"))
        striking = threads.submit(strike_once_at_each, machine, places | returns)
        assert_passes(machine.session)
        struck = striking.result()
    assert struck >= {
        ("syscall_entry", "swapgs"),
        ("trap_entry", "swapgs"),
        ("resume_user", "iretq"),
        ("enter_svm", "vmrun"),
        ("enter_svm", "stgi"),
        ("any", "sysretq"),
    }


@pytest.mark.long
def test_nmis_do_no_harm_to_a_guest_on_vt_x(tmp_path):
    """The PIT raises them through an I/O APIC that the MADT leaves out. The guest spins."""
    entries = struct.pack("<IIBBBBI", 0xFEE0_0000, 0, 0, 8, 0, 0, 1)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/madt").write_bytes(struct.pack("<4sI28x", b"APIC", 52) + entries)
    after = ["outb 0x43 0x34", "outb 0x40 0", "outb 0x40 0"]  # GRUB has left before the next tick.
    after += [f"write_dword {IO_APIC:#x} 0x14", f"write_dword {IO_APIC + 0x10:#x} 0x400"]
    before = ["acpi --exclude=APIC /madt"]
    image = image_with(tmp_path, suite("clocks"), before=before, after=after)
    with emulator.boot(image, bochs("info: action=report")) as running:
        line = running.serial.fileno()
        assert_passes(Session(line, line, running.process.wait))
        running.process.wait()
        assert running.log.read_text().count("Deliver NMI") > 3


def test_a_machine_check_names_its_bank_and_so_does_one_from_before_the_boot(tmp_path):
    corrected, fatal = 0x9000_0000_0000_0135, 0xBE00_0000_0000_009F
    with stopped(tmp_path, suite("input"), cpus=2) as machine:
        machine.command(f"mce 0 2 {corrected:#x} 0 0 0")
        machine.debugger.resume()
        machine.session.expect(
            f"error from before the boot: APIC ID 0, bank 2, status {corrected:#x}"
        )
        machine.session.expect("waiting")
        machine.command(f"mce 0 7 {fatal:#x} 5 0x12345000 0x86")
        machine.session.expect(
            f"[kernel] hardware error: APIC ID 0, bank 7, status {fatal:#x}, "
            "address 0x12345000, misc 0x86\n"
        )
        machine.session.expect("panic: machine check")
    assert machine.session.output.count("bank 2") == 1
