"""Reads QEMU's screen as text and types on its keyboard."""

import functools
import re
import struct
from pathlib import Path

from harness import BUILD, Monitor, until

GLYPH_WIDTH, GLYPH_HEIGHT = 8, 16
DOUBLED_FROM = 1400
VGA_TEXT_PIXELS, VGA_TEXT_CELLS, VGA_TEXT_ADDRESS = (720, 400), (80, 25), 0xB8000

KEY_NAMES = {" ": "spc", "\n": "ret", "-": "minus", "=": "equal", "]": "bracket_right"}
KEY_NAMES |= {";": "semicolon", "'": "apostrophe", ".": "dot", "/": "slash", "\b": "backspace"}
SHIFTED = dict(zip('$*()+:"', "4890=;'", strict=True))


@functools.cache
def shapes():
    """The character for each glyph of the font, as pixels that are or are not like the first."""
    font, found = (BUILD / "obj/font").read_bytes(), {}
    for code in (*range(0x20, 0x7F), *range(0x80, 0x100)):
        lines = font[code * GLYPH_HEIGHT :][:GLYPH_HEIGHT]
        pixels = "".join(f"{line:08b}" for line in lines)
        found.setdefault(tuple(each == pixels[0] for each in pixels), bytes([code]).decode("cp437"))
    return found


@functools.cache
def drawn_character(cell):
    shape = tuple(each == cell[:3] for (each,) in struct.iter_unpack("3s", cell))
    return shapes().get(shape, "\ufffd")


@functools.lru_cache(100)
def drawn_row(pixels, scale):
    if scale > 1:
        rgb = [each for (each,) in struct.iter_unpack("3s", pixels)]
        width = len(rgb) // (GLYPH_HEIGHT * scale)
        lines = (rgb[at : at + width : scale] for at in range(0, len(rgb), width * scale))
        pixels = b"".join(map(b"".join, lines))
    size, pitch = 3 * GLYPH_WIDTH, len(pixels) // GLYPH_HEIGHT
    return "".join(
        drawn_character(b"".join(pixels[at : at + size] for at in range(left, len(pixels), pitch)))
        for left in range(0, pitch - size + 1, size)
    )


class Screen:
    """`arguments` go to QEMU."""

    def __init__(self, folder: Path):
        self._dump = folder / "dump"
        self.monitor = Monitor(folder / "monitor")
        self.arguments = self.monitor.arguments

    def picture(self):
        """Its width, its height, and three bytes for each pixel."""
        self.monitor("screendump", filename=str(self._dump))
        _, size, _, pixels = self._dump.read_bytes().split(b"\n", 3)
        return *map(int, size.split()), pixels

    def text(self):
        """A framebuffer's pixels are matched against the font. VGA's text has a font of its own."""
        width, height, pixels = self.picture()
        if (width, height) == VGA_TEXT_PIXELS:
            rows = self._text_rows()
        else:
            scale = 2 if height >= DOUBLED_FROM else 1
            size = 3 * width * GLYPH_HEIGHT * scale
            tops = range(0, len(pixels) - size + 1, size)
            rows = (drawn_row(pixels[top : top + size], scale) for top in tops)
        return "".join(f"{row.rstrip()}\n" for row in rows)

    def _text_rows(self):
        columns, rows = VGA_TEXT_CELLS
        self.monitor(
            "pmemsave", val=VGA_TEXT_ADDRESS, size=2 * columns * rows, filename=str(self._dump)
        )
        return re.findall(f"(?s).{{{columns}}}", self._dump.read_bytes()[::2].decode("cp437"))

    def expect(self, pattern):
        """Waits until the screen shows this, and gives all its text."""
        until(self.monitor.path.exists)
        try:
            return until(lambda: re.search(pattern, self.text(), re.MULTILINE)).string
        except AssertionError:
            raise AssertionError(f"no {pattern!r} on the screen:\n{self.text()}") from None

    def press(self, *keys):
        chord = [{"type": "qcode", "data": KEY_NAMES.get(key, key)} for key in keys]
        self.monitor("send-key", keys=chord, **{"hold-time": 10})

    def type(self, text):
        for character in text:
            if character.isupper() or character in SHIFTED:
                self.press("shift", SHIFTED.get(character, character.lower()))
            else:
                self.press(character)

    def command(self, key):
        self.press("ctrl", "]")
        self.press(key)
