import pytest

from cachekeel import Stabilizer


@pytest.fixture
def keel(clock):
    return Stabilizer(clock=clock)
