"""Reads README.md and docs/*.md: their fenced blocks, their headings and their links."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import SOURCE

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def lines(self):
        """Those that are continued are joined."""
        return [line for line in self.text.replace("\\\n", "").splitlines() if line.strip()]

    def commands(self):
        if self.language == "console":
            return [line.removeprefix("$ ") for line in self.lines() if line.startswith("$ ")]
        return self.lines()

    def output(self):
        is_shown = self.language == "console"
        return [line for line in self.lines() if is_shown and not line.startswith("$ ")]


def blocks_in(page):
    text = page.read_text()
    for found in FENCED.finditer(text):
        indent, _, language, body = found.groups()
        line = 1 + text.count("\n", 0, found.start())
        yield Block(page, line, language, re.sub(f"(?m)^{indent}", "", body))


BLOCKS = [block for page in PAGES for block in blocks_in(page)]


def blocks(*languages, page=None):
    return [
        each for each in BLOCKS if each.language in languages and page in (None, each.page.name)
    ]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def links(page):
    """The file and the anchor of each link that stays in the tree."""
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / path if path else page), anchor
