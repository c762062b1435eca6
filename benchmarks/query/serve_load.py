"""Loads `nextword serve` with top-10 suggestions while a long generation runs beside them.

    python benchmarks serve_load MODEL TEST [--seconds 60] [--connections 16]

Each connection sends its next request when the last is answered; half of them have a prefix.
The generation is the largest that the server allows, hot so that no sample ends early, and it
starts again if it ends. The server and this client share the machine.
"""

import argparse
import asyncio
import json
import re
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop

from measuring import K, queries, read_lines, serving
from nextword_serving.http.schemas import MAX_NEW_TOKENS, MAX_SAMPLES


def request(task, body):
    content = json.dumps(body)
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return f"POST /v1/{task} HTTP/1.1\r\n{head}\r\n\r\n{content}".encode()


async def suggest_until(deadline, port, requests, seconds, failures):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (start := time.perf_counter()) < deadline:
        writer.write(next(requests))
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        seconds.append(time.perf_counter() - start)
        if not (head.startswith(b"HTTP/1.1 200") and b'"suggestions"' in body):
            failures.append(head)
    writer.close()


async def generate_forever(port, reads):
    body = {"n": MAX_SAMPLES, "max_tokens": MAX_NEW_TOKENS, "temperature": 3, "stream": True}
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        while True:
            writer.write(request("generate", body))
            while (line := await reader.readline()) != b"event: done\n":
                if not line:
                    raise ConnectionError("The server hung up on the generation.")
                if line.startswith(b'data: {"index"'):
                    reads.append(len(json.loads(line[6:])["text"].split()))
    finally:
        writer.close()


async def load(port, args):
    requests = cycle(
        [
            request("suggest", {"context": context, "prefix": prefix * (index % 2), "k": K})
            for index, (context, prefix) in enumerate(queries(read_lines(args.test), 100_000))
        ]
    )
    seconds, failures, generated = [], [], []
    generation = asyncio.create_task(generate_forever(port, generated))
    deadline = time.perf_counter() + args.seconds
    await asyncio.gather(
        *(
            suggest_until(deadline, port, requests, seconds, failures)
            for _ in range(args.connections)
        )
    )
    if not generation.cancel():
        generation.result()
    median, tail, worst = 1e3 * np.percentile(seconds, [50, 99, 100])
    print(
        f"{len(seconds) / args.seconds:,.0f} requests/s, {len(failures)} errors; "
        f"median {median:.1f} ms, 99th percentile {tail:.1f} ms, slowest {worst:.0f} ms; "
        f"{sum(generated) / args.seconds:,.0f} words/s generated meanwhile"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("test", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--connections", type=int, default=16)
    args = parser.parse_args()
    with serving(args.model) as (port, _):
        uvloop.run(load(port, args))


if __name__ == "__main__":
    main()
