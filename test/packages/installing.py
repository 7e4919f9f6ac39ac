"""The packages of `make wheel` and `make deb`, and a user's first steps with an installed one."""

import subprocess
import sys

from harness import BUILD, PROMPT, cairn, shell


def package(suffix, build=BUILD):
    (path,) = build.glob(f"dist/cairn*.{suffix}")
    return path


def attempt(*command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, text=True, check=False, **pipes, **options)


def output(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def pip_install(venv, *arguments):
    """Into a new environment. Our own pip does it, which saves installing another."""
    output(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    output(*pip, "install", "--no-compile", *arguments)


def boot_new_system(venv, command="run"):
    """In the current folder. Gives the output."""
    output(venv / "bin/cairn", "init")
    with cairn(command, "system.toml", build=venv) as session:
        session.expect(PROMPT)
        assert shell(session, "uname -s") == "Linux"
        session.send("poweroff\n")
        assert session.wait() == 0
    return session.output
