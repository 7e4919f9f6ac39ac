"""Names for AMD-V's exit codes, and for the ports, MSRs and addresses that guests use most."""

# AMD's manual, volume 2, appendix C.
PORT, MSR, MMIO, CPUID, HYPERCALL = 0x7B, 0x7C, 0x400, 0x72, 0x81
REASONS = {
    0x08: "CR8 read",
    0x18: "CR8 write",
    0x41: "#DB",
    0x43: "#BP",
    0x51: "#AC",
    0x60: "interrupt",
    0x61: "NMI",
    0x64: "interrupt window",
    0x6F: "RDPMC",
    CPUID: "CPUID",
    0x74: "IRET",
    0x76: "INVD",
    0x77: "PAUSE",
    0x78: "HLT",
    PORT: "port",
    MSR: "MSR",
    0x7F: "triple fault",
    HYPERCALL: "hypercall",
    0x89: "WBINVD",
    0x8D: "XSETBV",
    MMIO: "MMIO",
}

# In a detail, as tools/profiler/plugin.cpp makes it.
IS_WRITE = 1 << 63
NO_DETAIL = (1 << 64) - 1

# The first and the last number of each.
KNOWN = {
    PORT: {
        (0x20, 0x21): "PIC",
        (0x40, 0x43): "PIT",
        (0x60, 0x64): "keyboard",
        (0x70, 0x71): "RTC",
        (0x80, 0x80): "delay",
        (0xA0, 0xA1): "PIC",
        (0x2F8, 0x2FF): "COM2",
        (0x3F8, 0x3FF): "COM1",
        (0xCF8, 0xCFF): "PCI configuration",
    },
    MSR: {
        (0x6E0, 0x6E0): "TSC deadline",
        (0x800, 0x80A): "x2APIC",
        (0x80B, 0x80B): "EOI",
        (0x80C, 0x82F): "x2APIC",
        (0x830, 0x830): "IPI",
        (0x831, 0x83E): "x2APIC",
        (0x83F, 0x83F): "IPI to itself",
        (0x4B564D00, 0x4B564DFF): "paravirtual",
        (0xC0000080, 0xC0000080): "EFER",
    },
    MMIO: {(0xFEC00000, 0xFEC00FFF): "I/O APIC", (0xFEE00000, 0xFEE00FFF): "APIC"},
}


def reason_name(code: int) -> str:
    return REASONS.get(code, f"code {code:#x}")


def detail_name(code: int, detail: int) -> str:
    """Empty if there is no more to say than the reason."""
    if detail == NO_DETAIL:
        return ""
    if code not in KNOWN:
        return f"{detail:#x}"
    number = detail & ~IS_WRITE
    names = [f"({name})" for (first, last), name in KNOWN[code].items() if first <= number <= last]
    return " ".join(["write" if detail & IS_WRITE else "read", f"{number:#x}", *names])
