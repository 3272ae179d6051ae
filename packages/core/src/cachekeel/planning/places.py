"""Which blocks of a request could be worth a marker, each with a name for its place."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from cachekeel.planning.records import CacheState, Prefix
from cachekeel.request.prompt import NARROWEST_SCALE, Prompt

_FORKS = 3  # the busiest, which stay candidates
_LAST_BLOCKS = ("last", "last-1", "last-2", "last-3")
_SYSTEM_BLOCKS = ("system-last", "system-last-1")


def places(prompt: Prompt, found: Sequence[Prefix | None], state: CacheState) -> dict[int, str]:
    """Where requests tend to part: the head's edges, the last blocks, and earlier forks."""
    head, last, known = prompt.head - 1, len(found) - 1, state.known
    # An estimate may be low, and a marker below the minimum costs nothing.
    lowest = bisect_left(prompt.ends, prompt.contract.minimum * NARROWEST_SCALE)
    named = dict.fromkeys((known, state.live, state.live_long), "middle")
    forks = [(p.forks, i) for i in state.forked if i >= lowest and (p := found[i])]
    for _, index in sorted(forks)[-_FORKS:]:
        named[index] = "middle"
    if (first_new := max(known, head) + 1) <= last:
        named[prompt.text_end(first_new)] = "first"
        named.update(_from_the_end(prompt, first_new, last, _LAST_BLOCKS))
    if head >= prompt.tools:
        named.update(_from_the_end(prompt, prompt.tools, head, _SYSTEM_BLOCKS))
        if (first := prompt.text_end(prompt.tools)) < head:
            named[first] = "system-first"
    named[prompt.tools - 1] = "tools"

    ceiling = prompt.contract.scheme.ceiling
    highest = last if ceiling is None else bisect_right(prompt.ends, ceiling) - 1
    markable: dict[int, str] = {}
    for index in sorted(named):
        # The provider's own marker falls on the tail even where ours could not.
        is_implicit = index == last and prompt.caching.implicit
        at = index if is_implicit else prompt.markable_from(min(index, highest))
        if at >= lowest and (at > known or index <= known):
            markable.setdefault(at, named[index])
    return markable


def _from_the_end(prompt: Prompt, first: int, index: int, names: tuple[str, ...]) -> dict[int, str]:
    """The ends of the caller's last blocks. If `split` cut the very last, its last cut too."""
    named = {index - 1: f"{names[0]}-cut"} if index > first and prompt.blocks[index].start else {}
    for name in names:
        if index < first:
            break
        named[index] = name
        while prompt.blocks[index].start:
            index -= 1
        index -= 1
    return named
