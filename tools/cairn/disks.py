"""`cairn disk`. No command writes to an image: each builds a new one, which takes its place."""

import argparse
import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cairn import ext4, qcow2
from cairn.build import Build
from cairn.disk_file import (
    blocks_with_data,
    check_length,
    copy_sparsely,
    is_partitioned,
    looks_like_qcow2,
    open_disk,
    open_locked,
    size_of,
)
from cairn.drawing import aligned
from cairn.errors import RefusedError, printable, quoted
from cairn.external import OpenFile
from cairn.gpt import MARGIN, Partition, Table, empty_table, read_table, write_table
from cairn.output import new_file, staged
from cairn.sizes import MEBIBYTE, NUMBER, format_size, parse_size, whole_mebibytes

LIKE_A_SIZE = re.compile(rf"(?:{NUMBER})\s*(?:[kmgt](?:i?b|i)?)?", re.IGNORECASE)
LARGEST_PARTITION = 1 << 50
FORMATS = ("raw", "qcow2")


@dataclasses.dataclass(frozen=True)
class Wish:
    """A partition as the command line describes it."""

    name: str
    source: Path | None
    size: int | None
    format: str | None  # Only the user can tell: a guest chooses the first bytes of its raw disk.


def checked_size(size: int) -> int:
    if not 0 < size <= LARGEST_PARTITION:
        raise RefusedError(f"a partition cannot have {format_size(size)}; give it 1M to 1024T")
    return size


def split_format(path: str) -> tuple[str | None, str]:
    """The format that a prefix or else the ending names, and the path without that prefix."""
    prefix, _, rest = path.partition(":")
    if prefix in FORMATS and rest and not os.path.lexists(path):
        return prefix, rest
    ending = Path(path).suffix.lower().removeprefix(".")
    return ending if ending in FORMATS else None, path


def parse_wish(text: str) -> Wish:
    name, _, source = text.partition("=")
    if not source:
        raise RefusedError(
            f"{quoted(text)} is not NAME=SOURCE; write data=1G, root=root.ext4 or web=folder:2G"
        )
    path, colon, size = source.rpartition(":")
    if not LIKE_A_SIZE.fullmatch(size) or (colon and os.path.lexists(source)):
        path, size = source, ""
    file_format, path = split_format(path)
    path = os.path.expanduser(path)
    if path and not os.path.exists(path):
        raise RefusedError(
            f"{text}: {quoted(path)} does not exist; name a file or a folder, or a size such as 1G"
        )
    try:
        room = checked_size(parse_size(size)) if size else None
    except ValueError as error:
        raise RefusedError(f"{text}: {error}") from None
    return Wish(name, Path(path) if path else None, room, file_format)


def parse_wishes(texts: list[str], table: Table) -> list[Wish]:
    wishes = list(map(parse_wish, texts))
    table.check_new_names([wish.name for wish in wishes])
    for source in (wish.source for wish in wishes if wish.source):
        if table.path.resolve().is_relative_to(source.resolve()):
            raise RefusedError(
                f"{quoted(table.path)} would hold a copy of itself; put it outside {quoted(source)}"
            )
    return wishes


@contextlib.contextmanager
def scratch_beside(image: Path) -> Iterator[OpenFile]:
    """The folder for temporary files is often in memory, and too small."""
    with tempfile.TemporaryFile(dir=image.resolve().parent) as file:
        yield OpenFile(file.fileno())


def holds_ext(image: int, start: int) -> bool:
    """A disk may still have the superblock of a file system from before it was partitioned."""
    return ext4.is_ext(image, start) and not is_partitioned(image, start)


def copy_grown(source: int, old: Partition, image: int, new: Partition, beside: Path) -> None:
    """Gives the new partition the old one's data, and a file system in it the added room."""
    if new.size - old.size < MEBIBYTE or not holds_ext(source, old.start):
        copy_sparsely(source, old.start, old.end, image, new.start)
        return
    with scratch_beside(beside) as scratch:
        os.ftruncate(scratch, new.size)
        copy_sparsely(source, old.start, old.end, scratch, 0)
        ext4.fill_file(scratch)
        copy_sparsely(scratch, 0, new.size, image, new.start)


def room_for(source: Path, size: int, wanted: int | None) -> int:
    needed = checked_size(whole_mebibytes(check_length(source, size)))
    if wanted and wanted < needed:
        raise RefusedError(
            f"{quoted(source)} does not fit in {format_size(wanted)}; "
            f"give it {format_size(needed)}, or leave the size out"
        )
    return wanted or needed


