"""Reads a system file. Rules about values belong to root's checker."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cairn import keys, limits
from cairn.build import DISK_DRIVERS, NIC_DRIVERS
from cairn.document import Document, KeyPath, read_document
from cairn.errors import quoted
from cairn.kinds import Keys
from cairn.system import Component, Disk, Driver, Forward, Guest, Network, Nic, System
from cairn.trusted_programs import Program, ProgramError, Programs, Trusted
from cairn.values import Problems, bad_key, intended_key

FILE_IN_FOLDER = "system.toml"
UNSUPPORTED_SYSTEM_KEYS = ("app",)
ONLY_FOR_DRIVER_VMS = ("modules", "firmware", "kernel", "cmdline", "memory", "start_timeout")
IMPLICIT_NETWORK = "outside"
ONLY_FOR_NETWORKS = ("uplink", "subnet", "vlan", "mtu", "dhcp", "gateway", "dns", "forward")
MOST_TABLES = {
    "guest": limits.MOST_GUESTS,
    "component": limits.MOST_GUESTS,
    "network": limits.MOST_NETWORKS,
    "driver": limits.MOST_DRIVERS,
}


@dataclass(frozen=True)
class Table:
    """One table of the file, with what a message about it needs."""

    values: dict[str, object]
    place: KeyPath
    label: str
    folder: Path
    problems: Problems

    def read(self, known: Keys) -> dict[str, Any]:
        """Leaves out each key that has a problem."""
        fields = {}
        for key, value in self.values.items():
            if key in keys.SETTINGS:
                kind = self.place[0]
                self.refuse(key, f"{quoted(key)} is inside a {kind}; put it above every [[{kind}]]")
            elif key in ONLY_FOR_NETWORKS and self.place[0] == "guest":
                self.refuse(key, f"{self.label}: {quoted(key)} is a network's key; move it there")
            elif key not in known and "trusted" in self.place and key in keys.GUEST:
                fix = "put it above the guest's first [[guest.trusted]]"
                self.refuse(key, f"{self.label}: {quoted(key)} is a guest's key; {fix}")
            elif key not in known:
                self.refuse(key, f"{self.label}: {bad_key(key, list(known))}")
            else:
                try:
                    fields[key] = known[key].kind.read(self.folder, value)
                except ValueError as error:
                    self.refuse(key, f"{self.label}: {key} {error}")
        mentioned = {intended_key(key, list(known)) for key in self.values}
        for key, wanted in known.items():
            if wanted.example and key not in mentioned and wanted.unless not in self.values:
                fix = f"add {key} = {json.dumps(wanted.example)}"
                self.refuse(key, f"{self.label} has no {key}; {fix}")
        return fields

    def refuse(self, key: str, message: str) -> None:
        self.problems.add((*self.place, key), message)

    def parts(self, fields: dict[str, Any], key: str, stem: str) -> Iterator["Table"]:
        """The tables in the list that `read` has found under `key`."""
        for number, values in enumerate(fields.get(key, ())):
            label = f"{self.label}: {stem}{number}"
            yield Table(values, (*self.place, key, number), label, self.folder, self.problems)


# What these give is used only if they have added no problem.


def read_disk(table: Table) -> Disk:
    if not table.values:  # It would leave no trace in the module list, for root's checker to find.
        fix = 'add partition = "NAME" or image = "FILE"'
        table.refuse("partition", f"{table.label} is empty; {fix}")
    return Disk(**table.read(keys.DISK))


def read_programs(tables: Iterator[Table], initrd: Path | None) -> tuple[Program, ...]:
    programs = Programs(initrd)
    for number, table in enumerate(tables):
        fields = table.read(keys.TRUSTED)
        if "program" in fields and fields.keys() == table.values.keys():
            try:
                programs.add(Trusted(**fields), number)
            except ProgramError as error:
                table.problems.add((*table.place, *error.keys), f"{table.label}: {error}")
    return tuple(programs.merged)


def read_guest(table: Table) -> Guest:
    fields = table.read(keys.GUEST)
    if "boot" not in table.values:
        fields.setdefault("cmdline", "console=ttyS0")
    disks = tuple(read_disk(each) for each in table.parts(fields, "disks", "disk"))
    nics = tuple(
        Nic(**{"network": "", **each.read(keys.NIC)}) for each in table.parts(fields, "nics", "nic")
    )
    if "network" in fields and not table.values.get("trusted"):
        fix = f"for a NIC, write nics = [{{ network = {quoted(fields['network'])} }}]"
        table.refuse("network", f"{table.label}: network is for trusted programs; {fix}")
    if (count := len(fields.get("trusted", ()))) > (most := limits.MOST_PROGRAMS):
        cause = f"{table.label} has {count} trusted programs; trust at most {most}"
        table.problems.add((*table.place, "trusted", most), cause)
        del fields["trusted"]
    entries = table.parts(fields, "trusted", "trusted")
    is_initrd_refused = "initrd" in table.values.keys() - fields.keys()
    trusted = () if is_initrd_refused else read_programs(entries, fields.get("initrd"))
    parts = {"disks": disks, "nics": nics, "trusted": trusted}
    return Guest(**{"name": "", **fields, **parts})


def read_component(table: Table) -> Component:
    return Component(**{"name": "", "program": Path(), **table.read(keys.COMPONENT)})


def read_driver(table: Table) -> Driver:
    fields = table.read(keys.DRIVER)
    if fields.get("pci") == ():
        table.refuse("pci", f'{table.label}: pci is empty; name its devices, as in ["15ad:07b0"]')
    if "program" in fields:
        for key in filter(fields.__contains__, ONLY_FOR_DRIVER_VMS):
            table.refuse(key, f"{table.label}: {key} is for a driver VM; remove it, or program")
        if fields.get("name") in (*DISK_DRIVERS, *NIC_DRIVERS):
            table.refuse("name", f"{table.label}: Cairn has a driver of this name; choose another")
    return Driver(**{"name": "", "serves": "", "pci": (), **fields})


def read_network(table: Table) -> Network:
    fields = table.read(keys.NETWORK)
    forward = tuple(
        Forward(**{"port": 0, "to": "", **each.read(keys.FORWARD)})
        for each in table.parts(fields, "forward", "forward")
    )
    return Network(**{"name": "", **fields, "forward": forward})


def read_settings(document: Document, problems: Problems) -> dict[str, Any]:
    """The fields of a System that the top level gives."""
    fields = {}
    for key, value in document.values.items():
        if key in keys.LISTS:
            continue
        if key in keys.SETTINGS:
            try:
                fields[key] = keys.SETTINGS[key].kind.read(document.path.parent, value)
            except ValueError as error:
                problems.add((key,), f"{key} {error}")
        elif key == "trusted":
            problems.add((key,), "trusted programs belong to a guest; write [[guest.trusted]]")
        elif kind := next((kind for kind, known in keys.LISTS.items() if key in known), None):
            problems.add((key,), f"{quoted(key)} is outside a {kind}; put [[{kind}]] above it")
        else:
            problems.add((key,), bad_key(key, list(keys.SYSTEM), UNSUPPORTED_SYSTEM_KEYS))
    return fields


def tables_of(kind: str, document: Document, problems: Problems) -> Iterator[Table]:
    tables = document.values.get(kind, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        problems.add((kind,), f"{kind}s form a list of tables; start each with [[{kind}]]")
        return
    if len(tables) > (most := MOST_TABLES[kind]):
        problems.add((kind, most), f"there are {len(tables)} {kind}s; use at most {most}")
        problems.raise_any()
    for index, values in enumerate(tables):
        label = f"{kind} {quoted(values['name']) if 'name' in values else index + 1}"
        yield Table(values, (kind, index), label, document.path.parent, problems)


def implicit_networks(guests: list[Guest], networks: list[Network]) -> Iterator[Network]:
    """Trusted programs need a NAT network for its address, even if no NIC is on it."""
    if any(each.is_nat for each in networks):
        return
    name, taken = IMPLICIT_NETWORK, {each.name for each in networks}
    while name in taken:
        name += "_"
    # It is on the first NIC, which only one process can have.
    services = (each.service for each in networks if each.needs_uplink and each.uplink is None)
    if any(guest.trusted and guest.network is None for guest in guests):
        yield Network(name, service=next(services, None))


def read_system(path: Path) -> System:
    if os.path.isdir(path):
        path /= FILE_IN_FOLDER
    document = read_document(path)
    problems = Problems(document)
    settings = read_settings(document, problems)
    networks = [read_network(table) for table in tables_of("network", document, problems)]
    guests = [read_guest(table) for table in tables_of("guest", document, problems)]
    drivers = [read_driver(each) for each in tables_of("driver", document, problems)]
    components = [read_component(each) for each in tables_of("component", document, problems)]
    problems.raise_any()
    if not guests and not components:
        problems.add((), "there is no guest; add a [[guest]] with a name and a kernel")
        problems.raise_any()
    networks += list(implicit_networks(guests, networks))
    return System(document, guests, networks, drivers, components, **settings)
