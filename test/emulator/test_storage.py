"""Stock Linux guests on NVMe partitions and RAM disks, through crashes of all that lies between."""

import random
import re
import socket

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from disk_images import FIO, MODES, SECTOR, Disk, device_digest, digest, guest, tool
from harness import (
    BUILD,
    PROMPT,
    boot,
    cairn,
    component,
    running,
    shell,
    system_file,
    with_services,
)
from stand_ins import DATA, MIB, STAND_IN


@pytest.mark.parametrize("iommu", ["vt-d", pytest.param("amd-vi", marks=pytest.mark.long)])
def test_guests_verify_their_partitions_at_once_and_touch_nothing_else(tmp_path, iommu):
    written = {f"{mode}-{kind}": 8 for mode in MODES for kind in ("raw", "fs")}
    disk = Disk(tmp_path / "disk.img", written | {"shared": 1, "unused": 1})
    before = disk.outside(written)

    # A second controller, whose disk has a bad sector and a damaged primary GPT.
    worn = Disk(tmp_path / "worn.img", {"worn": 1})
    worn.write(SECTOR + 40, b"\xff")
    rule = f'event = "read_aio"\nerrno = "5"\nsector = "{MIB // SECTOR + 80}"'
    (tmp_path / "rules").write_text(f"[inject-error]\n{rule}\n")
    drive = f"id=worn,if=none,format=raw,file=blkdebug:{tmp_path}/rules:{worn.path}"
    second = ["--", "-drive", drive, "-device", "nvme,drive=worn,serial=worn"]

    guests = [
        guest(
            mode,
            {"partition": f"{mode}-raw", "dma": mode},
            {"partition": f"{mode}-fs", "dma": mode},
            {"partition": "shared", "dma": mode, "read_only": True},
            {"partition": "worn", "dma": mode, "read_only": True},
        )
        for mode in MODES
    ]
    small = {"kernel": BUILD / "test/guests/multiboot2-64", "memory": "4M"}
    guests.append({"name": "lost", "disks": [{"partition": "absent"}], **small})
    job = (
        f"{FIO} --rw=randwrite --bsrange=512-256k --name=raw --filename=/dev/vda "
        "--name=file --filename=/mnt/file --size=3M --bsrange=4k-64k --fsync=16"
    )
    digests = {}
    with running(tmp_path, guests, "--disk", disk.path, "--iommu", iommu, *second) as system:
        for mode in MODES:
            system.run(mode, "mke2fs -qF -t ext4 /dev/vdb && mkdir -p /mnt && mount /dev/vdb /mnt")
        for mode in MODES:
            system.run(mode, f"({job} >/fio.log 2>&1; echo $? >/status) >/dev/null 2>&1 & true")
        for mode in MODES:
            system.run(mode, "until test -s /status; do sleep 1; done")
            assert system.run(mode, "cat /status") == "0", system.run(mode, "cat /fio.log")
            file = system.run(mode, "md5sum /mnt/file && umount /mnt")[:32]
            digests[mode] = device_digest(system, mode, "/dev/vda"), file
            assert device_digest(system, mode, "/dev/vdc") == digest(disk.read("shared"))
            system.run(mode, "! dd if=/dev/zero of=/dev/vdc count=1 oflag=direct")

            # Neighbouring requests, which may be merged. Only the one over the bad sector fails.
            reads = "dd if=/dev/vdd of=/dev/null bs=4k count=1 skip=$n iflag=direct 2>/dev/null"
            loop = f"for n in 7 8 9 10 11 12 13; do ({reads} || echo $n) & done; wait"
            assert system.run(mode, f"dmesg -n 1; {loop}") == "10"
        system.ctl("poweroff")
        assert system.session.wait() == 2

    log = system.session.output
    assert "blocked" not in log
    assert re.search(r"\[blksvc\] .*backup", log)
    assert re.search(r"(?s)\[blksvc\] [^\n]*absent.*unused", log)
    assert "[root] guest lost: refused" in log
    assert disk.outside(written) == before
    for mode, (raw, file) in digests.items():
        assert digest(disk.read(f"{mode}-raw")) == raw
        (tmp_path / "fs").write_bytes(disk.read(f"{mode}-fs"))
        tool("/sbin/e2fsck", "-fn", tmp_path / "fs")
        assert digest(tool("/sbin/debugfs", "-R", "cat file", tmp_path / "fs")) == file


def patch_memory(stub, changes):
    """Writes to the machine's physical memory, through QEMU's GDB stub."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(stub))
        writes = [f"M{address:x},{len(data):x}:{data.hex()}" for address, data in changes.items()]
        for packet in ["Qqemu.PhyMemMode:1", *writes, "D"]:
            connection.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
            answer = b""
            while b"$OK#" not in answer:
                answer += (more := connection.recv(4096))
                assert more, packet
            connection.sendall(b"+")


def hypercalls_of(program, log):
    """The physical addresses of a service's SYSCALL instructions in its shared pages."""
    base, size = (
        int(number, 16)
        for number in re.search(rf"audit {program}: memory (\w+) (\w+) rights 0x5", log).groups()
    )
    code = tool("objdump", "-d", BUILD / "cairn" / program, text=True)
    offsets = [int(at, 16) - 0x400000 for at in re.findall(r"(\w+):\s+0f 05\s+syscall", code)]
    return [base + offset for offset in offsets if offset + 2 <= size]


