"""Runs every fenced block of the manual, by its language. docs/building.md has the rules."""

import contextlib
import ipaddress
import os
import re
import shlex
import shutil
import subprocess
import tomllib

import pytest

import harness
from cairn import keys
from cairn.build import Build
from cairn.commands import checked_system
from cairn.emulator import Machine
from disk_images import make_server_disk
from harness import BUILD, PROMPT, SOURCE, STAND_IN, boot_image, running, system_file
from manual import BLOCKS, PAGES, anchors, blocks, links, prose
from outside import outside
from small_guests import channels

LANGUAGES = ("toml", "grub", "sh", "console", "manage", "cpp", "make", "python", "text")

# The commands that cannot run in a scratch folder, with the test that runs them or why none does.
ELSEWHERE = {
    "make run": "test_make_run_gives_a_shell_that_reboots_alone_and_powers_off",
    "make test": "it is what runs this",
    "build/venv/bin/pytest": "it is what runs this",
    "make bench": "it is a measurement, and too slow for a test",
    "make module": "test_make_module_builds_for_the_headers_that_it_is_given",
    "apt install dkms": "it needs root in a Debian guest",
    "sudo": "test_the_package_adds_an_entry_that_boots_and_leaves_nothing_behind",
    "dkms add": "test_dkms_builds_the_package",
    "build/bin/cairn ctl --control /dev/ttyUSB0": "test_the_answer_is_picked_out_of_a_busy_line",
    "exec 3<>/dev/ttyS1": "test_three_guests_of_which_one_manages",
    r"printf '\035:1": "test_three_guests_of_which_one_manages",
}

EXAMPLES = {
    "assigned": "test_a_guest_mounts_the_disk_that_it_drives",
    "debian": "test_debian_boots_from_nvme_to_a_login_and_keeps_what_it_writes",
    "driver-vm": "test_the_network_comes_back_with_its_driver_vm",
    "firewall": "test_the_firewall_publishes_two_servers_and_keeps_them_in",
    "hello": "test_make_run_gives_a_shell_that_reboots_alone_and_powers_off",
    "nginx": "test_curl_fetches_a_page_from_nginx",
    "sdk": "test_the_example_works_and_the_machine_goes_off_with_its_component",
    "server": "test_the_server_boots_its_own_grub",
    "three": "test_three_guests_of_which_one_manages",
    "vault": "test_in_the_vault_only_curl_reaches_the_host_and_only_one_port",
}

# The pages whose commands are quick, and those whose commands need Debian's archive.
QUICK, FETCHING = ("README.md",), ("images.md",)

# What the pages take the reader to have. This kernel prints a few lines and powers off.
KERNEL = BUILD / "test/guests/bzimage-32"
STAND_INS = {
    "vmlinuz": KERNEL,
    "src/probe/kernel.elf": BUILD / "test/guests/pvh-64",
    "initrd.img": BUILD / "guest/initrd.img",
    "vault.img": BUILD / "test/trusted/curl.img",
    "programs.img": BUILD / "test/trusted/programs.img",
    "seed.img": BUILD / "test/boot/real-mode.img",
    "build/ticker": STAND_IN,
    "build/edu": STAND_IN,
}


