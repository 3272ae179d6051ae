"""Stop a cache-buster in review: `pytest examples/test_prompt_cache.py`. It needs no key."""

from datetime import UTC, datetime

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.prompts import ChatPromptTemplate

from cachekeel import Stabilizer
from cachekeel_langchain import stabilize

HANDBOOK = "Take unused goods back, and never ask the customer to pay for shipping.\n" * 100
QUESTIONS = ["Can I return boots?", "Who pays for shipping?", "And a used tent?", "Thank you!"]


def ask_all(system, user):
    prompt = ChatPromptTemplate([("system", system), ("user", user)])
    chain = prompt | stabilize(ChatAnthropic(model="claude-sonnet-4-6"), Stabilizer())
    for question in QUESTIONS:
        now = datetime.now(UTC).isoformat()
        chain.invoke({"handbook": HANDBOOK, "question": question, "now": now})


def test_the_help_desk_keeps_its_cache(prompt_cache):
    ask_all(system="{handbook}", user="Current time: {now}\n{question}")

    prompt_cache.assert_stable()
    prompt_cache.assert_hit_rate(0.7)


def test_a_clock_in_the_system_prompt_is_caught(prompt_cache):
    ask_all(system="Current time: {now}\n{handbook}", user="{question}")

    with pytest.raises(AssertionError, match="a timestamp changed"):
        prompt_cache.assert_stable()
