"""The guests in test/guests/: each boot protocol, and the platform as seen from inside."""

import collections
import struct
import subprocess
import time

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from cairn.wire import ATTENTION
from harness import (
    BUILD,
    CPUS,
    PROMPT,
    boot,
    cairn,
    component,
    linux,
    shell,
    system_file,
)
from small_guests import GUEST_MEBIBYTES, channels, guest, has_ended, modules, wait_until

KERNELS = [
    f"{header}-{bits}"
    for header in ("bzimage", "pvh", *(f"multiboot{n}{f}" for n in "12" for f in ("", "_flat")))
    for bits in (32, 64)
]
COMMAND_LINE = " a=\"b  c\" 'd' $e;f \\g\t\x01%41 é -- "
MODULE = bytes(range(251)) * 41
MEBIBYTE = 1 << 20

SUITES = ["instructions", "emulation", "interrupts", "clocks", "virtio"]
NEIGHBOURS = ["state-1", "state-2", "state-3"]

# What QEMU 7.2 gets wrong under AMD-V, where no hypervisor can mend it. Bochs runs all of these.
QEMU_DEFECTS = {"INT1 reaches the guest", "#AC reaches the guest"}


def on_each_cpu(group):
    marked = [pytest.param(cpu, marks=pytest.mark.xdist_group(f"{group}-{cpu}")) for cpu in CPUS]
    return pytest.fixture(scope="module", params=marked)


@on_each_cpu("protocols")
def reports(request, tmp_path_factory):
    module = tmp_path_factory.mktemp("protocols") / "module"
    module.write_bytes(MODULE)
    guests = [guest(name, name, COMMAND_LINE, "initrd=module") for name in KERNELS]
    everything = [*modules(guests, KERNELS), Module(module, "file name=module")]
    with boot(everything, Machine(cpu=request.param)) as session:
        session.wait()
    return channels(session)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_gets_its_command_line_module_and_memory_map(reports, kernel):
    protocol, bits = kernel.replace("_flat", "").split("-")
    digest = 0
    for byte in MODULE:
        digest = (digest * 31 + byte) % 2**32
    assert reports[kernel] == [
        f"protocol {protocol} {bits}",
        " ".join(["command line", *map(hex, COMMAND_LINE.encode())]),
        f"module {len(MODULE):#x} {digest:#x}",
        "memory 0x0 0xa0000 0x1",
        "memory 0xa0000 0x60000 0x2",
        f"memory 0x100000 {(GUEST_MEBIBYTES - 1) * MEBIBYTE:#x} 0x1",
        "done",
    ], reports["root"]
    assert f"guest {kernel}: powered off" in reports["root"]


Run = collections.namedtuple("Run", "cpu lines started ended")


@on_each_cpu("platform")
def platform(request, tmp_path_factory):
    """All on one CPU. The neighbours watch their registers until every other guest has ended."""
    others = [*SUITES, "triple-fault"]
    keys = {"virtio": "disk0.image=disk"}
    guests = [
        guest(name, "platform", name, f"restart=never {keys.get(name, '')}")
        for name in NEIGHBOURS + others
    ]
    disk = tmp_path_factory.mktemp("platform") / "disk"
    disk.write_bytes(b"".join(struct.pack("<I", offset) for offset in range(0, MEBIBYTE, 4)))
    everything = modules([*guests, guest("paging", "paging")], ["platform", "paging"])
    everything += [component("blksvc", "blksvc"), Module(disk, "file name=disk")]
    started = time.time()
    with boot(everything, Machine(cpu=request.param, cpus=1)) as session:
        wait_until(
            session,
            lambda: (
                all(has_ended(session, name) for name in [*others, "paging"])
                and all(
                    "loaded" in channels(session)[name] or has_ended(session, name)
                    for name in NEIGHBOURS
                )
            ),
        )
        for name in NEIGHBOURS:
            if not has_ended(session, name):
                session.send(ATTENTION + f"a{name}\r{name[-1]}".encode())
                wait_until(session, lambda name=name: has_ended(session, name))
        session.wait()
    return Run(request.param, channels(session), started, time.time())


@pytest.mark.parametrize("name", [*SUITES, "paging", *NEIGHBOURS])
def test_the_platform_behaves_as_a_pc(platform, name):
    lines = platform.lines[name]
    excused = QEMU_DEFECTS if platform.cpu == "amd" else set()
    failed = [line for line in lines if line.startswith("FAILED: ")]
    assert [line for line in failed if line.split(": ")[1] not in excused] == [], lines
    assert any(line.startswith("ok: ") for line in lines)
    assert lines[-1] == "done", lines[-3:] + platform.lines[f"{name}/vmm"]
    assert f"guest {name}: powered off" in platform.lines["root"]


def test_the_wall_clock_is_the_hosts(platform):
    (seconds,) = [int(line[5:], 16) for line in platform.lines["clocks"] if line[:5] == "time "]
    rounding = 3
    assert platform.started - rounding <= seconds <= platform.ended + rounding


def test_a_drivers_mistakes_are_logged(platform):
    stops = "; the device stops until its driver resets it"
    assert platform.lines["virtio/vmm"] == [
        "disk0: a request reaches past the disk's end; the guest gets an I/O error",
        "disk0: a request has a buffer outside RAM; the guest gets an I/O error",
        "disk0: a chain of descriptors loops, or is too long" + stops,
        "disk0: the available index is out of bounds" + stops,
    ]


def test_a_triple_fault_is_reported_and_ends_only_that_guest(platform):
    assert any("triple fault" in line for line in platform.lines["triple-fault/vmm"])
    crash, *others = [line for line in platform.lines["root"] if "crashed" in line]
    assert others == [], {name: lines[-2:] for name, lines in platform.lines.items()}
    assert crash.startswith("guest triple-fault: crashed")
    afterwards = platform.lines["root"][platform.lines["root"].index(crash) :]
    assert all(f"guest {name}: powered off" in afterwards for name in NEIGHBOURS)
    assert afterwards[-1] == "exit status 1"


def unpack_elf(bzimage):
    """Debian's cloud kernel is compressed with LZ4. The payload's last word is the size."""
    offset, size = struct.unpack_from("<II", bzimage, 0x248)
    start = (bzimage[0x1F1] + 1) * 512 + offset
    payload = bzimage[start : start + size - 4]
    return subprocess.run(["lz4", "-d"], input=payload, capture_output=True, check=True).stdout


@pytest.mark.long
@pytest.mark.parametrize("cpu", CPUS)
def test_debians_cloud_kernel_boots_by_pvh(tmp_path, cpu):
    kernel = tmp_path / "vmlinux"
    kernel.write_bytes(unpack_elf((BUILD / "guest/vmlinuz").read_bytes()))
    assert kernel.read_bytes().startswith(b"\x7fELF")
    system = system_file(tmp_path, linux(kernel=kernel, cmdline="console=ttyS0 by=pvh"))
    with cairn("run", system, "--cpu", cpu) as session:
        session.expect(PROMPT)
        assert shell(session, "cat /proc/cmdline") == "console=ttyS0 by=pvh"
        assert shell(session, "cat /sys/class/dmi/id/product_serial") == "linux"
        assert shell(session, "dmesg | grep -c -e 'Call Trace' -e 'unchecked MSR'") == "0"
        session.send("poweroff\n")
        assert session.wait() == 0
