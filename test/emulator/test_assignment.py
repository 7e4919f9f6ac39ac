"""Guests that drive the machine's own devices: Linux with NVMe and the 82599, and a small guest
that aims QEMU's `edu` wherever a test says.
"""

import contextlib
import json
import random
import re
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cairn.ctl import connect
from cairn.pvh import unpacked_kernel
from cairn.sizes import MEBIBYTE
from harness import BUILD, PATIENCE_SECONDS, PROMPT, Monitor, running, until
from outside import outside

SMALL = {"kernel": BUILD / "test/guests/platform", "memory": "4M"}


def exits_of(system, name):
    rows = json.loads(system.ask("stats", "--json"))
    return next(row for row in rows if row["name"] == name)["exits"]


def places_of(text, monitor, folder):
    """The machine's physical addresses, below 2 GiB, at which the text lies."""
    size = min(monitor("query-memory-size-summary")["base-memory"], 2048 * MEBIBYTE)
    monitor("pmemsave", val=0, size=size, filename=str(dump := folder / "memory"))
    memory = dump.read_bytes()
    dump.unlink()
    return [match.start() for match in re.finditer(re.escape(text), memory)]


# A guest that aims `edu`.

SECRET = b"the-neighbours-secret"
SCRIBBLE = int.from_bytes(b"!" * 8)
SPARE_RAM = 3 * MEBIBYTE

# A write to each IOMMU's registers that stops it translating.
OFF_SWITCHES = {"vt-d": "writel 0xfed90018 0x06000000", "amd-vi": "writeq 0xfed80018 0"}


class Edu:
    def __init__(self, system, folder, iommu):
        self.system, self.folder, self.iommu = system, folder, iommu
        self.monitor = Monitor(folder / "monitor")

    def await_start(self):
        self.system.session.expect("[edu] ready")
        assert "FAILED" not in self.system.session.output
        self.system.ask("attach", "edu")

    def __call__(self, letter, number=0, reply="answer"):
        """A command of test/guests/platform/edu.cpp."""
        self.system.session.send(f"{letter}{number:x}\n")
        return int(self.system.session.expect(re.compile(rf"\[edu\] {reply} (\w+)\n"))[1], 16)

    def secrets(self):
        return places_of(SECRET, self.monitor, self.folder)

    def turn_off_iommu(self):
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(PATIENCE_SECONDS)
            connect(line, self.folder / "qtest")
            line.sendall(f"{OFF_SWITCHES[self.iommu]}\n".encode())
            assert line.recv(16) == b"OK\n"


