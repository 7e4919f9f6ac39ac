"""Turns a qcow2 image that anyone may have made into a raw one, with qemu-img."""

import json
import os
import struct
from pathlib import Path

from cairn.disk_file import QCOW2_MAGIC
from cairn.errors import RefusedError, quoted
from cairn.external import OpenFile, run_tool

# The magic, the version, the place of a backing file's name, the disk's size, the cipher and,
# from version 3 on, the features that a reader must know.
HEADER = struct.Struct(">4sIQ8xQI36xQ")
DIRTY, CORRUPT, DATA_FILE, OTHER_COMPRESSION, SUBCLUSTERS = (1 << bit for bit in range(5))
SELF_CONTAINED = DIRTY | OTHER_COMPRESSION | SUBCLUSTERS

FLATTEN = "if you trust it, make a whole one with qemu-img convert"


def disk_size(file: OpenFile, path: Path) -> int:
    """Refuses an image that names other files. Even `qemu-img info` may open those."""
    header = os.pread(file, HEADER.size, 0).ljust(HEADER.size, b"\0")
    magic, version, backing_file, size, cipher, features = HEADER.unpack(header)
    features = features if version > 2 else 0
    flaws = {
        "is no qcow2 image; if it is a raw one, put raw: before its path": magic != QCOW2_MAGIC,
        f"needs a backing file, which could be any file of yours; {FLATTEN}": backing_file,
        f"needs a data file, which could be any file of yours; {FLATTEN}": features & DATA_FILE,
        "is encrypted; decrypt it with qemu-img convert": cipher,
        "is marked as corrupt; repair it with qemu-img check -r all": features & CORRUPT,
        f"has features that are unknown here; {FLATTEN}": features & ~SELF_CONTAINED,
    }
    for flaw, applies in flaws.items():
        if applies:
            raise RefusedError(f"{quoted(path)} {flaw}")
    return int(size)


def convert(file: OpenFile, path: Path, raw: OpenFile) -> None:
    """Fills an empty file, sparsely. The caller holds the image's lock, and QEMU would mind."""
    os.ftruncate(raw, disk_size(file, path))
    unlocked = {"driver": "file", "filename": str(file), "locking": "off"}
    source = "json:" + json.dumps({"driver": "qcow2", "backing": None, "file": unlocked})
    options = ("-n", "--target-is-zero", "-O", "raw")
    run_tool("qemu-img", "convert", *options, source, raw, package="qemu-utils", files=[file])
