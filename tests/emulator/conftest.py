import pytest

from tests import sdks


@pytest.fixture
def claude(emulator):
    with sdks.claude(emulator) as client:
        yield client


@pytest.fixture
def gpt(emulator):
    with sdks.gpt(emulator, base_url=f"{emulator.url}/v1") as client:
        yield client


@pytest.fixture
def bedrock(emulator):
    return sdks.bedrock(emulator)


@pytest.fixture
def gemini(emulator):
    with sdks.gemini(emulator) as client:
        yield client
