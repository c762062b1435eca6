"""Several datasets, added words and left-out sentences, all read as they are needed."""

import math
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import nextword
from neural_support import chain_dataset, chain_text, changes, endless_batches, train_small
from nextword import UserError
from nextword.storage import on_demand
from nextword.storage.decontaminate import LeftOut
from nextword_training.corpus import Corpus
from nextword_training.loop import batches, streams
from nextword_training.loop.streams import MixedStream, TokenStream
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings
from nextword_training.train import train
from registry_support import dataset_of

pytestmark = pytest.mark.usefixtures("without_charts")
NEW = chain_text(100, 5).replace("w", "x") + "once"
NEW_HELD = chain_text(20, 6).replace("w", "x").splitlines()


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return chain_dataset(tmp_path_factory.mktemp("old"), lines=200)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """It shares no word with `old`."""
    lines = NEW.splitlines()
    return dataset_of(tmp_path_factory.mktemp("new"), lines, NEW_HELD, tokenizer="whitespace")


def targets(corpus, epochs=1, **values):
    """Count the words that are predicted."""
    source = corpus.batches(Recipe(batch_size=3, bptt_steps=5, **values), 0, 1)
    steps = islice(endless_batches(source), epochs * source.steps_per_epoch)
    ids = np.concatenate([step[1][step[3] > 0] for step in steps]).tolist()
    return Counter(corpus.words.codec.vocabulary[each] for each in ids)


def test_mixed_streams_keep_their_shares_and_the_longer_is_read_whole_over_the_epochs(monkeypatch):
    monkeypatch.setattr(streams, "_LEAST_STRETCH", 50)
    ids = np.arange(3600, dtype=np.uint32)
    mixed = MixedStream([TokenStream([part], ids) for part in (ids[:600], ids[600:])], [0.5, 0.5])
    epochs = [mixed.of_epoch(0, epoch).read(0, len(mixed)) for epoch in range(5)]

    for epoch in epochs:
        assert sorted(epoch[epoch < 600]) == list(range(600)) and len(epoch) == 1200
        assert 100 < np.sum(epoch[:600] < 600) < 500
    assert sorted(np.concatenate(epochs))[5 * 600 :] == list(range(600, 3600))


def test_weights_are_shares_of_the_tokens_and_without_them_each_text_is_read_once(old, new):
    def words_of(counts, letter):
        return sum(count for word, count in counts.items() if word[0] == letter)

    plain, weighted = (targets(Corpus([old, new], w, TrainSettings())) for w in ((), (1, 4)))

    assert plain.total() == old.tokens("train") + new.tokens("train")
    assert words_of(plain, "w") == old.tokens("train") - old.sentences("train")
    assert "once" not in plain and plain["<unk>"] > 0
    assert words_of(weighted, "x") / words_of(weighted, "w") == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("batching", ["stream", "sentence"])
def test_left_out_sentences_are_never_predicted_wherever_a_block_cuts_them(batching, monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_TOKENS", 200)
    monkeypatch.setattr(streams, "_USUAL_MARGIN", 2)
    monkeypatch.setattr("nextword_training.corpus._SEARCHED_TOKENS", {True: 0})
    lines, pinned = chain_text(60, 0).splitlines(), ["secret " * 30 + "w1", "w1 secret"]
    lines[::5] = pinned * 6
    dataset = dataset_of("text", [*lines, "w1 secret w2"], ["w3"], tokenizer="whitespace")

    seen = targets(
        Corpus([dataset], (), TrainSettings(), left_out=LeftOut([pinned])), batching=batching
    )

    kept = [line for line in [*lines, "w1 secret w2"] if line not in pinned]
    assert seen == Counter(word for line in kept for word in [*line.split(), "</s>"])


@pytest.mark.parametrize("softmax", ["full", "adaptive"])
def test_added_words_keep_the_old_words_ids_and_odds(old, new, softmax):
    parent = nextword.load(
        train_small(old, "parent", 5, softmax=softmax, cutoffs="6,12", calibrate=False)
    )
    options = {"init": "parent", "add_words": True}
    child = nextword.load(train_small(new, "child", 1, options, learning_rate=1e-9))

    known = len(parent.vocabulary)
    assert list(child.vocabulary)[:known] == list(parent.vocabulary)
    counts = Counter(NEW.split())
    assert set(list(child.vocabulary)[known:]) == {word for word in counts if counts[word] > 1}
    before, after = parent.distribution("w1 w2"), child.distribution("w1 w2")
    assert after.sum() == pytest.approx(1) and after[known:].min() > 0
    likeliest = before.argmax()
    is_kept = np.isclose(before / before[likeliest], after[:known] / after[likeliest], rtol=1e-3)
    assert is_kept.sum() == (known - 1 if softmax == "full" else 12 + 1)  # the head, a tail, <s>
    assert softmax == "adaptive" or 0.7 < after[known:].sum() < 0.95  # 87% of the text is new words


def test_going_on_with_the_old_text_too_learns_the_new_and_does_not_forget(old, new):
    chosen = {"learning_rate": 0.03, "calibrate": False, "validate_every": 1000, "batch_size": 16}
    train_small(old, "parent", 40, **chosen)
    settings = TrainSettings(set=changes(**chosen), max_steps=40, init="parent", add_words=True)
    train(new, "alone", settings)
    both = train([new, old], "both", settings, weights=[1, 1])

    def loss(model, lines):
        return math.log(nextword.evaluate(model, lines).perplexity)

    held = old.held_out_lines("valid")[:30]
    assert loss("both", held) < loss("parent", held) + 0.4 < loss("alone", held)
    assert loss("both", NEW_HELD) < math.log(20)
    listed = [(each["fingerprint"], each["share"]) for each in both.manifest.info["datasets"]]
    assert listed == [(new.fingerprint, 0.5), (old.fingerprint, 0.5)]


def test_mistakes_with_several_datasets_name_their_cause(old, new, cli):
    lowered = dataset_of("lowered", ["A b"], ["c"], lowercase=True)
    for words, message in [
        ([old, new, "--weights", "1"], "one weight above 0 for each"),
        ([old, new, "--weights", "1,0"], "one weight above 0 for each"),
        ([old, lowered], "tokenised differently"),
        ([old, "--add-words"], "give --init"),
    ]:
        words = [word if isinstance(word, str) else word.stored.root for word in words]
        assert message in cli("train", *words, "--out", "m", status=2).err
    assert not Path("m").exists()


def test_a_large_dataset_that_was_altered_is_refused_before_a_model_is_saved(monkeypatch):
    monkeypatch.setattr(on_demand, "_CHECKED_AT_ONCE_BYTES", 0)
    dataset = chain_dataset("chain", lines=30)
    shard, ids = Path(dataset.stored.data.path("train-000000.arrow")), dataset.shards("train")[0]
    shard.write_bytes(shard.read_bytes().replace(ids.tobytes(), ids[::-1].tobytes()))

    with pytest.raises(UserError, match=r"train-000000\.arrow has changed"):
        train_small(dataset, "m", 2)
    assert not Path("m/manifest.json").exists()
