"""Boots a guest with trusted programs, whose uplink leads to a namespace of the test's own.

programs = [{"program": "/bin/probe", "connect": [f"{HOST}:80"], "listen": [7]}]
with vault(tmp_path, programs, {"/bin/probe": BUILD / "test/probe"}) as site:
    with site.listener(80) as server:
        status, output = site.attempt(f"probe {HOST} 80")
"""

import base64
import contextlib
import re
import socket
import stat
from pathlib import Path

import pytest

from cairn.tree import Node, from_host, overlay, write_cpio
from harness import BUILD, QUIET, System, linux, running, until
from outside import frames_in, outside

GUEST = "vault"
WIRE = "wire0"

# The wire's far end has these addresses, and serves DHCP, router advertisements and DNS.
HOST, OTHER_HOST, HOST6 = "198.18.0.1", "198.18.0.2", "2001:db8::1"

NEWER_LINUX = {
    "kernel": BUILD / "test/linux/6.12/vmlinuz",
    "initrd": BUILD / "test/linux/6.12/initrd.img",
}
TWO_CPUS = {"cpus": 2, "options": ("--cpus", "2")}

# For a fixture's `params`. Each has arguments for `vault`.
MACHINES = [
    pytest.param({}, id="6.1"),
    pytest.param(NEWER_LINUX, id="6.12", marks=pytest.mark.long),
    pytest.param(TWO_CPUS, id="SMP", marks=pytest.mark.long),
]


def initrd_with(path, files, base=BUILD / "guest/initrd.img"):
    """By its path in the guest, each is a file or folder of the host, or a script or bytes."""
    tree = {}
    for name, source in files.items():
        if isinstance(source, Path):
            overlay(tree, from_host(source, name))
        else:
            data = source.encode() if isinstance(source, str) else source
            overlay(tree, {name: Node(stat.S_IFREG | 0o755, data)})
    with path.open("wb") as file:
        file.write(base.read_bytes())
        write_cpio(tree, file)
    return path


def trusting(path, programs, files, name=GUEST, **keys):
    """A guest for `system_file`. Its initrd, the default or that of `keys`, is copied to `path`."""
    guest = linux(name, **{"cmdline": QUIET, "trusted": programs, **keys})
    return guest | {"initrd": initrd_with(path, files, guest["initrd"])}


class Site(System):
    def __init__(self, system, world, folder):
        super().__init__(system.session, system.ctl)
        self.world, self.folder = world, folder

    def attempt(self, command, guest=GUEST):
        """The status of a shell command, and all that it printed."""
        script = f"( {command} ) >/tmp/printed 2>&1 </dev/null; echo $?; base64 /tmp/printed"
        status, *printed = self.run(guest, script).split()
        return int(status), base64.b64decode("".join(printed)).decode(errors="replace")

    def output(self, command, guest=GUEST):
        """What a command printed, which must succeed."""
        status, printed = self.attempt(command, guest)
        assert status == 0, (command, status, printed, self.session.output[-3000:])
        return printed

    def start(self, command, announcement, log=None):
        """Leaves a program running, once it has printed the announcement. Gives all it printed."""
        log = log or self.output("mktemp").strip()
        waiting = f"until grep -qs '{announcement}' {log}; do kill -0 $! || break; sleep 0.1; done"
        printed = self.output(f"rm -f {log}; setsid {command} >{log} 2>&1 & {waiting}; cat {log}")
        assert announcement in printed, printed
        return printed

    def kernel_complaints(self):
        return self.output("dmesg | grep -A40 -E 'BUG:|WARNING: CPU'; true")

    def await_address(self):
        """The machine's own, which is also where `listen` ports are."""
        return until(lambda: re.search(r"198\.18\.0\.1[0-9][0-9]", self.ask("net")))[0]

    def await_address6(self):
        assert until(lambda: self.net("sockets", GUEST)["address6"]).startswith("2001:db8::")

    def await_log(self, name, pattern):
        """`name` is "netsvc", or "vault/vmm" for the refusals of identity."""
        return until(lambda: re.search(pattern, self.ask("log", name)))

    def listener(self, port, address=HOST, kind=socket.SOCK_STREAM):
        """A socket on the wire's far end; one of TCP listens."""
        server = self.world.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((address, port))
        if kind == socket.SOCK_STREAM:
            server.listen(socket.SOMAXCONN)
        return server

    def connect(self, port):
        """From the wire's far end to a trusted program."""
        connection = self.world.socket()
        connection.connect((self.await_address(), port))
        return connection

    def frames(self):
        """All that has crossed the uplink, in either direction."""
        return frames_in(self.folder / "uplink.pcap")

    def questions(self):
        """The names that the DNS server has been asked for."""
        return re.findall(r"query\[\w+\] (\S+) from", (self.folder / "dnsmasq.log").read_text())


@contextlib.contextmanager
def vault(folder, programs, files, *, names=None, others=(), options=(), networks=(), **keys):
    """Gives the Site once the guest has a prompt and the machine an address.

    `names` has the address of each host that the DNS server knows. `others` are further guests,
    `options` are for `cairn run`, and `keys` are the guest's own.
    """
    guests = [trusting(folder / "vault.img", programs, files, **keys), *others]
    wire = ("--tap", WIRE, "--pcap", folder / "uplink.pcap")
    with outside() as world:
        world.add_wire(WIRE, HOST)
        world.ip(f"address add {OTHER_HOST}/24 dev {WIRE}")
        world.ip(f"address add {HOST6}/64 dev {WIRE} nodad")
        world.serve_addresses(folder, [HOST], names or {}, "--dhcp-range=2001:db8::,ra-only")
        with running(
            folder, guests, *wire, *options, through=world.enter, network=list(networks)
        ) as system:
            site = Site(system, world, folder)
            site.output("true")
            site.await_address()
            yield site
