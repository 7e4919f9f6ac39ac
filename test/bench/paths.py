"""Says what the instructions of a trace are: which function they belong to, and which are dear."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from systems import BenchError

# What hardware charges far more for than for other instructions, as objdump writes it.
DEAR = {
    "VM entries": r"vm(run|resume|launch)\b",
    "SYSCALLs": r"syscall",
    "CR3 writes": r"mov .*,%cr3",
    "MSR accesses": r"(rd|wr)msr",
    "VMREADs": r"vmread",
    "VMWRITEs": r"vmwrite",
    "VMLOADs, VMSAVEs": r"vm(load|save)",
    "XSAVEs, XRSTORs": r"f?x(save|rstor)",
    "Other CR, DR, XCR0 accesses": r"mov (.*%(cr[0248]|db\d)|%cr3)|xsetbv",
}


def binutils(tool: str, *arguments: str | Path) -> str:
    program = os.environ.get("CROSS_COMPILE", "") + tool
    return subprocess.check_output([program, *arguments], text=True)


@dataclass(frozen=True)
class Instruction:
    address: int
    program: str
    function: str
    text: str


class Program:
    """An ELF file's code, as it lies `shift` bytes above where it was linked."""

    def __init__(self, path: Path, shift: int = 0) -> None:
        self.path = path
        self.shift = shift
        self.code: dict[int, Instruction] = {}
        self._symbols: dict[str, int] = {}
        function = ""
        for line in binutils("objdump", "-dC", "--no-show-raw-insn", path).splitlines():
            if label := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
                function = short_name(label[2])
                self._symbols[function] = int(label[1], 16) + shift
            elif row := re.fullmatch(r" *([0-9a-f]+):\t(.*)", line):
                address = int(row[1], 16) + shift
                text = " ".join(row[2].split())
                self.code[address] = Instruction(address, path.name, function, text)

    def address_of(self, function: str) -> int:
        if function not in self._symbols:
            raise BenchError(f"{self.path} has no function {function}")
        return self._symbols[function]

    def origins(self, addresses: Sequence[int]) -> dict[int, str]:
        """The innermost function and the line that each address comes from."""
        ours = [address for address in dict.fromkeys(addresses) if address in self.code]
        linked = [hex(address - self.shift) for address in ours]
        lines = binutils("addr2line", "-fCse", self.path, *linked).splitlines() if ours else []
        return {
            address: f"{place.split()[0]} {short_name(function)}"
            for address, function, place in zip(ours, lines[::2], lines[1::2], strict=True)
        }


def short_name(symbol: str) -> str:
    return re.sub(r"\(anonymous namespace\)::|\bcairn::", "", symbol).split("(")[0][:70]


def identify(trace: Sequence[int], programs: Sequence[Program]) -> list[Instruction]:
    code = {address: found for program in programs for address, found in program.code.items()}
    if unknown := [address for address in trace if address not in code]:
        raise BenchError(f"the trace runs through {unknown[0]:#x}, which is in no program")
    return [code[address] for address in trace]


def count_dear(executed: Mapping[Instruction, int]) -> dict[str, int]:
    return {
        name: sum(count for each, count in executed.items() if re.match(pattern, each.text))
        for name, pattern in DEAR.items()
    }


def profile(path: Sequence[Instruction], programs: Sequence[Program]) -> str:
    """Counts by program and by function, and then the whole listing."""
    addresses = [instruction.address for instruction in path]
    origins = {
        key: text for program in programs for key, text in program.origins(addresses).items()
    }
    by_program = Counter(instruction.program for instruction in path)
    by_function = Counter(f"{instruction.program}: {instruction.function}" for instruction in path)
    lines = [f"{len(path):5} in one round, the measuring loop included"]
    for counter in (by_program, by_function):
        lines += ["", *(f"{count:5} {name}" for name, count in counter.most_common())]
    function = None
    for instruction in path:
        if instruction.function != function:
            function = instruction.function
            lines += ["", f"{instruction.program}: {function}"]
        text = re.sub(r" *(#.*|<.*)", "", instruction.text)
        lines.append(f"{instruction.address:18x}  {text:44} {origins[instruction.address]}")
    return "\n".join(lines) + "\n"
