"""Checks a system with the code that will judge it at boot: root's and the VMM's own."""

import bisect
import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cairn.build import NIC_DRIVER_OF, NIC_DRIVERS, Build
from cairn.document import KeyPath
from cairn.errors import RefusedError, quoted
from cairn.limits import LARGEST_LOAD, MOST_MODULES
from cairn.module_list import compile_system, image_for
from cairn.sizes import whole_pages
from cairn.system import Driver, Guest, System
from cairn.values import Problems, too_much_to_load

REFUSED = 2
FOLLOWS_FROM_ANOTHER = "is refused; mend that"
ADDRESS = r"((?!0000)[0-9a-f]{4}:)?[0-9a-f]{2}:[01][0-9a-f]\.[0-7]"

Finding = tuple[KeyPath, str]


def findings(program: Path, *arguments: str, standard_input: str = "") -> list[str]:
    result = subprocess.run(
        [program, *arguments],
        input=standard_input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode == 0:
        return []
    if result.returncode != REFUSED or not result.stdout:
        raise RefusedError(
            f"{program} failed with status {result.returncode}", *result.stderr.splitlines()
        )
    return result.stdout.rstrip("\n").split("\n")


def keys_in_file(key: str) -> KeyPath:
    """Where, below a table, the system file has what a module line calls `key`."""
    if part := re.fullmatch(r"(disk|nic)([0-9]+)\.?(.*)", key):
        return (f"{part[1]}s", int(part[2]), part[3])
    return ("cmdline" if key == "--" else key,)


def module_findings(system: System, build: Build) -> Iterator[Finding]:
    entries = compile_system(system, build)
    listing = "".join(f"{entry.module.size} {entry.module.command_line}\n" for entry in entries)
    for finding in findings(build.product("bin/cairn-checker"), standard_input=listing):
        number, key, message = finding.split("\t", 2)
        if (twin := re.search(r"module ([0-9]+)(?= already has)", message)) and (
            origin := entries[int(twin[1])].origin
        ):
            line = system.document.line(*origin, "name")
            message = message.replace(twin[0], f"the {origin[0]} on line {line}")
        yield (*entries[int(number)].origin, *keys_in_file(key)), message


def shortened(value: Any, keys: KeyPath, count: int) -> Any:
    """A copy of a part of a system, in which the list that `keys` lead to has `count` values."""
    if not keys:
        return value[:count]
    key, rest = keys[0], keys[1:]
    if isinstance(key, int):
        return [*value[:key], shortened(value[key], rest, count), *value[key + 1 :]]
    return replace(value, **{key: tuple(shortened(getattr(value, key), rest, count))})


def faulty_value(system: System, build: Build, keys: KeyPath, count: int, finding: Finding) -> int:
    """To root a list is one value, so this looks for the part of it that root stumbles on."""

    def is_found_by(last: int) -> bool:
        return finding in module_findings(shortened(system, keys, last + 1), build)

    return bisect.bisect_left(range(count), True, key=is_found_by)


def check_load(system: System, build: Build, problems: Problems) -> None:
    """Root sees only what GRUB has managed to load."""
    entries = compile_system(system, build)
    if len(entries) > MOST_MODULES:
        problems.add(
            entries[MOST_MODULES].origin,
            f"the system needs {len(entries)} modules, and there can be at most {MOST_MODULES}; "
            "let guests share files, or trust fewer programs",
        )
    if (size := sum(whole_pages(entry.module.size) for entry in entries)) > LARGEST_LOAD:
        largest = max(entries, key=lambda entry: entry.module.size)
        problems.add(
            largest.origin,
            f"{quoted(largest.module.path)} and the other modules have {too_much_to_load(size)}",
        )


def check_module_list(system: System, build: Build, problems: Problems) -> None:
    for finding in module_findings(system, build):
        keys, message = finding
        match keys:
            case ("guest", *_) if message.endswith(FOLLOWS_FROM_ANOTHER):
                continue
            case ("guest", _, "trusted", _, "guest"):  # The guest's own line has the same finding.
                continue
            case (kind, int(index), "forward" | "pci" as key):
                count = len(getattr(getattr(system, f"{kind}s")[index], key))
                keys += (faulty_value(system, build, (f"{kind}s", index, key), count, finding),)
            case ("guest", int(index), "trusted", int(number), "connect" | "listen" as key):
                programs = system.guests[index].trusted
                at = [program.number for program in programs].index(number)
                place = ("guests", index, "trusted", at, key)
                count = len(getattr(programs[at], key))
                keys += (faulty_value(system, build, place, count, finding),)
        problems.add(keys, message)


def check_uplinks(system: System, _: Build, problems: Problems) -> None:
    """Root takes any name, since a module list may bring drivers of its own. An image does not."""
    drivers = [*NIC_DRIVERS, *(each.name for each in system.drivers if each.serves == "net")]
    uplink = re.compile(rf"({'|'.join(map(re.escape, drivers))})(/[1-9][0-9]?)?|{ADDRESS}")
    for index, network in enumerate(system.networks):
        if network.uplink is None or uplink.fullmatch(network.uplink):
            continue
        meant = NIC_DRIVER_OF.get(network.uplink) or network.uplink.lower().removeprefix("0000:")
        fix = (
            f"write {quoted(meant)}"
            if uplink.fullmatch(meant := meant.removesuffix("/0"))
            else f'write a driver ({", ".join(drivers)}), "ixgbe/1" for its second NIC, '
            'or a PCI address as in "03:00.1"'
        )
        cause = f"uplink {quoted(network.uplink)} names no NIC"
        problems.add(
            ("network", index, "uplink"), f"network {quoted(network.name)}: {cause}; {fix}"
        )


def check_own_drivers(system: System, _: Build, problems: Problems) -> None:
    """Root would start such a driver without the channel that it expects."""
    for driver in system.drivers:
        if driver.program and driver.serves == "block" and not system.disks():
            cause = "it serves disks, but no guest has one; give a guest one, or remove serves"
            problems.add(
                (*system.origin(driver), "serves"), f"driver {quoted(driver.name)}: {cause}"
            )


def check_driver_images(system: System, build: Build, problems: Problems) -> None:
    for driver in system.driver_vms():
        try:
            image_for(driver, build)
        except RefusedError as error:
            key = "kernel" if driver.kernel and quoted(driver.kernel) in str(error) else "modules"
            problems.add((*system.origin(driver), key), f"driver {quoted(driver.name)}: {error}")


def payloads(system: System, build: Build) -> Iterator[tuple[Guest | Driver, Path, list[int]]]:
    """Each program, and each VM's kernel with the sizes of its memory, initrd and command line."""
    for owner, program in system.programs().items():
        yield owner, program, []
    for guest in system.guests:
        if guest.kernel:
            initrd_size = guest.initrd.stat().st_size if guest.initrd else 0
            yield guest, guest.kernel, [guest.memory, initrd_size, len(guest.cmdline.encode())]
    for driver in system.driver_vms():
        image = image_for(driver, build)
        yield driver, image.kernel, [image.memory, len(image.initrd), len(image.cmdline.encode())]


def check_kernels(system: System, build: Build, problems: Problems) -> None:
    program = build.product("bin/cairn-image-check")
    for vm, kernel, sizes in payloads(system, build):
        origin = system.origin(vm)
        for finding in findings(program, str(kernel), *map(str, sizes)):
            key, _, message = finding.partition(": ")
            subject = f"{key} {quoted(kernel)}" if key in ("kernel", "program") else key
            problems.add((*origin, key), f"{origin[0]} {quoted(vm.name)}: {subject}: {message}")


def check_system(system: System, build: Build) -> None:
    problems = Problems(system.document)
    checks = (
        check_own_drivers,
        check_driver_images,
        check_load,
        check_module_list,
        check_uplinks,
        check_kernels,
    )
    for check in checks:
        check(system, build, problems)
        problems.raise_any()
