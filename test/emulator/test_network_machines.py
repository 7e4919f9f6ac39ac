"""Networks on machines of their own: VT-x, user networking, and neighbours that misbehave."""

import random
import re
import socket

import pytest

from cairn.build import NIC_DRIVER_OF
from harness import CPUS, QUIET, linux, mac, running, small, until
from outside import frames_in, outside

EVERYONE = "ff:ff:ff:ff:ff:ff"
EXPERIMENTAL = b"\x88\xb5"  # The type of the small guest's frames.
CAME_BACK = "ok: frames of many sizes come back unchanged"
COUNT = re.compile(r"(\w+)=(\w+)")
LIMIT = 1000
INSIDE = {"name": "lan", "mode": "internal"}


def pair():
    return [small("echo", 1, "net-echo"), small("asker", 2, f"net-exchange {mac(1)}")]


def await_exchange(system):
    assert CAME_BACK in system.session.expect(re.compile(r"\[asker\] (ok|FAILED).*\n"))[0]


@pytest.mark.parametrize("cpu", CPUS)
def test_two_guests_exchange_frames_up_to_the_mtu(tmp_path, cpu):
    with running(tmp_path, pair(), "--cpu", cpu, network=[INSIDE | {"mtu": 9000}]) as system:
        await_exchange(system)
        assert system.net("nic", "echo/0")["bytes_in"] > 1500 * 1024


def test_guests_on_other_cpus_than_netsvc_get_their_network_back_when_they_restart(tmp_path):
    guests = [guest | {"host_cpus": [cpu]} for cpu, guest in enumerate(pair(), 1)]
    with running(tmp_path, guests, "--cpus", "3", network=[INSIDE]) as system:
        await_exchange(system)
        system.session.expect("guest asker: powered off")
        system.ask("kill", "echo")
        system.ask("start", "asker")
        until(lambda: not system.net("nic", "echo/0")["up"])
        system.ask("start", "echo")
        await_exchange(system)


def test_netsvc_gets_a_lease_through_the_polled_nic_of_bochs(tmp_path):
    guests, network = [small("echo", 1, "net-echo")], [{"name": "lan"}]
    with running(tmp_path, guests, "--cpu", "intel", network=network) as system:
        assert until(lambda: system.net("network", "lan")["address"]) == "10.0.2.15/24"

        # When the link is back, netsvc asks whether its lease still holds. Bochs only ever answers.
        heard = system.net("uplink", "e1000")["frames_in"]
        system.ask("kill", "e1000")
        system.session.expect("[root] e1000: killed")
        system.session.expect("[e1000] 82540 ready with polling")
        until(lambda: system.net("uplink", "e1000")["frames_in"] > heard)
    assert "this run sets allow_no_iommu" in system.session.output


def test_a_forward_leads_from_the_host_to_a_guest_and_the_capture_shows_it(tmp_path):
    network = {"name": "lan", "forward": [{"port": 53, "to": "sink:5353", "protocol": "udp"}]}
    network["uplink"] = "virtio-net"  # Which chooses the NIC.
    options = ("--forward", "8053:53", "--forward", "8054:54", "--pcap", tmp_path / "pcap")
    guests = [small("sink", 1, "net-count")]
    with (
        outside() as world,
        world.socket(kind=socket.SOCK_DGRAM) as sender,
        running(tmp_path, guests, *options, through=world.enter, network=[network]) as system,
    ):
        system.session.expect("[sink] ready")
        until(lambda: system.net("network", "lan")["address"])
        sender.sendto(message := b"from the host" * 50, ("127.0.0.1", 8053))
        until(lambda: system.net("nic", "sink/0")["bytes_out"] > len(message))
        until(lambda: any(frame.endswith(message) for frame in frames_in(tmp_path / "pcap")))
    assert re.findall(r"--forward (\S+) reaches no guest", system.session.output) == ["8054:54"]


