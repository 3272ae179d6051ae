"""The promises, over generated requests."""

import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cachekeel import Stabilizer
from cachekeel.testing import Clock, Emulator
from tests import sdks
from tests.samples import MARKERS, names, prose

NAMES = st.sampled_from(["a", "b", "properties", "required", "enum", "cache_control", "é"])
DATA = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.fixed_dictionaries(
        {"type": st.just("number")},
        optional={
            "minimum": st.sampled_from([7, 7.0, 0.5]),
            "description": st.none() | st.just("d"),
            "default": DATA,
        },
    ),
    lambda inner: st.fixed_dictionaries(
        {
            "properties": st.dictionaries(NAMES, inner, max_size=3),
            "required": st.lists(NAMES, unique=True),
        },
        optional={"anyOf": st.lists(inner, max_size=2), "items": inner},
    ),
    max_leaves=5,
)
TOOLS = st.lists(
    st.fixed_dictionaries({"name": NAMES, "description": st.just("d"), "input_schema": SCHEMAS}),
    max_size=4,
)
PIECES = [prose(300), prose(1200, 1), "\n\n", " \r\n\r\n", "é🙂", "x", "2027-01-02T10:00:00Z"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map(lambda pieces: "".join(pieces) + ".")
CONVERSATIONS = st.integers(0, 3).flatmap(
    lambda n: st.lists(TEXTS, min_size=2 * n + 1, max_size=2 * n + 1)
)
OPTIONS = st.fixed_dictionaries(
    {
        "split": st.booleans(),
        "sort_properties": st.booleans(),
        "ttl": st.sampled_from(["auto", "1h"]),
    }
)
REQUESTS = {
    "anthropic": sdks.messages_request,
    "openai-chat": sdks.chat_request,
    "openai-responses": sdks.responses_request,
    "converse": sdks.converse_request,
}


def texts_of(body):
    """The text of the system prompt and of each message."""
    contents = [m["content"] for m in body.get("messages") or body["input"]]
    return [
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        for content in [body.get("system", ""), *contents]
    ]


def unmarked_tools(body):
    tools = body.get("tools") or body.get("toolConfig", {}).get("tools") or []
    return json.dumps(
        [{k: v for k, v in t.items() if k not in MARKERS} for t in tools if "cachePoint" not in t]
    )


def respelled(schema, random):
    keys = random.sample(list(schema), len(schema))
    out = {key: schema[key] for key in keys}
    if "properties" in out:
        out["properties"] = {k: respelled(v, random) for k, v in out["properties"].items()}
        out["required"] = random.sample(out["required"], len(out["required"]))
    if "items" in out:
        out["items"] = respelled(out["items"], random)
    return out


@given(st.sampled_from(list(REQUESTS)), TEXTS, CONVERSATIONS, TOOLS, OPTIONS)
def test_text_and_the_callers_objects_are_unchanged(api, system, texts, tools, options):
    keel = Stabilizer(**options)
    for length in range(1, len(texts) + 1, 2):
        request = REQUESTS[api](*texts[:length], system=system, tools=tools)
        before = json.dumps(request)
        prepared = keel.prepare(request, api=api)
        assert json.dumps(request) == before
        assert texts_of(prepared.body) == texts_of(request)
        assert "internal-error" not in names(prepared)


@given(st.sampled_from(list(REQUESTS)), TOOLS, st.booleans(), st.randoms(use_true_random=False))
def test_the_form_is_idempotent_and_blind_to_order(api, tools, sort_properties, random):
    def prepared(request):
        return Stabilizer(sort_properties=sort_properties).prepare(request, api=api).body

    once = prepared(REQUESTS[api](tools=tools))
    others = [{**t, "input_schema": respelled(t["input_schema"], random)} for t in tools]
    random.shuffle(others)
    assert unmarked_tools(prepared(REQUESTS[api](tools=others))) == unmarked_tools(once)
    assert unmarked_tools(prepared(once)) == unmarked_tools(once)


@given(SCHEMAS)
def test_properties_keep_their_order_and_data_its_spelling(schema):
    def kept(node):
        below = [*node.get("properties", {}).values(), *node.get("anyOf", []), node.get("items")]
        own = list(node.get("properties", {})), json.dumps(node.get("default"))
        return own, [kept(child) for child in below if child]

    request = sdks.messages_request(tools=[{"name": "t", "input_schema": schema}])
    (sent,) = Stabilizer().prepare(request, api="anthropic").body["tools"]
    assert kept(sent["input_schema"]) == kept(schema)


ODD_BLOCKS = st.sampled_from(
    [
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "r"}]},
    ]
)
BLOCKS = st.lists(
    ODD_BLOCKS | TEXTS.map(lambda t: {"type": "text", "text": t}), min_size=1, max_size=3
)


@pytest.fixture(scope="module")
def provider():
    with Emulator() as emulator:
        yield emulator, sdks.claude(emulator)


@settings(suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(BLOCKS, min_size=1, max_size=5), OPTIONS, st.randoms(use_true_random=False))
def test_no_edited_request_breaks_a_marker_rule(provider, contents, options, random):
    emulator, client = provider
    clock = Clock()
    client = Stabilizer(clock=clock, **options).wrap(client)
    for length in range(1, len(contents) + 1):
        request = sdks.messages_request(*contents[:length], tools=sdks.TOOLS)
        request = json.loads(json.dumps(request))
        blocks = [*request["tools"], *(b for m in request["messages"] for b in m["content"])]
        blocks = [block for block in blocks if block.get("type") != "redacted_thinking"]
        chosen = sorted(random.sample(range(len(blocks)), random.randint(0, 3)))
        long = random.randint(0, len(chosen))
        for rank, index in enumerate(chosen):
            blocks[index]["cache_control"] = {
                "type": "ephemeral",
                "ttl": "1h" if rank < long else "5m",
            }
        if not long and random.random() < 0.3:
            request["cache_control"] = {"type": "ephemeral"}
        emulator.requests.clear()
        clock.advance(random.choice([1, 400]))
        client.messages.create(**copy.deepcopy(request))
        assert [sent.status for sent in emulator.requests] == [200]
