"""What the detector reports."""

from typing import NamedTuple

ENVIRONMENT_KINDS = frozenset({"path", "host", "pid", "address"})


class Suspect(NamedTuple):
    """A value in a text; `start` and `end` count characters."""

    kind: str
    start: int
    end: int
