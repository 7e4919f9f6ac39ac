"""The components of test/hostile/ do their worst beside a Linux guest that checks itself."""

import collections
import json
import re
import time
from dataclasses import dataclass

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from cairn.module_list import encode_command_line
from cairn.wire import ATTENTION, Decoder, Text
from harness import BUILD, CPUS, PATIENCE_SECONDS, QUIET, boot, component, with_services
from hypercalls import OTHER_NUMBER, documented_outcomes, hypercall_names

SEED = 1
ENDING = r"guest {}: (powered off|crashed.*|refused.*)"


def guest(name, command, keys="", vmm=BUILD / "cairn/vmm"):
    line = f"guest name={name} memory=4M kernel=hostile restart=never {keys}"
    return Module(vmm, f"{line} -- {encode_command_line(command)}")


def process(name, command, keys=""):
    return guest(name, command, keys, BUILD / "test/hostile/vmm")


def modules(*guests):
    return with_services(*guests, Module(BUILD / "test/guests/hostile", "file name=hostile"))


def tail(text):
    return "\n".join(dict.fromkeys(text.splitlines()))[-3000:]


class System:
    """A session's output by channel, as it arrives."""

    def __init__(self, session):
        self._session = session
        self._decoder = Decoder()
        self._decoded = 0
        self._requests = 0
        self.text = collections.defaultdict(str)

    def wait_until(self, condition, awaited):
        """Others talk all the time, so the session's own limit would never be reached."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert time.monotonic() < deadline, f"no {awaited}:\n{self.summary()}"
            self._session.expect(re.compile(r"(?s).+"))
            for piece in self._decoder.feed(self._session.received[self._decoded :]):
                if isinstance(piece, Text):
                    self.text[piece.channel] += piece.data.decode("latin-1").replace("\r", "")
            self._decoded = len(self._session.received)
            assert "panic" not in self.text["kernel"], self.summary()
        return found

    def expect(self, channel, pattern):
        return self.wait_until(lambda: re.search(f"{pattern}\n", self.text[channel]), pattern)

    def summary(self):
        return "\n".join(f"== {name}\n{tail(text)}" for name, text in self.text.items())

    def let_loose(self, name):
        """Each hostile component waits for a key."""

        def has_said(word):
            return lambda: f"{word}\n" in self.text[name] + self.text[f"{name}/vmm"]

        self.wait_until(has_said("ready"), f"{name} ready")
        self._session.send(ATTENTION + f"a{name}\r!".encode())
        self.wait_until(has_said("started"), f"{name} started")
        self._session.send(ATTENTION + b"d")

    def command(self, line):
        self._requests += 1
        self._session.send(ATTENTION + f":{self._requests} {line}\r".encode())
        assert self.expect(f"manage/{self._requests}/end", "(.*)")[1] == "ok"
        return self.text[f"manage/{self._requests}"]

    def stats(self):
        return {each["name"]: each for each in json.loads(self.command("stats --json"))}

    def await_rounds(self, count):
        """Lets the witness check itself that many more times."""
        wanted = self.text["witness"].count("intact\n") + count
        self.wait_until(
            lambda: (
                self.text["witness"].count("intact\n") >= wanted
                or "DAMAGED" in self.text["witness"]
            ),
            "round of the witness",
        )


@dataclass(frozen=True)
class Siege:
    cpu: str
    hypercalls: int
    states: int
    scribbles: int
    parallel: bool = False

    def machine(self):
        if self.parallel:
            return Machine(cpus=3, parallel=True)
        return Machine(cpu=self.cpu, cpus=2, icount=self.cpu == "intel")

    @property
    def host_cpus(self):
        return ("1", "2") if self.parallel else ("0", "1")


SIEGES = {
    "short": (Siege("amd", hypercalls=100_000, states=2_000, scribbles=20_000), []),
    "amd": (Siege("amd", 10_000_000, states=20_000, scribbles=100_000), [pytest.mark.long]),
    "parallel": (Siege("amd", 50_000, 1_000, 5_000, parallel=True), [pytest.mark.long]),
    "intel": (Siege("intel", 100_000, states=5_000, scribbles=50_000), [pytest.mark.long]),
}
ENDLESS = ("spin", "debug", "alignment")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(siege, id=name, marks=[*marks, pytest.mark.xdist_group(f"hostile-{name}")])
        for name, (siege, marks) in SIEGES.items()
    ],
)
def siege(request):
    return request.param


@pytest.fixture(scope="module")
def aftermath(siege):
    """Each channel's text, once all have had their turn. The witness has CPU 1, as most do."""
    linux = encode_command_line(QUIET)
    witness = [
        component(
            "vmm",
            f"guest name=witness memory=128M kernel=linux initrd=witness host_cpus=1 -- {linux}",
        ),
        Module(BUILD / "guest/vmlinuz", "file name=linux"),
        Module(BUILD / "test/hostile/witness.img", "file name=witness"),
    ]
    on_both = f"cpus=2 host_cpus={','.join(siege.host_cpus)}"
    pushy = f"{on_both} priority=17 budget=80"
    hostile = [
        *(guest(name, name, "host_cpus=1") for name in ("spin", "alignment", "triple-fault")),
        # QEMU itself aborts if the delivery of an exception hits a breakpoint.
        guest("debug", f"debug watch={int(siege.cpu != 'amd')}", "host_cpus=1"),
        guest("scribble", f"scribble seed={SEED} count={siege.scribbles}", on_both),
        process("states", f"states seed={SEED} count={siege.states}", "host_cpus=1"),
        process("hypercalls", f"hypercalls seed={SEED} count={siege.hypercalls}", pushy),
        process("exhaust", "exhaust", "host_cpus=1"),
    ]
    with boot(modules(*witness, *hostile), siege.machine()) as session:
        system = System(session)
        system.await_rounds(1)
        system.let_loose("exhaust")
        system.expect("exhaust/vmm", "full")
        finite = ("triple-fault", "states", "scribble", "hypercalls")
        for name in finite:
            system.let_loose(name)
        reports = 0
        while not re.search(ENDING.format("hypercalls"), system.text["root"]):
            # Each report of progress renews the patience.
            system.wait_until(
                lambda seen=reports: (
                    system.text["hypercalls/vmm"].count("\n") > seen
                    or re.search(ENDING.format("hypercalls"), system.text["root"])
                ),
                "progress of the hypercalls",
            )
            reports += 1
        for name in finite:
            system.expect("root", ENDING.format(name))
        for name in ENDLESS:
            system.let_loose(name)
        system.expect("debug", "looping on #DB")
        system.expect("alignment", "(looping on #AC|does not check alignment)")
        system.await_rounds(3)
        for name in (*ENDLESS, "exhaust"):
            system.command(f"kill {name}")
        system.await_rounds(2)
    print(system.summary())
    return system.text


