"""Beam jobs over corpora, datasets and count tables."""
