"""A FunctionAgent with and without Cachekeel, on the emulator. It needs no key.

pip install llama-index-llms-openai-like
python examples/llamaindex_agent.py
"""

import asyncio
import random

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai_like import OpenAILike

from cachekeel import Stabilizer
from cachekeel.testing import Emulator, ToolCall
from cachekeel_llamaindex import register

POLICY = "Confirm the order with the customer before you change it. " * 150


def find_order(order: str) -> str:
    """Look an order up."""
    return f"Order {order} has shipped."


def cancel_order(order: str) -> str:
    """Cancel an order that has not shipped."""
    return f"Order {order} is cancelled."


def refund_order(order: str) -> str:
    """Refund an order that came back."""
    return f"Order {order} is refunded."


async def run(label: str) -> None:
    with Emulator() as emulator:
        llm = OpenAILike(
            model="anthropic/claude-sonnet-4-6",
            api_base=emulator.url,
            api_key="none",
            is_chat_model=True,
            is_function_calling_model=True,
            context_window=200_000,
            # Agents stream, and a stream in OpenAI's format has usage only on request.
            additional_kwargs={"stream_options": {"include_usage": True}},
        )
        memory = ChatMemoryBuffer.from_defaults(token_limit=100_000)
        for order in range(6):
            # Tools from a set or from several MCP servers come in no fixed order.
            tools = random.Random(order).sample([find_order, cancel_order, refund_order], k=3)
            emulator.script(ToolCall("find_order", {"order": f"A{order}"}), "It has shipped.")
            agent = FunctionAgent(llm=llm, tools=tools, system_prompt=POLICY)
            await agent.run(f"Where is order A{order}?", memory=memory)
    print(f"{label:>14}: {emulator.hit_rate:.0%} reused, {emulator.bill:.0%} of the uncached cost")


async def main() -> None:
    await run("without")
    with register(Stabilizer(provider="openrouter")) as keel:
        await run("with Cachekeel")
    print(keel.summary())


if __name__ == "__main__":
    asyncio.run(main())