def ending(text, name):
    return re.search(ENDING.format(name), text["root"])[1]


def test_the_witness_finds_its_memory_and_fpu_intact(aftermath):
    _, _, rounds = aftermath["witness"].partition("intact\n")
    assert set(rounds.splitlines()[:-1]) == {"intact"}
    assert "DAMAGED" not in aftermath["witness"]


def test_only_the_guest_that_triple_faults_crashes(aftermath):
    assert re.findall(r"(\S+): crashed", aftermath["root"]) == ["triple-fault"]
    assert "triple" in aftermath["triple-fault/vmm"]


def test_guests_that_never_let_an_interrupt_in_can_be_killed(siege, aftermath):
    for name in ENDLESS:
        assert "FAILED" not in aftermath[name]
        assert f"guest {name}: killed" in aftermath["root"]
    assert "looping on #AC" in aftermath["alignment"] or siege.cpu == "amd"  # QEMU has no #AC.


def test_the_vmm_outlasts_random_values_in_every_port_msr_and_register(siege, aftermath):
    assert ending(aftermath, "scribble") == "powered off"
    steps = re.search(r"scribbled (0x\w+) times", aftermath["scribble"])[1]
    assert int(steps, 16) > 0x10000 + 3 * 0x2000 + siege.scribbles


def test_damaged_vcpu_states_are_refused_or_run_confined(siege, aftermath):
    assert ending(aftermath, "states") == "powered off", aftermath["states/vmm"]
    counts = re.search(r"(\d+) states were refused and (\d+) ran", aftermath["states/vmm"])
    refused, ran = map(int, counts.groups())
    assert refused + ran == siege.states
    assert min(refused, ran) > siege.states / 10


