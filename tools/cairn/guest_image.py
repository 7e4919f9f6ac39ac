"""`cairn image`: a guest's initrd or root file system, from Debian packages."""

import argparse
import os
import re
import stat
from dataclasses import replace
from pathlib import Path

from cairn import debian_root
from cairn.archive import Archive
from cairn.build import Build
from cairn.disk_file import size_of
from cairn.errors import RefusedError, printable, quoted
from cairn.kernel_modules import Modules
from cairn.libraries import with_libraries
from cairn.output import new_file
from cairn.sizes import format_size, whole_mebibytes
from cairn.tree import Tree, from_host, overlay, text_file, write_cpio

ARCHITECTURE = "amd64"

# The drivers of what the VMM offers: the power button, disks, NICs and random numbers.
PLATFORM_MODULES = ("button", "evdev", "virtio_pci", "virtio_blk", "virtio_net", "virtio_rng")


def additions(texts: list[str]) -> list[Tree]:
    trees = []
    for text in texts:
        path, _, source = text.partition("=")
        if not path or not source:
            raise RefusedError(
                f"--add: {quoted(text)} is not PATH=SOURCE; write /etc/motd=motd.txt"
            )
        trees.append(from_host(Path(os.path.expanduser(source)), path))
    return trees


def usual_access(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644


def base_files(build: Build) -> Tree:
    """Their modes do not depend on the umask with which Cairn was built or installed."""
    return {
        path: replace(node, mode=stat.S_IFMT(node.mode) | usual_access(node.mode))
        for path, node in from_host(build.product("guest/initrd/init").parent, "/").items()
    }


def boot_list(modules: Modules, names: list[str]) -> Tree:
    return {"/etc/modules": text_file("".join(f"{name}\n" for name in modules.loadable(names)))}


def report(output: Path, size: int, what: str, modules: Modules) -> int:
    amount = format_size(whole_mebibytes(size))
    print(printable(f"{output}: {what} of {amount} for Linux {modules.version}"))
    return 0


def initrd(options: argparse.Namespace, build: Build) -> int:
    modules = Modules(options.kernel or build.product("guest/vmlinuz"))
    names = [*PLATFORM_MODULES, *options.module]
    base = base_files(build)
    layers = [base, modules.some(names), boot_list(modules, names), *additions(options.add)]
    with new_file(options.output, force=options.force) as output:
        tree: Tree = {}
        if options.packages:
            tree = with_libraries(Archive(ARCHITECTURE, options.cache), options.packages)
        for layer in layers:
            overlay(tree, layer)
        # Not compressed: an emulated CPU takes longer to inflate it than to read it.
        with open(output, "wb", closefd=False) as file:
            write_cpio(tree, file)
        size = size_of(output)
    return report(options.output, size, "an initrd", modules)


def root(options: argparse.Namespace, build: Build) -> int:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,62}", options.hostname):
        raise RefusedError(
            f"--hostname: {quoted(options.hostname)} is no host name; use letters, digits and -"
        )
    modules = Modules(options.kernel or build.product("guest/vmlinuz"))
    password = options.password_file and debian_root.hash_password(options.password_file)
    layers = [
        debian_root.settings(options.hostname, logs_in=not password),
        modules.all(),
        boot_list(modules, options.module),
        *additions(options.add),
    ]
    with new_file(options.output, force=options.force) as output:
        if options.packages:
            archive = Archive(ARCHITECTURE, options.cache)
            for name in options.packages:
                archive.find(name)
        recipe = debian_root.Recipe(
            ARCHITECTURE, options.packages, layers, modules.version, password
        )
        debian_root.make(recipe, output, options.size, options.cache)
        size = size_of(output)
    return report(options.output, size, "an ext4 file system", modules)
