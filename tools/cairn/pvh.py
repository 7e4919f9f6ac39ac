"""Turns a bzImage into the ELF file within it, which boots by PVH without unpacking itself."""

import hashlib
import lzma
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cairn.archive import default_cache
from cairn.elf import FILE_HEADER, IDENTITY, LOADED
from cairn.errors import RefusedError, quoted
from cairn.kernel_modules import BOOT_SECTOR

# Linux's Documentation/arch/x86/boot.rst: setup_sects, payload_offset and payload_length.
SETUP_HEADER = struct.Struct("<497xB86xII")
XZ_MAGIC = b"\xfd7zXZ\0"

# The ELF header, around where the segments' table is and how long; it then names no sections.
NEW_HEADER = struct.Struct("<32sQ8x8sH6x")
SEGMENT = struct.Struct("<IIQQQQQQ")
NOTES = 4
ENTRY_NOTE = re.compile(rb"\x04\0\0\0[\x04\x08]\0\0\0\x12\0\0\0Xen\0")

# Half of the file is zeros, which a loader can make up, and root keeps all of it for restarts.
LONG_GAP = bytes(1 << 20)
ZEROS = re.compile(rb"\0*")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


def pieces(segment: Segment, elf: bytes) -> Iterator[tuple[Segment, bytes]]:
    """Cuts a segment behind each long run of zeros, and leaves those out of the file."""
    data = elf[segment.offset : segment.offset + segment.file_size]
    start = 0
    while start < segment.size:
        gap = data.find(LONG_GAP, start)
        zeros = ZEROS.match(data, gap) if gap >= 0 else None
        filled, end = zeros.span() if zeros else (len(data), segment.size)
        piece = segment._replace(
            address=segment.address + start,
            physical_address=segment.physical_address + start,
            file_size=filled - start,
            size=end - start,
        )
        yield piece, data[start:filled]
        start = end


def compact(elf: bytes) -> bytes | None:
    """Only what a loader reads. None for a kernel that has no PVH entry."""
    _, table, stride, count = FILE_HEADER.unpack_from(elf)
    segments = (Segment(*SEGMENT.unpack_from(elf, table + each * stride)) for each in range(count))
    kept = [each for old in segments if old.kind in (LOADED, NOTES) for each in pieces(old, elf)]
    if not any(piece.kind == NOTES and ENTRY_NOTE.search(data) for piece, data in kept):
        return None
    headers = [NEW_HEADER.pack(elf[:32], NEW_HEADER.size, elf[48:56], len(kept))]
    offset = NEW_HEADER.size + len(kept) * SEGMENT.size
    contents = []
    for piece, data in kept:
        headers.append(SEGMENT.pack(*piece._replace(offset=offset, alignment=4)))
        contents.append(data + bytes(-len(data) % 4))
        offset += len(contents[-1])
    return b"".join([*headers, *contents])


def unpacked_kernel(kernel: Path) -> Path:
    """A file in the cache, or the bzImage itself if xz did not pack it or it has no PVH entry."""
    packed = kernel.read_bytes()
    path = default_cache() / "kernels" / hashlib.sha256(packed).hexdigest() / "vmlinux"
    if path.is_file():
        return path
    try:
        setup_sectors, offset, size = SETUP_HEADER.unpack_from(packed)
        payload = packed[(setup_sectors + 1) * BOOT_SECTOR + offset :][:size]
        if not payload.startswith(XZ_MAGIC):
            return kernel
        elf = lzma.decompress(payload[:-4], lzma.FORMAT_XZ)  # Its size follows it.
        compacted = compact(elf) if elf.startswith(IDENTITY) else None
    except (lzma.LZMAError, struct.error):
        raise RefusedError(f"the kernel {quoted(kernel)} is damaged; copy it again") from None
    if not compacted:
        return kernel
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # Others may do the same.
        with Path(folder, path.name).open("wb") as file:
            file.write(compacted)
            file.flush()
            os.fsync(file)
        Path(folder, path.name).replace(path)
    return path
