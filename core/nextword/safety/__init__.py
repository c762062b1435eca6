"""Keeps secrets and blocked words out of suggestions and samples.

The support of a word or an n-gram is the number of training sentences that hold it. One with a
support of 1 is *lone*. `support` has what a model stores about that, and `screen` has the rules
that need no counts.
"""
