"""A Debian disk as its installer leaves it, imported from qcow2, and started by its own GRUB."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

import pytest

from cairn.archive import Archive, default_cache, download_once, fill_once
from cairn.disk_file import copy_sparsely
from disk_images import tool
from harness import BUILD, PATIENCE_SECONDS, QUIET, cairn, linux, system_file
from stand_ins import MIB

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("installed")]

PACKAGES = ("linux-image-amd64", "initramfs-tools", "zstd", "grub-pc")
ROOT_SIZE = 1500 * MIB
PASSWORD = "open sesame"
LONG_PATIENCE = 6 * PATIENCE_SECONDS  # For making an initramfs in a guest of an emulated machine.

# The installer's last steps. The default guest's modules go, since no package owns them.
INSTALLATION = (
    "export PATH=/usr/sbin:/usr/bin",
    "mount -t proc proc /proc; mount -t sysfs sysfs /sys; test -e /dev/vda1",
    "uuid=$(blkid -o value -s UUID /dev/vda1); mkdir -p /dev/disk/by-uuid",
    "ln -s ../../vda1 /dev/disk/by-uuid/$uuid",
    'echo "UUID=$uuid / ext4 errors=remount-ro 0 1" >/etc/fstab',
    "echo GRUB_CMDLINE_LINUX=console=ttyS0 >>/etc/default/grub",
    "rm -r /lib/modules/$(uname -r) && : >/etc/modules",
    "grub-install /dev/vda",
    "update-grub",
    "mount -o remount,ro / && sync",
)


def command(*arguments):
    tool(BUILD / "bin/cairn", *arguments)


def run(session, line, timeout=PATIENCE_SECONDS):
    session.send(f"{line}; echo STATUS $?.\n")
    assert session.expect(re.compile(r"STATUS (\d+)\."), timeout)[1] == "0", session.output[-3000:]


def make_root(folder):
    (folder / "password").write_text(PASSWORD)
    options = ("--size", f"{ROOT_SIZE // MIB}M", "--password-file", folder / "password")
    command("image", "root", "-o", folder / "root.ext4", *options, *PACKAGES)
    return folder / "root.ext4"


def install_grub(root, folder):
    """Gives a raw disk with the file system in its one partition."""
    disk, host = folder / "server.raw", folder / "host.img"
    with root.open("rb") as source, disk.open("wb") as target:
        os.ftruncate(target.fileno(), MIB + ROOT_SIZE)
        copy_sparsely(source.fileno(), 0, ROOT_SIZE, target.fileno(), MIB)
    tool("/sbin/sfdisk", disk, input=b"label: dos\nstart=2048, bootable")
    command("disk", "create", host, f"server={disk}")
    cmdline = f"{QUIET} root=/dev/vda1 rw init=/bin/sh"
    installer = linux(cmdline=cmdline, memory="512M", disks=[{"partition": "server"}])
    with cairn("run", system_file(folder, installer), "--disk", host) as session:
        session.expect("# ")
        for line in INSTALLATION:
            run(session, line, LONG_PATIENCE)
    command("disk", "export", host, "server", "-o", disk, "--force")
    return disk


@pytest.fixture(scope="module")
def archive():
    return Archive("amd64", default_cache())


@pytest.fixture(scope="module")
def server(archive):
    """The qcow2 image, which is kept beside the build's downloads until its recipe changes."""

    def fill(kept):
        with tempfile.TemporaryDirectory(dir=kept) as name:
            disk = install_grub(make_root(Path(name)), Path(name))
            tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", disk, kept / "server.qcow2")

    recipe = [archive.find(name)["SHA256"] for name in PACKAGES], INSTALLATION, PASSWORD, ROOT_SIZE
    kept = default_cache() / f"installed-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    fill_once(kept, fill)
    return kept / "server.qcow2"


def boot(folder, bus, *partitions):
    disks = [{"partition": text.partition("=")[0], "bus": bus} for text in partitions]
    command("disk", "create", folder / "host.img", *partitions)
    guest = {"name": "server", "boot": "disk", "memory": "512M", "disks": disks}
    return cairn("run", system_file(folder, guest), "--disk", folder / "host.img")


def log_in(session, kernel, device):
    session.expect("Welcome to GRUB!")  # Its menu is graphical, and so stays unseen.
    session.expect("debian login: ")
    session.send("root\n")
    session.expect("Password: ")
    session.send(f"{PASSWORD}\n")
    session.expect("root@debian:~# ")
    session.send(
        "echo RUNS $(uname -r) $(findmnt -no SOURCE /) $(systemctl is-system-running --wait).\n"
    )
    found = session.expect(re.compile(r"RUNS (\S+) (/dev/\w+) (\w+)\."))
    assert found.groups() == (kernel["Package"].removeprefix("linux-image-"), device, "running")


def test_an_installed_disk_boots_to_a_login_on_ahci(tmp_path, archive, server):
    with boot(tmp_path, "ahci", f"server={server}") as session:
        log_in(session, archive.find("linux-image-amd64"), "/dev/sda1")
        session.send("poweroff\n")
        assert session.wait() == 0


def test_on_virtio_it_runs_a_newly_installed_kernel_after_a_reboot(tmp_path, archive, server):
    new = archive.find("linux-image-cloud-amd64")  # GRUB prefers it, by its name.
    (tmp_path / "updates").mkdir()
    package = download_once(new["Filename"], new["SHA256"], default_cache())
    (tmp_path / "updates/kernel.deb").write_bytes(package)
    with boot(tmp_path, "virtio", f"server={server}", f"updates={tmp_path}/updates") as session:
        log_in(session, archive.find("linux-image-amd64"), "/dev/vda1")
        # QEMU translates a library anew for each address, and then takes minutes to zero its pages.
        run(session, "echo 0 >/proc/sys/kernel/randomize_va_space")
        run(session, "mount /dev/vdb /mnt && dpkg -i /mnt/kernel.deb", LONG_PATIENCE)
        session.send("reboot\n")
        session.expect("[root] guest server: started", LONG_PATIENCE)
        log_in(session, new, "/dev/vda1")
        session.send("poweroff\n")
        assert session.wait() == 0
