"""Runs each kind of query once, so that a server's first request does not wait for a compiler."""

from nextword.model import LanguageModel
from nextword.suggestion import Query, complete, suggest_tokens
from nextword.text.tokenizers import Tokenizer


def warm_up(model: LanguageModel) -> None:
    """Compile the kernels that queries on this model use, or load them from Numba's cache."""
    Tokenizer("word", lowercase=True).tokenize("é’")  # spacing and mismatches need these kernels
    model.explain(["a"], context="a")
    model.rank("a", ["a"])
    suggest_tokens(model, [Query("a", 1, "")])
    complete(model, "a", words=2)
    complete(model, "the")  # which builds the index of folded spellings
    model.generate(seed=0, max_tokens=2)
    model.generate(seed=0, max_tokens=2, top_k=2)  # Top-k sampling has kernels of its own.
