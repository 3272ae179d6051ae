"""The odds that each candidate comes back, from its kind's record and its own."""

from collections.abc import Sequence
from math import inf

from cachekeel.planning.places import places
from cachekeel.planning.records import CacheState, Candidate, Prefix
from cachekeel.planning.reuse_stats import Odds, StatsByKind
from cachekeel.request.prompt import Prompt

# With no evidence, this makes the plan what the providers' default is: write all, for a short time.
_PRIOR = (0.5, 0.35)
_UNLIKELY = (0.1, 0.0)
# Of a prior, against outcomes. A wrong long write is dear, so its odds move slowly.
_SCOPE_WEIGHTS, _GROUP_WEIGHTS, _OWN_WEIGHT = (2.0, 15.0), (6.0, 15.0), 3
_TURNS_PER_END = 9  # follow-ups for each conversation that ends, once some reach a third turn
_LATE_SHARE = 0.2  # of one more follow-up, which steadies a pace taken from few
_WIDELY_SHARED = 3  # forks
_REUSED_HEADS = ("system-last again", "tools again")


def candidates(
    prompt: Prompt,
    found: Sequence[Prefix | None],
    state: CacheState,
    in_scope: StatsByKind,
    in_group: StatsByKind,
) -> tuple[Candidate, ...]:
    """`found` is what history has for each block. A new group starts from its scope's record."""

    def odds_of(kind: str, odds: Odds, hasty: bool = False) -> Odds:
        if stats := in_scope.get(kind):
            odds = stats.odds(odds, _SCOPE_WEIGHTS, state.visible, hasty)
        if stats := in_group.get(kind):
            odds = stats.odds(odds, _GROUP_WEIGHTS, state.visible, hasty)
        return odds

    arrival, is_unlikely = _arrival(prompt, found, state, in_scope)
    out, start, covered_from = [], 0, prompt.ends[-1] - _affordable(prompt, state)
    for index, place in places(prompt, found, state).items():
        prefix = found[index]
        place = prefix.place if prefix else place
        again = f"{place} again"
        paced = _paced(in_scope, place, again) if index >= prompt.head else _PRIOR
        later = odds_of(again, paced)
        if prefix is None:
            kind = f"{place} {arrival}" if index >= prompt.head else place
            prior = _PRIOR if arrival == "opening" else paced
            if is_unlikely and (index == len(found) - 1 or arrival == "alone"):
                prior = _UNLIKELY
            odds = odds_of(kind, prior, hasty=start >= covered_from)
            out.append(Candidate(index, place, kind, odds, later, 0))
        else:
            soon, late = how_soon(prompt, state, index, prefix)
            soons, lates = prefix.soon + soon, prefix.late + late
            odds = (
                (soons + _OWN_WEIGHT * later[0]) / (prefix.visits + _OWN_WEIGHT),
                (lates + _OWN_WEIGHT * later[1]) / (prefix.visits - soons + _OWN_WEIGHT),
            )
            leaves_here = index == state.known < len(found) - 1
            is_next_turn = prefix.turns > 0 and (prefix.visits == 1 or state.replies > 0)
            forks = prefix.forks + (leaves_here and not is_next_turn)
            out.append(Candidate(index, place, again, odds, odds, forks))
        start = prompt.ends[index]
    return tuple(out)


def how_soon(prompt: Prompt, state: CacheState, index: int, prefix: Prefix) -> tuple[bool, bool]:
    """Whether a prefix has come back within the short lifetime, or else within the long one.

    The provider may have seen it since, from other processes. That guess can make a return soon,
    which is the default's bet too. It argues for the dearer write only on a widely shared prefix.
    """
    lifetimes, waited = prompt.contract.lifetimes, prompt.at - prefix.seen
    is_own_history = state.replies and index >= prompt.head and not prefix.forks
    share = 1 / state.replies if is_own_history else state.visible  # each reply took a call
    soon = waited * share <= lifetimes[0].seconds
    waited *= share if prefix.forks >= _WIDELY_SHARED else 1
    return soon, not soon and waited <= lifetimes[-1].seconds


def _affordable(prompt: Prompt, state: CacheState) -> float:
    """The tokens that can go unwritten at no more than the default's cost, even if all come back.

    They are paid for by what this request reads and the default would write. The default reads
    only where an earlier request ended, and on Claude behind the tools and the system prompt.
    """
    contract, reach = prompt.contract, state.ended
    if not prompt.caching.implicit:
        reach = max(reach, prompt.head - 1 if state.known >= prompt.head - 1 else prompt.tools - 1)
    if state.live <= reach:
        return -inf
    extra = prompt.ends[state.live] - prompt.tokens_to(reach)
    return extra * (contract.lifetimes[0].write - contract.read) / (1 - contract.read)


def _paced(in_scope: StatsByKind, place: str, again: str) -> Odds:
    """People who were slow to follow up are slow the next time, if there is seen to be one."""
    later, first = in_scope.get(again), in_scope.get(f"{place} opening")
    if not (first and later and later.soon + later.late):
        return _PRIOR
    late, soon = first.late + later.late, first.soon + later.soon
    ends = (soon + late + 1) / _TURNS_PER_END
    return _PRIOR[0], (late + _LATE_SHARE) / (late + _LATE_SHARE + ends)


def _arrival(
    prompt: Prompt, found: Sequence[Prefix | None], state: CacheState, in_scope: StatsByKind
) -> tuple[str, bool]:
    """How a request stands to those before it, and whether its end is unlikely to return."""
    if not prompt.head and prompt.message_of(len(found) - 1) == 0:
        # Beside an agent, one bare message is a side call such as a summary. LangChain's
        # middleware leaves those unmarked, where implicit caching writes them.
        has_agent = any(map(in_scope.__contains__, _REUSED_HEADS))
        return "alone", has_agent and not prompt.caching.implicit
    known = found[state.known] if state.known >= prompt.head else None
    if known and state.replies == 1 and not (known.turns or known.forks):
        # The conversation went on without the end of its last request, as with retrieved passages.
        return "after a dropped end", state.sees_all
    if state.previous_turn or state.turns:
        return f"after {prompt.blocks[-1].role}", False
    # Replies that are new here are examples, or a conversation that another process has served.
    return "after unseen turns" if state.replies else "opening", False
