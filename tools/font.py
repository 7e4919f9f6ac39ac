"""Writes the glyphs of code page 437 from a compressed PSF 1 font of 8 by 16 pixels."""

import gzip
import sys
from pathlib import Path

HEIGHT = 16
MAGIC = b"\x36\x04"
HAS_512_GLYPHS = 1


def main() -> None:
    font = gzip.decompress(Path(sys.argv[1]).read_bytes())
    if not font.startswith(MAGIC) or font[3] != HEIGHT:
        sys.exit(f"{sys.argv[1]} is no PSF 1 font of {HEIGHT} lines")
    body = font[4:]
    count = 512 if font[2] & HAS_512_GLYPHS else 256
    meanings = body[count * HEIGHT :].decode("utf-16-le").split("\uffff")
    glyphs = {
        character: body[number * HEIGHT : (number + 1) * HEIGHT]
        for number, characters in enumerate(meanings)
        for character in characters
    }
    page = bytes(range(256)).decode("cp437")
    sys.stdout.buffer.write(b"".join(glyphs.get(each, glyphs["?"]) for each in page))


if __name__ == "__main__":
    main()
