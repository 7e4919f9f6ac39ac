"""The machine itself: its hardware report, its power, its cores, and what follows a panic."""

import contextlib
import mmap
import re
import struct
import subprocess
import time

import pytest

from cairn.emulator import QEMU_CPU, Machine
from cairn.image import Module, make_image
from harness import (
    BUILD,
    Monitor,
    Session,
    boot,
    boot_image,
    cairn,
    component,
    system_file,
    until,
    with_services,
)
from management import ask, root_lines, table
from screen import Screen
from stand_ins import DATA, MIB, stand_in, stand_in_table

ECHO = with_services(DATA, stand_in("one", "echo"))
BOOTED = "[kernel] Cairn at"
STARTED = "guest one: started"
INTERRUPT_FLAG = 1 << 9
REALLY_REBOOT = ["-action", "reboot=reset"]

# ACPI 6.5, table 5.9.
HEADER, FLAGS, RESET_REGISTER, SLEEP_CONTROL, SLEEP_STATUS = 36, 112, 116, 244, 256
HARDWARE_REDUCED = 1 << 20

SPARE_RAM = 0x4F0  # In the BIOS's data area.


def with_root(line, modules):
    return [component("root", f"root {line}"), *modules[1:]]


def unwrapped(session):
    return " ".join(re.sub(r"\x1e\[root\]", "", session.output).split())


def test_an_images_second_entry_reports_the_hardware_and_starts_nothing(tmp_path):
    image, screen = tmp_path / "cairn.iso", Screen(tmp_path)
    file = system_file(tmp_path, stand_in_table("one"), on_panic="reboot", allow_shared_cores=True)
    with cairn("build", file, "-o", image) as build:
        assert build.wait() == 0, build.output
    system, report = re.findall(rb"(?s)menuentry 'Cairn.*?}", image.read_bytes())
    assert re.search(rb"panic=reboot\n.* root allow_shared_cores=true\n", system)
    assert b"panic=" not in report
    devices = ["-device", "nvme,serial=1,addr=4", "-device", "megasas,addr=5"]
    # GRUB's countdown then goes by instructions, so a stalled host cannot miss it.
    machine = Machine(icount=True, arguments=[*screen.arguments, *devices])
    with boot_image(image, machine) as session:
        screen.expect("Cairn hardware report")
        screen.press("down")
        screen.press("ret")
        session.expect(re.compile(r"verdict +guests can run here"))
        screen.expect(r"^\[root\] verdict")
        assert screen.monitor("query-status")["running"]
    for pattern in (
        r"00:04.0 1b36:0010 010802 \d+ nvme yes ",
        r"model 17-01-02, microcode 0x1000065, TSC (999|1000) MHz",
        r"firmware BIOS, BOCHS BXPC, FADT \d, GRUB 2",
        r"ACPI FACP APIC .*DMAR.* memory 511 MiB",
        "UART 0x3f8, VGA text 80x25, PS/2 controller",
        "AMD-V with NPT, VT-d with interrupt remapping",
        "off: port 0x604, reset: port 0xcf9, button: yes",
        "no driver for the disks or NIC at 00:05.0;",
    ):
        assert re.search(pattern, unwrapped(session)), session.output
    assert "started" not in session.output


@pytest.mark.parametrize("firmware", ["bios", pytest.param("uefi", marks=pytest.mark.long)])
def test_the_report_needs_no_virtualization_iommu_or_other_module(firmware):
    arguments = ["-cpu", QEMU_CPU.replace("+svm", "-svm"), "-smp", "6,cores=3,threads=2"]
    machine = Machine(cpus=6, iommu=None, firmware=firmware, arguments=arguments)
    with boot([component("root", "root report=true")], machine) as session:
        session.expect("NO GUEST CAN RUN: this CPU has no virtualization")
    for part in ("6 thread(s) on 3 core(s)", f"firmware {firmware.upper()}", "lack no IOMMU"):
        assert part in unwrapped(session)


