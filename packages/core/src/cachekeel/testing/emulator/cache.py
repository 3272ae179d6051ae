"""The one prefix cache. Providers differ only in the plans that they hand it."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cachekeel.testing.emulator.blocks import Prefix


@dataclass(frozen=True, order=True)
class Lifetime:
    seconds: float
    name: str = ""
    write_price: float | None = None  # None where writes are neither billed nor reported


@dataclass(frozen=True)
class Plan:
    tokens: int
    read_price: float
    lookups: Sequence[Prefix] = ()
    writes: Sequence[tuple[Prefix, Lifetime]] = ()  # shallowest first
    longest_renewal: float = math.inf


@dataclass(frozen=True)
class Usage:
    """Input tokens in three buckets that never overlap, and their cost in plain input tokens."""

    fresh: int
    read: int
    written: int
    cost: float
    written_by_ttl: Mapping[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return self.fresh + self.read + self.written


@dataclass
class _Entry:
    lifetime: Lifetime
    expires: float  # on the emulator's clock
    readable: float  # in real time, as latency is


class PrefixCache:
    def __init__(self, latency: float) -> None:
        self._latency = latency
        self._entries: dict[bytes, _Entry] = {}

    def serve(self, plan: Plan, now: float) -> Usage:
        """Read the deepest live prefix, write the plan's entries, and bill both."""
        hits = {prefix: entry for prefix in plan.lookups if (entry := self._live(prefix, now))}
        read = max((prefix.tokens for prefix in hits), default=0)
        missed = [lifetime for prefix, lifetime in plan.writes if prefix.tokens > read]
        if missed and max(missed).write_price:
            # A short-lived hit is billed again when a longer-lived write behind it misses.
            lasting = (p.tokens for p, entry in hits.items() if entry.lifetime >= max(missed))
            read = max(lasting, default=0)
        self._store(plan, hits, read, now)
        return _bill(plan, read)

    def _live(self, prefix: Prefix, now: float) -> _Entry | None:
        entry = self._entries.get(prefix.digest)
        live = entry and entry.expires >= now and entry.readable <= time.monotonic()
        return entry if live else None

    def _store(self, plan: Plan, hits: Mapping[Prefix, _Entry], read: int, now: float) -> None:
        deepest = next((prefix for prefix in hits if prefix.tokens == read), None)
        if deepest:
            self._keep(deepest, hits[deepest].lifetime, now, plan.longest_renewal)
        for prefix, lifetime in plan.writes:
            if deepest and prefix.tokens <= read:
                # Inside the hit nothing is paid for, so no lifetime is upgraded.
                paid_for = hits.get(prefix, hits[deepest]).lifetime
                self._keep(prefix, min(lifetime, paid_for), now, plan.longest_renewal)
            else:
                self._keep(prefix, lifetime, now, math.inf)

    def _keep(self, prefix: Prefix, lifetime: Lifetime, now: float, longest: float) -> None:
        expires = now + min(lifetime.seconds, longest)
        entry = self._entries.get(prefix.digest)
        if entry and entry.expires >= now:
            entry.lifetime = max(entry.lifetime, lifetime)
            entry.expires = max(entry.expires, expires)
        else:
            readable = time.monotonic() + self._latency
            self._entries[prefix.digest] = _Entry(lifetime, expires, readable)


def _bill(plan: Plan, read: int) -> Usage:
    """Each token behind the hit is billed at the longest lifetime of the writes that cover it."""
    position, cost, written = read, read * plan.read_price, {}
    for lifetime in sorted({lifetime for _, lifetime in plan.writes}, reverse=True):
        end = max(prefix.tokens for prefix, other in plan.writes if other == lifetime)
        if lifetime.write_price and end > position:
            written[lifetime.name] = end - position
            cost += (end - position) * lifetime.write_price
            position = end
    fresh = plan.tokens - position
    return Usage(fresh, read, position - read, cost + fresh, written)
