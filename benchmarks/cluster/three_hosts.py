"""Builds and shrinks a model on three Dask hosts that share only S3, and cuts one off in mid-job.

    python benchmarks three_hosts TEXT --work scratch

It needs Linux and root. The results are compared with those of the embedded runner, after the lost
host has been plugged in again and has had time to write whatever it still held.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

from cluster.hosts import Host, network, sh
from measuring import NEXTWORD

SILENCE_SECONDS = 30  # after which the scheduler gives a worker up


def commands(text, out):
    return {
        "model": ["ngram", text, "--shard-tokens", "40000", "--out", f"{out}/model"],
        "small": ["prune", f"{out}/model", "--threshold=1e-6", "--quantize", f"--out={out}/small"],
    }


def trial(text, work, hosts, scheduler):
    from nextword.storage.folder import Folder
    from nextword.storage.manifest import open_stored

    for host in hosts:
        worker = f"dask worker {scheduler} --nthreads 1 --no-nanny --no-dashboard --interface eth0"
        host.start("worker", *worker.split())
    for words in commands(text, work).values():
        subprocess.run([*NEXTWORD, *words], check=True, capture_output=True)
    (bucket := Folder.at("s3://nextword")).write_bytes("text.txt", text.read_bytes())
    on_dask = ["--", "--runner=DaskRunner", f"--dask_client_address={scheduler}"]
    build, shrink = (
        [*NEXTWORD, *c, *on_dask] for c in commands(f"{bucket}/text.txt", bucket).values()
    )

    job = subprocess.Popen(build)
    while not any("done-count" in file.path for file in (bucket / "model").listing(recursive=True)):
        assert job.poll() is None, "The job ended before a host was cut off."
        time.sleep(0.1)
    sh(f"ip link set {hosts[0].cable} down")
    cut = time.monotonic()
    print(f"It ended with status {job.wait()}, {time.monotonic() - cut:.0f} s after the cut.")
    sh(f"ip link set {hosts[0].cable} up")
    subprocess.run(shrink, check=True)
    time.sleep(SILENCE_SECONDS)
    for name in commands(text, work):
        (theirs := open_stored(bucket / name)).check(checksums=True)
        is_equal = theirs.manifest.files == open_stored(work / name).manifest.files
        print(f"{name} {'equals' if is_equal else 'DIFFERS FROM'} that of the embedded runner.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=lambda path: Path(path).absolute())
    parser.add_argument("--work", type=lambda path: Path(path).absolute(), required=True)
    args = parser.parse_args()
    os.environ["DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL"] = f"{SILENCE_SECONDS}s"
    with network(args.work, "s3", "dask") as cleanup:
        hosts = [Host(number, args.work, cleanup) for number in range(3)]
        trial(args.text, args.work, hosts, os.environ["DASK_SCHEDULER"])


if __name__ == "__main__":
    main()
