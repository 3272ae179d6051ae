"""The two questions asked of a text: what looks volatile, and what is the value here."""

import re

from cachekeel.volatile.suspect import Suspect

_SHAPES = (
    r"(?P<timestamp>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)"
    r"|(?P<date>\d{4}-\d\d-\d\d)|(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|(?P<jwt>eyJ[\w-]+\.[\w-]+\.[\w-]+)|(?P<path>/tmp/[\w/.-]+)|(?P<address>0x[0-9a-f]{9,16})"
)


def suspects(text: str, now: float) -> list[Suspect]:
    """The values that look volatile on first sight, in order and not overlapping."""
    return [Suspect(str(match.lastgroup), *match.span()) for match in re.finditer(_SHAPES, text)]


def value_at(text: str, index: int) -> Suspect | None:
    """The value that covers a position known to have changed, by shape alone."""
    for match in re.compile(_SHAPES).finditer(text, max(0, index - 500), index + 500):
        if match.start() <= index < match.end():
            return Suspect(str(match.lastgroup), *match.span())
    return None
