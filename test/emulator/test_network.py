"""Stock Linux guests on bridged, NAT and internal networks, through each NIC and through crashes.

All tests share one machine, which has the three NICs. Each NIC's wire is a tap device with a DHCP
and a DNS server, and carries a bridge and a NAT network. The guest "bridge" has a NIC on each
bridge, and the guest "nat" one on each NAT network. Both are also on the network "inside".
"""

import contextlib
import hashlib
import json
import random
import socket
import statistics
import threading
from dataclasses import dataclass

import pytest

from cairn import emulated_nic
from cairn.build import NIC_DRIVER_OF
from harness import BUILD, PATIENCE_SECONDS, QUIET, Monitor, System, linux, running, until
from outside import checksums_in, frames_in, outside
from packets import bad_frames, growth

pytestmark = pytest.mark.xdist_group("network")

MODES = ("bridge", "nat")
ECHO, HTTP, IPERF = 7, 80, 5201
NAMES = {"library.test": "203.0.113.7"}
RECOVERY_TARGET = 10_000_000
KIB = 1024


@dataclass(frozen=True)
class Wire:
    nic: str
    number: int  # Also that of the guests' NICs which lead to it.
    service: str | None = None

    def __str__(self):
        return self.nic

    @property
    def driver(self):
        return NIC_DRIVER_OF[self.nic]

    @property
    def tap(self):
        return f"wire{self.number}"

    @property
    def host(self):
        return f"198.18.{self.number}.1"

    @property
    def gateway(self):
        return f"10.{self.number}.0.1"

    def networks(self):
        common = {"uplink": self.driver} | ({"service": self.service} if self.service else {})
        forward = [{"port": port, "to": f"nat:{port}"} for port in (ECHO, HTTP, IPERF)]
        forward.append({"port": ECHO, "to": f"nat:{ECHO}", "protocol": "udp"})
        nat = {"subnet": f"10.{self.number}.0.0/24", "forward": forward}
        yield {"name": f"bridge{self.number}", "mode": "bridge", **common}
        yield {"name": f"nat{self.number}", "mode": "nat", **common, **nat}

    def options(self, capture):
        """For `cairn run` if this is its NIC, and otherwise for QEMU."""
        if self.number == 0:
            return ["--nic", self.nic, "--tap", self.tap, "--pcap", capture, "--"]
        device = f"{emulated_nic.QEMU_DEVICES[self.nic]},mac=52:54:00:00:00:0{self.number}"
        return [
            *emulated_nic.tap_network(self.tap, self.tap),
            *("-device", f"{device},netdev={self.tap},romfile="),
            *("-object", f"filter-dump,id=dump{self.number},netdev={self.tap},file={capture}"),
        ]


WIRES = (Wire("82599", 0), Wire("e1000e", 1), Wire("virtio", 2, service="second"))
INSIDE = len(WIRES)
each_wire = pytest.mark.parametrize("wire", WIRES, ids=str)


class Site(System):
    def __init__(self, system, world, folder, monitor):
        super().__init__(system.session, system.ctl)
        self.world, self.folder, self.monitor = world, folder, monitor

    def lease(self, guest, number):
        return self.run(guest, f"cat /run/leases/eth{number}").partition("/")[0]

    def address(self, mode, wire):
        """Where the wire's side finds the guest's servers."""
        if mode == "bridge":
            return self.lease(mode, wire.number)
        found = until(lambda: self.net("network", f"nat{wire.number}")["address"])
        return found.partition("/")[0]

    def connect(self, mode, wire, port):
        connection = self.world.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200 * KIB)
        connection.connect((self.address(mode, wire), port))
        return connection

    def echo(self, mode, wire):
        return contextlib.closing(Echo(self.connect(mode, wire, ECHO)))

    def drops(self, kind, name):
        return self.net(kind, name)["drops"]


class Echo:
    """A TCP transfer to a guest and back, of which every byte is compared."""

    def __init__(self, connection):
        self.connection, self.close = connection, connection.close
        self.random, self.under_way = random.Random(1), b""

    def send(self, size):
        data = self.random.randbytes(size)
        self.connection.sendall(data)
        self.under_way += data

    def receive(self, size=None):
        left = 0 if size is None else len(self.under_way) - size
        while len(self.under_way) > left:
            data = self.connection.recv(len(self.under_way) - left)
            assert data, "the guest has closed the connection"
            assert self.under_way.startswith(data)
            self.under_way = self.under_way[len(data) :]

    def check(self):
        self.send(4 * KIB)
        self.receive()


