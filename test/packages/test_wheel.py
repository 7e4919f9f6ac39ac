"""The wheel, installed outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, SOURCE
from installing import attempt, boot_new_system, output, package, pip_install

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a b") / "venv"
    mask = os.umask(0o077)
    try:
        pip_install(folder, "--no-index", package("whl"))
    finally:
        os.umask(mask)
    return folder


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAIRN_BUILD", "absent")


def test_a_new_system_boots_to_a_shell_and_gives_a_profile(venv):
    assert re.search(r"% +vmm \w+: vmm::", boot_new_system(venv, "profile"))


def test_the_other_commands_have_their_files(venv):
    def command(*arguments):
        return output(venv / "bin/cairn", *arguments)

    command("image", "initrd", "-o", "initrd.img")
    assert Path("initrd.img").read_bytes() == (BUILD / "guest/initrd.img").read_bytes()
    Path("system.toml").write_text(
        '[[guest]]\nname = "vault"\nkernel = "cairn:guest/vmlinuz"\ninitrd = "initrd.img"\n'
        'disks = [{ partition = "data" }]\n'
        '[[guest.trusted]]\nprogram = "/bin/busybox"\nlisten = [80]\n'
    )
    assert command("graph", ".") == output(BUILD / "bin/cairn", "graph", ".")
    start = re.search(r"(?m)^0*(\w+) T _start$", output("nm", BUILD / "cairn/vmm"))[1]
    Path("log").write_text(f"[root] backtrace of vmm: 0x{start}\n")
    assert re.search(r"_start at lib/", command("backtrace", "log"))


def test_what_is_left_out_is_explained(venv):
    shutil.copy(SOURCE / "examples/driver-vm/system.toml", ".")
    text = Path("system.toml").read_text().replace("../../build/", "cairn:")
    Path("system.toml").write_text(text)
    result = attempt(venv / "bin/cairn", "check", ".")
    assert result.returncode == 2
    assert 'apt install linux-image-amd64, and add kernel = "/vmlinuz"' in result.stderr


def test_the_notice_leads_to_the_sources_of_what_is_carried(venv):
    (files,) = venv.glob("lib/*/site-packages/cairn/files")
    notice = (files / "licences/NOTICE").read_text()
    for name, file in {"linux": "vmlinuz", "busybox": "initrd/bin/busybox"}.items():
        version = re.search(rf"/package/{name}/(.+)/", notice)[1]
        assert f"Debian {version}".encode() in (files / "guest" / file).read_bytes()
    assert "END OF TERMS AND CONDITIONS" in notice


def test_a_build_without_make_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "/absent")
    result = attempt(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=SOURCE)
    assert result.returncode == 1
    assert result.stderr.endswith("apt install make\n")
