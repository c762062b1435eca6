import pytest


@pytest.fixture
def without_charts(monkeypatch):
    """Drawing the log's chart takes longer than training a small model."""
    monkeypatch.setattr("nextword_training.train.chart", lambda curves: b"")
