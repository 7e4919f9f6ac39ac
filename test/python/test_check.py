"""`cairn check` and the command line, on good and bad input."""

import codecs
import os
import re
import subprocess
import unicodedata

import pytest

from cairn.build import Build
from cairn.module_list import compile_system, kernel_module
from cairn.system_file import read_system
from harness import BUILD, SOURCE, STAND_IN

KERNEL = BUILD / "guest/vmlinuz"
GUEST = '[[guest]]\nname = "web"\nkernel = "vmlinuz"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vmlinuz").symlink_to(KERNEL)
    (tmp_path / "system.toml").write_text(GUEST)
    return tmp_path


def cairn(*arguments):
    return subprocess.run(
        [BUILD / "bin/cairn", *arguments], capture_output=True, text=True, timeout=120, check=False
    )


def check(content):
    with open("system.toml", "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return cairn("check", "system.toml")


def assert_refused(result, pattern):
    assert result.returncode == 2, result
    assert re.fullmatch(pattern + ".*\n", result.stderr), result.stderr


@pytest.mark.parametrize(
    "content",
    [
        GUEST.replace("\n", "\r\n"),
        GUEST.replace("\n", "\r"),
        GUEST.rstrip(),
        codecs.BOM_UTF8 + GUEST.encode(),
        codecs.BOM_UTF16_LE + GUEST.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + GUEST.encode("utf-16-be"),
        'guest = [{ name = "web", kernel = "vmlinuz" }]',
    ],
)
def test_files_are_read_however_they_were_saved(content):
    assert check(content).stdout == "system.toml: ok: web (256M)\n"


@pytest.mark.parametrize(
    "size", ["512M", "512m", "512 MiB", " 512MB ", "0.5G", ".5 gib", "524288K"]
)
def test_sizes_are_read_however_they_are_spelt(size):
    assert check(f'{GUEST}memory = "{size}"').stdout == "system.toml: ok: web (512M)\n"


@pytest.mark.parametrize("example", sorted(os.listdir(SOURCE / "examples")))
def test_the_examples_pass_the_check(example):
    text = (SOURCE / "examples" / example / "system.toml").read_text()
    for made in re.findall(r"-o (build/\S+)", text):  # By the commands in its comment.
        text = text.replace(f'{made}"', 'build/test/trusted/curl.img"')
    text = re.sub(r'(?m)^program = "build/.*', f'program = "{STAND_IN}"', text)
    result = check(text.replace("../../build", str(BUILD)))
    assert result.returncode == 0, result.stderr


def test_every_key_reaches_the_module_list(folder):
    keys = (
        'cpus = 2\nhost_cpus = [1, 0]\npriority = 20\nbudget = "25 %"\nperiod = "10ms"\n'
        'restart = "always"\nstop_timeout = "5 s"\nmanage = true\n'
    )
    assert check(f"audit = true\n{GUEST}{keys}").returncode == 0
    entries = compile_system(read_system(folder), Build(BUILD))
    lines = [entry.module.command_line for entry in entries]
    assert lines[0] == "root audit=true"
    assert lines[4] == (
        f"guest name=web memory=256M cpus=2 kernel={KERNEL.resolve().name} "
        "host_cpus=1,0 priority=20 budget=25%25 "
        "period=10ms restart=always stop_timeout=5s manage=true -- console=ttyS0"
    )


def command_lines(folder):
    return [
        entry.module.command_line for entry in compile_system(read_system(folder), Build(BUILD))
    ]


def test_every_key_of_a_disk_reaches_the_module_list(folder):
    (folder / "seed.img").write_bytes(bytes(4096))
    disks = (
        'disks = [{ partition = "my data", dma = "direct", iops = 500, bandwidth = "10 MiB/s" },\n'
        '{ image = "seed.img", read_only = true }]'
    )
    assert check(f"allow_no_iommu = true\n{GUEST}{disks}").stderr == ""
    root, _, _, _, blksvc, nvme, ahci, guest, _, seed = command_lines(folder)
    assert (root, blksvc, seed) == ("root allow_no_iommu=true", "blksvc", "file name=seed.img")
    assert nvme == "driver name=nvme class=0x010802 serves=block"
    assert ahci == "driver name=ahci class=0x010601 serves=block"
    assert guest.endswith(
        " disk0.partition=my%20data disk0.dma=direct disk0.iops=500 disk0.bandwidth=10M"
        " disk1.image=seed.img disk1.read_only=true -- console=ttyS0"
    )


def test_a_ram_disk_needs_no_driver(folder):
    (folder / "seed.img").write_bytes(bytes(4096))
    assert check(f'{GUEST}[[guest.disks]]\nimage = "seed.img"').stderr == ""
    roles = [line.partition(" ")[0] for line in command_lines(folder)]
    assert roles == ["", "serial", "console", "screen", "blksvc", "guest", "file", "file"]


@pytest.mark.parametrize(
    ("disk", "message"),
    [
        ("", "disk1 is empty; add partition"),
        ('partiton = "b"', 'disk1: unknown key "partiton"; did you mean "partition"'),
        ('image = "absent"', 'disk1: image "absent" does not exist; '),
        ('partition = "b", read_only = 1', "disk1: read_only is neither true nor false; "),
        ('partition = "b", dma = "fast"', ".*dma.*; "),
        ('partition = "b", iops = -1', ".*iops.*; "),
        ('partition = "b", bandwidth = "1X"', ".*bandwidth.*; "),
        ('partition = "b", image = "system.toml"', ".*; "),
        ('partition = "a"', '.*"a".*; '),
        ("read_only = true", ".*; "),
    ],
)
def test_a_bad_disk_is_refused_at_its_own_line(disk, message):
    listed = f'{GUEST}disks = [\n{{ partition = "a" }},  # {{\n{{ {disk} }},\n]'
    assert_refused(check(listed), f'system.toml:6: guest "web": {message}')


def test_a_disk_may_be_a_table_of_its_own():
    disks = '[[guest.disks]]\npartition = "{}"\n[[guest.disks]]\npartition = "{}"\n'.format
    content = f"{GUEST}{disks(*'ab')}{GUEST.replace('web', 'db')}{disks(*'cd')}dma = 'fast'"
    assert_refused(check(content), 'system.toml:15: guest "db": .*dma.*; ')


@pytest.mark.parametrize(("cpu", "fix"), [("amd", "add --disk IMAGE"), ("intel", "use --cpu amd")])
def test_run_says_what_a_partition_needs(folder, cpu, fix):
    (folder / "system.toml").write_text(f'{GUEST}disks = [{{ partition = "data" }}]')
    assert_refused(cairn("run", ".", "--cpu", cpu), f'system.toml:4: .*"data" needs a disk.*{fix}')


LAN = '[[network]]\nname = "lan"\n'
FORWARDS = 'forward = [{ port = 1, to = "web:1" },\n{ KEYS }, { port = 3, to = "web:3" }]'
ON_LAN = f'{GUEST}nics = [{{ network = "lan" }}]\n'


def test_every_key_of_a_network_and_a_nic_reaches_the_module_list(folder):
    network = (
        'mode = "nat"\nservice = "front"\nuplink = "ixgbe/1"\nsubnet = "10.1.0.0/24"\nvlan = 7\n'
        'mtu = 9000\ndhcp = false\naddress = "192.0.2.5/24"\ngateway = "192.0.2.1"\n'
        'dns = "192.0.2.2"\nforward = [{ port = 8080, to = "web:80" },\n'
        '{ port = 53, to = "web:53", protocol = "udp" }]\n'
    )
    nic = (
        'network = "lan"\nmac = "02:00:00:00:00:01"\naddress = "10.1.0.5"\nrouter = true\n'
        'packets = 1000\nbandwidth = "1 MB/s"\n'
    )
    assert check(f"{LAN}{network}{GUEST}[[guest.nics]]\n{nic}").stderr == ""
    *_, netsvc, ixgbe, e1000, virtio, guest, _ = command_lines(folder)
    assert netsvc == (
        "network name=lan mode=nat service=front uplink=ixgbe/1 subnet=10.1.0.0/24 vlan=7 "
        "mtu=9000 dhcp=false address=192.0.2.5/24 gateway=192.0.2.1 dns=192.0.2.2 "
        "forward=tcp:8080:web:80,udp:53:web:53"
    )
    for line, wanted in {ixgbe: "8086:10fb", e1000: "8086:10d3", virtio: "1af4:1041"}.items():
        assert re.fullmatch(rf"driver name=\S+ id=\S*{wanted}\S* serves=net", line)
    assert guest.endswith(
        " nic0.network=lan nic0.mac=02:00:00:00:00:01 nic0.address=10.1.0.5 nic0.router=true"
        " nic0.packets=1000 nic0.bandwidth=1M -- console=ttyS0"
    )


def test_an_internal_network_needs_no_driver(folder):
    assert check(f'{LAN}mode = "internal"\n{ON_LAN}').stderr == ""
    roles = [line.partition(" ")[0] for line in command_lines(folder)]
    assert roles == ["", "serial", "console", "screen", "network", "guest", "file"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('type = "nat"', 'unknown key "type"; did you mean "mode"'),
        ('mode = "routed"', '.*"routed" is no mode; '),
        ('vlan = "7"', "vlan is not a whole number; "),
        ("vlan = 4095", ".*vlan.*; "),
        ('subnet = "10.1.0.1/24"', '.*write "10.1.0.0/24"'),
        ('mode = "bridge"\nsubnet = "10.1.0.0/24"', "subnet has no meaning"),
        ('uplink = "eth0"', 'uplink "eth0" names no NIC; write a driver .ixgbe, '),
        ('uplink = "82599"', '.*; write "ixgbe"'),
        ('uplink = "ixgbe/0"', '.*; write "ixgbe"'),
        ('uplink = "0000:0A:00.1"', '.*; write "0a:00.1"'),
        (LAN.strip(), "the network on line 6 already has this name; "),
        ('forward = "80"', "forward is not a list of tables; "),
        *(
            (
                FORWARDS.replace("KEYS", keys),
                m,
            )
            for keys, m in {
                "port = 2": 'forward1 has no to; add to = "web:80"',
                'port = 2, to = "web"': 'forward1: to "web" has the wrong form; ',
                'port = 2, to = "web:2,tcp:4:web:4"': "forward1: to .* has the wrong form; ",
                'port = 65536, to = "web:2"': "forward1: port 65536 is no port; ",
                'port = 2, to = "web:0"': "forward1: to 0 is no port; ",
                'port = 2, to = "web:2", protocol = "sctp"': '.*; write "tcp" or "udp"',
                'port = 2, to = "db:2"': 'forward: no guest "db"',
                'port = 1, to = "web:2"': "port 1 is forwarded twice",
            }.items()
        ),
    ],
    ids=lambda text: text[-50:],
)
def test_a_bad_network_is_refused_at_its_own_line(lines, message):
    result = check(content := f"{ON_LAN}{LAN}{lines}\n")
    assert_refused(result, f'system.toml:{len(content.splitlines())}: network "lan": {message}')


