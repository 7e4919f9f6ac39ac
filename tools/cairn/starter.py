"""`cairn init`: a system to start from."""

import argparse
import os
import shlex
from pathlib import Path

from cairn.build import Build
from cairn.errors import RefusedError, printable, quoted
from cairn.keys import schema_text
from cairn.output import staged
from cairn.system_file import FILE_IN_FOLDER

SCHEMA_FILE = "system.schema.json"

# Each line that starts with "# " and a key or a header works once that "# " is gone.
TEMPLATE = f"""\
#:schema ./{SCHEMA_FILE}

# A Cairn system. In this folder, `cairn run .` boots it in an emulator, and
# `cairn build . -o system.iso` makes an image for a real machine.

[[guest]]
name = "hello"
# Debian's kernel and a BusyBox shell, which come with Cairn. Other paths start at this file.
kernel = "cairn:guest/vmlinuz"
initrd = "cairn:guest/initrd.img"
cmdline = "console=ttyS0"
memory = "256M"
cpus = 1

# For a disk, make one with `cairn disk create disk.img data=1G --ext4`, and run with
# `--disk disk.img`.
# disks = [{{ partition = "data" }}]

# For a NIC behind NAT:
# nics = [{{ network = "lan" }}]
# [[network]]
# name = "lan"
"""


def create(path: Path, text: str) -> None:
    with staged(path, replaced=None) as output, open(output, "wb", closefd=False) as file:
        file.write(text.encode())


def init(options: argparse.Namespace, _: Build) -> int:
    folder: Path = options.folder
    system, schema = folder / FILE_IN_FOLDER, folder / SCHEMA_FILE
    if os.path.lexists(system):
        raise RefusedError(f"{quoted(system)} exists; name another folder, or remove the file")
    if os.path.lexists(folder) and not folder.is_dir():
        raise RefusedError(f"{quoted(folder)} is no folder; name one for {FILE_IN_FOLDER} to go in")
    folder.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(schema):
        print(printable(f"{schema}: kept as it is; cairn schema prints the current one"))
    else:
        create(schema, schema_text())
    create(system, TEMPLATE)
    argument = f"./{folder}" if str(folder).startswith("-") else str(folder)
    print(printable(f"{system}: one Linux guest; to boot it: cairn run {shlex.quote(argument)}"))
    return 0
