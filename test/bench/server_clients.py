"""What is asked of Redis, memcached and nginx, and what they must answer."""

import contextlib
import itertools
import random
import socket
from collections.abc import Iterator

from cairn.build import Build
from cairn.external import child
from server_peer import Client, Exchange
from systems import PATIENCE_SECONDS, BenchError

REDIS_KEYS = 500

# As in section 5.3.2 of Kite's paper.
MEMCACHED_VALUE = 8192
MEMCACHED_CYCLE = 11  # One SET and ten GETs.


def redis_command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def redis_exchange(command: bytes, key: bytes, *value: bytes) -> Exchange:
    """The values that GET finds are the ends of their keys, as long as redis-benchmark's."""
    request = redis_command(command, key, *value)
    if command == b"SET":
        return Exchange(request, b"+OK\r\n")
    return Exchange(request, b"$3\r\n", key[-3:] + b"\r\n")


def relay(connection: socket.socket, keys_to_set: range) -> Client:
    for number in keys_to_set:
        key = b"key:%012d" % number
        yield redis_exchange(b"SET", key, key[-3:])
    connection.settimeout(PATIENCE_SECONDS)
    with connection.makefile("rb") as stream:
        while count := stream.readline()[1:]:
            words = [stream.read(int(stream.readline()[1:]) + 2)[:-2] for _ in range(int(count))]
            connection.sendall((yield redis_exchange(*words)))
    raise BenchError("redis-benchmark has ended")


@contextlib.contextmanager
def redis_benchmark(test: str, build: Build, count: int) -> Iterator[list[Client]]:
    """The guest's own redis-benchmark runs on the host, with the guest's libraries."""
    root = build.folder / "bench/redis-benchmark"
    libraries = [root / each / "x86_64-linux-gnu" for each in ("lib", "usr/lib")]
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=count))
        listener.settimeout(PATIENCE_SECONDS)
        command = [
            *(
                libraries[0] / "ld-linux-x86-64.so.2",
                "--library-path",
                ":".join(map(str, libraries)),
            ),
            *(root / "usr/bin/redis-benchmark", "-h", "127.0.0.1", "-p", listener.getsockname()[1]),
            *("-t", test, "-c", count, "-r", REDIS_KEYS, "-n", 10**9, "-q"),
        ]
        log = stack.enter_context((build.folder / "bench/redis-benchmark.log").open("wb"))
        stack.enter_context(child([*map(str, command)], stdout=log, stderr=log))
        listener.accept()[0].close()  # It asks for the server's settings only to print them.
        connections = [stack.enter_context(listener.accept()[0]) for _ in range(count)]
        yield [relay(each, range(at, REDIS_KEYS, count)) for at, each in enumerate(connections)]


def memcached_client(number: int) -> Client:
    """Each has a key of its own, and sets it in another turn than its neighbours."""
    key, values = b"key:%012d" % number, random.Random(number)
    get = Exchange(b"get %b\r\n" % key, b"END\r\n")
    for turn in itertools.count(number):
        if turn % MEMCACHED_CYCLE:
            yield get
            continue
        value = values.randbytes(MEMCACHED_VALUE) + b"\r\n"
        yield Exchange(b"set %b 0 0 %d\r\n%b" % (key, MEMCACHED_VALUE, value), b"STORED\r\n")
        status = b"VALUE %b 0 %d\r\n" % (key, MEMCACHED_VALUE)
        get = Exchange(get.request, status, value + b"END\r\n")


@contextlib.contextmanager
def memcached(_: Build, count: int) -> Iterator[list[Client]]:
    yield [*map(memcached_client, range(count))]


def http_client(path: bytes, content: bytes) -> Client:
    request = b"GET %b HTTP/1.1\r\nHost: guest\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n" % path
    while True:
        yield Exchange(request, b"HTTP/1.1 200 OK\r\n", content, b"\r\n\r\n")


@contextlib.contextmanager
def http(name: str, build: Build, count: int) -> Iterator[list[Client]]:
    content = build.product(f"bench/srv/{name}").read_bytes()
    yield [http_client(f"/{name}".encode(), content) for _ in range(count)]
