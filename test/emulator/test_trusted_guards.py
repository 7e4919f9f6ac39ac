"""What root in a guest cannot send, each beside a control, and what a hostile module cannot do.

The commands run test/guards/subject.cpp: `subject` is trusted, and `intruder` is not listed.
"""

import contextlib
import ipaddress
import itertools
import random
import re
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cairn.errors import find_program
from harness import BUILD, PROMPT, QUIET, cairn, linux, on_terminal, shell, system_file, until
from trusted import HOST, NEWER_LINUX, OTHER_HOST, TWO_CPUS, initrd_with, trusting, vault

GUARDS = BUILD / "test/guards"
PORT, OTHER_PORT = 9000, 9001
HOLE = 3 * 4096
ASLR = "/proc/sys/kernel/randomize_va_space"

# Listed, as are copies of them under any name.
SUBJECT, LIBRARY, SPARSE = "/bin/subject", "/lib/code.so", "/lib/sparse.so"

TRACED = "it is traced"
WRITTEN = "another process has written to it"
WRITABLE = "it has writable code"
ANONYMOUS = "it has code that is in no file"


def guest_files():
    subject, library = ((GUARDS / name).read_bytes() for name in ("subject", "code.so"))
    needed = re.findall(
        r"(/\S+) \(0x", subprocess.check_output(["ldd", GUARDS / "subject"]).decode()
    )
    loaded = {Path(path).name: Path(path).read_bytes() for path in needed}
    return {path: loaded[Path(path).name] for path in needed} | {
        SUBJECT: subject,
        "/bin/other": subject + b"other",
        "/bin/intruder": subject + b"intruder",
        "/changed/subject": with_other_code(subject),
        "/changed/libc.so.6": with_other_code(loaded["libc.so.6"]),
        "/new/subject": subject + b"new",
        "/new/libc.so.6": loaded["libc.so.6"] + b"new",
        LIBRARY: library,
        SPARSE: library + bytes(HOLE),
        "/lib/unlisted.so": library + b"unlisted",
        "/lib/no-code.so": GUARDS / "no-code.so",
        "/hostile.ko": GUARDS / "hostile.ko",
    }


def with_other_code(program):
    """Changes one byte of code that nothing runs: the one that pads the entry point's HLT."""
    entry = struct.unpack_from("<Q", program, 24)[0]
    padding = re.compile(rb"\x66\x2e\x0f\x1f\x84\0\0\0\0\0|\x0f\x1f\x44\0\0").search(program, entry)
    return program[: padding.end() - 1] + b"\1" + program[padding.end() :]


def programs(port, **keys):
    rules = {"connect": [f"{HOST}:{port}"], **keys}
    return [
        {"program": SUBJECT, "libraries": [LIBRARY, SPARSE], **rules},
        {"program": "/bin/other", "connect": rules["connect"]},
    ]


@contextlib.contextmanager
def guarded(folder, **keys):
    disk = folder / "ext4.img"
    mke2fs = find_program("mke2fs", package="e2fsprogs")
    subprocess.run([mke2fs, "-q", "-t", "ext4", "-b", "4096", disk, "16M"], check=True)
    keys = {"initrd": GUARDS / "initrd.img", "disks": [{"image": disk}], **keys}
    files = guest_files()
    upgraded = {
        path: files.get(f"/new/{Path(path).name}", contents) for path, contents in files.items()
    }
    versions = [folder / "vault.img", initrd_with(folder / "upgraded.img", upgraded)]
    with (
        vault(folder, programs(PORT, root=versions), files, **keys) as site,
        site.listener(PORT, kind=socket.SOCK_DGRAM),
    ):
        # QEMU translates code anew for each address, and then takes minutes to clear its pages.
        site.output(f"echo 0 >{ASLR}")
        site.output(
            "mkdir /rootfs /tmpfs /ramfs /ext4 /lower /upper /work /overlay /debug /tracing"
            " && mount -t tmpfs -o huge=always none /tmpfs && mount -t ramfs none /ramfs"
            " && mount /dev/vda /ext4"
        )
        site.output(
            "mount -t overlay -o lowerdir=/lower,upperdir=/upper,workdir=/work none /overlay"
            " && mount -t debugfs none /debug && mount -t tracefs none /tracing"
        )
        yield site


