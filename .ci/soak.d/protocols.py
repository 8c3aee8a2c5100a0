"""One checked exchange in each protocol: `await talk(stream, payload)`."""

import asyncio
import itertools
import random
import struct

NUMBERS = itertools.count()
FILE = random.Random(0).randbytes(1 << 20)


class Stream:
    """A connection. A slow one dribbles what it writes and dawdles over what it reads."""

    def __init__(self, pair, slow=False):
        (self.reader, self.writer), self.slow, self.is_new = pair, slow, True

    async def write(self, data):
        step = max(1, len(data) // 20) if self.slow else 1 << 20
        for start in range(0, len(data), step):
            self.writer.write(data[start : start + step])
            await self.writer.drain()
            await asyncio.sleep(0.01 if self.slow else 0)

    async def expect(self, wanted):
        step = max(1, len(wanted) // 20) if self.slow else 1 << 20
        for start in range(0, len(wanted), step):
            part = wanted[start : start + step]
            got = await self.reader.readexactly(len(part))
            assert got == part, f"at byte {start}: wanted {part[:60]}, got {got[:60]}"
            await asyncio.sleep(0.02 if self.slow else 0)

    async def expect_head(self, status):
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 %d " % status), head
        return head.lower()

    async def ask(self, request, reply):
        await both(self.write(request), self.expect(reply))

    def first_use(self):
        was_new, self.is_new = self.is_new, False
        return was_new


async def both(*steps):
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def echo(stream, payload):
    await stream.ask(payload, payload)


def bulk(data):
    return b"$%d\r\n%s\r\n" % (len(data), data)


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(map(bulk, words))


async def redis(stream, payload):
    # It expires, in case the client vanishes before the DEL.
    key = b"key%d" % next(NUMBERS)
    request = command(b"SET", key, payload, b"EX", b"20") + command(b"GET", key) + command(b"DEL", key)
    await stream.ask(request, b"+OK\r\n" + bulk(payload) + b":1\r\n")


async def http(stream, payload):
    async def read():
        if b"chunked" not in await stream.expect_head(200):
            return await stream.expect(payload)
        at = 0
        while size := int(await stream.reader.readline(), 16):
            await stream.expect(payload[at : at + size] + b"\r\n")
            at += size
        assert at == len(payload) and await stream.reader.readline() == b"\r\n"

    head = b"POST /echo HTTP/1.1\r\nHost: soak\r\nContent-Length: %d\r\n\r\n" % len(payload)
    await both(stream.write(head + payload), read())


async def files(stream, payload):
    size = min(len(payload), len(FILE) - 1)
    await stream.write(b"GET /file HTTP/1.1\r\nHost: soak\r\nRange: bytes=1-%d\r\n\r\n" % size)
    await stream.expect_head(206)
    await stream.expect(FILE[1 : size + 1])


def frame_head(first, size, masked):
    bit = 128 if masked else 0
    if size < 126:
        head = struct.pack("!BB", first, bit | size)
    else:
        head = struct.pack("!BBH", first, bit | 126, size) if size < 65536 else struct.pack("!BBQ", first, bit | 127, size)
    return head + bytes(4 if masked else 0)


async def upgrade(stream, more_headers=b""):
    await stream.write(
        b"GET /ws HTTP/1.1\r\nHost: soak\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Key: c29hayBzb2FrIHNvYWsgIQ==\r\nSec-WebSocket-Version: 13\r\n%s\r\n" % more_headers
    )
    await stream.expect_head(101)


async def websocket(stream, payload):
    if stream.first_use():
        await upgrade(stream)
    await stream.ask(frame_head(0x82, len(payload), True) + payload, frame_head(0x82, len(payload), False) + payload)


async def chat(stream, payload):
    if stream.first_use():
        await stream.write(b"/join room%d\r\nsoak\r\n" % next(NUMBERS))
        await stream.reader.readuntil(b"* soak joined #")
        await stream.reader.readline()
    line = payload[:900].hex().encode()
    await stream.ask(line + b"\r\n", b"<soak> " + line + b"\r\n")
