"""Training's tokens a second on a machine of its own, and beside one busy process.

python benchmarks shared_cores DATASET [--threads 1 2] [--width 256] [--lanes 32]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

import pytorch_lightning as pl
import torch

from nextword.executor import usable_cores
from nextword_training.distributed import cores
from nextword_training.settings import TrainSettings
from nextword_training.train import train

AUTOGROUP = Path("/proc/self/autogroup")
BPTT_STEPS = 32


@contextmanager
def busy_process(own_session: bool):
    """Linux shares the cores between sessions first, and then between each one's threads."""
    script = "while True: pass"
    if own_session and AUTOGROUP.exists():  # the new session gets this one's priority
        nice = AUTOGROUP.read_text().split()[-1]
        script = f"import pathlib; pathlib.Path('{AUTOGROUP}').write_text('{nice}')\n{script}"
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=own_session) as process:
        try:
            yield
        finally:
            process.kill()


def phases(args: argparse.Namespace, rates: dict[str, list[float]]):
    """Yield after each step. The busy process comes and goes within one training."""
    yield from range(5)
    for turn in range(args.turns):
        settled = time.perf_counter() + cores.PAUSE_SECONDS * bool(turn)
        while time.perf_counter() < settled:
            yield 0
        for name, company in [
            ("alone", nullcontext()),
            ("beside a process of the same session", busy_process(False)),
            ("of another session", busy_process(True)),
        ]:
            with company:
                began, steps = time.perf_counter(), 0
                while (seconds := time.perf_counter() - began) < args.seconds:
                    yield (steps := steps + 1)
            rates.setdefault(name, []).append(steps * args.lanes * BPTT_STEPS / seconds)


class Driver(pl.Callback):
    def __init__(self, steps) -> None:
        self.steps = steps

    def on_train_batch_end(self, trainer, *_) -> None:
        trainer.should_stop = next(self.steps, None) is None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--threads", type=int, nargs="+", default=[usable_cores()])
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--lanes", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=5, help="of each phase")
    parser.add_argument("--turns", type=int, default=3, help="for the median")
    parser.add_argument("--spinning", action="store_true", help="leave torch's threads as they are")
    args = parser.parse_args()
    if args.spinning:
        cores.can_steer = lambda: False
    changes = (f"hidden_dim={args.width}", f"batch_size={args.lanes}", f"bptt_steps={BPTT_STEPS}")
    changes += ("calibrate=false", "validate_every=1000000", "epochs=100")
    for threads in args.threads:
        torch.set_num_threads(threads)
        with tempfile.TemporaryDirectory() as out:
            driver = Driver(phases(args, rates := {}))
            train(args.dataset, out, TrainSettings(set=changes), callbacks=[driver])
        alone = median(rates["alone"])
        parts = (
            f"{n} {median(each):,.0f} ({median(each) / alone:.0%})" for n, each in rates.items()
        )
        print(f"{threads} threads: {', '.join(parts)}", flush=True)


if __name__ == "__main__":
    main()
