"""What --help says below a command's options. A line that starts with "  cairn" is an example."""

from cairn.protocol import COMMANDS

CTL_COMMANDS = "\n".join(
    f"  {f'{name} {argument}':14}{does}" for name, (argument, does) in COMMANDS.items()
)

PAGES = {
    "cairn": """
to start:
  cairn init demo      # writes demo/system.toml, with one Linux guest
  cairn run demo       # boots it in an emulator; Ctrl-] q leaves
  cairn run --help     # each command has a page like this one
""",
    "cairn init": """
The guest is Debian's kernel with a BusyBox shell. Beside system.toml goes its
JSON Schema, for editors. No file is ever replaced.

example:
  cairn init demo
  cairn run demo
""",
    "cairn check": """
Each problem gets one line, with its place and a fix, and the exit status is 2.
Whether the machine has the memory and the devices shows only at boot.

example:
  cairn check system.toml
""",
    "cairn build": """
Burn the image to a CD, or copy it to a USB stick with dd. It is not signed, so
turn Secure Boot off.

example:
  cairn build system.toml -o system.iso
""",
    "cairn run": """
Arguments after -- go to the emulator. Neither KVM nor root is needed.

keys:
  Ctrl-] q  leaves
  Ctrl-] n  attaches the next guest
  Ctrl-] m  opens the management prompt

exit status:
  0 when --until matched or all guests ended cleanly, 1 after a crash,
  2 for refused input, 124 at the timeout

examples:
  cairn run system.toml
  cairn run system.toml --disk disk.img --forward 8080:80
  cairn run system.toml --until login: --timeout 300
""",
    "cairn profile": """
This is cairn run --icount, with its keys and its exit status. However the run
ends, it then shows the instructions of each component and function, and each
guest's exits by reason. It also writes them, with a flame graph for a browser,
in place of any earlier files of those names. It needs --cpu amd.

examples:
  cairn profile system.toml --until login:
  cairn profile system.toml --from started --until finished -o test
""",
    "cairn ctl": f"""
commands:
{CTL_COMMANDS}

exit status:
  0 when the command is done, 1 if its answer was lost, 2 if it was refused,
  124 at the timeout

examples:
  cairn run system.toml --control cairn.sock   # in another terminal
  cairn ctl --control cairn.sock list
  cairn ctl --control /dev/ttyUSB0 restart web
""",
    "cairn graph": """
examples:
  cairn graph system.toml
  cairn graph system.toml --format dot   # for Graphviz
""",
    "cairn backtrace": """
The log must come from this build of Cairn, and have no time stamps.

example:
  cairn backtrace console.log
""",
    "cairn disk": """
A guest names a partition in the system file: disks = [{ partition = "data" }].

example:
  cairn disk create disk.img data=1G --ext4
  cairn run system.toml --disk disk.img
""",
    "cairn disk create": """
examples:
  cairn disk create disk.img data=1G --ext4
  cairn disk create disk.img root=debian.ext4:2G old=server.qcow2
""",
    "cairn disk list": """
example:
  cairn disk list disk.img
""",
    "cairn disk add": """
This needs room for a copy of the image, which replaces it once it is whole.

example:
  cairn disk add disk.img logs=512M --ext4
""",
    "cairn disk grow": """
This needs room for a copy of the image, which replaces it once it is whole.

example:
  cairn disk grow disk.img data 4G
""",
    "cairn disk export": """
example:
  cairn disk export disk.img data -o data.ext4
""",
    "cairn image": """
Packages come from Debian 12's archive. You need not be root.

examples:
  cairn image initrd curl -o curl.img
  cairn image root openssh-server -o debian.ext4
""",
    "cairn image initrd": """
Name the result as a guest's initrd in the system file.

example:
  cairn image initrd curl --add /etc/motd=motd.txt -o curl.img
""",
    "cairn image root": """
Make the result a partition, and name that in a guest's disks.

example:
  cairn image root openssh-server -o debian.ext4
  cairn disk create disk.img root=debian.ext4:2G
""",
    "cairn sdk": """
It has the headers, the library, a makefile fragment and an example.

example:
  cp -r "$(cairn sdk)/example" notes
  make -C notes
  cairn run notes
""",
    "cairn menu": """
With the Debian package, update-grub runs this, and you need not. It copies all
that the system boots to FOLDER, and writes the menu entries to entries.cfg
there. They call a GRUB function, find_cairn, which must set root.

example:
  cairn menu /etc/cairn/system.toml /boot/cairn-menu
""",
    "cairn schema": """
An editor with a TOML language server then completes, explains and checks keys,
if the system file's first line is: #:schema ./system.schema.json

example:
  cairn schema > system.schema.json
""",
    "cairn completion": """
to turn it on, add a line to the shell's start-up file:
  ~/.bashrc                   eval "$(cairn completion bash)"
  ~/.zshrc, after compinit    eval "$(cairn completion zsh)"
  ~/.config/fish/config.fish  cairn completion fish | source
""",
}
