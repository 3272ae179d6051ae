"""The canonical form. Stored conversations are signed against it, so these values never change."""

import json
import os
import subprocess
import sys

import pytest

from cachekeel import Stabilizer
from tests import sdks
from tests.samples import marker_count, prose, tool
from tests.sdks import messages_request

SCHEMA = {
    "type": "object",
    "required": ["reasoning", "answer"],
    "properties": {
        "reasoning": {"type": "string", "description": None, "maxLength": 7.0},
        "answer": {"enum": ["yes", "no"], "default": {"b": 1.0, "a": None}},
        "required": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/b"}]},
        "properties": {"type": "array", "items": {"type": "number", "minimum": 0.5}},
        "cache_control": {"const": {"z": 1, "description": None}},
    },
    "$defs": {"b": {"type": "null", "title": "B"}, "a": True},
}
MARKER = {"type": "ephemeral"}


def sent_tools(tools, **options):
    body = Stabilizer(**options).prepare(messages_request(tools=tools), api="anthropic").body
    return body["tools"]


def sent_schema(**options):
    return json.dumps(
        sent_tools([{"name": "t", "input_schema": SCHEMA}], **options)[0]["input_schema"]
    )


def test_the_form_of_a_schema():
    assert sent_schema() == (
        '{"$defs": {"a": true, "b": {"title": "B", "type": "null"}}, "properties": {"reasoning": '
        '{"maxLength": 7, "type": "string"}, "answer": {"default": {"b": 1.0, "a": null}, "enum":'
        ' ["yes", "no"]}, "required": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/b"}]}, '
        '"properties": {"items": {"minimum": 0.5, "type": "number"}, "type": "array"}, '
        '"cache_control": {"const": {"z": 1, "description": null}}}, "required": ["answer", '
        '"reasoning"], "type": "object"}'
    )


def test_the_form_with_sorted_properties():
    assert sent_schema(sort_properties=True) == (
        '{"$defs": {"a": true, "b": {"title": "B", "type": "null"}}, "properties": {"answer": '
        '{"default": {"b": 1.0, "a": null}, "enum": ["no", "yes"]}, "cache_control": {"const": '
        '{"z": 1, "description": null}}, "properties": {"items": {"minimum": 0.5, "type": '
        '"number"}, "type": "array"}, "reasoning": {"maxLength": 7, "type": "string"}, '
        '"required": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/b"}]}}, "required": '
        '["answer", "reasoning"], "type": "object"}'
    )


def test_output_schemas_take_the_same_form():
    keel, form = Stabilizer(), {"type": "json_schema", "schema": SCHEMA}
    for api, request, find in (
        ("anthropic", messages_request(output_config={"format": form}), "output_config.format"),
        (
            "openai-chat",
            sdks.chat_request(response_format={"json_schema": form}),
            "response_format.json_schema",
        ),
        ("openai-responses", sdks.responses_request(text={"format": form}), "text.format"),
    ):
        outer, inner = find.split(".")
        assert (
            json.dumps(keel.prepare(request, api=api).body[outer][inner]["schema"]) == sent_schema()
        )


def test_tools_sort_by_code_point_whatever_their_names():
    tools = [tool("b"), tool("B"), {"type": "web_search"}, tool("é"), tool("b", x={}), tool("a_")]
    assert [t.get("name") for t in sent_tools(tools)] == [None, "B", "a_", "b", "b", "é"]
    assert json.dumps(sent_tools(tools)) == json.dumps(sent_tools(tools[::-1]))


def test_a_users_marker_ends_a_run_and_stays_at_its_end():
    tools = [
        tool("z"),
        {**tool("m"), "cache_control": {**MARKER, "ttl": "1h"}},
        tool("b"),
        tool("a"),
    ]
    sent = sent_tools(tools)
    assert [t["name"] for t in sent] == ["m", "z", "a", "b"]
    assert [t.get("cache_control", {}).get("ttl") for t in sent] == [None, "1h", None, None]


def test_a_cache_point_ends_a_run_too():
    request = sdks.converse_request(tools=[tool("z"), tool("m"), tool("a")])
    request["toolConfig"]["tools"].insert(2, {"cachePoint": {"type": "default"}})
    sent = Stabilizer().prepare(request, api="converse").body["toolConfig"]["tools"]
    assert [t.get("toolSpec", {}).get("name") for t in sent[:4]] == ["m", "z", None, "a"]


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("a" * 600 + "\n\n" + "b" * 300, [902]),
        ("a" * 3000, [3000]),
        ("a" * 600 + "\n\n" + "b" * 600 + "\n\n" + "c" * 10 + "\n\nd", [1204, 12, 1]),
        ("a" * 1100 + "\r\n \r\n\r\nb\n\n\n", [1107, 4]),
        ("\n" * 1200 + "a", [1201]),
    ],
)
def test_where_split_cuts(text, lengths):
    body = Stabilizer(split=True).prepare(messages_request(system=text), api="anthropic").body
    assert [len(block["text"]) for block in body["system"]] == lengths


def test_an_unknown_host_gets_no_split(emulator):
    client = Stabilizer(split=True).wrap(sdks.gpt(emulator))
    client.chat.completions.create(**sdks.chat_request(prose(2000)))
    assert emulator.requests[0].body == sdks.chat_request(prose(2000))


def test_editing_a_prepared_body_does_not_reach_the_next():
    keel, request = Stabilizer(), messages_request(tools=sdks.TOOLS)
    first = keel.prepare(request, api="anthropic").body
    expected = json.dumps(first["tools"])
    first["tools"][0]["input_schema"]["properties"].clear()
    assert json.dumps(keel.prepare(request, api="anthropic").body["tools"]) == expected


def test_a_tool_that_the_caller_changes_in_place_goes_out_changed():
    keel, tools = Stabilizer(), [tool("b"), tool("a", n={"type": "number", "default": 7})]
    keel.prepare(messages_request(tools=tools), api="anthropic")
    tools[1]["input_schema"]["properties"]["n"]["default"] = 7.0
    assert '"default": 7.0' in json.dumps(
        keel.prepare(messages_request(tools=tools), api="anthropic").body
    )


def test_observe_edits_nothing():
    request = messages_request("A", "b", "C", tools=sdks.TOOLS)
    body = Stabilizer(mode="observe", split=True).prepare(request, api="anthropic").body
    assert json.dumps(body) == json.dumps(request)
    assert marker_count(body) == 0


def test_bytes_are_equal_across_processes_and_hash_seeds():
    program = """
import json
from cachekeel import Stabilizer, stable_json
names = {"search", "book", "refund", "cancel", "status"}
tools = [{"type": "function", "function": {"name": n, "parameters": {"required": list(names)}}}
         for n in names]
body = {"model": "gpt-4o", "tools": tools,
        "messages": [{"role": "system", "content": stable_json(names)}]}
prepared = Stabilizer().prepare(body, api="openai-chat")
print(json.dumps(prepared.body), prepared.report.prefix_hash)
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(outputs) == 1
