"""Which earlier request this one continues, told from content alone.

A false alarm teaches users to mute us, so each rule asks for evidence that the two requests
were meant to share a prefix. Anything less is another chain, a side call or a new question.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from cachekeel.diagnose.archive import Archive, system_text
from cachekeel.diagnose.text import TextChange
from cachekeel.diagnose.wording import Variables, variable_at
from cachekeel.prompt import Prompt

_TAIL_BLOCKS = 3
_SMALL_CHANGE = 300  # characters; more than this is material, not a value
_TEMPLATE = 48  # characters that two renderings of one template share at their edges
_PREAMBLE = 1000
_VALUE = 40
_SIBLINGS = 2
_TELLING_TOKENS = 12  # shorter messages, such as "yes", recur in unrelated conversations
_MATERIAL_LABEL = re.compile(
    r"(?i)(context|passage|document|retrieved|memor|source|excerpt|knowledge|result)"
    r"[^\n.]{0,60}(:|>|below|\n)"
)


class Match(NamedTuple):
    earlier: Prompt
    reach: int  # the last block that would have been read, had nothing changed
    earlier_reach: int  # the same block in the earlier request


def continued(prompt: Prompt, known: int, archive: Archive, variables: Variables) -> Match | None:
    """The request that this one should have shared more with than it does."""
    new_head = known < prompt.head - 1 or (not prompt.head and known < 0)
    is_conversation = prompt.turns_after(-1) > 0
    if (new_head or is_conversation) and not prompt.held:
        for earlier in archive.sharing_messages(prompt):
            match = _aligned(earlier, prompt)
            if match and match.reach <= known:
                return None  # its own predecessor, and intact
            if match and _same_conversation(match, prompt, is_conversation, variables):
                return match
    if new_head and prompt.head:
        for earlier in archive.resembling_head(prompt):
            if _same_chain(earlier, prompt, variables, same_question=False):
                return Match(earlier, prompt.head - 1, earlier.head - 1)
    elif not (is_conversation or prompt.held) and (latest := archive.latest_with_head(prompt)):
        return _same_template(latest, prompt, known + 1)
    return None


def is_material(change: TextChange) -> bool:
    return change.changed > _SMALL_CHANGE and not change.cause


def _aligned(earlier: Prompt, prompt: Prompt) -> Match | None:
    """Find the end of the earlier request among this one's messages."""
    keys = [block.key for block in prompt.blocks]
    last = len(earlier.blocks) - 1 - _ends_in_note(earlier, prompt)
    for theirs in range(last, max(last - _TAIL_BLOCKS, earlier.head - 1), -1):
        key = earlier.blocks[theirs].key
        places = [i for i in range(prompt.head, len(keys)) if keys[i] == key]
        if not places:
            continue
        # A repeated message is told apart by those before it, and then by its position.
        level = theirs - earlier.head + prompt.head
        ours = max(places, key=lambda i: (_run(earlier, theirs, prompt, i), -abs(i - level)))
        # An old tool result that was blanked is an edit even in the last place.
        while (
            theirs < last and ours + 1 < len(keys) and _both_results(earlier, theirs, prompt, ours)
        ):
            theirs, ours = theirs + 1, ours + 1
        return Match(earlier, ours, theirs)
    return None


def _ends_in_note(earlier: Prompt, prompt: Prompt) -> bool:
    """Whether the reply now follows the block before the earlier request's last."""
    if len(earlier.blocks) - earlier.head < 2 or (before := earlier.blocks[-2]).role == "assistant":
        return False
    pairs = pairwise(prompt.blocks[prompt.head :])
    return any(block.key == before.key and then.role == "assistant" for block, then in pairs)


def _run(earlier: Prompt, theirs: int, prompt: Prompt, ours: int) -> int:
    length = 0
    while (
        min(theirs - earlier.head, ours - prompt.head, 8) >= length
        and earlier.blocks[theirs - length].key == prompt.blocks[ours - length].key
    ):
        length += 1
    return length


