"""`cairn init`, whose system must work as it is."""

import argparse
import os
import re
import tomllib
from pathlib import Path

import pytest

from cairn.build import Build
from cairn.commands import checked_system
from cairn.errors import RefusedError
from cairn.keys import schema_text
from cairn.starter import init
from harness import BUILD, PROMPT, cairn, outcome, shell


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init_in(folder, build=BUILD):
    init(argparse.Namespace(folder=Path(folder)), Build(build))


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


def test_the_guest_comes_from_the_build_wherever_that_is(tmp_path):
    build = tmp_path / 'a "b\\c\n\x7f\u00e9\U0001f600'
    with pytest.raises(RefusedError, match="vmlinuz is missing"):
        init_in("new", build)
    assert not Path("new").exists()
    build.symlink_to(BUILD)
    init_in("new", build)
    (guest,) = tomllib.loads(Path("new/system.toml").read_text())["guest"]
    assert guest["kernel"] == str(build / "guest/vmlinuz")


@pytest.mark.long
def test_a_new_system_boots_to_a_shell(start):
    assert outcome(start("init"))[0] == 0
    with cairn("run", ".") as session:
        session.expect(PROMPT)
        assert shell(session, "uname -s") == "Linux"
        session.send("poweroff\n")
        assert session.wait() == 0
