"""The `cairn` command: its options, its error messages and its exit statuses."""

import argparse
import functools
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cairn import commands, disks, guest_image
from cairn.archive import default_cache
from cairn.build import Build
from cairn.ctl import BAUD_RATES
from cairn.drawing import FORMATS
from cairn.emulated_nic import NICS
from cairn.emulator import MOST_CPUS, QEMU_IOMMUS
from cairn.errors import CairnError, RefusedError, closest, printable, quoted
from cairn.sizes import parse_size

LONGEST_TIMEOUT = 1e9
CTL_TIMEOUT = 120
KILLED_BY = 128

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
    run.epilog = (
        "Arguments after -- go to the emulator. Exit status: 0 when --until matched or all guests "
        "ended cleanly, 1 after a crash, 2 for refused input, 124 at the timeout."
    )
    add = run.add_argument
    add("--cpu", choices=("amd", "intel"), default="amd", help="AMD-V in QEMU, or VT-x in Bochs")
    add("--cpus", type=count, metavar="N", help="the machine's CPUs (default: what fits)")
    add("--memory", type=size, metavar="SIZE", help="the machine's memory (default: what fits)")
    add("--firmware", choices=("bios", "uefi"), default="bios", help="(default: bios)")
    add("--iommu", choices=(*QEMU_IOMMUS, "none"), help="(default: vt-d; Bochs has none)")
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
    add(
        "--nic",
        choices=NICS,
        help="at 00:02.0; 82599 at 00:1d.0, vmxnet3 at 01:00.0 (default: if a network needs one, "
        "what its uplink drives, or e1000e)",
    )
    add(
        "--forward",
        type=port_pair,
        action="append",
        default=[],
        metavar="HOSTPORT:PORT",
        help="from 127.0.0.1 to a port of the machine's address; may be repeated",
    )
    add("--tap", type=nonempty, metavar="NAME", help="a tap device, in place of user networking")
    add("--pcap", type=Path, metavar="FILE", help="capture the NIC's frames there")
    add("--icount", action="store_true", help="make the TSC count instructions")
    add("--until", type=nonempty, metavar="TEXT", help="stop when a console line holds TEXT")
    add("--timeout", type=seconds, metavar="SECONDS", help="stop after this long")
    add("--control", type=Path, metavar="PATH", help="make a socket there for cairn ctl")


def add_ctl_options(ctl: Parser) -> None:
    ctl.epilog = (
        "Commands: list, stats, net, devices, start NAME, stop NAME, restart NAME, kill NAME, "
        "log NAME, attach NAME, reboot, poweroff, help. Exit status: 0 when the command is done, "
        "1 if its answer was lost, 2 if it was refused, 124 at the timeout."
    )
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


def add_command(
    group: "argparse._SubParsersAction[Parser]", name: str, action: Action | None, summary: str
) -> Parser:
    added = group.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    added.set_defaults(action=action, command=added.prog)
    return added


def add_output(parser: Parser, what: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=what)
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")


def add_disk_commands(disk: Parser) -> None:
    command = functools.partial(add_command, disk.add_subparsers(required=True, metavar="COMMAND"))
    create = command("create", disks.create, "make a GPT image")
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
    grow.add_argument("size", type=size, metavar="SIZE", help="its new size")
    add_output(export, "the file")


def add_image_commands(image: Parser) -> None:
    command = functools.partial(add_command, image.add_subparsers(required=True, metavar="KIND"))
    initrd = command("initrd", guest_image.initrd, "BusyBox, and packages with their libraries")
    root = command("root", guest_image.root, "an ext4 image of Debian, with systemd")
    for each in (initrd, root):
        add = each.add_argument
        add("packages", nargs="*", metavar="PACKAGE", help="a Debian package to include")
        add_output(each, "the image")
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
        add("--cache", type=Path, default=default_cache(), help="(default: %(default)s)")
    add = root.add_argument
    add("--size", type=size, metavar="SIZE", help="of the file system (default: what fits)")
    add("--hostname", default="debian", metavar="NAME", help="(default: %(default)s)")
    add(
        "--password-file",
        type=Path,
        metavar="FILE",
        help="holds root's password (default: there is none, and the console is logged in)",
    )


def make_parser() -> Parser:
    parser = Parser(prog="cairn", description="Checks, builds, runs and manages Cairn systems.")
    command = functools.partial(
        add_command, parser.add_subparsers(required=True, metavar="COMMAND")
    )
    check = command("check", commands.check, "check a system file")
    build = command(
        "build", commands.build_image, "make a GRUB image for BIOS and UEFI, CD or USB stick"
    )
    run = command("run", commands.run, "build the image and boot it in an emulator")
    ctl = command("ctl", commands.ctl, "run one management command on a running system")
    graph = command("graph", commands.graph, "show who holds what, and whom each guest trusts")
    backtrace = command("backtrace", commands.backtrace, "name the functions in a log's backtraces")

    add_disk_commands(command("disk", None, "make and change GPT disk images"))
    add_image_commands(command("image", None, "build a guest's initrd or root file system"))

    for each in (check, build, run, graph):
        each.add_argument(
            "file", type=Path, metavar="FILE", help="a system file, or a folder with system.toml"
        )
    for each in (build, run):
        each.add_argument(
            "--attach", metavar="NAME", help="the guest that gets the console's input at boot"
        )
    build.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.iso", help="the image"
    )
    add_run_options(run)
    add_ctl_options(ctl)
    graph.add_argument("--format", choices=FORMATS, default="text", help="(default: text)")
    graph.add_argument(
        "--nic",
        choices=NICS,
        help="the NIC of networks whose uplink names no driver (default: a driver VM's, or e1000e)",
    )
    backtrace.add_argument("log", metavar="LOG", help="saved console output, or - for stdin")
    return parser


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = make_parser().parse_known_args(arguments[:end])
    for listed in {"packages", "partitions"} & vars(options).keys():
        # argparse ends a list at the first option that follows it.
        getattr(options, listed).extend(word for word in unknown if not word.startswith("-"))
        unknown = [word for word in unknown if word.startswith("-")]
    if options.action is commands.ctl:  # So that `kill -- "$name"` is safe for any name.
        options.words += arguments[end + 1 :]
    elif options.action is not commands.run:
        unknown += arguments[end:]
    if unknown:
        similar = closest(unknown[0].partition("=")[0], (f"--{name}" for name in vars(options)))
        fix = f"did you mean {similar}?" if similar else f"see {options.command} --help"
        raise RefusedError(f"unknown argument {quoted(unknown[0])}; {fix}")
    options.emulator_arguments = arguments[end + 1 :]
    return options


def leave(number: int, _: object) -> NoReturn:
    """Unwinds, which ends the emulator and restores the terminal."""
    sys.exit(KILLED_BY + number)


def report(error: CairnError) -> int:
    for line in error.args:
        print(printable(line), file=sys.stderr)
    return error.status


def main() -> NoReturn:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)
    # Otherwise the next file opened would take the place of a closed standard stream.
    while os.open(os.devnull, os.O_RDWR) <= 2:
        pass
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    try:
        options = parse_arguments(sys.argv[1:])
        status = options.action(options, Build(Path(sys.argv[0]).resolve().parents[1]))
        sys.stdout.flush()
    except CairnError as error:
        status = report(error)
    except BrokenPipeError:
        os._exit(KILLED_BY + signal.SIGPIPE)
    except OSError as error:
        status = report(RefusedError(f"{error.filename or 'cairn'}: {error.strerror or error}"))
    sys.exit(status)
