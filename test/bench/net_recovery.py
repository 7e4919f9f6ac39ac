"""Counts the instructions from a kill of a NIC's driver until packets flow again."""

import statistics
import time
from dataclasses import dataclass

from counts import ROUNDS, Spread
from net_peer import Messages, Peer, Turn
from net_systems import System
from probe import Probe

ECHO = Turn("tcp", Messages(count=1, size=64), Messages(count=1, size=64))


@dataclass(frozen=True)
class Recovery:
    instructions: Spread
    reset_ms: int  # Root's wait for the function.
    driver_ms: int  # The driver's waits before it is ready.
    link_ms: int  # From then until the link is up.


def kill(probe: Probe, peer: Peer, driver: str) -> tuple[int, int, int, int]:
    """Gives the fields of a Recovery. An idle machine's clock follows the host's."""
    start = probe.instructions_at_rest()
    probe.manage(f"kill {driver}")
    reset = probe.expect("root", rf"{driver}: started on .* for (\d+) ms")
    waited = probe.expect(driver, r"waited (\d+) us for the hardware")
    ready = time.monotonic()
    probe.expect(driver, "the link is up")
    link_seconds = time.monotonic() - ready
    probe.expect("manage/1/end", "ok\n")
    probe.instructions_at_rest()
    peer.take_turn()
    instructions = probe.instructions_at_rest() - start
    return instructions, int(reset[1]), round(int(waited[1]) / 1000), round(1000 * link_seconds)


def measure(system: System, driver: str) -> Recovery:
    """One connection lives through all kills."""
    with system.conversation(ECHO) as peer:
        kills = [kill(system.wire.probe, peer, driver) for _ in range(ROUNDS)]
    counts, *waits = zip(*kills, strict=True)
    return Recovery(Spread.of(counts), *map(statistics.median_low, waits))