@pytest.fixture(scope="module")
def bystanders_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    bystander = trusting(folder / "bystander.img", programs(OTHER_PORT), guest_files(), "bystander")
    with guarded(folder, others=[bystander]) as site:
        yield site


def harder(name, **keys):
    keys |= {**TWO_CPUS, "cmdline": f"{QUIET} pti=on"}
    return pytest.param(keys, id=name, marks=[pytest.mark.long, pytest.mark.xdist_group(name)])


SHARED = pytest.mark.xdist_group("trusted guards")
KERNELS = [
    pytest.param({}, id="6.1", marks=SHARED),
    harder("6.1-smp-pti"),
    harder("6.12-smp-pti", kernel=NEWER_LINUX["kernel"], initrd=GUARDS / "initrd-6.12.img"),
]


@pytest.fixture(scope="module", params=KERNELS)
def site(request, tmp_path_factory):
    if not request.param:
        yield request.getfixturevalue("bystanders_site")
        return
    with guarded(tmp_path_factory.mktemp("guards"), **request.param) as site:
        assert site.output("nproc; grep -cw pti /proc/cpuinfo").split() == ["2", "2"]
        yield site


CASES = itertools.count()


def check(site, command, cause=None):
    """Each "send yes..." in the command must reach the uplink, and each "send no..." must not.

    The log must give `cause` for the first process that may not send. Gives what was printed.
    """
    case = next(CASES)
    labels = re.findall(r"\bsend (\w+)", command)
    printed = site.output(
        f"export HOST={HOST} PORT={PORT} CASE={case}; set -e; {command}; subject send last"
    )
    tried = dict(re.findall(r"(?m)^((?:yes|no)\w*) (\d+) \w+ \w+$", printed))
    assert sorted(tried) == sorted(labels), printed

    def captured():
        return re.findall(rf"<{case} (\w+)>", b"".join(site.frames()).decode("latin-1"))

    # The channel keeps its order, so nothing from before this is still on its way.
    until(lambda: captured().count("last") == 2)
    allowed = [label for label in labels if label.startswith("yes")]
    assert sorted(captured()) == sorted(2 * [*allowed, "last"]), printed
    if cause:
        pid = tried[next(label for label in labels if label.startswith("no"))]
        site.await_log("vault/vmm", rf"\(pid {pid}\) is (not|no longer) trusted")
        assert re.search(rf"\(pid {pid}\) is [\w ]+: {cause}", site.ask("log", "vault/vmm"))
    return printed


def cases(*quick, **table):
    """Those that `quick` does not name are long."""
    assert {*quick} <= {*table}
    rows = [
        pytest.param(*row, id=name, marks=() if name in quick else pytest.mark.long)
        for name, row in table.items()
    ]
    return pytest.mark.parametrize(("command", "cause"), rows)


def between(steps, cause):
    return f"subject send yes {steps} send no", cause


@cases(
    *("unlisted", "renamed", "bind_mounted", "one_byte_changed", "preloaded"),
    unlisted=("intruder send no", None),
    renamed=(
        f"mv {SUBJECT} /tmp; cp /bin/intruder {SUBJECT}; subject send no; mv /tmp/subject /bin",
        "it differs from the listed file",
    ),
    bind_mounted=(
        f"mount -o bind /bin/intruder {SUBJECT}; subject send no; umount {SUBJECT}",
        "it differs from the listed file",
    ),
    one_byte_changed=(
        f"mount -o bind /changed/subject {SUBJECT}; subject send no; umount {SUBJECT}",
        "it differs from the listed file",
    ),
    one_byte_of_libc_changed=(
        "LD_LIBRARY_PATH=/changed subject send no",
        "it maps /changed/libc.so.6, which is not listed",
    ),
    preloaded=(
        f"LD_PRELOAD={LIBRARY} subject send yes; LD_PRELOAD=/lib/unlisted.so subject send no",
        "it maps /lib/unlisted.so, which is not listed",
    ),
    preloaded_without_code=(
        "LD_PRELOAD=/lib/no-code.so subject send no",
        "it maps /lib/no-code.so, which is not listed",
    ),
    library_of_another_program=(f"other send yes map-code {LIBRARY} send no", "it maps"),
    through_the_loader=(f"/lib64/ld-linux-x86-64.so.2 {SUBJECT} send no", None),
)
def test_a_program_that_is_not_as_listed_sends_nothing(site, command, cause):
    check(site, command, cause)


