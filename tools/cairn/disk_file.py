"""Opens raw disk images under the locks that QEMU takes and heeds, and copies their data."""

import contextlib
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from cairn.errors import RefusedError, quoted
from cairn.external import OpenFile

SECTOR = 512
ZEROS = bytes(1 << 16)
FLOCK = struct.Struct("hhqqi4x")
QCOW2_MAGIC = b"QFI\xfb"
MBR_ENTRIES, BOOT_SIGNATURE = 446, b"\x55\xaa"


def set_lock(descriptor: int, kind: int, start: int = 0) -> None:
    """From `start` to beyond the file's end. The lock lasts as long as the open file."""
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, FLOCK.pack(kind, os.SEEK_SET, start, 0, 0))


def share_with_emulator(descriptor: int) -> None:
    """QEMU locks a few bytes from offset 100 on. The first byte still keeps our own tools out."""
    set_lock(descriptor, fcntl.F_UNLCK, 1)


def open_regular(path: Path, flags: int) -> int:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise RefusedError(f"{quoted(path)} is not a regular file; name a disk image")
        return os.open(path, flags)
    except FileNotFoundError:
        raise RefusedError(
            f"{quoted(path)} does not exist; correct the path, or make it with cairn disk create"
        ) from None
    except OSError as error:
        raise RefusedError(
            f"{quoted(path)} cannot be opened ({error.strerror}); check the path and permissions"
        ) from None


def try_to_lock(descriptor: int, *, writable: bool) -> bool:
    try:
        set_lock(descriptor, fcntl.F_WRLCK if writable else fcntl.F_RDLCK)
    except BlockingIOError:
        return False
    # QEMU's locks are shared ones even where it writes. Those of our readers have no end.
    question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    _, _, _, length, _ = FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return not length


@contextlib.contextmanager
def open_locked(path: Path, *, writable: bool) -> Iterator[OpenFile]:
    """Keeps all others from changing the file meanwhile."""
    descriptor = open_regular(path, os.O_RDWR if writable else os.O_RDONLY)
    try:
        # A command that held the lock until a moment ago may have put a new file in its place.
        if not (
            try_to_lock(descriptor, writable=writable)
            and os.path.samestat(os.fstat(descriptor), path.stat())
        ):
            raise RefusedError(
                f"{quoted(path)} is in use by an emulator or another command; "
                "end that first, or work on a copy"
            )
        yield OpenFile(descriptor)
    finally:
        os.close(descriptor)


def looks_like_qcow2(descriptor: int) -> bool:
    return os.pread(descriptor, len(QCOW2_MAGIC), 0) == QCOW2_MAGIC


def check_length(path: Path, size: int) -> int:
    if size < SECTOR:
        raise RefusedError(f"{quoted(path)} is too short for a disk; see cairn disk --help")
    return size


@contextlib.contextmanager
def open_disk(path: Path, *, writable: bool) -> Iterator[OpenFile]:
    with open_locked(path, writable=writable) as descriptor:
        if looks_like_qcow2(descriptor):
            raise RefusedError(
                f"{quoted(path)} is a qcow2 image; put it in a partition with cairn disk create, "
                "or make a raw one with qemu-img convert -O raw"
            )
        check_length(path, size_of(descriptor))
        yield descriptor


def is_partitioned(descriptor: int, start: int) -> bool:
    """Whether a whole disk starts here: it has an MBR, which a GPT has too."""
    sector = os.pread(descriptor, SECTOR, start)
    flags, types = sector[MBR_ENTRIES:-2:16], sector[MBR_ENTRIES + 4 : -2 : 16]
    return sector.endswith(BOOT_SIGNATURE) and {*flags} <= {0, 0x80} and any(types)


def size_of(descriptor: int) -> int:
    return os.fstat(descriptor).st_size


def blocks_with_data(descriptor: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """The offset and the bytes of each block in the range that is not all zeros."""
    while True:
        try:
            start = os.lseek(descriptor, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        if start >= end:
            return
        block = os.pread(descriptor, min(len(ZEROS), end - start), start)
        if not ZEROS.startswith(block):
            yield start, block
        start += len(block)


def copy_sparsely(source: int, start: int, end: int, target: int, target_start: int) -> None:
    """The range in `target` must hold zeros."""
    for offset, block in blocks_with_data(source, start, end):
        done = 0
        while done < len(block):
            done += os.pwrite(target, block[done:], target_start + offset - start + done)
