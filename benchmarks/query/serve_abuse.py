"""Times `/health` and small requests while other clients abuse `nextword serve`.

    python benchmarks serve_abuse MODEL TEST [--seconds 30] [--only stalled abandoned ...]

Each kind of abuse gets a fresh server on loopback, and `all` is every kind at once:

    none       no abuse, for comparison
    stalled    1,030 silent connections, and 100 each that send half a head, trickle a body, or
               idle after one request; each comes back a second after it is closed
    abandoned  four callers of each endpoint, who send the largest request and leave after 2 s
    unread     six callers who ask for `per_token` on a million tokens and never read the answer
    patient    callers who wait for their answers: scores of 10 kB, 100 kB and 1 MB, a phrase
               search after a long context, and the longest generation

Meanwhile `/health` and a two-word request to each endpoint are sent in a loop, each on a new
connection. The server and both client processes share the machine.
"""

import argparse
import asyncio
import multiprocessing
import random
import resource
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop

from measuring import memory_gb, read_lines, sampling_memory, serving
from nextword_serving.http import schemas
from query.serve_load import request

KINDS = ["none", "stalled", "abandoned", "unread", "patient", "all"]
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
PATIENCE_SECONDS = 20  # for a small request's answer, and for the server to fall idle
SMALL = [
    request("score", {"texts": ["the company"]}),
    request("rank", {"context": "the", "candidates": ["company", "market"]}),
    request("rescore", {"hypotheses": ["the company"], "scores": [0]}),
    request("suggest", {"context": "the company"}),
    request("generate", {"prompt": "the company", "max_tokens": 2}),
]


def closing(message):
    return message.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


@asynccontextmanager
async def sent(port, message):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(message)
        yield reader, writer
    finally:
        writer.transport.abort()


async def read_all(message, port):
    async with sent(port, message) as (reader, _):
        while await reader.read(1 << 16):
            pass


async def trickle(port):
    async with sent(port, request("score", {"texts": ["a" * 9999]})[:200]) as (reader, writer):
        while not reader.at_eof() and not writer.is_closing():
            writer.write(b"a")
            await asyncio.sleep(1)


async def leave_after(seconds, message, port):
    async with sent(port, message) as (_, writer):
        writer.transport.pause_reading()
        await asyncio.sleep(seconds)


def abusers(kind, words):
    """Return the clients, each a coroutine function of the port."""
    rng = random.Random(0)

    def texts(count, characters):
        return [" ".join(rng.choices(words, k=characters // 2))[:characters] for _ in range(count)]

    long, many, [context] = texts(50, 20_000), texts(1000, 1000), texts(1, 20_000)
    phrases = {"context": context, "k": schemas.MAX_PHRASES, "words": schemas.MAX_WORDS}
    samples = {"n": schemas.MAX_SAMPLES, "max_tokens": schemas.MAX_NEW_TOKENS, "temperature": 3}
    largest = [
        request("score", {"texts": long}),
        request("rank", {"candidates": many}),
        request("rescore", {"hypotheses": many, "scores": [0] * len(many)}),
        request("suggest", phrases),
        request("generate", {"prompt": context, **samples}),
    ]
    per_token = request("score", {"texts": ["!?" * 10_000] * 50, "per_token": True})
    awaited = [request("score", {"texts": texts(count, 1000)}) for count in (10, 100, 1000)]
    awaited += [request("suggest", phrases), request("generate", {**samples, "stream": True})]
    clients = {
        "none": [],
        "stalled": [partial(read_all, b"")] * 1030
        + [partial(read_all, HEALTH[:-9]), trickle, partial(read_all, HEALTH)] * 100,
        "abandoned": [partial(leave_after, 2, message) for message in largest] * 4,
        "unread": [partial(leave_after, 3600, per_token)] * 6,
        "patient": [partial(read_all, closing(message)) for message in awaited],
    }
    return [client for name in clients if kind in (name, "all") for client in clients[name]]


def abuse(port, kind, words, started):
    async def repeat(client):
        while True:
            with suppress(OSError):
                await client(port)
            await asyncio.sleep(1)

    async def run_all(clients):
        started.set()
        await asyncio.gather(*map(repeat, clients))

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, most_files), most_files))
    uvloop.run(run_all(abusers(kind, words)))


async def probe(port, messages, seconds):
    """Send the messages in turn. Return a summary of their times and failures."""
    deadline, times, failures = time.perf_counter() + seconds, [], 0
    for message in cycle(messages):
        if (start := time.perf_counter()) > deadline:
            break
        answer = b""
        with suppress(OSError):
            async with asyncio.timeout(PATIENCE_SECONDS), sent(port, closing(message)) as stream:
                answer = await stream[0].read()
        times.append(time.perf_counter() - start)
        failures += not answer.startswith(b"HTTP/1.1 200")
        await asyncio.sleep(0.05)
    figures = " / ".join(f"{ms:,.0f}" for ms in 1e3 * np.percentile(times, [50, 99, 100]))
    return f"{figures} | {failures} of {len(times)}"


async def probe_both(port, seconds):
    return await asyncio.gather(probe(port, [HEALTH], seconds), probe(port, SMALL, seconds))


def seconds_until_idle(server):
    start = time.perf_counter()
    while (waited := time.perf_counter() - start) < PATIENCE_SECONDS:
        if server.cpu_percent(0.2) < 10:
            return f"{waited:.1f}"
    return f"over {PATIENCE_SECONDS}"


def measure(model, kind, words, seconds):
    with serving(model) as (port, server):
        uvloop.run(read_all(closing(HEALTH), port))
        resting_gb, started = memory_gb(server), multiprocessing.Event()
        abuser = multiprocessing.Process(target=abuse, args=(port, kind, words, started))
        abuser.start()
        try:
            started.wait()
            with sampling_memory(server) as samples:
                health, small = uvloop.run(probe_both(port, seconds))
        finally:
            abuser.kill()
            abuser.join()
        idle = seconds_until_idle(server)
        server.kill()
    memory = f"{1e3 * resting_gb:,.0f} / {1e3 * max(samples):,.0f}"
    print(f"| {kind} | {health} | {small} | {memory} | {idle} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("test", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    args = parser.parse_args()
    words = " ".join(read_lines(args.test)).split()
    print("Times are in ms: median / 99th percentile / slowest.\n")
    print("| Abuse | /health | Failed | Small | Failed | MB at rest / peak | Seconds until idle |")
    print("| --- " * 7 + "|", flush=True)
    for kind in args.only:
        measure(args.model, kind, words, args.seconds)


if __name__ == "__main__":
    main()
