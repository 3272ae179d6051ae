"""The input bill of generated traffic on the emulator, through LangChain, as a share of no caching.

uv run python -m tests.benchmarks.bill [CHART.svg]
"""

import logging
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from langchain.agents.middleware import ModelRequest
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import SystemMessage, convert_to_messages
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from cachekeel import Stabilizer
from cachekeel.testing import Clock, Emulator
from cachekeel_langchain import stabilize
from tests.benchmarks import traffic
from tests.benchmarks.chart import bar_chart

MODELS = {
    "Claude": lambda url: ChatAnthropic(model="claude-sonnet-5", base_url=url, api_key="test"),
    "GPT-5.6": lambda url: ChatOpenAI(
        model="gpt-5.6", base_url=url, api_key="test", use_responses_api=False
    ),
}
COLUMNS = [
    ("Claude", "LangChain's middleware"),
    ("Claude", "Cachekeel"),
    ("Claude", "split=True"),
    ("GPT-5.6", "implicit caching"),
    ("GPT-5.6", "Cachekeel"),
    ("GPT-5.6", "split=True"),
]


def invoke(request):
    """What `create_agent` does with a request once its middleware has seen it."""
    model, settings = request.model, request.model_settings
    bound = model.bind_tools(request.tools, **settings) if request.tools else model.bind(**settings)
    return bound.invoke([request.system_message, *request.messages])


def bill(shape, name, caching):
    logging.disable(logging.WARNING)
    clock = Clock(traffic.START)
    with Emulator(clock=clock) as emulator:
        model = MODELS[name](emulator.url)
        if caching in ("Cachekeel", "split=True"):
            model = stabilize(
                model, Stabilizer(provider="openai", split=caching == "split=True", clock=clock)
            )
        for call in traffic.in_order(shape(random.Random(1))):
            clock.advance(call.at - clock())
            request = ModelRequest(
                model=model,
                system_message=SystemMessage(call.system),
                messages=convert_to_messages(call.messages),
                tools=[
                    StructuredTool(
                        name=t["name"], description=t["description"], args_schema=t["input_schema"]
                    )
                    for t in call.tools
                ],
            )
            if caching == "LangChain's middleware":
                AnthropicPromptCachingMiddleware().wrap_model_call(request, invoke)
            else:
                invoke(request)
        return emulator.bill


def row_of(shape):
    return [bill(shape, *column) for column in COLUMNS]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        names = [shape.__name__.replace("_", " ") for shape in traffic.SHAPES]
        rows = dict(zip(names, pool.map(row_of, traffic.SHAPES), strict=True))
    rows["geometric mean"] = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print("| Traffic |", " | ".join(f"{name}: {caching}" for name, caching in COLUMNS), "|")
    for label, row in rows.items():
        print(f"| {label} |", " | ".join(f"{share:.2f}" for share in row), "|")
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(bar_chart(COLUMNS, rows), "utf-8")
