"""What history keeps about a prefix, and what it says about a request."""

from dataclasses import dataclass
from typing import NamedTuple

from cachekeel.planning.reuse_stats import Odds

_NEARLY_ALL = 0.9


@dataclass(slots=True)
class Prefix:
    """A run of blocks from the start of a request. History knows it by its digest."""

    seen: float
    place: str = "middle"  # where it ended in the first request that had it
    visits: int = 1
    soon: int = 0  # of its returns, those within the short lifetime
    late: int = 0  # and those after it, but within the long one
    forks: int = 0  # requests that shared this much with an earlier one, and no more
    turns: int = 0  # the requests that led up to it, if one ended here
    awaited: tuple[int, str] | None = None  # the group and kind whose stats count its return
    given_up: bool = False  # those stats have already counted it as a loss
    until: float = 0.0  # when its cache entry expires; 0 if it never had one
    lifetime: int = 0
    tokens: int = 0  # by the provider's count, where that is known


class Candidate(NamedTuple):
    """A block that could take a marker, and how likely the prefix that it ends is to come back."""

    block: int
    place: str
    kind: str  # prefixes of one kind tend to share a fate, so reuse is counted by kind
    odds: Odds
    later_odds: Odds  # for each return after the next
    forks: int


class CacheState(NamedTuple):
    """Positions are block indexes, with -1 for none."""

    group: int = 0  # requests that begin alike, whose reuse is counted together
    known: int = -1  # the deepest block that was sent before
    ended: int = -1  # the deepest at which a request has ended
    turns: int = 0  # the requests that led up to `known`, if one ended there
    replies: int = 0  # the model's turns behind `known`
    cached: tuple[int, ...] = ()  # every block that ends a live cache entry
    live: int = -1  # the deepest of those
    live_long: int = -1  # the deepest that has the long lifetime
    live_tokens: int = 0
    expired: int = -1  # a deeper one whose entry has expired
    arriving: int = -1  # a deeper one that a call in flight is writing
    forked: tuple[int, ...] = ()  # the blocks behind which earlier requests have parted
    awaited: tuple[int, ...] = ()  # the blocks whose return some stats are waiting for
    candidates: tuple[Candidate, ...] = ()
    answered: int = -1  # where the conversation's previous request ended
    previous_turn: tuple[int, ...] = ()  # the prefixes that were new in that request
    results_premium: float = 0.0  # in tokens: what a marker adds to the bill of server tools
    visible: float = 1.0  # the share of returns that come to this process

    @property
    def sees_all(self) -> bool:
        """Whether no other process shares the traffic. One that does may get this request too."""
        return self.visible >= _NEARLY_ALL
