"""Reads a guest's files from a folder, an initrd or an ext4 image, and never leaves it."""

import fnmatch
import functools
import os
import posixpath
import re
import stat
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from cairn.disk_file import SECTOR
from cairn.errors import find_program, quoted
from cairn.ext4 import is_ext
from cairn.limits import LARGEST_LOAD
from cairn.sizes import format_size
from cairn.tree import MOST_LINKS, from_initrd

GPT_MAGIC = b"EFI PART"


def has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?[]", pattern))


class Root(ABC):
    """The abstract methods get absolute paths without links on the way."""

    def __init__(self, source: Path) -> None:
        self.source = source

    @abstractmethod
    def mode(self, path: str) -> int:
        """0 if nothing is there."""

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def data(self, path: str) -> bytes:
        """A symbolic link's is its target."""

    def resolve(self, path: str) -> str | None:
        """Where the guest's kernel would end up, if anywhere."""
        done, rest, links = "/", path.split("/"), 0
        while rest:
            if (name := rest.pop(0)) in ("", "."):
                continue
            step = posixpath.dirname(done) if name == ".." else posixpath.join(done, name)
            mode = self.mode(step)
            if stat.S_ISLNK(mode) and (links := links + 1) <= MOST_LINKS:
                target = os.fsdecode(self.data(step))
                done, rest = "/" if target.startswith("/") else done, target.split("/") + rest
            elif stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and not rest):
                done = step
            else:
                return None
        return done

    def file(self, path: str) -> str | None:
        """As `resolve`, for a regular file."""
        real = self.resolve(path)
        return real if real and stat.S_ISREG(self.mode(real)) else None

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        return os.fsdecode(self.data(real)) if (real := self.file(path)) else ""

    def glob(self, pattern: str, start: str = "/") -> Iterator[str]:
        """The files that match. `**` is any number of folders, and follows no links."""
        part, _, rest = pattern.lstrip("/").partition("/")
        if not part:
            yield from [start] if self.file(start) else []
        elif not has_wildcard(part):
            yield from self.glob(rest, posixpath.join(start, part))
        elif (folder := self.resolve(start)) and stat.S_ISDIR(self.mode(folder)):
            if part == "**":
                yield from self.glob(rest or "*", start)
            for name in sorted(self.names(folder)):
                if part != "**" and fnmatch.fnmatchcase(name, part):
                    yield from self.glob(rest, posixpath.join(start, name))
                elif part == "**" and stat.S_ISDIR(self.mode(posixpath.join(folder, name))):
                    yield from self.glob(pattern, posixpath.join(start, name))


class Folder(Root):
    def mode(self, path: str) -> int:
        try:
            return (self.source / path[1:]).lstat().st_mode
        except FileNotFoundError:
            return 0

    def names(self, folder: str) -> list[str]:
        return os.listdir(self.source / folder[1:])

    def data(self, path: str) -> bytes:
        file = self.source / path[1:]
        return os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()


class Initrd(Root):
    def __init__(self, source: Path) -> None:
        super().__init__(source)
        if source.stat().st_size > LARGEST_LOAD:
            raise OverflowError
        self._tree = from_initrd(source.read_bytes())

    def mode(self, path: str) -> int:
        return self._tree[path].mode if path in self._tree else 0

    def names(self, folder: str) -> list[str]:
        return [name for at, name in map(posixpath.split, self._tree) if at == folder and name]

    def data(self, path: str) -> bytes:
        return self._tree[path].data


class Ext4(Root):
    """Debugfs is given only the numbers of inodes, so it never parses a name."""

    TOP = (2, stat.S_IFDIR)
    ENTRY = re.compile(rb"/([1-9][0-9]*)/([0-7]+)/[0-9]+/[0-9]+/([^/]+)/[0-9]*/\n")

    def __init__(self, source: Path) -> None:
        super().__init__(source)
        self._entries = functools.cache(self._read_entries)

    def _ask(self, command: str, inode: int) -> bytes:
        debugfs = find_program("debugfs", package="e2fsprogs")
        with self.source.open("rb") as image:
            words = [debugfs, "-c", "-R", f"{command} <{inode}>", "/dev/stdin"]
            result = subprocess.run(words, stdin=image, capture_output=True, check=False)
        # Its status is 0 whatever happens. It always prints its version, and may mention -c.
        for line in result.stderr.decode(errors="replace").splitlines()[1:]:
            if "catastrophic mode" not in line:
                cause = f"{quoted(self.source)} is damaged ({line})"
                raise ValueError(f"cannot be read: {cause}; make it again, or run e2fsck on it")
        return result.stdout

    def _read_entries(self, folder: str) -> dict[str, tuple[int, int]]:
        listing = self.ENTRY.findall(self._ask("ls -p", self._inode(folder)[0]))
        return {os.fsdecode(name): (int(inode), int(mode, 8)) for inode, mode, name in listing}

    def _inode(self, path: str) -> tuple[int, int]:
        """Its number and its mode."""
        folder, name = posixpath.split(path)
        return self._entries(folder).get(name, (0, 0)) if name else self.TOP

    def mode(self, path: str) -> int:
        return self._inode(path)[1]

    def names(self, folder: str) -> list[str]:
        return [name for name in self._entries(folder) if name not in (".", "..")]

    def data(self, path: str) -> bytes:
        inode, mode = self._inode(path)
        # A short target is in the inode itself, where `cat` does not look.
        status = self._ask("stat", inode) if stat.S_ISLNK(mode) else b""
        short = re.search(rb'(?s)Fast link dest: "(.*)"', status)
        return short[1] if short else self._ask("cat", inode)


def open_root(source: Path) -> Root:
    if source.is_dir():
        return Folder(source)
    with source.open("rb") as file:
        if is_ext(file.fileno()):
            return Ext4(source)
        if os.pread(file.fileno(), len(GPT_MAGIC), SECTOR) == GPT_MAGIC:
            raise ValueError(
                f"{quoted(source)} is a whole disk; name the file or folder that its partition "
                "was made from, or copy the partition out with cairn disk export"
            )
    try:
        return Initrd(source)
    except OverflowError:
        raise ValueError(
            f"{quoted(source)} is no ext4 image, and an archive may hold at most "
            f"{format_size(LARGEST_LOAD)}; unpack it, and set root to that folder"
        ) from None
    except ValueError:
        raise ValueError(
            f"{quoted(source)} is no ext4 image, and no whole cpio archive that is plain or "
            "packed by gzip or xz; unpack it, and set root to that folder"
        ) from None
