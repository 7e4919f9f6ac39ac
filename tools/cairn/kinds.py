"""The kinds of values in a system file: how each is read, and its JSON Schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cairn import values

Schema = dict[str, object]

STRING: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
STRING_OR_INTEGER: Schema = {"type": ["string", "integer"]}


@dataclass(frozen=True)
class Kind:
    # Takes the system file's folder and a value. Raises ValueError with cause and fix.
    read: Callable[[Path, object], object]
    schema: Schema


@dataclass(frozen=True)
class Key:
    kind: Kind
    description: str
    # A key that has an example is required, except in a table that has the key `unless`.
    example: object = None
    unless: str | None = None


Keys = Mapping[str, Key]


def plain(read: Callable[[object], object], schema: Schema = STRING) -> Kind:
    """Of a value that names nothing on the host."""
    return Kind(lambda _, value: read(value), schema)


def choice(*words: str, read: Callable[[object], str] = values.read_text) -> Kind:
    """Unless `read` does, root's checker refuses other words."""
    return plain(read, {**STRING, "enum": list(words)})


def bounded(lowest: int, highest: int) -> Kind:
    return plain(
        lambda value: values.read_bounded(value, lowest, highest),
        {**INTEGER, "minimum": lowest, "maximum": highest},
    )


def duration(example: str) -> Kind:
    """A bare number is read too, so that root can say which unit it lacks."""
    return plain(lambda value: values.read_amount(value, example))


def rules(example: str) -> Kind:
    return one_or_more(plain(lambda value: values.read_rule(value, example), STRING_OR_INTEGER))


def one_or_more(kind: Kind) -> Kind:
    return Kind(
        lambda folder, value: values.read_list(value, lambda each: kind.read(folder, each)),
        {"anyOf": [{"type": "array", "items": kind.schema}, kind.schema]},
    )


def tables(keys: Keys, example: str = "", header: str = "") -> Kind:
    return plain(
        lambda value: values.read_tables(value, example, header),
        {"type": "array", "items": table_schema(keys)},
    )


def table_schema(keys: Keys) -> Schema:
    properties = {
        name: {"description": key.description, **key.kind.schema} for name, key in keys.items()
    }
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, key in keys.items() if key.example and not key.unless]:
        schema["required"] = required
    if pairs := [(name, key.unless) for name, key in keys.items() if key.unless]:
        schema["allOf"] = [{"anyOf": [{"required": [name]} for name in pair]} for pair in pairs]
    return schema


TEXT = plain(values.read_text)
FLAG = plain(values.read_flag, {"type": "boolean"})
NUMBER = plain(values.read_number, INTEGER)
NUMBERS = plain(values.read_numbers, {"type": "array", "items": INTEGER, "minItems": 1})
PORT = plain(values.read_port, {**INTEGER, "minimum": 1, "maximum": 65535})
UART = plain(values.read_uart)
BAUD = bounded(1200, 4_000_000)
CLOCK = bounded(1_843_200, 1_000_000_000)
IRQ = plain(values.read_irq, STRING_OR_INTEGER)
SIZE = plain(values.read_size)
SHARE = plain(lambda value: values.read_amount(value, "25%"), STRING_OR_INTEGER)
RATE = plain(values.read_rate, STRING_OR_INTEGER)
TARGET = plain(values.read_target)
FUNCTIONS = one_or_more(plain(values.read_function))
GUEST_PATH = plain(values.read_guest_path)
FILE = Kind(values.read_file, STRING)
FOLDER = Kind(values.read_folder, STRING)
ROOTS = one_or_more(Kind(values.read_root, STRING))
