"""`record=` files: a line of JSON for each call, for `cachekeel audit`.

Format version 1:

    {"cachekeel": 1, "at": epoch seconds, "api": ..., "provider": ... or null, "model": ...,
     "edited": whether we changed the request, "usage": {...} or null, "body": as it was written}
"""

import base64
import json
import os
import re
import stat
from functools import partial
from pathlib import Path
from typing import Any

from cachekeel.plain import Json
from cachekeel.prompt import Prompt
from cachekeel.report import Api, Usage

VERSION = 1
_OWNER_ONLY = 0o600
# Gateways take credentials in the body, and so do remote tools and data sources.
_SECRET = re.compile(r"(?i)api_?key|auth(orization|entication|_?config)|headers|secret|_token$")
_REMOTE_LISTS = ("data_sources", "mcp_servers", "tools")


def snapshot(body: Json) -> str:
    """The body as it is now, since the caller may change it before the reply has ended."""
    safe = {
        key: _without_secrets(value) if key in _REMOTE_LISTS else value
        for key, value in body.items()
        if not _SECRET.search(key)
    }
    return json.dumps(safe, default=_as_text, separators=(",", ":"))


def append(
    path: str | os.PathLike[str],
    api: Api,
    prompt: Prompt,
    edited: bool,
    usage: Usage | None,
    body: str,
) -> None:
    fields = {
        "cachekeel": VERSION,
        "at": prompt.at,
        "api": api,
        "provider": prompt.contract.provider,
        "model": prompt.contract.model,
        "edited": edited,
        "usage": usage and usage.model_dump(),
    }
    line = f'{json.dumps(fields, separators=(",", ":"))[:-1]},"body":{body}}}\n'.encode()
    with open(path, "a+b", buffering=0, opener=partial(os.open, mode=_OWNER_ONLY)) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_mode & 0o077:
            Path(path).chmod(_OWNER_ONLY)
        # A line that a full disk cut short must not swallow this one.
        if status.st_size and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n":
            line = b"\n" + line
        # One write in append mode, which the system does not interleave with another's.
        if file.write(line) != len(line):
            raise OSError("the record was cut short")


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_secrets(item) for item in value]
    if not isinstance(value, dict) or "properties" in value:  # a schema only names its fields
        return value
    return {key: _without_secrets(item) for key, item in value.items() if not _SECRET.search(key)}


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray) else repr(value)
