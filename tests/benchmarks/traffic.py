"""Generated traffic: text, timing and faults alike. Messages are in OpenAI's chat format."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import log

from tests.samples import prose, tool

START = 1_800_000_000.0


@dataclass(frozen=True)
class Call:
    at: float
    tools: list
    system: str
    messages: list


def text(rng, low, high):
    return prose(rng.randint(low, high), rng.random())


def pause(rng, median):
    return rng.lognormvariate(log(median), 0.7)


def user(*texts):
    blocks = [{"type": "text", "text": each} for each in texts]
    return {"role": "user", "content": blocks if len(blocks) > 1 else texts[0]}


def tool_step(rng, tools, width):
    ids = [f"call_{rng.getrandbits(48):012x}" for _ in range(width)]
    function = {"name": rng.choice(tools)["name"], "arguments": json.dumps({"query": "orders"})}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    results = [{"role": "tool", "tool_call_id": i, "content": text(rng, 50, 500)} for i in ids]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def agent(rng, *, runs=24, think=25, arrive=60, width=1, turns=(4, 16), tool_count=12):
    """A healthy agent, whose conversations only grow."""
    tools = [tool(f"tool_{n}_{rng.randrange(100)}") for n in range(tool_count)]
    system, begin = text(rng, 1500, 2500), START
    for _ in range(runs):
        at = begin = begin + rng.expovariate(1 / arrive)
        messages = [user(text(rng, 20, 200))]
        for _ in range(rng.randint(*turns)):
            yield Call(at, tools, system, messages)
            if tools and rng.random() < 0.5:
                at += pause(rng, 3)
                messages = [*messages, *tool_step(rng, tools, width)]
            else:
                at += pause(rng, think)
                reply = {"role": "assistant", "content": text(rng, 40, 250)}
                messages = [*messages, reply, user(text(rng, 10, 80))]


def shuffled_tools(rng):
    """The tools arrive in another order on each call."""
    for call in agent(rng):
        yield replace(call, tools=rng.sample(call.tools, len(call.tools)))


def with_clock(call):
    now = datetime.fromtimestamp(call.at, UTC).isoformat(timespec="seconds")
    return replace(call, system=f"{call.system}\n\nThe time is {now}.")


def with_note(call):
    return replace(call, messages=[*call.messages, user(f"{len(call.messages)} steps are used.")])


def clock_in_system(rng):
    """The time ends the system prompt."""
    return map(with_clock, agent(rng))


def unsaved_note(rng):
    """A note ends each request and is never saved."""
    return map(with_note, agent(rng))


def fault_fixed_midway(rng):
    """The clock and the note, until a deploy removes both."""
    calls = sorted(agent(rng, runs=30), key=lambda call: call.at)
    half = len(calls) // 2
    return [*(with_note(with_clock(call)) for call in calls[:half]), *calls[half:]]


def wide_tool_steps(rng):
    """Each step calls twelve tools at once."""
    return agent(rng, runs=12, width=12, turns=(3, 9))


def slow_chat(rng):
    """People who take minutes to answer, on a busy service."""
    return agent(rng, think=480, arrive=90, tool_count=0)


def one_shot_rag(rng, *, calls=150, tools=()):
    """Fixed instructions, then passages and a question that never come again."""
    system, at = text(rng, 1200, 2000), START
    for _ in range(calls):
        at += rng.expovariate(1 / 10)
        yield Call(at, list(tools), system, [user(text(rng, 1200, 2000), text(rng, 10, 30))])


def document_questions(rng, *, joined=False, system="Answer from the document."):
    """Several questions about each long document, which is a block of its own."""
    begin = START
    for _ in range(16):
        at = begin = begin + rng.expovariate(1 / 90)
        document = text(rng, 3000, 6000)
        for _ in range(rng.randint(3, 12)):
            at += pause(rng, 25)
            parts = document, "\n\n" + text(rng, 10, 30)
            yield Call(at, [], system, [user("".join(parts)) if joined else user(*parts)])


def document_in_template(rng):
    """The same, with document and question rendered into one string."""
    return document_questions(rng, joined=True)


def opposite_chains(rng):
    """An agent, one-shot RAG and document questions, all on one stabilizer."""
    return [*agent(rng, runs=12), *one_shot_rag(rng), *document_questions(rng)]


def rare_prompts(rng):
    """Three hundred system prompts, of which a few get most of the calls."""
    weights, at = [1 / rank**1.1 for rank in range(1, 301)], START
    for which in rng.choices(range(300), weights, k=500):
        at += rng.expovariate(1 / 30)
        yield Call(at, [], prose(2000, f"prompt {which}"), [user(text(rng, 20, 100))])


SHAPES = [
    agent,
    shuffled_tools,
    clock_in_system,
    unsaved_note,
    fault_fixed_midway,
    wide_tool_steps,
    slow_chat,
    one_shot_rag,
    document_questions,
    document_in_template,
    opposite_chains,
    rare_prompts,
]


def in_order(calls):
    return sorted(calls, key=lambda call: call.at)


def chat_body(call, model="gpt-5.6"):
    body = {
        "model": model,
        "messages": [{"role": "system", "content": call.system}, *call.messages],
    }
    for each in call.tools:
        function = {**each, "parameters": each["input_schema"]}
        del function["input_schema"]
        body.setdefault("tools", []).append({"type": "function", "function": function})
    return body


def messages_body(call, model="claude-sonnet-5"):
    turns = []
    for message in call.messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _claude_blocks(message)
    body = {"model": model, "max_tokens": 16, "system": call.system, "messages": turns}
    return {**body, "tools": call.tools} if call.tools else body


def _claude_blocks(message):
    content = message["content"]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    if content is None:
        return [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["function"]["name"],
                "input": json.loads(call["function"]["arguments"]),
            }
            for call in message["tool_calls"]
        ]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
