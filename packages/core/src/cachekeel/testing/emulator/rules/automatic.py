"""Caching without markers: GPT before 5.6, Gemini's implicit cache and unknown models."""

from collections.abc import Sequence

from cachekeel.testing.emulator.blocks import Block, Settings, count_tokens, prefixes_by_interval
from cachekeel.testing.emulator.cache import Lifetime, Plan
from cachekeel.testing.emulator.models import Model

INTERVAL = 128
IN_MEMORY = Lifetime(5 * 60)


def plan(
    model: Model,
    blocks: Sequence[Block],
    settings: Settings,
    lifetime: Lifetime = IN_MEMORY,
    interval: int = INTERVAL,
) -> Plan:
    minimum = model.minimum
    prefixes = [p for p in prefixes_by_interval(blocks, settings, interval) if p.tokens >= minimum]
    writes = [(prefix, lifetime) for prefix in prefixes]
    return Plan(count_tokens(blocks), model.read_price, prefixes, writes)
