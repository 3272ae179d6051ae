"""The anthropic and openai SDKs, which one generator builds and which share their insides.

Overrides go on a fresh copy and not in a subclass, because the SDKs look at their own class.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction
from typing import Any
from weakref import WeakMethod, ref

import orjson

from cachekeel.clients import wrap as wrap_any
from cachekeel.clients.credentials import identify
from cachekeel.clients.exchange import conclude, concluded, exchange
from cachekeel.endpoint import endpoint_at
from cachekeel.pipeline import Call
from cachekeel.pipeline.workspace import Workspace
from cachekeel.plain import Json, given
from cachekeel.steps import Steps, run, run_async

_APIS = {
    "/v1/messages": "anthropic",
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
}
_CLOUDS = {
    "AnthropicBedrock": "bedrock",
    "AnthropicVertex": "vertex",
    "AnthropicFoundry": "foundry",
}
_sending: ContextVar[Call | None] = ContextVar("cachekeel_sending", default=None)


def wrap(original: Any, shared: Workspace, model: str | None) -> Any:
    client = original.copy()
    plain_post, plain_copy = client.post, client.copy
    cloud = next((name for cls, name in _CLOUDS.items() if cls in type(client).__name__), None)
    drive = run_async if iscoroutinefunction(plain_post) else run

    def post(path: str, **arguments: Any) -> Any:
        api, body = _APIS.get(path.partition("?")[0]), arguments.get("body")
        if api is None or not isinstance(body, Mapping):
            return plain_post(path, **arguments)
        options = dict(arguments.get("options") or {})
        # `extra_body` would be merged behind our back, and may hold the user's cache fields.
        body = {**body, **(options.pop("extra_json", None) or {})}
        body = {key: value for key, value in body.items() if given(value)}
        host = client.base_url.host
        account, subscription = identify(client, host, options.get("headers"))
        provider = shared.options.provider or cloud
        call = Call(shared, body, endpoint_at(api, host, provider, account, subscription, model))
        send = partial(plain_post, path, **{**arguments, "options": options})
        return drive(_posted(call, send, bool(arguments.get("stream"))))

    def copy(**options: Any) -> Any:
        return wrap_any(plain_copy(**options), shared, model)

    client.post = post
    client.copy = client.with_options = copy
    # Resources bind `post` when they are made, and the cloud clients make theirs at once.
    for name, resource in list(vars(client).items()):
        if getattr(resource, "_client", None) is client and "_post" in vars(resource):
            setattr(client, name, type(resource)(client))
    # Every reply and stream event passes here as plain JSON. Without it, usage is unknown.
    if process := getattr(client, "_process_response_data", None):
        client._process_response_data = partial(_overheard, process)
    return client


def _overheard(process: Callable[..., Any], **arguments: Any) -> Any:
    if call := getattr(arguments.get("response"), "_cachekeel_call", None) or _sending.get():
        call.hear(arguments.get("data"))
    return process(**arguments)


def _posted(call: Call, post: Callable[..., Any], streamed: bool) -> Steps[Any]:
    def send(body: Json) -> Steps[Any]:
        outer = _sending.get()
        _sending.set(call)
        try:
            return (yield partial(post, body=body))
        finally:
            _sending.set(outer)

    reply = yield from exchange(call, send, lambda error: getattr(error, "status_code", None))
    response = getattr(
        reply, "http_response", getattr(reply, "response", None) if streamed else None
    )
    if response is None:
        yield from concluded(call)
    elif streamed:
        response._cachekeel_call = call
        _after(response, "close", "aclose", lambda _: conclude(call))
        yield from call.share()
    elif response.is_closed:
        call.hear(response, _json)
        yield from concluded(call)
    else:  # `with_streaming_response`, whose body is not read yet
        _after(response, "read", "aread", partial(_read_late, call))
        yield from call.share()
    return reply


def _json(response: Any) -> object:
    return orjson.loads(response.content) if b'"usage"' in response.content else None


def _read_late(call: Call, response: Any) -> None:
    call.hear(response, _json)
    conclude(call)


def _after(response: Any, name: str, async_name: str, then: Callable[[Any], None]) -> None:
    """Held weakly, so that a dropped stream is closed as promptly as without us."""
    alive = ref(response)
    method, async_method = (WeakMethod(getattr(response, each)) for each in (name, async_name))

    def hooked() -> Any:
        try:
            return method()()  # type: ignore[misc]
        finally:
            then(alive())

    async def hooked_async() -> Any:
        try:
            return await async_method()()  # type: ignore[misc]
        finally:
            then(alive())

    setattr(response, name, hooked)
    setattr(response, async_name, hooked_async)
