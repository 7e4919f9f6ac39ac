"""Reads a TOML file however it was saved, and knows the line of each key."""

import codecs
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cairn.errors import RefusedError, quoted
from cairn.limits import LARGEST_SYSTEM_FILE
from cairn.sizes import format_size

# The way to a value: ("guest", 0, "memory") is the memory of the first [[guest]].
KeyPath = tuple[str | int, ...]

# Whatever can hide a line's end or carry a statement past it.
TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'''
    r"""|'''.*?'{3,5}|'[^']*'"""
    r"|#[^\n]*|[][{}\n]|[\w.:+-]+",
    re.DOTALL,
)


@dataclass(frozen=True)
class Document:
    path: Path
    values: dict[str, object]
    lines: dict[KeyPath, int]

    def line(self, *keys: str | int) -> int:
        """The line of the key, or else that of the nearest table around it."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return self.lines.get(keys, 1)


def decode(path: Path, data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding, data = "utf-8", data.removeprefix(codecs.BOM_UTF8)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(
            f"{path}:{line}: this is not {encoding.upper()} text; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise RefusedError(f"{path}:1: this is not UTF-8 text; save the file as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text)


def syntax_fix(cause: str, line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'replace the typographic quotes with plain ones (")'
    if re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        return "replace the invisible character in this line with a plain space"
    if re.search("overwrite|twice|redefine", cause, re.IGNORECASE):
        return "give each key once, and start each table with [[guest]], [[network]] or [[driver]]"
    if "\\" in line:
        return "write each backslash twice, or put the text in single quotes"
    if bare := re.fullmatch(r"""\s*([\w-]+)\s*[=:]\s*([^\s"'#[{][^"#]*?)\s*(#.*)?""", line[:500]):
        return f"write {bare[1]} = {quoted(bare[2])}"
    return 'write each line as [[guest]], key = "value" or # comment'


def syntax_error(path: Path, text: str, error: tomllib.TOMLDecodeError) -> RefusedError:
    cause, _, position = str(error).rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    found = re.match(r"line (\d+)", position)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    fix = syntax_fix(cause, lines[number - 1])
    return RefusedError(f"{path}:{number}: not valid TOML ({cause}); {fix}")


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Each header, assignment and empty line of a valid document, with its line number."""
    depth, start, line = 0, 0, 1
    for token in TOKEN.finditer(text + "\n"):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and depth == 0:
            statement = text[start : token.end()]
            yield line, statement
            line += statement.count("\n")
            start = token.end()


def elements(statement: str) -> Iterator[int]:
    """For each value in the array that a statement assigns, how many lines precede it."""
    depth = lines = 0
    for token in TOKEN.finditer(statement):
        if depth == 1 and token[0][0] not in "]}#\n":
            yield lines
        lines += token[0].count("\n")
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))


def locate_keys(text: str) -> dict[KeyPath, int]:
    """Finds each table, each key that starts a line, and the values in arrays."""
    lines: dict[KeyPath, int] = {}
    counts: Counter[KeyPath] = Counter()
    table: KeyPath = ()
    for line, statement in statements(text):
        values = tomllib.loads(statement)
        if not statement.lstrip().startswith("["):
            for key in values:
                lines.setdefault((*table, key), line)
                for index, offset in enumerate(elements(statement)):
                    lines.setdefault((*table, key, index), line + offset)
            continue
        table = ()
        while isinstance(values, dict) and values:
            ((key, values),) = values.items()
            table += (key,)
            lines.setdefault(table, line)
            counts[table] += isinstance(values, list)
            if counts[table]:
                table += (counts[table] - 1,)
                lines.setdefault(table, line)
    return lines


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_SYSTEM_FILE + 1)
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror}; give the path of a system file") from None
    if len(data) > LARGEST_SYSTEM_FILE:
        raise RefusedError(
            f"{path}: over {format_size(LARGEST_SYSTEM_FILE)}, too large for a system file; "
            "check that it is one, and shorten it"
        )
    text = decode(path, data)
    try:
        return Document(path, tomllib.loads(text), locate_keys(text))
    except tomllib.TOMLDecodeError as error:
        raise syntax_error(path, text, error) from None
    except (RecursionError, ValueError):
        raise RefusedError(
            f"{path}: a value is nested too deeply or has too many digits; simplify it"
        ) from None
