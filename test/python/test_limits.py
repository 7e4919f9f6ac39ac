"""docs/limits.md agrees with the code, and the tools refuse what is over a limit."""

import functools
import gzip
import math
import os
import re
import subprocess
from pathlib import Path

import pytest

from cairn import limits, tree
from cairn.build import Build
from cairn.commands import checked_system
from cairn.errors import RefusedError
from cairn.module_list import compile_system
from harness import BUILD, PATIENCE_SECONDS, SOURCE, system_file
from made_up_elf import elf

PAGE = (SOURCE / "docs/limits.md").read_text()
ROW = re.compile(r"(?m)^\| [^|]+ \| ([\d,]+ ?\w*) \|.*\[`(\w+)`\]\(\.\./(\S+)\) \|$")
UNITS = {"MiB": 1 << 20, "MEBIBYTE": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
KERNEL = BUILD / "test/guests/platform"


def product(text):
    """Of a figure such as "1,024 GiB" or "1024 * GiB"."""
    if shift := re.fullmatch(r"u64\{1\} << (\d+)", text):
        return 1 << int(shift[1])
    factors = text.replace(",", "").replace("*", " ").split()
    return math.prod(UNITS.get(factor) or int(factor) for factor in factors)


MOST = {name: product(figure) for figure, name, _ in ROW.findall(PAGE)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_page_has_the_figures_of_the_code():
    rows = ROW.findall(PAGE)
    assert len(rows) == PAGE.count("](../") == len(re.findall(r"(?m)^\| [^|]+ \| \d", PAGE))
    for figure, name, path in rows:
        (value,) = re.findall(rf"\b{name} = ([^,;\n]+)", (SOURCE / path).read_text())
        assert product(value) == product(figure), name


def test_the_tools_have_roots_figures():
    assert (MOST["max_guests"], MOST["max_modules"]) == (limits.MOST_GUESTS, limits.MOST_MODULES)
    assert MOST["max_networks"] == limits.MOST_NETWORKS
    assert MOST["max_controllers"] == limits.MOST_DRIVERS
    assert MOST["max_guest_programs"] == limits.MOST_PROGRAMS


def guest(name="g", **keys):
    return {"name": name, "kernel": KERNEL, "memory": "4M", **keys}


def system(*guests, **settings):
    return system_file(Path(), *(guests or [guest()]), **settings)


def sparse(name, size):
    Path(name).touch()
    os.truncate(name, size)
    return name


def spread(key, items, each):
    """Guests that have these items between them."""
    starts = range(0, len(items), each)
    return [guest(f"g{start}", **{key: items[start : start + each]}) for start in starts]


def disks(count):
    return [{"partition": f"p{number}"} for number in range(count)]


def networks(count):
    return [{"name": f"n{number}", "mode": "internal"} for number in range(count)]


def with_nics(count, each):
    return system(*spread("nics", [{"network": "n0"}] * count, each), network=networks(1))


def with_forwards(count):
    forward = [{"port": 1 + number, "to": "g:1"} for number in range(count)]
    return system(guest(nics=[{"network": "n"}]), network=[{"name": "n", "forward": forward}])


def programs(count, **keys):
    for number in range(count):
        Path(f"p{number}").write_bytes(elf(mark=str(number).encode()))
        Path(f"p{number}").chmod(0o755)
    return [{"root": ".", "program": f"/p{number}", **keys} for number in range(count)]


def modules_of(path):
    return [entry.module for entry in compile_system(checked(path), Build(BUILD))]


def with_modules(count):
    """32 guests trust as many programs as it takes."""

    def trusting(total):
        each = programs(total)
        return system(*(guest(f"g{number}", trusted=each[number::32]) for number in range(32)))

    return trusting(32 + count - len(modules_of(trusting(32))))


def with_bytes(count):
    def in_files(total):
        images = [sparse("a", total // 2 & -4096), sparse("b", total - (total // 2 & -4096))]
        return system(guest(disks=[{"image": image} for image in images]))

    others = sum(-(-module.size // 4096) for module in modules_of(in_files(8192))) - 2
    return in_files(count - 4096 * others)


def with_text(count):
    path = system()
    path.write_text(path.read_text().ljust(count, "#"))
    return path


def checked(path):
    return checked_system(path, Build(BUILD))


# For each limit: a system that has so many, and the refusal of one too many.
CASES = {
    "max_guests": (
        lambda count: system(*(guest(f"g{number}") for number in range(count))),
        "257: there are 65 guests; use at most 64",
    ),
    "max_modules": (with_modules, "needs 1025 modules, and there can be at most 1024; "),
    "max_disks": (
        lambda count: system(*spread("disks", disks(count), 8)),
        "too many disks; use at most 128",
    ),
    "max_nics": (functools.partial(with_nics, each=8), "too many NICs; use at most 128"),
    "max_networks": (
        lambda count: system(network=networks(count)),
        "there are 33 networks; use at most 32",
    ),
    "max_net_services": (
        lambda count: system(network=[{**n, "service": n["name"]} for n in networks(count)]),
        "too many services; use at most 8",
    ),
    "max_forwards": (with_forwards, "too many forwards; use at most 256"),
    "max_command_line": (
        lambda count: system(guest(cmdline="x" * count)),
        "too long; shorten it to 4095 bytes",
    ),
    "max_name_length": (lambda count: system(guest("n" * count)), "use up to 31 letters"),
    "max_vcpus": (lambda count: system(guest(cpus=count)), "from 1 to 64"),
    "most_memory": (
        lambda count: system(guest(memory=f"{-(-count >> 20)}M")),
        'give from "2M" to "1024G"',
    ),
    "max_guest_disks": (
        lambda count: system(guest(disks=disks(count))),
        "too many disks; use at most 8",
    ),
    "max_guest_nics": (functools.partial(with_nics, each=9), "too many NICs; use at most 8"),
    "max_guest_functions": (
        lambda count: system(guest(pci=[f"01:{slot:02x}.0" for slot in range(count)])),
        "too many devices; use at most 8",
    ),
    "max_guest_programs": (
        lambda count: system(guest(trusted=programs(count))),
        "has 33 trusted programs; trust at most 32",
    ),
    "CAIRN_MAX_SOCKETS": (
        lambda count: system(guest(sockets=count, trusted=programs(1))),
        "from 16 to 16384",
    ),
    "max_cpus": (lambda count: system(guest(host_cpus=[count - 1])), "numbers below 1024"),
    "LARGEST_LOAD": (with_bytes, "have 1921M, but GRUB can load at most 1920M in all; move"),
    "LARGEST_SYSTEM_FILE": (with_text, "over 1M, too large for a system file; "),
}


@pytest.mark.parametrize("name", CASES)
def test_a_limit_is_taken_and_one_more_is_refused(name):
    make, refusal = CASES[name]
    checked(make(MOST[name]))
    path = make(MOST[name] + 1)
    with pytest.raises(RefusedError) as refused:
        checked(path)
    (line,) = refused.value.args
    assert refusal in line


def test_a_check_stops_after_so_many_problems():
    with pytest.raises(RefusedError) as refused:
        checked(system(guest(**{f"key{number}": 1 for number in range(2000)})))
    assert len(refused.value.args) == MOST["MOST_PROBLEMS"] + 1
    assert refused.value.args[-1] == "system.toml: the check stops at 50 problems"


def test_an_archive_may_not_unpack_to_more_than_can_be_loaded(monkeypatch):
    monkeypatch.setattr(tree, "LARGEST_LOAD", 8192)
    assert tree.from_initrd(2 * gzip.compress(bytes(4096))) == {}
    with pytest.raises(OverflowError):
        tree.from_initrd(gzip.compress(bytes(4096)) + gzip.compress(bytes(4097)))


def with_fifo():
    os.mkfifo("fifo")
    return system(guest(kernel="fifo"))


VAST = {
    "initrd": (
        lambda: system(guest(initrd=sparse("vast", 100 << 30))),
        '.*"vast" has 102400M, but GRUB can load at most 1920M in all; ',
    ),
    "root": (
        lambda: system(guest(trusted=programs(1, root=sparse("vast", 100 << 30)))),
        ".*an archive may hold at most 1920M; ",
    ),
    "guests": (
        lambda: Path("system.toml").write_text(system().read_text() * 100_000),
        " over 1M, too large",
    ),
    "text": (lambda: sparse("system.toml", 1 << 30), " over 1M, too large"),
    "zero": (lambda: system(guest(kernel="/dev/zero")), ".* is not a regular file; "),
    "fifo": (with_fifo, ".* is not a regular file; "),
}


@pytest.mark.parametrize("command", ["check", "build -o image.iso", "run"])
@pytest.mark.parametrize("case", VAST)
def test_endless_input_is_refused_without_being_read(case, command):
    make, refusal = VAST[case]
    make()
    # Neither the memory to read it nor the room to copy it.
    confined = ["prlimit", f"--as={512 << 20}", f"--fsize={1 << 20}", BUILD / "bin/cairn"]
    result = subprocess.run(
        [*confined, *command.split(), "system.toml"],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert result.returncode == 2
    assert re.fullmatch(f"system.toml:{refusal}.*\n", result.stderr)
