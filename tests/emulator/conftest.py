import anthropic
import boto3
import openai
import pytest
from botocore.config import Config
from google import genai

from cachekeel.testing import Clock, Emulator


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def emulator(clock):
    with Emulator(clock=clock) as emulator:
        yield emulator


@pytest.fixture
def claude(emulator):
    with anthropic.Anthropic(base_url=emulator.url, api_key="test", max_retries=0) as client:
        yield client


@pytest.fixture
def gpt(emulator):
    with openai.OpenAI(base_url=f"{emulator.url}/v1", api_key="test", max_retries=0) as client:
        yield client


@pytest.fixture
def bedrock(emulator):
    return boto3.client(
        "bedrock-runtime",
        endpoint_url=emulator.url,
        region_name="us-east-1",
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=Config(retries={"total_max_attempts": 1}),
    )


@pytest.fixture
def gemini(emulator):
    options = {"base_url": emulator.url}
    with genai.Client(vertexai=False, api_key="test", http_options=options) as client:
        yield client
