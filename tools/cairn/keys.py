"""The keys of a system file (docs/system-file.md), for its reader and for editors."""

import json

from cairn import __version__
from cairn.kinds import (
    BAUD,
    CLOCK,
    FILE,
    FLAG,
    FOLDER,
    FUNCTIONS,
    GUEST_PATH,
    IRQ,
    NUMBER,
    NUMBERS,
    PORT,
    RATE,
    ROOTS,
    SHARE,
    SIZE,
    TARGET,
    TEXT,
    UART,
    Key,
    Keys,
    choice,
    duration,
    one_or_more,
    rules,
    table_schema,
    tables,
)
from cairn.values import read_form, read_panic_policy

DISK: Keys = {
    "partition": Key(TEXT, "The GPT name of a partition on one of the machine's disks."),
    "image": Key(FILE, "A file, as a RAM disk. Writes last until the machine goes off."),
    "bus": Key(choice("virtio", "ahci"), 'The controller that the guest sees. Default: "virtio".'),
    "dma": Key(
        choice("bounce", "direct"),
        '"direct" saves a copy, but opens the guest\'s RAM to the disk stack. Default: "bounce".',
    ),
    "read_only": Key(FLAG, "Refuses writes. Default: false."),
    "iops": Key(NUMBER, "The most requests a second. Default: no limit."),
    "bandwidth": Key(RATE, 'The most bytes a second, as in "10M". Default: no limit.'),
}

NIC: Keys = {
    "network": Key(TEXT, "The name of a [[network]].", example="lan"),
    "mac": Key(TEXT, 'As in "02:00:00:00:00:01". Default: made from the guest and the network.'),
    "address": Key(TEXT, "The only IPv4 address that it may use, which DHCP gives it."),
    "router": Key(FLAG, "Lets it use any address, and serve DHCP. Default: false."),
    "packets": Key(NUMBER, "The most frames that it sends in a second. Default: no limit."),
    "bandwidth": Key(RATE, 'The most bytes that it sends in a second, as in "10M".'),
}

TRUSTED: Keys = {
    "root": Key(
        ROOTS,
        "Where the guest's files are measured: a folder, an ext4 image or an initrd, "
        "or a list of these. Default: the guest's initrd.",
    ),
    "program": Key(GUEST_PATH, "The path in the guest of an ELF file.", example="/usr/bin/curl"),
    "libraries": Key(
        one_or_more(GUEST_PATH), "Paths in the guest, with wildcards, of what it loads at run time."
    ),
    "connect": Key(
        rules('"192.0.2.1:80", "example.com:443"'),
        'What it may reach, as in ["example.com:443", "192.0.2.0/24:8000-8099"].',
    ),
    "listen": Key(rules('80, "8000-8099"'), 'The ports that it may open, as in [80, "8000-8099"].'),
    "shielded": Key(FLAG, "Only false is supported."),
}

GUEST: Keys = {
    "name": Key(TEXT, '1 to 31 letters, digits, "-", "_" and ".".', example="web"),
    "kernel": Key(
        FILE,
        "A bzImage, a PVH ELF file or a Multiboot kernel. Paths are relative to this file.",
        example="vmlinuz",
        unless="boot",
    ),
    "initrd": Key(FILE, "The initial RAM disk; for a Multiboot kernel, its first module."),
    "cmdline": Key(TEXT, 'The kernel\'s command line. Default: "console=ttyS0".'),
    "boot": Key(choice("disk"), "Starts the boot loader of its first disk, in place of a kernel."),
    "memory": Key(SIZE, 'Its RAM, as in "512M" or "1.5G". Default: "256M".'),
    "cpus": Key(NUMBER, "The number of vCPUs, 1 to 64. Default: 1."),
    "host_cpus": Key(NUMBERS, "The CPU of each vCPU, as in [2, 3]. Default: the least loaded."),
    "priority": Key(NUMBER, "1 to 31. A vCPU runs only while no higher one can. Default: 16."),
    "budget": Key(SHARE, 'The most that each vCPU may use of its CPU. Default: "100%".'),
    "period": Key(duration("100ms"), 'In which the budget is renewed. Default: "100ms".'),
    "restart": Key(
        choice("on-crash", "always", "never"), 'When it is started again. Default: "on-crash".'
    ),
    "stop_timeout": Key(duration("30s"), 'How long stop waits before it kills. Default: "30s".'),
    "manage": Key(FLAG, "Lets this guest manage the system; one at most. Default: false."),
    "disks": Key(
        tables(DISK, 'partition = "data"'), "Up to 8 disks, each with a partition or an image."
    ),
    "nics": Key(tables(NIC, 'network = "lan"'), "Up to 8 NICs, each on a network."),
    "pci": Key(FUNCTIONS, 'Up to 8 devices that it drives itself, as in ["03:00.1", "8086:10fb"].'),
    "network": Key(TEXT, "The NAT network of its trusted programs. Default: the first."),
    "sockets": Key(NUMBER, "The most sockets of its trusted programs together. Default: 2048."),
    "trusted": Key(
        tables(TRUSTED, header="guest.trusted"),
        "A program that may reach the network, in a guest without a NIC.",
    ),
}

