"""Guests with several vCPUs, many guests at once, and much memory."""

import collections
import dataclasses
import os
import re
import time

import pytest

from cairn.emulator import Machine
from cairn.image import Module
from cairn.wire import ATTENTION
from harness import (
    BUILD,
    NOT_THE_GUESTS,
    PROMPT,
    Control,
    across_pieces,
    boot,
    cairn,
    component,
    linux,
    shell,
    system_file,
)
from linux_log import assert_clean_log
from small_guests import channels, guest, modules

GIBIBYTE = 1 << 30

SMALL_GUESTS = 32
MACHINES = {
    "amd": Machine(cpus=2),
    "amd-parallel": Machine(cpus=3, parallel=True),
    "intel": Machine(cpu="intel", cpus=2),
}


def assert_passed(lines, name):
    assert [line for line in lines[name] if line.startswith("FAILED")] == []
    assert any(line.startswith("ok: ") for line in lines[name]), lines["root"]
    assert lines[name][-1] == "done", lines[f"{name}/vmm"]
    assert f"guest {name}: powered off" in lines["root"]


@pytest.mark.parametrize(
    ("machine", "count", "hosts"),
    [
        ("amd", 3, "1"),
        ("amd", 64, "0,1"),
        ("amd-parallel", 2, "1,2"),
        ("amd-parallel", 5, "1,2"),
        ("intel", 3, "0,1,1"),
        pytest.param("intel", 64, "0,1", marks=pytest.mark.long),
    ],
)
def test_vcpus_interrupt_each_other_and_share_clocks_and_devices(machine, count, hosts):
    smp = guest("smp", "platform", "smp", f"cpus={count} host_cpus={hosts} restart=never")
    with boot(modules([smp], ["platform"]), MACHINES[machine]) as session:
        session.wait()
    lines = channels(session)
    assert_passed(lines, "smp")
    assert lines["smp"][0] == f"cpus {count:#x}"
    written = "".join(line for line in lines["smp"][1:-1] if not line.startswith("ok: "))
    assert collections.Counter(written) == {chr(ord("0") + n): 6144 // count for n in range(count)}


def test_32_small_guests_run_at_once():
    """Each of them runs until it is sent a key, and none is sent one before all are running."""
    names = [f"small-{number}" for number in range(SMALL_GUESTS)]
    guests = [guest(name, "platform", "input") for name in names]
    with boot(modules(guests, ["platform"]), Machine(cpus=2)) as session:
        while not all("waiting" in channels(session)[name] for name in names):
            session.expect("waiting")
        for name in names:
            session.send(ATTENTION + f"a{name}\r!".encode())
            session.expect(f"guest {name}: powered off")
        session.wait()
    lines = channels(session)
    for name in names:
        assert_passed(lines, name)


def test_no_timeout_is_lost_beside_a_guest_that_interrupts_itself():
    """QEMU can overlook a timer that fires as it enters the busy guest, who then keeps the CPU."""
    guests = [guest("busy", "platform", "busy"), guest("naps", "platform", "naps", "priority=17")]
    with boot(modules(guests, ["platform"]), Machine(cpus=1)) as session:
        session.expect("guest naps: powered off")
    lines = channels(session)
    assert lines["busy"] == ["busy"]
    assert_passed(lines, "naps")


def test_ram_beyond_3_gib_appears_above_4_gib():
    large = component("vmm", "guest name=large memory=3104M kernel=platform -- memory")
    with boot(modules([large], ["platform"]), Machine(memory=4 * GIBIBYTE)) as session:
        session.wait()
    lines = channels(session)
    assert_passed(lines, "large")
    assert f"end {4 * GIBIBYTE + (32 << 20):#x}" in lines["large"]


def assert_one_package(session, count):
    topology = "/sys/devices/system/cpu/cpu*/topology"
    assert shell(session, "nproc") == str(count)
    assert shell(session, f"cat {topology}/core_id | sort -n").split() == [
        str(n) for n in range(count)
    ]
    assert set(shell(session, f"cat {topology}/package_cpus_list").split()) == {f"0-{count - 1}"}


@pytest.mark.parametrize(
    ("cpu", "flavour", "count", "memory"),
    [
        ("amd", None, 3, "256M"),
        pytest.param("amd", None, 64, "5G", marks=pytest.mark.long),
        pytest.param("amd", "686-pae", 2, "256M", marks=pytest.mark.long),
        pytest.param("intel", None, 2, "256M", marks=pytest.mark.long),
    ],
)
def test_linux_uses_all_its_vcpus_on_two_cpus(tmp_path, cpu, flavour, count, memory):
    keys = linux(cpus=count, memory=memory, stop_timeout="3600s")
    if flavour:
        keys["kernel"] = BUILD / f"test/linux/vmlinuz-{flavour}"
        keys["initrd"] = BUILD / "test/linux/initrd-686.img"
    last = count - 1
    ctl = Control(tmp_path / "control")
    options = ["--cpu", cpu, "--cpus", "2", "--control", ctl.path]
    with cairn("run", system_file(tmp_path, keys), *options) as session:
        session.expect(PROMPT)
        assert_one_package(session, count)
        if memory == "5G":
            assert "100000000-17fffffff : System RAM" in shell(session, "cat /proc/iomem")

        online = f"/sys/devices/system/cpu/cpu{last}/online"
        assert shell(session, f"echo 0 >{online}; nproc").endswith(str(last))
        assert shell(session, f"echo 1 >{online}; nproc").endswith(str(count))

        shell(session, f"echo {last} >/proc/irq/4/smp_affinity_list")
        before, after = (shell(session, "grep ttyS0 /proc/interrupts").split() for _ in range(2))
        assert int(after[1 + last]) > int(before[1 + last])

        assert_clean_log(session)
        exits = ctl.table("stats")["linux"]["exits"]
        assert exits["startup"] == count
        assert (exits["pause"] > 0) == (count > 2)

        ctl("poweroff")  # By the power button.
        session.expect("reboot: Power down")
        assert session.wait() == 0


SOAK_SECONDS = int(os.environ.get("CAIRN_SOAK_SECONDS", "600"))
SOAKED = {"a": 2, "b": 2, "c": 1, "d": 1}
STRESSORS = ["cpu", "vm", "switch", "futex", "fork", "timer", "mmap", "pipe"]

# By the guest's clock, for a beat that is due after 20 ms. Only a hang should take this long.
STALL_MILLISECONDS = 5000


def attach(session, name):
    session.send(ATTENTION + f"a{name}\r".encode())
    session.expect(f"attached to {name}")


def ask_witness(session, name, number):
    attach(session, name)
    session.send(f"question={number}\n")
    pieces = rf"{across_pieces('witness ')}(.*?){across_pieces(f' question={number}')}"
    answer = re.sub(NOT_THE_GUESTS, "", session.expect(re.compile(pieces, re.DOTALL))[1])
    return {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", answer)}


def interrupt_counts(session):
    rows = re.findall(r"(?m)^ *(\w+):((?: +\d+\b(?!-))+)", shell(session, "cat /proc/interrupts"))
    return {name: [int(count) for count in counts.split()] for name, counts in rows}


@pytest.mark.long
@pytest.mark.parametrize("machine", ["amd", "amd-parallel"])
def test_four_linux_guests_run_stress_ng_on_two_cpus(machine):
    files = {"linux": "guest/vmlinuz", "initrd": "test/linux/initrd-stress.img"}
    keys = "memory=256M kernel=linux initrd=initrd restart=never -- console=ttyS0 quiet"
    off_cpu_0 = {"a": "1,2", "b": "2,1", "c": "1", "d": "2"}
    guests = []
    for name, count in SOAKED.items():
        place = f"host_cpus={off_cpu_0[name]}" if MACHINES[machine].parallel else ""
        guests.append(component("vmm", f"guest name={name} cpus={count} {place} {keys}"))
    everything = [
        *modules(guests, []),
        *(Module(BUILD / path, f"file name={name}") for name, path in files.items()),
    ]
    load = " ".join(f"--{name} 1" for name in STRESSORS)
    limits = "--vm-bytes 16M --mmap-bytes 8M --timer-freq 500"
    with boot(everything, dataclasses.replace(MACHINES[machine], memory=2 * GIBIBYTE)) as session:
        while session.output.count("built-in shell") < len(SOAKED):
            session.expect("\n")
        for name in SOAKED:
            attach(session, name)
            shell(session, f"stress-ng {load} {limits} --verify --metrics-brief >/tmp/log 2>&1 & :")
            session.send("witness\n")
            ask_witness(session, name, 0)

        number, end = 0, time.monotonic() + SOAK_SECONDS
        answers = {}
        while time.monotonic() < end:
            number += 1
            for name, count in SOAKED.items():
                answer = answers[name] = ask_witness(session, name, number)
                assert (answer["cpus"], answer["steps_back"]) == (count, 0), name
                assert answer["longest_ms"] < STALL_MILLISECONDS, name

        for name, count in SOAKED.items():
            attach(session, name)
            session.send("\x04")
            session.expect(re.compile(across_pieces(PROMPT)))
            status = shell(session, "kill -INT $! && wait $!; echo status $?")
            log = shell(session, "cat /tmp/log")
            assert "status 0" in status, log
            assert "successful run completed" in log and "unsuccessful" not in log
            for stressor in STRESSORS:
                assert int(re.search(rf"\] {stressor} +(\d+) ", log)[1]) > 0, log

            counts = interrupt_counts(session)
            for kind in ["LOC"] + (["CAL", "RES", "TLB"] if count > 1 else []):
                assert len(counts[kind]) == count and min(counts[kind]) > 0, counts
            assert sum(counts["SPU"] + counts["NMI"] + counts["ERR"] + counts["MIS"]) == 0, counts
            assert not re.search(r"stall|lockup|blocked for|No irq", shell(session, "dmesg"))
            assert_clean_log(session)
            print(name, answers[name], {kind: counts[kind] for kind in ("LOC", "CAL", "RES")})
            session.send("poweroff\n")
            session.expect(f"guest {name}: powered off")
        session.expect("exit status 0")
