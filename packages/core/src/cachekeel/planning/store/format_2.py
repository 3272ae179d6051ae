"""Format 2 of the shared store. A change to a key, a field or a digest needs a new number.

    cachekeel:2:<scope>:p:<digest>  a string: one prefix
    cachekeel:2:<scope>:s:<owner>   a hash: the reuse stats of a group or of the scope, by kind

Numbers in keys are hexadecimal. No key has a hash tag, so a cluster spreads them over all its
slots. A value is a JSON array of the fields below, in that order. Places and kinds are the
planner's own names for positions, such as "system-last", so nothing of a prompt is stored.
"""

from operator import attrgetter
from typing import Annotated

from msgspec import Meta, json

from cachekeel.planning.records import Prefix
from cachekeel.planning.reuse_stats import STEPS, ReuseStats

EXPIRY = 24 * 3600

Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=2**53)]

PREFIX_FIELDS = {
    "seen": float,
    "place": str,
    "visits": Count,
    "soon": Count,
    "late": Count,
    "forks": Count,
    "turns": Count,
    "awaited": tuple[int, str] | None,
    "given_up": bool,
    "until": float,
    "lifetime": Count,
    "tokens": Count,
}
STATS_FIELDS = {
    "at": float,
    "since": float,
    "waiting": Annotated[list[Count], Meta(min_length=STEPS, max_length=STEPS)],
    "settled": float,
    "soon": Amount,
    "late": Amount,
    "could_be_late": float,
}

_PREFIX = json.Decoder(tuple[*PREFIX_FIELDS.values()])  # type: ignore[misc]
_STATS = json.Decoder(tuple[*STATS_FIELDS.values()])  # type: ignore[misc]
_prefix_values = attrgetter(*PREFIX_FIELDS)
_stats_values = attrgetter(*STATS_FIELDS)


def prefix_key(scope: int, digest: int) -> bytes:
    return b"cachekeel:2:%x:p:%x" % (scope, digest)


def stats_key(scope: int, owner: int) -> bytes:
    return b"cachekeel:2:%x:s:%x" % (scope, owner)


def encode_prefix(prefix: Prefix) -> bytes:
    return json.encode(_prefix_values(prefix))


def decode_prefix(value: bytes) -> Prefix:
    return Prefix(*_PREFIX.decode(value))


def encode_stats(stats: ReuseStats) -> bytes:
    # The time decides whose record is newer, so it stays exact.
    at, since, waiting, *counts = _stats_values(stats)
    return json.encode([at, since, waiting, *[round(count, 4) for count in counts]])


def decode_stats(value: bytes) -> ReuseStats:
    return ReuseStats(*_STATS.decode(value))
