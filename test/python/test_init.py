"""`cairn init`, whose system must work as it is."""

import argparse
import os
import re
from pathlib import Path

import pytest

from cairn.build import Build
from cairn.commands import checked_system
from cairn.errors import RefusedError
from cairn.keys import schema_text
from cairn.starter import init
from harness import BUILD, build_with_vmm, outcome


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init_in(folder):
    init(argparse.Namespace(folder=Path(folder)), Build(BUILD))


def test_a_new_system_passes_the_check_and_names_its_schema(start):
    hint = "a b/c/system.toml: one Linux guest; to boot it: cairn run 'a b/c'\n"
    assert outcome(start("init", "a b/c")) == (0, hint, "")
    assert outcome(start("check", "a b/c")) == (0, "a b/c/system.toml: ok: hello (256M)\n", "")
    named = re.match(r"#:schema (.*)\n", Path("a b/c/system.toml").read_text())[1]
    assert Path("a b/c", named).read_text() == schema_text()


def test_the_suggested_keys_work():
    init_in(".")
    path = Path("system.toml")
    path.write_text(re.sub(r"(?m)^# (?=\w+ = |\[\[)", "", path.read_text()))
    system = checked_system(path, Build(BUILD))
    assert len(system.disks()) == len(system.nics()) == 1


def test_nothing_is_replaced():
    Path("system.schema.json").write_text("mine")
    init_in(".")
    Path("system.toml").write_text("mine")
    Path("linked").mkdir()
    Path("linked/system.toml").symlink_to("absent")
    for name, cause in {".": "exists", "linked": "exists", "system.toml": "is no folder"}.items():
        with pytest.raises(RefusedError, match=cause):
            init_in(name)
    assert Path("system.toml").read_text() == Path("system.schema.json").read_text() == "mine"
    assert os.listdir("linked") == ["system.toml"]


def test_the_guest_is_that_of_whichever_cairn_reads_the_file(tmp_path, start):
    init_in(".")
    other = build_with_vmm(tmp_path, BUILD / "boot/vmm")
    status, _, errors = outcome(start("check", ".", build=other))
    assert status == 2
    assert f'kernel "{other}/guest/vmlinuz" does not exist' in errors
    (other / "guest").symlink_to(BUILD / "guest")
    assert outcome(start("check", ".", build=other))[0] == 0
