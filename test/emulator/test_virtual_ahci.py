"""Debian's generic kernel and GRUB, with their own drivers, on the VMM's AHCI controller."""

import random
import re
from pathlib import Path

import pytest

from cairn.pvh import unpacked_kernel
from disk_images import FIO, MODES, SECTOR, Disk, device_digest, digest, tool
from harness import BUILD, PROMPT, QUIET, cairn, linux, running, shell, system_file
from stand_ins import MIB

TROUBLE = "dmesg -r | grep -E '^<[0-4]>.*(ata[0-9]|ahci|sd[a-z]|EXT4)|resetting' | grep -v FORCE"


def guest(folder, *disks, cmdline=""):
    """Its initrd is fio's, and then one with this kernel's modules."""
    parts = [BUILD / f"test/linux/initrd-{name}.img" for name in ("fio", "ahci")]
    (folder / "initrd").write_bytes(b"".join(part.read_bytes() for part in parts))
    return linux(
        kernel=unpacked_kernel(BUILD / "guest/generic/vmlinuz"),
        initrd=folder / "initrd",
        memory="448M",
        cmdline=f"{QUIET} libata.fua=1 {cmdline}",
        disks=[{"bus": "ahci", **disk} for disk in disks],
    )


def find_disks(run, *serials):
    """Waits for the disks, and calls each /dev/SERIAL. Linux numbers them in any order."""
    for serial in serials:
        find = f"name=$(grep -ls {serial} /sys/block/sd*/device/vpd_pg80 | cut -d/ -f4)"
        run(f"until {find}; test -b /dev/$name; do usleep 100000; done")
        run(f"{find}; ln -s $name /dev/{serial}; ln -s /sys/block/$name /{serial}")


def large_block_disk(path, name):
    """A GPT image for blocks of 4 KiB, whose one partition is its second MiB."""
    path.write_bytes(bytes(3 * MIB))
    script = path.with_suffix(".table")
    script.write_text(f'label: gpt\nstart=256, size=256, name="{name}"\n')
    tool("/sbin/fdisk", "-b", "4096", path, input=f"I\n{script}\nw\n".encode())
    return path


def test_linux_verifies_its_sata_disks_through_kills_and_a_bad_sector(tmp_path):
    written = dict.fromkeys(MODES, 4) | {"files": 8}
    disk = Disk(tmp_path / "disk.img", written)
    before = disk.outside(written)

    # A second controller, whose disk has large blocks and a bad one.
    worn = large_block_disk(tmp_path / "worn.img", "worn")
    rule = f'event = "read_aio"\nerrno = "5"\nsector = "{MIB // SECTOR + 800}"'
    (tmp_path / "rules").write_text(f"[inject-error]\n{rule}\n")
    drive = f"id=worn,if=none,format=raw,file=blkdebug:{tmp_path}/rules:{worn}"
    device = "nvme,drive=worn,serial=worn,logical_block_size=4096,physical_block_size=4096"
    options = ["--disk", disk.path, "--", "-drive", drive, "-device", device]
    disks = [{"partition": mode, "dma": mode} for mode in MODES]
    disks += [{"partition": "files"}, {"partition": "worn", "read_only": True}]

    # Each pass writes other bytes, so an old write that lands late fails the next check.
    jobs = " ".join(f"--name={mode} --filename=/dev/{mode}" for mode in MODES)
    job = f"{FIO} --rw=randwrite --bsrange=512-256k --randseed=$n {jobs} >/fio.log 2>&1"
    load = f"n=0; while {job} && ! test -e /enough; do n=$((n + 1)); done; touch /ended"

    with running(tmp_path, [guest(tmp_path, *disks)], *options) as system:

        def run(command):
            return system.run("linux", command)

        def memory_exits():
            return system.ctl.table("stats")["linux"]["exits"]["memory"]

        def await_writes(mode):
            count = f"$(awk '{{print $5}}' /{mode}/stat)"
            run(f"was={count}; until test {count} != $was -o -e /ended; do usleep 20000; done")

        find_disks(run, *written, "worn")
        assert (
            run("cd /bounce; cat device/queue_depth queue/fua size") == f"32 1 {4 * MIB // SECTOR}"
        )
        assert run("cat /worn/queue/logical_block_size") == "4096"
        assert "MSI" in run("grep ahci /proc/interrupts")

        run(f"({load}) >/dev/null 2>&1 & true")
        for service in ("nvme", "blksvc"):
            for mode in MODES:
                await_writes(mode)
                system.ask("kill", service)
        assert run("test ! -e /ended || cat /fio.log") == ""
        run("touch /enough; until test -e /ended; do usleep 100000; done")
        assert run("cut -d';' -f5 /fio.log") == "0 0"
        digests = {mode: device_digest(system, "linux", f"/dev/{mode}") for mode in MODES}

        # Two writes issue a command, and its interrupt takes three reads and two writes.
        exits = memory_exits()
        run("dd if=/dev/direct of=/dev/null bs=4k count=200 iflag=direct")
        assert memory_exits() - exits == 7 * 200

        run("mke2fs -qF -t ext4 /dev/files && mount /dev/files /mnt && cp /bin/busybox /mnt/file")
        file = run("sync && fstrim /mnt && md5sum /mnt/file && umount /mnt")[:32]
        assert int(run("awk '{print $14}' /files/stat")) > 0  # Sectors that were discarded.
        assert run(f"{TROUBLE}; true") == ""

        # Of queued neighbours, the log names the one that has failed, and the port needs no reset.
        reads = "dd if=/dev/worn of=/dev/null bs=4k count=1 skip=$n iflag=direct 2>/dev/null"
        assert (
            run(f"dmesg -n 1; for n in $(seq 97 103); do ({reads} || echo $n) & done; wait")
            == "100"
        )
        run("! dd if=/dev/zero of=/dev/worn count=1 conv=fsync")
        trouble = run(TROUBLE)
        assert re.search("READ FPDMA QUEUED.*UNC", trouble)
        assert "reset" not in trouble
        system.ctl("poweroff")
        assert system.session.wait() == 0

    assert disk.outside(written) == before
    assert digests == {mode: digest(disk.read(mode)) for mode in MODES}
    (tmp_path / "fs").write_bytes(disk.read("files"))
    tool("/sbin/e2fsck", "-fn", tmp_path / "fs")
    assert digest(tool("/sbin/debugfs", "-R", "cat file", tmp_path / "fs")) == file