@cases(
    *("unlisted", "anonymous", "writable", "patched"),
    unlisted=between("map-code /lib/unlisted.so", "it maps /lib/unlisted.so, which is not listed"),
    unlisted_later=between("map-read-only /lib/unlisted.so send yes2 make-code", "it maps"),
    while_a_thread_waits=between("race-code /changed/libc.so.6", "it maps /changed/libc.so.6"),
    anonymous=between("map-anonymous-code", ANONYMOUS),
    anonymous_later=between("map-anonymous-data send yes2 make-code", ANONYMOUS),
    of_a_device=between("map-code /dev/zero", ANONYMOUS),
    writable=between(f"map-writable-code {LIBRARY}", WRITABLE),
    writable_later=between(f"map-code {LIBRARY} send yes2 make-writable-code", WRITABLE),
    patched=between(f"map-data {LIBRARY} store make-read-only send yes2 make-code", WRITABLE),
    shared=between(f"map-shared-code {LIBRARY}", WRITABLE),
    attached=between("attach-code", WRITABLE),
    implied=between("ask-personality send yes2 read-implies-exec", WRITABLE),
    forced=between("open-memory send yes2 patch-self", WRITABLE),
    userfaultfd=between("userfaultfd", WRITABLE),
)
def test_other_code_ends_trust(site, command, cause):
    check(site, command, cause)


UPROBE = (
    f"cd /tracing; echo p:probe {LIBRARY}:0x1000 >uprobe_events;"
    " for on in 1 0; do echo $on >events/uprobes/enable; done; echo >uprobe_events"
)


@cases(
    *("attach", "across_exec", "proc", "process_vm_writev"),
    attach=between("run 'intruder attach resume'", TRACED),
    seize=between("run 'intruder seize'", TRACED),
    trace_me=("subject fork send yes trace-me send no exit", TRACED),
    across_exec=(f"intruder fork trace-me exec {SUBJECT} send no exit", TRACED),
    children=("subject send yes run 'intruder seize' fork send no exit", None),
    of_a_sharer=("subject share-memory send yes run 'intruder seize' send no kill-victim", TRACED),
    proc=between("run 'intruder open-memory write-memory'", WRITTEN),
    proc_opened_earlier=between("open-memory send yes2 run 'intruder write-memory'", WRITTEN),
    process_vm_writev=between("run 'intruder vm-write'", WRITTEN),
    uprobe=between(f"map-code {LIBRARY} send yes2 run '{UPROBE}'", WRITTEN),
)
def test_tracing_and_writing_end_trust(site, command, cause):
    check(site, command, cause)


@cases(
    *("child", "exec"),
    fork=("subject send yes fork send yes2 fork send yes3 exit", None),
    thread=("subject send yes thread send yes2", None),
    race=(f"subject race-code {SPARSE} send yes", None),
    mprotect=(f"subject map-read-only {LIBRARY} make-code send yes", None),
    read=("subject send yes run 'ps; intruder open-memory read-memory vm-read' send yes2", None),
    child=("subject fork send yes map-anonymous-code send no exit send yes2", ANONYMOUS),
    exec=(f"subject send yes exec /bin/intruder send no exec {SUBJECT} send yes2", None),
    exec_again=(f"subject send yes map-anonymous-code send no exec {SUBJECT} send yes2", None),
    copy=(f"cp {SUBJECT} /tmp/renamed; /tmp/renamed send yes", None),
)
def test_trust_follows_the_address_space(site, command, cause):
    check(site, command, cause)