@pytest.mark.parametrize("way", ["button", "reboot"])
def test_guests_stop_and_disks_shut_down_before_the_machine_goes(tmp_path, way):
    disks, trace = [tmp_path / "nvme", tmp_path / "sata"], tmp_path / "trace"
    for disk in disks:
        disk.write_bytes(bytes(MIB))
    monitor = Monitor(tmp_path / "monitor")
    events = ("pci_nvme_mmio_shutdown_set", "ide_exec_cmd", "qemu_system_shutdown_request")
    arguments = [*monitor.arguments, "-D", trace, "-d", ",".join(f"trace:{e}" for e in events)]
    modules = with_services(
        DATA,
        component("blksvc", "blksvc"),
        component("nvme", "driver name=nvme class=0x010802 serves=block"),
        component("ahci", "driver name=ahci pci=00:03.0 serves=block"),
        stand_in("one", "echo", **{"disk0.image": "data"}),
    )
    with boot(modules, Machine(disks=disks[:1], sata=disks[1:], arguments=arguments)) as session:
        session.expect_all(r"\[nvme\] ready", r"\[ahci\] ready", STARTED)
        if way == "button":
            monitor("system_powerdown")
            session.expect("[root] the power button was pressed")
        else:
            ask(session, "reboot")
        session.expect("[root] exit status 0" if way == "button" else "rebooting the machine")
        assert session.wait() == 0
    assert root_lines(session, "one")[-2:] == ["powered off", "stopped"]
    # QEMU ends at a reset, so there the trace's end is the reset.
    log = trace.read_text()
    before, off, _ = log.partition("qemu_system_shutdown_request")
    assert bool(off) == (way == "button")
    assert "pci_nvme_mmio_shutdown_set" in before
    flush_ext, standby_now = "0xea", "0xe0"
    assert re.findall(r"ide_exec_cmd .* cmd (\w+)", before)[-2:] == [flush_ext, standby_now]


class Tables:
    """Lets a test rewrite the ACPI tables of a running QEMU, which `arguments` go to."""

    def __init__(self, folder):
        self.ram, self.monitor = folder / "ram", Monitor(folder / "monitor")
        backend = f"memory-backend-file,id=ram,size=128M,share=on,mem-path={self.ram}"
        self.arguments = ["-object", backend, "-machine", "memory-backend=ram", "-m", "128M"]
        self.arguments += self.monitor.arguments

    @contextlib.contextmanager
    def editing(self, signature):
        with self.ram.open("r+b") as file, mmap.mmap(file.fileno(), 0) as ram:
            (start,) = (each.start() for each in re.finditer(signature + rb"(?s:.{6})BOCHS ", ram))
            (length,) = struct.unpack_from("<I", ram, start + 4)
            content = bytearray(ram[start : start + length])
            yield content
            ram[start : start + length] = content

    def forget_soft_off(self):
        with self.editing(b"DSDT") as dsdt:
            dsdt[dsdt.index(b"_S5_")] = ord("X")


def test_soft_off_is_found_in_a_later_ssdt(tmp_path):
    tables, arguments = Tables(tmp_path), []
    method = b"\x14\x0c_S5_\x00\xa4\x12\x04\x02\x00\x00"
    for name, aml in {"first": b"\x08ONE_\x01", "second": method}.items():
        (tmp_path / name).write_bytes(aml)
        arguments += ["-acpitable", f"sig=SSDT,data={tmp_path / name}"]
    with boot(ECHO, Machine(arguments=[*tables.arguments, *arguments])) as session:
        session.expect(STARTED)
        tables.forget_soft_off()
        ask(session, "poweroff")
        session.expect("[root] exit status 0")
        assert session.wait() == 0


def test_a_machine_that_cannot_power_off_says_so(tmp_path):
    tables = Tables(tmp_path)
    with boot(ECHO, Machine(arguments=tables.arguments)) as session:
        session.expect(STARTED)
        tables.forget_soft_off()
        ask(session, "poweroff")
        session.expect("cannot power off: ACPI has no plain _S5 object; it is now safe")


def test_a_reset_register_in_pci_space_is_written_and_the_chipset_tried_next(tmp_path):
    tables = Tables(tmp_path)
    with boot(ECHO, Machine(arguments=[*tables.arguments, "-no-shutdown"])) as session:
        session.expect(STARTED)
        with tables.editing(b"FACP") as fadt:
            interrupt_line = 0x1F << 32 | 3 << 16 | 0x3C  # Harmless, and QEMU shows it.
            struct.pack_into("<4BQB", fadt, RESET_REGISTER, 2, 8, 0, 1, interrupt_line, 77)
        ask(session, "reboot")
        until(lambda: tables.monitor("query-status")["status"] == "shutdown")
        devices = tables.monitor("query-pci")[0]["devices"]
    assert [(each["slot"], each["function"]) for each in devices if each.get("irq") == 77] == [
        (0x1F, 3)
    ]