def test_grub_reads_through_the_bios_and_then_with_its_own_driver(tmp_path):
    content = random.Random(3).randbytes(MIB // 4)
    place = f"{MIB // SECTOR}+{len(content) // SECTOR}"
    (tmp_path / "script").write_text(f"md5sum (ahci0){place}\nhalt\n")
    options = ["-O", "i386-pc", "-p", "/", "-c", tmp_path / "script", "-o", tmp_path / "core"]
    tool("grub-mkimage", *options, "ahci", "hashsum", "gcry_md5", "halt")
    start = Path("/usr/lib/grub/i386-pc/boot.img").read_bytes() + (tmp_path / "core").read_bytes()
    (tmp_path / "disk").write_bytes(start.ljust(MIB, b"\0") + content)
    disks = [{"image": "disk", "bus": "ahci"}]
    grub = {"name": "grub", "boot": "disk", "memory": "16M", "disks": disks}
    with cairn("run", system_file(tmp_path, grub)) as session:
        assert session.wait() == 0
    assert digest(content) in session.output


@pytest.mark.long
@pytest.mark.parametrize(
    ("cpu", "cmdline", "mode"),
    [
        ("intel", "", "UDMA.*MSI"),
        ("amd", "pci=nomsi libata.force=noncq", "not used.*IO-APIC"),
        ("amd", "libata.dma=0", "for PIO4"),
    ],
)
def test_linux_uses_a_sata_ram_disk(tmp_path, cpu, cmdline, mode):
    content = random.Random(2).randbytes(MIB)
    (tmp_path / "seed").write_bytes(content)
    file = system_file(tmp_path, guest(tmp_path, {"image": "seed"}, cmdline=cmdline))
    with cairn("run", file, "--cpu", cpu) as session:
        session.expect(PROMPT)
        find_disks(lambda command: shell(session, command), "seed")
        used = shell(session, "echo $(dmesg | grep ata1.00; grep ahci /proc/interrupts)")
        assert re.search(mode, used)
        assert shell(session, "md5sum /dev/seed")[:32] == digest(content)
        job = f"{FIO} --name=ram --filename=/dev/seed --rw=randwrite --bsrange=512-64k"
        assert shell(session, f"{job} >/dev/null; echo $?; {TROUBLE}") == "0"
