"""The one rule: choose the markers and lifetimes with the lowest expected cost.

The blocks between two candidates are a stretch, and each stretch has an expected gain from being
written. We write up to where the running sum of those gains peaks, and use the long lifetime up
to where its extra gain peaks. Markers ahead of the deepest one cost nothing, so the remaining
slots go where requests are most likely to part.
"""

from bisect import bisect_left, insort
from collections.abc import Collection
from math import inf
from operator import attrgetter
from typing import NamedTuple

from cachekeel.planning.records import CacheState
from cachekeel.providers.contract import Lifetime
from cachekeel.request.prompt import Prompt

_SUREST = 0.985  # no prefix is counted on to come back for ever
_LONG_MARGIN = 0.04  # where the lifetimes are about level, the default's is kept
_MOST_SHARERS = 20
# Requests that leave at a block with no sign of it, and at the head, which the default marks.
_UNFORESEEN, _AT_THE_HEAD = 0.1, 0.4
_FORKS = attrgetter("forks")


class Stretch(NamedTuple):
    """Gains are for each token, in multiples of the plain input price."""

    end: int
    short_gain: float  # of a short write, against none
    long_gain: float  # of a long write, against a short one
    visits: float  # by later requests
    forks: int


class Extent(NamedTuple):
    end: int  # the deepest block to have in the cache after this call
    long_end: int  # the deepest to have there for the long lifetime
    gain: float  # of the writes that this takes, in plain input tokens


def stretches(prompt: Prompt, state: CacheState, lifetimes: tuple[Lifetime, ...]) -> list[Stretch]:
    read, short, long = prompt.contract.read, lifetimes[0].write, lifetimes[-1].write
    only_long, has_choice = lifetimes[0].long, len(lifetimes) > 1
    out = []
    soon = returns = 1.0 if prompt.caching.warms else 0.0
    for block, _, _, odds, later_odds, forks in reversed(state.candidates):
        (next_soon, next_late), (later_soon, later_late) = odds, later_odds
        # A prefix comes back whenever a longer one does.
        returns = max(returns, next_soon + (1 - next_soon) * next_late)
        soon = returns if only_long else max(soon, next_soon)
        if (again := later_soon + (1 - later_soon) * later_late) > _SUREST:
            later_soon, again = later_soon * _SUREST / again, _SUREST
        later_soon = again if only_long else later_soon
        later_late, visits = again - later_soon, 1 / (1 - again)

        # What a token costs from its next visit on, by the state in which that visit finds it.
        uncached = min(1, short - later_soon * (short - read)) * visits
        in_short = (read + later_late * uncached) / (1 - later_soon)
        short_gain, long_gain = soon * (uncached - in_short) - (short - 1), 0.0
        if has_choice:
            in_long = read * visits
            uncached = min(uncached, long + again * in_long)
            in_short = (read + later_late * uncached) / (1 - later_soon)
            saved = returns * (uncached - in_long) - soon * (uncached - in_short)
            long_gain = saved - (long - short) - _LONG_MARGIN
        out.append(Stretch(block, short_gain, long_gain, returns * visits, forks))
    out.reverse()
    return out


def extent(prompt: Prompt, state: CacheState, along: list[Stretch]) -> Extent:
    contract = prompt.contract
    rewrite = contract.lifetimes[0].write - contract.read
    # Another process may have sent the last turn, and then has this conversation cached for less.
    risk = rewrite * (1 - state.visible) if state.answered > state.known else 0.0
    best = Extent(state.live, state.live_long, 0.0)
    long_end, start = state.live_long, 0
    gain = long_gain = best_long_gain = 0.0
    for position, (end, short_rate, long_rate, _, _) in enumerate(along):
        tokens, start = max(prompt.ends[end] - start, 1), prompt.ends[end]
        if end > state.live:
            gain += tokens * short_rate
            long_gain += tokens * (long_rate - risk * (end >= prompt.head))
            if long_gain > best_long_gain:
                best_long_gain, long_end = long_gain, end
            if gain + best_long_gain > best.gain:
                best = Extent(end, long_end, gain + best_long_gain)
        elif end > state.live_long and long_rate < rewrite:
            # A long write bills again all that is cached for less. That is paid once, for all the
            # requests that will share the stretch, taken to be twice as many as have so far.
            sharers = 1 + min(2 * max(map(_FORKS, along[position:])), _MOST_SHARERS)
            long_gain += tokens * (long_rate - rewrite) / sharers
    return best


def forks(prompt: Prompt, along: list[Stretch], marked: Collection[int], slots: int) -> list[int]:
    """The blocks ahead of the deepest marker on which further ones would save most."""
    if not slots or not marked:
        return []
    taken, leavers, behind = sorted(marked), {}, 0.0
    for end, _, _, own_visits, _ in reversed(along):
        visits = max(own_visits, behind)  # whoever visits a longer prefix visits this one too
        if end < taken[-1] and end not in marked:
            unforeseen = _AT_THE_HEAD if end == prompt.head - 1 else _UNFORESEEN
            leavers[end] = visits - behind + unforeseen
        behind = visits
    if len(leavers) <= slots:
        return [*reversed(leavers)]
    chosen = []
    for _ in range(slots):
        chosen.append(best := _worthiest(prompt, leavers, taken))
        insort(taken, best)
        del leavers[best]
    return chosen


def _worthiest(prompt: Prompt, leavers: dict[int, float], marked: list[int]) -> int:
    """A marker gives the tokens since the last one to the requests that leave before the next.

    `leavers` has the unmarked blocks, the deepest first, and `marked` is sorted.
    """
    best, most, before, start, served = -1, -inf, marked[-1], 0, 0.0
    for index, count in leavers.items():
        if index < before:
            ahead = bisect_left(marked, index)
            before = marked[ahead - 1] if ahead else -1
            start, served = prompt.tokens_to(before), 0.0
        served += count
        if (worth := (prompt.ends[index] - start) * served) >= most:
            best, most = index, worth
    return best
