"""No text of a user's reaches GRUB as anything but a plain word."""

import urllib.parse
from pathlib import Path

import pytest

from cairn.image import Module, load_commands, safe_name
from cairn.module_list import encode_command_line


@pytest.mark.parametrize(
    "text", ["".join(map(chr, range(1, 300))), " a  b c ", "%41", "x\n}\nhalt", "-- --"]
)
def test_an_encoded_command_line_is_plain_and_decodes_to_itself(text):
    encoded = encode_command_line(text)
    assert load_commands([Module(Path("k"), encoded)], lambda _: "/k") == [
        f"multiboot2 /k {encoded}"
    ]
    assert urllib.parse.unquote(" ".join(encoded.split())) == text


@pytest.mark.parametrize("character", "\n;$\"'\\{}#*?")
def test_a_special_character_is_never_written_to_grub(character):
    with pytest.raises(ValueError, match="GRUB would interpret"):
        load_commands([Module(Path("k"), f"a{character}")], lambda _: "/k")


def test_files_of_one_name_stay_apart():
    assert safe_name(Path("a/My $Kernel"), []) == "my__kernel"
    assert safe_name(Path("b/vmlinuz"), ["vmlinuz"]) == "vmlinuz.1"
