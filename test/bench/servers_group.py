"""Debian's Redis, memcached and nginx behind the e1000e, after section 5.3 of Kite's paper."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import net
import net_systems
import server_clients
import server_peer
from cairn.build import Build
from cairn.trusted_programs import Trusted
from counts import Round
from net_systems import System
from server_peer import Callers, Client
from systems import Linux
from workloads import COMPARED, Group, Rounds, Workload

PID_FILE = "/tmp/server.pid"  # Each server writes it once it listens, and removes it at its end.
MOST_FOR_START = 5_000_000_000  # Instructions. The VMM hashes a trusted program's files.
CONNECTIONS = 50  # The default of redis-benchmark.


@dataclass(frozen=True)
class Server:
    program: str
    port: int
    options: str


# Housekeeping by the clock is turned down. A request takes far more of that time here than on
# hardware, since the machine waits for the host between turns.
REDIS = Server(
    "/usr/bin/redis-server",
    6379,
    f"--daemonize yes --pidfile {PID_FILE} --protected-mode no --save '' --hz 1 --dynamic-hz no",
)
MEMCACHED = Server(
    "/usr/bin/memcached",
    11211,
    f"-d -P {PID_FILE} -u root -t 1 -o no_lru_maintainer,no_lru_crawler",
)
NGINX = Server("/usr/sbin/nginx", 80, f"-e stderr -g 'pid {PID_FILE};'")


@dataclass(frozen=True, kw_only=True)
class Load(Workload):
    server: Server
    clients: Callable[[Build, int], AbstractContextManager[list[Client]]]
    operation: str = "request"
    systems: Sequence[str] = (*COMPARED, "trusted")
    connections: int = CONNECTIONS
    outstanding: int = CONNECTIONS
    turns: int = 10  # In one round.


def and_tenfold(load: Load) -> list[Load]:
    """As many requests are outstanding, or larger batches would hide what connections cost."""
    connections = 10 * load.connections
    tenfold = replace(
        load,
        name=f"{load.name}-{connections}",
        title=f"{load.title}, {connections} connections",
        systems=("cairn", "trusted"),
        beats_bare=False,
        tenfold_of=load.name,
        connections=connections,
    )
    return [load, tenfold]


def redis(test: str) -> Load:
    clients = partial(server_clients.redis_benchmark, test)
    title = f"Redis {test.upper()}"
    return Load(name=f"redis-{test}", title=title, server=REDIS, clients=clients, beats_bare=True)


def nginx(file: str, size: str) -> Load:
    clients = partial(server_clients.http, file)
    return Load(name=f"nginx-{file}", title=f"nginx, {size}", server=NGINX, clients=clients)


LOADS = [
    redis("set"),
    *and_tenfold(redis("get")),
    Load(
        name="memcached",
        title="memcached, 8 KiB",
        server=MEMCACHED,
        clients=server_clients.memcached,
        turns=server_clients.MEMCACHED_CYCLE,
    ),
    *and_tenfold(replace(nginx("small", "512 bytes"), beats_bare=True)),
    replace(nginx("large", "512 KiB"), connections=4, outstanding=4, turns=3),
]


@contextlib.contextmanager
def serving(build: Build, system: System, load: Load) -> Iterator[Callers]:
    """Gives the clients of a fresh server, after two rounds that warm it up."""
    server = load.server
    start = f"{server.program} {server.options} && until [ -s {PID_FILE} ]; do sleep 0.1; done"
    system.run(start, MOST_FOR_START)
    with (
        load.clients(build, load.connections) as clients,
        server_peer.calling(system.wire, server.port, clients, load.outstanding) as callers,
    ):
        net.run(system.probe, callers, 2 * load.turns)
        with contextlib.suppress(GeneratorExit):  # That is how rounds end when all is well.
            yield callers
    system.run(f"kill $(cat {PID_FILE}) && while [ -e {PID_FILE} ]; do sleep 0.1; done")


def rounds(build: Build, system: System, load: Load) -> Rounds:
    with serving(build, system, load) as callers:
        while True:
            spent, log = net.run(system.probe, callers, load.turns)
            yield Round.of(load.turns * load.outstanding, spent, log)


@contextlib.contextmanager
def boot(build: Build, name: str) -> Iterator[Callable[[Load], Rounds]]:
    files = build.product("guest/generic/vmlinuz"), build.product("bench/servers.img")
    linux = Linux(*files, net_systems.COMMAND_LINE)
    programs = [Trusted(s.program, listen=(str(s.port),)) for s in (REDIS, MEMCACHED, NGINX)]
    with net_systems.connected(build, name, linux, programs) as system:
        yield partial(rounds, build, system)


GROUP = Group("servers", LOADS, boot)