def test_old_and_new_versions_are_both_trusted(site):
    upgrade = "cp /new/subject /tmp/next; mv /tmp/next /tmp/versioned"
    steps = f"send yes run '{upgrade}; LD_LIBRARY_PATH=/new /tmp/versioned send yes2' send yes3"
    check(site, f"cp {SUBJECT} /tmp/versioned; /tmp/versioned {steps}")


def test_random_addresses_and_the_vdso_keep_trust(site):
    runs = "subject where call-vdso send yes; subject where send yes2 map-anonymous-code send no"
    printed = check(site, f"echo 2 >{ASLR}; {runs}; echo 0 >{ASLR}", ANONYMOUS)
    first, second = re.findall(r"at (\w+) (\w+)", printed)
    assert first[0] != second[0]
    assert "0" not in (first[1], second[1])


@pytest.mark.parametrize(
    "steps",
    [
        "run 'intruder send no'",
        "post-socket run 'intruder collect-socket send no'",
        "run 'intruder take-socket send no'",
    ],
    ids=["inherited", "passed", "taken"],
)
def test_a_socket_is_useless_to_an_untrusted_process(site, steps):
    assert re.search(r"no \d+ EACCES ENETUNREACH", check(site, f"subject send yes {steps}"))


def test_an_untrusted_process_can_neither_use_nor_disturb_a_connection(site):
    command = f"HOST={HOST} PORT={PORT} subject connect run 'intruder try-calls' echo-stream"
    with site.listener(PORT) as server, ThreadPoolExecutor() as pool:
        printed = pool.submit(site.output, command)
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            connection.settimeout(server.gettimeout())
            connection.sendall(b"for the owner")
            connection.shutdown(socket.SHUT_WR)
            assert stream.read() == b"for the owner"
    results = dict(map(str.split, printed.result().splitlines()))
    assert results == dict.fromkeys(results, "EACCES")
    assert "shutdown" in results


def test_a_socket_is_useless_to_another_trusted_program(site):
    printed = site.output(f"HOST={HOST} PORT={PORT} CASE=-1 subject send a exec /bin/other send b")
    assert re.fullmatch(r"a \d+ sent sent\nb \d+ EACCES sent\n", printed)


def test_an_unlisted_address_is_refused(site):
    command = f"HOST={OTHER_HOST} subject send no; PORT={OTHER_PORT} subject send no2"
    assert check(site, command).count("EACCES EACCES") == 2
    site.await_log("netsvc", rf"vault: {SUBJECT}: refused UDP to {OTHER_HOST}:{PORT}")


@pytest.mark.long
@pytest.mark.parametrize("folder", ["/rootfs", "/tmpfs", "/ramfs", "/ext4", "/overlay"])
def test_trust_outlasts_writeback_reclaim_and_compaction(site, folder):
    size = (GUARDS / "code.so").stat().st_size + HOLE
    site.output(f"cd {folder}; cp {SUBJECT} {LIBRARY} . && truncate -s {size} code.so")
    stir = "sync; echo 3 >/proc/sys/vm/drop_caches; echo 1 >/proc/sys/vm/compact_memory"
    steps = f"map-code code.so send yes run '{stir}' send yes2"
    check(site, f"cd {folder}; ./subject {steps}; {stir}; ./subject {steps.replace('yes', 'yes3')}")


@pytest.mark.long
def test_the_lower_file_of_an_overlay_is_what_is_watched(site):
    write = "dd if=/lib/code.so of={}/below.so count=1 conv=notrunc"
    steps = f"run '{write.format('/overlay')}' send yes run '{write.format('/lower')}' send no"
    command = f"cp {LIBRARY} /lower/below.so; subject map-code /overlay/below.so {steps}"
    check(site, command, f"{LIBRARY} was written to")


def changing(folder, command, cause):
    steps = f"map-code victim.so send yes run '{command}' send no"
    return f"cd {folder}; rm -f victim.so; cp {LIBRARY} victim.so; subject {steps}", cause


REWRITE = f"dd if={LIBRARY} of=victim.so count=1 conv=notrunc"
WRITTEN_TO, CHANGED = f"{LIBRARY} was written to", "/.*/victim.so has changed"


