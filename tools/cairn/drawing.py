"""Shows an authority graph as text for a terminal, as Graphviz DOT, or as JSON."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator, Sequence

from cairn.errors import printable
from cairn.graph import WHOLE, Goal, Graph, Kind, Resource
from cairn.programs import CodeSize, code_size
from cairn.sizes import MEBIBYTE, format_size

MOST_NAMED_SHARERS = 2
SHARERS_WIDTH = 26


@dataclasses.dataclass(frozen=True)
class Base:
    """The components that a guest trusts for one thing."""

    components: list[str]
    lines: CodeSize
    includes_a_guest: bool
    includes_a_device: bool


def trusted_bases(graph: Graph, guest: str) -> dict[str, Base]:
    """For each goal, and for the guest's memory and registers alone."""
    trust = graph.trust[guest]
    members = {str(goal): [name for name in trust if goal in trust[name]] for goal in Goal}
    members["memory"] = [
        name
        for name, reach in trust.items()
        if WHOLE in (reach.get(Goal.SECRECY), reach.get(Goal.INTEGRITY))
    ]
    bases = {}
    for purpose, names in members.items():
        images = [graph.images[name] for name in names if name not in graph.devices]
        lines = code_size(filter(None, images), graph.build)
        bases[purpose] = Base(names, lines, None in images, len(images) < len(names))
    return bases


def caption(resource: Resource) -> str:
    name, amount = printable(resource.name), resource.amount
    if amount is None or amount == 1:
        return name
    if resource.kind != Kind.MEMORY:
        return f"{name} ({amount})"
    return f"{name} ({format_size(amount) if amount % MEBIBYTE == 0 else f'{amount >> 10}K'})"


def aligned(rows: Sequence[Sequence[str]], first_right: int | None = None) -> list[str]:
    """Columns from `first_right` on hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    right = len(widths) if first_right is None else first_right
    return [
        "  ".join(
            cell.rjust(width) if index >= right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def sharers(graph: Graph, resource: Resource, holder: str) -> str:
    others = [name for name in resource.holders if name != holder]
    if len(others) > MOST_NAMED_SHARERS:
        if {*resource.holders} == {*graph.processes()}:
            return "↔ all"
        if {*resource.holders} == {name for name, image in graph.images.items() if image == "vmm"}:
            return "↔ all VMMs"
    return f"↔ {', '.join(others)}" if others else ""


def authority_tree(graph: Graph) -> Iterator[str]:
    yield "kernel"
    yield "└─ root holds the whole machine, and hands out (↔ shared with):"
    holders = graph.holders()
    rows: list[list[str]] = []
    heads = {}
    for holder in holders:
        branch, trunk = ("└─", " ") if holder == holders[-1] else ("├─", "│")
        heads[len(rows)] = f"   {branch} {holder}"
        held = [resource for resource in graph.resources if holder in resource.holders]
        for each in sorted(held, key=lambda resource: len(resource.holders) > 1):
            rights = " ".join(each.holders[holder])
            kind = f"   {trunk}    {each.kind}"
            shared = sharers(graph, each, holder)
            first, *rest = textwrap.wrap(
                shared, SHARERS_WIDTH, break_on_hyphens=False, break_long_words=False
            ) or [""]
            rows.append([kind, caption(each), rights, first])
            rows += ([f"   {trunk}", "", "", f"  {more}"] for more in rest)
    for index, line in enumerate(aligned(rows)):
        if index in heads:
            yield heads[index]
        yield line


def numbers(size: CodeSize) -> list[str]:
    return [f"{size.own:,}", f"{size.third_party:,}"]


def trust_table(graph: Graph, guest: str) -> list[str]:
    rows = [[f"{guest} trusts", *Goal, "lines", "third-party"]]
    for name, reach in graph.trust[guest].items():
        image = graph.images[name]
        note = " (yours)" if graph.is_own(name) else " (a guest)"
        label = f"  {name}" if image or name in graph.devices else f"  {name}{note}"
        counts = numbers(code_size([image], graph.build)) if image else ["unknown"] * 2
        rows.append([label, *(reach.get(goal, "-") for goal in Goal), *counts])
    for purpose, base in trusted_bases(graph, guest).items():
        label = "memory alone" if purpose == "memory" else purpose
        is_partial = base.includes_a_guest or base.includes_a_device
        counts = [count + "+" * is_partial for count in numbers(base.lines)]
        rows.append([f"  total for {label}", *[""] * len(Goal), *counts])
    return aligned(rows, first_right=1 + len(Goal))


def as_text(graph: Graph) -> Iterator[str]:
    yield from authority_tree(graph)
    for guest in graph.trust:
        yield ""
        yield from trust_table(graph, guest)


def dot_string(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def as_dot(graph: Graph) -> Iterator[str]:
    """Boxes are components, which list what is theirs alone. What is shared stands between them."""
    yield "digraph authority {"
    yield "  rankdir=LR; node [shape=box];"
    yield '  "kernel" -> "root" [style=bold];'
    for name in graph.holders():
        own = [each for each in graph.resources if list(each.holders) == [name]]
        lines = [f"{caption(each)}: {' '.join(each.holders[name]) or each.kind}" for each in own]
        yield f"  {dot_string(name)} [label={dot_string(name, '', *lines)}];"
        yield f'  "root" -> {dot_string(name)} [style=bold];'
    for index, resource in enumerate(graph.resources):
        if len(resource.holders) > 1:
            node = dot_string(f"resource {index}")
            yield f"  {node} [shape=ellipse, label={dot_string(caption(resource), resource.kind)}];"
            for name, rights in resource.holders.items():
                yield f"  {dot_string(name)} -> {node} [label={dot_string(' '.join(rights))}];"
    for guest in graph.trust:
        lines = [
            "{}: {} ({} lines, {} third-party)".format(
                purpose, ", ".join(base.components), *numbers(base.lines)
            )
            for purpose, base in trusted_bases(graph, guest).items()
        ]
        node, label = dot_string(f"guest {guest}"), dot_string(f"guest {guest} trusts", *lines)
        yield f"  {node} [shape=note, label={label}];"
        process = guest if graph.is_own(guest) else f"{guest}/vmm"
        yield f"  {dot_string(process)} -> {node} [style=bold];"
    yield "}"


def as_json(graph: Graph) -> Iterator[str]:
    guests = {
        guest: {"trusts": trust, "bases": trusted_bases(graph, guest)}
        for guest, trust in graph.trust.items()
    }
    whole = {"resources": graph.resources, "guests": guests}
    yield json.dumps(whole, indent=2, default=dataclasses.asdict)


FORMATS = {"text": as_text, "dot": as_dot, "json": as_json}
