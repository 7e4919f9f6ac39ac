"""Module lists for the guests in test/guests/, and what they print."""

import collections
import re

from cairn.image import Module
from cairn.module_list import encode_command_line
from cairn.wire import Decoder, Text
from harness import (
    BUILD,
    component,
    with_services,
)

GUEST_MEBIBYTES = 4


def guest(name, kernel, command_line="", keys=""):
    line = f"guest name={name} memory={GUEST_MEBIBYTES}M kernel={kernel} {keys}"
    return component("vmm", f"{line} -- {encode_command_line(command_line)}")


def modules(guests, kernels):
    files = [Module(BUILD / "test/guests" / name, f"file name={name}") for name in kernels]
    return with_services(*guests, *files)


def channels(session):
    """The lines so far, by channel."""
    data = collections.defaultdict(bytes)
    for piece in Decoder().feed(session.received):
        if isinstance(piece, Text):
            data[piece.channel] += piece.data
    lines = {name: text.decode(errors="replace").splitlines() for name, text in data.items()}
    return collections.defaultdict(list, lines)


def has_ended(session, name):
    ending = re.compile(rf"guest {name}: (powered off|crashed|refused)")
    return any(ending.match(line) for line in channels(session)["root"])


def wait_until(session, condition):
    while not condition():
        session.expect("\n")
