"""`init_chat_model(configurable_fields=...)`, which builds a new model for each call."""

from collections.abc import Callable
from functools import cache
from typing import Any

from cachekeel import Stabilizer
from cachekeel_langchain.models import note_missing_hook

Stabilize = Callable[[Any], Any]


class _Stabilizing:
    _cachekeel_stabilize: Stabilize

    def _model(self, *args: Any, **kwargs: Any) -> Any:
        return self._cachekeel_stabilize(super()._model(*args, **kwargs))  # type: ignore[misc]

    def with_config(self, *args: Any, **kwargs: Any) -> Any:
        return self._cachekeel_stabilize(super().with_config(*args, **kwargs))  # type: ignore[misc]

    def __getattr__(self, name: str) -> Any:
        attribute = super().__getattr__(name)  # type: ignore[misc]
        if name not in ("bind_tools", "with_structured_output"):
            return attribute
        # Like `with_config`, these return an instance of the plain class.
        return lambda *args, **kwargs: self._cachekeel_stabilize(attribute(*args, **kwargs))


def stabilized_configurable(model: Any, keel: Stabilizer | None, stabilize: Stabilize) -> Any:
    cls: type = type(model)
    if isinstance(model, _Stabilizing):
        if keel is None:
            return model
    elif hasattr(cls, "_model"):
        cls = _subclass(cls)
    else:
        note_missing_hook(keel, model, "_model")
        return model
    copy: Any = object.__new__(cls)
    vars(copy).update(vars(model), _cachekeel_stabilize=stabilize)
    return copy


@cache
def _subclass(cls: type) -> type:
    return type(cls.__name__, (_Stabilizing, cls), {"__module__": cls.__module__})