def guest(mode):
    nics = [{"network": name} for name in [*(f"{mode}{wire.number}" for wire in WIRES), "inside"]]
    initrd = BUILD / "test/linux/initrd-servers.img"
    return linux(mode, initrd=initrd, memory="160M", cmdline=QUIET, nics=nics)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    monitor = Monitor(folder / "qmp")
    networks = [each for wire in WIRES for each in wire.networks()]
    networks.append({"name": "inside", "mode": "internal"})
    options = [word for wire in WIRES for word in wire.options(folder / f"{wire}.pcap")]
    with outside() as world:
        for wire in WIRES:
            world.add_wire(wire.tap, wire.host)
        world.serve_addresses(folder, [wire.host for wire in WIRES], NAMES)
        with running(
            folder,
            map(guest, MODES),
            *("--icount", *options, *monitor.arguments),
            through=world.enter,
            network=networks,
        ) as system:
            listening = "[ $(netstat -ltn | grep -c LISTEN) = 3 ]"
            for mode in MODES:
                system.await_leases(mode, INSIDE + 1)
                system.run(mode, f"until {listening}; do sleep 1; done")
            for wire in WIRES:
                system.run("nat", f"ip route add {wire.host} via {wire.gateway}")
            yield Site(system, world, folder, monitor)
            assert "crashed" not in system.session.output
            assert "blocked" not in system.session.output


@pytest.fixture(autouse=True)
def counters_for_a_failure(site):
    """pytest shows what is printed only for a test that has failed."""
    yield
    print(site.ask("net"))


def digest(data):
    return hashlib.md5(data).hexdigest()


def move_data_both_ways(site, mode, wire):
    """The guest fetches a file over a connection of its own, and then serves it by HTTP."""
    data = random.Random(f"{mode} {wire}").randbytes(1024 * KIB)
    with site.world.socket() as listener:
        listener.bind((wire.host, 0))
        listener.listen()

        def serve():
            with listener.accept()[0] as connection:
                connection.recv(KIB)
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + data)

        (server := threading.Thread(target=serve)).start()
        url = "http://{}:{}/".format(*listener.getsockname())
        assert site.run(mode, f"wget -qO /srv/data {url} && md5sum </srv/data")[:32] == digest(data)
        server.join()
    url, nic = f"http://{site.address(mode, wire)}/data", ("nic", f"{mode}/{wire.number}")
    earlier = site.net(*nic)["frames_in"]
    assert digest(site.world.run("curl", "--fail", "--noproxy", "*", url)) == digest(data)
    # So the guest has left segments, and their checksums, to netsvc or the NIC.
    assert site.net(*nic)["frames_in"] - earlier < len(data) // 1500


def run_iperf3(site, mode, wire, *options):
    # The server listens anew after each run, and says so nowhere.
    site.run(mode, f"until netstat -tan | grep ':{IPERF} .*LISTEN'; do usleep 10000; done")
    command = ["iperf3", "--json", "--client", site.address(mode, wire), "--bytes", "1M", *options]
    report = json.loads(site.world.run(*command))
    assert "error" not in report
    assert report["end"]["sum_received"]["bytes"] > 0


@each_wire
def test_guests_get_leases_and_carry_traffic_with_right_checksums(site, wire):
    capture = site.folder / f"{wire}.pcap"
    earlier = len(frames_in(capture))
    leases = (site.folder / "leases").read_text()
    nic = site.net("nic", f"bridge/{wire.number}")
    assert f" {nic['mac']} {site.address('bridge', wire)} " in leases
    assert f" {site.address('nat', wire)} " in leases
    assert site.lease("nat", wire.number) == f"10.{wire.number}.0.10"

    for size in ("0", "1472", "5000"):  # The last goes in fragments.
        # With a deadline, ping goes on until it has that many answers.
        patience = str(int(PATIENCE_SECONDS))
        site.world.run("ping", "-c1", "-w", patience, "-s", size, site.address("bridge", wire))
        for mode in MODES:
            site.run(mode, f"ping -c 1 -W 60 -s {size} {wire.host}")
    for name, address in NAMES.items():
        assert address in site.run("nat", f"nslookup -type=a {name} {wire.gateway}")
    assert "NXDOMAIN" in site.run("nat", f"! nslookup -type=a absent.test {wire.gateway}")
    for mode in MODES:
        move_data_both_ways(site, mode, wire)
        run_iperf3(site, mode, wire)
        run_iperf3(site, mode, wire, "--reverse")

    # Behind the frames goes a damaged copy of one, which must be the only one to be found bad.
    frames = frames_in(capture)[earlier:]
    segment = next(frame for frame in frames if b"HTTP/1.0 200" in frame)
    verdicts = checksums_in([*frames, segment.replace(b"HTTP/1.0 200", b"HTTP/1.0 201")])
    assert {name for each in verdicts for name in each} >= {"ip", "tcp", "udp", "icmp"}
    assert [at for at, each in enumerate(verdicts) if not all(each.values())] == [len(frames)]


