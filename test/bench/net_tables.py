"""Sets the figures of the network beside each other and their targets."""

from collections.abc import Iterator, Sequence

from counts import RECOVERY_TARGET, added_to_bare, exit_rows
from net import FULL_FRAME, FULL_FRAMES, SMALL_FRAMES, SYSTEMS, WORKLOADS, Figures, Workload
from paths import DEAR
from tables import Rows, table, verdict

TITLES = {"bare": "Bare Linux", "kvm": "KVM", "cairn": "Cairn"}
SHARE_TARGET = 0.5
FRAME_TARGET = 600
CORE_HERTZ = 3_000_000_000
LINE_BITS = 10_000_000_000
PREAMBLE_AND_GAP = 20
FULL_FRAMES_A_SECOND = LINE_BITS // (8 * (FULL_FRAME + PREAMBLE_AND_GAP))
FRAME_PROGRAMS = ("netsvc", "ixgbe")


def is_compared(figures: Figures) -> bool:
    return tuple(figures.costs) == SYSTEMS


def added(figures: Figures, system: str, workload: Workload) -> int:
    return added_to_bare(figures.costs, system, workload.title)


def meets_share(figures: Figures, workload: Workload) -> bool:
    return added(figures, "cairn", workload) <= SHARE_TARGET * added(figures, "kvm", workload)


def by_workload(title: str, rows: Rows, workloads: Sequence[Workload] = WORKLOADS) -> str:
    return table([title, *(each.title for each in workloads)], rows) if rows else ""


def costs_table(figures: Figures) -> str:
    header = ["Instructions", *(TITLES[system] for system in figures.costs)]
    rows: Rows = [
        [each.title, *(str(costs[each.title].instructions) for costs in figures.costs.values())]
        for each in WORKLOADS
    ]
    if is_compared(figures):
        header += ["KVM adds", "Cairn adds", "Share", f"Target: {SHARE_TARGET:.0%}"]
        for row, workload in zip(rows, WORKLOADS, strict=True):
            theirs, ours = (added(figures, system, workload) for system in SYSTEMS[1:])
            share = f"{ours / theirs:.0%}" if theirs > 0 else None
            row += [theirs, ours, share, verdict(meets_share(figures, workload))]
    return table(header, rows) if figures.costs else ""


def exits_table(figures: Figures) -> str:
    return by_workload("Exits", exit_rows(figures.costs, TITLES))


def program_rows(figures: Figures, workloads: Sequence[Workload], names: Sequence[str]) -> Rows:
    found = [figures.breakdowns[each.title].programs for each in workloads]
    return [[name, *(each.get(name, 0) for each in found)] for name in names]


def breakdown_rows(figures: Figures, workloads: Sequence[Workload]) -> Rows:
    rows = program_rows(figures, workloads, ("guest", "vmm", "netsvc", "e1000", "kernel"))
    for kind in DEAR:
        counts = [figures.breakdowns[each.title].dear[kind] for each in workloads]
        if any(counts):
            rows.append([f"*{kind}*", *(f"{count:.2f}" for count in counts)])
    return rows


def programs_table(figures: Figures) -> str:
    rows = breakdown_rows(figures, WORKLOADS) if "cairn" in figures.costs else []
    return by_workload("Under Cairn", rows)


def frame_cost(figures: Figures, workload: Workload, names: Sequence[str] = FRAME_PROGRAMS) -> int:
    return sum(figures.breakdowns[workload.title].programs[name] for name in names)


def core_share(figures: Figures, workload: Workload) -> float:
    """At one instruction a cycle. The kernel is charged in full, the guest's exits included."""
    cycles = frame_cost(figures, workload, (*FRAME_PROGRAMS, "kernel"))
    return cycles * FULL_FRAMES_A_SECOND / CORE_HERTZ


def has_frames(figures: Figures) -> bool:
    return SMALL_FRAMES[0].title in figures.breakdowns


def frames_table(figures: Figures) -> str:
    if not has_frames(figures):
        return ""
    workloads = [*SMALL_FRAMES, *FULL_FRAMES]
    small = (verdict(frame_cost(figures, each) <= FRAME_TARGET) for each in SMALL_FRAMES)
    rows: Rows = [
        *program_rows(figures, workloads, FRAME_PROGRAMS),
        ["**Together**", *(frame_cost(figures, each) for each in workloads)],
        ["Of those, steps of copies", *(figures.breakdowns[w.title].copy_steps for w in workloads)],
        [f"Target: {FRAME_TARGET}", *small, *(None for _ in FULL_FRAMES)],
        *program_rows(figures, workloads, ["kernel", "vmm"]),
    ]
    return by_workload("Instructions for a frame", rows, workloads)


def estimate_table(figures: Figures) -> str:
    if not has_frames(figures):
        return ""
    rows: Rows = []
    for workload in FULL_FRAMES:
        terms = (frame_cost(figures, workload, [name]) for name in (*FRAME_PROGRAMS, "kernel"))
        share = core_share(figures, workload)
        total = f"({' + '.join(map(str, terms))}) x {FULL_FRAMES_A_SECOND:,}"
        rows.append([workload.title, total, f"{share:.0%}", verdict(share <= 1)])
    header = ["Estimate", "(netsvc + ixgbe + kernel) x frames a second", "Of 3 GHz", "Target: 100%"]
    return table(header, rows)


def recovery_table(figures: Figures) -> str:
    rows: Rows = [
        [
            f"`kill {driver}`",
            *(RECOVERY_TARGET, str(each.instructions)),
            *(each.reset_ms, each.driver_ms, each.link_ms),
        ]
        for driver, each in figures.recovery.items()
    ]
    header = ["Command", "Target", "Instructions", "Reset, ms", "Driver's waits, ms", "Link, ms"]
    return table(header, rows) if rows else ""


def sections(figures: Figures) -> dict[str, str]:
    steps: Rows = [[TITLES[name], *each.values()] for name, each in figures.string_steps.items()]
    trials: Rows = [[name, *each.values()] for name, each in figures.kvm_trials.items()]
    return {
        "net": costs_table(figures),
        "net exits": exits_table(figures),
        "net copies": by_workload("Steps of string instructions", steps),
        "net programs": programs_table(figures),
        "net settings": by_workload("KVM's setting", trials),
        "frames": frames_table(figures),
        "line rate": estimate_table(figures),
        "net recovery": recovery_table(figures),
    }


def misses(figures: Figures) -> Iterator[str]:
    for workload in WORKLOADS:
        if is_compared(figures) and not meets_share(figures, workload):
            yield f"{workload.title}: Cairn adds more than {SHARE_TARGET:.0%} of what KVM adds"
    for driver, recovery in figures.recovery.items():
        if (count := recovery.instructions.most) > RECOVERY_TARGET:
            yield f"kill {driver}: {count} is over the target of {RECOVERY_TARGET}"
    if not has_frames(figures):
        return
    for workload in SMALL_FRAMES:
        if (cost := frame_cost(figures, workload)) > FRAME_TARGET:
            yield f"{workload.title}: {cost} is over the target of {FRAME_TARGET}"
    for workload in FULL_FRAMES:
        if core_share(figures, workload) > 1:
            yield f"{workload.title}: one core is estimated to have no room for 10 Gb/s"
