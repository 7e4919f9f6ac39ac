"""The examples, made and run by the commands in their comments."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess

import pytest

from disk_images import make_server_disk
from harness import BUILD, PROMPT, SOURCE, Control, System, cairn
from manual import blocks
from outside import outside
from trusted import Site

pytestmark = pytest.mark.long

UNBUFFERED = os.environ | {"PYTHONUNBUFFERED": "1"}


@contextlib.contextmanager
def example(name, folder):
    """Gives the system, its surroundings and the comment's other commands. Works in `folder`."""
    shutil.copytree(SOURCE / "examples" / name, folder / "examples" / name)
    (folder / "build").mkdir()
    for part in ("bin", "guest"):
        (folder / "build" / part).symlink_to(BUILD / part)
    text = (folder / "examples" / name / "system.toml").read_text().replace("\\\n#", "")
    commands = list(map(shlex.split, re.findall(r"(?m)^#   (.*?)(?: +\(.*\))?$", text)))
    others = [each for each in commands if each[0] != "build/bin/cairn" or each[1] == "ctl"]
    *first, run = (each[1:] for each in commands if each not in others)
    with contextlib.chdir(folder), outside() as world:
        for arguments in first:
            with cairn(*arguments) as session:
                assert session.wait() == 0, session.output
        ctl = Control(folder / "control.sock")
        with cairn(*run, "--control", ctl.path, through=world.enter) as session:
            yield System(session, ctl), world, others


def test_curl_fetches_a_page_from_nginx(tmp_path):
    with example("nginx", tmp_path) as (system, world, [curl]):
        system.session.expect("nginx is listening")
        system.await_leases("web", 1)
        head, page = world.run(*curl, "--noproxy", "*", "--include").split(b"\r\n\r\n")
        assert b"\r\nServer: nginx" in head
        assert page == (SOURCE / "examples/nginx/files/srv/index.html").read_bytes()
        system.session.expect('"GET / HTTP/1.1" 200')


def test_the_firewall_publishes_two_servers_and_keeps_them_in(tmp_path):
    with example("firewall", tmp_path) as (system, world, [curl]):
        system.session.expect_all("The firewall is up", "shop is listening", "wiki is listening")
        for guest, count in {"firewall": 2, "shop": 1, "wiki": 1}.items():
            system.await_leases(guest, count)
        assert world.run(*curl, "--noproxy", "*") == b"This is the shop.\nThis is the wiki.\n"

        system.run("firewall", "ping -c 1 -W 60 10.0.2.2")
        system.run("shop", "! ping -c 1 -W 1 10.0.2.2")
        refused = "/usr/sbin/nft list chain ip firewall forward | grep 'packets [1-9]'"
        system.run("firewall", f"until {refused}; do sleep 1; done")


def test_in_the_vault_only_curl_reaches_the_host_and_only_one_port(tmp_path):
    with example("vault", tmp_path) as (system, world, [server, *commands]):
        announcing = world.start(*server, stdout=subprocess.PIPE, env=UNBUFFERED)
        assert b"port 8080" in announcing.stdout.readline()
        system.session.expect("[console] ready")
        site = Site(system, world, tmp_path)
        allowed, refused, untrusted = (site.attempt(shlex.join(each)) for each in commands)
    assert (allowed[0], refused[0], untrusted[0]) == (0, 7, 1)
    assert (SOURCE / "examples/vault/system.toml").read_text() in allowed[1]
    assert "Permission denied" in refused[1]
    assert "Network is unreachable" in untrusted[1]


def test_a_guest_mounts_the_disk_that_it_drives(tmp_path):
    with example("assigned", tmp_path) as (system, world, [devices]):
        system.session.expect(PROMPT)
        assert re.search(rb"00:04\.0 .* db +yes", world.run(*devices))
        system.run("db", "mount /dev/nvme0n1p1 /mnt && test -d /mnt/lost+found")


def test_the_network_comes_back_with_its_driver_vm(tmp_path):
    ping = "until ping -c 1 -W 1 10.0.2.2; do :; done >/dev/null"
    with example("driver-vm", tmp_path) as (system, world, [kill]):
        system.session.expect(PROMPT)
        system.run("web", ping)
        world.run(*kill)
        system.run("web", ping)
        assert system.ctl.life("vmx") == ("running", 2)


def test_the_server_boots_its_own_grub(tmp_path):
    make_server_disk(tmp_path / "server.qcow2")
    with example("server", tmp_path) as (system, _, _):
        system.session.expect("[server] Loading Linux ...")
        system.session.expect(PROMPT)
        system.session.send("poweroff\n")
        assert system.session.wait() == 0


def test_three_guests_of_which_one_manages(tmp_path):
    [asking] = (each for each in blocks("sh", page="managing.md") if "ttyS1" in each.text)
    with example("three", tmp_path) as (system, world, [listing]):
        system.session.expect_all(*(rf"\[{name}\] {PROMPT}" for name in ("admin", "web", "sensor")))
        assert len(re.findall(rb" guest +running", world.run(*listing))) == 3
        system.session.send(asking.text)
        system.session.expect(re.compile(r'\[admin\] .*"name":"sensor"'))
