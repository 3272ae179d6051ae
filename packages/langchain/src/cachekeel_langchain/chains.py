"""`stabilize`: a copy of a Runnable with every model in it stabilized."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableLambda
from langchain_core.runnables.configurable import RunnableConfigurableAlternatives
from langchain_core.runnables.history import RunnableWithMessageHistory
from pydantic import BaseModel

from cachekeel import Stabilizer
from cachekeel.stabilizer import checked
from cachekeel_langchain.configurable import stabilized_configurable
from cachekeel_langchain.models import Stabilized, note_left_plain, note_missing_hook, stabilized
from cachekeel_langchain.variables import PromptWatcher

AnyRunnable = TypeVar("AnyRunnable", bound=Runnable[Any, Any])

_STABILIZE_IT_FIRST = (
    "stabilize the model where it is made, as in `create_agent(stabilize(model))`; "
    "a model inside a function is out of reach."
)


def stabilize(runnable: AnyRunnable, stabilizer: Stabilizer | None = None) -> AnyRunnable:
    """A copy of a chat model, or of any Runnable with every chat model in it stabilized.

    A model that is stabilized already keeps its stabilizer unless another is given.
    """
    if not isinstance(runnable, Runnable):
        raise TypeError(
            f"stabilize takes a chat model or a Runnable, not {type(runnable).__name__}. Make a "
            "model from a name with `init_chat_model`, and wrap an SDK client with "
            "`Stabilizer.wrap`."
        )
    walk = _Walk(checked(stabilizer))
    result = walk.visit(runnable)
    if not walk.met_model:
        message = f"no supported model was found in this {type(runnable).__name__}."
        note_left_plain(stabilizer, message, _STABILIZE_IT_FIRST)
    elif walk.met_prompt:
        result = _watched(result)
    return cast("AnyRunnable", result)


class _Walk:
    """Copies only what leads to a model, and shares the rest with the original."""

    def __init__(self, keel: Stabilizer | None) -> None:
        self.met_model = self.met_prompt = False
        self._keel = keel
        self._copies: dict[int, Any] = {}

    def visit(self, value: Any) -> Any:
        if isinstance(value, Runnable):
            if id(value) not in self._copies:
                self._copies[id(value)] = value  # ends a cycle
                self._copies[id(value)] = self._runnable(value)
            return self._copies[id(value)]
        if type(value) is dict:
            changes = self._changes(value)
            return value | changes if changes else value
        if type(value) in (list, tuple):
            changes = self._changes(dict(enumerate(value)))
            items = (changes.get(index, item) for index, item in enumerate(value))
            return type(value)(items) if changes else value
        return value

    def _changes(self, parts: dict[Any, Any]) -> dict[Any, Any]:
        return {key: new for key, old in parts.items() if (new := self.visit(old)) is not old}

    def _runnable(self, runnable: Any) -> Any:
        if isinstance(runnable, BaseChatModel):
            self.met_model = True
            return stabilized(runnable, self._keel)
        if isinstance(runnable, BasePromptTemplate):
            self.met_prompt = True
            return runnable
        if isinstance(runnable, RunnableWithMessageHistory):
            return self._with_history(runnable)
        if isinstance(runnable, BaseModel):
            return self._composite(runnable)
        if isinstance(runnable, RunnableLambda):
            self._look_behind(runnable)
        # By name, since importing these classes loads packages that a chain may have no use for.
        elif _is_a(runnable, "_ConfigurableModel"):
            self.met_model = True
            return stabilized_configurable(runnable, self._keel, partial(_visited, self._keel))
        elif _is_a(runnable, "Pregel"):
            return self._graph(runnable)
        return runnable

    def _composite(self, runnable: BaseModel) -> Any:
        fields = type(runnable).model_fields
        parts = {name: value for name, value in vars(runnable).items() if name in fields}
        changes = self._changes(parts)
        if isinstance(runnable, RunnableConfigurableAlternatives):
            changes["alternatives"] = {
                key: each if isinstance(each, Runnable) else partial(_built, self._keel, each)
                for key, each in self.visit(runnable.alternatives).items()
            }
        return runnable.model_copy(update=changes) if changes else runnable

    def _with_history(self, runnable: Any) -> Any:
        """It hides its chain in two closures, behind a lambda that picks the sync or async one."""
        try:
            picker = runnable.bound.bound.last.bound
            sync, later = (
                each.__closure__[0].cell_contents for each in (picker.func, picker.afunc)
            )
        except (AttributeError, TypeError):
            self.met_model = True
            note_missing_hook(self._keel, runnable, "check_sync_or_async")
            return runnable
        sync, later = self.visit(sync), self.visit(later)

        async def pick_async(_: object) -> Any:
            return later

        replacement = self._copies[id(picker)] = copy(picker)
        replacement.func, replacement.afunc = lambda _: sync, pick_async
        return self._composite(runnable)

    def _graph(self, graph: Any) -> Any:
        changes = self._changes({name: node.bound for name, node in graph.nodes.items()})
        nodes = {name: graph.nodes[name].copy({"bound": new}) for name, new in changes.items()}
        return graph.copy({"nodes": graph.nodes | nodes}) if nodes else graph

    def _look_behind(self, function: RunnableLambda[Any, Any]) -> None:
        """A model that a function refers to cannot be replaced, but the user can be told."""
        behind = _Survey(None)
        behind.visit(function.deps)
        self.met_model |= behind.met_model
        self.met_prompt |= behind.met_prompt
        for name in behind.plain:
            message = f"a {name} that {function.get_name()} calls was left as it is."
            note_left_plain(self._keel, message, _STABILIZE_IT_FIRST)


class _Survey(_Walk):
    """Names the plain models, and stabilizes none."""

    plain: tuple[str, ...] = ()

    def _runnable(self, runnable: Any) -> Any:
        if isinstance(runnable, RunnableLambda):
            self.visit(runnable.deps)
        elif isinstance(runnable, BaseChatModel):
            self.met_model = True
            self.plain += () if isinstance(runnable, Stabilized) else (type(runnable).__name__,)
        else:
            super()._runnable(runnable)
        return runnable


def _is_a(runnable: object, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in type(runnable).__mro__)


def _visited(keel: Stabilizer | None, runnable: Any) -> Any:
    return _Walk(keel).visit(runnable)


def _built(keel: Stabilizer | None, factory: Callable[[], Any]) -> Any:
    return _visited(keel, factory())


class _QuietWatcher(PromptWatcher):
    ignore_llm = ignore_chat_model = True  # spares a call for each streamed token


_WATCHER = _QuietWatcher()


def _watching(_: RunnableConfig) -> RunnableConfig:
    return {"callbacks": [_WATCHER]}


class _Watched(RunnableBinding[Any, Any]):
    def to_json(self) -> Any:
        """A dump holds no trace of Cachekeel, and so loads anywhere."""
        others = [each for each in self.config_factories if each is not _watching]
        if not (self.kwargs or self.config or others):
            return self.bound.to_json()  # type: ignore[attr-defined]
        return RunnableBinding(**{**dict(self), "config_factories": others}).to_json()


def _watched(chain: Any) -> Any:
    if isinstance(chain, _Watched):
        return chain
    if _is_a(chain, "Pregel"):  # a binding would hide the graph from a parent graph
        return chain.with_config(callbacks=[_WATCHER])
    # Not `with_config`, whose callbacks would replace those inherited from an enclosing run.
    return _Watched(bound=chain, config_factories=[_watching])