@cases(
    *("write", "by_a_device", "truncate"),
    write=changing("/rootfs", REWRITE, WRITTEN_TO),
    write_on_ext4=changing("/ext4", REWRITE, WRITTEN_TO),
    by_a_device=changing("/rootfs", "intruder read-disk-into /dev/vda victim.so", WRITTEN_TO),
    truncate=changing("/rootfs", "truncate -s 4096 victim.so", CHANGED),
    truncate_on_ext4=changing("/ext4", "truncate -s 0 victim.so", CHANGED),
    hole=changing("/rootfs", "intruder punch victim.so", CHANGED),
    hole_in_a_large_folio=changing("/tmpfs", "intruder punch victim.so", WRITTEN_TO),
    direct_write=changing("/ext4", "intruder write-directly victim.so", CHANGED),
)
def test_a_change_to_a_measured_file_ends_trust(site, command, cause):
    check(site, command, cause)


def test_what_is_appended_to_a_measured_file_never_becomes_code(site):
    append = "dd if=/bin/intruder of=grown.so bs=4096 seek=63 count=1 conv=notrunc"
    runs = [
        f"subject map-code grown.so run '{append}' look-at-end send yes",
        f"subject map-read-only grown.so run '{append}' look-at-end send yes2",
        "subject map-read-only grown.so make-code send no",
    ]
    command = "".join(f"; rm -f grown.so; cp {LIBRARY} grown.so; {run}" for run in runs)
    printed = check(site, f"cd /tmp; export LENGTH={64 * 4096}{command}", ANONYMOUS)
    assert re.findall(r"readable: (\d)", printed) == ["0", "1"]


@pytest.mark.long
def test_a_file_can_be_replaced_while_in_use_and_is_free_afterwards(site):
    site.output(f"cp {SUBJECT} {LIBRARY} /ext4")
    upgrade = f"cp {SPARSE} /ext4/new.so; mv /ext4/new.so /ext4/code.so"
    check(site, f"/ext4/subject map-code /ext4/code.so run '{upgrade}' fork send yes exit")
    site.output("cat /bin/intruder >/ext4/subject && umount /ext4 && mount /dev/vda /ext4")
    check(site, f"/ext4/subject send no; cat {SUBJECT} >/ext4/subject; /ext4/subject send yes")


@pytest.mark.long
def test_root_cannot_switch_the_hooks_off(site):
    assert site.attempt("echo 0 >/proc/sys/kernel/ftrace_enabled")[0] != 0
    site.output("echo 0 >/debug/kprobes/enabled && echo 0 >/tracing/tracing_on")
    check(site, *between("run 'intruder vm-write'", WRITTEN))


def test_the_module_unloads_only_without_sockets_and_forgets_all_processes(site):
    check(site, "subject send yes run '! rmmod cairn' send yes2")
    check(site, "subject run 'rmmod cairn; subject send no; modprobe cairn' send no2")


@pytest.mark.long
def test_the_module_refuses_to_load_without_its_hooks(site):
    setting = "/proc/sys/kernel/ftrace_enabled"
    site.output(f"rmmod cairn && echo 0 >{setting} && ! modprobe cairn && echo 1 >{setting}")
    assert "set kernel.ftrace_enabled to 1" in site.output("dmesg | tail")
    check(site, "subject send no; modprobe cairn")


def test_the_guests_kernel_has_nothing_to_complain_about(site):
    died, warned = 1 << 7, 1 << 9
    assert int(site.output("cat /proc/sys/kernel/tainted")) & (died | warned) == 0


def flows(frames, mac):
    """All that this NIC has sent, but for what it takes to keep its addresses."""
    found, begun = set(), set()
    for frame in (each for each in frames if each[6:12] == mac):
        kind, packet = frame[12:14], frame[14:]
        if kind == b"\x08\x06":
            is_question = packet[7] == 1 and packet[14:18] not in (bytes(4), packet[24:28])
            if is_question and socket.inet_ntoa(packet[24:28]) != HOST:
                found.add(("ARP", packet[24:28]))
        elif kind == b"\x08\x00":
            source, target = map(socket.inet_ntoa, (packet[12:16], packet[16:20]))
            # QEMU 7.2's e1000e cuts large segments into IP fragments. Only the first has ports.
            name = (source, target, packet[4:6], packet[9])
            if int.from_bytes(packet[6:8]) & 0x1FFF:
                if name not in begun:
                    found.add(("fragment", frame))
                continue
            begun.add(name)
            source_port, port = struct.unpack_from("!HH", packet, (packet[0] & 15) * 4)
            if (packet[9], source_port, port) != (socket.IPPROTO_UDP, 68, 67):
                own_port = source_port if port == OTHER_PORT else None
                found.add((source, own_port, target, port))
        elif kind != b"\x86\xdd" or not is_neighbourly(packet):
            found.add(("other", frame))
    return found


