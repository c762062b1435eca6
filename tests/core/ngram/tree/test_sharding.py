from bisect import bisect_right

import numpy as np
import pytest

from nextword.ngram.tree.sharding import Packets, partition, plan_bounds, write_scattered
from nextword.storage.folder import Folder


def skewed(seed, depth, size):
    return np.minimum(np.random.default_rng(seed).zipf(1.5, (depth, size)), 900).astype(np.int32)


def plain_owners(bounds, contexts):
    return [bisect_right(bounds.tolist(), context) - 1 for context in contexts.T.tolist()]


def test_a_heavy_context_is_split_and_the_shards_come_out_even():
    contexts = skewed(0, 4, 50_000)  # one word is the newest of 38% of them
    bounds = plan_bounds(contexts[:, :5000], 20)
    sizes = np.diff(partition(bounds, contexts)[1])

    assert (bounds[:, 0] == 1).sum() > 4
    assert sizes.max() < 2.2 * 50_000 / 20


def test_one_repeated_context_gives_one_shard():
    assert len(plan_bounds(np.ones((3, 100), np.int32), 10)) == 1


@pytest.mark.parametrize("shards", [1, 7, 300])
def test_each_shard_reads_back_just_its_own_records(shards, tmp_path):
    records, folder = skewed(1, 4, 2000), Folder.at(tmp_path)
    records[[0, 3], ::3] = np.resize([-1, 65533, 65534, 65535, 2**31 - 1], (2, 667))  # past 16 bits
    bounds, values = plan_bounds(records[1:, :500], shards), np.arange(2000)
    owners = np.array(plain_owners(bounds, records[1:]))
    sizes = write_scattered(folder, "a", bounds, records, values)

    assert sizes == np.bincount(owners).tolist()
    for shard in range(len(bounds)):
        packets = Packets.read(folder, ["a"], len(bounds), range(shard, shard + 1))
        found, columns = packets.unpack(0, 4, np.int64)
        assert columns.tolist() == np.flatnonzero(owners == shard).tolist()
        assert (found == records[:, columns]).all()
