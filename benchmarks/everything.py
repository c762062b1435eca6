"""Times every feature through each of its interfaces, on a large input and one a tenth as large.

    python benchmarks/everything.py --corpora DIR --work DIR [--kenlm KENLM/bin] [--minutes N]

It prints a summary in Markdown, and leaves every figure in DIR/all.md. Each call first runs on a
tiny input, which loads its libraries and compiles its kernels. Every figure is one run. A case that
fails is reported, and the rest go on.
"""

import argparse
import ctypes
import gc
import os
import re
import signal
import sys
import time
import traceback
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pyarrow as pa

from measuring import (
    NEXTWORD,
    Measured,
    cpu_clock,
    memory_gb,
    remove,
    run_process,
    sampling_memory,
    serving,
    timed,
)
from wide import INTERFACES
from wide.inputs import Inputs
from wide.jobs import JOBS
from wide.queries import QUERIES
from wide.results import Results

SHARES = {"tiny": 0.002, "small": 0.1, "large": 1.0}


class OutOfTime(BaseException):
    """It is no `Exception`, so that no job takes it for a failure to retry."""


def run_call(call, values, clock):
    """Its memory is what it adds to this process, once the allocators have let go of their own."""
    gc.collect()
    gc.freeze()  # or a collection over every library that any case loaded would fall on one call
    pa.default_memory_pool().release_unused()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    before = memory_gb(process := psutil.Process())
    with sampling_memory(process) as samples:
        seconds = timed(call, values, clock=clock)
    return Measured(seconds, max(*samples, before) - before)


def run_command(words, clock):
    if words[0] != "serve":
        return run_process([*NEXTWORD, *words], clock=clock)
    start = clock()
    with serving(*words[1:]) as (port, server):
        build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").close()
        return Measured(clock() - start, memory_gb(server))


def run_ours(case, interface, inputs):
    remove(inputs.out)
    inputs.out.mkdir()
    values = {name: inputs.get(name) for name in case.fields(interface)}
    if interface == "command":
        return run_command(case.words(values), inputs.clock)
    return run_call(getattr(case, interface), values, inputs.clock)


def measure(case, interface, inputs):
    """The figures of one cell of the tables."""
    found, peer = run_ours(case, interface, inputs)._asdict(), case.peer
    if case.items:
        found["items"] = inputs.count_of(case.items)
    if peer and (inputs.kenlm or not peer.needs_kenlm):
        if peer.call and interface == "python":
            found["peer"] = timed(peer.call(inputs), clock=inputs.clock) / found["seconds"]
        if peer.seconds and interface == "command":
            found["peer"] = peer.seconds(inputs) / found["seconds"]
    return found


def plan(cases, sizes, through):
    """Every (case, interface, size), with those that the summary shows first.

    A variant's command adds only the same start-up to its call, so it runs on the least input.
    """
    ways = [(case, way) for case in cases for way in through if getattr(case, way)]
    lesser = [(case, way) for case, way in ways if case.is_variant and way == "command"]
    chief = [pair for pair in ways if pair not in lesser]
    *others, largest = sizes
    return [
        *((*pair, largest) for pair in chief),
        *((*pair, sizes[0]) for pair in lesser),
        *((*pair, size) for size in others for pair in chief),
    ]


@contextmanager
def at_most(seconds):
    def stop(*_):
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def run_steps(steps, inputs, results, deadline, limit, log):
    warm = set()
    for case, interface, size in steps:
        if (left := deadline - time.monotonic()) <= 0:
            return
        key, start = (case.name, interface, size), time.monotonic()
        results.put(key, {"failed": "it ended the process"})
        try:
            with redirect_stderr(log), at_most(min(left, limit)):
                if size != "tiny" and interface in ("python", "beam") and key[:2] not in warm:
                    run_ours(case, interface, inputs["tiny"])
                    warm.add(key[:2])
                found = measure(case, interface, inputs[size])
        except (Exception, OutOfTime, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) or time.monotonic() >= deadline:
                return results.put(key, None)
            traceback.print_exc(file=log)
            found = {"failed": f"{repr(error)[-300:]}; see {log.name}"}
        results.put(key, found)
        said = f"failed: {found['failed']}" if "failed" in found else f"{found['seconds']:.3f} s"
        spent = f"[{time.monotonic() - start:5.1f} s]"  # with its inputs, warming and peer
        print(f"{spent} {case.name} ({interface}, {size}) {said}", file=sys.stderr, flush=True)


def parse(argv):
    def folder(name):
        return Path(name).resolve()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--corpora", type=folder, required=True, help="as corpora.py fills it")
    add("--work", type=folder, required=True, help="keeps the results, and 6 GB of inputs")
    add("--kenlm", type=folder, help="the folder of KenLM's programs")
    add("--size", choices=SHARES, help="default: large and small")
    add("--share", type=float, default=1.0, help="of the corpus, for the large input")
    add("--only", default="", metavar="PATTERN", help="a regex for cases' names")
    add("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    add("--minutes", type=float, default=float("inf"), help="then print what has been timed")
    add("--limit", type=float, default=600, metavar="SECONDS", help="after which a case fails")
    add("--resume", action="store_true", help="keep the results; repeat those that --only names")
    add("--inputs-only", action="store_true", help="build the inputs for a later run")
    add("--cpu", action="store_true", help="processor time, for a busy machine")
    args = parser.parse_args(argv)
    for name in ("manuals", "chinese.txt"):
        if not (args.corpora / name).exists():
            parser.error(f"first run: python benchmarks/corpora.py {args.corpora} {name}")
    return args


def main(argv=None):
    start, args = time.monotonic(), parse(argv)
    clock = cpu_clock if args.cpu else time.perf_counter
    sizes = [args.size] if args.size else ["small", "large"]
    cases = [case for case in (*JOBS, *QUERIES) if re.search(args.only, case.name)]
    steps = plan(cases, sizes, args.through)
    shares = {size: share * (args.share if size != "tiny" else 1) for size, share in SHARES.items()}
    remove(registry := args.work / "registry")
    registry.mkdir(parents=True)
    with ExitStack() as stack:
        stack.enter_context(chdir(registry))
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{registry}/mlflow.db"  # not the user's own
        log = stack.enter_context(open(args.work / "messages.log", "w", 1, encoding="utf-8"))
        inputs = {
            size: Inputs(
                args.corpora, args.work / f"share-{share:g}", share, args.kenlm, clock, stack
            )
            for size, share in shares.items()
        }
        if args.inputs_only:
            for case, interface, size in steps:
                for each in ("tiny", size):
                    inputs[each].store(case.fields(interface))
            return 0
        results = Results(args.work / "results.json", args.resume)
        due = [step for step in steps if args.only or (step[0].name, *step[1:]) not in results]
        run_steps(due, inputs, results, start + 60 * args.minutes, args.limit, log)
        words = {size: len(inputs[size].train.read_bytes().split()) for size in sizes}
    (args.work / "all.md").write_text(results.whole(JOBS, QUERIES, words), encoding="utf-8")
    print(results.summary(JOBS, QUERIES, words))
    left = sum((case.name, *rest) not in results for case, *rest in steps)
    print(f"In all: {time.monotonic() - start:.0f} s. Every figure is in {args.work / 'all.md'}.")
    if left:
        print(f"{left} of {len(steps)} figures are still to be timed; go on with --resume.")
    return 1 if results.failures() else 0


if __name__ == "__main__":
    sys.exit(main())
