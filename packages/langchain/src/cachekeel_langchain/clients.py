"""The SDK clients that a chat model holds, found by what they are and not by the model's class."""

from functools import cache, cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel

from cachekeel import Stabilizer
from cachekeel.clients import unwrap


def wrap_clients(model: BaseChatModel, keel: Stabilizer) -> bool:
    """Put stabilized clients into `model`, which must be ours. False if it holds none."""
    hint = getattr(model, "base_model_id", None)  # what the user says is behind a Bedrock ARN
    copies: dict[int, Any] = {}

    def wrapped(client: object) -> Any:
        if id(client) not in copies:
            try:
                copies[id(client)] = keel.wrap(client, model=hint)
            except TypeError:  # an HTTP client, or another service's
                copies[id(client)] = None
        return copies[id(client)]

    # Lazy clients are set in the instance: ChatAnthropic takes an override in its class, or a
    # `client=` argument, for a foreign server, and stops checking for truncated streams.
    for name in _lazy_clients(type(model)):
        getattr(model, name)
    replacements = []
    for holder in _holders(model):
        for name, value in _clients_in(holder):
            if client := wrapped(value):
                replacements.append((holder, name, client))
            elif (owner := _owner_of(value)) and (client := wrapped(owner)):
                replacements.append((holder, name, type(value)(client)))
    for holder, name, replacement in replacements:
        holder[name] = replacement
    return bool(replacements)


def unwrap_clients(model: BaseChatModel) -> None:
    """Undo `wrap_clients`. Lazy clients are dropped, since they cannot be pickled."""
    for name in _lazy_clients(type(model)):
        vars(model).pop(name, None)
    for holder in _holders(model):
        for name, value in _clients_in(holder):
            owner = _owner_of(value)
            holder[name] = unwrap(value) if unwrap(owner) is owner else type(value)(unwrap(owner))


def _holders(model: BaseChatModel) -> tuple[dict[str, Any], ...]:
    return vars(model), model.__pydantic_private__ or {}


def _clients_in(holder: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in holder.items() if name.endswith("client") and value]


def _owner_of(resource: object) -> object:
    """ChatOpenAI's `client` is the resource `chat.completions`, bound to the real client."""
    return getattr(resource, "__dict__", {}).get("_client")


@cache
def _lazy_clients(cls: type) -> list[str]:
    names = (name for name in dir(cls) if name.endswith("client"))
    return [name for name in names if isinstance(getattr(cls, name, None), cached_property)]
