import os

import pytest
from hypothesis import settings

from cachekeel.testing import Clock, Emulator

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A developer's own keys, endpoints and tracing must never be reached from a test.
for name in list(os.environ):
    if name.startswith(
        (
            "ANTHROPIC_",
            "AWS_",
            "AZURE_",
            "GEMINI_",
            "GOOGLE_",
            "LANGCHAIN_",
            "LANGSMITH_",
            "OPENAI_",
        )
    ):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def emulator(clock):
    with Emulator(clock=clock) as server:
        yield server
