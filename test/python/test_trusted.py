"""[[guest.trusted]]: what is measured, what is refused, and what reaches the module list."""

import gzip
import hashlib
import io
import lzma
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from cairn.build import Build
from cairn.check import check_system
from cairn.errors import RefusedError
from cairn.fitting import idle_forwards, machine_forwards
from cairn.module_list import compile_system
from cairn.system_file import read_system
from cairn.tree import from_host, write_cpio
from harness import BUILD, outcome
from made_up_elf import elf

GUEST = '[[guest]]\nname = "vault"\nkernel = "vmlinuz"\n'
TOOL = '[[guest.trusted]]\nroot = "root"\nprogram = "/bin/tool"\n'
LOADER = "/lib64/ld.so"
LONG_NAME = "l" * 80


def program(*needs, **keys):
    return elf(*needs, loader=LOADER, **keys)


def put(files, root="root"):
    """Text in place of a file is a link's target."""
    for name, data in files.items():
        path = Path(root, name.lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(data) if isinstance(data, str) else path.write_bytes(data)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("vmlinuz").symlink_to(BUILD / "guest/vmlinuz")
    put({"/bin/tool": program("libc.so.6"), LOADER: elf(), "/lib/libc.so.6": elf(mark=b"c")})


def checked(text):
    Path("system.toml").write_text(text)
    check_system(system := read_system(Path("system.toml")), Build(BUILD))
    return system


def refusal(text):
    with pytest.raises(RefusedError) as refused:
        checked(text)
    (message,) = refused.value.args
    return message.replace(f"{Path.cwd()}/", "")


def modules(text, role="trusted"):
    entries = compile_system(checked(text), Build(BUILD))
    return [each.module for each in entries if each.module.command_line.startswith(f"{role} ")]


def records(module):
    """Each ListedFile of include/cairn/trusted.hpp."""
    return {
        (sha256, size, is_program, path.partition(b"\0")[0].decode())
        for sha256, size, is_program, path in struct.iter_unpack("<32sQI212s", module.data)
    }


def record(path, is_program=0, root="root"):
    data = Path(root + path).read_bytes()
    return hashlib.sha256(data).digest(), len(data), is_program, path[-211:]


def libraries(keys=""):
    (module,) = modules(GUEST + TOOL + keys)
    return {path for *_, is_program, path in records(module) if not is_program} - {LOADER}


def test_every_key_reaches_the_module_list():
    put({(plug_in := f"/{LONG_NAME}" * 3): elf(mark=b"plug-in")})
    text = (
        f'[[network]]\nname = "lan"\n{GUEST}network = "lan"\nsockets = 64\n{TOOL}'
        f'libraries = ["{plug_in}"]\nshielded = false\nlisten = [9000, "8000-8099"]\n'
        'connect = ["192.0.2.0/24:443", " [2001:db8::/32]:1-1023 ", "example.com:*"]\n'
    )
    (module,) = modules(text)
    assert module.command_line == (
        "trusted guest=vault program=/bin/tool "
        "connect=192.0.2.0/24:443,%5B2001:db8::/32%5D:1-1023,example.com:%2A listen=9000,8000-8099"
    )
    others = map(record, (LOADER, "/lib/libc.so.6", plug_in))
    assert records(module) == {record("/bin/tool", 1), *others}
    assert " network=lan sockets=64 " in modules(text, "guest")[0].command_line


@pytest.mark.parametrize(
    ("networks", "names"),
    [
        ("", ["outside"]),
        ('network = [{ name = "lan" }]', ["lan"]),
        ('network = [{ name = "lan", mode = "bridge", service = "own" }]', ["lan", "outside"]),
        ('network = [{ name = "outside", mode = "internal" }]', ["outside", "outside_"]),
    ],
)
def test_a_nat_network_is_added_if_there_is_none(networks, names):
    system = checked(f"{networks}\n{GUEST}{TOOL}")
    assert [network.name for network in system.networks] == names
    assert system.needs_uplink()


def test_the_image_holds_each_list(start):
    put({"/usr/bin/tool": program(mark=b"other")})
    expected = modules(GUEST + TOOL + TOOL.replace("/bin", "/usr/bin"))
    assert outcome(start("build", ".", "-o", "out.iso"))[0] == 0
    image = Path("out.iso").read_bytes()
    assert [module.data in image for module in expected] == [True, True]


def test_a_real_program_has_the_libraries_that_the_real_loader_finds():
    curl = shutil.which("curl")
    (module,) = modules(f'{GUEST}[[guest.trusted]]\nroot = "/"\nprogram = "{curl}"')
    loaded = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", curl], text=True))
    assert len(loaded) > 10
    assert {record(os.path.realpath(path), root="") for path in loaded} <= records(module)


def library(path, *needs, **keys):
    return {path: elf(*needs, mark=path.encode(), **keys)}


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (  # An RPATH comes first, and serves the libraries' libraries too.
            {"/bin/tool": program("a", rpath="/none:$ORIGIN/../opt")}
            | library("/opt/a", "b")
            | library("/opt/b", "a")
            | library("/lib/a")
            | library("/lib/b"),
            {"/opt/a", "/opt/b"},
        ),
        (  # A RUNPATH does not, and hides an RPATH.
            {"/bin/tool": program("a", runpath="${ORIGIN}/../opt", rpath="/lib")}
            | library("/opt/a", "b")
            | library("/opt/b")
            | library("/lib/a")
            | library("/lib/b"),
            {"/opt/a", "/lib/b"},
        ),
        (  # A program's $ORIGIN is where it really is.
            {"/bin/tool": "/opt/tool", "/opt/tool": program("a", runpath="$ORIGIN")}
            | library("/opt/a"),
            {"/opt/a"},
        ),
        (
            {
                "/bin/tool": program("a"),
                "/etc/ld.so.cache": b"",
                "/etc/ld.so.conf": b"include ld.so.conf.d/*.conf\ninclude /etc/ld.so.conf",
                "/etc/ld.so.conf.d/a.conf": b"# /lib\n/opt # Ours.\n",
            }
            | library("/opt/a")
            | library("/lib/a"),
            {"/opt/a"},
        ),
        (  # Another machine's is passed over, and those for newer CPUs come along.
            {"/bin/tool": program("a")}
            | library("/lib/x86_64-linux-gnu/a", machine=3)
            | library("/usr/lib/glibc-hwcaps/x86-64-v3/a")
            | library("/usr/lib/a"),
            {"/usr/lib/a", "/usr/lib/glibc-hwcaps/x86-64-v3/a"},
        ),
        (
            {"/bin/tool": program("/opt/a"), "/opt": "../../../srv/.", "/srv/a": "/srv/../b"}
            | library("/b"),
            {"/b"},
        ),
        (  # Glibc loads these by itself, if they are there.
            {"/etc/nsswitch.conf": b"hosts: files mdns [NOTFOUND=return] dns # nis\n"}
            | library("/lib/libnss_mdns.so.2", "absent")
            | library("/lib/libnss_nis.so.2")
            | library("/lib/libgcc_s.so.1"),
            {"/lib/libc.so.6", "/lib/libnss_mdns.so.2", "/lib/libgcc_s.so.1"},
        ),
        (
            {"/bin/tool": elf("libc.so", "a", loader="/lib/ld-musl-x86_64.so.1")}
            | {"/lib/ld-musl-x86_64.so.1": "/musl/libc.so", "/etc/ld-musl-x86_64.path": b"/opt\n"}
            | library("/musl/libc.so")
            | library("/opt/a"),
            {"/musl/libc.so", "/opt/a"},
        ),
        ({"/bin/tool": elf(stack=0)}, set()),
    ],
    ids=["rpath", "runpath", "origin", "conf", "variants", "links", "glibc", "musl", "static"],
)
def test_libraries_are_found_where_the_loader_finds_them(files, found):
    put(files)
    assert libraries() == found


