"""Management commands on a raw serial line."""

import json
import re


def ask(session, command):
    """Runs a command, and gives the lines of its answer."""
    session.send(f"\x1d:1 {command}\r")
    answer = session.expect(re.compile(r"(.*?)\x1e\[manage/1/end\] (.*?)\n", re.DOTALL))
    assert answer[2] == "ok", command
    return re.findall(r"\x1e\[manage/1\] (.*)\n", answer[1])


def json_rows(session, command):
    return json.loads("".join(ask(session, f"{command} --json")))


def table(session, command):
    return {row["name"]: row for row in json_rows(session, command)}


def free_memory(session):
    root = table(session, "stats")["root"]
    return root["free_memory"], root["free_kernel_memory"]


def root_lines(session, name):
    return re.findall(rf"\x1e\[root\] guest {name}: (.*)\n", session.output)