@pytest.mark.parametrize("nic", ["82599", "e1000e", "virtio"])
def test_jumbo_frames_cross_a_bridge_on_its_vlan_and_no_other(tmp_path, nic):
    network = {"name": "lan", "mode": "bridge", "vlan": 7, "mtu": 9000}
    options = ("--nic", nic, "--tap", "wire", "--pcap", tmp_path / "pcap")
    guest, host = (bytes.fromhex(mac(number).replace(":", "")) for number in (1, 2))
    contents = EXPERIMENTAL + random.Random(nic).randbytes(9000)
    ours, others = (b"\x81\x00" + vlan.to_bytes(2) for vlan in (7, 8))
    with outside() as world, world.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        world.add_wire("wire", "198.18.0.1")
        world.ip("link set wire mtu 9000")
        raw.bind(("wire", 0))
        guests = [small("echo", 1, "net-echo")]
        with running(tmp_path, guests, *options, through=world.enter, network=[network]) as system:
            system.session.expect_all(r"\[echo\] ready", "the link is up")
            until(lambda: system.net("uplink", NIC_DRIVER_OF[nic])["speed"])
            for tag in (b"", others, ours):
                raw.send(guest + host + tag + contents)
            until(lambda: host + guest + ours + contents in frames_in(tmp_path / "pcap"))
            assert system.net("nic", "echo/0")["frames_out"] == 1


def test_a_flooder_and_a_guest_that_takes_nothing_leave_a_third_its_share(tmp_path):
    guests = [
        small("flooder", 3, f"net-flood {EVERYONE}"),
        small("deaf", 4, "net-deaf"),
        small("third", 5, f"net-flood {mac(6)}"),
        small("counter", 6, "net-count"),
        small("limited", 7, f"net-flood {mac(4)}", packets=LIMIT),
    ]

    def counts():
        line = system.session.expect(re.compile(r"\[counter\] counts (.*)\n"))[1]
        found = {int(sender, 16) & 0xFF: int(count, 16) for sender, count in COUNT.findall(line)}
        return found.get(3, 0), found.get(5, 0)

    with running(tmp_path, guests, "--icount", network=[INSIDE]) as system:
        system.session.expect_all(*(rf"\[{guest['name']}\] ready" for guest in guests))
        before = counts()
        for _ in range(8):
            after = counts()
        flooded, served = (now - then for now, then in zip(after, before, strict=True))
        print(f"the third guest has {served / (flooded + served):.0%} of the frames")
        assert flooded > 0
        assert served >= 0.4 * (flooded + served)
        deaf = system.net("nic", "deaf/0")
        assert deaf["drops"]["receiver_full"] > deaf["frames_out"]

        # Its burst is less than a second's worth.
        sent = system.net("nic", "limited/0")["frames_in"]
        seconds = system.ctl.table("stats")["limited"]["uptime_us"] / 1e6
        assert 0 < sent <= LIMIT * (seconds + 1)


def test_an_exchange_completes_beside_a_flooder_and_a_guest_that_takes_nothing(tmp_path):
    guests = [small("deaf", 4, "net-deaf"), small("flooder", 3, f"net-flood {mac(4)}"), *pair()]
    with running(tmp_path, guests, "--icount", network=[INSIDE]) as system:
        await_exchange(system)
        until(lambda: system.net("nic", "deaf/0")["drops"]["receiver_full"])


@pytest.mark.long
def test_linux_guests_reach_each_other_and_the_wire_on_vt_x(tmp_path):
    networks = [INSIDE, {"name": "out"}]
    settings = {"memory": "128M", "cmdline": QUIET}
    guests = [
        linux("one", nics=[{"network": "lan", "address": "10.100.0.5"}], **settings),
        linux("two", nics=[{"network": "lan"}, {"network": "out"}], **settings),
    ]
    with running(tmp_path, guests, "--cpu", "intel", network=networks) as system:
        for guest in guests:
            system.await_leases(guest["name"], len(guest["nics"]))
        sent = system.run("one", "httpd -h /tmp; head -c 500000 /dev/urandom | tee /tmp/a | md5sum")
        assert system.run("two", "wget -qO - http://10.100.0.5/a | md5sum") == sent
        system.run("two", "ping -c 1 -W 60 10.0.2.2")
