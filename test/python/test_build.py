"""Set-up, fetching, the ring-0 count and incremental builds, on made-up machines and mirrors."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from cairn.archive import download
from harness import SOURCE, on_terminal


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Holds one tarball, and gives the arguments that fetch it."""
    (tmp_path / "pool/main").mkdir(parents=True)
    tarball = tmp_path / "pool/main/thing.tar.gz"
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(SOURCE / "LICENSE", "thing-1/LICENSE")
    monkeypatch.setenv("DEBIAN_MIRROR", tmp_path.as_uri())
    return ["source", tarball.name, hashlib.sha256(tarball.read_bytes()).hexdigest()]


def fetch_command(folder):
    return [sys.executable, SOURCE / "tools/fetch.py", folder]


def test_concurrent_fetches_share_one_download(tmp_path, mirror):
    (tmp_path / ".thing.partial/interrupted").mkdir(parents=True)
    command = [*fetch_command(tmp_path / "thing"), *mirror]
    fetches = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    assert sum("FETCH" in fetch.communicate()[1] for fetch in fetches) == 1
    assert [fetch.returncode for fetch in fetches] == [0, 0, 0]
    assert sorted(os.listdir(tmp_path / "thing")) == [".unpacked", "LICENSE"]


def test_a_download_with_another_hash_is_refused(tmp_path, mirror):
    result = run(*fetch_command(tmp_path / "thing"), *mirror[:2], "0" * 64)
    assert result.returncode == 1
    assert f"its SHA-256 is {mirror[2]}" in result.stderr
    assert not (tmp_path / "thing").exists()


def test_an_unsigned_index_is_refused(tmp_path, mirror):
    (tmp_path / "dists/bookworm").mkdir(parents=True)
    (tmp_path / "dists/bookworm/InRelease").write_text("Suite: stable\n")
    result = run(*fetch_command(tmp_path / "guest"), "packages", "amd64", "busybox-static")
    assert result.returncode == 1
    assert "is not signed" in result.stderr


@pytest.mark.parametrize(
    ("sources", "override", "wanted"),
    [
        (["main bookworm", "safe bookworm-security"], "", ("main", "safe")),
        (["main bookworm"], "", ("main", "debian-security")),
        (["main bookworm", "safe bookworm-security"], "file:/own/", ("own", "own-security")),
    ],
)
def test_security_updates_have_a_mirror_of_their_own(sources, override, wanted, monkeypatch):
    def apt(*query):
        pairs = map(str.split, sources)
        return "".join(f"file:/{name}/\n" for name, suite in pairs if f"Release: {suite}" in query)

    monkeypatch.setenv("DEBIAN_MIRROR", override)
    monkeypatch.setattr("cairn.archive.ask_apt", apt)
    monkeypatch.setattr("cairn.archive.read_with_progress", str.encode)
    for name, path in zip(wanted, ("pool/main/a.deb", "pool/updates/main/a.deb"), strict=True):
        assert download(path, None).decode().endswith(f"/{name}/{path}")


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """A copy of the script, for a user who is not root on a machine without a cross compiler."""

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def on(system):
        (tmp_path / "os-release").write_text(system)
        original = (SOURCE / "tools/set-up").read_text()
        script("set-up", original.replace("/etc/os-release", str(tmp_path / "os-release")))
        return [tmp_path / "set-up", "cross"]

    script("id", "echo 1000")
    script("apt-get", "exit 1")
    script("sudo", f'echo "$*" >>{tmp_path}/sudo.log; ln -sf /bin/true {tmp_path}/made-up-g++')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CROSS_COMPILE", "made-up-")
    return on


DEBIAN_12 = "ID=debian\nVERSION_ID=12\n"


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 1)])
def test_set_up_asks_before_it_uses_sudo(tmp_path, set_up, answer, status):
    with on_terminal(*set_up(DEBIAN_12)) as session:
        session.expect("g++-x86-64-linux-gnu")
        session.expect("[y/N] ")
        assert not (tmp_path / "sudo.log").exists()
        session.send(f"{answer}\r")
        assert session.wait() == status
    assert (tmp_path / "sudo.log").exists() == (answer == "y")


@pytest.mark.parametrize(
    ("system", "message"),
    [(DEBIAN_12, "no terminal"), ("ID=fedora\n", "sudo dnf install gcc-c++-x86_64-linux-gnu")],
)
def test_set_up_names_what_it_cannot_install(tmp_path, set_up, system, message):
    result = run(*set_up(system))
    assert result.returncode == 1
    assert "sudo apt install --no-install-recommends g++-x86-64-linux-gnu" in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "sudo.log").exists()


@pytest.mark.parametrize(("limit", "status"), [("4", 0), ("3", 1)])
def test_the_ring0_count_includes_assembly_and_linker_scripts(tmp_path, limit, status):
    (tmp_path / "a.cpp").write_text("// A comment.\n\nint a;\n")
    (tmp_path / "b.S").write_text("#define B 1\nnop\n")
    (tmp_path / "c.ld").write_text("/* A comment. */\nENTRY(start)\n")
    result = run(SOURCE / "tools/ring0-size", limit, *tmp_path.iterdir())
    assert result.returncode == status
    assert "4 lines of code in 3 files" in result.stdout


def test_make_rebuilds_exactly_what_a_change_affects(tmp_path, monkeypatch):
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    shutil.copytree(SOURCE / "mk", tmp_path / "mk")
    shutil.copy(SOURCE / "Makefile", tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("tools").mkdir()
    Path("tools/set-up").symlink_to("/bin/true")
    Path("tools/build.mk").write_text(
        "$(call program,$(BUILD)/p,host,$(wildcard tools/*.cpp))\nproducts += $(BUILD)/p\n"
    )
    Path("tools/a.hpp").write_text("")
    Path("tools/a.cpp").write_text('#include "tools/a.hpp"\nint main() {}\n')
    Path("tools/b.cpp").write_text("int b;\n")

    def made(*variables):
        result = run("make", "BUILD=build", *variables)
        assert result.returncode == 0, result.stderr
        return sorted(line.split()[1] for line in result.stdout.splitlines() if line[0] == " ")

    assert made() == ["build/p", "mk/precompiled.hpp", "tools/a.cpp", "tools/b.cpp"]
    assert made() == []
    Path("tools/a.hpp").write_text("\n")
    assert made() == ["build/p", "tools/a.cpp"]
    Path("tools/b.cpp").unlink()
    assert made() == ["build/p"]
    assert made("flags.host=-I. -O2") == ["build/p", "mk/precompiled.hpp", "tools/a.cpp"]
