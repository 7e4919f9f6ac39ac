"""What `cairn profile` refuses and writes, without an emulator."""

import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cairn.exit_names import IS_WRITE, MSR, NO_DETAIL
from cairn.flame_graph import flame_graph
from cairn.profile_report import Report, frame_name, report_files
from cairn.recording import Counts, Exit, Site
from fake_console import READY, tagged
from harness import outcome

SVG = "{http://www.w3.org/2000/svg}"
ODD = "</text><script>]]>&\"';\x1b[2J\n"


def frames_in(svg):
    groups = ElementTree.fromstring(svg).iter(f"{SVG}g")
    keys = ("data-depth", "data-start", "data-count")
    return {each.get("data-name"): tuple(int(each.get(key)) for key in keys) for each in groups}


def test_a_frame_lies_on_its_caller_and_a_small_component_keeps_its_details():
    stacks = {
        ("guest",): 10**9,
        ("vmm", "main"): 10_000,
        ("vmm", "main", "minor"): 1000,
        ("vmm", "main", "major"): 2000,
        ("vmm", "main", "negligible"): 1,
    }
    assert frames_in(flame_graph("title", stacks)) == {
        "all": (0, 0, 10**9 + 13_001),
        "guest": (1, 0, 10**9),
        "vmm": (1, 10**9, 13_001),
        "main": (2, 10**9, 13_001),
        "major": (3, 10**9, 2000),
        "minor": (3, 10**9 + 2000, 1000),
    }


def test_names_stay_text(tmp_path):
    counts = Counts(executed=Counter({Site(ODD): 7}), exits=Counter({Exit(ODD, MSR, 1): 1}))
    Report(ODD, counts).write(tmp_path / "odd")
    svg, text, folded, figures = (path.read_text() for path in report_files(tmp_path / "odd.svg"))
    assert len(list(ElementTree.fromstring(svg).iter(f"{SVG}script"))) == 1
    assert [*frames_in(svg)] == ["all", ODD.replace("\x1b", r"\x1b").replace("\n", r"\n")]
    assert "\x1b" not in svg + text + folded + figures
    assert (folded.count("\n"), folded.count(";")) == (1, 0)
    assert json.loads(figures)["components"][ODD]["instructions"] == 7


def test_exits_add_up_by_reason_for_one_operation():
    eoi, efer, halt = (MSR, 0x80B | IS_WRITE), (MSR, 0xC0000080), (0x78, NO_DETAIL)
    counts = Counts(interrupts=Counter({"guest web": 5}))
    for key, (count, cost) in {eoi: (30, 9000), efer: (10, 5000), halt: (10, 20_000)}.items():
        counts.exits[Exit("guest web", *key)] = count
        counts.exit_costs[Exit("guest web", *key)] = cost
    assert list(Report("", counts, operations=10).lines(15))[-8:-1] == [
        "exits  instructions   each  reason, for guest web",
        " 1.00      2,000.00  2,000  HLT",
        " 4.00      1,400.00    350  MSR",
        " 3.00        900.00    300    write 0x80b (EOI)",
        " 1.00        500.00    500    read 0xc0000080 (EFER)",
        " 5.00      3,400.00    680  all",
        " 0.50                       interrupts injected",
    ]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        ("cairn::Result<void> cairn::Ring<cairn::Slot<4u>, 8ul>::push<int>", "Ring::push"),
        ("cairn::Text<8u>::operator<<", "Text::operator<<"),
        ("cairn::Span<int>::operator bool", "Span::operator bool"),
    ],
)
def test_a_frames_name_is_short(function, name):
    assert frame_name(function) == name


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--cpu", "intel"], "Bochs cannot count"), (["-o", "absent/name"], "cannot create")],
)
def test_what_cannot_work_is_refused_before_the_boot(start, machines, options, message):
    status, _, errors = outcome(start("profile", ".", *options))
    assert (status, message in errors) == (2, True)


def test_a_qemu_without_plugins_is_explained(start, machines):
    complaint = "qemu: -plugin: invalid option"
    Path("tools/bin/qemu-system-x86_64").write_text(f"#!/bin/sh\necho {complaint}\nexit 1\n")
    status, _, errors = outcome(start("profile", "."))
    assert (status, errors.splitlines()[1:]) == (2, [complaint])
    assert errors.startswith("this QEMU cannot count for a profile")


def test_until_counts_only_after_from_and_no_stretch_gives_no_report(start, machines):
    process = start("profile", ".", "--from", "begin", "--until", "end")
    machines.boot().send(READY + tagged("web", "end") + tagged("root", "exit status 0"))
    status, output, errors = outcome(process)
    assert (status, errors) == (2, '--from: "begin" never came, so there is no profile\n')
    assert output.endswith("exit status 0\n")
    assert not any(Path().glob("profile.*"))
