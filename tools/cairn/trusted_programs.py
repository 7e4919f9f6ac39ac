"""Measures what each [[guest.trusted]] names, for the lists of include/cairn/trusted.hpp."""

import contextlib
import functools
import hashlib
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cairn.elf import EXECUTABLE, LOADED, STACK, WRITABLE
from cairn.errors import quoted
from cairn.loader import Code, Process
from cairn.roots import Root, has_wildcard, open_root

LONGEST_PATH = 211
LISTED_FILE = struct.Struct(f"<32sQI{LONGEST_PATH}sx")


@dataclass(frozen=True)
class Trusted:
    """Each field has the name of its key."""

    program: str
    root: tuple[Path, ...] = ()
    libraries: tuple[str, ...] = ()
    connect: tuple[str, ...] = ()
    listen: tuple[str, ...] = ()
    shielded: bool = False


@dataclass(frozen=True)
class ListedFile:
    sha256: bytes
    size: int
    is_program: bool
    path: str

    @classmethod
    def of(cls, code: Code, *, is_program: bool) -> Self:
        return cls(hashlib.sha256(code.data).digest(), len(code.data), is_program, code.path)

    def packed(self) -> bytes:
        path = os.fsencode(self.path)[-LONGEST_PATH:]
        return LISTED_FILE.pack(self.sha256, self.size, self.is_program, path)


@dataclass(frozen=True)
class Program:
    number: int  # Of the first table that names it.
    path: str
    connect: tuple[str, ...]
    listen: tuple[str, ...]
    files: tuple[ListedFile, ...]

    def executables(self) -> set[bytes]:
        return {file.sha256 for file in self.files if file.is_program}

    def is_same_as(self, other: Self) -> bool:
        return self.path == other.path or bool(self.executables() & other.executables())

    def rules(self) -> tuple[set[str], set[str]]:
        return set(self.connect), set(self.listen)

    def may_listen_on(self, port: int) -> bool:
        """Once root has checked the rules."""
        ranges = (rule.replace("*", "0-65535").split("-") for rule in self.listen)
        return any(int(ends[0]) <= port <= int(ends[-1]) for ends in ranges)


class ProgramError(Exception):
    """The message has cause and fix, and `keys` lead from the table to what it is about."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys = keys


@contextlib.contextmanager
def blaming(key: str, *indices: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ProgramError(f"{key} {error}", key, *indices) from None
    except OSError as error:
        cause = f"{quoted(error.filename)} cannot be read ({error.strerror})"
        fix = "check the path and its permissions"
        raise ProgramError(f"{key}: {cause}; {fix}", key, *indices) from None


def check_code_is_constant(process: Process) -> None:
    """Each of these would end the program's trust as soon as it is loaded."""
    for code in process.mapped.values():
        segments = code.elf.segments
        # Where a file says nothing, glibc takes it to need an executable stack; Linux does not.
        unsaid = EXECUTABLE if process.program.elf.loader else 0
        stack = next((each.flags for each in segments if each.kind == STACK), unsaid)
        if code.elf.has_text_relocations:
            cause = "has text relocations; compile it with -fPIC"
        elif stack & EXECUTABLE:
            cause = "asks for an executable stack; link it with -z noexecstack"
        elif any(
            s.kind == LOADED and s.flags & WRITABLE and s.flags & EXECUTABLE for s in segments
        ):
            cause = "has writable code; link it without -N, and do not pack it"
        else:
            continue
        raise ValueError(f"{quoted(code.path)} {cause}")


def measure(entry: Trusted, roots: list[Root]) -> Iterator[ListedFile]:
    with blaming("program"):
        processes = [Process(root, entry.program) for root in roots]
        for process in processes:
            check_code_is_constant(process)
    for index, pattern in enumerate(entry.libraries):
        with blaming("libraries", index):
            loaded = [
                process.load(path, required=not has_wildcard(pattern))
                for root, process in zip(roots, processes, strict=True)
                for path in root.glob(pattern)
            ]
            if not any(loaded):
                places = " or ".join(quoted(root.source) for root in roots)
                fix = 'correct it, and for those of a folder write "/FOLDER/*.so"'
                raise ValueError(f"{quoted(pattern)} matches no library in {places}; {fix}")
            for process in processes:
                check_code_is_constant(process)
    for process in processes:
        for path, code in process.mapped.items():
            yield ListedFile.of(code, is_program=path == process.program.path)


class Programs:
    """One guest's. Tables that name the same program with the same rules become one."""

    def __init__(self, initrd: Path | None) -> None:
        self.merged: list[Program] = []
        self._default_root = (initrd,) if initrd else ()
        self._open_root = functools.cache(open_root)

    def add(self, entry: Trusted, number: int) -> None:
        if entry.shielded:
            raise ProgramError("shielded programs are not supported yet; remove it", "shielded")
        if not (sources := entry.root or self._default_root):
            fix = 'add root = "FOLDER" for the files of the guest'
            raise ProgramError(f"there is no initrd in which to find the program; {fix}")
        with blaming("root"):
            roots = list(map(self._open_root, sources))
        files = tuple(measure(entry, roots))
        self._merge(Program(number, entry.program, entry.connect, entry.listen, files))

    def _merge(self, new: Program) -> None:
        """A process is known only by its executable, so that cannot have two sets of rules."""
        same = [old for old in self.merged if old.is_same_as(new)]
        for old in same:
            if old.rules() != new.rules():
                raise ProgramError(
                    f"program {quoted(new.path)} is the same as {quoted(old.path)} of "
                    f"trusted{old.number}, which has other rules; give both the same connect "
                    "and listen, or make them one table",
                    "program",
                )
        files = {(f.sha256, f.is_program): f for each in (*same, new) for f in each.files}
        self.merged = [each for each in self.merged if each not in same]
        self.merged.append(replace([*same, new][0], files=tuple(files.values())))
        self.merged.sort(key=lambda program: program.number)
