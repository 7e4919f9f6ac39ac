"""Usage: images.py OUTPUT SYSLINUX_PACKAGES FILE...

Makes a disk or a CD with one of Debian's boot loaders and these files. OUTPUT's name says which.
"""

import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from cairn.errors import find_program

MEBIBYTE, SECTOR = 1 << 20, 512
GRUB = Path("/usr/lib/grub/i386-pc")
GRUB_CORE = ("biosdisk", "part_msdos", "fat", "iso9660")
GRUB_MODULES = "normal multiboot linux echo ls loadenv halt sleep serial chain"

GRUB_MENU = """\
menuentry "First choice" { multiboot /multiboot1-32 1 }
menuentry "Second choice" { multiboot /multiboot1-32 2 }
"""
GRUB_LINUX = """\
set timeout=0
menuentry Linux {
    echo "Loading Linux ..."
    linux /vmlinuz console=ttyS0 quiet
    initrd /initrd.img
}
"""
SYSLINUX_MENU = """\
ui menu.c32
menu title Choices
label first
    menu label First choice
    kernel mboot.c32
    append multiboot1-32 1
label second
    menu label Second choice
    kernel mboot.c32
    append multiboot1-32 2
"""


def run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stdout}{result.stderr}")


def write_at(image: Path, offset: int, data: bytes) -> None:
    with image.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def make_disk(image: Path, tree: Path, code: Path) -> None:
    """With one active FAT partition, from 1 MiB on."""
    size = (
        sum(file.stat().st_size for file in tree.rglob("*")) // MEBIBYTE * MEBIBYTE + 2 * MEBIBYTE
    )
    start, sectors, beyond_chs = MEBIBYTE // SECTOR, size // SECTOR, b"\xfe\xff\xff"
    partition = struct.pack("<B3sB3sII", 0x80, beyond_chs, 0x0E, beyond_chs, start, sectors)
    first = code.read_bytes()[:440].ljust(446, b"\0") + partition.ljust(64, b"\0") + b"\x55\xaa"
    image.write_bytes(first.ljust(MEBIBYTE + size, b"\0"))
    volume = ("-i", f"{image}@@{MEBIBYTE}")
    run("mformat", *volume, "-T", str(sectors), "-H", str(start), "-h", "64", "-s", "32", "::")
    run("mcopy", *volume, "-s", *tree.iterdir(), "::")


def make_cd(image: Path, tree: Path, loader: str) -> None:
    """It has no MBR, so only El Torito can boot it."""
    boot = ("-b", loader, "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table")
    run("xorriso", "-as", "mkisofs", "-R", *boot, "-o", image, tree)


def add_grub(tree: Path, core: Path, kind: str, prefix: str, menu: str) -> None:
    modules = tree / "grub" / GRUB.name
    modules.mkdir(parents=True)
    needs = dict(line.split(":") for line in (GRUB / "moddep.lst").read_text().splitlines())
    wanted = GRUB_MODULES.split()
    for name in wanted:
        wanted += [other for other in needs[name].split() if other not in wanted]
    for name in ("command.lst", "terminal.lst", *(f"{name}.mod" for name in wanted)):
        shutil.copy(GRUB / name, modules)
    (tree / "grub/grub.cfg").write_text(menu)
    (tree / "grub/grubenv").write_text("# GRUB Environment Block\n".ljust(1024, "#"))
    mkimage = find_program("grub-mkimage", "grub2-mkimage", package="grub-common")
    run(mkimage, "-O", kind, "-p", prefix, "-o", core, *GRUB_CORE)


def add_syslinux(tree: Path, packages: Path) -> None:
    for name in ("ldlinux", "libcom32", "libutil", "menu", "mboot"):
        shutil.copy(packages / f"syslinux-common/usr/lib/syslinux/modules/bios/{name}.c32", tree)
    (tree / "syslinux.cfg").write_text(SYSLINUX_MENU)


def make(image: Path, tree: Path, packages: Path) -> None:
    match image.name:
        case "grub.img" | "linux.img":
            core, menu = tree.with_name("core"), GRUB_MENU if image.stem == "grub" else GRUB_LINUX
            add_grub(tree, core, "i386-pc", "(,msdos1)/grub", menu)
            make_disk(image, tree, GRUB / "boot.img")
            write_at(image, SECTOR, core.read_bytes())
        case "grub.iso":
            add_grub(tree, tree / "core", "i386-pc-eltorito", "/grub", GRUB_MENU)
            make_cd(image, tree, "core")
        case "syslinux.img":
            add_syslinux(tree, packages)
            (tree / "ldlinux.c32").unlink()  # The installer brings its own.
            make_disk(image, tree, packages / "syslinux-common/usr/lib/syslinux/mbr/mbr.bin")
            run(packages / "syslinux/usr/bin/syslinux", "--offset", str(MEBIBYTE), "-i", image)
        case "isolinux.iso":
            add_syslinux(tree, packages)
            shutil.copy(packages / "isolinux/usr/lib/ISOLINUX/isolinux.bin", tree)
            make_cd(image, tree, "isolinux.bin")
        case _:
            sys.exit(f"{image.name} is no known image")


def main() -> None:
    image, packages, *files = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tree")
        tree.mkdir()
        for file in files:
            shutil.copy(file, tree)
        make(image, tree, packages)


if __name__ == "__main__":
    main()
