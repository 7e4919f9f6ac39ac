"""Lays out tables for Markdown and for a terminal alike."""

from collections.abc import Sequence

Rows = list[list[str | int | None]]


def table(header: Sequence[str], rows: Sequence[Sequence[str | int | None]]) -> str:
    def cell(value: str | int | None) -> str:
        return f"{value:,}" if isinstance(value, int) else value or ""

    first, *rest = zip(header, *([cell(value) for value in row] for row in rows), strict=True)
    width = max(map(len, first))
    columns = [[text.ljust(width) for text in (first[0], "-" * width, *first[1:])]]
    for column in rest:
        width = max(map(len, column))
        rule = "-" * (width - 1) + ":"
        columns.append([text.rjust(width) for text in (column[0], rule, *column[1:])])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