@contextlib.contextmanager
def open_as_raw(source: Path, wish: Wish, beside: Path) -> Iterator[tuple[OpenFile, int]]:
    """Gives the file's data, and the size of its partition."""
    with open_locked(source, writable=False) as file:
        if wish.format == "qcow2":
            room = room_for(source, qcow2.disk_size(file, source), wish.size)
            with scratch_beside(beside) as raw:
                qcow2.convert(file, source, raw)
                yield raw, room
        elif wish.format == "raw" or not looks_like_qcow2(file):
            yield file, room_for(source, size_of(file), wish.size)
        else:
            raise RefusedError(
                f"{quoted(source)} starts like a qcow2 image, but so may a raw disk; "
                "put qcow2: or raw: before its path"
            )


def append(wish: Wish, table: Table, image: OpenFile, start: int, *, formats: bool) -> int:
    """Gives the new partition's end."""
    if wish.source and not wish.source.is_dir():
        with open_as_raw(wish.source, wish, table.path) as (file, room):
            added = table.append(wish.name, start, room)
            copy_grown(file, Partition(0, 0, size_of(file), ""), image, added, table.path)
    elif wish.size and not wish.source and not formats:
        added = table.append(wish.name, start, wish.size)
    else:
        with scratch_beside(table.path) as scratch:
            ext4.make(scratch, wish.size, wish.source)
            added = table.append(wish.name, start, size_of(scratch))
            copy_sparsely(scratch, 0, added.size, image, start)
    return added.end


def finish(table: Table, image: OpenFile, size: int) -> None:
    os.ftruncate(image, size)
    write_table(table, image)


def show(table: Table, image: int) -> None:
    def amount(size: int) -> str:
        return f"{size / MEBIBYTE:.4f}".rstrip("0").rstrip(".") + "M"

    def contents(partition: Partition) -> str:
        if holds_ext(image, partition.start):
            return "ext2/3/4"
        if is_partitioned(image, partition.start):
            return "disk"
        return "other" if any(blocks_with_data(image, partition.start, partition.end)) else "zeros"

    rows = [
        [
            printable(each.name),
            contents(each),
            str(each.number),
            amount(each.start),
            amount(each.size),
        ]
        for each in table.partitions
    ]
    print(*aligned([["NAME", "HOLDS", "NUMBER", "START", "SIZE"], *rows], first_right=2), sep="\n")


def create(options: argparse.Namespace, build: Build) -> int:
    table = empty_table(options.image)
    wishes = parse_wishes(options.partitions, table)
    with new_file(options.image, force=options.force) as image:
        end = MARGIN
        for wish in wishes:
            end = append(wish, table, image, end, formats=options.ext4)
        finish(table, image, end + MARGIN)
    return list_partitions(options, build)


def list_partitions(options: argparse.Namespace, _: Build) -> int:
    with open_disk(options.image, writable=False) as image:
        show(read_table(options.image, image), image)
    return 0


def add(options: argparse.Namespace, build: Build) -> int:
    with open_disk(options.image, writable=True) as old:
        table = read_table(options.image, old)
        wishes = parse_wishes(options.partitions, table)
        # What lies behind the last partition may be the remains of another, so it stays too.
        end = max([MARGIN, *(each.end for each in table.partitions)])
        for offset, block in blocks_with_data(old, end, table.usable_end):
            end = offset + len(block)
        with staged(options.image, old) as image:
            copy_sparsely(old, 0, min(end, table.usable_end), image, 0)
            end = whole_mebibytes(end)
            for wish in wishes:
                end = append(wish, table, image, end, formats=options.ext4)
            finish(table, image, max(end + MARGIN, size_of(old)))
    return list_partitions(options, build)


def grow(options: argparse.Namespace, build: Build) -> int:
    with open_disk(options.image, writable=True) as old:
        table = read_table(options.image, old)
        grown = table.find(options.name)
        before = dataclasses.replace(grown)
        if checked_size(options.size) <= before.size:
            raise RefusedError(
                f"{options.image}: {quoted(options.name)} has {format_size(before.size)} already; "
                "give its new size, which must be larger"
            )
        shift = whole_mebibytes(options.size - before.size)
        grown.size = options.size
        for each in table.partitions:
            each.start += shift if each.start > before.start else 0
        with staged(options.image, old) as image:
            copy_sparsely(old, 0, before.start, image, 0)
            copy_grown(old, before, image, grown, options.image)
            copy_sparsely(old, before.end, table.usable_end, image, before.end + shift)
            finish(table, image, size_of(old) + shift)
    return list_partitions(options, build)


def export(options: argparse.Namespace, _: Build) -> int:
    with open_disk(options.image, writable=False) as image:
        partition = read_table(options.image, image).find(options.name)
        if options.output.exists() and options.output.samefile(options.image):
            raise RefusedError(f"-o: {quoted(options.output)} is the image; choose another name")
        with new_file(options.output, force=options.force) as output:
            os.ftruncate(output, partition.size)
            copy_sparsely(image, partition.start, partition.end, output, 0)
    print(printable(f"{options.output}: {format_size(partition.size)} from {quoted(options.name)}"))
    return 0
