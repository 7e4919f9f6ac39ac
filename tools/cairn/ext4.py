"""Makes and grows ext4 file systems in files, with e2fsprogs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cairn.errors import RefusedError, quoted
from cairn.external import OpenFile, run_tool
from cairn.sizes import MEBIBYTE, PAGE, format_size, whole_mebibytes

MAGIC_OFFSET, MAGIC = 1080, b"\x53\xef"
BYTES_PER_INODE = 16 << 10
INODE_SIZE = 256
ERRORS_WERE_CORRECTED = 1


@dataclass(frozen=True)
class Load:
    """What a file system must hold."""

    files: int = 0
    size: int = 0

    @classmethod
    def of(cls, sizes: Iterable[int]) -> Self:
        blocks = [-(-size // PAGE) for size in sizes]
        return cls(len(blocks), sum(blocks) * PAGE)

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        def fail(error: OSError) -> None:
            raise error

        statuses = (
            os.lstat(os.path.join(parent, name))
            for parent, folders, files in os.walk(folder, onerror=fail)
            for name in (*folders, *files)
        )
        return cls.of({(each.st_dev, each.st_ino): each.st_size for each in statuses}.values())

    def fitting_size(self) -> int:
        """With room for the journal and the tables, and some to work in."""
        return whole_mebibytes((self.size + 2 * self.files * INODE_SIZE) * 4 // 3 + 32 * MEBIBYTE)

    def mke2fs_options(self, size: int) -> list[str]:
        # Left alone, mke2fs gives small file systems blocks of 1 KiB, which stay when they grow.
        inodes = max(size // BYTES_PER_INODE, 2 * self.files + 64)
        return ["-q", "-F", "-t", "ext4", "-b", str(PAGE), "-N", str(inodes)]


def is_ext(descriptor: int, start: int = 0) -> bool:
    return os.pread(descriptor, len(MAGIC), start + MAGIC_OFFSET) == MAGIC


def make(file: OpenFile, size: int | None, folder: Path | None) -> None:
    """Turns an empty file into a file system, which holds a copy of the folder if there is one."""
    load = Load.of_folder(folder) if folder else Load()
    size = size or load.fitting_size()
    os.ftruncate(file, size)
    source = ("-d", folder.absolute()) if folder else ()
    try:
        run_tool("mke2fs", *load.mke2fs_options(size), *source, file, package="e2fsprogs")
    except RefusedError as error:
        if size >= load.fitting_size():
            raise
        raise RefusedError(
            *error.args,
            f"{format_size(size)} may be too small for {quoted(folder or 'ext4')}; "
            f"try {format_size(load.fitting_size())}",
        ) from None


def fill_file(file: OpenFile) -> None:
    """Grows a file system to the size of its file, which an interruption would ruin."""
    size = os.fstat(file).st_size
    # A guest may have made the file system name one of the host's devices as its journal.
    options = ("-fp", "-j", os.devnull)
    run_tool(
        "e2fsck", *options, file, package="e2fsprogs", good_statuses=(0, ERRORS_WERE_CORRECTED)
    )
    run_tool("resize2fs", file, package="e2fsprogs")
    os.ftruncate(file, size)  # resize2fs cuts off an end that is too short for a block group.
