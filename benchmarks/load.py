"""A load on 127.0.0.1. The clients are as light as can be, because they share the cores with the server."""

import asyncio
import itertools
import json
import re
import time
from dataclasses import dataclass

import uvloop


@dataclass(frozen=True)
class Reply:
    text: str
    status: int
    body: bytes
    seconds: float


async def _post(streams, route, field, text) -> Reply:
    reader, writer = streams
    body, start = json.dumps({field: text}).encode(), time.perf_counter()
    head = f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    writer.write(f"{head}\r\n\r\n".encode() + body)
    headers = await reader.readuntil(b"\r\n\r\n")
    content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers, re.I)[1]))
    return Reply(text, int(headers[9:12]), content, time.perf_counter() - start)


def closed_loop(port, route, field, texts, clients, seconds) -> list[Reply]:
    """Each client sends its next request when it has its answer."""
    replies, supply = [], itertools.cycle(texts)

    async def client(end):
        streams = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < end:
            replies.append(await _post(streams, route, field, next(supply)))
        streams[1].close()

    async def run():
        end = time.perf_counter() + seconds
        await asyncio.wait_for(asyncio.gather(*(client(end) for _ in range(clients))), seconds + 60)

    uvloop.run(run())
    return replies


def open_loop(port, route, field, texts, rate, seconds, max_connections=2000) -> list[Reply]:
    """Requests go out at `rate` a second, however slowly they are answered."""
    replies, supply, idle = [], itertools.cycle(texts), []

    async def request(room):
        async with room:
            while idle and idle[-1][0].at_eof():
                idle.pop()[1].close()
            streams = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            replies.append(await _post(streams, route, field, next(supply)))
            idle.append(streams)

    async def run():
        start, sent, room = time.perf_counter(), 0, asyncio.Semaphore(max_connections)
        async with asyncio.timeout(seconds + 60), asyncio.TaskGroup() as group:
            while (elapsed := time.perf_counter() - start) < seconds:
                for _ in range(sent, due := int(elapsed * rate)):
                    group.create_task(request(room))
                sent = due
                await asyncio.sleep(0.002)
        for _, writer in idle:
            writer.close()

    uvloop.run(run())
    return replies