def test_patterns_bring_the_libraries_that_match_and_what_those_need():
    put(library("/p/a.so", "b") | library("/lib/b") | library("/p/q/c.so", "absent"))
    put({"/p/notes.so": b"text", "/p/q/loop": "/p", "/link": "p"})
    assert libraries('libraries = ["/link/*.so"]') == {"/lib/libc.so.6", "/p/a.so", "/lib/b"}
    assert libraries('libraries = "/p/**/c.s?"') == {"/lib/libc.so.6", "/p/q/c.so"}


def cpio(source):
    write_cpio(from_host(Path(source), "/"), packed := io.BytesIO())
    return packed.getvalue()


def by_gnu_cpio():
    names = subprocess.check_output(["find", "."], cwd="root")
    return subprocess.check_output(["cpio", "-o", "--quiet", "-Hnewc"], input=names, cwd="root")


def by_mke2fs():
    command = ["/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", "root", "ext4", "2M"]
    subprocess.run(command, capture_output=True, check=True)
    return Path("ext4").read_bytes()


def in_layers():
    put({"/bin/tool": b"replaced later"}, "early")
    return cpio("early") + bytes(512) + gzip.compress(cpio("early")) + lzma.compress(cpio("root"))


@pytest.mark.parametrize("pack", [lambda: cpio("root"), by_gnu_cpio, in_layers, by_mke2fs])
def test_an_image_gives_the_same_list_as_its_folder(pack):
    put({"/lib/libc.so.6": f"/{LONG_NAME}/a", f"/{LONG_NAME}/a": 'b "c'})
    put(library(f'/{LONG_NAME}/b "c') | library("/p/1.so"))
    for name in ("bin/a", "bin/z"):
        os.link("root/bin/tool", f"root/{name}")
    Path("image").write_bytes(pack())
    entry = f'{TOOL}libraries = ["/p/*"]\n'
    (expected,) = modules(GUEST + entry)
    assert len(records(expected)) == 4
    assert modules(GUEST + entry.replace('"root"', '"image"')) == [expected]
    by_default = entry.replace('root = "root"\n', "")
    assert modules(f'{GUEST}initrd = "image"\n{by_default}') == [expected]


