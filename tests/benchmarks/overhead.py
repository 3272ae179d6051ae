"""The CPU time of a stabilized call against a plain one, through each interface.

    uv run python -m tests.benchmarks.overhead

The emulator answers on other threads, so the calling thread's time is the client's alone.
"""

import logging
import time
from statistics import median

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai import OpenAI

import cachekeel_langchain
import cachekeel_llamaindex
from cachekeel import Stabilizer
from cachekeel.testing import Emulator
from tests import sdks
from tests.samples import prose

ROUNDS = 40


def interfaces(emulator):
    """A name, the plain object, how to stabilize it, and its whole and streamed calls."""
    keys = {"api_key": "test", "base_url": emulator.url}
    langchain = (
        cachekeel_langchain.stabilize,
        lambda m, t: m.invoke(t),
        lambda m, t: list(m.stream(t)),
    )
    yield "LangChain, Claude", ChatAnthropic(model=sdks.CLAUDE, **keys), *langchain
    yield "LangChain, GPT-5.6", ChatOpenAI(model="gpt-5.6", **keys), *langchain
    yield (
        "LlamaIndex, GPT-4.1",
        OpenAI(model="gpt-4.1", api_key="test", api_base=emulator.url),
        cachekeel_llamaindex.stabilize,
        lambda m, t: m.chat([ChatMessage(**each) for each in t]),
        lambda m, t: list(m.stream_chat([ChatMessage(**each) for each in t])),
    )

    def sdk(client, messages, **more):
        return client.messages.create(
            **{**sdks.messages_request(), "messages": messages[1:]}, **more
        )

    yield (
        "anthropic SDK",
        sdks.claude(emulator),
        lambda c, keel: keel.wrap(c),
        sdk,
        lambda c, t: list(sdk(c, t, stream=True)),
    )


def compare(plain, stabilized, call, messages):
    history = [prose(400, n) for n in range(messages + 3 * ROUNDS)]
    times = {id(plain): [], id(stabilized): []}
    for n in range(ROUNDS):
        # Small requests are each a new conversation; large ones are one that grows.
        texts = history[3 * n :][:3] if messages == 3 else history[: messages - ROUNDS + 2 * n + 1]
        turns = [{"role": "system", "content": sdks.RULES}, *sdks.turns(*texts)]
        for model in (plain, stabilized) if n % 2 else (stabilized, plain):
            started = time.thread_time()
            call(model, turns)
            times[id(model)].append(time.thread_time() - started)
    return [median(each) * 1000 for each in times.values()]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(f"{'':46}{'plain':>9}{'stabilized':>12}{'budget':>10}   (ms; 1.15 x plain + 0.3)")
    with Emulator() as emulator:
        for name, plain, stabilize, *calls in interfaces(emulator):
            for way, call in zip(("whole", "streamed"), calls, strict=True):
                for messages in (3, 200):
                    stabilized = stabilize(
                        plain.model_copy() if "Llama" in name else plain,
                        Stabilizer(provider="openai"),
                    )
                    before, after = compare(plain, stabilized, call, messages)
                    label = f"{name}, {way}, {messages} messages"
                    print(f"{label:46}{before:9.2f}{after:12.2f}{1.15 * before + 0.3:10.2f}")
                    emulator.requests.clear()
