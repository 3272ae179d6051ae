"""Traffic that is made to mislead the planner, as a share of the default's bill on the emulator.

uv run python -m tests.benchmarks.worst_cases
"""

import logging
from functools import partial

from tests.benchmarks import services
from tests.benchmarks.traffic import START, Call, in_order, user
from tests.samples import prose

REPLY = {"role": "assistant", "content": "Read."}


def documents(gaps, system=1500, document=1200, count=60, arrive=0.5, sessions=True):
    """Each is followed up once for each gap. With `sessions`, its name ends the system prompt."""
    rules, calls = prose(system, "system"), []
    for n in range(count):
        at, messages = START + n * arrive, [user(prose(document, n))]
        blocks = [{"type": "text", "text": text} for text in (rules, *[f"Session {n}."] * sessions)]
        for gap in (0, *gaps):
            at += gap
            calls.append(Call(at, [], blocks, messages))
            messages = [*messages, REPLY, user("And?")]
    return in_order(calls)


def samples(conversations, turns):
    """Each question is sent three times, with passages that are not kept in the history."""
    calls, rules = [], [{"type": "text", "text": prose(1500)}]
    for n in range(conversations):
        history = [user(f"Question {n}")]
        for turn in range(turns):
            sent = [*history, user(prose(1500, f"passages {n} {turn}"))]
            calls += [Call(START + 200 * n + 10 * turn, [], rules, sent)] * 3
            history += [REPLY, user("And?")]
    return calls


def cases():
    """Each one's name, its calls, and how many workers share them."""
    timed = partial(documents, document=3500, arrive=5, sessions=False)
    yield "Documents every 5 s, each followed up twice after 280 s", timed([280, 280]), 1
    yield "Documents every 5 s, each followed up once after 10 minutes", timed([600]), 1
    burst = timed([600, 600], arrive=0.3)
    yield "A burst of documents, each followed up twice after 10 minutes", burst, 1
    yield "Three samples of each RAG question, over four workers without Redis", samples(12, 3), 4


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print("| Traffic | Claude | GPT-5.6 |")
    for name, calls, workers in cases():
        shares = (
            services.bill(calls, provider, workers) / services.bill(calls, provider)
            for provider in ("anthropic", "openai")
        )
        print(f"| {name} |", " | ".join(f"{share:.2f}" for share in shares), "|")