def test_random_hypercalls_get_deep_and_leak_nothing(siege, aftermath):
    log = aftermath["hypercalls/vmm"]
    assert ending(aftermath, "hypercalls") == "powered off", log
    made = dict(re.findall(r"CPU (\d+) made (\d+) hypercalls", log))
    assert tuple(made) == siege.host_cpus
    assert sum(map(int, made.values())) >= siege.hypercalls
    assert min(map(int, made.values())) >= siege.hypercalls / 4
    assert re.search(r"(?m)^(\d+) pages were in use before, and \1 are now", log)

    names = [*hypercall_names(), OTHER_NUMBER]
    outcomes = {
        (names[int(number)], status)
        for number, line in re.findall(r"outcomes of (\d+):(.*)", log)
        for status in re.findall(r"(\w+)=", line)
    }
    assert not outcomes - documented_outcomes()
    succeeded = {name for name, status in outcomes if status == "success"}
    for_devices = {"bind_interrupt", "assign_device", "bind_message", "read_fault", "query_device"}
    only_for_root = {"create_sc", "reset_machine", *for_devices}
    # A reply that succeeds does not return, and events are too rare for a short run.
    assert set(hypercall_names()) - succeeded - {"reply", "read_state"} == only_for_root


def test_each_kind_of_allocation_is_refused_at_the_quota(aftermath):
    pattern = r": (\w+) after (\d+), with (\d+) of (\d+) pages used"
    kinds = re.findall(pattern, aftermath["exhaust/vmm"])
    assert len(kinds) == 8
    for error, count, used, limit in kinds:
        assert error == "no_memory"
        assert int(count) > 0
        assert 0 <= int(limit) - int(used) < 8


@pytest.mark.parametrize("cpu", CPUS)
def test_no_guest_finds_what_an_earlier_one_left(cpu):
    names, lives = ("first", "second"), 3
    places = "x87 SSE AVX DR0-3 DR6 DR7 CR2 CR8 segments MSRs PAT RAM"
    with boot(
        modules(*(guest(name, "scavenge") for name in names)), Machine(cpu=cpu, icount=True)
    ) as session:
        system = System(session)
        system.wait_until(
            lambda: all(system.text[name].count("RAM.\n") >= lives for name in names), "reboots"
        )
    for name in names:
        assert (
            system.text[name].splitlines()[: 2 * lives] == ["found:.", f"left: {places}."] * lives
        )


def test_a_budget_of_25_percent_gives_25_percent_beside_a_spinning_guest():
    guests = [guest("limited", "spin", "budget=25"), guest("greedy", "spin")]
    with boot(modules(*guests), Machine(icount=True)) as session:
        system = System(session)
        system.let_loose("limited")
        system.let_loose("greedy")
        first = last = system.stats()

        def growth(name, field):
            return last[name][field] - first[name][field]

        # In 20 periods, where in a period the two readings fall changes the share by under 1%.
        while growth("limited", "uptime_us") < 2_000_000:
            last = system.stats()
    shares = {
        name: 100 * growth(name, "cpu_us") / growth(name, "uptime_us")
        for name in ("limited", "greedy")
    }
    print(shares)
    assert 23 <= shares["limited"] <= 27
    assert shares["greedy"] > 65
