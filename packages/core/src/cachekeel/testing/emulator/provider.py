"""The emulator as its users see it."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from cachekeel.testing.emulator.cache import PrefixCache, Usage
from cachekeel.testing.emulator.exchange import Account, Call, Response
from cachekeel.testing.emulator.fields import Field, RefusalError
from cachekeel.testing.emulator.routes import find_route
from cachekeel.testing.emulator.script import Step
from cachekeel.testing.emulator.server import serving


@dataclass(frozen=True)
class Request:
    """One request as it arrived. `usage` is None where nothing was billed."""

    api: str
    method: str
    path: str
    headers: Mapping[str, str] = field(repr=False)
    raw: bytes = field(repr=False)
    body: Any = field(repr=False)
    status: int
    usage: Usage | None


class Emulator:
    """A provider on loopback with a real prefix cache. Point an SDK client at `url`.

    Cache entries age by `clock`. Each response begins after `latency` real seconds.
    """

    def __init__(self, clock: Callable[[], float] = time.time, latency: float = 0.0) -> None:
        if latency < 0:
            raise ValueError(f"latency is in seconds and cannot be negative, got {latency}.")
        self.requests: list[Request] = []
        self._clock = clock
        self._latency = latency
        self._account = Account(PrefixCache(latency))
        self._lock = threading.Lock()
        self._running = ExitStack()
        self._url: str | None = None

    def __enter__(self) -> Self:
        self._url = self._running.enter_context(serving(self._respond))
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    @property
    def url(self) -> str:
        if self._url is None:
            raise RuntimeError("The emulator has not started. Use `with Emulator() as emulator:`.")
        return self._url

    @property
    def hit_rate(self) -> float:
        """The share of all input tokens in `requests` that were read from the cache."""
        return self._per_token(lambda usage: usage.read, default=0.0)

    @property
    def bill(self) -> float:
        """The input cost of `requests`, as a share of their cost with no caching."""
        return self._per_token(lambda usage: usage.cost, default=1.0)

    def script(self, *steps: Step) -> None:
        """Queue the next replies: texts, tool calls, lists of tool calls or failures."""
        with self._lock:
            self._account.script.extend(steps)

    def _per_token(self, amount: Callable[[Usage], float], default: float) -> float:
        usages = [request.usage for request in self.requests if request.usage]
        tokens = sum(usage.total for usage in usages)
        return sum(map(amount, usages)) / tokens if tokens else default

    def _respond(self, method: str, target: str, headers: dict[str, str], raw: bytes) -> Response:
        path = unquote(target.partition("?")[0])
        route, named = find_route(method, path)
        body = None
        with self._lock:
            try:
                body = _parse(raw) if raw or method == "POST" else None
                response = route.serve(Call(path, named, Field(body), self._clock(), self._account))
            except RefusalError as refusal:
                response = route.error(refusal)
            self.requests.append(
                Request(
                    route.api, method, target, headers, raw, body, response.status, response.usage
                )
            )
        time.sleep(self._latency)
        return response


def _parse(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"The request body is not valid JSON: {error}") from error
