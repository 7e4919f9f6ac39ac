"""The 82599's model under Linux's own ixgbe, unmodified and with no hypervisor below it.

All tests share one machine. The far end of its cable is the host's kernel, which checks every
checksum. The IOMMU unmaps each buffer as soon as the driver is done with it.
"""

import contextlib
import hashlib
import random
import re
import socket
import struct
import sys
import threading

import pytest

from cairn import emulator
from cairn.emulated_nic import MAC
from cairn.emulator import Machine
from cairn.errors import CrashError
from cairn.pvh import unpacked_kernel
from harness import BUILD, PROMPT, Session, shell, until
from outside import frames_in, outside

pytestmark = pytest.mark.xdist_group("82599-model")

HOST, GUEST = "198.18.0.1", "198.18.0.2"
HOST6, GUEST6 = "fd00::1", "fd00::2"
COMMAND_LINE = "console=ttyS0 loglevel=1 cryptomgr.notests intel_iommu=on iommu.strict=1 ip=off"

# Runs in the namespace, and joins a tap device there to the NIC.
RELAY = """
import fcntl, os, struct, sys, threading
def copy(source, target):
    while frame := os.read(source, 1 << 16):
        os.write(target, frame)
TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
nic, tap = int(sys.argv[1]), os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"wire", TAP_WITHOUT_HEADER))
threading.Thread(target=copy, args=(tap, nic), daemon=True).start()
copy(nic, tap)
"""


class Linux:
    def __init__(self, running, world, capture, stop):
        self.model, self.world, self.capture, self.stop = running.model, world, capture, stop
        line = running.serial.fileno()
        self.session = Session(line, line, running.process.wait)

    def run(self, command):
        printed, _, status = shell(self.session, f"{command}; echo =$?").rpartition("=")
        assert status == "0", (command, printed)
        return printed.strip()

    def await_link(self, state):
        read = "read state </sys/class/net/eth0/operstate"
        self.run(f"until {read} && [ $state = {state} ]; do usleep 200000; done")

    def connect(self):
        self.run(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
        self.await_link("up")

    def ping(self, address=HOST, size=56):
        self.run(f"until ping -q -c 1 -W 2 -s {size} {address}; do :; done")

    def statistics(self):
        text = self.run("ethtool -S eth0 | grep 'x_packets\\|_nic\\|csum\\|queue_[01]_'")
        return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", text)}

    def packets_from_the_stack(self):
        """Before any segmentation."""
        four = self.run("awk '/^Ip: [0-9]/ { print $11 }' /proc/net/snmp")
        return int(four) + int(self.run("awk '/Ip6OutRequests/ { print $2 }' /proc/net/snmp6"))

    def send_frame(self, contents):
        with self.world.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind(("wire", 0))
            raw.send(bytes.fromhex(MAC.replace(":", "")) + raw.getsockname()[-1] + contents)


@pytest.fixture(scope="module")
def linux(tmp_path_factory):
    folder = tmp_path_factory.mktemp("82599")
    (no_disc := folder / "empty.iso").touch()
    kernel = unpacked_kernel(BUILD / "guest/generic/vmlinuz")
    arguments = ["-kernel", str(kernel), "-append", COMMAND_LINE]
    arguments += ["-initrd", str(BUILD / "test/linux/initrd-ixgbe.img")]
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(outside())
        world.add_wire("wire", HOST)
        world.ip("link set wire mtu 9000", f"address add {HOST6}/64 dev wire nodad")
        near, far = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
        world.start(sys.executable, "-c", RELAY, str(far.fileno()), pass_fds=[far.fileno()])
        # With two CPUs, the driver spreads its work over two pairs of queues.
        machine = Machine(
            cpus=2, nic="82599", peer=near, pcap=folder / "wire.pcap", arguments=arguments
        )
        running = stack.enter_context(emulator.boot(no_disc, machine))
        system = Linux(running, world, machine.pcap, stack.close)
        system.session.expect(PROMPT)
        system.run("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad")
        system.connect()
        yield system


def test_the_driver_finds_the_card_its_module_and_a_link(linux):
    assert "driver: ixgbe" in linux.run("ethtool -i eth0")
    assert linux.run("(cd /sys/class/net/eth0; cat address speed)").split() == [MAC, "10000"]
    assert linux.run("cat /sys/class/net/eth0/device/iommu_group/type") == "DMA"
    assert linux.run("ethtool -m eth0 raw on offset 20 length 11") == "Cairn model"  # By I2C.
    linux.ping()


def move_data_both_ways(linux, family, host):
    data = random.Random(host).randbytes(512 * 1024)
    with linux.world.socket(family) as listener:
        listener.bind((host, 0))
        listener.listen()
        returned = []

        def serve():
            with listener.accept()[0] as connection:
                connection.sendall(data)
            with listener.accept()[0] as connection, connection.makefile("rb") as stream:
                returned.append(stream.read())

        (server := threading.Thread(target=serve, daemon=True)).start()
        connect = f"nc {host} {listener.getsockname()[1]} -e"
        linux.run(f"{connect} dd of=/tmp/data bs=1M status=none")
        linux.run(f"{connect} dd if=/tmp/data bs=1M status=none")
        server.join()
    assert linux.run("md5sum </tmp/data")[:32] == hashlib.md5(data).hexdigest()
    assert returned == [data]


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, HOST), (socket.AF_INET6, HOST6)])
def test_tcp_arrives_whole_with_segmentation_and_checksums_left_to_the_card(linux, family, host):
    linux.run(f"ip address replace {GUEST6}/64 dev eth0")
    for offload in ("rx-checksumming", "tcp-segmentation", "tcp6-segmentation"):
        linux.run(f"ethtool -k eth0 | grep '{offload}: on'")
    before, packets = linux.statistics(), linux.packets_from_the_stack()
    earlier = len(frames_in(linux.capture))
    move_data_both_ways(linux, family, host)
    after, packets = linux.statistics(), linux.packets_from_the_stack() - packets

    frames = frames_in(linux.capture)[earlier:]
    sent = [frame for frame in frames if frame[6:12].hex(":") == MAC]
    assert max(map(len, frames)) == 1514
    assert len(sent) - packets > 20  # The card has cut them.
    assert after["tx_pkts_nic"] - before["tx_pkts_nic"] - packets > 20
    assert after["rx_csum_offload_errors"] == before["rx_csum_offload_errors"]
    counters = linux.world.run("nstat", "-asz", "TcpInCsumErrors", "IpInHdrErrors").decode()
    assert re.findall(r"Errors +(\d+)", counters) == ["0", "0"]


