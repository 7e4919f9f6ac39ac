"""What a Linux guest must not have logged."""

import re

from harness import shell

# Linux warns of the CPU model's "Speculative Return Stack Overflow" with or without a hypervisor.
# It also distrusts the TSCs of several AMD CPUs unless they are invariant, which QEMU's are not.
TROUBLE = re.compile(
    r"Oops|BUG:|(?<!Stack Overflow: )WARNING: |Call Trace|"
    r"unchecked MSR|Firmware Bug|ACPI.*Error"
    r"|unstable(?! due to TSCs unsynchronized)"
)


def assert_clean_log(session):
    log = shell(session, "dmesg")
    assert "Linux version" in log
    assert [line for line in log.splitlines() if TROUBLE.search(line)] == []
    assert shell(session, "cat /proc/sys/kernel/tainted") == "0"
