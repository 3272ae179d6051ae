"""Time that a test controls."""

import time


class Clock:
    """Stands in for `time.time`, and moves only when advanced."""

    def __init__(self, start: float | None = None) -> None:
        self._now = time.time() if start is None else start

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds
