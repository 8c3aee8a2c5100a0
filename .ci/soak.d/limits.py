"""Each limit refuses quickly under the memory cap, and ten times the size costs about ten times as much."""

import asyncio
import contextlib
import random
import time

import protocols as p
from servers import MIB, Server


async def ends(stream):
    with contextlib.suppress(ConnectionError):
        while await stream.reader.read(MIB):
            pass


async def flood(stream, piece, most_bytes):
    """Writes without reading until the server closes the connection."""
    with contextlib.suppress(ConnectionError):
        for _ in range(most_bytes // len(piece)):
            await stream.write(piece)
        raise AssertionError("the server took it all")


def refuses(request, reply, prelude=None):
    async def check(server):
        stream = p.Stream(await server.connect())
        if prelude:
            await prelude(stream)
        await stream.write(request)
        got = await stream.reader.read(200)
        assert reply in got, got
        await ends(stream)

    return check


async def connection_limit(server):
    kept = [p.Stream(await server.connect()) for _ in range(10)]
    await asyncio.gather(*(p.echo(stream, b"in") for stream in kept))
    await ends(p.Stream(await server.connect()))


async def never_reads(server):
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(flood(p.Stream(await server.connect()), bytes(MIB), 256 * MIB), 1)
        raise AssertionError("it was closed rather than paused")


async def endless_pipeline(server):
    await flood(p.Stream(await server.connect()), p.command(b"ECHO", bytes(1000)) * 1000, 2048 * MIB)


async def stalled_subscriber(server):
    subscriber, publisher = p.Stream(await server.connect()), p.Stream(await server.connect())
    await subscriber.ask(p.command(b"SUBSCRIBE", b"t"), b"*3\r\n" + p.bulk(b"subscribe") + p.bulk(b"t") + b":1\r\n")
    for _ in range(2000):
        await publisher.write(p.command(b"PUBLISH", b"t", bytes(MIB // 16)))
        if await publisher.reader.readline() == b":0\r\n":
            return
    raise AssertionError("it is still subscribed")


POST = b"POST / HTTP/1.1\r\nHost: soak\r\n"
REFUSALS = [
    ("connections", "echo --max-connections 10", connection_limit),
    ("a client that never reads", "echo", never_reads),
    ("the same, with a pool", "echo --workers 2", never_reads),
    ("RESP string", "redis", refuses(b"*1\r\n$600000000\r\n", b"-ERR Protocol error")),
    ("RESP inline command", "redis", refuses(b"x" * 70_000, b"-ERR Protocol error")),
    ("RESP read-ahead", "redis", endless_pipeline),
    ("subscriber backlog", "redis --memory-budget 32MiB", stalled_subscriber),
    ("stored keys", "redis --max-memory 1000000", refuses(p.command(b"SET", b"k", bytes(2 * MIB)) + b"QUIT\r\n", b"-OOM")),
    ("HTTP head", "http", refuses(POST + b"X: " + b"x" * 70_000, b" 431 ")),
    ("HTTP fields", "http", refuses(POST + b"X: x\r\n" * 300 + b"\r\n", b" 431 ")),
    ("HTTP body", "http", refuses(POST + b"Content-Length: 40000000\r\n\r\n", b" 413 ")),
    ("WebSocket message", "http", refuses(p.frame_head(0x82, 65 * MIB, True), b"\x03\xf1", p.upgrade)),
    ("PROXY header", "echo --proxy-protocol", refuses(b"PROXY " + b"x" * 200, b"")),
]


async def pipeline(stream, payload):
    await stream.write(b"PING\r\n" * len(payload))
    await stream.expect(b"+PONG\r\n" * len(payload))


async def fragments(stream, payload):
    await p.upgrade(stream)
    firsts = [0x02] + [0] * (len(payload) - 2) + [0x80]
    request = b"".join(p.frame_head(first, 1, True) + bytes([byte]) for first, byte in zip(firsts, payload))
    await stream.ask(request, p.frame_head(0x82, len(payload), False) + payload)


GROWTH = [
    ("echo bytes", "echo", p.echo, 20 * MIB),
    ("echo bytes through the pool", "echo --workers 2", p.echo, 20 * MIB),
    ("RESP value", "redis", p.redis, 10 * MIB),
    ("RESP pipeline", "redis", pipeline, 300_000),
    ("HTTP body", "http", p.http, 20 * MIB),
    ("WebSocket message", "http", p.websocket, 6 * MIB),
    ("WebSocket fragments", "http", fragments, 6_000),
]


async def cost(backend, arguments, talk, size):
    with Server(arguments, backend, *arguments.split(), "--loops", "1") as server:
        stream, before = p.Stream(await server.connect()), server.cpu_seconds()
        await asyncio.wait_for(talk(stream, random.randbytes(size)), 60)
        stream.writer.close()
        return server.cpu_seconds() - before


async def run(backend):
    for name, arguments, check in REFUSALS:
        with Server(name, backend, *arguments.split(), "--loops", "1") as server:
            start = time.monotonic()
            await asyncio.wait_for(check(server), 10)
            print(f"limit: {name}: held after {time.monotonic() - start:.2f} s, peak memory {server.memory('VmHWM') // MIB} MiB")
    for name, arguments, talk, size in GROWTH:
        small, large = [min([await cost(backend, arguments, talk, size * times) for _ in range(3)]) for times in (1, 10)]
        print(f"growth: {name}: {size} takes {small * 1000:.1f} ms of CPU, ten times that {large / small:.1f} times as much")
        assert large / small < 20, "the cost grows faster than the job"
