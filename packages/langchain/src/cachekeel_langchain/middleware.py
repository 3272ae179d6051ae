"""`CacheMiddleware`: `stabilize` for agents whose model is chosen as they run."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.language_models import BaseChatModel

from cachekeel import Stabilizer
from cachekeel.stabilizer import checked
from cachekeel_langchain.chains import stabilize

Reply = TypeVar("Reply")


class _Copy(NamedTuple):
    original: ref[BaseChatModel]
    settings: dict[str, Any]
    model: BaseChatModel


class CacheMiddleware(AgentMiddleware[Any, Any]):
    """Stabilizes the model of each call. List it after any middleware that swaps models."""

    def __init__(self, stabilizer: Stabilizer | None = None) -> None:
        super().__init__()
        self._keel = checked(stabilizer)
        # Kept, because a new copy for each call might open new connections. Models are unhashable.
        self._copies: dict[int, _Copy] = {}

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Reply]
    ) -> Reply:
        return handler(request.override(model=self._stabilized(request.model)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Reply]]
    ) -> Reply:
        return await self.wrap_model_call(request, handler)

    def _stabilized(self, model: BaseChatModel) -> BaseChatModel:
        copies, key = self._copies, id(model)
        if (known := copies.get(key)) and known.settings == vars(model):
            return known.model
        copy = stabilize(model, self._keel)
        if copy is not model:
            copies[key] = _Copy(ref(model, lambda _: copies.pop(key, None)), {**vars(model)}, copy)
        return copy
