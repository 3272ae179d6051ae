"""Gemini's explicit cache: `cachedContents`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from cachekeel.testing.emulator.blocks import count_tokens
from cachekeel.testing.emulator.cache import Usage
from cachekeel.testing.emulator.exchange import Call, Response, json_response
from cachekeel.testing.emulator.fields import Field, Json, RefusalError
from cachekeel.testing.emulator.script import new_id
from cachekeel.testing.emulator.wire import google

_IMPLICIT_ONLY = r"gemini-4.*(carbon|hydrogen|neon)|gemini-helium"
_DEFAULT_SECONDS = 3600


@dataclass
class CachedContent:
    name: str
    body: Field
    tokens: int
    created: float
    updated: float
    expires: float


def create(call: Call) -> Response:
    body = call.body
    body.allow_cache_fields()
    model, tokens = google.read_model(body["model"].text()), count_tokens(google.read_blocks(body))
    if model.matches(_IMPLICIT_ONLY):
        body["model"].refuse(f"{model.name} is not supported for createCachedContent")
    if tokens < model.minimum:
        raise RefusalError(
            f"Cached content is too small. total_token_count={tokens}, "
            f"min_total_token_count={model.minimum}"
        )
    expires = _expiry(call) or call.now + _DEFAULT_SECONDS
    call.account.script.fail_if_due()
    key = new_id("")
    name = f"{call.route['parent']}cachedContents/{key}"
    cached = call.account.stored[key] = CachedContent(
        name, body, tokens, call.now, call.now, expires
    )
    # Creation is billed, but is no input that a caller without caching would have sent.
    return json_response(_resource(cached), Usage(0, 0, 0, cost=tokens))


def get(call: Call) -> Response:
    call.account.script.fail_if_due()
    return json_response(_resource(find(call, call.path)))


def patch(call: Call) -> Response:
    expires = _expiry(call) or call.body["ttl"].refuse("either it or expireTime is required")
    call.account.script.fail_if_due()
    cached = find(call, call.path)
    cached.updated, cached.expires = call.now, expires
    return json_response(_resource(cached))


def delete(call: Call) -> Response:
    call.account.script.fail_if_due()
    del call.account.stored[_key(find(call, call.path).name)]
    return json_response({})


def find(call: Call, name: str) -> CachedContent:
    cached = call.account.stored.get(_key(name))
    if not isinstance(cached, CachedContent) or cached.expires < call.now:
        on_vertex = "/projects/" in call.path
        message = f"CachedContent not found (or permission denied): {name}"
        raise RefusalError(message, 404 if on_vertex else 403)
    return cached


def _key(name: str) -> str:
    return name.rpartition("/")[2]


def _expiry(call: Call) -> float | None:
    if ttl := call.body["ttl"]:
        if not re.fullmatch(r"\d{1,9}(\.\d+)?s", ttl.text()):
            ttl.refuse("should be a duration such as '300s'")
        return call.now + float(ttl.text()[:-1])
    if not (moment := google.member(call.body, "expireTime")):
        return None
    try:
        return datetime.fromisoformat(moment.text()).timestamp()
    except ValueError:
        moment.refuse("should be an RFC 3339 timestamp")


def _resource(cached: CachedContent) -> Json:
    times = {
        "createTime": cached.created,
        "updateTime": cached.updated,
        "expireTime": cached.expires,
    }
    return {
        "name": cached.name,
        "model": cached.body["model"].value,
        "displayName": google.member(cached.body, "displayName").value or "",
        "usageMetadata": {"totalTokenCount": cached.tokens},
        **{name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in times.items()},
    }
