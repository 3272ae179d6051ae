"""Claude signs a thinking block against the prompt before it, and checks it on replay."""

import base64
import hashlib
import json
from collections.abc import Sequence

from cachekeel.testing.emulator.blocks import Block
from cachekeel.testing.emulator.fields import Field, Json

THOUGHT = "Let me think."
# Tells our signatures from those in a user's recorded conversations, which cannot be checked.
_OURS = "Emulated"


def checked(blocks: Sequence[Block], thinking: Field) -> tuple[list[Block], str | None]:
    """The blocks that the model reads, and the reply's signature if thinking is on."""
    drops = thinking["block_binding"]["prefix_mismatch_behavior"].value == "drop_block"
    running, kept = hashlib.sha256(), []

    def signature() -> str:
        return _OURS + base64.b64encode(running.digest()).decode()

    for block in blocks:
        if block.kind not in ("thinking", "redacted_thinking"):
            # Markers, key order and request settings are no change to a signed prefix.
            running.update(json.dumps([block.role, block.content], sort_keys=True).encode())
        elif _signature_of(block).startswith(_OURS) and _signature_of(block) != signature():
            if drops:
                continue
            block.source.refuse("Invalid `signature` in `thinking` block")
        kept.append(block)
    return kept, signature() if thinking["type"].value in ("enabled", "adaptive") else None


def _signature_of(block: Block) -> str:
    content: Json = block.content if isinstance(block.content, dict) else {}
    return str(content.get("signature"))
