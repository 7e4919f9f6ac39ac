"""Reads a system file. Rules about values belong to root's checker."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cairn.document import Document, KeyPath, read_document
from cairn.errors import quoted
from cairn.system import Disk, Driver, Forward, Guest, Network, Nic, System
from cairn.trusted_programs import Program, ProgramError, Programs, Trusted, trusted_readers
from cairn.values import (
    Problems,
    Readers,
    bad_key,
    intended_key,
    read_amount,
    read_file,
    read_flag,
    read_folder,
    read_list,
    read_number,
    read_numbers,
    read_port,
    read_rate,
    read_size,
    read_tables,
    read_text,
)

FILE_IN_FOLDER = "system.toml"
UNSUPPORTED_SYSTEM_KEYS = ("app",)
IMPLICIT_NETWORK = "outside"


def disk_readers(folder: Path) -> Readers:
    return {
        "partition": read_text,
        "image": lambda value: read_file(folder, value),
        "bus": read_text,
        "dma": read_text,
        "read_only": read_flag,
        "iops": read_number,
        "bandwidth": read_rate,
    }


def guest_readers(folder: Path) -> Readers:
    return {
        "name": read_text,
        "kernel": lambda value: read_file(folder, value),
        "initrd": lambda value: read_file(folder, value),
        "cmdline": read_text,
        "boot": read_text,
        "memory": read_size,
        "cpus": read_number,
        "host_cpus": read_numbers,
        "priority": read_number,
        "budget": lambda value: read_amount(value, "25%"),
        "period": lambda value: read_amount(value, "100ms"),
        "restart": read_text,
        "stop_timeout": lambda value: read_amount(value, "30s"),
        "manage": read_flag,
        "disks": lambda value: read_tables(value, 'partition = "data"'),
        "nics": lambda value: read_tables(value, 'network = "lan"'),
        "pci": lambda value: read_list(value, read_function),
        "network": read_text,
        "sockets": read_number,
        "trusted": lambda value: read_tables(value, 'program = "/usr/bin/curl"', "guest.trusted"),
    }


def driver_readers(folder: Path) -> Readers:
    return {
        "name": read_text,
        "serves": lambda value: read_form(value, "net|block", '"net", or "block" for disks'),
        "pci": lambda value: read_list(value, read_function),
        "modules": lambda value: read_list(value, read_text),
        "firmware": lambda value: read_folder(folder, value),
        "kernel": lambda value: read_file(folder, value),
        "cmdline": read_text,
        "memory": read_size,
        "start_timeout": lambda value: read_amount(value, "300s"),
    }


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


NIC_READERS: Readers = {
    "network": read_text,
    "mac": read_text,
    "address": read_text,
    "router": read_flag,
    "packets": read_number,
    "bandwidth": read_rate,
}
FORWARD_READERS: Readers = {
    "port": read_port,
    "to": read_target,
    "protocol": lambda value: read_form(value, "tcp|udp", '"tcp" or "udp"'),
}
NETWORK_READERS: Readers = {
    "name": read_text,
    "mode": read_text,
    "service": read_text,
    "uplink": read_text,
    "subnet": read_text,
    "vlan": read_number,
    "mtu": read_number,
    "dhcp": read_flag,
    "address": read_text,
    "gateway": read_text,
    "dns": read_text,
    "forward": lambda value: read_tables(value, 'port = 8080, to = "web:80"'),
}
ONLY_FOR_NETWORKS = ("uplink", "subnet", "vlan", "mtu", "dhcp", "gateway", "dns", "forward")
SYSTEM_READERS = {"audit": read_flag, "allow_no_iommu": read_flag}


@dataclass(frozen=True)
class Table:
    """One table of the file, with what a message about it needs."""

    values: dict[str, object]
    place: KeyPath
    label: str
    problems: Problems

    def read(self, readers: Readers, **required: object) -> dict[str, Any]:
        """Leaves out each key that has a problem. `required` has an example for each such key."""
        fields = {}
        for key, value in self.values.items():
            if key in SYSTEM_READERS:
                kind = self.place[0]
                self.refuse(key, f"{quoted(key)} is inside a {kind}; put it above every [[{kind}]]")
            elif key in ONLY_FOR_NETWORKS and self.place[0] == "guest":
                self.refuse(key, f"{self.label}: {quoted(key)} is a network's key; move it there")
            elif key not in readers and "trusted" in self.place and key in guest_readers(Path()):
                fix = "put it above the guest's first [[guest.trusted]]"
                self.refuse(key, f"{self.label}: {quoted(key)} is a guest's key; {fix}")
            elif key not in readers:
                self.refuse(key, f"{self.label}: {bad_key(key, list(readers))}")
            else:
                try:
                    fields[key] = readers[key](value)
                except ValueError as error:
                    self.refuse(key, f"{self.label}: {key} {error}")
        mentioned = {intended_key(key, list(readers)) for key in self.values}
        for key, example in required.items():
            if key not in mentioned:
                self.refuse(key, f"{self.label} has no {key}; add {key} = {json.dumps(example)}")
        return fields

    def refuse(self, key: str, message: str) -> None:
        self.problems.add((*self.place, key), message)

    def parts(self, fields: dict[str, Any], key: str, stem: str) -> Iterator["Table"]:
        """The tables in the list that `read` has found under `key`."""
        for number, values in enumerate(fields.get(key, ())):
            label = f"{self.label}: {stem}{number}"
            yield Table(values, (*self.place, key, number), label, self.problems)


# What these give is used only if they have added no problem.


def read_disk(table: Table, folder: Path) -> Disk:
    if not table.values:  # It would leave no trace in the module list, for root's checker to find.
        fix = 'add partition = "NAME" or image = "FILE"'
        table.refuse("partition", f"{table.label} is empty; {fix}")
    return Disk(**table.read(disk_readers(folder)))


def read_programs(
    tables: Iterator[Table], folder: Path, initrd: Path | None
) -> tuple[Program, ...]:
    programs = Programs(initrd)
    for number, table in enumerate(tables):
        fields = table.read(trusted_readers(folder), program="/usr/bin/curl")
        if "program" in fields and fields.keys() == table.values.keys():
            try:
                programs.add(Trusted(**fields), number)
            except ProgramError as error:
                table.problems.add((*table.place, *error.keys), f"{table.label}: {error}")
    return tuple(programs.merged)


def read_guest(table: Table, folder: Path) -> Guest:
    readers = guest_readers(folder)
    if "boot" in table.values:
        fields = table.read(readers, name="web")
    else:
        fields = {"cmdline": "console=ttyS0", **table.read(readers, name="web", kernel="vmlinuz")}
    disks = tuple(read_disk(each, folder) for each in table.parts(fields, "disks", "disk"))
    nics = tuple(
        Nic(**{"network": "", **each.read(NIC_READERS, network="lan")})
        for each in table.parts(fields, "nics", "nic")
    )
    if "network" in fields and not table.values.get("trusted"):
        fix = f"for a NIC, write nics = [{{ network = {quoted(fields['network'])} }}]"
        table.refuse("network", f"{table.label}: network is for trusted programs; {fix}")
    entries = table.parts(fields, "trusted", "trusted")
    is_initrd_refused = "initrd" in table.values.keys() - fields.keys()
    trusted = () if is_initrd_refused else read_programs(entries, folder, fields.get("initrd"))
    parts = {"disks": disks, "nics": nics, "trusted": trusted}
    return Guest(**{"name": "", **fields, **parts})


def read_driver(table: Table, folder: Path) -> Driver:
    fields = table.read(driver_readers(folder), name="nic", serves="net", pci=["15ad:07b0"])
    if fields.get("pci") == ():
        table.refuse("pci", f'{table.label}: pci is empty; name its devices, as in ["15ad:07b0"]')
    return Driver(**{"name": "", "serves": "", "pci": (), **fields})


def read_network(table: Table) -> Network:
    fields = table.read(NETWORK_READERS, name="lan")
    forward = tuple(
        Forward(**{"port": 0, "to": "", **each.read(FORWARD_READERS, port=8080, to="web:80")})
        for each in table.parts(fields, "forward", "forward")
    )
    return Network(**{"name": "", **fields, "forward": forward})


def read_settings(document: Document, problems: Problems) -> dict[str, bool]:
    """The fields of a System that the top level gives."""
    fields = {}
    folder = document.path.parent
    lists = {
        "guest": guest_readers(folder),
        "network": NETWORK_READERS,
        "driver": driver_readers(folder),
    }
    for key, value in document.values.items():
        if key in lists:
            continue
        if key in SYSTEM_READERS:
            try:
                fields[key] = SYSTEM_READERS[key](value)
            except ValueError as error:
                problems.add((key,), f"{key} {error}")
        elif key == "trusted":
            problems.add((key,), "trusted programs belong to a guest; write [[guest.trusted]]")
        elif kind := next((kind for kind, readers in lists.items() if key in readers), None):
            problems.add((key,), f"{quoted(key)} is outside a {kind}; put [[{kind}]] above it")
        else:
            problems.add((key,), bad_key(key, [*lists, *SYSTEM_READERS], UNSUPPORTED_SYSTEM_KEYS))
    return fields


def tables_of(kind: str, document: Document, problems: Problems) -> Iterator[Table]:
    tables = document.values.get(kind, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        problems.add((kind,), f"{kind}s form a list of tables; start each with [[{kind}]]")
        return
    for index, values in enumerate(tables):
        label = f"{kind} {quoted(values['name']) if 'name' in values else index + 1}"
        yield Table(values, (kind, index), label, problems)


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
    guests = [read_guest(table, path.parent) for table in tables_of("guest", document, problems)]
    drivers = [read_driver(each, path.parent) for each in tables_of("driver", document, problems)]
    problems.raise_any()
    if not guests:
        problems.add((), "there is no guest; add a [[guest]] with a name and a kernel")
        problems.raise_any()
    networks += list(implicit_networks(guests, networks))
    return System(document, guests, networks, drivers, **settings)
