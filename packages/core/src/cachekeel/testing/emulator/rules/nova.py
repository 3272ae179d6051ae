"""Amazon Nova: Claude's markers, with a ceiling and no write premium."""

from collections.abc import Sequence
from dataclasses import replace

from cachekeel.testing.emulator.blocks import Block, Settings
from cachekeel.testing.emulator.cache import Lifetime, Plan
from cachekeel.testing.emulator.models import Model
from cachekeel.testing.emulator.rules import claude

_MOST_TOKENS = 20_000
_LIFETIME = Lifetime(5 * 60, "5m", 1.0)


def plan(model: Model, blocks: Sequence[Block], settings: Settings) -> Plan:
    for block in blocks:
        if block.marker and block.kind in ("tool", "tool_use", "tool_result"):
            block.marker.field.refuse(
                f"is not supported after a {block.kind} block on {model.name}"
            )
    claude.refuse_ttls(model, blocks)
    marked = claude.plan(model, blocks, settings)
    writes = [(prefix, _LIFETIME) for prefix, _ in marked.writes if prefix.tokens <= _MOST_TOKENS]
    return replace(marked, writes=writes)
