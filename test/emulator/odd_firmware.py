"""Plays the part of odd firmware and boot loaders: by GRUB's commands just before the kernel is
entered, and by QEMU's debugger just after."""

import contextlib
import functools
import itertools
import re
import socket
import struct
import subprocess

from cairn.ctl import connect
from cairn.image import load_commands, stage_files
from harness import BUILD, PATIENCE_SECONDS, component, until

KERNEL = BUILD / "cairn/kernel"
RSI, RIP = 4, 16
MODULE_TAG, MEMORY_MAP_TAG, RSDP_TAG = 3, 6, 14
AVAILABLE, RESERVED = 1, 2


def image_with(folder, modules, *, before=(), after=(), firmware="bios"):
    """An image whose GRUB runs these commands before and after it loads the files."""
    everything = [component("kernel"), *modules]
    place = stage_files(everything, folder / "tree/cairn", "/cairn")
    script = [*before, *load_commands(everything, place), *after, "boot", "halt"]
    (folder / "tree/boot/grub").mkdir(parents=True)
    tools = ["acpi", "iorw", "memrw", "mmap", "setpci", "wrmsr", "multiboot2", "halt"]
    script = [*(f"insmod {name}" for name in tools), *script]
    (folder / "tree/boot/grub/grub.cfg").write_text("\n".join(script) + "\n")
    platform = "i386-pc" if firmware == "bios" else "x86_64-efi"
    options = ["--fonts=", "--locales=", "--themes=", f"--directory=/usr/lib/grub/{platform}"]
    if firmware == "bios":
        options.append(f"--install-modules=normal {' '.join(tools)}")
    command = ["grub-mkrescue", *options, "--output=odd.iso", "tree"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "odd.iso"


@functools.cache
def instructions(function=None):
    """The address and mnemonic of each, in the kernel or one of its functions."""
    command = [
        "objdump",
        f"--disassemble={function}" if function else "-d",
        "--no-show-raw-insn",
        KERNEL,
    ]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {int(at, 16): name for at, name in re.findall(r"(?m)^(\w{16}):\t(\w+)", listing)}


def address_of(function):
    return min(instructions(function))


class Debugger:
    """Speaks GDB's remote protocol. The machine waits for it, and its addresses are physical."""

    def __init__(self, path):
        self.path = path
        self.arguments = ["-S", "-no-shutdown", "-gdb", f"unix:{path},server=on,wait=off"]

    @contextlib.contextmanager
    def at_kernel_start(self):
        with socket.socket(socket.AF_UNIX) as line, line.makefile("rwb") as self.stream:
            line.settimeout(PATIENCE_SECONDS)
            until(self.path.exists)
            connect(line, self.path)
            assert self.ask("Qqemu.PhyMemMode:1") == "OK"
            self.run_to(address_of("start_kernel"))
            yield

    def send(self, text):
        self.stream.write(f"+${text}#{sum(text.encode()) % 256:02x}".encode())
        self.stream.flush()

    def receive(self):
        packet = b""
        while packet[-3:-2] != b"#":
            packet += (byte := self.stream.read(1))
            assert byte, "the emulator has ended"
        return packet[packet.index(b"$") + 1 : -3].decode()

    def ask(self, text):
        self.send(text)
        return self.receive()

    def resume(self):
        """`receive` then waits for a breakpoint, or for the power to go off."""
        self.send("c")

    def set_breakpoint(self, address, *, on=True):
        assert self.ask(f"{'Z' if on else 'z'}1,{address:x},1") == "OK"

    def run_to(self, address):
        self.set_breakpoint(address)
        self.ask("c")
        assert self.register(RIP) == address
        self.set_breakpoint(address, on=False)

    def register(self, number):
        return struct.unpack_from("<Q", bytes.fromhex(self.ask("g")[: 16 * 17]), 8 * number)[0]

    def set_register(self, number, value):
        earlier = self.ask("g")[: 16 * number]
        assert self.ask(f"G{earlier}{struct.pack('<Q', value).hex()}") == "OK"

    def read(self, address, size):
        pieces = (f"m{address + at:x},{min(1024, size - at):x}" for at in range(0, size, 1024))
        return bytes.fromhex("".join(map(self.ask, pieces)))

    def read_word(self, address):
        return int.from_bytes(self.read(address, 4), "little")

    def write(self, address, data):
        for at in range(0, len(data), 1024):
            piece = data[at : at + 1024]
            assert self.ask(f"M{address + at:x},{len(piece):x}:{piece.hex()}") == "OK"


class Handover:
    """What GRUB has given to a kernel that is stopped at its start."""

    def __init__(self, debugger):
        self.debugger = debugger
        address = debugger.register(RSI)
        data, at, self.tags = debugger.read(address, debugger.read_word(address)), 8, []
        while at < len(data):
            kind, size = struct.unpack_from("<II", data, at)
            self.tags.append((kind, bytearray(data[at + 8 : at + size])))
            at += -size // 8 * -8
        # Neither the kernel nor root uses the first MiB.
        self.spare = itertools.count(0x8_0000, 0x1000)

    def bodies(self, wanted):
        return [body for kind, body in self.tags if kind == wanted]

    def ram(self):
        entries = struct.iter_unpack("<QQI4x", self.bodies(MEMORY_MAP_TAG)[0][8:])
        return [(base, size) for base, size, kind in entries if kind == AVAILABLE]

    def set_memory_map(self, entries):
        packed = b"".join(struct.pack("<QQI4x", *entry) for entry in entries)
        self.bodies(MEMORY_MAP_TAG)[0][8:] = packed

    def move_module(self, index, address):
        body = self.bodies(MODULE_TAG)[index]
        start, end = struct.unpack_from("<II", body)
        self.debugger.write(address, self.debugger.read(start, end - start))
        body[:8] = struct.pack("<II", address, address + end - start)

    def store(self, address):
        """Gives the kernel the tags as they now are."""
        data = b"".join(
            struct.pack("<II", kind, 8 + len(body)) + body + bytes(-len(body) % 8)
            for kind, body in self.tags
        )
        self.debugger.write(address, struct.pack("<II", 8 + len(data), 0) + data)
        self.debugger.set_register(RSI, address)

    @contextlib.contextmanager
    def table(self, signature):
        """An ACPI table, for the block to change."""
        word = self.debugger.read_word
        rsdt = struct.unpack_from("<I", self.bodies(RSDP_TAG)[0], 16)[0]
        slots = range(rsdt + 36, rsdt + word(rsdt + 4), 4)
        slot = next(each for each in slots if self.debugger.read(word(each), 4) == signature)
        table = bytearray(self.debugger.read(word(slot), word(word(slot) + 4)))
        yield table
        table[4:8] = struct.pack("<I", len(table))
        address = next(self.spare)
        self.debugger.write(address, table)
        self.debugger.write(slot, struct.pack("<I", address))
