"""Times commands on their first run, which compiles, and on later ones, beside Numba alone.

    python benchmarks first_run MODEL TEXT

TEXT should be short, so that starting is all that is timed. Times are the processor's.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import NEXTWORD, cpu_clock, remove, run_process

BARE = "import numba\n\n@numba.njit(cache=True)\ndef one():\n    return 1\n\none()\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bare, out = Path(folder, "bare.py"), Path(folder, "out")
        bare.write_text(BARE)
        commands = {
            "One trivial Numba kernel": [sys.executable, bare],
            "`score`": [*NEXTWORD, "score", args.model, args.text],
            "`suggest`": [*NEXTWORD, "suggest", args.model, "the"],
            "`prepare`": [*NEXTWORD, "prepare", args.text, "--hold-out", "none", "--out", out],
        }
        print("| Process | First run | Later runs |\n| --- | --- | --- |")
        for number, (name, command) in enumerate(commands.items()):
            os.environ["NUMBA_CACHE_DIR"], seconds = f"{folder}/kernels-{number}", []
            for _ in range(1 + args.runs):
                remove(out)
                seconds.append(run_process(command, clock=cpu_clock).seconds)
            print(f"| {name} | {seconds[0]:.1f} s | {statistics.median(seconds[1:]):.2f} s |")


if __name__ == "__main__":
    main()
