"""Which wire format answers which path."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cachekeel.testing.emulator.exchange import Call, Response
from cachekeel.testing.emulator.fields import RefusalError
from cachekeel.testing.emulator.wire import anthropic, chat, openai, responses


@dataclass(frozen=True)
class Route:
    pattern: str  # matches the whole of "METHOD /path"
    api: str
    serve: Callable[[Call], Response]
    error: Callable[[RefusalError], Response]


def _not_found(call: Call) -> Response:
    raise RefusalError(f"The emulator does not serve this method on {call.path}", 404)


_AZURE = r"(.*/deployments/(?P<deployment>[^/]+))?"
_VERTEX = r"/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)"

_ROUTES = (
    Route(r"POST .*/messages", "anthropic", anthropic.serve, anthropic.error),
    Route(rf"POST .*{_VERTEX}", "anthropic", anthropic.serve, anthropic.error),
    Route(rf"POST {_AZURE}.*/chat/completions", "openai-chat", chat.serve, openai.error),
    Route(rf"POST {_AZURE}.*/responses", "openai-responses", responses.serve, openai.error),
)
_UNKNOWN = Route("", "unknown", _not_found, openai.error)


def find_route(method: str, path: str) -> tuple[Route, dict[str, str]]:
    for route in _ROUTES:
        if found := re.fullmatch(route.pattern, f"{method} {path}"):
            return route, found.groupdict("")
    return _UNKNOWN, {}