@pytest.mark.parametrize(
    ("nic", "message"),
    [
        ("", 'nic1 has no network; add network = "lan"'),
        ('network = "wan"', '.*there is no network "wan"'),
        ('network = "lan", ip = "10.100.0.5"', 'nic1: unknown key "ip"; did you mean "address"'),
        ('network = "lan", address = "192.0.2.5"', ".*is no host's in the subnet"),
        ('network = "lan", mac = "02:00"', ".*is no MAC address"),
        ('network = "lan", vlan = 7', 'nic1: "vlan" is a network.s key; move it there'),
        ('network = "lan", bandwidth = "100 Mbit/s"', "nic1: bandwidth .* is in bits; write bytes"),
        ('network = "lan", router = 1', "nic1: router is neither true nor false"),
    ],
)
def test_a_bad_nic_is_refused_at_its_own_line(nic, message):
    listed = f'{LAN}{GUEST}nics = [\n{{ network = "lan" }},\n{{ {nic} }},\n]'
    assert_refused(check(listed), f'system.toml:8: guest "web": {message}')


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pcap system.toml", "--pcap: .* is one of the system's files"),
        ("--tap absent", '--tap: there is no device "absent"; make it'),
        ("--tap absent --forward 8080:80", "--forward needs user networking"),
        ("--nic vmxnet3 --iommu amd-vi", "--nic: vmxnet3 is behind a port"),
    ],
)
def test_run_refuses_a_wire_that_it_cannot_make(folder, options, message):
    (folder / "system.toml").write_text(f"{LAN}{ON_LAN}")
    assert_refused(cairn("run", ".", *options.split()), message)


