"""Checks each model with spin, whole and with each of its omissions."""

import re
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
QUICK = ["ring", "byte_ring"]
SLOW = ["semaphore", "revocation"]
DEADLOCK = "invalid end state"
OMISSION = re.compile(rf"^ +(\w+),? +// ({DEADLOCK}|assertion violated \w+)$", re.MULTILINE)


def text_of(model):
    """With the files that it includes."""
    text = (FOLDER / f"{model}.pml").read_text()
    return text + "".join(map(text_of, re.findall(r'#include "(\w+)\.pml"', text)))


OMISSIONS = [(name, *found) for name in QUICK + SLOW for found in OMISSION.findall(text_of(name))]


def search(folder, model, omission="nothing", *options):
    """Returns the verifier's report. Reaching the limit on depth counts as an error (-b)."""
    for command in (
        ["spin", f"-DOMIT={omission}", "-a", FOLDER / f"{model}.pml"],
        ["gcc", "-w", "-DSAFETY", "-DCOLLAPSE", "-DMEMLIM=1024", "-opan", "pan.c"],
        ["./pan", "-b", "-n", "-m1000000", "-w22", *options],
    ):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "model", QUICK + [pytest.param(model, marks=pytest.mark.long) for model in SLOW]
)
def test_an_exhaustive_search_finds_no_error(tmp_path, model):
    report = search(tmp_path, model)
    assert "Full statespace search" in report and ", errors: 0\n" in report, report
    assert not re.search("not completed|too small|MEMLIM|out of memory", report), report


@pytest.mark.long
@pytest.mark.parametrize(("model", "omission", "error"), OMISSIONS)
def test_a_model_fails_without_a_step(tmp_path, model, omission, error):
    # One omission can cause errors of both kinds, so the other kind is passed over.
    report = search(tmp_path, model, omission, "-A" if error == DEADLOCK else "-E")
    assert f"pan:1: {error} (at depth" in report, report


def test_every_step_that_can_be_omitted_is_tried():
    text = "".join(path.read_text() for path in FOLDER.glob("*.pml") if path.stem != "common")
    assert set(re.findall(r"\b(?:kept|step)\((\w+)", text)) == {name for _, name, _ in OMISSIONS}