def tcp_reset(port, checksum_error=0):
    addresses = socket.inet_aton(HOST) + socket.inet_aton(GUEST)
    header = struct.pack("!BxH4xBB", 0x45, 40, 64, socket.IPPROTO_TCP)
    segment = struct.pack("!2H8x2B2x", port, 9, 0x50, 0x04)
    pseudo_header = addresses + struct.pack("!2H", socket.IPPROTO_TCP, 20)

    def checksum(data, error=0):
        return ((error - int.from_bytes(data)) % 0xFFFF).to_bytes(2)

    ip = header + checksum(header + addresses) + addresses
    return b"\x08\x00" + ip + segment + checksum(pseudo_header + segment, checksum_error) + bytes(2)


def test_the_card_spreads_flows_over_its_queues_and_marks_a_wrong_checksum(linux):
    before = linux.statistics()
    for port in random.Random(1).sample(range(1, 1 << 16), 64):
        linux.send_frame(tcp_reset(port))
    linux.send_frame(tcp_reset(1, checksum_error=1))

    def counted():
        growth = {name: value - before[name] for name, value in linux.statistics().items()}
        return growth["rx_csum_offload_errors"] and growth["rx_packets"] >= 65 and growth

    growth = until(counted)
    assert growth["rx_csum_offload_errors"] == 1
    assert min(growth["rx_queue_0_packets"], growth["rx_queue_1_packets"]) >= 4


def test_jumbo_frames_pass(linux):
    linux.run("ip link set eth0 mtu 9000")
    linux.await_link("up")
    earlier = len(frames_in(linux.capture))
    linux.ping(size=8972)
    assert (
        len({frame[:6] for frame in frames_in(linux.capture)[earlier:] if len(frame) == 9014}) == 2
    )
    linux.run("ip link set eth0 mtu 1500")
    linux.await_link("up")


def test_the_card_strips_and_inserts_vlan_tags(linux):
    linux.run("ethtool -k eth0 | grep -c 'x-vlan-offload: on' | grep 2")
    linux.run("ip link add link eth0 name tagged type vlan id 99; ip link set tagged up")
    linux.run("ip address add 198.18.99.2/24 dev tagged")
    start = b"\x81\x00\x00\x63" + struct.pack("!3H2B", 0x0806, 1, 0x0800, 6, 4)
    asker = bytes.fromhex("020000000001") + socket.inet_aton("198.18.99.1")

    def is_answered():
        linux.send_frame(start + b"\0\1" + asker + bytes(6) + socket.inet_aton("198.18.99.2"))
        return any(frame[12:].startswith(start + b"\0\2") for frame in frames_in(linux.capture))

    until(is_answered)
    linux.run("ip link del tagged")


@pytest.mark.parametrize("part", ["cable", "module"])
def test_the_link_goes_and_comes_with_cable_and_module(linux, part):
    for state in ("down", "up"):
        getattr(linux.model, f"toggle_{part}")()
        linux.await_link(state)
    linux.ping()


def test_the_driver_unloads_and_loads_again_with_no_complaint_all_along(linux):
    linux.run("rmmod ixgbe && modprobe ixgbe")
    linux.connect()
    linux.ping()
    warnings = linux.run("dmesg -r | grep '^<[0-4]>'").splitlines()
    # It resets the card whenever the link goes with frames still to be sent.
    expected = re.compile("clear Tx work after link loss|Reset adapter")
    assert [each for each in warnings if "ixgbe" in each and not expected.search(each)] == []


def test_dma_to_memory_that_the_iommu_has_not_mapped_ends_the_run(linux):
    """This is the last test, since the machine ends with it."""
    linux.run("card=$(realpath /sys/class/net/eth0/device); read bar rest <$card/resource")
    linux.run("rmmod ixgbe && echo 1 >$card/enable")
    linux.run("printf '\\6' | dd of=$card/config bs=1 seek=4 conv=notrunc")  # Memory, bus master.
    ctrl, hlreg0, dmatxctl = 0x0, 0x4240, 0x4A80
    tdbal, tdlen, tdh, tdt, txdctl = 0x6000, 0x6008, 0x6010, 0x6018, 0x6028
    loopback, enable, in_ram = 1 << 15, 1 << 25, 0x100_0000
    steps = {ctrl: 0, hlreg0: loopback, tdbal: in_ram, tdlen: 128, tdh: 0, tdt: 0, dmatxctl: 1}
    for offset, value in steps.items():
        linux.run(f"devmem $((bar + {offset})) 32 {value}")
    linux.run(f"until [ $(($(devmem $((bar + {txdctl}))) & {enable})) != 0 ]; do :; done")
    linux.session.send(f"devmem $((bar + {tdt})) 32 1\n")
    linux.session.wait()
    with pytest.raises(CrashError, match=f"DMA outside the mappings: .* at {in_ram:#x}"):
        linux.stop()
