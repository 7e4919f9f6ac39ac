"""Counts the instructions from a kill of a NIC's driver until packets flow again."""

import time
from dataclasses import dataclass

import kills
from counts import Spread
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


def kill(probe: Probe, peer: Peer, driver: str) -> kills.Kill:
    """Gives the fields of a Recovery. An idle machine's clock follows the host's."""

    def resume() -> list[int]:
        reset = probe.expect("root", rf"{driver}: started on .* for (\d+) ms")
        waited = probe.expect(driver, r"waited (\d+) us for the hardware")
        ready = time.monotonic()
        probe.expect(driver, "the link is up")
        link_seconds = time.monotonic() - ready
        probe.await_answer()
        probe.instructions_at_rest()
        peer.take_turn()
        return [int(reset[1]), round(int(waited[1]) / 1000), round(1000 * link_seconds)]

    probe.instructions_at_rest()
    return kills.kill(probe, driver, resume)


def measure(system: System, driver: str) -> Recovery:
    """One connection lives through all kills."""
    with system.conversation(ECHO) as peer:
        instructions, waits = kills.repeat(lambda: kill(system.probe, peer, driver))
    return Recovery(instructions, *waits)
