"""One support chain, with and without Cachekeel. Its tools arrive in a new order on each call.

python quickstart.py                     on an emulated provider: no key, no network
python quickstart.py --live anthropic    on the real one, with ANTHROPIC_API_KEY (billed)
python quickstart.py --live openai       on the real one, with OPENAI_API_KEY (billed)
"""

import argparse
import logging
import os
import random
import sys
from datetime import UTC, datetime

from langchain_anthropic import ChatAnthropic
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

from cachekeel import Stabilizer
from cachekeel.testing import Emulator
from cachekeel_langchain import stabilize

MODELS = {
    "anthropic": (ChatAnthropic, "claude-sonnet-4-6"),
    "openai": (ChatOpenAI, "gpt-5.6"),
}
TOPICS = ["orders", "refunds", "invoices", "shipping", "vouchers", "warranties"]
POLICY = "\n".join(
    f"On {topic}, when a customer {case}: look the record up before you answer, say plainly what "
    "it shows, promise nothing that it does not, and offer to open a ticket if that falls short."
    for topic in TOPICS
    for case in (
        "asks for the status",
        "wants a change",
        "wants to cancel",
        "reports a mistake",
        "has lost the reference",
        "writes for someone else",
        "disputes an amount",
        "asks for a manager",
    )
)
TOOLS = [
    {
        "name": f"search_{topic}",
        "description": f"Find a customer's {topic}.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
    }
    for topic in TOPICS
]
QUESTIONS = [f"{ask} {topic}?" for topic in TOPICS for ask in ("Who handles", "How do I see my")]


def answer_questions(model):
    prompt = ChatPromptTemplate([("system", POLICY), ("human", "{question}")])
    shuffler = random.Random(0)
    for question in QUESTIONS:
        # As from a set, a plugin registry or several MCP servers.
        tools = shuffler.sample(TOOLS, len(TOOLS))
        chain = prompt | model.bind_tools(tools) | StrOutputParser()
        chain.invoke({"question": question})


def compare(provider, model):
    # "observe" sends each request untouched, and only keeps the accounts.
    without, keel = Stabilizer(provider=provider, mode="observe"), Stabilizer(provider=provider)
    row = f"{MODELS[provider][1]:<20}"
    for stabilizer in (without, keel):
        answer_questions(stabilize(model, stabilizer))
        summary = stabilizer.summary()
        hit_rate = "unknown" if summary.hit_rate is None else f"{summary.hit_rate:.0%}"
        cost = "unknown" if summary.cost_usd is None else f"${summary.cost_usd:.4f}"
        row += f"{hit_rate:>12}{cost:>12}"
    print(row)


def show_a_warning(provider, model):
    prompt = ChatPromptTemplate([("system", "It is {now}.\n" + POLICY), ("human", "{question}")])
    chain = stabilize(prompt | model, Stabilizer(provider=provider))
    chain.invoke({"now": datetime.now(UTC).isoformat(), "question": QUESTIONS[0]})


def run(models):
    log = logging.getLogger("cachekeel")
    log.setLevel(logging.ERROR)  # keeps the table in one piece
    print(f"\n{len(QUESTIONS)} calls, with the tools in a new order on each:\n")
    print(f"{'':20}{'without Cachekeel':>24}{'with Cachekeel':>24}")
    print(f"{'':20}" + f"{'hit rate':>12}{'input cost':>12}" * 2)
    for provider, model in models.items():
        compare(provider, model)
    print("\nWithout Cachekeel, each model has its provider's default cache settings.")

    print("\nWhat Cachekeel cannot repair, it reports. With a clock in the system prompt:\n")
    log.setLevel(logging.WARNING)
    log.addHandler(logging.StreamHandler(sys.stdout))
    show_a_warning(*next(iter(models.items())))


def chat_model(provider, **connection):
    model_class, name = MODELS[provider]
    return model_class(model=name, max_tokens=200, **connection)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--live", choices=MODELS, help="call the real provider, which bills you")
    provider = parser.parse_args().live
    if provider:
        if not os.environ.get(key := f"{provider.upper()}_API_KEY"):
            parser.error(f"--live {provider} needs {key} in the environment")
        print(f"The provider is {provider}, live.")
        run({provider: chat_model(provider)})
    else:
        print("The provider is emulated. For a real one, pass --live anthropic or --live openai.")
        with Emulator() as emulator:
            run({name: chat_model(name, base_url=emulator.url, api_key="test") for name in MODELS})


if __name__ == "__main__":
    main()
