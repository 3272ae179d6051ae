"""What was sent and when, what is cached until when, and how often prefixes come back.

It holds digests, times and counts, never text.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cachekeel.concurrency.locks import new_lock
from cachekeel.concurrency.lru import Lru
from cachekeel.planning.cache_entries import renew_entries, results_premium
from cachekeel.planning.odds import candidates, how_soon
from cachekeel.planning.records import CacheState, Prefix
from cachekeel.planning.reuse_stats import ReuseStats, StatsByKind, Visibility, step_of
from cachekeel.reporting.report import Usage
from cachekeel.request.prompt import WIDEST_SCALE, Marks, Prompt

_PREFIXES = 40_000
_GROUPS = 2_000
_ENDING_BLOCKS = 3
_LEARNING_RATE = 0.2
_NOISE = 16  # tokens
_64_BITS = (1 << 64) - 1
_UNSHARED = Visibility()


class Changes(NamedTuple):
    """What remembering a request changed, for the shared store."""

    prefixes: set[int]
    stats: set[tuple[int, str]]  # a group or the scope, and a kind


class History:
    def __init__(self, counts_reuse: bool) -> None:
        """Only a planner needs the odds of reuse, and they are most of the work here."""
        self._counts_reuse = counts_reuse
        self._prefixes: Lru[int, Prefix] = Lru(_PREFIXES)
        # By group, and by scope for all its groups together: a new group starts from those.
        self._stats: Lru[int, StatsByKind] = Lru(_GROUPS)
        self._visibility: Lru[int, Visibility] = Lru(_GROUPS)
        # From a request's last blocks to its new prefixes. The next turn has those blocks even
        # where its prefix has broken.
        self._endings: Lru[int, tuple[int, ...]] = Lru(_PREFIXES // 4)
        self._least_reads: Lru[int, float] = Lru(_GROUPS)  # of those above a prefix's estimate
        self._premiums: Lru[int, float] = Lru(_GROUPS)
        self._lock = new_lock()

    def look_up(self, prompt: Prompt) -> CacheState:
        """Changes nothing."""
        found, now = [*map(self._prefixes.get, prompt.digests)], prompt.at
        known = ended = live_long = expired = -1
        short = prompt.contract.lifetimes[0].seconds
        cached, forked, awaited, live_tokens = [], [], [], 0
        for index, prefix in enumerate(found):
            if prefix is None:
                continue
            known, ended = index, index if prefix.turns else ended
            if prefix.until and prefix.until >= now:
                cached.append(index)
                expired, live_tokens = -1, prefix.tokens
                live_long = index if prefix.lifetime > short else live_long
            elif prefix.until:
                expired = index
            if prefix.forks:
                forked.append(index)
            if prefix.awaited:
                awaited.append(index)
        anchor = found[known] if known >= 0 else None
        group = next(name for index, name in groups_of(prompt) if index <= known)
        answered = prompt.last_answered()
        state = CacheState(
            group=group,
            known=known,
            ended=ended,
            turns=anchor.turns if anchor else 0,
            replies=prompt.turns_after(known),
            cached=tuple(cached),
            live=cached[-1] if cached else -1,
            live_long=live_long,
            live_tokens=live_tokens,
            expired=expired,
            forked=tuple(forked),
            awaited=tuple(awaited),
            previous_turn=self._endings.get(_ending(prompt, answered), ()) if answered >= 0 else (),
            answered=answered,
            results_premium=self._premiums.get(group, 0.0)
            if prompt.caching.writes_results
            else 0.0,
            visible=self._visibility.get(prompt.scope, _UNSHARED).share,
        )
        if not self._counts_reuse or prompt.contract.marker is None or prompt.caching.held:
            return state
        in_scope, in_group = self._stats.get(prompt.scope, {}), self._stats.get(group, {})
        return state._replace(candidates=candidates(prompt, found, state, in_scope, in_group))

    def remember(self, prompt: Prompt, state: CacheState, marks: Marks, read: int) -> Changes:
        """The provider has taken a request with these markers, and read up to block `read`."""
        digests, last, changes = prompt.digests, len(prompt.digests) - 1, Changes(set(), set())
        new = range(state.known + 1, last + 1)
        edges = (read, state.known, prompt.head - 1, last)
        indexes = {*edges, *marks, *new, *[each.block for each in state.candidates]} - {-1}
        with self._lock:
            if state.candidates:
                self._count_returns(prompt, state, changes)
            elif prompt.caching.held:  # the provider has matched it to an earlier request
                self._count_visibility(prompt, here=False)
            touched = {index: self._touch(digests[index], prompt.at) for index in indexes}
            touched[last].turns = touched[last].turns or (state.turns if state.replies else 0) + 1
            renew_entries(prompt, touched, marks, read)
            if state.candidates:
                self._await_returns(prompt, state, touched, changes)
        changes.prefixes.update(map(digests.__getitem__, indexes))
        return changes

    def settle(self, prompt: Prompt, state: CacheState, marks: Marks, usage: Usage) -> None:
        """Correct the record by the provider's counts."""
        if usage.read is None or usage.written is None or not usage.total:
            return
        automatic = prompt.contract.marker is None
        deepest = len(prompt.blocks) - 1 if automatic else max(marks, default=-1)
        with self._lock:
            if deepest >= 0 and (prefix := self._prefixes.get(prompt.digests[deepest])):
                tokens = usage.total if automatic else usage.read + usage.written
                # A server tool's own rounds are in the counts too, and will not come again.
                prefix.tokens = tokens if tokens <= WIDEST_SCALE * prompt.ends[deepest] else 0
            if prompt.caching.writes_results and marks:
                premium = results_premium(prompt, state, deepest, usage)
                usual = self._premiums.get(state.group, 0.0)
                self._premiums.put(state.group, usual + (premium - usual) * _LEARNING_RATE)
            elif state.candidates and self._read_past_ours(prompt, state, usage.read, usage.total):
                self._count_visibility(prompt, here=False)

    def export(self, changes: Changes) -> tuple[dict[int, Prefix], dict[int, StatsByKind]]:
        """Copies of what changed."""
        with self._lock:
            prefixes = {d: replace(p) for d in changes.prefixes if (p := self._prefixes.get(d))}
            stats: dict[int, StatsByKind] = {}
            for owner, kind in changes.stats:
                if found := self._stats.get(owner, {}).get(kind):
                    stats.setdefault(owner, {})[kind] = replace(found, waiting=[*found.waiting])
        return prefixes, stats

    def merge(self, prefixes: dict[int, Prefix], stats: dict[int, StatsByKind]) -> None:
        """Take in other processes' records, where they are no older than ours."""
        with self._lock:
            for digest, prefix in prefixes.items():
                if (ours := self._prefixes.get(digest)) is None or ours.seen <= prefix.seen:
                    self._prefixes.put(digest, prefix)
            for owner, kinds in stats.items():
                own = self._stats_of(owner)
                own.update({k: v for k, v in kinds.items() if k not in own or own[k].at <= v.at})

    def _count_returns(self, prompt: Prompt, state: CacheState, changes: Changes) -> None:
        wanted, is_first_return = {each.block for each in state.candidates}, False
        # A call that was in flight beside this one may have sent its new blocks since.
        for index in sorted({*wanted, *state.awaited, *range(state.known + 1, len(prompt.ends))}):
            prefix = self._prefixes.get(prompt.digests[index])
            if prefix is None or not (prefix.awaited or index in wanted):
                continue
            soon, late = how_soon(prompt, state, index, prefix)
            for stats in self._settled(prompt, prefix, changes):
                stats.soon += soon
                stats.late += late
            # A head comes back to every worker in time, so it tells nothing about their number.
            is_first_return = is_first_return or (prefix.visits == 1 and index >= prompt.head)
            prefix.soon += soon
            prefix.late += late
            prefix.visits += 1
            prefix.awaited, prefix.given_up, prefix.seen = None, False, prompt.at
            changes.prefixes.add(prompt.digests[index])
        # Where other processes are known, turns that this one has missed went to them.
        if is_first_return:
            self._count_visibility(prompt, here=state.replies <= 1 or state.visible == 1)
        # The conversation has gone on without these, so there is no need to wait for them.
        for digest in state.previous_turn if state.sees_all else ():
            if (dropped := self._prefixes.get(digest)) and dropped.visits == 1:
                self._settled(prompt, dropped, changes)
                changes.prefixes.add(digest)

    def _settled(self, prompt: Prompt, prefix: Prefix, changes: Changes) -> list[ReuseStats]:
        """The stats that were waiting for a prefix, and now are not."""
        if prefix.awaited is None:
            return []
        group, kind = prefix.awaited
        waiting = []
        for owner in (prompt.scope, group):
            if stats := self._stats.get(owner, {}).get(kind):
                if not prefix.given_up:
                    stats.settle(prefix.seen, step_of(prompt.contract, kind))
                waiting.append(stats)
                changes.stats.add((owner, kind))
        prefix.given_up = True
        return waiting

    def _await_returns(
        self, prompt: Prompt, state: CacheState, touched: dict[int, Prefix], changes: Changes
    ) -> None:
        now, contract = prompt.at, prompt.contract
        for owner in (prompt.scope, state.group):
            kinds = self._stats_of(owner)
            for each in state.candidates:
                stats = kinds.get(each.kind) or kinds.setdefault(each.kind, ReuseStats(now, now))
                stats.sent(now, step_of(contract, each.kind))
                changes.stats.add((owner, each.kind))
        for block, place, kind, _, _, forks in state.candidates:
            prefix = touched[block]
            prefix.place, prefix.forks, prefix.awaited = place, forks, (state.group, kind)
        new = tuple([prompt.digests[c.block] for c in state.candidates if c.block > state.known])
        last = len(prompt.blocks) - 1
        for index in range(last, max(last - _ENDING_BLOCKS, prompt.head - 1), -1):
            if prompt.blocks[index].role == "assistant":
                break
            self._endings.put(_ending(prompt, index), new)

    def _read_past_ours(self, prompt: Prompt, state: CacheState, read: int, total: int) -> bool:
        """Whether the provider read more than this process wrote, which shows another one."""
        ours = prompt.tokens_to(state.live) * total / max(prompt.ends[-1], 1)
        # An estimate of where a prefix ends is usually off by under a quarter of its shorter side.
        if read <= ours + max(min(ours, total - ours) / 4, _NOISE):
            return False
        if state.live_tokens or state.live < 0:
            return read > state.live_tokens + _NOISE
        # It may be off by more, and then the same count comes back on every call.
        digest = prompt.digests[state.live]
        most = self._least_reads.get(digest, WIDEST_SCALE * ours)
        self._least_reads.put(digest, min(most, read))
        return read > most + _NOISE

    def _count_visibility(self, prompt: Prompt, here: bool) -> None:
        self._visibility.put(
            prompt.scope, self._visibility.get(prompt.scope, _UNSHARED).after(here)
        )

    def _touch(self, digest: int, now: float) -> Prefix:
        prefix = self._prefixes.get(digest) or Prefix(now)
        prefix.seen = now
        self._prefixes.put(digest, prefix)
        return prefix

    def _stats_of(self, owner: int) -> StatsByKind:
        kinds = self._stats.get(owner) or {}
        self._stats.put(owner, kinds)
        return kinds


def groups_of(prompt: Prompt) -> Iterator[tuple[int, int]]:
    """Each name for a request's group, with the block that must be known for it to apply.

    The first system block comes first, then the tools, and last one name for all new requests.
    """
    for index in range(min(prompt.tools, prompt.head - 1), max(prompt.tools - 2, -1), -1):
        yield index, prompt.digests[index] & _64_BITS
    yield -1, prompt.scope ^ 1


def _ending(prompt: Prompt, index: int) -> int:
    """With the block before it, since many conversations say "yes"."""
    return hash((prompt.blocks[index].key, index > prompt.head and prompt.blocks[index - 1].key))
