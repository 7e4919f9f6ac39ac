"""The limits that the tools apply before root's checker can, and their own (docs/limits.md)."""

from cairn.sizes import MEBIBYTE

# As root has them. They keep a vast system file from causing work that would be in vain.
MOST_GUESTS = 64
MOST_NETWORKS = 32
MOST_DRIVERS = 32
MOST_PROGRAMS = 32
MOST_MODULES = 1024

LARGEST_SYSTEM_FILE = 1 * MEBIBYTE
MOST_PROBLEMS = 50

# Of all modules together. Multiboot2 has them below 4 GiB, where many machines have only 2 GiB of
# RAM, and the firmware and GRUB need some of that.
LARGEST_LOAD = 1920 * MEBIBYTE
