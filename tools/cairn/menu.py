"""`cairn menu`: a system in a folder of /boot, and entries for the machine's own GRUB.

A file's name there says what it holds, so an entry boots what it was written for or nothing,
however far an update got. The entries are replaced last, and only if all else has worked.
"""

import argparse
import contextlib
import fcntl
import hashlib
import io
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from cairn.build import Build
from cairn.commands import attached_guest, checked_system
from cairn.errors import RefusedError, quoted
from cairn.external import run_tool
from cairn.image import Module, menu_entries, safe_name
from cairn.module_list import compile_report, compile_system, kernel_module
from cairn.output import staged
from cairn.sizes import MEBIBYTE, format_size, whole_mebibytes

ENTRIES = "entries.cfg"
DIGITS = 16
COPY = re.compile(rf"[0-9a-f]{{{DIGITS}}}-")

# What stays free in /boot at the least: for grub.cfg, which is rewritten in place.
RESERVE = 64 * MEBIBYTE


def room_to_leave(boot: Path) -> int:
    """Debian's next kernel is as large as its last, and its initramfs is made beside the old."""

    def largest(pattern: str) -> int:
        return max((each.lstat().st_size for each in boot.glob(pattern)), default=0)

    return whole_mebibytes(max(RESERVE, largest("vmlinuz-*") + 2 * largest("initrd.img-*")))


def contents(module: Module) -> BinaryIO:
    return module.path.open("rb") if module.data is None else io.BytesIO(module.data)


def digest(module: Module) -> str:
    hashed = hashlib.sha256()
    with contents(module) as file:
        while chunk := file.read(MEBIBYTE):
            hashed.update(chunk)
    return hashed.hexdigest()[:DIGITS]


def write(path: Path, module: Module) -> None:
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(path.open("rb")).fileno() if path.exists() else None
        output = stack.enter_context(staged(path, old))
        with contents(module) as source, open(output, "wb", closefd=False) as target:
            shutil.copyfileobj(source, target)


def copy_missing(folder: Path, files: Mapping[str, Module]) -> None:
    def is_whole(path: Path) -> bool:
        return path.exists() and path.name.startswith(digest(Module(path)))

    missing = {name: module for name, module in files.items() if not is_whole(folder / name)}
    size = sum(module.size for module in missing.values())
    reserve = room_to_leave(folder.absolute().parent)
    if missing and (lack := size + reserve - shutil.disk_usage(folder).free) > 0:
        raise RefusedError(
            f"{quoted(folder)} needs {format_size(whole_mebibytes(lack))} more, to take the system "
            f"and leave {format_size(reserve)} free; make room, or move RAM disks to partitions"
        )
    for name, module in missing.items():
        write(folder / name, module)


def remove_unused(folder: Path) -> None:
    """GRUB's present menu keeps its files, since nothing says that a new one will replace it."""
    menus = (folder / ENTRIES, folder.absolute().parent / "grub/grub.cfg")
    named = b"".join(menu.read_bytes() for menu in menus if menu.exists())
    for path in folder.iterdir():
        if COPY.match(path.name) and os.fsencode(path.name) not in named:
            path.unlink()


@contextlib.contextmanager
def updating(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, exist_ok=True)  # A guest's files may hold its secrets.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        remove_unused(folder)
        stack.callback(remove_unused, folder)
        yield


def update(options: argparse.Namespace, build: Build) -> int:
    folder: Path = options.folder
    system = checked_system(options.file, build)
    compiled = compile_system(system, build, attached_guest(system, None, first_of_many=False))
    modules = [kernel_module(system, build), *(entry.module for entry in compiled)]
    report = compile_report(system, build)
    files = {(each.path, each.data): each for each in (*modules, *report)}
    names = {key: f"{digest(each)}-{safe_name(each.path, ())}" for key, each in files.items()}
    with updating(folder):
        copy_missing(folder, {names[key]: module for key, module in files.items()})
        # GRUB counts from the top of the file system, which may be /boot's own or a btrfs volume.
        found = run_tool("grub-mkrelpath", "--", folder, package="grub-common")
        seen_as = found.stdout.removesuffix("\n")

        def place(module: Module) -> str:
            return shlex.quote(f"{seen_as}/{names[module.path, module.data]}")

        text = "".join(f"{line}\n" for line in menu_entries(modules, report, place, ["find_cairn"]))
        write(folder / ENTRIES, Module(Path(ENTRIES), data=text.encode()))
    return 0