@pytest.mark.parametrize("kills", [2, pytest.param(100, marks=pytest.mark.long)])
def test_writes_go_on_unharmed_while_services_are_killed_or_hang(tmp_path, kills):
    disk = Disk(tmp_path / "disk.img", {"bounce": 2, "direct": 2})
    before = disk.outside(MODES)
    guests = [guest(mode, {"partition": mode, "dma": mode}) for mode in MODES]
    options = ["--disk", disk.path, "--", "-gdb", f"unix:{tmp_path}/gdb,server=on,wait=off"]

    # Each pass writes other bytes, so an old write that lands late fails the next check.
    job = f"{FIO} --name=load --filename=/dev/vda --rw=randwrite --bsrange=4k-32k --randseed=$n"
    load = f"n=0; while ! test -e /enough && {job} --loops=4 >/fio.log 2>&1; do n=$((n + 1)); done"
    count = "awk '{print $5}' /sys/block/vda/stat"
    progress = f"was=$({count}); until test $({count}) != $was -o -e /ended; do usleep 20000; done"

    def await_writes(*names):
        for name in names:
            assert system.run(name, f"{progress}; test ! -e /ended || cat /fio.log") == ""

    with running(tmp_path, guests, *options, audit=True) as system:
        for mode in MODES:
            system.run(mode, f"({load}; touch /ended) >/dev/null 2>&1 & true")
        log = system.session.output
        for round_number in range(kills):
            for service in ("nvme", "blksvc"):
                await_writes(MODES[round_number % 2])
                system.ctl("kill", service)
            system.session.forget()

        for service in ("nvme", "blksvc", "console"):
            await_writes(*MODES)
            places = hypercalls_of(service, log)
            patch_memory(tmp_path / "gdb", dict.fromkeys(places, b"\xeb\xfe"))
            system.session.expect(f"[root] {service}: crashed: it hangs")
            patch_memory(tmp_path / "gdb", dict.fromkeys(places, b"\x0f\x05"))
        system.session.expect("[console] ready")  # Input during its restart is dropped.

        await_writes(*MODES)
        system.ctl("kill", "direct")
        await_writes("bounce")
        system.run("bounce", "touch /enough; until test -e /ended; do sleep 1; done")
        assert system.run("bounce", "cut -d';' -f5 /fio.log; dmesg | grep -c 'I/O err'; :") == "0 0"
        final = device_digest(system, "bounce", "/dev/vda")
        listed = system.ctl.table()
        assert min(listed[service]["starts"] for service in ("nvme", "blksvc")) >= kills + 2
        system.ctl("poweroff")
        assert system.session.wait() == 1
    assert "blocked" not in system.session.output
    assert digest(disk.read("bounce")) == final
    assert disk.outside(MODES) == before


@pytest.mark.long
def test_linux_uses_ram_disks_on_vt_x(tmp_path):
    content = random.Random(2).randbytes(MIB)
    (tmp_path / "seed").write_bytes(content)
    disks = [{"image": "seed"}, {"image": "seed", "read_only": True}]
    with cairn("run", system_file(tmp_path, guest("one", *disks)), "--cpu", "intel") as session:
        session.expect(PROMPT)
        job = f"{FIO} --name=ram --filename=/dev/vda --rw=randwrite --bsrange=512-64k"
        assert shell(session, f"{job} >/dev/null; echo $?") == "0"
        written, kept = shell(session, "md5sum /dev/vda /dev/vdb").split()[::2]
        assert written != kept == digest(content)


def test_a_dma_driver_needs_an_iommu_or_the_owners_word(tmp_path):
    disk = Disk(tmp_path / "disk.img", {"data": 1})
    small = {"name": "one", "kernel": BUILD / "test/guests/multiboot2-64", "memory": "4M"}
    for allowed in (False, True):
        guests = small | {"disks": [{"partition": "data"}]}
        file = system_file(tmp_path, guests, allow_no_iommu=allowed)
        with cairn("run", file, "--disk", disk.path, "--iommu", "none") as session:
            assert session.wait() == (0 if allowed else 2), session.output
        assert bool(re.search("no IOMMU.*allow_no_iommu", session.output)) != allowed


def test_a_driver_that_never_serves_is_given_up_and_holds_up_nothing(tmp_path):
    disk = Disk(tmp_path / "disk.img", {"data": 1})
    modules = with_services(
        DATA,
        component("blksvc", "blksvc"),
        Module(STAND_IN, "driver name=nvme class=0x010802 serves=block"),
        component("vmm", "guest name=one kernel=data memory=4M disk0.partition=data"),
        component("vmm", "guest name=two kernel=data memory=4M disk0.image=data"),
    )
    with boot(modules, Machine(disks=[disk.path])) as session:
        session.expect("[root] exit status 1")
    assert session.output.count("[root] nvme: crashed") == 4
    for line in ("nvme: refused", "guest one: refused", "guest two: powered off"):
        assert f"[root] {line}" in session.output
