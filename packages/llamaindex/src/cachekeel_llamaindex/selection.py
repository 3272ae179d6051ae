"""Which stabilizer serves an LLM: its own, its callback handler's or the registered one."""

from llama_index.core.base.llms.base import BaseLLM

from cachekeel import Stabilizer, default
from cachekeel.stabilizer import checked

# Among the private attributes, which copies keep and `to_dict` leaves out.
_OWN = "_cachekeel_stabilizer"


class Holder:
    """A callback handler or a registration."""

    def __init__(self, stabilizer: Stabilizer | None) -> None:
        self.stabilizer = checked(stabilizer) or default()


registered: list[Holder] = []


def assign(llm: BaseLLM, stabilizer: Stabilizer) -> None:
    private = {**(llm.__pydantic_private__ or {}), _OWN: stabilizer}
    object.__setattr__(llm, "__pydantic_private__", private)


def stabilizer_for(llm: BaseLLM) -> Stabilizer | None:
    own: Stabilizer | None = (llm.__pydantic_private__ or {}).get(_OWN)
    if own:
        return own
    # LlamaIndex lets an LLM lose its manager, and makes a new one inside the next call.
    handlers = getattr(vars(llm).get("callback_manager"), "handlers", ())
    for holder in (*handlers, *registered[-1:]):
        if isinstance(holder, Holder):
            return holder.stabilizer
    return None


def inner_llms(llm: BaseLLM) -> dict[str, BaseLLM]:
    """The LLMs that a wrapper such as `StructuredLLM` sends through, by field."""
    return {name: value for name, value in vars(llm).items() if isinstance(value, BaseLLM)}
