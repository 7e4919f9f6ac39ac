"""Sets a native driver beside a driver VM on the same device: size, memory and restart."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import disk
import disk_systems
import kills
import net
import net_recovery
import net_systems
from cairn.build import Build
from cairn.image import Module
from cairn.module_list import driver_line, image_for
from cairn.system import Driver
from counts import ROUNDS, Cost, Spread
from probe import Probe
from tables import Rows, table

DRIVER_VMS = {
    "nvme": Driver("nvme-vm", "block", (disk_systems.CONTROLLER,), modules=("nvme",)),
    "e1000": Driver("e1000-vm", "net", (net_systems.COMPARED_ID,), modules=("e1000e",)),
}
PARTS = tuple(name for native, vm in DRIVER_VMS.items() for name in (native, vm.name))
NET_WORKLOADS = [each for each in net.WORKLOADS if each.title.startswith(("TCP", "Request"))]


@dataclass(frozen=True)
class Footprint:
    image_kib: int
    memory_kib: int
    restart: Spread
    pause_ms: int


@dataclass
class Figures:
    """The outer keys are drivers. The other benchmarks give the `costs` of the native ones."""

    footprints: dict[str, Footprint] = field(default_factory=dict)
    costs: dict[str, dict[str, Cost]] = field(default_factory=dict)


def modules_of(build: Build, name: str) -> list[Module]:
    """The first is the program."""
    if name in DRIVER_VMS:
        is_nic = DRIVER_VMS[name].serves == "net"
        return [build.nic_driver(name) if is_nic else build.disk_driver(name)]
    driver = next(each for each in DRIVER_VMS.values() if each.name == name)
    image = image_for(driver, build)
    return [
        build.component("vmm", driver_line(driver, image, "driver", "modules")),
        Module(image.kernel, "file name=driver"),
        Module(Path("modules.img"), "file name=modules", image.initrd),
    ]


def stats(probe: Probe, name: str) -> dict[str, Any]:
    probe.manage("stats --json")
    probe.await_answer()
    components: list[dict[str, Any]] = json.loads(probe.heard["manage/1"])
    return next(each for each in components if each["name"] == name)


def restart(probe: Probe, name: str, resume: Callable[[], None]) -> kills.Kill:
    """The one time is the machine's milliseconds until a request has passed."""

    def resume_when_started() -> list[int]:
        probe.await_answer()
        resume()
        return []

    began = stats(probe, "root")["uptime_us"]
    probe.instructions_at_rest()
    instructions, _ = kills.kill(probe, name, resume_when_started)
    return instructions, [round((stats(probe, "root")["uptime_us"] - began) / 1000)]


def footprint(
    probe: Probe, name: str, modules: Sequence[Module], resume: Callable[[], None]
) -> Footprint:
    size = sum(len(each.data or each.path.read_bytes()) for each in modules)
    usage = stats(probe, name)
    memory = usage["memory"] + usage["own_memory"] + usage["kernel_memory"]
    instructions, (pause,) = kills.repeat(lambda: restart(probe, name, resume))
    return Footprint(size >> 10, memory >> 10, instructions, pause)


def measure_disk(build: Build, name: str, figures: Figures) -> None:
    modules = modules_of(build, name)
    with disk_systems.client(build, "bounce", modules) as client:

        def read() -> None:
            client.probe.say(f"{disk.SLOW.command(1)}\n")
            client.probe.expect(client.channel, "ok\n")

        if name not in DRIVER_VMS:
            figures.costs[name] = disk.measure_costs(client, disk.FAST)
        figures.footprints[name] = footprint(client.probe, name, modules, read)


def measure_nic(build: Build, name: str, figures: Figures) -> None:
    modules = modules_of(build, name)
    image = net_systems.bridged_image(build, net_systems.linux(build), modules)
    with net_systems.in_guest(image) as system, system.using_nic(0):
        probe = system.probe

        def await_link() -> None:
            probe.expect(name, "the link is up")

        def echo() -> None:
            await_link()
            peer.take_turn()

        # Its first report of the link may have come already, or not yet.
        probe.manage(f"kill {name}")
        await_link()
        for workload in NET_WORKLOADS if name not in DRIVER_VMS else ():
            with system.conversation(workload.turn) as peer:
                cost = Cost.of(net.measure_rounds(probe, peer, workload, ROUNDS))
            figures.costs.setdefault(name, {})[workload.title] = cost
        with system.conversation(net_recovery.ECHO) as peer:
            figures.footprints[name] = footprint(probe, name, modules, echo)


def measure(build: Build, chosen: Sequence[str]) -> Figures:
    figures = Figures()
    for name in chosen:
        print(f"Drivers: {name}", file=sys.stderr)
        (measure_disk if name.startswith("nvme") else measure_nic)(build, name, figures)
    return figures


def sections(figures: Figures) -> dict[str, str]:
    sizes: Rows = [
        [f"`{name}`", each.image_kib, each.memory_kib, str(each.restart), each.pause_ms]
        for name, each in figures.footprints.items()
    ]
    costs: Rows = [
        [f"`{name}`: {title}", str(cost.instructions), f"{sum(cost.exits.values()):.2f}"]
        for name, found in figures.costs.items()
        for title, cost in found.items()
    ]
    header = ["Driver", "Image, KiB", "Memory, KiB", "Restart, instructions", "Pause, ms"]
    return {
        "drivers": table(header, sizes) if sizes else "",
        "driver costs": table(["Through", "Instructions", "Exits"], costs) if costs else "",
    }
