"""Files for a guest, held in memory with owners and modes that need no root, and their archives."""

import io
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cairn.errors import RefusedError, quoted
from cairn.limits import LARGEST_LOAD

MOST_LINKS = 40

# The "newc" format of Linux's Documentation/driver-api/early-userspace/buffer-format.rst.
CPIO_HEADER = re.compile(rb"\0*07070[12]([0-9A-Fa-f]{104})")
CPIO_END = "TRAILER!!!"


@dataclass(frozen=True)
class Node:
    mode: int
    data: bytes = b""  # A symbolic link's is its target.
    owner: int = 0
    group: int = 0


FOLDER = Node(stat.S_IFDIR | 0o755)

# By normalized absolute path.
Tree = dict[str, Node]


def text_file(text: str) -> Node:
    return Node(stat.S_IFREG | 0o644, text.encode())


def absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def link_target(path: str, link: Node) -> str:
    return absolute(posixpath.join(posixpath.dirname(path), os.fsdecode(link.data)))


def from_tarball(tarball: bytes) -> Tree:
    tree: Tree = {}
    with tarfile.open(fileobj=io.BytesIO(tarball), mode="r|*", bufsize=1 << 16) as archive:
        for member in archive:
            if member.islnk():
                tree[absolute(member.name)] = tree[absolute(member.linkname)]
                continue
            if member.issym():
                kind, data = stat.S_IFLNK, os.fsencode(member.linkname)
            elif member.isdir():
                kind, data = stat.S_IFDIR, b""
            elif file := archive.extractfile(member):
                kind, data = stat.S_IFREG, file.read()
            else:
                continue
            tree[absolute(member.name)] = Node(kind | member.mode, data, member.uid, member.gid)
    return tree


def from_host(source: Path, path: str) -> Tree:
    """A copy that belongs to root. Whatever the user's umask was, only root may write to it."""

    def nodes(source: Path, path: str, mode: int) -> Iterator[tuple[str, Node]]:
        if stat.S_ISLNK(mode):
            yield path, Node(mode, os.fsencode(os.readlink(source)))
            return
        mode &= ~0 if mode & stat.S_ISVTX else ~0o022
        if stat.S_ISREG(mode):
            yield path, Node(mode, source.read_bytes())
        elif stat.S_ISDIR(mode):
            yield path, Node(mode)
            for child in source.iterdir():
                yield from nodes(child, posixpath.join(path, child.name), child.lstat().st_mode)
        else:
            raise RefusedError(f"{quoted(source)} is no file, folder or link; leave it out")

    return dict(nodes(source, absolute(path), source.stat().st_mode))


def real_path(tree: Tree, path: str) -> str:
    """Follows the links in `path` within the tree, and makes the folders that it lacks."""
    for _ in range(MOST_LINKS):
        done, rest = "/", path.split("/")[1:]
        while rest:
            done = posixpath.join(done, rest.pop(0))
            node = tree.setdefault(done, FOLDER)
            if stat.S_ISLNK(node.mode):
                path = posixpath.join(link_target(done, node), *rest)
                break
            if not stat.S_ISDIR(node.mode):
                raise RefusedError(f"{quoted(done)} is a file in the image; add to another path")
        else:
            return done
    raise RefusedError(f"the links at {quoted(path)} form a loop in the image; remove one")


def overlay(tree: Tree, additions: Tree) -> None:
    """Files replace files. Folders that exist, and links to them, stay as they are."""
    for path, node in sorted(additions.items()):
        folder, name = posixpath.split(path)
        path = posixpath.join(real_path(tree, folder), name)
        old = tree.get(path)
        if not old or not stat.S_ISDIR(node.mode):
            if old and stat.S_ISDIR(old.mode):
                raise RefusedError(f"{quoted(path)} is a folder in the image; name a path in it")
            tree[path] = node


def read_cpio(data: bytes, tree: Tree) -> bytes:
    """Unpacks the archives at the start as Linux does, and gives what follows them."""
    at = 0
    linked: dict[tuple[int, ...], list[str]] = {}
    while header := CPIO_HEADER.match(data, at):
        fields = struct.unpack(">13I", bytes.fromhex(header[1].decode()))
        inode, mode, owner, group, links, _, size, major, minor, _, _, name_size, _ = fields
        name = os.fsdecode(data[header.end() : header.end() + name_size].partition(b"\0")[0])
        start = header.end() + name_size + -(2 + name_size) % 4
        if (at := start + size) > len(data):
            raise ValueError("cut short")
        if name == CPIO_END:
            linked.clear()
            continue
        node = Node(mode, data[start:at].rstrip(b"\0" if stat.S_ISLNK(mode) else b""), owner, group)
        names = [absolute(name)]
        if links > 1 and stat.S_ISREG(mode):  # Any one of its names may come with the data.
            names = linked[inode, major, minor] = [*linked.get((inode, major, minor), ()), *names]
            node = node if size else tree.get(names[0], node)
        overlay(tree, dict.fromkeys(names, node))
    return data[at:].lstrip(b"\0")


def from_initrd(data: bytes) -> Tree:
    """Archives one after another, each plain or compressed.

    Raises ValueError for other data, and OverflowError if they unpack to more than LARGEST_LOAD.
    """
    tree: Tree = {}
    room = LARGEST_LOAD
    try:
        while data := read_cpio(data, tree):
            is_gzip = data.startswith(b"\x1f\x8b")
            stream = zlib.decompressobj(wbits=31) if is_gzip else lzma.LZMADecompressor()
            unpacked = stream.decompress(data, room + 1)
            if (room := room - len(unpacked)) < 0:
                raise OverflowError
            if read_cpio(unpacked, tree) or not stream.eof:
                raise ValueError("cut short")
            data = stream.unused_data
    except (zlib.error, lzma.LZMAError, RefusedError) as error:
        raise ValueError(error) from None
    return tree


def write_cpio(tree: Tree, output: IO[bytes]) -> None:
    entries = [(path.lstrip("/") or ".", node) for path, node in sorted(tree.items())]
    for inode, (path, node) in enumerate([*entries, (CPIO_END, Node(0))], start=1):
        name = os.fsencode(path) + b"\0"
        links, time, devices, checksum = 1, 0, (0, 0, 0, 0), 0
        fields = (inode, node.mode, node.owner, node.group, links, time, len(node.data), *devices)
        header = b"070701" + b"".join(b"%08X" % each for each in (*fields, len(name), checksum))
        for part in (header + name, node.data):
            output.write(part)
            output.write(bytes(-len(part) % 4))


def write_tar(tree: Tree, path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for name, node in sorted(tree.items()):
            member = tarfile.TarInfo(f".{name}")
            member.mode, member.uid, member.gid = stat.S_IMODE(node.mode), node.owner, node.group
            if stat.S_ISLNK(node.mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(node.data)
            elif stat.S_ISDIR(node.mode):
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(node.data)
            archive.addfile(member, io.BytesIO(node.data))
