"""Reading format 1, which is never written, so workers that still use it are left undisturbed.

    cachekeel:1:<scope>:p:<digest>  a string: seen, fresh, offer, turns, until, lifetime, tokens
    cachekeel:1:<scope>:c:<chain>   a hash, by shape: offers, at, pending, matured, soon, late

Scopes and digests are those of format 2. A chain was named by the digest of the head, and a shape
was "<how the request arrived>:<blocks from the end>" or the name of a place.
"""

from dataclasses import replace

from msgspec import json

from cachekeel.planning.history import groups_of
from cachekeel.planning.records import Prefix
from cachekeel.planning.reuse_stats import ReuseStats, StatsByKind
from cachekeel.planning.store.format_2 import Amount, Count
from cachekeel.request.prompt import Prompt

_PREFIX = json.Decoder(tuple[float, bool, tuple[int, str, bool] | None, Count, float, Count, Count])
_TALLY = json.Decoder(tuple[int, float, float, Amount, Amount, Amount])
_64_BITS = (1 << 64) - 1
_PLACES = {"0": "last", "1": "last-1", "2": "last-2", "first": "first"}
_LATER_TURNS = ("turn-", "rejoin")


def prefix_key(scope: int, digest: int) -> bytes:
    return b"cachekeel:1:%x:p:%x" % (scope, digest)


def tally_keys(prompt: Prompt) -> dict[int, bytes]:
    """By the scope or group that inherits the tallies."""
    chains = {prompt.scope: prompt.scope}
    if prompt.head:
        chains[next(groups_of(prompt))[1]] = prompt.digests[prompt.head - 1] & _64_BITS
    return {owner: b"cachekeel:1:%x:c:%x" % (prompt.scope, c) for owner, c in chains.items()}


def decode_prefix(value: bytes) -> Prefix:
    """Its return is awaited by no stats, since they take over only what was settled."""
    seen, fresh, offer, turns, until, lifetime, tokens = _PREFIX.decode(value)
    shape = offer[1] if offer else ""
    return Prefix(
        seen,
        place="last" if turns else "middle",
        visits=2 if not fresh or shape in ("head-again", "fork") else 1,
        forks=int(shape == "fork"),
        turns=turns,
        until=until,
        lifetime=lifetime,
        tokens=tokens,
    )


def decode_tally(value: bytes) -> ReuseStats:
    """Dated 0, so that it never replaces what a process has counted itself."""
    *_, matured, soon, late = _TALLY.decode(value)
    return ReuseStats(settled=matured, soon=soon, late=late)


def with_prefixes(
    prompt: Prompt, current: dict[int, Prefix], old: dict[int, Prefix]
) -> dict[int, Prefix]:
    """Where both formats know a prefix, format 1 can only add that its entry was renewed."""
    prefixes = dict(current)
    for digest, theirs in old.items():
        if (ours := current.get(digest)) is None:
            is_head = prompt.head and digest == prompt.digests[prompt.head - 1]
            prefixes[digest] = replace(theirs, place=_head_place(prompt)) if is_head else theirs
        elif theirs.until > ours.until:
            prefixes[digest] = replace(ours, until=theirs.until, lifetime=theirs.lifetime)
    return prefixes


def with_tallies(prompt: Prompt, current: StatsByKind, by_shape: StatsByKind) -> StatsByKind:
    """A kind that format 2 has not counted yet starts from the sum of the shapes that it covers."""
    inherited: StatsByKind = {}
    for shape, tally in by_shape.items():
        for kind in _kinds(prompt, shape):
            stats = inherited.setdefault(kind, ReuseStats())
            stats.settled += tally.settled
            stats.soon += tally.soon
            stats.late += tally.late
    return inherited | current


def _kinds(prompt: Prompt, shape: str) -> list[str]:
    """None for forks, gaps and new heads, which were counted by other rules."""
    if shape == "head-again":
        return [f"{_head_place(prompt)} again"]
    arrival, _, position = shape.partition(":")
    if (place := _PLACES.get(position)) is None:
        return []
    if arrival.startswith(_LATER_TURNS):  # it did not tell a person's turn from a tool's
        return [f"{place} after user", f"{place} after tool"]
    return [f"{place} opening"]


def _head_place(prompt: Prompt) -> str:
    return "system-last" if prompt.head > prompt.tools else "tools"