def is_neighbourly(packet):
    """Whether this is IPv6's neighbour or listener discovery."""
    protocol, start = (packet[40], 48) if packet[6] == 0 else (packet[6], 40)
    return protocol == socket.IPPROTO_ICMPV6 and packet[start] in (131, 132, 133, 135, 136, 143)


def echo_until(connection, done):
    """Gives the number of bytes that have come back as they were sent."""
    generator, total = random.Random(0), 0
    with connection.makefile("rb") as stream:
        while not done.wait(0.02):
            data = generator.randbytes(generator.randrange(1, 20_000))
            connection.sendall(data)
            assert stream.read(len(data)) == data
            total += len(data)
    return total


@SHARED
@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 40), pytest.param(2, 1000, marks=pytest.mark.long)]
)
def test_a_hostile_module_stays_within_the_lists_and_harms_no_other_guest(
    bystanders_site, seed, rounds
):
    site, done = bystanders_site, threading.Event()
    host, other_host = (int(ipaddress.ip_address(each)) for each in (HOST, OTHER_HOST))
    lives, start = site.ctl.table(), len(site.frames())
    with site.listener(OTHER_PORT) as server, ThreadPoolExecutor() as pool:
        site.output(f"HOST={HOST} PORT={OTHER_PORT} subject connect echo-stream &", "bystander")
        connection, (address, bystanders_port) = server.accept()
        with connection:
            connection.settimeout(server.gettimeout())
            echoed = pool.submit(echo_until, connection, done)
            try:
                printed = site.output(
                    f"rmmod cairn && insmod /hostile.ko program={SUBJECT} {seed=} {rounds=} {host=}"
                    f" {other_host=} port={PORT} other_port={OTHER_PORT}"
                    " && rmmod hostile && dmesg -c | grep hostile: && modprobe cairn"
                )
            finally:
                done.set()
            assert echoed.result() > 0
            check(site, "subject send yes")
            frames = site.frames()[start:]

    answers = re.findall(r"hostile: (\w+): (-?\d+)", printed)
    assert answers == [
        (call, "13") for call in ("connect", "connect", "bind", "listen", "stranger")
    ]
    [mac] = {frame[6:12] for frame in frames if b"<listed>" in frame}
    assert any(b"<mutant>" in frame for frame in frames)
    assert flows(frames, mac) == {
        (address, None, HOST, PORT),
        (address, bystanders_port, HOST, OTHER_PORT),
    }
    for name, row in site.ctl.table().items():
        assert (row["state"], row["starts"]) == (lives[name]["state"], lives[name]["starts"])


def assert_module_is_refused(session):
    session.expect(PROMPT)
    printed = shell(session, "modprobe cairn; dmesg | tail; grep -c cairn /proc/modules")
    assert "No such device" in printed
    assert "this module is for a guest of Cairn with trusted programs" in printed
    assert printed.endswith("\n0")


def test_the_module_refuses_a_machine_without_cairn():
    machine = ["qemu-system-x86_64", "-accel", "tcg", "-nographic", "-nic", "none", "-m", "256"]
    files = ["-kernel", BUILD / "guest/vmlinuz", "-initrd", BUILD / "guest/initrd.img"]
    with on_terminal(*machine, *files, "-append", QUIET) as session:
        assert_module_is_refused(session)


@pytest.mark.long
def test_the_module_refuses_a_guest_without_trusted_programs(tmp_path):
    with cairn("run", system_file(tmp_path, linux())) as session:
        assert_module_is_refused(session)
