"""A RAG query engine with and without Cachekeel, on the emulator. It needs no key.

pip install llama-index-llms-openai-like
python examples/llamaindex_rag.py
"""

import random

from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.llms.openai_like import OpenAILike

from cachekeel import Stabilizer
from cachekeel.testing import Emulator
from cachekeel_llamaindex import CachePostprocessor, stabilize

TOPICS = ("refunds", "shipping", "warranty")
# As in a support chat: several questions on one topic, and then the next.
QUESTIONS = [f"Question {number} about {topic}?" for topic in TOPICS for number in range(8)]


class Handbook(BaseRetriever):
    """Stands in for a vector index: a topic's passages, ranked anew for each question."""

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        question = query_bundle.query_str
        topic = next(topic for topic in TOPICS if topic in question)
        sections = random.Random(question).sample(range(6), k=6)
        return [
            NodeWithScore(node=TextNode(text=passage(topic, section)), score=1 / rank)
            for rank, section in enumerate(sections, start=1)
        ]


def passage(topic: str, section: int) -> str:
    return f"Section {section} on {topic}. " + f"Staff follow the {topic} policy with care. " * 40


def run(keel: Stabilizer | None) -> None:
    with Emulator() as emulator:
        llm = OpenAILike(
            model="anthropic/claude-sonnet-4-6",
            api_base=emulator.url,
            api_key="none",
            is_chat_model=True,
            context_window=200_000,
        )
        engine = RetrieverQueryEngine.from_args(
            Handbook(),
            llm=stabilize(llm, keel) if keel else llm,
            node_postprocessors=[CachePostprocessor(keel, order="cached")] if keel else [],
        )
        for question in QUESTIONS:
            engine.query(question)
    label = "with Cachekeel" if keel else "without"
    print(f"{label:>14}: {emulator.hit_rate:.0%} reused, {emulator.bill:.0%} of the uncached cost")


if __name__ == "__main__":
    keel = Stabilizer(provider="openrouter", split=True)
    run(None)
    run(keel)
    print(keel.summary())
