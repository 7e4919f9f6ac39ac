"""`cairn disk` and `cairn run --disk`, held against the standard tools."""

import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from cairn.emulator import Machine, open_disks
from cairn.errors import find_program
from harness import BUILD, linux, outcome, system_file

MIB = 1 << 20
DATA = random.Random(1).randbytes(MIB + 1000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("blob").write_bytes(DATA)
    Path("site/deep").mkdir(parents=True)
    Path("site/deep/page").write_bytes(DATA)


def disk(*arguments, status=0):
    command = [BUILD / "bin/cairn", "disk", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def tool(name, *arguments, **options):
    command = [find_program(name, package=name), *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def table(image="d.img"):
    assert b"No errors detected" in tool("sfdisk", "--verify", f"./{image}")
    return json.loads(tool("sfdisk", "--json", f"./{image}"))["partitiontable"]


def contents(number, image="d.img"):
    entry = table(image)["partitions"][number]
    with open(image, "rb") as file:
        return os.pread(file.fileno(), entry["size"] * 512, entry["start"] * 512)


def assert_is_the_site(data):
    Path("fs").write_bytes(data)
    tool("e2fsck", "-fn", "fs")
    assert tool("debugfs", "-R", "cat /deep/page", "fs") == DATA
    blocks = re.search(rb"Block count: +(\d+)", tool("dumpe2fs", "-h", "fs"))
    assert int(blocks[1]) * 4096 == len(data)


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_create_takes_sizes_files_and_folders_and_stays_sparse():
    listing = disk("create", "d.img", "empty=100G", "raw=blob", "web=site:16M")
    assert [row.split() for row in listing.splitlines()[1:]] == [
        ["empty", "zeros", "1", "1M", "102400M"],
        ["raw", "other", "2", "102401M", "2M"],
        ["web", "ext2/3/4", "3", "102403M", "16M"],
    ]
    assert contents(1) == DATA.ljust(2 * MIB, b"\0")
    assert_is_the_site(contents(2))
    assert os.stat("d.img").st_blocks * 512 < 4 * MIB


def test_a_file_system_fills_the_size_that_it_is_given():
    disk("create", "a.img", "web=site", "--ext4", "blank=8M")
    disk("export", "a.img", "web", "-o", "web.ext4")
    assert Path("web.ext4").read_bytes() == contents(0, "a.img")
    disk("create", "d.img", "web=web.ext4:48M")
    assert_is_the_site(contents(0))
    assert disk("list", "a.img").count("ext2/3/4") == 2


def test_names_and_paths_may_hold_any_character():
    name, image = 'é "a", \\x41 #:', "-my disk,?offset=1"
    disk("create", f"./{image}", f"{name}=blob", "b=1M")
    disk("grow", f"./{image}", "b", "2M")
    assert name.encode("utf-16-le") + b"\0\0" in Path(image).read_bytes()[1024:1152]
    disk("export", f"./{image}", name, "-o", "out")
    assert Path("out").read_bytes().startswith(DATA)


def test_grow_moves_what_follows_and_keeps_identities():
    disk("create", "d.img", "web=site:8M", "raw=blob")
    os.chmod("d.img", 0o640)
    os.symlink("d.img", "link")
    before = table()
    disk("grow", "link", "web", "24M")
    after = table()
    assert_is_the_site(contents(0))
    assert (len(contents(0)), contents(1)[: len(DATA)]) == (24 * MIB, DATA)
    assert after["id"] == before["id"]
    assert [each["uuid"] for each in after["partitions"]] == [
        each["uuid"] for each in before["partitions"]
    ]
    assert (os.stat("d.img").st_mode & 0o777, os.path.islink("link")) == (0o640, True)


def test_add_keeps_all_of_a_foreign_image_and_hands_out_none_of_its_remains():
    Path("d.img").write_bytes(b"boot code".ljust(MIB, b"\0") + DATA * 3 + bytes(8 * MIB - 3000))
    script = b'label: gpt\np3 : start=2048, size=100, type=U, name="esp", attrs="RequiredPartition"'
    tool("sfdisk", "d.img", input=script)
    before, old = table()["partitions"], Path("d.img").read_bytes()
    disk("add", "d.img", "new=2M")
    new = Path("d.img").read_bytes()
    assert table()["partitions"][1:] == before
    assert contents(0) == bytes(2 * MIB)
    assert (new[:440], new[MIB : 5 * MIB], len(new)) == (old[:440], old[MIB : 5 * MIB], len(old))


def test_a_damaged_primary_table_is_read_from_the_backup(start):
    disk("create", "d.img", "raw=blob")
    with open("d.img", "r+b") as file:
        os.pwrite(file.fileno(), b"x", 530)
    status, output, errors = outcome(start("disk", "list", "d.img"))
    assert (status, "raw" in output) == (0, True)
    assert errors.startswith("warning: d.img: ")


def qemu_img(arguments):
    tool("qemu-img", *arguments.split())


def server_disk():
    """A whole disk, with the stale superblock of a file system in the gap after its MBR."""
    tool("mke2fs", "-q", "server", "6M")
    tool("sfdisk", "--wipe=never", "./server", input=b"label: dos\nstart=2048")
    with open("server", "r+b") as file:
        os.pwrite(file.fileno(), DATA, 3 * MIB)
    return Path("server").read_bytes()


def test_a_whole_disk_is_imported_unchanged_from_raw_or_qcow2_and_stays_sparse():
    data = server_disk()
    qemu_img("convert -f raw -O qcow2 -c -o compression_type=zstd server a.qcow2")
    qemu_img("convert -f raw -O qcow2 -o compat=0.10 server b.img")
    qemu_img("create -f qcow2 -o extended_l2=on c.qcow2 100G")
    before = snapshot()
    disk("create", "d.img", "a=a.qcow2", "raw=server:8M")
    listing = disk("add", "d.img", "b=qcow2:b.img:8M", "c=c.qcow2")
    assert [row.split()[1::3] for row in listing.splitlines()[1:]] == [
        ["disk", "6M"],
        ["disk", "8M"],
        ["disk", "8M"],
        ["zeros", "102400M"],
    ]
    assert [contents(number).rstrip(b"\0") for number in range(3)] == [data.rstrip(b"\0")] * 3
    assert os.stat("d.img").st_blocks * 512 < 6 * MIB
    os.remove("d.img")
    assert snapshot() == before


def test_a_raw_disk_that_looks_like_qcow2_is_copied_as_it_is():
    qemu_img("create -f qcow2 -b blob -F raw forged.img")
    os.link("forged.img", "forged.raw")
    assert "put qcow2: or raw: before" in disk("create", "d.img", "a=forged.img", status=2)
    disk("create", "d.img", "a=raw:forged.img", "b=forged.raw")
    assert contents(0) == contents(1) == Path("forged.img").read_bytes().ljust(MIB, b"\0")


def test_a_qcow2_image_that_names_other_files_or_is_damaged_is_refused():
    def patched(name, offset, data):
        image = bytearray(Path("good.qcow2").read_bytes())
        image[offset : offset + len(data)] = data
        Path(f"{name}.qcow2").write_bytes(image)

    disk("create", "d.img", "raw=blob")
    qemu_img("convert -f raw -O qcow2 blob good.qcow2")
    qemu_img("create -f qcow2 -b site/secret -F raw -u backed.qcow2 1M")
    qemu_img("create -f qcow2 -o data_file=site/secret,data_file_raw=on split.qcow2 1M")
    patched("raw", 0, b"data")
    patched("huge", 24, b"\x7f")
    patched("empty", 24, bytes(8))
    patched("encrypted", 35, b"\2")
    patched("corrupt", 79, b"\2")
    patched("future", 72, b"\1")
    patched("tables", 47, b"\1")
    before = snapshot()
    for source, message in {
        "backed.qcow2": "needs a backing file",
        "split.qcow2": "needs a data file",
        "raw.qcow2": "is no qcow2 image",
        "huge.qcow2": "a partition cannot have",
        "empty.qcow2": "too short for a disk",
        "encrypted.qcow2": "is encrypted",
        "corrupt.qcow2": "marked as corrupt",
        "future.qcow2": "features that are unknown",
        "tables.qcow2": "qemu-img failed, and nothing was changed",
        "good.qcow2:1M": "does not fit in 1M",
    }.items():
        assert message in disk("add", "d.img", f"new={source}", status=2), source
        assert snapshot() == before, source


def test_growing_looks_for_no_journal_on_the_host():
    tool("mke2fs", "-q", "-t", "ext4", "fs", "8M")
    script = b"ssv journal_inum 0\nssv journal_uuid random\nssv journal_dev 0\n"
    tool("debugfs", "-w", "-f", "-", "fs", input=script)
    errors = disk("create", "d.img", "a=fs:16M", status=2)
    assert ("e2fsck failed" in errors, "Can't find external journal" in errors) == (True, False)


def test_refusals_name_the_cause_and_change_nothing():
    disk("create", "d.img", "raw=blob")
    Path("cut.img").write_bytes(Path("d.img").read_bytes()[: 2 * MIB])
    Path("q.img").write_bytes(b"QFI\xfb" + bytes(1000))
    before = snapshot()
    for arguments, message in {
        "create d.img a=1M": "exists; .*--force",
        "create n.img a": "is not NAME=SOURCE",
        "create n.img a=64": 'has no unit; write "64M"',
        "create n.img a=0M": "cannot have 0M",
        "create n.img a=absent": '"absent" does not exist',
        "create n.img a=blob:1M": "does not fit in 1M; give it 2M",
        "create n.img a=site:1M": "may be too small",
        "create n.img a=.": "would hold a copy of itself",
        f"create n.img {'a' * 37}=1M": "1 to 36 printable",
        "add d.img a=1M raw=1M": 'two partitions would be named "raw"',
        "add blob a=1M": "has no intact GPT",
        "add cut.img a=1M": "has no intact GPT|leaves the disk",
        "list q.img": "is a qcow2 image",
        "grow d.img raw 1M": "has 2M already",
        "grow d.img row 9M": 'no partition is named "row"; it has "raw"',
        "export d.img raw -o blob": "exists; .*--force",
        "export d.img raw -o d.img --force": "is the image",
    }.items():
        assert re.search(message, disk(*arguments.split(), status=2)), arguments
        assert snapshot() == before, arguments
    disk("create", "d.img", "other=1M", "--force")
    assert table()["partitions"][0]["name"] == "other"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 3", 2),
        ("kill -TERM $PPID; exec sleep 600", 143),
        ("kill -KILL $PPID", -signal.SIGKILL),
    ],
)
def test_a_command_that_fails_or_is_interrupted_loses_nothing(monkeypatch, script, status):
    disk("create", "d.img", "web=site:8M", "raw=blob")
    Path("site/resize2fs").write_text(f'#!/bin/sh\necho ruined >"$1"\n{script}\n')
    os.chmod("site/resize2fs", 0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('site')}:{os.environ['PATH']}")
    before = snapshot()
    disk("grow", "d.img", "web", "16M", status=status)
    assert snapshot() == before if status > 0 else snapshot().items() >= before.items()


def test_an_image_that_qemu_has_open_is_refused(start):
    disk("create", "d.img", "raw=blob")
    system_file(Path(), linux())
    command = ["qemu-system-x86_64", "-machine", "none", "-nodefaults", "-display", "none"]
    command += ["-drive", "if=none,format=raw,file=d.img", "-monitor", "stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        try:
            qemu.stdin.write(b"info block\n")
            qemu.stdin.flush()
            assert any(b"d.img" in line for line in qemu.stdout)
            for arguments in (
                "add d.img a=1M",
                "export d.img raw -o x",
                "create d.img a=1M --force",
                "create n.img a=qcow2:d.img",
            ):
                assert "is in use" in disk(*arguments.split(), status=2)
            status, _, errors = outcome(start("run", ".", "--disk", "d.img"))
            assert (status, "is in use" in errors) == (2, True)
        finally:
            qemu.kill()
    with open_disks(Machine(disks=[Path("d.img")])):
        assert "is in use" in disk("grow", "d.img", "raw", "9M", status=2)
    disk("grow", "d.img", "raw", "9M")


def test_run_gives_each_image_a_controller_and_never_its_path(machines, start):
    for name in ("a,b=c.img", "nbd:x"):
        Path(name).write_bytes(DATA)
    start("run", ".", "--disk", "a,b=c.img", "--disk", "nbd:x", "--iommu", "amd-vi")
    machines.boot()
    assert re.findall(r"-device nvme,\S*drive=(\w+)", machines.arguments) == ["disk0", "disk1"]
    assert re.findall(r"\w+-iommu|b=c|nbd", machines.arguments) == ["amd-iommu"]
    status, _, errors = outcome(start("run", ".", "--disk", "blob", "--disk", "./blob"))
    assert (status, "given twice" in errors) == (2, True)


@pytest.mark.usefixtures("machines")
def test_only_a_run_in_bochs_allows_no_iommu_and_it_warns(start):
    # This GRUB shows the module list, and stops the command there.
    Path("tools/bin/grub-mkrescue").write_text("#!/bin/sh\ngrep root tree/boot/grub/* >&2; exit 1")
    Path("seed").write_bytes(bytes(4096))
    system_file(Path(), linux(disks=[{"image": "seed"}]))
    for arguments in ("run . --cpu intel", "run . --iommu none", "build . -o out.iso"):
        errors = outcome(start(*arguments.split()))[2]
        assert "/cairn/root" in errors
        assert ("root allow_no_iommu=true" in errors) == ("intel" in arguments)
        assert errors.startswith("warning: ") == ("intel" in arguments)
