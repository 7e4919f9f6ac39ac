"""Workloads on an ext4 file system: a compile, sysbench's file I/O, SQLite and deep queues."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import disk_systems
import shells
import workloads
from cairn.build import Build
from cairn.emulator import Machine
from counts import Round
from disk_systems import KVM_SETTINGS, NO_SCHEDULER
from shells import Shell
from workloads import COMPARED, Group, Rounds

MOST_FOR_COMPILE = 5_000_000_000
KVM_SETTING = "native, iothread"  # The cheapest for sysbench and for SQLite.
ROOT = "/mnt"
SYSBENCH = "sysbench fileio --file-num=8 --file-total-size=8M --file-extra-flags=direct"
RANDOM_IO = f"{SYSBENCH} --file-test-mode=rndrw --threads=20 --time=0 --rand-seed=1"


@dataclass(frozen=True, kw_only=True)
class Workload(workloads.Workload):
    rounds: Callable[[Shell], Rounds]


def in_root(command: str) -> str:
    return f"chroot {ROOT} {command}"


def compile_rounds(shell: Shell) -> Rounds:
    make = in_root("make -s -C /bzip2")
    cold = f"{make} clean && sync && echo 3 >/proc/sys/vm/drop_caches"
    check = (
        f"{in_root('/bzip2/bzip2')} -d <{ROOT}/bzip2/sample3.bz2 | cmp - {ROOT}/bzip2/sample3.ref"
    )
    while True:
        shell.run(cold)
        with shell.serving(f"{make} -j4 CFLAGS=-O0 bzip2 >/dev/null"):
            instructions, log = shell.count("go", MOST_FOR_COMPILE)
        shell.run(check)
        yield Round.of(1, instructions, log)


def sysbench_rounds(shell: Shell) -> Rounds:
    """Checksums would be most of the work, so only a run that is not counted has them."""
    shell.run(in_root(f"{SYSBENCH} --validate prepare >/dev/null"))
    shell.run(in_root(f"{RANDOM_IO} --validate --events=100 run >/dev/null"))
    done = 'grep -q "total number of events: *$line$"'
    yield from shell.differences(in_root(f"{RANDOM_IO} --events=$line run | {done}"), 2000)


def sqlite_rounds(shell: Shell) -> Rounds:
    """Each insert is a transaction, which syncs the rollback journal and the database."""
    table = "pragma synchronous = full; drop table if exists t; create table t(n, data);"
    inserts = "yes 'insert into t values(1, randomblob(100));' | head -n $line"
    script = f"{{ echo '{table}'; {inserts}; echo 'select sum(n) from t;'; }}"
    return shell.differences(f'[ "$({script} | {in_root("sqlite3 -bail /db")})" = $line ]', 40)


def reads(depth: int, tenfold_of: str | None = None) -> Workload:
    command = f"echo 0 r 4 {depth} $line | {in_root('disk-client /pages')} >/dev/null"
    return Workload(
        name=f"depth{depth}",
        title=f"4 KiB reads, queue depth {depth}",
        operation="read",
        systems=["cairn"],
        tenfold_of=tenfold_of,
        rounds=lambda shell: shell.differences(command, 1200),
    )


def fill(build: Build, root: Path) -> None:
    root.mkdir()
    busybox = build.product("guest/initrd/bin/busybox")
    command = [str(busybox), "cpio", "-idmF", str(build.product("bench/files.img"))]
    subprocess.run(command, cwd=root, capture_output=True, check=True)
    (root / "tmp").mkdir(exist_ok=True)
    for name in ("cat", "rm", "sh"):  # For make.
        (root / "bin" / name).symlink_to("busybox")
    disk_systems.write_pages(root / "pages")


@contextlib.contextmanager
def boot(build: Build, system: str) -> Iterator[Callable[[Workload], Rounds]]:
    number = [*KVM_SETTINGS].index(KVM_SETTING) if system == "kvm" else 0
    device = disk_systems.devices(system)[number]
    with disk_systems.disk_of(build, lambda root: fill(build, root)) as disk:
        machine = Machine(disks=[disk], arguments=shells.WITHOUT_CODE)
        mode = "direct" if system == "cairn" else system
        with disk_systems.shell_on(build, mode, machine) as shell:
            # The emulator would translate a library anew for each address that it is given.
            shell.run(f"{NO_SCHEDULER} && sysctl -qw kernel.randomize_va_space=0")
            shell.run(f"mount -o noatime,noinit_itable {device} {ROOT}")
            yield lambda workload: workload.rounds(shell)


SYSTEMS = (*COMPARED, "bounce")
WORKLOADS = [
    Workload(
        name="compile",
        title="Compiling bzip2",
        operation="build",
        systems=SYSTEMS,
        least_speed=0.995,
        rounds=compile_rounds,
    ),
    Workload(
        name="sysbench",
        title="sysbench file I/O",
        operation="request",
        systems=SYSTEMS,
        rounds=sysbench_rounds,
    ),
    Workload(
        name="sqlite",
        title="SQLite with fsync",
        operation="transaction",
        systems=SYSTEMS,
        rounds=sqlite_rounds,
    ),
    reads(depth=12),
    reads(depth=120, tenfold_of="depth12"),
]
GROUP = Group("files", WORKLOADS, boot)