def test_dhcp_names_a_resolver_that_answers(site):
    assert site.run("nat", "head -n 1 /etc/resolv.conf") == f"nameserver {WIRES[0].gateway}"
    for name, address in NAMES.items():
        assert address in site.run("nat", f"nslookup -type=a {name}")


def test_two_guests_talk_over_an_internal_network(site):
    sent = site.run("nat", "head -c 1000000 /dev/urandom | tee /srv/inside | md5sum")
    url = f"http://{site.lease('nat', INSIDE)}/inside"
    assert site.run("bridge", f"wget -qO - {url} | md5sum") == sent

    settled = f"ip -6 address show dev eth{INSIDE} | grep -v tentative | grep -o 'fe80[^/]*'"
    addresses = [site.run(mode, f"until {settled}; do sleep 1; done") for mode in MODES]
    site.run(MODES[0], f"ping -6 -c 1 -W 60 -I eth{INSIDE} {addresses[1]}")


def test_ctl_net_shows_leases_and_counts_frames_and_drops(site):
    count, size = 20, 1000
    sender, receiver = (f"{mode}/{INSIDE}" for mode in MODES)
    peer = site.lease("nat", INSIDE)
    before = site.ctl.table("net")
    site.run("bridge", f"ping -q -A -c {count} -s {size - 42} {peer}")
    after = site.ctl.table("net")
    for name, way in ((sender, "in"), (receiver, "out"), (receiver, "in"), (sender, "out")):
        frames, size_of_all = (
            after[name][f"{unit}_{way}"] - before[name][f"{unit}_{way}"]
            for unit in ("frames", "bytes")
        )
        # The rest are ARP's and IPv6's, which are small.
        assert 0 <= size_of_all - count * size <= 128 * (frames - count)
    assert (after[receiver]["address"], after[receiver]["up"]) == (peer, True)
    assert after[receiver]["lease_seconds"] > 0
    assert after["nat0"]["gateway"] == after["nat0"]["dns"] == WIRES[0].host
    assert all(after[wire.driver]["speed"] for wire in WIRES)
    assert peer in site.ctl("net")

    borrowed = f"{peer.rpartition('.')[0]}.99"
    site.run("bridge", f"ip address add {borrowed}/32 dev eth{INSIDE}")
    site.run("bridge", f"! ping -c 1 -W 1 -I {borrowed} {peer}")
    site.run("bridge", f"ip address del {borrowed}/32 dev eth{INSIDE}")
    assert site.drops("nic", sender)["foreign_address"] > after[sender]["drops"]["foreign_address"]


@contextlib.contextmanager
def frames_for_nat(site, wire):
    """Gives a function that puts a frame with these contents on the wire, for netsvc's address."""
    address = site.address("nat", wire)
    lease = next(each for each in (site.folder / "leases").open() if f" {address} " in each)
    with site.world.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind((wire.tap, 0))
        header = bytes.fromhex(lease.split()[1].replace(":", "")) + raw.getsockname()[-1]
        yield lambda contents: raw.send(header + contents)


@each_wire
def test_bad_frames_from_the_wire_are_counted_and_harm_no_connection(site, wire):
    bad = bad_frames((wire.host, 9), (site.address("nat", wire), ECHO))
    site.world.ip(f"link set {wire.tap} mtu 2000")
    before = site.drops("uplink", wire.driver)
    with frames_for_nat(site, wire) as send:
        for contents in bad.values():
            send(contents)
    site.world.ip(f"link set {wire.tap} mtu 1500")
    with site.echo("nat", wire) as echo:  # These frames follow the bad ones.
        echo.check()
    counted = growth(before, site.drops("uplink", wire.driver))
    assert {reason: counted.get(reason) for reason in bad} == dict.fromkeys(bad, 1)


