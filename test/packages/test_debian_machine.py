"""The Debian package's life on an emulated machine, which has /boot on a partition of its own."""

import contextlib
import hashlib
import re
import shutil

import pytest

from cairn.archive import Archive, default_cache, fill_once
from cairn.emulator import Machine
from cairn.kernel_modules import version_of
from harness import BUILD, PATIENCE_SECONDS, PROMPT, across_pieces, boot_image
from installing import output, package

PACKAGES = ("grub-pc", "python3")
KERNEL = BUILD / "guest/vmlinuz"  # It has NVMe and ext4 built in, and so needs no initrd.
BIOS_BOOT = "21686148-6449-6E6F-744E-656564454649"

# A shell starts sooner than systemd, and leaves the disk alone. Random addresses would make QEMU
# translate each library again and again.
OPTIONS = "console=ttyS0 quiet rw init=/bin/sh norandmaps mitigations=off"
START = (
    "export PATH=/usr/sbin:/usr/bin; mount -t proc proc /proc; mount -t sysfs sysfs /sys",
    "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /tmp; mount -t devtmpfs devtmpfs /dev",
    "mount /dev/nvme0n1p2 /boot && mount -r /dev/nvme0n1p4 /mnt",
)

# Every name, and what is in /etc and /boot. dpkg keeps logs and backups, and GRUB its last choice.
SURVEY = (
    "{ find / /boot -xdev ! -path '/var/log/*' ! -path '/var/lib/dpkg/*-old' ! -path '/root/*';"
    " find /etc /boot -type f ! -name grubenv -exec cksum {} +; } | sort"
)


@pytest.fixture
def root():
    """Kept beside the build's downloads until a package changes."""

    def fill(kept):
        output(BUILD / "bin/cairn", "image", "root", "-o", kept / "root.ext4", *PACKAGES)

    archive = Archive("amd64", default_cache())
    recipe = [archive.find(name)["SHA256"] for name in PACKAGES], version_of(KERNEL)
    kept = default_cache() / f"machine-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    fill_once(kept, fill)
    return kept / "root.ext4"


@pytest.fixture
def disk(tmp_path, root):
    files = {f"boot/vmlinuz-{version_of(KERNEL)}": KERNEL, "media/cairn.deb": package("deb")}
    for name, source in files.items():
        (tmp_path / name).parent.mkdir()
        shutil.copy(source, tmp_path / name)
    partitions = ("grub=1M", "boot=boot:256M", f"root={root}:1G", "media=media")
    output(BUILD / "bin/cairn", "disk", "create", "disk.img", *partitions, cwd=tmp_path)
    output("/sbin/sfdisk", "--part-type", tmp_path / "disk.img", "1", BIOS_BOOT)
    return tmp_path / "disk.img"


def switch_on(disk, *arguments):
    blank = disk.with_name("blank.iso")
    blank.write_bytes(bytes(1 << 16))
    arguments = ("-set", "device.nvme0.bootindex=2", *arguments)
    return boot_image(blank, Machine(memory=1 << 30, disks=[disk], arguments=arguments))


@contextlib.contextmanager
def debian(disk, *arguments):
    """Gives a function that runs commands, all of which must succeed."""
    with switch_on(disk, *arguments) as session:

        def commands(*lines):
            for line in lines:
                session.send(f"{line}; echo STATUS $?.\n")
                status = session.expect(re.compile(r"STATUS (\d+)\."), 3 * PATIENCE_SECONDS)
                assert status[1] == "0", session.output[-3000:]

        session.expect("# ")
        commands(*START)
        yield commands
        commands("umount /boot && mount -o remount,ro /")


@pytest.mark.long
def test_the_package_adds_an_entry_that_boots_and_leaves_nothing_behind(disk):
    with debian(disk, "-kernel", str(KERNEL), "-append", f"root=/dev/nvme0n1p3 {OPTIONS}") as sh:
        sh(
            f"echo 'GRUB_CMDLINE_LINUX=\"{OPTIONS}\" GRUB_TIMEOUT=0' >>/etc/default/grub",
            "grub-install /dev/nvme0n1 && update-grub",
            f"{SURVEY} >/root/before",
            "dpkg -i /mnt/cairn.deb",
            "cairn check /etc/cairn && grub-reboot cairn",
        )
    with switch_on(disk) as session:
        session.expect(re.compile(across_pieces(PROMPT)))
        session.send("poweroff\n")
        assert session.wait() == 0
    with debian(disk) as sh:  # The default entry is still Debian's.
        sh(
            "cp /boot/grub/grub.cfg /tmp && echo wrong >>/etc/cairn/system.toml",
            "update-grub && cmp /boot/grub/grub.cfg /tmp/grub.cfg",
            "dpkg -r cairn",
            "! grep 'menuentry.*Cairn' /boot/grub/grub.cfg && ! ls -d /boot/cairn*",
            "grep wrong /etc/cairn/system.toml",
            "dpkg -P cairn",
            f"{SURVEY} | diff /root/before -",
        )
