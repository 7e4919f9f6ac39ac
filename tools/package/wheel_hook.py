"""Has `make` build what the wheel carries beside the Python package."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Those of a make that has started pip, whose jobs cannot be shared through it.
OUTER_MAKE = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS")


def make(source: str, goal: str) -> None:
    """Failures end in a message, since pip would bury one under a traceback."""
    if platform.system() != "Linux":
        sys.exit("Cairn builds only on Linux.")
    if not shutil.which("make"):
        sys.exit("Cairn needs make. Install it, and try again:\n  sudo apt install make")
    with tempfile.TemporaryDirectory() as programs:
        # The machine's python3 may be older than the one that runs pip.
        Path(programs, "python3").symlink_to(sys.executable)
        environment = {key: value for key, value in os.environ.items() if key not in OUTER_MAKE}
        environment["PATH"] = os.pathsep.join([programs, *os.get_exec_path()])
        command = ["make", goal]
        if subprocess.call(command, cwd=source, env=environment, stdin=subprocess.DEVNULL) != 0:
            sys.exit("Cairn was not built; the cause is above.")


def platform_tag() -> str:
    """PEP 600: the tools in bin/ need this machine's C library, or a later one."""
    library, version = platform.libc_ver()
    system = "_".join(["manylinux", *version.split(".")[:2]]) if library == "glibc" else "linux"
    return f"{system}_{platform.machine()}"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # The sources then use the build folder itself.
            make(self.root, "all")
            return
        if not (files := os.environ.get("CAIRN_PACKAGE_FILES")):  # `make wheel` has them ready.
            make(self.root, "package-files")
            files = os.path.join(os.environ.get("BUILD", "build"), "package")
        build_data["force_include"][files] = "cairn/files"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag()}"
