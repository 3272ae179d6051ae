import json
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from cachekeel.testing import Clock, Emulator, Failure
from cachekeel.testing.emulator import cache, provider
from tests.emulator.prompts import user, words

CHAT = {"model": "gpt-5.6", "messages": [user(words(2000))]}
PATHS = [
    "/v1/messages",
    "/v1/chat/completions",
    "/v1/responses",
    "/model/anthropic.claude-opus-5/converse",
    "/model/anthropic.claude-opus-5/invoke",
    "/v1beta/models/gemini-2.5-pro:generateContent",
    "/v1beta/cachedContents",
]
MISTYPED = {"model": "m", "messages": [7], "input": [7], "contents": [7]}


@pytest.fixture
def http(emulator):
    with httpx.Client(base_url=emulator.url, trust_env=False) as client:
        yield client


def test_a_request_is_recorded_as_it_arrived(http, emulator):
    raw = b'{"model":  "claude-opus-5", "max_tokens": 1, "messages": [%b]}' % (
        json.dumps(user("four")).encode()
    )
    http.post("/v1/messages?beta=true", content=raw, headers={"X-Api-Key": "test"})

    (request,) = emulator.requests
    assert (request.api, request.path, request.status) == (
        "anthropic",
        "/v1/messages?beta=true",
        200,
    )
    assert (request.raw, request.body) == (raw, json.loads(raw))
    assert (request.headers["x-api-key"], request.usage.fresh) == ("test", 1)


@pytest.mark.parametrize("path", PATHS)
def test_a_malformed_body_is_a_clear_400(http, path):
    for raw, message in [
        (b"{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[]", "body: Input should be an object"),
        (b"{}", "Field required"),
        (json.dumps(MISTYPED), ".0: Input should be an object"),
    ]:
        response = http.post(path, content=raw)
        assert response.status_code == 400
        assert message in response.text


def test_an_unknown_path_is_a_404(http):
    response = http.post("/v1/embeddings", json={})
    assert response.status_code == 404
    assert "/v1/embeddings" in response.text


def test_concurrent_cold_calls_all_write(monkeypatch, gpt):
    # Real time is replaced, so that no response begins until all 64 requests are in.
    time = Clock(0)
    all_arrived = threading.Barrier(64, action=lambda: time.advance(1), timeout=60)
    waiting = SimpleNamespace(sleep=lambda _: time() or all_arrived.wait())
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=time))
    monkeypatch.setattr(provider, "time", waiting)

    with Emulator(latency=1) as emulator, ThreadPoolExecutor(64) as pool:
        create = gpt.with_options(base_url=emulator.url).chat.completions.create
        list(pool.map(lambda _: create(**CHAT), range(64)))
        create(**CHAT)
    assert [r.usage.read for r in emulator.requests] == [0] * 64 + [2000]


def test_a_client_that_hangs_up_makes_no_noise(capfd, emulator, http):
    with socket.create_connection(("127.0.0.1", httpx.URL(emulator.url).port)) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
    assert http.post("/v1/chat/completions", json=CHAT).status_code == 200
    assert capfd.readouterr().err == ""


def test_stopping_closes_kept_alive_connections():
    with Emulator() as emulator:
        client = socket.create_connection(("127.0.0.1", httpx.URL(emulator.url).port), timeout=60)
        client.sendall(b"GET /nowhere HTTP/1.1\r\n\r\n")
        stream = client.makefile("rb")
        assert stream.readline() == b"HTTP/1.1 404 Not Found\r\n"
    with client, stream:
        assert b"Content-Length" in stream.read()


def test_misuse_says_what_to_do(emulator):
    with pytest.raises(RuntimeError, match="with Emulator"):
        _ = Emulator().url
    with pytest.raises(TypeError, match="A step is a str"):
        emulator.script({"name": "weather"})
    with pytest.raises(ValueError, match="400 to 599"):
        Failure(200, "fine")
