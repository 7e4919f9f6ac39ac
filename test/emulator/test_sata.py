"""A stock Linux guest on partitions of the host's SATA disks, through kills of their driver."""

import re

import pytest

from disk_images import FIO, MODES, SECTOR, Disk, device_digest, digest, guest
from harness import Monitor, running
from stand_ins import MIB

DEVICES = dict(zip(MODES, ("vda", "vdb"), strict=True))


def worn_disk(folder):
    """QEMU's arguments for a third disk, in which the partition's eleventh page cannot be read."""
    worn = Disk(folder / "worn.img", {"worn": 1})
    rule = f'event = "read_aio"\nerrno = "5"\nsector = "{MIB // SECTOR + 80}"'
    (folder / "rules").write_text(f"[inject-error]\n{rule}\n")
    drive = f"id=worn,if=none,format=raw,file=blkdebug:{folder}/rules:{worn.path}"
    return ["-drive", drive, "-device", "ide-hd,drive=worn,bus=ahci.4"]


@pytest.mark.parametrize(
    ("iommu", "kills"), [("vt-d", 3), pytest.param("amd-vi", 100, marks=pytest.mark.long)]
)
def test_data_stays_right_beside_a_bad_sector_and_through_kills(tmp_path, iommu, kills):
    disks = {mode: Disk(tmp_path / f"{mode}.img", {mode: 2}) for mode in MODES}
    before = {mode: disk.outside([mode]) for mode, disk in disks.items()}
    partitions = [{"partition": mode, "dma": mode} for mode in MODES]
    guests = [guest("one", *partitions, {"partition": "worn", "read_only": True})]
    monitor = Monitor(tmp_path / "monitor")
    options = [word for disk in disks.values() for word in ("--sata", disk.path)]
    options += ["--iommu", iommu, "--", *worn_disk(tmp_path), *monitor.arguments]

    # Each pass writes other bytes, so an old write that lands late fails the next check.
    jobs = " ".join(f"--name={mode} --filename=/dev/{name}" for mode, name in DEVICES.items())
    job = f"{FIO} --rw=randwrite --bsrange=512-128k --fsync=24 --randseed=$n {jobs}"
    load = f"n=0; while ! test -e /enough && {job} >/fio.log 2>&1; do n=$((n + 1)); done"
    writes = "$(awk '{print $2}' /sys/block/vd[ab]/inflight | grep -cvx 0)"

    def limit_writes(bytes_per_second):
        others = dict.fromkeys(("bps", "bps_rd", "iops", "iops_rd", "iops_wr"), 0)
        for device in ("sata0", "sata1"):
            monitor("block_set_io_throttle", device=device, bps_wr=bytes_per_second, **others)

    with running(tmp_path, guests, *options) as system:
        system.run("one", f"({load}; touch /ended) >/dev/null 2>&1 & true")

        # The failure ends all queued commands, and the disk does not say which one it was.
        reads = "dd if=/dev/vdc of=/dev/null bs=4k count=1 skip=$n iflag=direct 2>/dev/null"
        loop = f"(for n in 7 8 9 10 11 12 13; do ({reads} || echo $n) & done; wait)"
        assert system.run("one", f"dmesg -n 1; {loop}") == "10"

        limit_writes(MIB)  # So that a kill finds commands in the controller.
        for _ in range(kills):
            system.run("one", f"until test {writes} = 2 -o -e /ended; do usleep 20000; done")
            system.ask("kill", "ahci")
            system.session.expect("[ahci] ready with 3 disk(s) and an interrupt")
        limit_writes(0)
        system.run("one", "test ! -e /ended || { cat /fio.log; false; }")
        system.run("one", "touch /enough; until test -e /ended; do usleep 100000; done")
        assert system.run("one", "cut -d';' -f5 /fio.log; dmesg | grep -c 'vd[ab],'; :") == "0 0 0"

        system.run("one", "blkdiscard -o 65536 -l 1048576 /dev/vda")
        final = {mode: device_digest(system, "one", f"/dev/{DEVICES[mode]}") for mode in MODES}
        system.ctl("poweroff")
        assert system.session.wait() == 0

    log = system.session.output
    assert not re.search("blocked|crashed|in time|at shutdown|port [01]: .* failed", log)
    assert "[ahci] port 4: a read at sector" in log
    assert re.search(r"\[ahci/1\] port 2: passed over", log)  # The CD that the machine boots from.
    assert disks["bounce"].read("bounce")[65536:][:MIB] == bytes(MIB)
    for mode, disk in disks.items():
        assert digest(disk.read(mode)) == final[mode]
        assert disk.outside([mode]) == before[mode]
