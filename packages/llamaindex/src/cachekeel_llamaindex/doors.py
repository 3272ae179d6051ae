"""The three ways to say which LLMs are stabilized."""

from contextlib import suppress
from typing import Any, TypeVar

from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.callbacks import CBEventType
from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from cachekeel import Stabilizer, default
from cachekeel.stabilizer import checked
from cachekeel_llamaindex.instrumentation import install
from cachekeel_llamaindex.selection import Holder, assign, inner_llms, registered

Llm = TypeVar("Llm", bound=BaseLLM)


def stabilize(llm: Llm, stabilizer: Stabilizer | None = None) -> Llm:
    """A stabilized copy of `llm`, of the same class. The original stays plain."""
    if not isinstance(llm, BaseLLM):
        raise TypeError(
            f"Cannot stabilize a {type(llm).__name__}. Pass a LlamaIndex LLM and build the "
            "engine or agent on the result, or call `register()`."
        )
    stabilizer = checked(stabilizer) or default()
    install()
    inner = {name: stabilize(each, stabilizer) for name, each in inner_llms(llm).items()}
    copy = llm.model_copy(update=inner)
    assign(copy, stabilizer)
    return copy


class Registration(Holder):
    def close(self) -> None:
        with suppress(ValueError):  # closed before
            registered.remove(self)

    def __enter__(self) -> Stabilizer:
        return self.stabilizer

    def __exit__(self, *_: object) -> None:
        self.close()


def register(stabilizer: Stabilizer | None = None) -> Registration:
    """Stabilize every LLM in the process, until the result is closed or its `with` block ends."""
    registration = Registration(stabilizer)
    install()
    registered.append(registration)
    return registration


class CacheCallbackHandler(Holder, BaseCallbackHandler):
    """Stabilizes each LLM whose `CallbackManager` holds it.

    Callback events carry neither the LLM nor its request, so the handler takes none: it works by
    being found in the manager as a call begins.
    """

    def __init__(self, stabilizer: Stabilizer | None = None) -> None:
        Holder.__init__(self, stabilizer)
        BaseCallbackHandler.__init__(self, list(CBEventType), list(CBEventType))
        install()

    def __reduce__(self) -> tuple[Any, ...]:
        """Through the constructor, so that it is installed in the process that unpickles it."""
        return type(self), (self.stabilizer,)

    def on_event_start(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        parent_id: str = "",
        **kwargs: Any,
    ) -> str:
        return event_id

    def on_event_end(self, *event: Any, **named: Any) -> None:
        pass

    def start_trace(self, *trace: Any, **named: Any) -> None:
        pass

    def end_trace(self, *trace: Any, **named: Any) -> None:
        pass
