"""Draws call stacks as a flame graph: one SVG file, whose script zooms and searches."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape

from cairn.errors import printable

Stack = tuple[str, ...]

WIDTH, MARGIN, HEADER, ROW, LETTER = 1200, 10, 56, 17, 7.3

# Narrower frames are left out. The measure is their own component, so that a VMM keeps its details
# beside a guest that runs a thousand times as much.
LEAST_SHARE = 1 / 5000

STYLE = """
text { font: 12px monospace; }
#title { font-size: 16px; }
.frame, #search { cursor: pointer; }
.frame rect { stroke: white; stroke-width: 0.5; }
.frame:hover rect { stroke: black; }
.found rect { fill: violet; }
"""

# It has no names in it, and only ever treats them as text.
SCRIPT = """
const frames = [...document.querySelectorAll(".frame")].map(node => ({
  node, name: node.dataset.name,
  start: +node.dataset.start, count: +node.dataset.count, depth: +node.dataset.depth,
}));
const status = document.getElementById("status");
let shown = frames[0], wanted = "";

function draw() {
  const scale = WIDTH / shown.count, end = shown.start + shown.count;
  let found = 0, foundUntil = 0;
  for (const {node, name, start, count, depth} of frames) {
    const left = Math.max(start, shown.start), size = Math.min(start + count, end) - left;
    node.style.display = size > 0 ? "" : "none";
    if (size <= 0) continue;
    const [, box, label] = node.children, x = MARGIN + (left - shown.start) * scale;
    const room = Math.floor((size * scale - 6) / LETTER);
    box.setAttribute("x", x);
    box.setAttribute("width", size * scale);
    label.setAttribute("x", x + 3);
    label.textContent =
      name.length <= room ? name : room < 3 ? "" : "\\u2026" + name.slice(1 - room);
    node.style.opacity = depth < shown.depth ? 0.5 : 1;
    const matches = wanted !== "" && name.toLowerCase().includes(wanted.toLowerCase());
    node.classList.toggle("found", matches);
    if (matches && left >= foundUntil) [found, foundUntil] = [found + size, left + size];
  }
  status.textContent = shown.node.children[0].textContent +
    (wanted && `; ${(100 * found / shown.count).toFixed(2)}% of that is in "${wanted}"`);
}

function search() {
  wanted = prompt("Mark the names that hold:", wanted) ?? wanted;
  draw();
}

for (const frame of frames) frame.node.onclick = () => { shown = frame; draw(); };
document.getElementById("search").onclick = search;
addEventListener("keydown", event => {
  if (event.key === "/") { event.preventDefault(); search(); }
  if (event.key === "Escape") { shown = frames[0]; wanted = ""; draw(); }
});
"""


@dataclass
class Frame:
    name: str
    count: int = 0
    callees: dict[str, "Frame"] = field(default_factory=dict)


@dataclass(frozen=True)
class Box:
    frame: Frame
    component: Frame
    start: int
    depth: int


def tree_of(name: str, stacks: Mapping[Stack, int]) -> Frame:
    root = Frame(name, sum(stacks.values()))
    for stack, count in stacks.items():
        frame = root
        for callee in stack:
            frame = frame.callees.get(callee) or frame.callees.setdefault(callee, Frame(callee))
            frame.count += count
    return root


def boxes_of(root: Frame) -> Iterator[Box]:
    """Each before its callees, and those from the left, where the widest is."""
    waiting = [Box(root, root, 0, 0)]
    while waiting:
        yield (box := waiting.pop())
        start, callees = box.start, []
        for callee in sorted(box.frame.callees.values(), key=lambda each: (-each.count, each.name)):
            component = box.component if box.depth else callee
            if callee.count >= component.count * LEAST_SHARE:
                callees.append(Box(callee, component, start, box.depth + 1))
            start += callee.count
        waiting += reversed(callees)


def as_text(name: str) -> str:
    return escape(printable(name))


def label(name: str, width: float) -> str:
    """The end of a name says most."""
    room = int((width - 6) / LETTER)
    return name if len(name) <= room else "" if room < 3 else f"\u2026{name[1 - room :]}"


def colour(box: Box) -> str:
    """A hue for each component, and a shade for each function."""
    hue = zlib.crc32(as_text(box.component.name).encode()) % 260
    shade = zlib.crc32(as_text(box.frame.name).encode()) % 16
    return f"hsl({hue + shade},70%,{66 + shade}%)"


def element(box: Box, total: int, height: int) -> str:
    name, count = printable(box.frame.name), box.frame.count
    x, width = MARGIN + box.start * WIDTH / total, count * WIDTH / total
    y = height - MARGIN - (box.depth + 1) * ROW
    shares = f"{count / total:.2%}"
    if box.depth > 1:
        shares += f" of all, {count / box.component.count:.2%} of {box.component.name}"
    return (
        f'<g class="frame" data-name="{as_text(name)}" data-start="{box.start}" '
        f'data-count="{count}" data-depth="{box.depth}">'
        f"<title>{as_text(f'{name}: {count:,} instructions, {shares}')}</title>"
        f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{ROW}" fill="{colour(box)}"/>'
        f'<text x="{x + 3:.2f}" y="{y + ROW - 5}">{as_text(label(name, width))}</text></g>'
    )


def flame_graph(title: str, stacks: Mapping[Stack, int]) -> str:
    """Each stack starts with its component."""
    root = tree_of("all", stacks)
    boxes = list(boxes_of(root)) if root.count else []
    width = WIDTH + 2 * MARGIN
    height = HEADER + MARGIN + ROW * max((box.depth + 1 for box in boxes), default=0)
    constants = f"const WIDTH = {WIDTH}, MARGIN = {MARGIN}, LETTER = {LETTER};"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="100%" viewBox="0 0 {width} {height}">',
        f"<title>{as_text(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text id="title" x="{MARGIN}" y="22">{as_text(title)}</text>',
        f'<text id="search" x="{width - MARGIN}" y="22" text-anchor="end">Search (/)</text>',
        f'<text id="status" x="{MARGIN}" y="42">Click a frame to zoom. Esc goes back.</text>',
        *(element(box, root.count, height) for box in boxes),
        f"<script><![CDATA[\n{{\n{constants}{SCRIPT}}}\n]]></script>",
        "</svg>\n",
    ]
    return "\n".join(lines)