COMPONENT: Keys = {
    "name": Key(TEXT, "As for a guest.", example="notes"),
    "program": Key(FILE, "A program that was built with the SDK.", example="build/notes"),
    "cmdline": Key(TEXT, "Its arguments, which arrive byte for byte."),
    "memory": Key(SIZE, 'What it gets beyond its program. Default: "2M".'),
    **{
        key: GUEST[key]
        for key in ("host_cpus", "priority", "budget", "period", "restart", "stop_timeout")
    },
}

FORWARD: Keys = {
    "port": Key(PORT, "A port of the machine's address.", example=8080),
    "to": Key(TARGET, 'A guest and its port, as in "web:80".', example="web:80"),
    "protocol": Key(
        choice("tcp", "udp", read=lambda value: read_form(value, "tcp|udp", '"tcp" or "udp"')),
        'Default: "tcp".',
    ),
}

NETWORK: Keys = {
    "name": Key(TEXT, "The name by which NICs join it.", example="lan"),
    "mode": Key(choice("nat", "bridge", "internal"), 'How it reaches the uplink. Default: "nat".'),
    "service": Key(TEXT, "Networks with the same value share a process. Default: netsvc."),
    "uplink": Key(TEXT, "The machine's NIC: a driver's name or a PCI address. Default: the first."),
    "subnet": Key(TEXT, 'The guests\' addresses, as in "10.1.0.0/24".'),
    "vlan": Key(NUMBER, "Its tag on the uplink, 1 to 4094. Default: untagged."),
    "mtu": Key(NUMBER, "576 to 9000. Default: 1500."),
    "dhcp": Key(FLAG, "Whether the guests get addresses by DHCP. Default: true."),
    "address": Key(TEXT, 'The machine\'s own, as in "192.0.2.5/24". Default: by DHCP.'),
    "gateway": Key(TEXT, "For NAT, the uplink's gateway; otherwise what DHCP tells the guests."),
    "dns": Key(TEXT, "For NAT, the uplink's DNS server; otherwise what DHCP tells the guests."),
    "forward": Key(
        tables(FORWARD, 'port = 8080, to = "web:80"'), "Ports of the machine that lead to guests."
    ),
}

DRIVER: Keys = {
    "name": Key(TEXT, "As for a guest, up to 28 characters.", example="nic"),
    "serves": Key(
        choice(
            "net",
            "block",
            read=lambda value: read_form(value, "net|block", '"net", or "block" for disks'),
        ),
        '"net" makes its NIC an uplink; "block" offers the partitions on its disks.',
        example="net",
        unless="program",
    ),
    "pci": Key(FUNCTIONS, "Its devices, each of which gets an instance.", example=["15ad:07b0"]),
    "program": Key(FILE, "A native driver that was built with the SDK, in place of a VM."),
    "modules": Key(one_or_more(TEXT), 'The kernel modules to load: "NAME PARAMETER=VALUE...".'),
    "firmware": Key(FOLDER, 'The folder with the modules\' firmware. Default: "/lib/firmware".'),
    "kernel": Key(FILE, "A bzImage, with its lib/modules. Default: Debian's generic kernel."),
    "cmdline": Key(TEXT, "Added to the kernel's command line."),
    "memory": Key(SIZE, 'Its RAM, as in "256M". Default: what its image needs.'),
    "start_timeout": Key(
        duration("300s"), 'How long it may take until it serves. Default: "300s".'
    ),
}

SETTINGS: Keys = {
    "audit": Key(FLAG, "Makes root log all that it hands out. Default: false."),
    "allow_no_iommu": Key(
        FLAG, "Lets drivers start without an IOMMU; a device can then reach all memory."
    ),
    "allow_shared_cores": Key(
        FLAG, "Lets different guests run on the threads of one core, and so spy on each other."
    ),
    "on_panic": Key(
        choice("halt", "reboot", read=read_panic_policy),
        'What follows a panic of the kernel or a crash of root. Default: "halt".',
    ),
    "serial": Key(
        UART,
        'The console\'s UART: "com1", "com2", "none", an address as in "0x3e8", or a PCI function '
        'as in "03:00.0". Default: the one that the firmware names, or else COM1.',
    ),
    "serial_baud": Key(BAUD, "The UART's speed. Default: what the firmware names, or else 115200."),
    "serial_clock": Key(CLOCK, "The UART's clock in Hz. Default: 1843200 for one at ports."),
    "serial_irq": Key(
        IRQ, 'Its ISA interrupt, or "none". Default: as the firmware or the port says.'
    ),
    "screen": Key(FLAG, "Whether the screen and the keyboard are a console too. Default: true."),
}

LISTS = {"guest": GUEST, "component": COMPONENT, "network": NETWORK, "driver": DRIVER}

SYSTEM: Keys = {
    "guest": Key(
        tables(GUEST), "A virtual machine.", example=[{"name": "web"}], unless="component"
    ),
    "component": Key(tables(COMPONENT), "A native program of your own, without a VM."),
    "network": Key(tables(NETWORK), "A network between guests, or to the machine's NIC."),
    "driver": Key(tables(DRIVER), "A VM whose Linux drives a device, or a driver of your own."),
    **SETTINGS,
}


def schema_text() -> str:
    heading = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"A system file of Cairn {__version__}",
    }
    return json.dumps({**heading, **table_schema(SYSTEM)}, indent=2) + "\n"
