"""Training neural models with Lightning, and tracking the runs."""
