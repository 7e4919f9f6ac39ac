"""--version, --help and shell completion."""

import argparse
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from cairn import __version__
from cairn.arguments import make_parser, parse_arguments
from cairn.completion import FILES, FOLDERS, complete, subcommands
from cairn.protocol import COMMANDS
from harness import BUILD, PATIENCE_SECONDS, SOURCE, on_terminal, outcome

PARSER = make_parser()


def with_descendants(parser):
    yield parser
    for each in subcommands(parser).values():
        yield from with_descendants(each)


def test_the_version_is_the_packages(start):
    assert outcome(start("--version")) == (0, f"cairn {__version__}\n", "")


@pytest.mark.parametrize("parser", list(with_descendants(PARSER)), ids=lambda parser: parser.prog)
def test_help_explains_each_argument_and_its_examples_parse(parser, capsys):
    for action in parser._actions:
        assert action.help or isinstance(action, argparse._SubParsersAction), action
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([*parser.prog.split()[1:], "--help"])
    examples = re.findall(r"(?:  |\$\()(cairn [^#>|)\n]*)", capsys.readouterr().out)
    assert any(example.startswith(parser.prog) for example in examples)
    for example in examples:
        if "--help" not in example:
            parse_arguments(shlex.split(example)[1:])
    assert max(map(len, parser.epilog.splitlines())) < 80


def test_ctl_knows_the_commands_of_the_console():
    source = (SOURCE / "services/console/shell.cpp").read_text()
    listed = re.findall(r'(?m)^    "([a-z]+) (NAME)?', source)
    assert {**dict(listed), "help": ""} == {name: each[0] for name, each in COMMANDS.items()}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("c", ["check", "ctl", "completion"]),
        ("--v", ["--version"]),
        ("disk ", ["create", "list", "add", "grow", "export"]),
        ("run ", [FILES]),
        ("run 'a b", [FILES]),
        ("run run --cp", ["--cpu", "--cpus"]),
        ("run --cpu ", ["amd", "intel"]),
        ("run --cpu=i", ["intel"]),
        ("run --icount --cpu amd ", [FILES]),
        ("run . --until ", []),
        ("run . --absent=", []),
        ("run . -- --cp", [FILES]),
        ("check a\\ b ", ["--help"]),
        ("init ", [FOLDERS]),
        ("backtrace ", [FILES]),
        ("ctl --control list re", ["restart", "reboot"]),
        ("ctl stop ", []),
        ("ctl --baud 9", ["9600"]),
        ("disk create a.img a=1G b=", [FILES]),
        ("disk grow a.img ", []),
        ("image root curl -o ", [FILES]),
        ("completion bash --", ["--help"]),
        ("absent ", []),
    ],
)
def test_completion_follows_the_parser(line, offered):
    assert complete(PARSER, f"cairn {line}") == offered


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "ZDOTDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{os.environ['PATH']}")
    Path("my $ystem.toml").touch()
    Path("my folder").mkdir()
    Path("root.ext4").touch()


# What is typed before Tab, and the last argument that the command then gets.
TYPED = {
    "ctl --control x pow": "poweroff",
    "run . --forward 1:2 --cpu=i": "--cpu=intel",
    "check my\\ \\$": "my $ystem.toml",
    "init m": "my folder",
    "disk create a.img a=ro": "a=root.ext4",
}
SHELLS = {
    "bash": (["--norc"], "set -o emacs"),
    "zsh": (["-f"], "bindkey -e; autoload compinit; compinit -D -u"),
}


@pytest.mark.parametrize("name", ["bash", pytest.param("zsh", marks=pytest.mark.long)])
def test_tab_completes_in_a_real_shell(name, home):
    options, set_up = SHELLS[name]
    with on_terminal(name, *options) as session:
        session.send(f'{set_up}; eval "$(cairn completion {name})"; PS1=rea""dy:\n')
        for typed, wanted in TYPED.items():
            session.expect("ready:")
            # Ctrl-A goes to the start of the line, which then only prints its words.
            session.send(f"cairn {typed}\t\x01printf '<%s>' \n")
            assert session.expect(re.compile(r"<cairn>.*<(.*?)/?>[^<>]*?(?=ready:)"))[1] == wanted


@pytest.mark.long
def test_fish_completes(home):
    for typed, wanted in TYPED.items():
        script = "cairn completion fish | source; complete -C $argv[1]"
        command = ["fish", "--no-config", "-c", script, f"cairn {typed}"]
        output = subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)
        assert [line.split("\t")[0].rstrip("/") for line in output.splitlines()] == [wanted]