@pytest.mark.parametrize(
    "entries",
    [TOOL.replace('"root"', '["root", "new"]'), TOOL + TOOL.replace('"root"', '"new"')],
    ids=["roots", "tables"],
)
def test_an_old_and_a_new_version_are_one_program(entries):
    shutil.copytree("root", "new")
    put({"/bin/tool": program("libc.so.6", mark=b"2"), "/lib/libc.so.6": elf(mark=b"2")}, "new")
    (module,) = modules(GUEST + entries)
    assert len(module.data) == 5 * 256
    assert records(module) == {
        record(path, int(path == "/bin/tool"), root)
        for path in ("/bin/tool", LOADER, "/lib/libc.so.6")
        for root in ("root", "new")
    }


def test_an_executable_has_one_set_of_rules():
    put({"/bin/alias": "tool"})
    text = f"{GUEST}{TOOL}listen = [1, 2]\n{TOOL.replace('tool', 'alias')}"
    assert len(modules(f"{text}listen = [2, 1]")) == 1
    assert refusal(f"{text}listen = [1]").startswith(
        'system.toml:10: guest "vault": trusted1: program "/bin/alias" is the same as '
        '"/bin/tool" of trusted0, which has other rules; '
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"/bin/tool": b"#! /bin/sh -e\n"}, '"/bin/tool" is a script; .* interpreter "/bin/sh"'),
        ({"/bin/tool": program(machine=183)}, '"/bin/tool" is no whole ELF file for x86-64; '),
        ({"/bin/tool": program()[:-8]}, ".* is no whole ELF file"),
        ({"/bin/tool": b""}, ".* is no whole ELF file"),
        ({"/bin/tool": "tool"}, '"/bin/tool" is no file in "root"; correct'),
        ({"/bin/tool": "/bin/sh"}, '"/bin/tool" is no file in "root"'),
        ({"/bin/tool": "../" * 20 + "bin/sh"}, '"/bin/tool" is no file in "root"'),
        ({"/bin/tool": "none", "/bin/tools": b""}, '.* is no file in .*you mean "/bin/tools"'),
        ({"/bin/tool": "none", "/usr/sbin/tool": b""}, '.* did you mean "/usr/sbin/tool"'),
        ({LOADER: "none"}, f'"/bin/tool" needs the loader "{LOADER}", which is missing in "root"'),
        ({"/lib/libc.so.6": elf("libm.so.6")}, '"/lib/libc.so.6" needs "libm.so.6", which is'),
        ({"/lib/libc.so.6": elf(flags=4)}, '"/lib/libc.so.6" has text relocations; '),
        ({"/lib/libc.so.6": elf(stack=0)}, '"/lib/libc.so.6" asks for an executable stack; '),
        ({"/bin/tool": elf(stack=7)}, '"/bin/tool" asks for an executable stack; '),
        ({"/bin/tool": elf(code=7)}, '"/bin/tool" has writable code; '),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_program_that_cannot_be_trusted_is_refused(files, message):
    put(files)
    place = 'system.toml:6: guest "vault": trusted0: program '
    assert re.match(place + message, refusal(GUEST + TOOL))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            'libraries = ["/lib/*", # "x"\n"/lib/*.so"]',
            '"/lib/\\*.so" matches no library in "root"',
        ),
        ('libraries = ["/lib/*",\n"/p/needy"]', '"/p/needy" needs "absent"'),
        ('libraries = ["/lib/*",\n"/p/s*"]', '"/p/stack" asks for an executable stack'),
        ('libraries = ["lib/*"]', "is no path in the guest; "),
        ('connect = ["192.0.2.1:80",\n"192.0.2.1", "192.0.2.2:80"]', '"192.0.2.1"'),
        ('connect = [\n"a.test:1",\n"b.test:2",\n"*.test:80"]', r"\*\.test"),
        ('connect = ["https://example.com"]', "example.com"),
        ('connect = ["a.test:1,b.test:2"]', "is not one rule; "),
        ('connect = [""]', "is not one rule; "),
        ("connect = [{ port = 1 }]", "is not a list of rules; "),
        ("listen = [80,\n65536]", "65536"),
        ("listen = [true]", "is not a list of rules; "),
        ("shielded = true", "not supported yet; "),
        ('allow = ["a.test:1"]', 'did you mean "connect"'),
        ('memory = "1G"', "is a guest's key; put it above"),
        ("[[trusted]]", r"write \[\[guest.trusted\]\]"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_value_is_refused_at_its_own_line(lines, message):
    put({"/p/needy": elf("absent"), "/p/stack": elf(stack=7), "/bin/other": elf()})
    # The first two tables become one module.
    text = GUEST + TOOL.replace("tool", "other") * 2 + TOOL + lines
    assert re.match(f"system.toml:{len(text.splitlines())}: .*{message}", refusal(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOOL.replace('root = "root"\n', ""), ":4: .*there is no initrd .*; add root ="),
        ('initrd = "no"\n' + TOOL.replace('root = "root"\n', ""), ':4: .*"no" does not exist'),
        (TOOL.replace('"root"', '"rot"'), ':5: .*root "rot" does not exist; did you mean "root"'),
        (TOOL.replace('"root"', '"vmlinuz"'), ":5: .* is no ext4 image, and no whole cpio"),
        (TOOL.replace('"root"', '"cut"'), ":5: .* no whole cpio"),
        (TOOL.replace('"root"', '"disk"'), ':5: .*"disk" is a whole disk; .* cairn disk export'),
        (TOOL.replace('"root"', '"torn"'), ':6: .*"torn" is damaged .*short read'),
        (TOOL.replace("/bin/", ""), ':6: .*"tool" is no path in the guest; '),
        (TOOL.replace("[[guest.trusted]]", "[guest.trusted]"), r":4: .*with \[\[guest.trusted"),
        ('network = "lan"', r':4: .*for a NIC, write nics = \[{ network = "lan" }\]'),
        (f'network = "lan"\n{TOOL}', ':4: .*"lan"'),
        (f"sockets = 15\n{TOOL}", ":4: .*sockets"),
        (f'nics = [{{ network = "outside" }}]\n{TOOL}', ":4: .*NIC"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_guest_is_refused(text, message):
    Path("cut").write_bytes(cpio("root")[:500])
    Path("disk").write_bytes(bytes(512) + b"EFI PART")
    Path("torn").write_bytes(by_mke2fs()[:3000])
    assert re.match(f"system.toml{message}", refusal(GUEST + text))


def test_a_bad_name_is_refused_once():
    assert refusal(GUEST.replace("vault", "my vault") + TOOL).startswith("system.toml:2: ")


def test_a_path_stays_one_word_of_its_line():
    put({"/bin/a b;'$c\n{é}": program()})
    (module,) = modules(GUEST + TOOL.replace("tool", "a b;'$c\\n{é}"))
    assert module.command_line == "trusted guest=vault program=/bin/a%20b%3B%27%24c%0A%7B%C3%A9%7D"


def test_forward_reaches_the_ports_that_programs_listen_on():
    network = 'network = [{ name = "lan", address = "10.0.2.9/24" }]\n'
    system = checked(f'{network}{GUEST}{TOOL}listen = [80, "8000-8099"]')
    pairs = [(1, 80), (2, 8099), (3, 8100)]
    assert [tuple(vars(each).values()) for each in machine_forwards(system, pairs)] == [
        *((*pair, protocol, "10.0.2.9") for pair in pairs[:2] for protocol in ("tcp", "udp")),
        (3, 8100, "tcp", "10.0.2.15"),
    ]
    assert list(idle_forwards(system, pairs)) == [
        "warning: --forward 3:8100 reaches no guest; give a trusted program listen = [8100]"
    ]
