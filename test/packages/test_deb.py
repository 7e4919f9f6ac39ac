"""The Debian package, unpacked into a scratch folder, and its script for update-grub."""

import argparse
import os
import re
import shlex
import shutil
import urllib.parse
from pathlib import Path

import pytest

from cairn import menu
from cairn.build import Build
from cairn.errors import RefusedError
from cairn.keys import schema_text
from harness import BUILD, linux, system_file
from installing import attempt, output, package

pytestmark = pytest.mark.xdist_group("deb")

# In place of GRUB's library, whose probes need a real disk.
LIBRARY = """
grub_warn() { echo "Warning: $*" >&2; }
grub_add_tab() { cat; }
prepare_grub_to_access_device() { echo "search --set=root $1"; }
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb") / "root"
    output("dpkg-deb", "--raw-extract", package("deb"), folder)
    return folder


class Machine:
    """Its /etc and /boot are in a scratch folder."""

    def __init__(self, folder, unpacked):
        self.settings, self.copies = folder / "etc/cairn", folder / "boot/cairn-menu"
        self.menu = folder / "boot/grub/grub.cfg"
        self.menu.parent.mkdir(parents=True)
        shutil.copytree(unpacked / "etc/cairn", self.settings)
        (folder / "grub-mkconfig_lib").write_text(LIBRARY)
        script = (unpacked / "etc/grub.d/90_cairn").read_text()
        script = script.replace("=/usr/lib/", f"={unpacked}/usr/lib/")
        self._script = re.sub("=/(?=etc|boot)", lambda _: f'="{folder}"/', script)
        self._environment = {**os.environ, "pkgdatadir": folder, "GRUB_DEVICE_BOOT": "disk"}

    def entries(self):
        """What the script prints, and its messages."""
        result = attempt("sh", "-c", self._script, env=self._environment)
        assert result.returncode == 0
        return result.stdout, result.stderr

    def update_grub(self):
        text, messages = self.entries()
        assert "Warning" not in messages, messages
        self.menu.write_text(text)
        output("grub-script-check", self.menu)
        return text

    def loaded(self, text):
        """The file and the words of each line that loads one."""
        lines = re.findall(r"(?m)^ +(?:multiboot2|module2 --nounzip) (.*)", text)
        folder = Path(output("grub-mkrelpath", self.copies).removesuffix("\n"))
        return [
            (self.copies / Path(path).relative_to(folder), " ".join(words))
            for path, *words in map(shlex.split, lines)
        ]

    def contents(self, text, start):
        return next(file for file, line in self.loaded(text) if line.startswith(start)).read_bytes()


@pytest.fixture
def machine(tmp_path, unpacked):
    return Machine(tmp_path / "it's; here", unpacked)


def test_the_package_has_its_settings_and_helpers(unpacked):
    conffiles = (unpacked / "DEBIAN/conffiles").read_text().split()
    assert conffiles == ["/etc/cairn/system.toml", "/etc/grub.d/90_cairn"]
    depends = output("dpkg-deb", "--field", package("deb"), "Depends")
    assert {"python3", "libc6", "libstdc++6"} <= set(depends.replace(",", "").split())
    schema = re.match("#:schema /(.*)", (unpacked / "etc/cairn/system.toml").read_text())[1]
    assert (unpacked / schema).read_text() == schema_text()
    completion = (unpacked / "usr/share/bash-completion/completions/cairn").read_text()
    assert completion == output(unpacked / "usr/bin/cairn", "completion", "bash")


def test_a_wrong_system_leaves_the_last_good_entries(machine):
    good = machine.update_grub()
    assert re.findall(r"(?m)^menuentry .* --id (\S+)", good) == ["cairn", "cairn-report"]
    assert machine.contents(good, "file name=vmlinuz") == (BUILD / "guest/vmlinuz").read_bytes()
    assert machine.copies.stat().st_mode & 0o077 == 0

    (machine.settings / "system.toml").write_text("[[guest]]\nname = '}'\n")
    text, messages = machine.entries()
    assert text == good
    assert re.search(r"system.toml:1: .* has no kernel.*\nWarning", messages)
    assert all(file.exists() for file, _ in machine.loaded(text))

    (machine.copies / menu.ENTRIES).write_text("menuentry {\n")
    assert machine.entries()[0] == ""
    shutil.rmtree(machine.copies)
    assert machine.entries()[0] == ""
    (machine.settings / "system.toml").unlink()
    assert machine.entries() == ("", "")


def test_generated_files_are_there_and_text_stays_text(machine):
    cmdline = "a'b\"c $(reboot) ${root}; }\nhalt # \\ \u00e9"
    odd = machine.settings / "{ 'odd' $name }\n.img"
    odd.write_bytes(bytes(512))
    trusted = [{"program": "/bin/busybox", "listen": [80]}]
    guest = linux(cmdline=cmdline, disks=[{"image": odd}], trusted=trusted)
    kernel = BUILD / "guest/generic/vmlinuz"
    driver = {"name": "vmx", "serves": "net", "pci": "15ad:07b0", "kernel": kernel}
    system_file(machine.settings, guest, driver=[driver])
    text = machine.update_grub()
    loaded = machine.loaded(text)
    assert {file for file, _ in loaded} == set(machine.copies.glob("*-*"))
    line = next(line for _, line in loaded if line.startswith("guest"))
    assert urllib.parse.unquote(line.partition(" -- ")[2]) == cmdline
    assert machine.contents(text, "trusted guest=linux")
    assert (BUILD / "boot/agent").read_bytes() in machine.contents(text, "file name=vmx.img")


def test_files_stay_while_grubs_menu_names_them(machine):
    def use(data):
        (machine.settings / "seed").write_bytes(data * 512)
        system_file(machine.settings, linux(disks=[{"image": "seed"}]))

    def seeds():
        return {file.read_bytes()[:1] for file in machine.copies.glob("*-seed")}

    use(b"1")
    machine.update_grub()
    use(b"2")
    machine.entries()  # Another script then fails, and grub.cfg stays as it was.
    assert seeds() == {b"1", b"2"}
    use(b"3")
    text = machine.update_grub()
    assert seeds() == {b"1", b"3"}
    for file in machine.copies.glob("*-seed"):
        file.write_bytes(b"damaged")
    assert machine.update_grub() == text
    assert seeds() == {b"3"}


def test_a_system_that_would_fill_boot_is_refused(machine, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=menu.RESERVE + (8 << 20))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    options = argparse.Namespace(file=machine.settings, folder=machine.copies)
    with pytest.raises(RefusedError, match=r"needs \d+M more"):
        menu.update(options, Build(BUILD))
    assert not os.listdir(machine.copies)


def test_boot_keeps_room_for_the_next_kernel(tmp_path):
    assert menu.room_to_leave(tmp_path) == menu.RESERVE
    for name, mebibytes in {"vmlinuz-1": 8, "initrd.img-1": 30, "initrd.img-2": 90}.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(mebibytes << 20)
    assert menu.room_to_leave(tmp_path) == (8 + 2 * 90) << 20
