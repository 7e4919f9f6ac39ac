"""Draws the instructions of whole applications as bars, in SVG."""

from collections.abc import Iterator, Sequence
from html import escape

from workload_tables import Result, compared
from workloads import TITLES

COLOURS = {
    "bare": "#8c959f",
    "kvm": "#d55e00",
    "cairn": "#0072b2",
    "bounce": "#56b4e9",
    "trusted": "#009e73",
}
WIDTH, LEFT, LONGEST, TOP = 860, 270, 400, 44
LINE, GAP = 14, 10
CAPTION = (
    "Instructions as a multiple of bare Linux's. Fewer is better. Each workload has its scale."
)


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def bars(result: Result, top: int) -> Iterator[str]:
    ratios = {name: result.times_bare(name) for name in TITLES if result.has(name)}
    yield text(LEFT - GAP, top + LINE - 3, result.workload.title, "end")
    for number, (system, ratio) in enumerate(ratios.items()):
        y, width = top + number * LINE, LONGEST * ratio / max(ratios.values())
        size = f'width="{width:.1f}" height="{LINE - 2}"'
        yield f'<rect x="{LEFT}" y="{y}" {size} fill="{COLOURS[system]}"/>'
        yield text(LEFT + width + 6, y + LINE - 3, f"{ratio:.3f}  {TITLES[system]}")


def chart(results: Sequence[Result]) -> str:
    shapes, y = [text(WIDTH / 2, TOP / 2, CAPTION, "middle")], TOP
    for result in compared(results):
        shapes += bars(result, y)
        y += len(result.record) * LINE + GAP
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)
