"""Makes a GRUB image that boots a Multiboot2 kernel under BIOS or UEFI, from CD or USB stick."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cairn.errors import RefusedError, find_program

# Copying all of GRUB's modules would be slow. Under UEFI it insists on a video driver and
# on every kind of partition table; the last few help at its prompt.
PARTITION_TABLES = "acorn amiga apple bsd dfly dvh gpt msdos plan sun sunpc"
GRUB_MODULES = " ".join(
    [
        "normal multiboot2 all_video",
        *(f"part_{kind}" for kind in PARTITION_TABLES.split()),
        "ls lsmmap serial reboot halt",
    ]
)

# GRUB's script language gives these characters no meaning, and passes them on unchanged.
PLAIN_COMMAND_LINE = re.compile(r"[A-Za-z0-9 %+,./:=@_-]*")

# Long enough to reach the report, or GRUB's editor.
MENU_SECONDS = 3


@dataclass(frozen=True)
class Module:
    """A file that GRUB loads, and the command line that goes with it."""

    path: Path
    command_line: str = ""
    data: bytes | None = None  # Of a file that is not on disk; `path` then only gives it a name.

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.data is None else len(self.data)


# Gives the path by which GRUB finds a module's file.
Place = Callable[[Module], str]


def load_commands(modules: Sequence[Module], place: Place) -> list[str]:
    """The first module is the kernel."""
    commands = []
    for index, module in enumerate(modules):
        if not PLAIN_COMMAND_LINE.fullmatch(module.command_line):
            raise ValueError(f"GRUB would interpret {module.command_line!r}; percent-encode it")
        command = "module2 --nounzip" if index else "multiboot2"
        commands.append(f"{command} {place(module)} {module.command_line}".rstrip())
    return commands


def menu_entries(
    system: Sequence[Module], report: Sequence[Module], place: Place, prelude: Sequence[str] = ()
) -> list[str]:
    """The lines of GRUB's two entries. Each runs `prelude` first, to find the files' disk."""
    lines = []
    for title, name, modules in (
        ("Cairn", "cairn", system),
        ("Cairn hardware report", "cairn-report", report),
    ):
        commands = [*prelude, "insmod all_video", *load_commands(modules, place)]
        lines += [f"menuentry '{title}' --id {name} {{", *(f"    {each}" for each in commands), "}"]
    return lines


def grub_configuration(system: Sequence[Module], report: Sequence[Module], place: Place) -> str:
    if report:
        script = [f"set timeout={MENU_SECONDS}", *menu_entries(system, report, place)]
    else:
        # Nobody is there to use GRUB's prompt if the kernel does not load.
        script = ["insmod all_video", *load_commands(system, place), "boot", "halt"]
    return "\n".join([*script, ""])


def safe_name(path: Path, taken: Collection[str]) -> str:
    """A new name that recalls the file's and means nothing special to GRUB."""
    name = re.sub(r"[^a-z0-9_.-]", "_", path.name.lower())[:48]
    while name in taken:
        name += f".{len(taken)}"
    return name


def stage_files(modules: Iterable[Module], folder: Path, seen_as: str) -> Place:
    """Copies each file once into a new folder, whose path for GRUB is `seen_as`."""
    folder.mkdir(parents=True)
    names: dict[tuple[Path, bytes | None], str] = {}
    for path, data in dict.fromkeys((module.path, module.data) for module in modules):
        name = names[path, data] = safe_name(path, names.values())
        if data is None:
            shutil.copyfile(path, folder / name)
        else:
            (folder / name).write_bytes(data)
    return lambda module: f"{seen_as}/{names[module.path, module.data]}"


def find_mkrescue() -> str:
    """grub-mkrescue silently leaves out a firmware that it has no files for, so look first."""
    mkrescue = find_program("grub-mkrescue", "grub2-mkrescue", package="grub-common")
    find_program("xorriso", package="xorriso")
    find_program("mformat", package="mtools")
    for platform, package in (("i386-pc", "grub-pc-bin"), ("x86_64-efi", "grub-efi-amd64-bin")):
        if not (Path(mkrescue).resolve().parents[1] / "lib/grub" / platform).is_dir():
            raise RefusedError(
                f"GRUB for {platform} is not installed; on Debian, run: apt install {package}"
            )
    return mkrescue


def make_image(
    output: Path, kernel: Module, modules: Sequence[Module], report: Sequence[Module] = ()
) -> None:
    """With `report`, a kernel and its modules, the image has a menu. Without, it boots at once."""
    mkrescue = find_mkrescue()
    with tempfile.TemporaryDirectory(prefix="cairn-") as scratch:
        tree = Path(scratch, "tree")
        place = stage_files([kernel, *modules, *report], tree / "cairn", "/cairn")
        grub = tree / "boot" / Path(mkrescue).name.removesuffix("-mkrescue")
        grub.mkdir(parents=True)
        (grub / "grub.cfg").write_text(grub_configuration([kernel, *modules], report, place))
        options = [f"--install-modules={GRUB_MODULES}", "--fonts=", "--locales=", "--themes="]
        result = subprocess.run(
            [mkrescue, *options, "--output=image.iso", tree.name],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode != 0:
            raise RefusedError("grub-mkrescue failed:", *result.stderr.splitlines())
        shutil.copyfile(Path(scratch, "image.iso"), output)
