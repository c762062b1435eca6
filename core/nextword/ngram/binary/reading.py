"""Opens a binary file as a model: a probing file where it lies, and a trie by converting it."""

from functools import partial

import numpy as np

from nextword.executor import Executor, ThreadExecutor, map_in_order
from nextword.ngram.arpa.missing_prefixes import add_missing_ngrams
from nextword.ngram.binary.export import Export
from nextword.ngram.binary.header import FORM_NAMES, PROBING, BinaryFile, Header, mapped
from nextword.ngram.binary.probing_model import ProbingModel
from nextword.ngram.binary.trie_levels import Trie
from nextword.ngram.binary.words import FileWords
from nextword.ngram.binary.writing import check_order, sections
from nextword.ngram.model import MarkovModel
from nextword.ngram.tokenizer_file import Side, choose_tokenizer, read_sides
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.flat_ngrams import Listed
from nextword.ngram.tree.model import NgramModel
from nextword.progress import Progress
from nextword.safety.side_file import import_support, support_inputs
from nextword.storage.folder import Folder, PathLike, entry_of
from nextword.storage.lineage import Origins, whole_file
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.storage.temporary import temporary
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer

TASK_NGRAMS = 1 << 17


def load_binary(
    path: PathLike, tokenizer: str | None = None, executor: Executor | None = None
) -> MarkovModel:
    """The tokenizer is the one named, else the side file's, else whitespace.

    A trie is read into a temporary folder that lasts as long as the model.
    """
    sides, file = read_sides(Folder.at(path), tokenizer), BinaryFile(Folder.at(path))
    if file.header.is_probing:
        return ProbingModel(file, sides)
    trie, executor = Trie(file), executor or ThreadExecutor()
    model = NgramModel(temporary(partial(_read_trie, trie, sides, executor)))
    return model if file.header.has_words else _hashed(trie, model, sides, executor)


def _hashed(trie: Trie, model: NgramModel, sides: list[Side], executor: Executor) -> ProbingModel:
    """A tree finds its words by their spellings, so a trie without them becomes a probing file."""
    hashes = np.empty_like(trie.words.hashes)
    hashes[model.vocabulary.lookup(trie.words.vocabulary().spellings)] = trie.words.hashes
    export = Export(model, FileWords(hashes, None), by_hash=False)
    check_order(len(export.counts), trie.file.file.uri)
    header = Header(PROBING, export.counts, has_words=False)
    content = mapped(lambda stream: stream.writelines(sections(export, header, executor.workers)))
    return ProbingModel(BinaryFile(trie.file.file, content), sides)


def _read_trie(trie: Trie, sides: list[Side], executor: Executor, out: Folder) -> Stored:
    file, order = trie.file, trie.order
    stated = choose_tokenizer(sides, trie.words.fingerprint, file.file.uri)
    # A trie numbers its words by their hashes. Queries are faster if likely words come first.
    _, logprobs, backoffs = trie.listed(1, 0, trie.counts[0])
    old_ids = np.append(0, 1 + np.argsort(-logprobs[1:], kind="stable"))
    new_ids, words = np.argsort(old_ids).astype(np.int32), trie.words.take(old_ids).vocabulary()
    old_ids = np.pad(old_ids, (0, len(words) - len(old_ids)))  # An absent marker copies <unk>.
    first = Listed(
        np.arange(len(words), dtype=np.int32)[None], logprobs[old_ids], backoffs[old_ids]
    )
    codec = Codec(stated or Tokenizer("whitespace"), words)
    settings = {"tokenizer": stated and stated.fingerprint}
    entry = entry_of(file.content)
    origins = Origins(files=[whole_file(file.file, entry, "kenlm")])
    inputs = {"kenlm": entry} | support_inputs(file.file)
    with Output(out, layout.KIND, settings, inputs, origins=origins) as output:
        output.require_space(sum(trie.counts[1:]) * (4 * order + 12))

        def spill(task: tuple[int, int]) -> flat_ngrams.Spilled:
            length, start = task
            ngrams = trie.listed(length, start, min(start + TASK_NGRAMS, trie.counts[length - 1]))
            ngrams = ngrams._replace(records=new_ids[ngrams.records])
            for row, marker in ((0, words.eos_id), (-1, words.bos_id)):
                if marker >= len(new_ids):
                    ngrams = _with_stand_in(ngrams, row, marker)
            return flat_ngrams.spill(output, f"{length}-{start}", order, ngrams)

        spilled = [flat_ngrams.spill(output, "1", order, first)]
        counts = enumerate(trie.counts[1:], 2)
        tasks = [(n, start) for n, count in counts for start in range(0, count, TASK_NGRAMS)]
        with Progress("read trie", sum(trie.counts[1:]), "n-grams") as progress:
            for part in map_in_order(spill, tasks, executor.workers):
                spilled.append(part)
                progress.advance(part.ngrams)
        unigrams, bos = logprobs[old_ids], words.bos_id
        info = layout.described(codec) | {"kenlm_form": FORM_NAMES[file.header.form]}
        info |= {"bos_logprob": float(unigrams[bos]), "tokenizer_is_assumed": not stated}
        unigrams[bos] = -np.inf
        bounds, shards = flat_ngrams.assemble(output, order, spilled, executor)
        shards = add_missing_ngrams(output, unigrams, bounds, shards, executor)
        files = codec.save(output.data) | import_support(file.file, words, trie.counts, output.data)
        return layout.commit_model(output, files, unigrams, bounds, shards, layout.Traits(), info)


def _with_stand_in(ngrams: Listed, row: int, marker: int) -> Listed:
    """Add a copy of each n-gram that has the unknown word in `row`, with `marker` in its place."""
    copies = [part[..., ngrams.records[row] == 0] for part in ngrams]
    copies[0][row] = marker
    return Listed(*(np.concatenate(pair, axis=-1) for pair in zip(ngrams, copies, strict=True)))
