"""Per-turn material in the system prompt is reported, and the documented recipes cure it."""

import pytest
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock

from tests.llamaindex import calls
from tests.llamaindex.calls import RULES, logged_warnings
from tests.samples import prose

QUESTIONS = [f"What about order {n}?" for n in range(4)]


def passages():
    return calls.Passages(lambda question: [prose(300, question), prose(300, question * 2)])


def assert_history_is_read(emulator, keel):
    reads = [request.usage.read for request in emulator.requests]
    assert reads[-1] > reads[1] >= 2500
    assert logged_warnings(keel) == []


@pytest.mark.parametrize("kind", [ContextChatEngine, CondensePlusContextChatEngine])
def test_context_chat_engines_drift(kind, llm, keel):
    engine = kind.from_defaults(
        passages(), llm=llm, system_prompt=RULES, memory=calls.buffer(), skip_condense=True
    )
    for question in QUESTIONS:
        engine.chat(question)
    assert {found.name for found in logged_warnings(keel)} == {"boundary-drift"}


def test_context_in_the_last_message_keeps_the_history_cached(llm, keel, emulator):
    history = [ChatMessage(role="system", content=RULES)]
    for question in QUESTIONS:
        context = "\n\n".join(node.get_content() for node in passages().retrieve(question))
        reply = llm.chat([*history, ChatMessage(content=f"{context}\n\n{question}")])
        history += [ChatMessage(content=question), reply.message]
    assert_history_is_read(emulator, keel)


class Recalled(BaseMemoryBlock[str]):
    async def _aget(self, messages=None, **kwargs):
        return prose(300, len(messages))

    async def _aput(self, messages):
        pass


async def converse(llm, insert_method):
    memory = calls.memory(memory_blocks=[Recalled(name="facts")], insert_method=insert_method)
    for question in QUESTIONS:
        await calls.agent(llm).run(question, memory=memory)


async def test_memory_blocks_in_the_system_prompt_drift(llm, keel):
    await converse(llm, "system")
    assert {found.name for found in logged_warnings(keel)} == {"boundary-drift"}


async def test_memory_blocks_in_the_user_message_keep_the_history_cached(llm, keel, emulator):
    await converse(llm, "user")
    assert_history_is_read(emulator, keel)
