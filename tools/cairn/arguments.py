"""The commands of `cairn` and their options."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from cairn import __version__, commands, disks, guest_image, menu, starter
from cairn.archive import default_cache
from cairn.build import Build
from cairn.completion import SCRIPTS, complete, options_of
from cairn.ctl import BAUD_RATES
from cairn.drawing import FORMATS
from cairn.emulated_nic import NICS
from cairn.emulator import MOST_CPUS, QEMU_IOMMUS
from cairn.errors import RefusedError, closest, quoted
from cairn.help_pages import PAGES
from cairn.sizes import parse_size

LONGEST_TIMEOUT = 1e9
CTL_TIMEOUT = 120

Action = Callable[[argparse.Namespace, Build], int]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RefusedError(f"{message}; see {self.prog} --help")


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def count(text: str) -> int:
    if not 1 <= int(text) <= MOST_CPUS:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not from 1 to {MOST_CPUS}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) <= LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a positive number of seconds")
    return float(text)


def nonempty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the text is empty")
    return text


def port_pair(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,5}):([0-9]{1,5})", text)
    if not found or not all(0 < int(port) < 1 << 16 for port in found.groups()):
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is not two ports from 1 to 65535, as in 8080:80"
        )
    return int(found[1]), int(found[2])


def add_run_options(run: Parser) -> None:
    add = run.add_argument
    add("--until", type=nonempty, metavar="TEXT", help="stop when a console line holds TEXT")
    add("--timeout", type=seconds, metavar="SECONDS", help="stop after this long")
    add("--control", type=Path, metavar="PATH", help="make a socket there for cairn ctl")

    add = run.add_argument_group("the emulated machine").add_argument
    add(
        "--cpu",
        choices=("amd", "intel"),
        default="amd",
        help="AMD-V in QEMU, or VT-x in Bochs (default: amd)",
    )
    add("--cpus", type=count, metavar="N", help="its CPUs (default: what the guests need)")
    add("--memory", type=size, metavar="SIZE", help="as in 2G (default: what the guests need)")
    add(
        "--firmware",
        choices=("bios", "uefi"),
        default="bios",
        help="SeaBIOS or OVMF (default: bios)",
    )
    add("--iommu", choices=(*QEMU_IOMMUS, "none"), help="QEMU's (default: vt-d); Bochs has none")
    add("--icount", action="store_true", help="make the TSC count instructions")

    add = run.add_argument_group("its disks").add_argument
    add(
        "--disk",
        type=Path,
        action="append",
        default=[],
        metavar="IMAGE",
        help="a raw image, as an NVMe disk at 00:04.0; may be repeated, for 00:05.0 and so on",
    )
    add(
        "--sata",
        type=Path,
        action="append",
        default=[],
        metavar="IMAGE",
        help="a raw image, as a disk of the AHCI controller at 00:03.0; may be repeated",
    )

    add = run.add_argument_group("its network").add_argument
    add(
        "--nic",
        choices=NICS,
        help="the NIC, at 00:02.0; 82599 at 00:1d.0, vmxnet3 at 01:00.0 (default: if a network "
        "needs one, what its uplink drives, or e1000e)",
    )
    add(
        "--forward",
        type=port_pair,
        action="append",
        default=[],
        metavar="HOSTPORT:PORT",
        help="from 127.0.0.1 to a port of the machine's address; may be repeated",
    )
    add("--tap", type=nonempty, metavar="NAME", help="use this tap device, not user networking")
    add("--pcap", type=Path, metavar="FILE", help="capture the NIC's frames there")


def add_profile_options(profile: Parser) -> None:
    add = profile.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("profile"),
        metavar="NAME",
        help="write NAME.svg, NAME.txt, NAME.folded and NAME.json (default: %(default)s)",
    )
    add(
        "--from",
        dest="start",
        type=nonempty,
        metavar="TEXT",
        help="count from when a console line holds TEXT (default: from power-on)",
    )
    add_run_options(profile)


def add_ctl_options(ctl: Parser) -> None:
    add = ctl.add_argument
    add("words", nargs="+", metavar="COMMAND", help="the command and its arguments")
    add(
        "--control",
        type=Path,
        required=True,
        metavar="PATH",
        help="the socket of cairn run --control, or a serial device",
    )
    add("--json", action="store_true", help="for list, stats, net and devices: answer in JSON")
    add(
        "--baud",
        type=int,
        choices=BAUD_RATES,
        default=BAUD_RATES[-1],
        metavar="RATE",
        help="of a serial device (default: %(default)s)",
    )
    add(
        "--timeout",
        type=seconds,
        default=CTL_TIMEOUT,
        metavar="SECONDS",
        help="give up after this long (default: %(default)s)",
    )


def page(prog: str, summary: str) -> dict[str, Any]:
    return {
        "prog": prog,
        "description": f"{summary[0].upper()}{summary[1:]}.",
        "epilog": PAGES[prog].strip(),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def add_commands(parser: Parser, metavar: str) -> Callable[[str, Action | None, str], Parser]:
    """Gives the function that adds one."""
    group = parser.add_subparsers(title="commands", required=True, metavar=metavar)

    def add(name: str, action: Action | None, summary: str) -> Parser:
        added = group.add_parser(name, help=summary, **page(f"{parser.prog} {name}", summary))
        added.set_defaults(action=action, parser=added)
        return added

    return add


def add_output(parser: Parser, what: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=what)
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")


def add_disk_commands(disk: Parser) -> None:
    command = add_commands(disk, "COMMAND")
    create = command("create", disks.create, "make a disk image with these partitions")
    listing = command("list", disks.list_partitions, "show an image's partitions")
    add = command("add", disks.add, "add partitions to an image")
    grow = command("grow", disks.grow, "grow a partition, and an ext2, ext3 or ext4 in it")
    export = command("export", disks.export, "copy a partition to a file")
    for each in (create, listing, add, grow, export):
        each.add_argument("image", type=Path, metavar="IMAGE", help="a raw disk image")
    for each in (create, add):
        each.add_argument(
            "partitions",
            nargs="+",
            metavar="NAME=SOURCE",
            help="SOURCE is a size (data=1G), or a file-system image, a folder or a whole disk, "
            "with or without a size (root=root.ext4, web=site:2G, old=server.qcow2); "
            "qcow2: or raw: before a path gives its format",
        )
        each.add_argument("--ext4", action="store_true", help="format those that have only a size")
    create.add_argument("--force", action="store_true", help="replace IMAGE if it exists")
    for each in (grow, export):
        each.add_argument("name", metavar="NAME", help="the partition")
    grow.add_argument("size", type=size, metavar="SIZE", help="its new size, as in 4G")
    add_output(export, "the file to write")


def add_image_commands(image: Parser) -> None:
    command = add_commands(image, "KIND")
    initrd = command("initrd", guest_image.initrd, "make an initrd of BusyBox and Debian packages")
    root = command("root", guest_image.root, "make an ext4 image of Debian, with systemd")
    for each in (initrd, root):
        add = each.add_argument
        add("packages", nargs="*", metavar="PACKAGE", help="a Debian package to include")
        add_output(each, "the file to write")
        add(
            "--kernel",
            type=Path,
            metavar="VMLINUZ",
            help="the kernel whose modules go in (default: the default guest's)",
        )
        add(
            "--module",
            action="append",
            default=[],
            metavar="NAME",
            help="a kernel module to load at boot; may be repeated",
        )
        add(
            "--add",
            action="append",
            default=[],
            metavar="PATH=SOURCE",
            help="copy a file or a folder to PATH; may be repeated",
        )
        add(
            "--cache",
            type=Path,
            default=default_cache(),
            metavar="FOLDER",
            help="where downloads are kept (default: %(default)s)",
        )
    add = root.add_argument
    add("--size", type=size, metavar="SIZE", help="of the file system (default: what fits)")
    add("--hostname", default="debian", metavar="NAME", help="the guest's (default: %(default)s)")
    add(
        "--password-file",
        type=Path,
        metavar="FILE",
        help="holds root's password (default: there is none, and the console is logged in)",
    )


def make_parser() -> Parser:
    parser = Parser(**page("cairn", "check, build, run and manage systems of the Cairn hypervisor"))
    parser.add_argument("--version", action="version", version=f"cairn {__version__}")
    command = add_commands(parser, "COMMAND")
    init = command("init", starter.init, "write a system file to start from")
    check = command("check", commands.check, "check a system file, and the files that it names")
    build = command(
        "build", commands.build_image, "make a boot image for a real machine, BIOS or UEFI"
    )
    run = command("run", commands.run, "boot a system in an emulator")
    profile = command("profile", commands.profile, "run a system, and count where its time goes")
    ctl = command("ctl", commands.ctl, "run one management command on a running system")
    graph = command("graph", commands.graph, "show who holds what, and whom each guest trusts")
    backtrace = command("backtrace", commands.backtrace, "name the functions in a log's backtraces")

    add_disk_commands(command("disk", None, "make and change GPT disk images"))
    add_image_commands(command("image", None, "build a guest's initrd or root file system"))
    command("sdk", commands.sdk, "print the folder of the SDK, for components of your own")
    entries = command("menu", menu.update, "put a system into /boot, for the machine's own GRUB")
    command("schema", commands.schema, "print the system file's JSON Schema, for editors")
    shells = command("completion", completion, "print a script for a shell's Tab key")

    init.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default=Path(),
        metavar="FOLDER",
        help="where system.toml goes; made if need be (default: the current one)",
    )
    for each in (check, build, run, profile, graph, entries):
        each.add_argument(
            "file", type=Path, metavar="FILE", help="a system file, or a folder with system.toml"
        )
    for each in (build, run, profile):
        each.add_argument(
            "--attach", metavar="NAME", help="the guest that gets the console's input at boot"
        )
    build.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.iso", help="the file to write"
    )
    entries.add_argument("folder", type=Path, metavar="FOLDER", help="in /boot; made if need be")
    add_run_options(run)
    add_profile_options(profile)
    add_ctl_options(ctl)
    graph.add_argument(
        "--format", choices=FORMATS, default="text", help="of the output (default: text)"
    )
    graph.add_argument(
        "--nic",
        choices=NICS,
        help="the NIC of networks whose uplink names no driver (default: a driver VM's, or e1000e)",
    )
    backtrace.add_argument("log", metavar="LOG", help="saved console output, or - for stdin")
    backtrace.add_argument(
        "--system", type=Path, metavar="FILE", help="the system file, if it has programs of yours"
    )
    shells.add_argument("shell", choices=SCRIPTS, help="the shell")
    shells.add_argument("--line", help=argparse.SUPPRESS)  # How the scripts ask.
    return parser


def completion(options: argparse.Namespace, _: Build) -> int:
    if options.line is None:
        sys.stdout.write(SCRIPTS[options.shell])
    else:
        sys.stdout.writelines(f"{each}\n" for each in complete(make_parser(), options.line))
    return 0


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = make_parser().parse_known_args(arguments[:end])
    for listed in {"packages", "partitions"} & vars(options).keys():
        # argparse ends a list at the first option that follows it.
        getattr(options, listed).extend(word for word in unknown if not word.startswith("-"))
        unknown = [word for word in unknown if word.startswith("-")]
    if options.action is commands.ctl:  # So that `kill -- "$name"` is safe for any name.
        options.words += arguments[end + 1 :]
    elif options.action not in (commands.run, commands.profile):
        unknown += arguments[end:]
    if unknown:
        similar = closest(unknown[0].partition("=")[0], options_of(options.parser))
        fix = f"did you mean {similar}?" if similar else f"see {options.parser.prog} --help"
        raise RefusedError(f"unknown argument {quoted(unknown[0])}; {fix}")
    options.emulator_arguments = arguments[end + 1 :]
    return options
