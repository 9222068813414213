"""Starts a server, and times its replies."""

import asyncio
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop

SECONDS = 5
HEADING = "| Request | Clients | A second | Median, ms | 99th, ms |\n|---|--:|--:|--:|--:|"


@contextmanager
def running(command: list, folder: Path, **variables: str) -> Iterator[int]:
    """Gives the port, which it adds to the command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen(
        [*command, str(port)], cwd=folder, env=os.environ | variables, stderr=subprocess.DEVNULL
    )
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield port
    finally:
        process.terminate()
        process.wait()


async def latencies(
    port: int, path: str, bodies: list[dict], clients: int, seconds: float
) -> list[float]:
    """Each client keeps a connection, and asks again once it is answered."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    texts = cycle(
        [
            f"{head}Content-Length: {len(each)}\r\n\r\n{each}".encode()
            for each in map(json.dumps, bodies)
        ]
    )
    found, end = [], time.perf_counter() + seconds

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            writer.write(next(texts))
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            assert headers.startswith(b"HTTP/1.1 200"), body
            found.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return found


def measure(
    name: str, port: int, path: str, bodies: list[dict], clients: tuple = (1, 16)
) -> list[tuple]:
    """Requests a second and the median, for each number of clients."""
    for seconds in (0.1, 1):
        uvloop.run(latencies(port, path, bodies, 1, seconds))
    results = []
    for count in clients:
        started = time.perf_counter()
        found = uvloop.run(latencies(port, path, bodies, count, SECONDS))
        rate, (median, worst) = (
            len(found) / (time.perf_counter() - started),
            np.percentile(found, [50, 99]) * 1000,
        )
        print(f"| {name} | {count} | {rate:,.0f} | {median:.2f} | {worst:.2f} |", flush=True)
        results.append((rate, median))
    return results