def each_block(*languages):
    return pytest.mark.parametrize("block", blocks(*languages), ids=str)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The current folder and the home, which looks like a checkout after `make`."""
    made = {f"build/{part}": BUILD / part for part in ("bin", "boot", "guest")}
    for name, source in {**made, "test": SOURCE / "test", **STAND_INS}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(source)
    shutil.copytree(SOURCE / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.getenv("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    return tmp_path


# That nothing is left out.


def test_each_block_says_what_it_is():
    assert [str(block) for block in BLOCKS if block.language not in LANGUAGES] == []
    assert [page.name for page in PAGES if re.search("```|~~~", prose(page))] == []


def test_what_is_left_to_other_tests_exists():
    commands = [command for block in blocks("sh", "console") for command in block.commands()]
    assert [start for start in ELSEWHERE if not any(c.startswith(start) for c in commands)] == []
    assert sorted(EXAMPLES) == sorted(os.listdir(SOURCE / "examples"))
    sources = "".join(path.read_text() for path in SOURCE.glob("test/*/test_*.py"))
    named = [each for each in [*ELSEWHERE.values(), *EXAMPLES.values()] if " " not in each]
    assert [name for name in named if f"\ndef {name}(" not in sources] == []


def test_links_lead_somewhere_and_the_readme_has_one_to_each_page():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []
    assert {*PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


# System files.


def completed(values):
    """Adds to a fragment of a system file the guests and networks that it takes for granted."""
    guest = {"name": "web", "kernel": "vmlinuz"}
    if values.keys() <= keys.GUEST.keys() - keys.SYSTEM.keys():
        values = {"guest": values}
    if isinstance(values.get("guest"), list) or "component" in values:
        return values
    guests = {"web": {**guest, "initrd": "programs.img", **values.get("guest", {})}}
    networks = values.get("network", [])
    for network in networks:
        for name in (each["to"].partition(":")[0] for each in network.get("forward", [])):
            guests[name] = {**guest, "name": name, "nics": [{"network": network["name"]}]}
    for nic in values.get("guest", {}).get("nics", []):
        networks.append({"name": nic["network"], "mode": "internal"})
        if "address" in nic:
            networks[-1]["subnet"] = ipaddress.ip_network(f"{nic['address']}/24", strict=False)
    if any(driver.get("serves") == "block" for driver in values.get("driver", [])):
        guests["web"]["disks"] = [{"partition": "data"}]
    return {**values, "network": networks, "guest": [*guests.values()]}


@each_block("toml")
def test_a_system_file_passes_the_check(block, scratch):
    checked_system(system_file(scratch, **completed(tomllib.loads(block.text))), Build(BUILD))


# Module lists.


def module_lines(script):
    """By role and name."""
    lines = {}
    for command, *words in (shlex.split(line, comments=True) or [""] for line in script):
        if command in ("multiboot2", "module2"):
            path, *words = words[words[0] == "--nounzip" :]
            assert "/cairn/" not in path or (BUILD / "boot" / path.rpartition("/")[2]).exists()
        if command == "module2":
            role = "root" if path.endswith("/root") else words[0]
            lines[role, *(word for word in words if word.startswith("name="))] = " ".join(words)
    return lines


@each_block("grub")
def test_grub_and_root_take_a_module_list(block):
    subprocess.run(["grub-script-check"], input=block.text, text=True, check=True)
    whole = blocks("grub", page="module-list.md")[0]
    for script in re.findall(r"(?s)menuentry [^\n]*(.*?)\n}", block.text) or [block.text]:
        lines = module_lines(script.replace("\\\n", "").splitlines())
        if "multiboot2" not in script:
            lines = module_lines(whole.lines()) | lines
        # A list of hashes is a whole number of entries.
        listing = "".join(f"{256 << 10} {line}\n" for line in lines.values())
        result = subprocess.run(
            BUILD / "bin/cairn-checker", input=listing, text=True, capture_output=True, check=False
        )
        assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("is_linux", "firmware"),
    [
        (False, "bios"),
        *(pytest.param(True, each, marks=pytest.mark.long) for each in ("bios", "uefi")),
    ],
)
def test_the_handwritten_grub_configuration_boots_two_guests(scratch, is_linux, firmware):
    if is_linux:
        (scratch / "vmlinuz").unlink()
        (scratch / "vmlinuz").symlink_to(BUILD / "guest/vmlinuz")
    run_page("module-list.md", scratch)
    assert (scratch / "image/boot/grub/grub.cfg").read_text() in (
        SOURCE / "docs/module-list.md"
    ).read_text()
    machine = Machine(memory=1 << 30, firmware=firmware)
    with boot_image(scratch / "cairn.iso", machine) as session:
        if is_linux:
            while not all(PROMPT in "".join(channels(session)[name]) for name in ("web", "db")):
                session.expect(re.compile(".", re.DOTALL))
            session.send("\x1d:poweroff\r")
        session.expect_all("guest web: powered off", "guest db: powered off")
        session.expect("[root] exit status 0")


# Commands.


def commands_of(page):
    """Those that are run here, each with its block."""
    for block in blocks("sh", "console", page=page):
        yield from ((block, c) for c in block.commands() if not c.startswith(tuple(ELSEWHERE)))


def provide_files(block, command, folder):
    """A system file or a grub.cfg that a command names is the page's nearest block of that kind."""
    for name, kind in re.findall(r" ([\w-]+\.(toml|cfg))\b", command):
        shown = blocks({"toml": "toml", "cfg": "grub"}[kind], page=block.page.name)
        if shown and not (folder / name).exists():
            nearest = min(shown, key=lambda each: abs(each.line - block.line))
            (folder / name).write_text(nearest.text)
    if ".qcow2" in command:
        make_server_disk(folder / "server.qcow2")


def run_page(page, folder):
    """In one shell, which ends its process group. A guest at its prompt is told to power off."""
    script = ["trap 'echo PAGE ENDS $?; kill 0' EXIT", "set -ex"]
    for block, command in commands_of(page):
        provide_files(block, command, folder)
        script.append(command)
    with contextlib.ExitStack() as stack:
        through = [] if page in FETCHING else stack.enter_context(outside()).enter
        session = stack.enter_context(
            harness.piped(*through, "setsid", "bash", "-c", "\n".join(script))
        )
        # The trace of each command counts as an event, so that each gets the whole patience.
        events = re.compile(r"(?m)^\+ |(?P<prompt>:~# )|^PAGE ENDS (?P<status>\d+)\n")
        while not (event := session.expect(events))["status"]:
            if event["prompt"]:
                session.send("poweroff\n")
    assert event["status"] == "0", session.output[-6000:]
    for block in blocks("console", page=page):
        assert [line for line in block.output() if line not in session.output.splitlines()] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page.name, marks=[] if page.name in QUICK else pytest.mark.long)
        for page in PAGES
        if any(commands_of(page.name))
    ],
)
def test_the_commands_of_a_page_succeed(page, scratch):
    run_page(page, scratch)


def test_management_commands_succeed(tmp_path):
    guests = [{"name": "web", "kernel": KERNEL, "memory": "8M", "restart": "always"}]
    with running(tmp_path, guests) as system:
        for command in (each for block in blocks("manage") for each in block.commands()):
            system.ask(*shlex.split(command, comments=True))


# Code.


@each_block("cpp")
def test_code_compiles_with_the_sdk(block, scratch):
    (scratch / "block.cpp").write_text(block.text)
    subprocess.run(["make", "-f", BUILD / "sdk/mk/sdk.mk", "build/obj/block.cpp.o"], check=True)


@each_block("make")
def test_a_makefile_is_that_of_an_example(block):
    assert any(block.text in path.read_text() for path in SOURCE.glob("examples/*/Makefile"))


@pytest.mark.long
@each_block("python")
def test_a_test_passes(block, tmp_path):
    defined = {}
    exec(block.text, vars(harness).copy(), defined)
    [test] = defined.values()
    test(tmp_path)
