"""The same chain against a real prefix cache. docs/providers.md says how to start the server."""

import json
import os
import random
from statistics import median

import httpx2
import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

from cachekeel import Stabilizer
from cachekeel_langchain import stabilize
from tests.samples import prose, tool

URL = os.environ.get("CACHEKEEL_LLAMA_CPP_URL")
pytestmark = pytest.mark.skipif(not URL, reason="set CACHEKEEL_LLAMA_CPP_URL to a llama.cpp server")


def shuffled(rng, mapping):
    return dict(rng.sample(list(mapping.items()), len(mapping)))


def replies(wrap):
    """The server's own JSON for each call after the first."""
    rng, received = random.Random(1), []
    http = httpx2.Client(
        event_hooks={"response": [lambda r: received.append(json.loads(r.read()))]}
    )
    model = ChatOpenAI(
        model="local",
        base_url=f"{URL}/v1",
        api_key="none",
        max_tokens=1,
        http_client=http,
        timeout=600,
    )
    prompt = ChatPromptTemplate([("system", prose(2000)), ("user", "{question}")])
    for n in range(5):
        tools = [tool(name) for name in ("book", "cancel", "refund", "search", "status", "track")]
        tools = [
            {**t, "input_schema": shuffled(rng, t["input_schema"])} for t in rng.sample(tools, 6)
        ]
        (prompt | wrap(model).bind_tools(tools)).invoke({"question": f"Where is parcel {n}?"})
    return received[1:]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_shuffled_tools_stay_cached_on_a_real_engine():
    keel = Stabilizer(provider="llama.cpp")
    plain, stabilized = replies(lambda model: model), replies(lambda model: stabilize(model, keel))
    for label, found in (("plain", plain), ("Cachekeel", stabilized)):
        total = found[0]["usage"]["prompt_tokens"]
        print(
            f"\n{label}: {median(map(cached, found)):,.0f} of {total:,}",
            f"tokens cached, {median(r['timings']['prompt_ms'] for r in found):,.0f} ms",
        )
    for reply, report in zip(stabilized, keel.reports[1:], strict=True):
        assert (report.usage.read, report.usage.total) == (
            cached(reply),
            reply["usage"]["prompt_tokens"],
        )
        assert report.hit_rate >= 0.95
    assert all(cached(reply) < 0.5 * reply["usage"]["prompt_tokens"] for reply in plain)
