"""Finds the modules of a Linux kernel, and those that a few of them need."""

import functools
import lzma
import re
import stat
import struct
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from cairn.errors import RefusedError, closest, quoted
from cairn.tree import Node, Tree, from_host, text_file

# The boot protocol's magic number, and where the version string lies behind the boot sector.
SETUP_HEADER = struct.Struct("<514x4s8xH")
BOOT_SECTOR = 512

# Cairn's own module, for trusted programs. `make` leaves it beside the kernel that it is for.
CAIRN = "cairn"


def module_name(text: str) -> str:
    return text.rpartition("/")[2].removesuffix(".xz").removesuffix(".ko").replace("-", "_")


def unpacked(file: Path) -> bytes:
    """Debian's kernels after 6.1 have their modules compressed, and Fedora its firmware."""
    try:
        return lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
    except lzma.LZMAError:
        raise RefusedError(f"{quoted(file)} is damaged; unpack its package again") from None


def version_of(kernel: Path) -> str:
    with kernel.open("rb") as file:
        setup = file.read(1 << 17).ljust(SETUP_HEADER.size)
    magic, offset = SETUP_HEADER.unpack_from(setup)
    version = re.match(rb"\d[\w.+~-]*", setup[BOOT_SECTOR + offset :])
    if magic != b"HdrS" or not version:
        raise RefusedError(f"the kernel {quoted(kernel)} is no bzImage; name a Linux vmlinuz")
    return version[0].decode()


class Modules:
    def __init__(self, kernel: Path) -> None:
        self.version = version_of(kernel)
        self.path = f"/lib/modules/{self.version}"
        beside = kernel.resolve().parent
        folders = [folder / self.path[1:] for folder in (beside, beside.parent)]
        if not (folder := next(filter(Path.is_dir, folders), None)):
            raise RefusedError(
                f"the modules of Linux {self.version} are missing; put them in "
                f"{quoted(folders[0])} or {quoted(folders[1])}"
            )
        self._folder = folder
        files = sorted([*folder.rglob("*.ko"), *folder.rglob("*.ko.xz")])
        self._files = {module_name(file.name): file for file in files}
        self._paths = {
            name: str(file.relative_to(folder)).removesuffix(".xz")
            for name, file in self._files.items()
        }
        own = beside / f"{CAIRN}.ko"
        if own.is_file() and f"\0vermagic={self.version} ".encode() in own.read_bytes():
            self._files[CAIRN], self._paths[CAIRN] = own, f"extra/{own.name}"
        self._built_in = set(map(module_name, (folder / "modules.builtin").read_text().split()))
        self._data = functools.cache(lambda name: unpacked(self._files[name]))

    def loadable(self, names: Iterable[str]) -> list[str]:
        """Leaves out those that are part of the kernel."""
        wanted = [name for name in map(module_name, names) if name not in self._built_in]
        for name in wanted:
            if name not in self._files:
                similar = closest(name, self._files)
                fix = f"did you mean {quoted(similar)}?" if similar else "use another kernel"
                raise RefusedError(f"Linux {self.version} has no module {quoted(name)}; {fix}")
        return wanted

    def properties(self, name: str, key: str) -> list[str]:
        """What `modinfo --field KEY` prints."""
        found = re.findall(rb"\0%s=([ -~]+)(?=\0)" % key.encode(), self._data(name))
        return [value.decode() for value in found]

    def _providers(self, alias: str) -> list[str]:
        """A soft dependency names a module, or an algorithm that one of the crypto API's has."""
        if module_name(alias) in self._files:
            return [module_name(alias)]
        generic = (name for name, path in self._paths.items() if path.startswith("kernel/crypto/"))
        return [name for name in generic if alias in self.properties(name, "alias")]

    def load_order(self, names: Iterable[str], *, soft: bool = False) -> list[str]:
        """These modules, each after all that it needs, and with `soft` those that it asks for."""
        order: list[str] = []
        seen = set()

        def visit(name: str) -> None:
            if name in seen:
                return
            seen.add(name)
            needs = ",".join(self.properties(name, "depends")).replace(",", " ").split()
            wishes: dict[str, list[str]] = {"pre:": [], "post:": []}
            for text in self.properties(name, "softdep") if soft else []:
                for stage, aliases in re.findall(r"(pre:|post:)((?: +[\w-]+(?= |$))*)", text):
                    wishes[stage] += chain.from_iterable(map(self._providers, aliases.split()))
            for each in (*self.loadable(needs), *wishes["pre:"]):
                visit(each)
            order.append(name)
            for each in wishes["post:"]:
                visit(each)

        for name in self.loadable(names):
            visit(name)
        return order

    def files_for(self, name: str) -> list[Path]:
        """What a module needs and then itself, in the order in which they load."""
        return [self._files[each] for each in self.load_order([name])]

    def file(self, name: str) -> Node:
        return Node(stat.S_IFREG | 0o644, self._data(name))

    def _copy(self, name: str) -> Tree:
        return {f"{self.path}/{self._paths[name]}": self.file(name)}

    def some(self, names: Iterable[str]) -> Tree:
        """These modules, Cairn's and all that they need, with the list that modprobe reads."""
        needed = self.load_order([*names, *self._files.keys() & {CAIRN}])
        tree: Tree = {}
        lines = []
        for name in sorted(needed):
            tree |= self._copy(name)
            needs = (self._paths[each] for each in self.load_order([name])[-2::-1])
            lines.append(" ".join([f"{self._paths[name]}:", *needs]))
        return tree | {f"{self.path}/modules.dep": text_file("\n".join([*lines, ""]))}

    def all(self) -> Tree:
        own = self._copy(CAIRN) if CAIRN in self._files else {}
        return from_host(self._folder, self.path) | own
