"""Threads, children, signals and restarts of netsvc all meet on the same sockets.

The guest's kernel poisons what it frees, and names all that is left when the module goes.
"""

import pytest

from harness import BUILD, QUIET, until
from trusted import GUEST, NEWER_LINUX, TWO_CPUS, vault

PROGRAM = {"program": "/bin/races", "connect": ["127.0.0.1:*", "[::1]:*"], "listen": ["*"]}
POISONING = f"{QUIET} slub_debug=FZP,CAIRN,skbuff*"
LIVES, PACKETS_PER_LIFE = 10, 2000

# What Linux's own sockets say to these calls.
ORDINARY_ERRORS = {
    *("EADDRINUSE", "EADDRNOTAVAIL", "EAGAIN", "EALREADY", "ECONNABORTED", "ECONNREFUSED"),
    *("ECONNRESET", "EDESTADDRREQ", "EINPROGRESS", "EINTR", "EINVAL", "EISCONN", "EMSGSIZE"),
    *("EAFNOSUPPORT", "ENETUNREACH", "ENOPROTOOPT", "ENOTCONN", "EOPNOTSUPP", "EPIPE"),
}


def await_packets(site):
    until(lambda: site.net("sockets", GUEST)["up"])
    enough = site.net("sockets", GUEST)["frames_in"] + PACKETS_PER_LIFE
    until(lambda: site.net("sockets", GUEST)["frames_in"] >= enough)


@pytest.mark.long
@pytest.mark.parametrize(("linux", "seed"), [({}, 1), (NEWER_LINUX, 2)], ids=["6.1", "6.12"])
def test_races_hang_nothing_and_leave_nothing(tmp_path, linux, seed):
    files = {"/bin/races": BUILD / "test/sockets/socket-races"}
    with vault(tmp_path, [PROGRAM], files, cmdline=POISONING, **TWO_CPUS, **linux) as site:
        assert site.output("cat /sys/kernel/slab/CAIRN/poison") == "1\n"
        site.output(f"setsid races {seed} >/tmp/outcomes 2>&1 &")
        await_packets(site)
        for life in range(2, LIVES + 1):
            site.ask("kill", "netsvc")
            until(lambda life=life: site.ctl.life("netsvc") == ("running", life))
            await_packets(site)
        site.output("killall races; while pidof races; do sleep 0.1; done")
        printed = site.output("cat /tmp/outcomes")
        print(printed)
        outcomes = {name: int(count) for name, count in map(str.split, printed.splitlines())}
        assert outcomes.pop("accepted") > 0
        assert outcomes.pop("received") > 0
        assert {"ECONNRESET", "EINTR"} <= set(outcomes) <= ORDINARY_ERRORS

        until(lambda: site.net("sockets", GUEST)["sockets"] == 0)
        assert "broken the socket protocol" not in site.ask("log", "netsvc")
        site.output("rmmod cairn && ! dmesg | grep -A40 -E 'BUG CAIRN|BUG skbuff|netsvc'")
        assert site.kernel_complaints() == ""
