import math

import pytest

from nextword.cores import quota_cores

OLD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/job\n", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "400000 100000"}, 1),
        ("2:cpuset:/\n1:cpu,cpuacct:/docker/ab\n", OLD | {"cpu/cpu.cfs_quota_us": "300000\n"}, 3),
        ("1:cpu:/\n0::/\n", OLD | {"cpu/cpu.cfs_quota_us": "-1\n"}, math.inf),
    ],
)
def test_the_tightest_quota_of_a_container_counts(tmp_path, groups, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_cores(tmp_path) == expected
