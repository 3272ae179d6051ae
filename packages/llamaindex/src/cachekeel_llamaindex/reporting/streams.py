"""Keeps a run current for work that is done after its span has closed.

The run is set around each step and never across a `yield`, where it would leak to the reader.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from inspect import isawaitable
from typing import Any

from cachekeel.runs import Run, current_run

_END = object()


def is_stream(result: object) -> bool:
    return isinstance(result, Iterator | AsyncIterator)


def carried(stream: Any, run: Run) -> Any:
    """The same stream, or the promise of one, read under `run`."""
    if isinstance(stream, Iterator):
        return _carried(stream, run)
    if isinstance(stream, AsyncIterator):
        return _carried_async(stream, run)
    return _carried_later(stream, run) if isawaitable(stream) else stream


def called(step: Callable[[], Any], run: Run | None) -> Any:
    """The result of `step` under `run`, which also holds while that result is awaited."""
    outer = current_run.get()
    current_run.set(run)
    try:
        result = step()
    finally:
        current_run.set(outer)
    return _awaited(result, run) if isawaitable(result) else result


async def _awaited(step: Awaitable[Any], run: Run | None) -> Any:
    outer = current_run.get()
    current_run.set(run)
    try:
        return await step
    finally:
        current_run.set(outer)


def _carried(stream: Iterator[Any], run: Run) -> Iterator[Any]:
    step = partial(next, stream, _END)
    while (item := called(step, run)) is not _END:
        yield item


async def _carried_async(stream: AsyncIterator[Any], run: Run) -> AsyncIterator[Any]:
    while (item := await _awaited(anext(stream, _END), run)) is not _END:
        yield item


async def _carried_later(stream: Awaitable[Any], run: Run) -> Any:
    return carried(await stream, run)
