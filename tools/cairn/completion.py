"""Shell completion. At each Tab, a short script asks `cairn`, which looks into its own parser."""

import argparse
import contextlib
import shlex
from collections.abc import Iterable
from pathlib import Path

from cairn.protocol import COMMANDS

# An answer is one of these, which leaves names and their quoting to the shell, or else words.
FILES, FOLDERS = "<files>", "<folders>"

# By metavar, for the arguments whose type and choices do not tell.
ANSWERS: dict[str, Iterable[str]] = {
    "FOLDER": [FOLDERS],
    "LOG": [FILES],
    "NAME=SOURCE": [FILES],
    "PATH=SOURCE": [FILES],
    "COMMAND": COMMANDS,
}

# An answer is for what follows the word's first "=". Bash splits words there by itself.
SCRIPTS = {
    "bash": r"""_cairn() {
    local line=${COMP_LINE:0:COMP_POINT}
    mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" completion bash --line="$line" 2>/dev/null)
    case ${COMPREPLY[0]-} in
    '<files>') COMPREPLY=() && compopt -o default ;;
    '<folders>') COMPREPLY=() && compopt -o dirnames ;;
    esac
}
complete -F _cairn cairn
""",
    "zsh": r"""#compdef cairn
_cairn() {
    local program=${(Q)words[1]/#\~\//$HOME/} line="${words[1,CURRENT-1]} $QIPREFIX$PREFIX"
    local -a answer=(${(f)"$($program completion zsh --line=$line 2>/dev/null)"})
    compset -P 1 '*='
    case $answer[1] in
    '<files>') _files ;;
    '<folders>') _files -/ ;;
    *) compadd -a answer ;;
    esac
}
# As a file in fpath, this is the body of the function.
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _cairn; else compdef _cairn cairn; fi
""",
    "fish": r"""function __cairn_complete
    set -l program (string replace -r '^~/' $HOME/ -- (commandline -opc)[1])
    set -l line (commandline -pc | string collect)
    set -l answer ($program completion fish --line="$line" 2>/dev/null)
    set -l before (string match -r '^[^=]*=' -- (commandline -tc))
    set -l word (string replace -r '^[^=]*=' '' -- (commandline -tc))
    switch "$answer[1]"
        case '<files>'
            # Those of a command that fish does not know, since the word is still quoted.
            set answer (complete -C "__cairn_unknown $word")
        case '<folders>'
            set answer (__fish_complete_directories "$word")
    end
    string join \n -- "$before"$answer
end
complete -c cairn -f -a '(__cairn_complete)'
""",
}


def words_of(line: str) -> list[str]:
    """The last is the one at the cursor, which may be empty or lack its closing quote."""
    for closing in ("", '"', "'"):
        with contextlib.suppress(ValueError):
            *finished, last = shlex.split(f"{line}_{closing}")
            return [*finished, last[:-1]]
    return [""]


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    groups = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return next((group.choices for group in groups), {})


def options_of(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    shown = (each for each in parser._actions if each.help != argparse.SUPPRESS)
    return {name: action for action in shown for name in action.option_strings}


def values_of(action: argparse.Action) -> Iterable[str]:
    if action.choices:
        return map(str, action.choices)
    return ANSWERS.get(str(action.metavar), [FILES] if action.type is Path else [])


def offers(parser: argparse.ArgumentParser, finished: list[str], word: str) -> Iterable[str]:
    """What may follow the words that are `finished`."""
    options, position = options_of(parser), 0
    remaining = iter(finished)
    for each in remaining:
        if each == "--":
            return [FILES]
        if each in options and options[each].nargs != 0:
            if next(remaining, None) is None:
                return values_of(options[each])
        elif commands := subcommands(parser):
            return offers(commands[each], list(remaining), word) if each in commands else []
        elif not each.startswith("-"):
            position += 1
    if word.startswith("-"):
        name, has_value, _ = word.partition("=")
        if not has_value:
            return options
        return values_of(options[name]) if name in options else []
    positionals = [each for each in parser._actions if not each.option_strings]
    if position < len(positionals):
        return values_of(positionals[position])
    if positionals and positionals[-1].nargs in ("*", "+"):
        # A command's further words are names.
        return [] if positionals[-1].metavar == "COMMAND" else values_of(positionals[-1])
    return [name for name in options if name.startswith("--")]


def complete(parser: argparse.ArgumentParser, line: str) -> list[str]:
    """`line` goes from the program's name to the cursor."""
    *finished, word = words_of(line)
    start = word.split("=", 1)[-1]
    offered = offers(parser, finished[1:], word)
    return [each for each in offered if each in (FILES, FOLDERS) or each.startswith(start)]
