"""Which parts of a text to scan during a call, when scanning all of it would hold the call up.

A scan takes some microseconds for each digit, which is half a second for 200 KB of logs. A finding
needs only a few values, so such a text is sampled: a few lines from each end, and the lines with a
rare cue. In a table of old orders, `Current time: 14:21` holds the only time of day and is read
wherever it stands. A value that the sample misses is still reported once it is seen to change.
"""

import string
import time
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import AnyStr

from cachekeel.diagnosis.volatile.anchors import fold
from cachekeel.diagnosis.volatile.suspect import Span

# Work is counted in digits. A slash may begin a path, and costs about as much.
_WHOLE_TEXT_WORK = 600
_SAMPLE_WORK = 160
_CHARACTERS_PER_DIGIT = 300  # of prose, that take as long to scan as one digit
_LINE_WORK = 4
_REACH = 80  # characters of a long line that are read on each side of a cue or a digit
_MOST_HITS = 12  # a cue that is more frequent is part of the data, or an everyday word
_CUES = (b"current time", b"current date", b"today", b"00:00", b"session", b"/tmp/")
_UUID_CUE = b"-0000-0000-0000-"
_HEX_AS_ZERO = bytes.maketrans(string.hexdigits.encode(), b"0" * len(string.hexdigits))


def spans_to_scan(text: str, now: float) -> list[Span]:
    """In order and not overlapping. An ordinary prompt is one span, from end to end."""
    folded = fold(text)
    prose_work = len(text) // _CHARACTERS_PER_DIGIT
    if prose_work < _WHOLE_TEXT_WORK and prose_work + _work(folded) < _WHOLE_TEXT_WORK:
        return [(0, len(text))]
    cued = (_line_at(folded, index) for index in _rarest_cues(text, folded, now))
    in_turn = zip_longest(cued, _from_start(folded), _from_end(folded))
    chosen: set[Span] = set()
    work = 0
    for start, end in filter(None, chain.from_iterable(in_turn)):
        if (start, end) not in chosen:
            chosen.add((start, end))
            work += _LINE_WORK + _work(folded[start:end])
        # However dense they are, the rarest cue and both ends are read.
        if work > _SAMPLE_WORK and len(chosen) >= 3:
            break
    return _merged(sorted(chosen))


def _work(folded: bytes) -> int:
    return folded.count(b"0") + folded.count(b"/")


def _rarest_cues(text: str, folded: bytes, now: float) -> Iterator[int]:
    hits = [
        _hits(text, str(time.gmtime(now).tm_year)),
        *(_hits(folded, cue) for cue in _CUES),
        _hits(folded.translate(_HEX_AS_ZERO), _UUID_CUE),
    ]
    hits.sort(key=len)
    return chain.from_iterable(hits)


def _hits(text: AnyStr, cue: AnyStr) -> list[int]:
    found: list[int] = []
    # Data has a small alphabet, and one character is looked for many times faster than a word.
    if not all(map(text.__contains__, cue)):
        return found
    index = -1
    while len(found) < _MOST_HITS and (index := text.find(cue, index + 1)) >= 0:
        found.append(index)
    return found


def _from_start(folded: bytes) -> Iterator[Span]:
    end = 0
    while (digit := folded.find(b"0", end)) >= 0:
        start, end = _line_at(folded, digit)
        yield start, end


def _from_end(folded: bytes) -> Iterator[Span]:
    start = len(folded)
    while (digit := folded.rfind(b"0", 0, start)) >= 0:
        start, end = _line_at(folded, digit)
        yield start, end


def _line_at(folded: bytes, index: int) -> Span:
    """Of a long line, only the words near `index`."""
    low, high = max(index - _REACH, 0), min(index + _REACH, len(folded))
    start, end = folded.rfind(b"\n", low, index), folded.find(b"\n", index, high)
    if start < 0 < low:
        start = folded.find(b" ", low, index)
    if end < 0 and high < len(folded):
        end = folded.rfind(b" ", index + 1, high)
    return low if start < 0 else start + 1, high if end < 0 else end


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
