import asyncio
import copy
import gc
import json
import logging
import pickle
import subprocess
import sys

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.load import dumpd
from pydantic import BaseModel

import cachekeel
import cachekeel_langchain
from cachekeel import Stabilizer
from cachekeel.runs import current_run
from cachekeel.testing import Emulator, Failure, ToolCall
from cachekeel_langchain import stabilize
from tests.langchain.doors import MAIN_WAYS, MODEL_WAYS, TOOLS, call, chat, claude, gpt
from tests.samples import marker_count, prose


class Verdict(BaseModel):
    reasoning: str
    answer: int


@pytest.mark.parametrize("way", MODEL_WAYS)
@pytest.mark.parametrize("door", [claude, gpt])
async def test_every_entry_point_answers_as_the_plain_model_does(emulator, keel, door, way):
    plain = door(emulator.url)
    emulator.script(*[[ToolCall("search", {"query": "parcel"})]] * 2)

    expected = await call(plain.bind_tools(TOOLS), way, chat())
    reply = await call(stabilize(plain, keel).bind_tools(TOOLS), way, chat())

    assert type(reply) is type(expected)
    assert [(c["name"], c["args"]) for c in reply.tool_calls] == [("search", {"query": "parcel"})]
    assert reply.response_metadata.keys() == expected.response_metadata.keys()
    assert [marker_count(request.body) > 0 for request in emulator.requests] == [False, True]
    assert len(keel.reports) == 1
    assert current_run.get() is None


def test_a_stream_has_the_plain_models_chunks_and_leaks_no_run(emulator, keel):
    plain = claude(emulator.url)
    emulator.script(*["It left the depot today."] * 2)

    expected = [(chunk.content, None) for chunk in plain.stream(chat())]
    stream = stabilize(plain, keel).stream(chat())

    assert [(chunk.content, current_run.get()) for chunk in stream] == expected


@pytest.mark.parametrize("door", [claude, gpt])
def test_the_original_and_its_messages_are_untouched(emulator, keel, door):
    plain, messages = door(emulator.url), chat()
    before = dict(vars(plain))

    model = stabilize(plain, keel)
    model.bind_tools(TOOLS).invoke(messages)

    assert (vars(plain), messages) == (before, chat())
    assert isinstance(model, type(plain))
    plain.bind_tools(TOOLS).invoke(messages)
    assert marker_count(emulator.requests[1].body) == 0


def test_stabilizing_twice_does_the_work_once(emulator, keel):
    model = stabilize(claude(emulator.url), keel)

    assert stabilize(model, keel) is stabilize(model) is model


@pytest.mark.parametrize("door", [claude, gpt])
def test_another_stabilizer_replaces_the_first(emulator, keel, door):
    other, first = Stabilizer(), stabilize(door(emulator.url), keel)

    stabilize(first, other).invoke(chat())
    assert (len(keel.reports), len(other.reports)) == (0, 1)
    first.invoke(chat())
    assert (len(keel.reports), len(other.reports)) == (1, 1)


def test_without_a_stabilizer_the_default_one_reports(emulator):
    calls = cachekeel.default().summary().calls
    stabilize(claude(emulator.url)).invoke(chat())

    assert cachekeel.default().summary().calls == calls + 1


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
@pytest.mark.parametrize("door", [claude, gpt])
async def test_structured_output_keeps_its_field_order(emulator, keel, door, method, way):
    model = stabilize(door(emulator.url), keel).with_structured_output(Verdict, method=method)

    assert isinstance(await call(model, way, chat()), Verdict)
    sent = emulator.requests[0].raw
    assert sent.index(b'"reasoning":{') < sent.index(b'"answer":{')
    assert keel.reports[0].usage.written == emulator.requests[0].usage.written > 0


@pytest.mark.parametrize("door", [claude, gpt])
def test_a_dump_and_the_llm_cache_cannot_tell_the_copy_from_the_original(emulator, keel, door):
    plain = door(emulator.url, cache=InMemoryCache())
    model = stabilize(plain, keel)
    emulator.script("From the provider.")
    plain.invoke(chat())

    assert model.invoke(chat()).text == "From the provider."
    assert (len(emulator.requests), keel.reports) == (1, [])
    assert dumpd(model) == dumpd(plain)
    assert "cachekeel" not in repr(model) + str(model.model_dump().keys())


def test_a_used_model_survives_pickle_and_deepcopy(emulator):
    keel = Stabilizer(ttl="1h")
    model = stabilize(claude(emulator.url), keel)
    model.invoke(chat())

    for twin in (copy.deepcopy(model), copy.copy(model), pickle.loads(pickle.dumps(model))):
        twin.bind_tools(TOOLS).invoke(chat())
        assert emulator.requests[-1].body["system"][0]["cache_control"]["ttl"] == "1h"
    assert len(keel.reports) == 3  # a pickled stabilizer starts its own history


def test_anthropics_check_for_truncated_streams_stays_on():
    plain = ChatAnthropic(model="claude-sonnet-4-6", api_key="test")
    if not hasattr(plain, "_requires_finish_signal"):
        pytest.skip("this langchain-anthropic has no such check")

    assert stabilize(plain, Stabilizer())._requires_finish_signal() is True


def test_an_unsupported_model_works_and_is_warned_about(keel, caplog):
    model = stabilize(FakeListChatModel(responses=["Hello"]), keel)

    assert model.invoke("Hi").text == "Hello"
    (cause,) = keel.summary().findings
    assert (cause.name, cause.finding.severity) == ("passed-through", "warning")
    assert caplog.record_tuples == [("cachekeel", logging.WARNING, str(cause.finding))]
    assert "FakeListChatModel is not a supported model" in caplog.text


