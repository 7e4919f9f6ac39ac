"""Debian's generic kernel, with its own ahci module, on the VMM's AHCI controller."""

import random
import re

import pytest

from cairn.pvh import unpacked_kernel
from harness import BUILD, PROMPT, cairn, linux, running, shell, system_file
from stand_ins import MIB
from test_storage import FIO, MODES, SECTOR, Disk, device_digest, digest, tool

TROUBLE = "dmesg | grep -iE 'ata[0-9]|ahci|sd[a-z]|ext4' | grep -iE 'err|fail|exception|time|reset'"


def guest(*disks, cmdline=""):
    return linux(
        kernel=unpacked_kernel(BUILD / "guest/generic/vmlinuz"),
        initrd=BUILD / "test/linux/initrd-ahci.img",
        memory="320M",
        cmdline=f"console=ttyS0 quiet cryptomgr.notests {cmdline}",
        disks=[{"bus": "ahci", **disk} for disk in disks],
    )


def find_disks(run, *serials):
    """Waits for the disks, and calls each /dev/SERIAL. Linux numbers them in any order."""
    for serial in serials:
        page = f"grep -ls {serial} /sys/block/sd*/device/vpd_pg80"
        run(f"until name=$({page} | cut -d/ -f4) && test -b /dev/$name; do usleep 100000; done")
        run(
            f"name=$({page} | cut -d/ -f4); ln -s $name /dev/{serial}; ln -s /sys/block/$name /{serial}"
        )


def test_linux_verifies_its_sata_disks_through_kills_and_a_bad_sector(tmp_path):
    written = dict.fromkeys(MODES, 4) | {"files": 8}
    disk = Disk(tmp_path / "disk.img", written)
    before = disk.outside(written)
    worn = Disk(tmp_path / "worn.img", {"worn": 1})
    rule = f'event = "read_aio"\nerrno = "5"\nsector = "{MIB // SECTOR + 800}"'
    (tmp_path / "rules").write_text(f"[inject-error]\n{rule}\n")
    drive = f"id=worn,if=none,format=raw,file=blkdebug:{tmp_path}/rules:{worn.path}"
    options = ["--disk", disk.path, "--", "-drive", drive, "-device", "nvme,drive=worn,serial=worn"]
    disks = [{"partition": mode, "dma": mode} for mode in MODES]
    disks += [{"partition": "files"}, {"partition": "worn", "read_only": True}]

    # Each pass writes other bytes, so an old write that lands late fails the next check.
    jobs = " ".join(f"--name={mode} --filename=/dev/{mode}" for mode in MODES)
    job = f"{FIO} --rw=randwrite --bsrange=512-256k --randseed=$n {jobs} >/fio.log 2>&1"
    load = f"n=0; while {job} && ! test -e /enough; do n=$((n + 1)); done; touch /ended"

    with running(tmp_path, [guest(*disks)], *options) as system:

        def run(command):
            return system.run("linux", command)

        def await_writes(mode):
            count = f"$(awk '{{print $5}}' /{mode}/stat)"
            run(f"was={count}; until test {count} != $was -o -e /ended; do usleep 20000; done")

        find_disks(run, *written, "worn")
        assert run("cat /bounce/device/queue_depth /bounce/size") == f"32 {4 * MIB // SECTOR}"
        assert "MSI" in run("grep ahci /proc/interrupts")

        run(f"({load}) >/dev/null 2>&1 & true")
        for service in ("nvme", "blksvc"):
            for mode in MODES:
                await_writes(mode)
                system.ask("kill", service)
        run("test ! -e /ended && touch /enough && until test -e /ended; do usleep 100000; done")
        assert run("cut -d';' -f5 /fio.log") == "0 0"
        digests = {mode: device_digest(system, "linux", f"/dev/{mode}") for mode in MODES}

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
        run("! dd if=/dev/zero of=/dev/worn count=1 oflag=direct")
        trouble = run(TROUBLE)
        assert re.search("READ FPDMA QUEUED.*media error", trouble)
        assert "reset" not in trouble
        system.ctl("poweroff")
        assert system.session.wait() == 0

    assert disk.outside(written) == before
    assert digests == {mode: digest(disk.read(mode)) for mode in MODES}
    (tmp_path / "fs").write_bytes(disk.read("files"))
    tool("/sbin/e2fsck", "-fn", tmp_path / "fs")
    assert digest(tool("/sbin/debugfs", "-R", "cat file", tmp_path / "fs")) == file


@pytest.mark.long
@pytest.mark.parametrize(
    ("cpu", "cmdline"),
    [("intel", ""), ("amd", "pci=nomsi libata.force=noncq"), ("amd", "libata.dma=0")],
)
def test_linux_uses_a_sata_ram_disk(tmp_path, cpu, cmdline):
    content = random.Random(2).randbytes(MIB)
    (tmp_path / "seed").write_bytes(content)
    file = system_file(tmp_path, guest({"image": "seed"}, cmdline=cmdline))
    with cairn("run", file, "--cpu", cpu) as session:
        session.expect(PROMPT)
        find_disks(lambda command: shell(session, command), "seed")
        assert shell(session, "md5sum /dev/seed")[:32] == digest(content)
        job = f"{FIO} --name=ram --filename=/dev/seed --rw=randwrite --bsrange=512-64k"
        assert shell(session, f"{job} >/dev/null; echo $?; {TROUBLE}") == "0"