def _both_results(earlier: Prompt, theirs: int, prompt: Prompt, ours: int) -> bool:
    return earlier.blocks[theirs + 1].role == prompt.blocks[ours + 1].role == "tool"


def _same_conversation(
    match: Match, prompt: Prompt, is_conversation: bool, variables: Variables
) -> bool:
    earlier, reach, earlier_reach = match
    old = [block.key for block in earlier.blocks[earlier.head : earlier_reach + 1]]
    new = [block.key for block in prompt.blocks[prompt.head : reach + 1]]
    if not is_conversation:  # the same question: only a change of head or setting is drift
        return old == new and _same_chain(earlier, prompt, variables, same_question=True)
    if not _heads_related(earlier, prompt):
        return False
    if old == new:
        return True
    anchor = prompt.blocks[reach]
    if anchor.role == "tool" or not anchor.is_text:
        return True  # it carries a call's id
    if earlier_reach < len(earlier.blocks) - 1 and _run(earlier, earlier_reach, prompt, reach) < 2:
        return False  # one shared example does not make a conversation
    return anchor.tokens >= _TELLING_TOKENS or len(set(old) & set(new)) * 2 >= len(set(new))


def _heads_related(earlier: Prompt, prompt: Prompt) -> bool:
    """Under one conversation, a side call's instructions share nothing with the main ones."""
    change = TextChange(system_text(earlier), system_text(prompt))
    return change.likeness >= 0.5 or change.start + change.shared_end >= _TEMPLATE


def _same_chain(earlier: Prompt, prompt: Prompt, variables: Variables, same_question: bool) -> bool:
    old_tools = {block.key for block in earlier.blocks[: earlier.tools]}
    new_tools = {block.key for block in prompt.blocks[: prompt.tools]}
    akin = old_tools == new_tools or _tools_respelled(earlier, prompt)
    change = TextChange(system_text(earlier), system_text(prompt))
    if change.old == change.new:
        is_telling = same_question and len(change.new) > _PREAMBLE
        return akin or bool(old_tools & new_tools) or is_telling
    if not akin:
        return False
    if change.likeness >= 0.5 and change.cause:
        return True
    if (shared := change.start + change.shared_end) < _TEMPLATE:
        return False
    if variable_at(change.new, change.start, variables, change.old):
        return True
    if change.likeness >= 0.5 and not is_material(change):
        # A sentence of their own at the end is how sibling chains should be written.
        is_value = change.end - change.start <= _VALUE and shared > _SMALL_CHANGE
        if is_value or max(change.shared_end, len(change.new) - change.start) >= _PREAMBLE:
            return True
    # Siblings share a preamble too, but they are few and each one's head comes again.
    if earlier.head_reused:
        return False
    prompt.variants = max(prompt.variants, earlier.variants + 1)
    labelled = _MATERIAL_LABEL.search(change.new, max(change.start - 120, 0), change.start)
    return bool(labelled) or (prompt.variants > _SIBLINGS and shared >= _PREAMBLE)


def _tools_respelled(earlier: Prompt, prompt: Prompt) -> bool:
    if earlier.tools != prompt.tools:
        return False
    old, new = ("".join(b.text for b in p.blocks[: p.tools]) for p in (earlier, prompt))
    return len(old) == len(new) or TextChange(old, new).likeness >= 0.5


def _same_template(earlier: Prompt, prompt: Prompt, index: int) -> Match | None:
    """A first message that opens with a changing value, ahead of long fixed text."""
    if index >= min(len(earlier.blocks), len(prompt.blocks)) or earlier.turns_after(-1):
        return None
    old, new = earlier.blocks[index].text, prompt.blocks[index].text
    if len(new) < 2 * _PREAMBLE or new[_PREAMBLE // 2 : _PREAMBLE] not in old[: 2 * _PREAMBLE]:
        return None
    change = TextChange(old, new)
    early = change.start < _PREAMBLE // 2
    return Match(earlier, index, index) if early and change.value else None
