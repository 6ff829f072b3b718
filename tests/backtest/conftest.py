import pytest

from colonnade.service.backtest import process


@pytest.fixture(autouse=True)
def no_giving_way(monkeypatch):
    """Or other tests, on every core, would starve the backtest's process."""
    monkeypatch.setattr(process, "give_way", lambda _: None)