@pytest.mark.parametrize("name", ["my kernel", "noyau é,ü", "a'b;$c", "-o", "e\u0301"])
def test_a_path_may_hold_any_character(folder, name):
    (folder / name).write_bytes(KERNEL.read_bytes())
    content = GUEST.replace("vmlinuz", unicodedata.normalize("NFC", name))
    assert check(content).returncode == 0
    assert cairn("build", "system.toml", "-o", f"./{name}.iso").returncode == 0
    assert b"kernel=" in (folder / f"{name}.iso").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('memroy = "1G"', 'guest "web": unknown key "memroy"; did you mean "memory"'),
        ('RAM = "1G"', '.*did you mean "memory"'),
        ("zzz = 1", '.*unknown key "zzz"; remove it, or use one of: name, kernel'),
        ("[[app]]", '"app" is not supported yet'),
        ('nics = ["lan"]', ".*nics is not a list of tables; write"),
        ("[[network]]", 'network 1 has no name; add name = "lan"'),
        ("[network]", r"networks form a list of tables; start each with \[\[network\]\]"),
        ("[[guest.trusted]]", 'guest "web": trusted0 has no program; add'),
        ("[[guests]]", 'unknown key "guests"; did you mean "guest"'),
        ("memory = 256", '.*memory "256" has no unit; write "256M" or "256G"'),
        ("memory = 256M", 'not valid TOML .*; write memory = "256M"'),
        ('memory = "0,5G"', '.*"0,5G" is not a size; write'),
        ('memory = "0.1G"', '.*not a whole number of MiB; write "103M"'),
        ('memory = "8M"', '.*"web".*memory.*; '),
        ('memory = "9999T"', '.*"web".*memory.*; '),
        ("memory = \u201c1G\u201d", ".*replace the typographic quotes"),
        ("cpus = 65", '.*"web".*cpus.*; '),
        ("cpus = -1", '.*"web".*cpus.*; '),
        ("cpus = true", ".*cpus is not a whole number; write"),
        ('host_cpus = "0,1"', ".*host_cpus is not a list of numbers; write"),
        ("host_cpus = []", ".*host_cpus is not a list of numbers; write"),
        ("host_cpus = [0, -1]", '.*"web".*host_cpus.*; '),
        ("priority = 32", '.*"web".*priority.*; '),
        ("budget = 0.25", '.*budget is not a whole number with a unit; write .*"25%"'),
        ('budget = "101%"', '.*"web".*budget.*; '),
        ("period = 100", '.*"web".*period.*; '),
        ('restart = "never manage=true"', '.*"web".*restart.*; '),
        ('stop_timeout = "2h"', '.*"web".*stop_timeout.*; '),
        ('manage = "yes"', ".*manage is neither true nor false; write"),
        ("audit = true", '"audit" is inside a guest; put it above'),
        ('cmdline = ["a", "b"]', ".*cmdline is not a string; write"),
        (f'cmdline = "{"x" * 3000}"', '.*"web".*command line.*; '),
        (f'cmdline = "{"x" * 5000}"', '.*"web".*command line.*; '),
        (r'cmdline = "a\u0000b"', '.*"web".*; '),
        (r'initrd = "C:\dir"', ".*write each backslash twice"),
        ('initrd = "vmlinux"', '.*initrd "vmlinux" does not exist; did you mean "vmlinuz"'),
        ('initrd = "."', ".*is not a regular file; "),
        ('name = "again"', ".*give each key once"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_refused_with_place_cause_and_fix(line, message):
    assert_refused(check(f"{GUEST}{line}\n"), f"system.toml:4: {message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1: there is no guest; add"),
        (GUEST.replace("[[guest]]", "[guest]"), r":1: .*start each with \[\[guest\]\]"),
        (GUEST.replace("kernel", "kernal"), ':3: .*did you mean "kernel"'),
        ('\n[[guest]]\nname = "web"\n', ':2: guest "web" has no kernel; add'),
        (GUEST.replace("web", "my web"), ":2: .*name.*; "),
        (GUEST.replace("web", "root"), ":2: .*root.*; "),
        (f"audit = 1\n{GUEST}", ":1: audit is neither true nor false"),
        (f"{GUEST}manage = true\n{GUEST.replace('web', 'db')}manage = true", ":8: .*manage.*; "),
        (GUEST + GUEST, ":5: .*web.*; "),
        (GUEST.encode() + b"# caf\xe9", ":4: this is not UTF-8 text; save"),
        ("a = " + "[" * 5000, ": .*nested too deeply"),
        (
            f"{GUEST}cmdline = '''\n[[guest]]\nzzz = \"'''\n\n# zzz = '\n\"zzz\" = [\n1]",
            ":9: .*zzz",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused_with_place_cause_and_fix(content, message):
    assert_refused(check(content), f"system.toml{message}")


@pytest.mark.parametrize(
    ("length", "cause"), [(0, "empty"), (100, ""), (4096, "truncated"), (5_000_000, "truncated")]
)
def test_a_truncated_kernel_is_refused(folder, length, cause):
    (folder / "cut").write_bytes(KERNEL.read_bytes()[:length])
    assert_refused(check(GUEST.replace("vmlinuz", "cut")), f'system.toml:3: .*cut".*{cause}.*; ')


@pytest.mark.parametrize("path", ["system.toml", BUILD / "guest/initrd.img", "/bin/sh", "fifo"])
def test_a_file_that_is_no_kernel_is_refused(path):
    os.mkfifo("fifo")
    assert_refused(check(GUEST.replace("vmlinuz", str(path))), 'system.toml:3: guest "web": .*; ')


def test_every_problem_is_reported_in_the_order_of_the_file():
    result = check(f"{GUEST}zzz = 1\nmemory = 1\n{GUEST}cpus = 'x'\n")
    assert re.findall(r"(?m)^system.toml:(\d+): ", result.stderr) == ["4", "5", "9"]


def test_messages_carry_no_terminal_escapes():
    result = check(GUEST + r'"\u001b[2J\u009b\n" = 1')
    assert_refused(result, r'system.toml:4: .*"\\x1b\[2J\\x9b\\n"')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check absent.toml", "absent.toml: No such file"),
        ("check vmlinuz", "vmlinuz: .*too large for a system file"),
        ("check /dev/zero", "/dev/zero: .*too large"),
        ("build system.toml -o vmlinuz/x", "-o: cannot create"),
        ("build system.toml -o ./system.toml", "-o: .* is one of the system's files"),
        ("run system.toml --memory 512", 'argument --memory: "512" has no unit'),
        ("run system.toml --memory 16M", "--memory: 16M cannot hold"),
        ("run system.toml --memory 999T", "--memory: .*this computer has only"),
        ("run system.toml --cpu intel --memory 3G", "--memory: .* only"),
        ("run system.toml --cpu intel --firmware uefi", "Bochs has no UEFI"),
        ("run system.toml --timeout nan", "argument --timeout: "),
        ("run system.toml --timout 5", 'unknown argument "--timout"; did you mean --timeout'),
        ("run system.toml --attach db", '--attach: there is no guest "db"; use one of: web'),
        ("run system.toml --nic virtio --cpu intel", "--nic: Bochs has no virtio"),
        ("run system.toml --forward 80", 'argument --forward: "80" is not two ports'),
        ("run system.toml --forward 80:65536", "argument --forward: .* is not two ports"),
        ("run system.toml --forward 8080:80", "--forward: no network of the system uses a NIC"),
        ("run system.toml --pcap out", "--pcap: no network of the system uses a NIC"),
        ("run system.toml --disk a.img", '"a.img" does not exist; .*cairn disk create'),
        ("run system.toml --disk .", '"." is not a regular file'),
        ("run system.toml --disk a.img --cpu intel", "--disk: Bochs has no NVMe"),
        ("run system.toml --iommu vt-d --cpu intel", "--iommu: Bochs has no IOMMU"),
        ("ctl list", "the following arguments are required: --control"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    assert_refused(cairn(*arguments.split()), message)


def test_run_refuses_a_guest_larger_than_this_computer(folder):
    (folder / "system.toml").write_text(f'{GUEST}memory = "1024G"')
    assert_refused(cairn("run", "."), 'system.toml:4: guest "web": .*; ask for less memory')


def test_the_consoles_keys_reach_the_kernel_and_the_serial_driver(folder):
    keys = 'serial = "03:00.0"\nserial_baud = 9600\nserial_clock = 48000000\nserial_irq = "none"\n'
    assert check(f"{keys}screen = false\n{GUEST}").stderr == ""
    kernel = kernel_module(read_system(folder), Build(BUILD))
    assert kernel.command_line == "console=03:00.0 baud=9600 clock=48000000 screen=none"
    assert command_lines(folder)[1:3] == ["serial irq=none", "console"]
    assert "screen" not in command_lines(folder)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ('serial = "com1 panic=reboot"', "has the wrong form; write"),
        ("serial_baud = 300", "write from 1200 to"),
        ("serial_irq = 1", "is no ISA interrupt"),
    ],
)
def test_a_console_that_the_kernel_would_ignore_is_refused(folder, key, message):
    result = check(f"{key}\n{GUEST}")
    assert result.returncode == 2
    assert message in result.stderr
