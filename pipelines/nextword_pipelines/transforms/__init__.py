"""Transforms for a Beam pipeline of your own. They run the same jobs as the commands do."""

from nextword_pipelines.transforms.building import BuildNgram, CountNgrams, WriteDataset
from nextword_pipelines.transforms.querying import NextwordModelHandler, Score, Tokenize

__all__ = ["BuildNgram", "CountNgrams", "NextwordModelHandler", "Score", "Tokenize", "WriteDataset"]
