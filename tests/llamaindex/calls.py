"""Every way to call an LLM, each asking one question behind the same long rules."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from llama_index.core import ChatPromptTemplate
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from tests.samples import prose

RULES = prose(2500)


class Call(NamedTuple):
    start: Callable
    sync: bool = False


class Answer(BaseModel):
    reasoning: str
    answer: str


class Passages(BaseRetriever):
    """Returns what `find` gives for the question, best first."""

    def __init__(self, find=lambda question: ["Refunds take a week."]):
        super().__init__()
        self._find = find

    def _retrieve(self, query_bundle):
        return scored(self._find(query_bundle.query_str))


def scored(texts):
    return [NodeWithScore(node=TextNode(text=t), score=1 / (n + 1)) for n, t in enumerate(texts)]


def messages(question="Hello?", rules=None):
    return [ChatMessage(role="system", content=rules or RULES), ChatMessage(content=question)]


def template(rules=None, user="{question}"):
    return ChatPromptTemplate(messages(user, rules))


def tools(*names):
    def look_up(query: str) -> str:
        return "found"

    return [FunctionTool.from_defaults(look_up, name=name, description=name) for name in names]


def query_engine(llm, retriever=None, rules=None, **options):
    qa = template(rules, "{context_str}\n\n{query_str}")
    return RetrieverQueryEngine.from_args(
        retriever or Passages(), llm=llm, text_qa_template=qa, **options
    )


def agent(llm, **options):
    return FunctionAgent(llm=llm, tools=tools("zeta", "alpha"), system_prompt=RULES, **options)


def buffer():
    """Unlike `Memory`, it starts no database thread."""
    return ChatMemoryBuffer.from_defaults(token_limit=100_000)


def memory(**options):
    return Memory.from_defaults(token_limit=100_000, **options)


def logged_warnings(keel):
    causes = keel.summary().findings
    return [cause.finding for cause in causes if cause.finding.severity == "warning"]


async def answered(call, *arguments):
    """Make a call and read it to its end. Gives the response, or the last chunk of a stream."""
    if call.sync:  # off the loop, where GoogleGenAI's sync methods refuse to run
        return await asyncio.to_thread(lambda: _drained(call.start(*arguments)))
    result = await call.start(*arguments)
    if isinstance(result, AsyncIterator):
        return [chunk async for chunk in result][-1]
    if isinstance(result, AsyncStreamingResponse | StreamingAgentChatResponse):
        assert [token async for token in result.async_response_gen()]
    return result


def _drained(result):
    if isinstance(result, Iterator):
        return list(result)[-1]
    if isinstance(result, StreamingResponse | StreamingAgentChatResponse):
        assert list(result.response_gen)
    return result


def _direct(method):
    if "complete" in method:
        return lambda llm, question: getattr(llm, method)(RULES)
    return lambda llm, question: getattr(llm, method)(messages(question))


def _structured(method):
    return lambda llm, question: getattr(llm, method)(Answer, template(), question=question)


def _query(method, streaming):
    return lambda llm, question: getattr(query_engine(llm, streaming=streaming), method)(question)


def _simple_chat(method):
    def call(llm, question):
        engine = SimpleChatEngine.from_defaults(llm=llm, system_prompt=RULES, memory=buffer())
        return getattr(engine, method)(question)

    return call


def _context_chat(method):
    def call(llm, question):
        engine = ContextChatEngine.from_defaults(
            Passages(), llm=llm, system_prompt=RULES, memory=buffer()
        )
        return getattr(engine, method)(question)

    return call


def _each_way(make, method, label=""):
    names = (f"{way}{method}" for way in ("", "a", "stream_", "astream_"))
    return {label + name: Call(make(name), sync=not name.startswith("a")) for name in names}


CHATS = _each_way(_direct, "chat")
COMPLETIONS = _each_way(_direct, "complete")
STRUCTURED = _each_way(_structured, "structured_predict")
QUERIES = {
    f"{method}{'-streamed' * streaming}": Call(_query(method, streaming), sync=method == "query")
    for method in ("query", "aquery")
    for streaming in (False, True)
}
CHAT_ENGINES = {
    **_each_way(_simple_chat, "chat", "simple-engine-"),
    **_each_way(_context_chat, "chat", "context-engine-"),
}
AGENTS = {
    "FunctionAgent": Call(lambda llm, question: agent(llm).run(question)),
    "FunctionAgent-whole": Call(lambda llm, question: agent(llm, streaming=False).run(question)),
    "AgentWorkflow": Call(lambda llm, question: AgentWorkflow([agent(llm)]).run(question)),
}
ALL = {**CHATS, **COMPLETIONS, **STRUCTURED, **QUERIES, **CHAT_ENGINES, **AGENTS}