def restart_of(site, driver):
    """Waits for the link. Gives the milliseconds that root and the driver slept for the NIC."""
    reset, wait, _ = site.session.expect_all(
        rf"\[root\] {driver}: started on device .* for (\d+) ms",
        rf"\[{driver}\] .*waited (\d+) us for the hardware",
        rf"\[{driver}\] the link is up",
    )
    return int(reset[1]), int(wait[1]) // 1000


def instructions_to_recover(site, driver, echo):
    """An upper bound. The kill and some data reach the machine at the same instruction.

    The count ends when that data has come back, and more that was sent after the driver's end.
    """
    site.monitor("stop")
    start = site.monitor.instructions()
    echo.send(8 * KIB)
    with site.asking("kill", driver):
        site.monitor("cont")
    echo.send(1)
    echo.receive()
    return site.monitor.instructions() - start


@each_wire
@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.long)])
def test_transfers_go_on_unharmed_while_the_driver_is_killed(site, wire, kills):
    starts = site.ctl.table()[wire.driver]["starts"]
    counts, sleeps = [], []
    with site.echo("bridge", wire) as bridged, site.echo("nat", wire) as translated:
        for number in range(kills // 2):  # One kill amid much data, and one that is counted.
            for echo in (bridged, translated):
                echo.send(128 * KIB)
            bridged.receive(random.Random(number).randrange(32 * KIB))
            site.ask("kill", wire.driver)
            sleeps.append(restart_of(site, wire.driver))
            for echo in (bridged, translated):
                echo.receive()
                echo.check()

            echo = (bridged, translated)[number % 2]
            counts.append(instructions_to_recover(site, wire.driver, echo))
            restart_of(site, wire.driver)
    reset, wait = map(statistics.median_low, zip(*sleeps, strict=True))
    print(
        f"kill {wire.driver}: median {statistics.median_low(counts):,} instructions, at most "
        f"{max(counts):,}; asleep for {reset} ms in root's reset and {wait} ms in the driver"
    )
    assert max(counts) <= RECOVERY_TARGET
    assert site.ctl.table()[wire.driver]["starts"] == starts + kills


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire.number], ids=str)
def test_a_transfer_outlasts_a_pulled_cable(site, wire):
    changes = site.net("uplink", wire.driver)["link_changes"]
    with site.echo("nat", wire) as echo:
        echo.check()
        site.monitor("set_link", name=wire.tap, up=False)
        until(lambda: site.net("uplink", wire.driver)["speed"] == 0)
        echo.send(8 * KIB)
        site.monitor("set_link", name=wire.tap, up=True)
        echo.receive()
    until(lambda: site.net("uplink", wire.driver)["link_changes"] == changes + 2)


def test_guests_get_their_networks_back_after_netsvc_is_killed(site):
    first, *_, second = WIRES
    state = "ip -4 address | grep inet; dmesg | grep -c leased"
    before = [site.run(mode, state) for mode in MODES], site.address("nat", first)
    lives = site.ctl.table()
    counted = site.net("uplink", first.driver)["frames_in"]
    with (
        site.echo("bridge", first) as bridged,
        site.echo("nat", first) as translated,
        site.echo("nat", second) as elsewhere,
    ):
        for echo in (bridged, translated, elsewhere):
            echo.send(128 * KIB)
            echo.receive(KIB)
        site.ask("kill", "netsvc")
        for echo in (bridged, translated, elsewhere):
            echo.receive()
            echo.check()
    with site.echo("nat", first) as echo:
        echo.check()
    site.run("bridge", f"ping -c 1 -W 60 {site.lease('nat', INSIDE)}")
    assert ([site.run(mode, state) for mode in MODES], site.address("nat", first)) == before
    assert site.net("uplink", first.driver)["frames_in"] > counted
    started = [
        name for name, row in site.ctl.table().items() if row["starts"] > lives[name]["starts"]
    ]
    assert started == ["netsvc"]
    assert site.net("uplink", second.driver)["service"] == "netsvc/second"
