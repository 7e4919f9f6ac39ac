"""Sets the figures of disk requests beside each other and their targets."""

from collections.abc import Iterator, Sequence

from counts import RECOVERY_TARGET, added_to_bare, exit_rows
from disk import FAST, MODES, SERVICES, SYSTEMS, WORKLOADS, Figures, Workload
from tables import Rows, table

TITLES = {
    "bare": "Bare Linux",
    "kvm": "KVM",
    **{mode: f"Cairn, {mode}" for mode in ("assigned", *MODES)},
}
SHARE_TARGET = 0.25
SMALLEST_PAYLOAD = 512


def added(figures: Figures, system: str, workload: Workload) -> int:
    return added_to_bare(figures.costs, system, str(workload))


def share(figures: Figures, workload: Workload) -> float:
    return added(figures, "direct", workload) / added(figures, "kvm", workload)


def by_workload(title: str, rows: Rows, workloads: Sequence[Workload] = WORKLOADS) -> str:
    return table([title, *map(str, workloads)], rows) if rows else ""


def costs_table(figures: Figures) -> str:
    rows: Rows = [
        [TITLES[system], *(str(cost.instructions) for cost in costs.values())]
        for system, costs in figures.costs.items()
    ]
    if tuple(figures.costs) == SYSTEMS:
        rows += [
            [f"Added by {TITLES[system]}", *(added(figures, system, each) for each in WORKLOADS)]
            for system in SYSTEMS[1:]
        ]
        shares = (f"{share(figures, each):.1%}" for each in WORKLOADS)
        rows.append([f"Direct's share of KVM's (target: {SHARE_TARGET:.0%})", *shares])
    return by_workload("Instructions", rows)


def exits_table(figures: Figures) -> str:
    return by_workload("Exits", exit_rows(figures.costs, TITLES))


def copies_table(figures: Figures) -> str:
    rows: Rows = [
        [f"{TITLES[mode]}, {workload}", copies.size, copies.steps]
        for mode, found in figures.copies.items()
        for workload, copies in found.items()
    ]
    return table(["Copies", "Bytes", "Counted as instructions"], rows) if rows else ""


def recovery_table(figures: Figures) -> str:
    rows: Rows = [
        [f"`kill {name}`, {mode}", RECOVERY_TARGET, str(each.instructions), each.reset_ms]
        for mode, found in figures.recovery.items()
        for name, each in found.items()
    ]
    return table(["Command", "Target", "Instructions", "Reset, ms"], rows) if rows else ""


def sections(figures: Figures) -> dict[str, str]:
    trials: Rows = [[name, *trial.values()] for name, trial in figures.kvm_trials.items()]
    return {
        "disk": costs_table(figures),
        "disk exits": exits_table(figures),
        "disk copies": copies_table(figures),
        "disk settings": by_workload("KVM's setting", trials, FAST),
        "recovery": recovery_table(figures),
    }


def misses(figures: Figures) -> Iterator[str]:
    for workload in WORKLOADS:
        if tuple(figures.costs) == SYSTEMS and share(figures, workload) > SHARE_TARGET:
            yield f"{workload}: Cairn adds more than {SHARE_TARGET:.0%} of what KVM adds"
        for allowed, mode in enumerate(MODES):
            copies = figures.copies.get(mode, {}).get(str(workload))
            if copies and copies.size >= allowed * workload.kib * 1024 + SMALLEST_PAYLOAD:
                yield f"{workload}: {mode} mode copies {copies.size} bytes for a request"
    for mode, found in figures.recovery.items():
        for service in SERVICES:
            if (count := found[service].instructions.most) > RECOVERY_TARGET:
                yield f"kill {service}, {mode}: {count} is over the target of {RECOVERY_TARGET}"
