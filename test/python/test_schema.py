"""The JSON Schema of the system file, and whether it agrees with `cairn check`."""

import copy
import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from cairn import keys
from cairn.build import Build
from cairn.commands import checked_system
from cairn.errors import RefusedError
from harness import BUILD, SOURCE, STAND_IN, linux, outcome, toml

SCHEMA = json.loads(keys.schema_text())
VALIDATOR = Draft7Validator(SCHEMA)

WEB = {"name": "web", "kernel": str(linux()["kernel"])}
NETWORKED = {"guest": [{**WEB, "nics": [{"network": "lan"}]}], "network": [{"name": "lan"}]}
FORWARDING = {**NETWORKED, "network": [{"name": "lan", "forward": [{"port": 80, "to": "web:80"}]}]}
STORING = {"guest": [{**WEB, "disks": [{"partition": "data"}]}]}
BUSYBOX = {"program": "/bin/busybox", "root": str(linux()["initrd"])}
DRIVING = {"guest": [WEB], "driver": [{"name": "vmx", "serves": "net", "pci": ["15ad:07b0"]}]}
OWN = {"component": [{"name": "own", "program": str(STAND_IN)}]}

# For each kind of table: its keys, a good system that has one, and the way to it.
TABLES = {
    "system": (keys.SYSTEM, {"guest": [WEB]}, ()),
    "guest": (keys.GUEST, {"guest": [WEB]}, ("guest",)),
    "disk": (keys.DISK, STORING, ("guest", "disks")),
    "nic": (keys.NIC, NETWORKED, ("guest", "nics")),
    "trusted": (keys.TRUSTED, {"guest": [{**WEB, "trusted": [BUSYBOX]}]}, ("guest", "trusted")),
    "network": (keys.NETWORK, NETWORKED, ("network",)),
    "forward": (keys.FORWARD, FORWARDING, ("network", "forward")),
    "component": (keys.COMPONENT, OWN, ("component",)),
    "driver": (keys.DRIVER, DRIVING, ("driver",)),
}
each_table = pytest.mark.parametrize(("known", "good", "way"), TABLES.values(), ids=list(TABLES))

TEXTS = ["1M", "/", WEB["kernel"], "web:80", "tcp", "net", "halt", "none"]
NUMBERS = [1, 4, 1_843_200]
# Values of one type each, among which every key that takes the type finds one that it can read.
SAMPLES = [TEXTS, [[text] for text in TEXTS], NUMBERS, [[1]], [True], [[True]], [1.5], [{}], [[{}]]]


def changed(system, way, **values):
    """None removes a key."""
    table = system = copy.deepcopy(system)
    for key in way:
        table = table[key][0]
    for key, value in values.items():
        table[key] = value
        if value is None:
            del table[key]
    return system


@pytest.fixture
def passes_check(tmp_path):
    def passes(system):
        lines = (f"{key} = {toml(value)}\n" for key, value in system.items())
        (tmp_path / "system.toml").write_text("".join(lines))
        try:
            checked_system(tmp_path, Build(BUILD))
        except RefusedError:
            return False
        return True

    return passes


def can_read(key, value):
    try:
        key.kind.read(BUILD, value)
    except ValueError:
        return False
    return True


def test_the_command_prints_a_valid_schema(start):
    status, output, _ = outcome(start("schema"))
    assert (status, json.loads(output)) == (0, SCHEMA)
    Draft7Validator.check_schema(SCHEMA)


def test_every_example_fits():
    examples = list(SOURCE.glob("examples/*/system.toml"))
    assert examples
    for example in examples:
        VALIDATOR.validate(tomllib.loads(example.read_text()))


@each_table
def test_both_refuse_unknown_and_missing_keys(known, good, way, passes_check):
    VALIDATOR.validate(good)
    assert passes_check(good)
    for change in [{"zzz": 1}, *({name: None} for name, key in known.items() if key.example)]:
        system = changed(good, way, **change)
        assert not VALIDATOR.is_valid(system), change
        assert not passes_check(system), change


@each_table
def test_both_take_the_same_types(known, good, way, passes_check):
    for name, key in known.items():
        for values in SAMPLES:
            system = changed(good, way, **{name: values[0]})
            errors = list(VALIDATOR.iter_errors(system))
            if any(error.validator in ("type", "anyOf") for error in errors):
                assert not passes_check(system), (name, values[0])
            else:
                assert any(can_read(key, value) for value in values), (name, values[0])


@pytest.mark.parametrize("table", ["guest", "disk", "network", "forward"])
def test_both_take_the_same_choices(table, passes_check):
    known, good, way = TABLES[table]
    choices = {name: key.kind.schema.get("enum") for name, key in known.items()}
    for name in filter(choices.get, choices):
        others = {"kernel": None, "disks": [{"partition": "data"}]} if name == "boot" else {}
        for word in [*choices[name], "zzz"]:
            system = changed(good, way, **{name: word}, **others)
            assert VALIDATOR.is_valid(system) == passes_check(system) == (word != "zzz"), word


def test_the_manual_names_every_key():
    manual = (SOURCE / "docs/system-file.md").read_text()
    for known, _, _ in TABLES.values():
        for name in known:
            assert re.search(rf"`{name}[` ]|\[\[{name}\]\]", manual), name
