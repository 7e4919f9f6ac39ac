"""Usage: zip_command.py OUTPUT INTERPRETER

Packs tools/cairn as one program. Python's zipapp would also record the files' times and modes.
"""

import importlib.util
import marshal
import sys
import zipfile
from pathlib import Path

# PEP 552: the header has the source's hash in place of its time, and nobody checks that.
UNCHECKED_HASH = (1).to_bytes(4, "little")


def byte_code(name: str, source: bytes) -> bytes:
    """Saves half a second at each start. Another version of Python falls back to the source."""
    header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(compile(source, name, "exec", optimize=0))


def main() -> None:
    output, interpreter = sys.argv[1:]
    sources = sorted(Path(__file__).with_name("cairn").glob("*.py"))
    members = {f"cairn/{source.name}": source.read_bytes() for source in sources}
    members["__main__.py"] = b"from cairn.cli import main\nmain()\n"
    members |= {f"{name}c": byte_code(name, source) for name, source in members.items()}
    with open(output, "wb") as file:
        file.write(f"#!{interpreter}\n".encode())
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)
    Path(output).chmod(0o755)


if __name__ == "__main__":
    main()
