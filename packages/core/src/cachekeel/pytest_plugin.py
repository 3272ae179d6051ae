"""The `prompt_cache` fixture. pytest loads this in every run, so it imports nothing else yet."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cachekeel.testing.gate import Gate


@pytest.fixture
def prompt_cache(monkeypatch: pytest.MonkeyPatch) -> "Iterator[Gate]":
    """A local LLM provider with a prefix cache, which SDK clients made in the test will call.

    Run a chain twice or more, then call `assert_stable()` or `assert_hit_rate(floor)`.
    """
    from cachekeel.testing.gate import Gate

    with Gate() as gate:
        for name, value in gate.environment().items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        yield gate
