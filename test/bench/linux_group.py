"""Workloads of Linux alone: idling, booting, and wake-ups between two vCPUs."""

import contextlib
import time
from collections.abc import Callable, Iterator

import shells
from cairn.build import Build
from counts import Round
from shells import Shell
from systems import COUNTED_COMMAND_LINE, Linux
from tracing import GdbStub
from workloads import Group, Rounds, Workload

# Bare Linux would otherwise spin to measure clocks, whose rates a hypervisor tells its guest, and
# KVM's guest would probe 255 empty PCI buses.
COMMAND_LINE = f"{COUNTED_COMMAND_LINE} tsc_early_khz=1000000 no_timer_check pci=lastbus=0 nokaslr"

# The machine's ACPI timer, where SeaBIOS puts it. It wraps after 4.7 seconds.
TIMER_PORT, TIMER_HERTZ, TIMER_RANGE = 0x608, 3_579_545, 1 << 24
IDLE_SECONDS = 2
WAKE_UPS = 1000
ENDS_OF_BOOT = ("x86_64_start_kernel", "run_init_process")
MOST_FOR_SYMBOLS = 5_000_000_000

IDLE = Workload(name="idle", title="Idle", operation="second")
BOOT = Workload(name="boot", title="Linux, from entry to init", operation="boot")
WAKE = Workload(name="pipe", title="Wake-ups between two vCPUs", operation="wake-up")


def idle_rounds(shell: Shell) -> Rounds:
    def sample() -> tuple[int, int]:
        ticks = shell.probe.monitor(f"i /w {TIMER_PORT:#x}").rpartition("= ")[2]
        return int(ticks, 16), shell.probe.instructions()

    time.sleep(IDLE_SECONDS)  # A boot leaves work for later.
    while True:
        shell.probe.new_log()
        start, before = sample()
        time.sleep(IDLE_SECONDS)
        end, after = sample()
        seconds = (end - start) % TIMER_RANGE / TIMER_HERTZ
        yield Round.of(seconds, after - before, shell.probe.new_log())


def ends_of_boot(shell: Shell) -> list[int]:
    """The addresses of those functions, which `nokaslr` keeps from boot to boot."""
    shell.run(f"grep -Fw -e {' -e '.join(ENDS_OF_BOOT)} /proc/kallsyms", MOST_FOR_SYMBOLS)
    found = (shell.probe.expect(shell.channel, rf"(\w{{16}}) . {name}") for name in ENDS_OF_BOOT)
    return [int(each[1], 16) for each in found]


def run_to(stub: GdbStub, address: int) -> None:
    for command in (f"Z1,{address:x},1", "c", f"z1,{address:x},1"):
        stub.ask(command)


def boot_rounds(shell: Shell) -> Rounds:
    """Firmware, loaders and the kernel's unpacking, which differ, come before the count."""
    kernel, init = ends_of_boot(shell)
    while True:
        shell.probe.ask("set-action", {"reboot": "reset"})
        with shell.probe.debugger() as stub:
            shell.probe.say("reboot -f\n")
            run_to(stub, kernel)
            start = shell.probe.instructions()
            shell.probe.new_log()
            run_to(stub, init)
            taken = Round.of(1, shell.probe.instructions() - start, shell.probe.new_log())
        shell.start()
        yield taken


@contextlib.contextmanager
def boot_one_cpu(build: Build, system: str) -> Iterator[Callable[[Workload], Rounds]]:
    linux = Linux(build.product("guest/vmlinuz"), build.product("guest/initrd.img"), COMMAND_LINE)
    with shells.without_devices(build, system, linux) as shell:
        yield (lambda workload: idle_rounds(shell) if workload == IDLE else boot_rounds(shell))


@contextlib.contextmanager
def boot_two_cpus(build: Build, system: str) -> Iterator[Callable[[Workload], Rounds]]:
    """The machine has one CPU, so on bare Linux both processes share that."""
    linux = Linux(build.product("guest/vmlinuz"), build.product("bench/wake-client.img"))
    with shells.without_devices(build, system, linux, cpus=2) as shell:
        command = f"wake-client {0 if system == 'bare' else 1} $line"
        yield lambda _: shell.differences(command, WAKE_UPS)


GROUPS = [Group("linux", [IDLE, BOOT], boot_one_cpu), Group("wake", [WAKE], boot_two_cpus)]
