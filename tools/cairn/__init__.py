"""Checks Cairn system files, builds boot images from them, and runs those in an emulator."""

__version__ = "0.1.0"
