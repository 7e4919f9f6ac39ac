"""Reads the values in a system file's tables, and says what is wrong with their keys and types."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import TypeGuard, TypeVar

from cairn.build import find_build
from cairn.document import Document, KeyPath
from cairn.errors import RefusedError, closest, quoted
from cairn.limits import LARGEST_LOAD, MOST_PROBLEMS
from cairn.sizes import format_size, parse_size, whole_mebibytes

Item = TypeVar("Item")

SYNONYMS = {
    "ram": "memory",
    "append": "cmdline",
    "args": "cmdline",
    "initramfs": "initrd",
    "affinity": "host_cpus",
    "ro": "read_only",
    "label": "partition",
    "file": "image",
    "path": "image",
    "ip": "address",
    "type": "mode",
    "networks": "nics",
    "name": "network",
    "from": "port",
    "nameserver": "dns",
    "binary": "program",
    "executable": "program",
    "libs": "libraries",
    "allow": "connect",
    "ports": "listen",
    "bind": "listen",
    "device": "pci",
    "devices": "pci",
    "passthrough": "pci",
    "id": "pci",
    "controller": "bus",
    "interface": "bus",
}

# Starts a path in Cairn's own folder, which may move, and differs between machines.
OWN_FOLDER = "cairn:"


class Problems:
    """Collects what is wrong with a file, so that one run reports it all."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._found: dict[tuple[int, str], None] = {}  # Each once, in order.

    def add(self, keys: KeyPath, message: str) -> None:
        self._found[self._document.line(*keys), message] = None
        if len(self._found) == MOST_PROBLEMS:
            self.raise_any(f"{self._document.path}: the check stops at {MOST_PROBLEMS} problems")

    def raise_any(self, *ending: str) -> None:
        if self._found:
            found = sorted(self._found, key=lambda problem: problem[0])
            lines = (f"{self._document.path}:{line}: {text}" for line, text in found)
            raise RefusedError(*lines, *ending)


def read_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("is not a string; write it as one piece of text in quotes")
    return value


def read_size(value: object) -> int:
    return parse_size(str(value))