def test_a_missing_private_hook_gives_a_finding_and_the_plain_model(emulator, keel, monkeypatch):
    monkeypatch.delattr(BaseChatModel, "_agenerate_with_cache")
    plain = claude(emulator.url)

    assert stabilize(plain, keel) is plain
    assert plain.invoke(chat()).text == "ok"
    assert "has no `_agenerate_with_cache`" in keel.summary().findings[0].finding.message


def test_a_client_that_cannot_be_wrapped_gives_a_finding_and_the_plain_model(
    emulator, keel, monkeypatch
):
    plain = gpt(emulator.url)
    monkeypatch.setattr(keel, "wrap", lambda client, model: client.gone_in_this_release)

    assert stabilize(plain, keel).invoke(chat()).text == "ok"
    assert [cause.name for cause in keel.summary().findings] == ["internal-error"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(("claude-sonnet-4-6",), "init_chat_model"), ((FakeListChatModel(responses=[]), {}), "split")],
)
def test_a_wrong_argument_says_what_to_do(arguments, advice):
    with pytest.raises(TypeError, match=advice):
        stabilize(*arguments)


@pytest.mark.parametrize("way", MAIN_WAYS)
@pytest.mark.parametrize("status", [429, 500, 529])
async def test_provider_errors_reach_the_caller_as_on_the_plain_model(emulator, keel, status, way):
    plain, errors = claude(emulator.url), []
    for model in (plain, stabilize(plain, keel)):
        emulator.script(Failure(status, "Not now"))
        with pytest.raises(Exception, match="Not now") as raised:
            await call(model, way, chat())
        errors.append(raised.type)

    assert errors[0] is errors[1]
    assert [request.status for request in emulator.requests] == [status, status]
    assert [report.usage for report in keel.reports] == [None]


@pytest.mark.parametrize("way", MAIN_WAYS)
async def test_a_timeout_reaches_the_caller_as_on_the_plain_model(keel, way):
    with Emulator(latency=0.2) as slow:
        plain, errors = claude(slow.url, timeout=0.02), []
        for model in (plain, stabilize(plain, keel)):
            with pytest.raises(Exception, match="timed out") as raised:
                await call(model, way, chat())
            errors.append(raised.type)

    assert errors[0] is errors[1]
    assert len(keel.reports) == 1


@pytest.mark.parametrize("door", [claude, gpt])
async def test_an_abandoned_stream_is_closed_and_reported_once(emulator, keel, smith, caplog, door):
    model = stabilize(door(emulator.url), keel)
    emulator.script(*[prose(100)] * 2)

    stream = model.stream(chat(), smith.config)
    next(stream)
    stream.close()
    later = model.astream(chat(), smith.config)
    await anext(later)
    await later.aclose()
    await asyncio.sleep(0.05)
    gc.collect()  # as on the plain model, the SDK's async stream closes when it is collected
    await asyncio.sleep(0.05)

    assert caplog.text == ""
    assert len(keel.reports) == 2
    assert [cause.name for cause in keel.summary().findings] == []
    assert ["GeneratorExit" in run["error"] for run in smith.runs()] == [True, True]


@pytest.mark.parametrize("way", ["ainvoke", "astream"])
async def test_a_cancelled_call_releases_those_that_wait_for_it(way):
    keel = Stabilizer(stagger=30)
    with Emulator(latency=0.2) as slow:
        model = stabilize(claude(slow.url), keel).bind_tools(TOOLS)
        first = asyncio.create_task(call(model, way, chat()))
        await asyncio.sleep(0.05)
        second = asyncio.create_task(call(model, way, chat()))
        await asyncio.sleep(0.05)
        first.cancel()

        assert (await asyncio.wait_for(second, 10)).text == "ok"
    assert first.cancelled()
    assert len(keel.reports) == 2


@pytest.mark.parametrize("way", ["batch", "abatch"])
@pytest.mark.parametrize("door", [claude, gpt])
async def test_with_stagger_16_concurrent_cold_calls_pay_for_one_write(door, way):
    keel = Stabilizer(provider="openai", stagger=20)
    chats, config = [chat(f"Question {n}?") for n in range(16)], {"max_concurrency": 16}
    with Emulator(latency=0.2) as slow:
        model = stabilize(door(slow.url), keel)
        model.batch(chats, config) if way == "batch" else await model.abatch(chats, config)

    usages = [request.usage for request in slow.requests]
    assert sum(usage.written > 4000 for usage in usages) == 1
    assert sum(usage.read > 4000 for usage in usages) == 15


def test_the_public_names_are_these():
    names = ["CacheCallbackHandler", "CacheMiddleware", "stabilize", "trim_stable"]
    assert cachekeel_langchain.__all__ == names


def without(packages, code):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({json.dumps(packages)}))\n"
    return subprocess.run([sys.executable, "-c", blocked + code], capture_output=True, text=True)


def test_it_imports_without_llamaindex_providers_or_langgraph():
    absent = ["llama_index", "anthropic", "openai", "boto3", "google", "langchain", "langgraph"]
    code = "import cachekeel_langchain as adapter; print('imported'); adapter.CacheMiddleware"

    result = without(absent, code)

    assert result.stdout == "imported\n"
    assert "needs langchain. Install" in result.stderr


def test_a_missing_extra_says_what_to_install():
    result = without(["langchain_core"], "import cachekeel_langchain")

    assert result.stderr.splitlines()[-1].startswith("ImportError")
    assert "pip install 'cachekeel[langchain]'" in result.stderr
