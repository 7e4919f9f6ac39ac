"""Holds root's record of what it handed out against what `cairn graph` draws."""

import collections
import itertools
import re

from harness import SOURCE

AUDIT = re.compile(r"\[root\] audit (\S+): (\w+) (0x\w+)(?: (0x\w+) rights (0x\w+))?")
KIND_OF_SPACE = {"port": "ports", "device": "interrupt"}
ACCESS = ("read", "write", "execute")
KIND_OF_RIGHT = {
    "call": "portal",
    "up": "semaphore",
    "down": "semaphore",
    "create": "PD",
    "receive": "PD",
    "handle": "thread",
    "schedule": "SC",
}


def rights_in(bits, space):
    header = (SOURCE / "include/cairn/abi.hpp").read_text()
    rights = re.search(r"enum class Rights.*?};", header, re.DOTALL)[0]
    names = {
        int(bit): name
        for name, bit in re.findall(r"(\w+) = 1 << (\d+)", rights)
        if (name in ACCESS) == (space != "capability")
    }
    return {names[bit] for bit in range(bits.bit_length()) if bits >> bit & 1}


def sharing(kind, holders):
    return kind, frozenset((name, frozenset(rights)) for name, rights in holders.items())


def handed_out(output, guests=()):
    """How much of each kind is held by exactly these components with exactly these rights."""
    spaces = collections.defaultdict(list)
    for line in output.splitlines():
        if line.startswith("[root] audit"):
            name, space, base, size, bits = AUDIT.fullmatch(line).groups()
            holder = f"{name}/vmm" if name in guests else name
            if space == "dma":
                holder, space = f"{name}/device", "memory"
            span = range(int(base, 16), int(base, 16) + int(size or "1", 16))
            spaces[space].append((span, holder, rights_in(int(bits or "0", 16), space)))
    amounts = collections.Counter()
    for space, grants in spaces.items():
        edges = {edge for span, _, _ in grants for edge in (span.start, span.stop)}
        for start, stop in itertools.pairwise(sorted(edges)):
            holders = collections.defaultdict(set)
            for span, holder, rights in grants:
                if start in span:
                    holders[holder] |= rights
            if holders and space == "capability":
                (kind,) = {KIND_OF_RIGHT[right] for rights in holders.values() for right in rights}
                amounts[sharing(kind, holders)] += stop - start
            elif holders:
                amounts[sharing(KIND_OF_SPACE.get(space, space), holders)] += stop - start
    return amounts


def differences(resources, amounts):
    drawn = collections.defaultdict(list)
    for resource in resources:
        drawn[sharing(resource["kind"], resource["holders"])].append(resource["amount"])
    found = [("not drawn", key) for key in amounts.keys() - drawn.keys()]
    for key, parts in drawn.items():
        known = sum(filter(None, parts))
        if not (amounts[key] > known if None in parts else amounts[key] == known):
            found.append((f"drawn as {parts}, handed out as {amounts[key]}", key))
    return found