def is_number(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def read_number(value: object) -> int:
    if not is_number(value):
        raise ValueError("is not a whole number; write one without quotes, such as 1")
    return value


def read_bounded(value: object, lowest: int, highest: int) -> int:
    if not lowest <= (number := read_number(value)) <= highest:
        raise ValueError(f"{number} is not possible; write from {lowest} to {highest}")
    return number


def read_irq(value: object) -> str:
    if value != "none" and not (is_number(value) and 3 <= value <= 15):
        raise ValueError(
            'is no ISA interrupt; write from 3 to 15 without quotes, or "none" to poll'
        )
    return str(value)


def read_uart(value: object) -> str:
    """The kernel reads this, and would ignore what it does not understand."""
    form = r"com[12]|none|0x[0-9a-fA-F]{3,12}|[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]"
    example = '"com1", "com2", "none", an address as in "0x3e8", or a PCI function as in "03:00.0"'
    return read_form(value, form, example)


def read_port(value: object) -> int:
    if not 0 < (port := read_number(value)) < 1 << 16:
        raise ValueError(f"{port} is no port; write a number from 1 to 65535")
    return port


def read_numbers(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or not value or not all(map(is_number, value)):
        raise ValueError("is not a list of numbers; write one such as [0] or [0, 1]")
    return tuple(value)


def read_amount(value: object, example: str) -> str:
    """A number and its unit. Root says so if it needs a unit that is missing."""
    if not isinstance(value, str) and not is_number(value):
        raise ValueError(f'is not a whole number with a unit; write one such as "{example}"')
    return re.sub(r"(?<=[0-9])\s+(?=[^0-9\s])", "", str(value).strip())


def read_rate(value: object) -> str:
    """Root knows K, M and G, for bytes a second."""
    amount = read_amount(value, "10M")
    if re.fullmatch(r"[0-9.]+[kmgKMG](b/s|bits?(/s)?|bps)", amount):
        raise ValueError(f'{quoted(amount)} is in bits; write bytes a second, as in "10M"')
    spelt = re.fullmatch(r"([0-9]+[kmgKMG])(?:i?B)?(?:/s)?", amount)
    return spelt[1].upper() if spelt else amount


def read_tables(value: object, example: str, header: str = "") -> list[dict[str, object]]:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        fix = f"start each with [[{header}]]" if header else f"write one such as [{{ {example} }}]"
        raise ValueError(f"is not a list of tables; {fix}")
    return value


def read_list(value: object, read: Callable[[object], Item]) -> tuple[Item, ...]:
    """A single value stands for a list of one."""
    return tuple(map(read, value if isinstance(value, list) else [value]))


def read_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("is neither true nor false; write one of them, without quotes")
    return value


def read_panic_policy(value: object) -> str:
    if value not in ("halt", "reboot"):
        raise ValueError('is no policy; write "halt" or "reboot"')
    return str(value)


def missing_file_fix(path: Path) -> str:
    try:
        similar = closest(path.name, os.listdir(path.parent))
    except OSError:
        similar = None
    if similar and similar != path.name:
        return f"did you mean {quoted(similar)}?"
    return "correct the path, which is relative to the system file"


def read_path(folder: Path, value: object) -> Path:
    text = read_text(value)
    if not text or "\0" in text:
        raise ValueError(f"{quoted(text)} is not a path; name a file")
    if text.startswith(OWN_FOLDER):
        return find_build().folder / text.removeprefix(OWN_FOLDER).lstrip("/")
    # Editors and file systems differ in whether an accent is a character of its own.
    spellings = [text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    paths = [folder / os.path.expanduser(spelling) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def read_folder(folder: Path, value: object) -> Path:
    if not os.path.isdir(path := read_path(folder, value)):
        raise ValueError(f"{quoted(path)} is no folder; {missing_file_fix(path)}")
    return path.resolve()


def too_much_to_load(size: int) -> str:
    return (
        f"{format_size(whole_mebibytes(size))}, but GRUB can load at most "
        f"{format_size(LARGEST_LOAD)} in all; move the data to a disk's partition"
    )


def read_file(folder: Path, value: object, *, is_module: bool = True) -> Path:
    path = read_path(folder, value)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{quoted(path)} is not a regular file; name a file")
        path.open("rb").close()
    except FileNotFoundError:
        raise ValueError(f"{quoted(path)} does not exist; {missing_file_fix(path)}") from None
    except OSError as error:
        raise ValueError(
            f"{quoted(path)} cannot be read ({error.strerror}); check the path and its permissions"
        ) from None
    if status.st_size == 0:
        raise ValueError(f"{quoted(path)} is empty; copy or build it again")
    if is_module and status.st_size > LARGEST_LOAD:
        raise ValueError(f"{quoted(path)} has {too_much_to_load(status.st_size)}")
    return path.resolve()


def read_form(value: object, pattern: str, example: str) -> str:
    """Root gets a forward as one word, and could only advise in the module list's terms."""
    if not re.fullmatch(pattern, text := read_text(value)):
        raise ValueError(f"{quoted(text)} has the wrong form; write {example}")
    return text


def read_function(value: object) -> str:
    example = 'one device in each pair of quotes: ["03:00.0", "8086:10fb"]'
    return read_form(read_text(value).strip(), "[^,]+", example)


def read_target(value: object) -> str:
    text = read_form(value, "[^:,]+:[0-9]{1,9}", 'a guest and a port number, as in "web:80"')
    guest, port = text.split(":")
    return f"{guest}:{read_port(int(port))}"


def read_guest_path(value: object) -> str:
    if not (text := read_text(value)).startswith("/") or "\0" in text:
        raise ValueError(f'{quoted(text)} is no path in the guest; write all of it, from "/" on')
    return text


def read_root(folder: Path, value: object) -> Path:
    path = read_path(folder, value)
    return path.resolve() if os.path.isdir(path) else read_file(folder, value, is_module=False)


def read_rule(value: object, example: str) -> str:
    """Root gets a list of rules as one word, with commas between them."""
    if not isinstance(value, str) and not is_number(value):
        raise ValueError(f"is not a list of rules; write one such as [{example}]")
    if not (rule := str(value).strip()) or "," in rule:
        raise ValueError(f"{quoted(value)} is not one rule; write a list such as [{example}]")
    return rule


def intended_key(key: str, known: list[str]) -> str | None:
    synonym = SYNONYMS.get(key.lower())
    return synonym if synonym in known and key not in known else closest(key, known)


def bad_key(key: str, known: list[str], unsupported: tuple[str, ...] = ()) -> str:
    if key in unsupported:
        return f"{quoted(key)} is not supported yet; remove it"
    if meant := intended_key(key, known):
        return f"unknown key {quoted(key)}; did you mean {quoted(meant)}?"
    return f"unknown key {quoted(key)}; remove it, or use one of: {', '.join(known)}"
