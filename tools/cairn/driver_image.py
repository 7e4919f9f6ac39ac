"""What a driver VM boots: Linux, the agent, some modules and their firmware (docs/images.md)."""

import io
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cairn.build import Build
from cairn.errors import RefusedError, quoted
from cairn.kernel_modules import Modules, module_name, unpacked
from cairn.pvh import unpacked_kernel
from cairn.sizes import whole_mebibytes
from cairn.tree import FOLDER, Node, Tree, overlay, text_file, write_cpio

FIRMWARE = Path("/lib/firmware")

# Gives the agent the VMM's interrupt.
BACKEND_MODULE = "uio_pci_generic"

# What makes disks of the devices that a subsystem finds.
DISK_MODULES = {"scsi_mod": "sd_mod", "mmc_core": "mmc_block"}

# Tracing, all that would parse the kernel's BTF, and machine checks: a third of the work to boot.
NEEDLESS_STEPS = (
    "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_kprobe_trace,"
    "cubictcp_register,bpf_tcp_ca_kfunc_init,bpf_prog_test_run_init,bpf_key_sig_kfuncs_init,"
    "bpf_rstat_kfunc_init,kfunc_init,btf_module_init,slab_sysfs_init,mcheck_init_device"
)

COMMAND_LINE = (
    "console=ttyS0 quiet",
    # Root starts a driver VM anew, which is better than one that limps on.
    "panic=-1 oops=panic",
    # Otherwise Linux would speak on the link. IPv4 is silent without an address.
    "ipv6.disable=1",
    # The default would drop frames that wait for the link, which can as well wait in the channel.
    "sysctl.net.core.default_qdisc=pfifo_fast",
    # A controller's module then has found all its disks by the time that it has loaded.
    "scsi_mod.scan=sync",
    # The agent has a thread for each request to a disk, and the default shrinks with the memory.
    "sysctl.kernel.threads-max=1024",
    # The clock is the VMM's, and a VM that waits for its CPU is no reason to doubt it.
    "tsc=nowatchdog",
    # There is one program, and it may do anything.
    "mitigations=off init_on_alloc=0 audit=0 lsm=capability",
    f"cryptomgr.notests initcall_blacklist={NEEDLESS_STEPS}",
)

# The generic kernel ends at 74 MiB. The rest is for drivers with large rings or many commands.
BASE_MEMORY = 96 << 20


@dataclass(frozen=True)
class DriverImage:
    kernel: Path
    initrd: bytes
    cmdline: str
    memory: int


def firmware_for(modules: Modules, name: str, folder: Path) -> Tree:
    """A module names files for all of its chips, and in several versions, so some may be absent."""
    wanted = modules.properties(name, "firmware")
    tree: Tree = {}
    for pattern in wanted:
        if pattern.startswith("/") or ".." in pattern:  # No other file of the host's gets in.
            continue
        for file in (*folder.glob(f"{pattern}.xz"), *folder.glob(pattern)):
            path = FIRMWARE / str(file.relative_to(folder)).removesuffix(".xz")
            tree[str(path)] = Node(stat.S_IFREG | 0o644, unpacked(file))
    if wanted and not tree:
        others = f" or any other of its {len(wanted)} files" if len(wanted) > 1 else ""
        raise RefusedError(
            f"module {quoted(name)} needs firmware, but {quoted(folder)} does not have "
            f"{quoted(wanted[0])}{others}; install that, or name another folder as firmware"
        )
    return tree


def parameters_of(entries: Sequence[str]) -> dict[str, list[str]]:
    """By module, from entries such as "e1000e InterruptThrottleRate=0"."""
    parameters: dict[str, list[str]] = {}
    for entry in entries:
        if not entry.strip() or not entry.isprintable():
            raise RefusedError(f'{quoted(entry)} is no module; write "NAME [PARAMETER=VALUE...]"')
        name, *words = entry.split()
        parameters.setdefault(module_name(name), []).extend(words)
    return parameters


def driver_image(
    build: Build,
    serves: str,
    modules: Sequence[str],
    kernel: Path | None = None,
    firmware: Path | None = None,
) -> DriverImage:
    if not kernel and build.is_packaged:
        raise RefusedError(
            "Cairn's packages leave out the default kernel, whose modules take 400 MB; on Debian, "
            'run: apt install linux-image-amd64, and add kernel = "/vmlinuz"'
        )
    kernel = kernel or build.product("guest/generic/vmlinuz")
    available = Modules(kernel)
    listed = parameters_of(modules)
    order = available.load_order([BACKEND_MODULE, *listed], soft=True)
    if serves == "block":
        # These come first, so that a disk is ready when its controller's module has loaded.
        helpers = [helper for core, helper in DISK_MODULES.items() if core in order]
        order = available.load_order([*helpers, *order], soft=True)

    # The kernel passes on parameters from its command line only to what is built into it.
    words = " ".join(COMMAND_LINE).split()
    words += [f"{name}.{word}" for name in listed if name not in order for word in listed[name]]
    lines = []
    files: Tree = {"/init": Node(stat.S_IFREG | 0o755, build.product("boot/agent").read_bytes())}
    for name in order:
        path = f"/lib/modules/{name}.ko"
        files |= {path: available.file(name)} | firmware_for(available, name, firmware or FIRMWARE)
        usual = [word.removeprefix(f"{name}.") for word in words if word.startswith(f"{name}.")]
        lines.append(" ".join([path, *usual, *listed.get(name, [])]) + "\n")
    tree: Tree = {"/dev": FOLDER, "/sys": FOLDER}
    overlay(tree, files | {"/etc/modules": text_file("".join(lines))})
    write_cpio(tree, initrd := io.BytesIO())

    # Linux holds the archive and its files at once, and later the files and the loaded modules.
    memory = BASE_MEMORY + whole_mebibytes(2 * initrd.tell())
    return DriverImage(unpacked_kernel(kernel), initrd.getvalue(), " ".join(words), memory)
