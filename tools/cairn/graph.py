"""An authority graph: components, the resources that they hold, and whom each guest trusts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cairn.build import Build
from cairn.programs import constant_segments
from cairn.sizes import PAGE, whole_pages
from cairn.system import Component, Guest

CHANNEL_SIZE = 3 * PAGE

# Rights have the names that they have in include/cairn/abi.hpp.
Rights = tuple[str, ...]
READ, READ_WRITE, UP, UP_DOWN = ("read",), ("read", "write"), ("up",), ("up", "down")


class Kind(StrEnum):
    MEMORY = "memory"
    PORTS = "ports"
    INTERRUPT = "interrupt"
    PORTAL = "portal"
    SEMAPHORE = "semaphore"
    DOMAIN = "PD"
    THREAD = "thread"
    SC = "SC"


class Goal(StrEnum):
    SECRECY = "secrecy"
    INTEGRITY = "integrity"
    AVAILABILITY = "availability"


@dataclass(frozen=True)
class Resource:
    """Something that root hands out. Root and the kernel hold everything, and are not listed."""

    name: str
    kind: Kind
    holders: dict[str, Rights]
    amount: int | None = 1  # Bytes, ports or objects; None where only root knows.


# For each goal that a component can break, in which part of the guest.
Reach = Mapping[Goal, str]
WHOLE = "all"
EVERYTHING: Reach = dict.fromkeys(Goal, WHOLE)


@dataclass
class Graph:
    build: Build
    nic_driver: str  # For an uplink that names none.
    own_programs: dict[str, Path]  # Those of the user, by name.
    # Each component's program. The build knows none for a guest's system, a device or a user's own.
    images: dict[str, str | None] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)
    # By guest, then by component.
    trust: dict[str, dict[str, dict[Goal, str]]] = field(default_factory=dict)

    def add(
        self, name: str, kind: Kind, holders: Mapping[str, Rights], amount: int | None = 1
    ) -> None:
        self.resources.append(Resource(name, kind, dict(holders), amount))

    def add_device(self, owner: str) -> str:
        self.devices.append(device := device_of(owner))
        self.images[device] = None
        return device

    def share(self, name: str, holder: str, rights: Rights) -> None:
        """Gives one more holder what an earlier part has added."""
        next(each for each in self.resources if each.name == name).holders[holder] = rights

    def relies(self, guest: Guest, component: str, reach: Reach) -> None:
        """Adds to what `component` can do to `guest`."""
        known = self.trust.setdefault(guest.name, {}).setdefault(component, {})
        for goal, part in reach.items():
            parts = dict.fromkeys([*known.get(goal, part).split(", "), part])
            known[goal] = WHOLE if WHOLE in parts else ", ".join(parts)

    def is_own(self, component: str) -> bool:
        return component.partition("/")[0] in self.own_programs

    def holders(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.resources for name in each.holders))

    def processes(self) -> list[str]:
        """The components that root starts."""
        return [name for name in self.holders() if name not in self.devices]


def vmm_of(guest: Guest) -> str:
    """A user's component is its own process."""
    return guest.name if isinstance(guest, Component) else f"{guest.name}/vmm"


def add_program(graph: Graph, image: str, threads: Mapping[str, int]) -> None:
    """What every component gets. `threads` names those that run this program."""
    own = graph.own_programs.get(image)
    for is_code, size in constant_segments(own or graph.build.product(f"boot/{image}")):
        part, rights = ("code", ("read", "execute")) if is_code else ("constants", READ)
        add_constant(graph, f"{part} of {image}", list(threads), rights, size)
    for name, count in threads.items():
        graph.images[name] = None if own else image
        graph.add(f"settings of {name}", Kind.MEMORY, {name: READ}, None)
        graph.add(f"data of {name}", Kind.MEMORY, {name: READ_WRITE}, None)
        # Each thread has one portal for its faults, and one to ask for its end.
        graph.add(f"reports of {name} to root", Kind.PORTAL, {name: ("call",)}, 2 * count)


def add_constant(graph: Graph, name: str, users: list[str], rights: Rights, size: int) -> None:
    """Whole pages are shared. Each user gets its own copy of a last, partial page."""
    shared = size // PAGE * PAGE if len(users) > 1 else 0
    if shared:
        graph.add(name, Kind.MEMORY, dict.fromkeys(users, rights), shared)
    if rest := whole_pages(size) - shared:
        for user in users:
            graph.add(f"{name}, last page" if shared else name, Kind.MEMORY, {user: rights}, rest)


def add_console_client(graph: Graph, name: str) -> None:
    holders = {name: READ_WRITE, "console": READ_WRITE}
    graph.add(f"channel of {name}", Kind.MEMORY, holders, CHANNEL_SIZE)
    graph.add(f"wake-up of {name}", Kind.SEMAPHORE, {name: UP_DOWN, "console": UP})
    graph.share("wake-up of console", name, UP)


def relies_on_guest(graph: Graph, guest: Guest, other: Guest, reach: Reach) -> None:
    if other is not guest:
        graph.images[other.name] = None
        graph.relies(guest, vmm_of(other), reach)
        graph.relies(guest, other.name, reach)


def device_of(owner: str) -> str:
    return f"{owner}/device"
