import pytest
from llama_index.core import Settings

from cachekeel import Stabilizer
from cachekeel_llamaindex import stabilize
from tests.llamaindex import llms


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    """No global survives a test, and no tokenizer is loaded."""
    for name, value in vars(Settings).items():
        monkeypatch.setattr(Settings, name, value)
    monkeypatch.setattr("llama_index.core.global_tokenizer", str.split)
    return Settings


@pytest.fixture
def keel(clock):
    return Stabilizer(provider="openrouter", clock=clock)


@pytest.fixture
def plain(emulator):
    return llms.claude(emulator.url)


@pytest.fixture
def llm(plain, keel):
    return stabilize(plain, keel)