@pytest.fixture(scope="module", params=OFF_SWITCHES)
def edu(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edu")
    guests = [
        {"name": "neighbour", **SMALL, "cmdline": f"input {SECRET.decode()}"},
        {"name": "edu", **SMALL, "cmdline": "edu", "pci": ["1234:11e8"]},
    ]
    # Without the mask, edu cuts addresses to 28 bits.
    devices = ["-device", f"edu,addr=0x10,dma_mask={2**64 - 1:#x}"]
    devices += ["-qtest", f"unix:{folder}/qtest,server=on,wait=off", "-qtest-log", "none"]
    options = ["--iommu", request.param, "--memory", "128M", "--icount"]
    options += ["--", *devices, *Monitor(folder / "monitor").arguments]
    with running(folder, guests, *options) as system:
        device = Edu(system, folder, request.param)
        device.await_start()
        until(lambda: "waiting" in system.ask("log", "neighbour"))
        yield device


@pytest.mark.xdist_group("edu")
class TestEdu:
    def test_an_interrupt_takes_one_exit_and_the_registers_none(self, edu):
        count = 1000
        before = exits_of(edu.system, "edu")
        assert edu("i", count) == count
        after = exits_of(edu.system, "edu")
        more = {reason: after[reason] - before.get(reason, 0) for reason in after}
        assert count <= sum(more.values()) < 1.2 * count, more  # COM1 takes some.

    def test_the_registers_follow_their_bar_inside_the_window_and_outside(self, edu):
        for address in (0x8000_0000, 0xEFF0_0000, 0xD000_0000):
            assert edu("b", address) == 0x0100_00ED

    def test_a_guest_killed_amid_dma_gets_fresh_ram(self, edu):
        assert edu("f", reply="flooding") == SCRIBBLE
        edu.system.ask("kill", "edu")
        edu.system.ask("start", "edu")
        edu.await_start()
        assert edu("r", SPARE_RAM) == 0  # By now any earlier transfer has ended.
        assert edu("p") == 0

    def test_dma_reaches_the_guests_ram_and_nothing_else(self, edu):
        """This comes last, since it ends by turning the IOMMU off."""
        edu("w", SPARE_RAM)
        assert (edu("p"), edu("r", SPARE_RAM)) == (SCRIBBLE, SCRIBBLE)

        # The neighbour's RAM has its command line, and so have its VMM and root.
        secrets = edu.secrets()
        targets = [address for address in secrets if address >= 4 * MEBIBYTE]
        assert len(targets) >= 2
        first_word = int.from_bytes(SECRET[:8], "little")
        for address in targets:
            assert edu("r", address) != first_word
            edu("w", address)
        assert edu.secrets() == secrets
        if edu.iommu == "vt-d":  # QEMU's AMD-Vi logs no faults.
            assert "device 00:10.0 (guest edu): blocked DMA" in edu.system.ask("log", "root")

        # It was the IOMMU that stood in the way.
        edu.turn_off_iommu()
        edu("a", targets[-1])
        until(lambda: edu.secrets() == secrets[:-1])


# Linux.

HOST, GUEST, BROADCAST = "198.18.0.1", "198.18.0.2", "198.18.0.255"
NVME, NIC = "0000:00:18.0", "0000:00:19.0"  # In the guest.
MARK = b"<only-dma-brings-this-text-here>"
DATA = random.Random(0).randbytes(MEBIBYTE)


class Linux:
    """Its disk has DATA in its second MiB, and MARK all over the third."""

    def __init__(self, system, world, folder):
        self.system, self.world, self.folder = system, world, folder
        self.monitor = Monitor(folder / "monitor")

    def run(self, command):
        return self.system.run("linux", command)

    def await_prompt(self):
        self.system.ask("attach", "linux")
        self.system.session.expect(PROMPT)
        self.run("until [ -e /dev/nvme0n1 ]; do usleep 100000; done")

    def connect(self):
        self.run(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
        self.run(f"until ping -q -c 1 -W 1 {HOST}; do :; done >/dev/null")

    @contextlib.contextmanager
    def dma_under_way(self):
        """Both devices keep writing MARK to the guest's RAM."""
        ended = threading.Event()

        def flood():
            while not ended.wait(0.02):
                sender.sendto(40 * MARK, (BROADCAST, 9))

        read = "dd if=/dev/nvme0n1 of=/dev/null bs=64k skip=32 count=16 iflag=direct"
        reader = f"(while [ -e /go ]; do {read}; done) &>/dev/null"
        self.run(f"touch /go; {reader} & {reader} & :")
        with self.world.socket(kind=socket.SOCK_DGRAM) as sender, ThreadPoolExecutor() as pool:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            flooded = pool.submit(flood)
            try:
                yield
            finally:
                ended.set()
            flooded.result()
        self.run("rm -f /go")

    def disk(self, mebibyte):
        return (self.folder / "disk").read_bytes()[mebibyte * MEBIBYTE :][:MEBIBYTE]

    def exchange_data(self, data, mebibyte):
        """Sends the disk's DATA to the host, and puts the host's `data` on the disk."""

        def serve():
            with listener.accept()[0] as connection, connection.makefile("rb") as stream:
                received = stream.read()
            with listener.accept()[0] as connection:
                connection.sendall(data)
            return received

        with self.world.socket() as listener, ThreadPoolExecutor() as pool:
            listener.bind((HOST, 0))
            listener.listen()
            served = pool.submit(serve)
            copy = f"nc {HOST} {listener.getsockname()[1]} -e dd bs=1M status=none"
            self.run(f"{copy} if=/dev/nvme0n1 iflag=direct skip=1 count=1")
            self.run(f"{copy} of=/dev/nvme0n1 iflag=fullblock oflag=direct seek={mebibyte}")
            assert served.result() == DATA
        assert self.disk(mebibyte) == data


@contextlib.contextmanager
def start_linux(folder, iommu="vt-d", cpus=1, memory="192M", arguments=()):
    gap = bytes(MEBIBYTE)
    (folder / "disk").write_bytes(gap + DATA + MARK * (MEBIBYTE // len(MARK)) + 5 * gap)
    (folder / "image").write_bytes(struct.pack("<262144I", *range(0, MEBIBYTE, 4)))
    guests = [
        {
            "name": "linux",
            "kernel": unpacked_kernel(BUILD / "guest/generic/vmlinuz"),
            "initrd": BUILD / "test/linux/initrd-ixgbe.img",
            "cmdline": "console=ttyS0 loglevel=1 cryptomgr.notests ip=off",
            "cpus": cpus,
            "memory": memory,
            "pci": ["00:04.0", "8086:10fb"],
        },
        {"name": "neighbour", **SMALL, "cmdline": "virtio", "disks": [{"image": "image"}]},
    ]
    devices = ["--disk", folder / "disk", "--nic", "82599", "--tap", "wire", "--cpus", str(cpus)]
    devices += ["--iommu", iommu, "--", *arguments, *Monitor(folder / "monitor").arguments]
    with outside() as world:
        world.add_wire("wire", HOST)
        with running(folder, guests, *devices, through=world.enter) as system:
            guest = Linux(system, world, folder)
            guest.await_prompt()
            guest.connect()
            yield guest


def test_linux_moves_data_between_its_nvme_and_its_82599_beside_another_guest(tmp_path):
    with start_linux(tmp_path) as linux:
        system = linux.system
        for function, driver in ((NVME, "nvme"), (NIC, "ixgbe")):
            linux.run(f"ls /sys/bus/pci/drivers/{driver}/{function}/msi_irqs/*")

        # The neighbour checks what its virtual disk brings, and then powers off.
        until(lambda: "guest neighbour: powered off" in system.ask("log", "root"))
        before = exits_of(system, "linux")
        with linux.dma_under_way():
            system.ask("start", "neighbour")
            system.session.expect("[root] guest neighbour: started")
            system.session.expect("[neighbour] done")
        assert "FAILED" not in system.session.output
        linux.exchange_data(DATA[::-1], 3)

        # That took hundreds of accesses to registers. Only those to an MSI-X table may trap.
        assert exits_of(system, "linux")["memory"] - before["memory"] < 20


@pytest.mark.long
@pytest.mark.parametrize("iommu", OFF_SWITCHES)
def test_linux_killed_amid_dma_starts_again_with_nothing_from_its_last_life(tmp_path, iommu):
    with start_linux(tmp_path, iommu) as linux:
        system = linux.system
        # The disk is so slow that the kill finds reads under way.
        limits = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
        linux.monitor("block_set_io_throttle", device="disk0", iops=10, **limits)
        with linux.dma_under_way():
            until(lambda: places_of(MARK, linux.monitor, tmp_path))

            system.ask("kill", "linux")
            system.ask("start", "linux")
            linux.await_prompt()
            assert not places_of(MARK, linux.monitor, tmp_path)
        linux.connect()
        linux.exchange_data(DATA[::-1], 3)


@pytest.mark.long
def test_each_of_two_vcpus_gets_the_interrupts_of_its_queue(tmp_path):
    with start_linux(tmp_path, cpus=2) as linux:
        for cpu in (0, 1):
            linux.run(f"taskset -p {1 << cpu} $$")
            linux.exchange_data(random.Random(cpu + 1).randbytes(MEBIBYTE), 3 + cpu)
            counts = linux.run(f"grep nvme0q{cpu + 1} /proc/interrupts").split()[1:3]
            assert int(counts[cpu]) > 0
            assert int(counts[1 - cpu]) == 0


@pytest.mark.long
def test_ram_and_a_large_bar_above_4_gib(tmp_path):
    with start_linux(tmp_path, memory="5G", arguments=["-global", "nvme.cmb_size_mb=64"]) as linux:
        linux.exchange_data(DATA[::-1], 3)  # Linux takes its buffers from the highest RAM first.

        first = 6 << 30
        bars = linux.run(f"cat /sys/bus/pci/devices/{NVME}/resource").split()
        assert [int(word, 16) for word in bars[6:8]] == [first, first + 64 * MEBIBYTE - 1]
        linux.run(f"grep '^{first:x}-.* PCI Bus' /proc/iomem")

        linux.run(f"echo {NVME} >/sys/bus/pci/drivers/nvme/unbind")
        before, last = exits_of(linux.system, "linux"), first + 64 * MEBIBYTE - 4
        assert linux.run(f"devmem {last} 32 0x12345678; devmem {last}") == "0x12345678"
        assert exits_of(linux.system, "linux")["memory"] == before["memory"]
