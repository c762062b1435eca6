import random
from collections import Counter

import numpy as np
import pytest

from nextword.executor import ThreadExecutor
from nextword.storage.folder import Folder
from nextword.text.vocabulary import MARKERS, Vocabulary
from nextword.text.vocabulary.spellings import Spellings
from nextword_pipelines.prepare import word_counts


@pytest.mark.parametrize(("lists", "few_words"), [(3, 10_000), (3, 0), (70, 0)])
def test_merged_lists_give_the_vocabulary_of_a_plain_sum(monkeypatch, lists, few_words):
    monkeypatch.setattr(word_counts, "_FEW_WORDS", few_words)
    rng, scratch, expected = random.Random(0), Folder.at("s"), Counter(dict.fromkeys(MARKERS, 0))
    stems = ["", "!", "<", "<s", "a", "abcdefgh", "é", "語"]
    for name in range(lists):
        words = [
            *MARKERS,
            *dict.fromkeys(f"{rng.choice(stems)}{rng.randrange(40)}" for _ in range(99)),
        ]
        counts = [rng.randrange(4) for _ in words]
        word_counts.write_words(scratch, name, Spellings.of(words), np.array(counts))
        expected.update({word: n for word, n in zip(words, counts, strict=True) if n})

    merged = word_counts.count_words(scratch, range(lists), ThreadExecutor())
    vocabulary, counts = Vocabulary.from_counts(*merged, is_sorted=True)

    assert dict(zip(vocabulary, counts.tolist(), strict=True)) == expected
    plain, _ = Vocabulary.from_counts(list(expected), np.array(list(expected.values())))
    assert vocabulary.save(scratch / "a") == plain.save(scratch / "b")