@pytest.mark.long
def test_a_hardware_reduced_machine_gets_its_registers_in_memory_written(tmp_path):
    image, tables, screen = tmp_path / "cairn.iso", Tables(tmp_path), Screen(tmp_path)
    make_image(image, component("kernel"), ECHO, report=[component("kernel")])
    (tmp_path / "room").write_bytes(bytes(256))
    arguments = [*tables.arguments, "-acpitable", f"sig=SSDT,oem_id=BOCHS ,data={tmp_path}/room"]
    with boot_image(image, Machine(icount=True, arguments=arguments)) as session:
        screen.expect("Cairn hardware report")  # GRUB's menu waits meanwhile.
        with tables.editing(b"FACP") as old:
            old[:4] = b"OLD_"
        with tables.editing(b"SSDT") as fadt:  # QEMU's own is too short for these registers.
            fadt[:4] = b"FACP"
            fadt[HEADER : len(old)] = old[HEADER:]
            struct.pack_into("<I", fadt, FLAGS, HARDWARE_REDUCED)
            for number, offset in enumerate((SLEEP_CONTROL, SLEEP_STATUS)):
                struct.pack_into("<4BQ", fadt, offset, 0, 8, 0, 1, SPARE_RAM + number)
        screen.press("ret")
        session.expect(STARTED)
        ask(session, "poweroff")
        session.expect("cannot power off: the machine ignored the request")
        sleep_enable, wake_status = 0x20, 0x80
        assert tables.ram.read_bytes()[SPARE_RAM:][:2] == bytes([sleep_enable, wake_status])


@pytest.mark.long
def test_a_failed_boot_resets_through_memory_or_else_by_a_triple_fault(tmp_path):
    """QEMU's microvm has no clock that the kernel can use, no port 0xcf9 and no 8042."""
    image, log, tables = tmp_path / "cairn.iso", tmp_path / "log", Tables(tmp_path)
    make_image(image, component("kernel", "panic=reboot"), ECHO[:1])
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none"),
        *("-icount", "shift=7", "-machine", "microvm,rtc=on", "-cpu", QEMU_CPU),
        *("-bios", "/usr/share/seabios/bios-microvm.bin"),  # The default cannot boot a disk.
        *("-drive", f"id=disk,if=none,format=raw,readonly=on,file={image}"),
        *("-device", "virtio-blk-device,drive=disk", "-serial", "stdio", *tables.arguments),
        *("-D", log, "-d", "cpu_reset"),
    ]
    failure = re.compile(r"panic: cannot measure the TSC.*\n")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        try:
            session = Session(qemu.stdout.fileno(), qemu.stdin.fileno(), qemu.wait)
            session.expect(failure)
            session.expect(failure)
            assert "Triple fault" not in log.read_text()

            def has_triple_faulted():
                """Each boot has new tables, and an edit may come too late for it."""
                with contextlib.suppress(ValueError), tables.editing(b"FACP") as fadt:
                    struct.pack_into("<I", fadt, FLAGS, HARDWARE_REDUCED)
                session.expect(failure)
                return "Triple fault" in log.read_text()

            until(has_triple_faulted)
        finally:
            qemu.kill()


@pytest.mark.long
def test_all_cpus_leave_vt_x_for_a_reset_without_a_fault():
    """With two CPUs, Bochs's BIOS fails its keyboard test after the reset, and that ends it."""
    with boot(ECHO, Machine(cpu="intel", cpus=2)) as session:
        session.expect(STARTED)
        ask(session, "reboot")
        session.wait()
    assert session.output.endswith("[root] rebooting the machine\n")


def test_a_cores_threads_run_one_guest_unless_cores_may_be_shared():
    machine = Machine(cpus=6, arguments=["-smp", "6,cores=3,threads=2"])
    modules = with_services(
        DATA,
        stand_in("whole", "echo", cpus=2, host_cpus="4,5"),
        stand_in("intruder", "echo", host_cpus=5),
        stand_in("spy", "echo", host_cpus=1),
        stand_in("one", "echo", cpus=3),
    )
    with boot(modules, machine) as session:
        session.expect("[root] speculation: IBPB not offered, IBRS not offered, VERW not needed")
        session.expect("6 threads on 3 core(s); a core never runs two guests at once")
        session.expect("guest whole: started on CPU 4,5 ")
        session.expect(re.compile("intruder: refused: .*CPU 4 of the same core runs another guest"))
        session.expect(re.compile("spy: refused: .*CPU 0 of the same core runs the services"))
        session.expect(STARTED)
        assert table(session, "stats")["one"]["host_cpus"] == [2, 0, 2]
    with boot(with_root("allow_shared_cores=true", modules), machine) as session:
        session.expect("with allow_shared_cores, no mitigation")
        session.expect_all("intruder: started on CPU 5 ", "spy: started on CPU 1 ", STARTED)
        assert sorted(table(session, "stats")["one"]["host_cpus"]) == [0, 2, 3]


