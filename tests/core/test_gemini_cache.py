"""`gemini_cache=True`."""

import gc

import pytest

from cachekeel import Stabilizer
from cachekeel.testing import Failure
from tests import sdks
from tests.samples import names, prose
from tests.sdks import TOOLS


@pytest.fixture
def keel(clock):
    return Stabilizer(gemini_cache=True, clock=clock)


@pytest.fixture
def client(keel, emulator):
    return keel.wrap(sdks.gemini(emulator))


def ask(client, times=1, **fields):
    for n in range(times):
        request = sdks.gemini_request(f"Question {n}", **{"tools": TOOLS, **fields})
        assert client.models.generate_content(**request).text == "ok"


def story(emulator):
    def word(sent):
        if "cachedContents" in sent.path:
            return {"POST": "create", "PATCH": "renew", "DELETE": "delete"}[sent.method]
        return "cached" if "cachedContent" in sent.body else "plain"

    return " ".join(word(sent) + "!" * (sent.status != 200) for sent in emulator.requests)


def test_a_repeated_head_is_stored_unchanged_renewed_and_deleted(keel, client, emulator, clock):
    ask(client, 4)
    clock.advance(400)
    ask(client)
    clock.advance(400)
    ask(client)
    keel.close()
    assert story(emulator) == "plain plain create cached cached renew cached renew cached delete"
    plain, _, created, cached = (sent.body for sent in emulator.requests[:4])
    assert all(
        created[key] == plain[key] and key not in cached for key in ("tools", "systemInstruction")
    )
    made, reused = keel.reports[2:4]
    assert made.usage.read == emulator.requests[3].usage.read > 2500
    assert made.saved_usd < 0 < reused.saved_usd


async def test_async_streams_use_it_and_closing_the_client_deletes_it(client, emulator):
    for _ in range(3):
        async for _ in await client.aio.models.generate_content_stream(**sdks.gemini_request()):
            pass
    await client.aio.aclose()
    assert story(emulator) == "plain plain create cached delete"


@pytest.mark.parametrize(
    "fields", [{"system": prose(500)}, {"model": "gemini-4-carbon", "system": prose(5000)}]
)
def test_none_is_made_below_the_minimum_or_for_a_model_without_them(fields, client, emulator):
    ask(client, 4, **fields)
    assert story(emulator) == "plain plain plain plain"


def test_none_is_made_for_rare_calls_or_by_default(client, emulator, clock):
    for _ in range(3):
        clock.advance(700)
        ask(client)
    ask(Stabilizer().wrap(sdks.gemini(emulator)), 3)
    assert set(story(emulator).split()) == {"plain"}


def test_a_transient_error_is_retried(client, emulator):
    ask(client, 2)
    emulator.script(Failure(503, "Busy"))
    ask(client)
    assert story(emulator) == "plain plain create! create cached"


def test_if_it_cannot_be_made_the_plain_request_goes_out(keel, client, emulator):
    ask(client, 2)
    emulator.script(Failure(403, "Not allowed"))
    ask(client, 2)
    assert story(emulator) == "plain plain create! plain plain"
    assert names(keel.reports[2]) == ["passed-through"]


def test_if_it_is_gone_the_plain_request_goes_out(client, emulator):
    ask(client, 3)
    client.caches.delete(name=emulator.requests[-1].body["cachedContent"])
    assert [
        chunk.text
        for chunk in client.models.generate_content_stream(**sdks.gemini_request(tools=TOOLS))
    ]
    ask(client)
    assert story(emulator).endswith("delete cached! plain plain")


def test_collecting_the_copy_leaves_the_original_open(keel, emulator):
    original = sdks.gemini(emulator)
    ask(keel.wrap(original))
    gc.collect()
    ask(original)
    assert len(keel.reports) == 1
