"""A driver VM's image, from Debian's generic kernel and from made-up ones."""

import gzip
import lzma
import struct
from pathlib import Path

import pytest

from cairn.build import Build
from cairn.driver_image import driver_image
from cairn.errors import RefusedError
from cairn.pvh import unpacked_kernel
from cairn.tree import from_initrd
from harness import BUILD

ENTRY_NOTE = struct.pack("<3I4sQ", 4, 8, 18, b"Xen", 0x100_0000)
CODE = b"first" + bytes(3 << 20) + b"second" + bytes(100) + b"third" + bytes(2 << 20)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def bzimage(notes=ENTRY_NOTE, pack=lzma.compress):
    segments = [
        struct.pack("<II6Q", 1, 7, 4096, 1 << 63, 0x100_0000, len(CODE), len(CODE) + 50, 4096),
        struct.pack("<II6Q", 4, 0, 64 + 2 * 56, 0, 0, len(notes), len(notes), 4),
    ]
    header = struct.pack("<18sH12xQ12x3H6x", b"\x7fELF\x02\x01", 62, 64, 64, 56, 2)
    elf = b"".join([header, *segments, notes]).ljust(4096, b"\0") + CODE
    payload = pack(elf) + struct.pack("<I", len(elf))
    setup = struct.pack("<497xB16x4s8xH56xII", 1, b"HdrS", 80, 3, len(payload)) + b"6.0.0 (a@b)"
    Path("vmlinuz").write_bytes(setup.ljust(1024 + 3, b"\0") + payload)
    return Path("vmlinuz")


def made_up(entries, firmware=None, **modules):
    """Each module is given by the lines of its .modinfo."""
    (tree := Path("lib/modules/6.0.0")).mkdir(parents=True, exist_ok=True)
    (tree / "modules.builtin").write_text("kernel/uio_pci_generic.ko\nkernel/built-in.ko\n")
    for name, lines in modules.items():
        (tree / f"{name}.ko").write_text("\0".join(["", *lines, ""]))
    return driver_image(Build(BUILD), "net", entries, bzimage(pack=bytes), firmware)


def loaded(image):
    lines = from_initrd(image.initrd)["/etc/modules"].data.decode().splitlines()
    return [line.removeprefix("/lib/modules/").replace(".ko", "") for line in lines]


def files(image):
    return {path: node.data for path, node in from_initrd(image.initrd).items() if node.data}


def test_an_image_has_the_agent_and_the_modules_and_nothing_else():
    image = driver_image(Build(BUILD), "net", ["e1000e InterruptThrottleRate=0", "e1000e a=1"])
    assert loaded(image) == ["uio", "uio_pci_generic", "e1000e InterruptThrottleRate=0 a=1"]
    modules = {f"/lib/modules/{name}.ko" for name in ("uio", "uio_pci_generic", "e1000e")}
    assert files(image).keys() == {"/init", "/etc/modules", *modules}
    assert files(image)["/init"] == (BUILD / "boot/agent").read_bytes()
    assert image.kernel.read_bytes().startswith(b"\x7fELF")


def test_a_controller_loads_after_what_makes_disks_and_scans_as_it_loads():
    order = loaded(driver_image(Build(BUILD), "block", ["vmw-pvscsi", "scsi_mod max_luns=8"]))
    wanted = ["scsi_mod scan=sync max_luns=8", "crct10dif_generic", "crc_t10dif", "sd_mod"]
    assert [line for line in order if line in wanted] == wanted
    assert order[-1] == "vmw_pvscsi"


@pytest.mark.usefixtures("folder")
def test_soft_dependencies_load_before_and_after_even_in_a_circle():
    image = made_up(
        ["nic", "built-in a=1"],
        nic=["depends=core,built-in", "softdep=pre: phy absent post: late-part"],
        core=["depends="],
        phy=["softdep=pre: nic"],
        late_part=["depends=nic"],
        other=[],
    )
    assert loaded(image) == ["core", "phy", "nic", "late_part"]
    assert image.cmdline.endswith(" built_in.a=1")


@pytest.mark.usefixtures("folder")
def test_the_firmware_that_is_there_goes_in():
    Path("firmware/maker").mkdir(parents=True)
    Path("firmware/maker/a.bin").write_text("a")
    Path("firmware/maker/b.bin.xz").write_bytes(lzma.compress(b"b"))
    Path("firmware/maker/unasked.bin").write_text("u")
    names = [f"firmware=maker/{name}.bin" for name in "abc"]
    image = made_up(["nic"], Path("firmware"), nic=["depends=core"], core=names)
    assert {path: data for path, data in files(image).items() if "firmware" in path} == {
        "/lib/firmware/maker/a.bin": b"a",
        "/lib/firmware/maker/b.bin": b"b",
    }


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("entry", "lines", "message"),
    [
        ("nick", [], 'Linux 6.0.0 has no module "nick"; did you mean "nic"'),
        ("nic", ["depends=core"], 'has no module "core"'),
        ("nic", ["firmware=a.bin"], '"nic" needs firmware, but "empty" does not have "a.bin"'),
        ("nic", ["firmware=../vmlinuz"], "needs firmware"),
        ("nic", ["firmware=/init"], "needs firmware"),
        (" ", [], "is no module"),
        ("nic a=1\n/init", [], "is no module"),
    ],
)
def test_what_is_missing_is_named(entry, lines, message):
    Path("empty").mkdir()
    with pytest.raises(RefusedError, match=message):
        made_up([entry], Path("empty"), nic=lines)


@pytest.mark.usefixtures("folder")
def test_an_unpacked_kernel_loads_the_same_bytes_without_holding_the_zeros():
    path = unpacked_kernel(bzimage())
    elf, memory = path.read_bytes(), b""
    count = struct.unpack_from("<H", elf, 56)[0]
    *loads, notes = struct.iter_unpack("<II6Q", elf[64 : 64 + count * 56])
    for kind, _, offset, _, address, file_size, size, _ in loads:
        assert (kind, address) == (1, 0x100_0000 + len(memory))
        memory += elf[offset : offset + file_size].ljust(size, b"\0")
    assert memory == CODE + bytes(50)
    assert elf[notes[2] :][: notes[5]] == ENTRY_NOTE
    assert len(elf) < 1000

    path.write_text("kept")
    assert unpacked_kernel(Path("vmlinuz")).read_text() == "kept"


@pytest.mark.usefixtures("folder")
def test_a_kernel_that_cannot_boot_by_pvh_stays_packed_and_a_damaged_one_is_refused():
    assert unpacked_kernel(bzimage(notes=bytes(12))) == Path("vmlinuz")
    assert unpacked_kernel(bzimage(pack=gzip.compress)) == Path("vmlinuz")
    with pytest.raises(RefusedError, match="is damaged"):
        unpacked_kernel(bzimage(pack=lambda elf: lzma.compress(elf)[:-40]))
