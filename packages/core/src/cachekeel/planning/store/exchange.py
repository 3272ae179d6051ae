"""Moving a request's records between local history and the store. All of it may block."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from msgspec import DecodeError

from cachekeel.planning.history import Changes, History, groups_of
from cachekeel.planning.records import Prefix
from cachekeel.planning.reuse_stats import ReuseStats, StatsByKind
from cachekeel.planning.store import format_1, format_2
from cachekeel.planning.store.connection import Connection
from cachekeel.planning.store.problems import FOREIGN_VALUE, Problems
from cachekeel.request.prompt import Prompt

# Prefixes asked about, besides the head. Format 1 need only say where the last turn ended.
_DEEPEST, _DEEPEST_IN_FORMAT_1 = 256, 32

K = TypeVar("K")
V = TypeVar("V")


class Exchange:
    def __init__(self, history: History, connection: Connection, problems: Problems) -> None:
        self._history, self._connection, self._problems = history, connection, problems

    def read(self, prompt: Prompt) -> None:
        scope = prompt.scope
        owners = (scope, *[group for _, group in groups_of(prompt)])
        keys = {format_2.prefix_key(scope, d): d for d in _digests(prompt, _DEEPEST)}
        stats_keys = {owner: format_2.stats_key(scope, owner) for owner in owners}
        old_keys = {
            format_1.prefix_key(scope, d): d for d in _digests(prompt, _DEEPEST_IN_FORMAT_1)
        }
        tally_keys = format_1.tally_keys(prompt)
        strings, hashes = self._connection.read(
            [[*keys], [*old_keys]], [*stats_keys.values(), *tally_keys.values()]
        )

        def prefixes_at(keys: dict[bytes, int], decode: Callable[[bytes], V]) -> dict[int, V]:
            return self._decoded({keys[k]: v for k, v in strings.items() if k in keys}, decode)

        def stats_at(key: bytes, decode: Callable[[bytes], ReuseStats]) -> StatsByKind:
            fields = hashes.get(key, {}).items()
            return self._decoded({k.decode(errors="replace"): v for k, v in fields}, decode)

        prefixes = format_1.with_prefixes(
            prompt,
            prefixes_at(keys, format_2.decode_prefix),
            prefixes_at(old_keys, format_1.decode_prefix),
        )
        stats = {owner: stats_at(key, format_2.decode_stats) for owner, key in stats_keys.items()}
        for owner, key in tally_keys.items():
            tallies = stats_at(key, format_1.decode_tally)
            stats[owner] = format_1.with_tallies(prompt, stats[owner], tallies)
        self._keep_token_counts(prefixes)
        self._history.merge(prefixes, {owner: kinds for owner, kinds in stats.items() if kinds})

    def write(self, scope: int, changes: Changes) -> None:
        prefixes, stats = self._history.export(changes)
        self._connection.write(
            {format_2.prefix_key(scope, d): format_2.encode_prefix(p) for d, p in prefixes.items()},
            {
                format_2.stats_key(scope, owner): {
                    kind: format_2.encode_stats(each) for kind, each in kinds.items()
                }
                for owner, kinds in stats.items()
            },
            format_2.EXPIRY,
        )

    def _keep_token_counts(self, prefixes: dict[int, Prefix]) -> None:
        """A streamed reply's count comes after the write, so the store's copy lacks it.

        It gets no write of its own, which could undo a later call's. It goes out with the next.
        """
        uncounted = {digest for digest, p in prefixes.items() if p.until and not p.tokens}
        for digest, ours in self._history.export(Changes(uncounted, set()))[0].items():
            prefixes[digest].tokens = ours.tokens

    def _decoded(self, values: Mapping[K, bytes], decode: Callable[[bytes], V]) -> dict[K, V]:
        decoded = {}
        for name, value in values.items():
            try:
                decoded[name] = decode(value)
            except (DecodeError, UnicodeError):
                self._problems.warn(FOREIGN_VALUE)
        return decoded


def _digests(prompt: Prompt, deepest: int) -> list[int]:
    head = prompt.digests[max(prompt.tools - 1, 0) : prompt.head]
    return head + prompt.digests[prompt.head :][-deepest:]