def with_trap(folder, program, function):
    """A copy of the program in which the function starts with UD2, and that function's address."""
    path = BUILD / "cairn" / program
    symbols = subprocess.run(["nm", "-C", path], capture_output=True, text=True, check=True).stdout
    address = int(re.search(rf"(?m)^(\w+) [tT] \S*{function}\(", symbols)[1], 16)
    image = bytearray(path.read_bytes())
    (first_segment,) = struct.unpack_from("<Q", image, 32)
    offset, base = struct.unpack_from("<QQ", image, first_segment + 8)
    image[offset + address - base : offset + address - base + 2] = b"\x0f\x0b"
    (folder / program).write_bytes(image)
    return folder / program, address


def test_roots_own_crash_is_reported_with_a_backtrace_and_halts_the_machine(tmp_path):
    root, address = with_trap(tmp_path, "root", "reset_machine")
    monitor = Monitor(tmp_path / "monitor")
    modules = [Module(root), *ECHO[1:]]
    with boot(modules, Machine(cpus=2, arguments=monitor.arguments)) as session:
        session.expect("[console] ready")
        ask(session, "reboot")
        session.expect(f"[root] root: crashed: invalid opcode or panic at RIP {address:#x}")
        session.expect(f"[root] backtrace of root: {address:#x} +0x0=0x4")
        session.expect("[root] exit status 1")
        session.expect("[kernel] panic: root has crashed")

        def halted_cpus():
            state = monitor("human-monitor-command", **{"command-line": "info registers -a"})
            flags = re.findall(r"RFL=(\w+) .* HLT=1", state)
            return sum(not int(each, 16) & INTERRUPT_FLAG for each in flags)

        until(lambda: halted_cpus() == 2)


@pytest.mark.parametrize(
    ("program", "function", "machine"),
    [
        # Time runs fast there, so that the pause costs little.
        ("root", "reset_machine", Machine(arguments=["-icount", "shift=7", *REALLY_REBOOT])),
        pytest.param(
            *("kernel", "SchedulingContext::stop", Machine(cpus=2, arguments=REALLY_REBOOT)),
            marks=pytest.mark.long,
        ),
    ],
    ids=["root", "kernel"],
)
def test_a_panic_reboots_the_machine_if_asked(tmp_path, program, function, machine):
    files = {name: BUILD / "cairn" / name for name in ("kernel", "root")}
    files[program], _ = with_trap(tmp_path, program, function)
    kernel = Module(files["kernel"], "panic=reboot")
    with boot([Module(files["root"]), *ECHO[1:]], machine, kernel) as session:
        session.expect(STARTED)
        start = time.monotonic()
        session.send("\x1d:1 reboot\r")
        session.expect(re.compile(r"\[kernel\] panic: .*\n"))
        session.expect("[kernel] rebooting the machine in 10 s")
        session.expect(BOOTED)
        assert program == "root" or time.monotonic() - start > 10


def test_an_unknown_policy_for_panics_is_refused(tmp_path):
    with cairn("check", system_file(tmp_path, stand_in_table("one"), on_panic="restart")) as check:
        check.expect('on_panic is no policy; write "halt" or "reboot"')
        assert check.wait() == 2


def test_a_kernel_panic_has_a_backtrace_that_waits_for_a_slow_reader(tmp_path):
    kernel, address = with_trap(tmp_path, "kernel", "SchedulingContext::stop")
    with boot(
        with_services(DATA, stand_in("one", "reboot")), kernel=Module(kernel, "console=com1")
    ) as session:
        session.expect("[kernel] exception 6")
        time.sleep(1)  # The line holds fewer bytes than the backtrace has.
        session.expect(f"[kernel] backtrace of kernel: {address:#x} +0x0=0xffffffff8")
        session.expect("[kernel] panic: exception in the kernel")
