import pytest
from opmem._virtual_gpu import guesses


@pytest.fixture
def guessed(monkeypatch):
    """The guesses of a test that runs on the virtual GPU."""
    numbers = {}
    monkeypatch.setattr(guesses, "_numbers", numbers)
    monkeypatch.setattr(guesses, "_warned", set())
    return numbers
