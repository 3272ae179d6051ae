"""The bill on the emulator, against providers' own caching and fixed markers."""

import json
import random
from functools import cache
from types import SimpleNamespace

import pytest

from cachekeel import Stabilizer, Usage
from cachekeel.planning import planner
from cachekeel.testing import Emulator
from tests import sdks
from tests.benchmarks import services, traffic
from tests.benchmarks.worst_cases import documents, samples
from tests.samples import prose, tool
from tests.sdks import messages_request as request


@cache
def calls_of(shape):
    return traffic.in_order(shape(random.Random(1)))


def bill(shape, send):
    with Emulator(clock=lambda: now) as emulator:
        # Off the Claude API, where every block counts towards the lookback.
        client = sdks.claude(emulator, base_url=emulator.url + "/gateway")
        for call in calls_of(shape):
            now = call.at
            send(client, call)
        assert {sent.status for sent in emulator.requests} == {200}
        assert len(emulator.requests) == len(calls_of(shape))
        return emulator.bill


def fixed(ttl):
    """Last tool, system prompt and tail."""
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}}

    def send(client, call):
        body = traffic.messages_body(call)
        body["system"] = [{"type": "text", "text": call.system, **marker}]
        if call.tools:
            body["tools"] = [*call.tools[:-1], {**call.tools[-1], **marker}]
        client.messages.create(**body, **marker)

    return send


def stabilized(forgetful=False, **options):
    now, kept = [0.0], []

    def send(client, call):
        now[0] = call.at
        if forgetful or not kept:
            kept[:] = [Stabilizer(clock=lambda: now[0], **options).wrap(client)]
        kept[0].messages.create(**traffic.messages_body(call))

    return send


@pytest.mark.parametrize("shape", traffic.SHAPES, ids=lambda shape: shape.__name__)
def test_never_much_worse_than_the_best_fixed_choice(shape):
    cheapest = min(1.0, bill(shape, fixed("5m")), bill(shape, fixed("1h")))
    assert bill(shape, stabilized()) <= 1.05 * cheapest


def test_with_no_history_a_healthy_agent_costs_no_more_than_fixed_markers():
    assert (
        bill(traffic.agent, stabilized(forgetful=True)) <= bill(traffic.agent, fixed("5m")) + 1e-9
    )


def test_split_reaches_inside_a_template():
    as_blocks = bill(traffic.document_questions, stabilized())
    assert bill(traffic.document_in_template, stabilized(split=True)) <= 1.05 * as_blocks < 0.3


def ttls(keel, body):
    sent = keel.prepare(body, api="anthropic").body
    return {block["cache_control"].get("ttl", "5m") for block in sent["system"]}


@pytest.mark.parametrize(("gap", "ttl"), [(20, "5m"), (600, "1h")])
def test_the_lifetime_follows_the_gaps(gap, ttl, keel, clock):
    for n in range(4):
        clock.advance(gap)
        chosen = ttls(keel, request(f"Q{n}"))
    assert chosen == {ttl}


def test_a_fixed_ttl_stands(clock):
    keel = Stabilizer(ttl="5m", clock=clock)
    for n in range(2):
        clock.advance(600)
        assert ttls(keel, request(f"Q{n}")) == {"5m"}


def test_writes_that_nobody_reads_stop_and_start_again(keel, clock):
    def marked(seed):
        clock.advance(30)
        return keel.prepare(request(system=prose(1500, seed)), api="anthropic").report.breakpoints

    assert "system[0]" in marked(0)
    assert [marked(n) for n in range(1, 40)][-10:] == [()] * 10
    assert "system[0]" in marked(39)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("seed", range(8))
def test_no_service_costs_more_than_under_default_caching(seed, provider):
    calls = services.service(seed, calls=50)
    workers, split = (1, 4, 0)[seed % 3], seed % 2 == 1
    ours = services.bill(calls, provider, workers, split=split)
    assert ours <= 1.05 * services.bill(calls, provider)


@pytest.mark.parametrize(
    ("system", "tail", "seconds"),
    [(20, 1500, 0.3), (1500, 3000, 0.3), (1500, 100, 0.04)],
    ids=["nothing saved", "too little saved", "no time to come back"],
)
def test_a_burst_is_no_sign_that_nothing_comes_back(system, tail, seconds, keel, clock):
    for n in range(200):
        clock.advance(seconds)
        body = sdks.chat_request(f"{n} {prose(tail)}", system=prose(system, "system"))
        assert "prompt_cache_options" not in keel.prepare(body, api="openai-chat").body


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_burst_leaves_unwritten_what_its_shared_prefix_pays_for(provider):
    calls = documents([], count=100)
    read_all_but_the_documents = (0.1 * 1500 + 1200) / 2700
    assert services.bill(calls, provider, 1) <= 1.07 * read_all_but_the_documents


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("document", [300, 1800, 2400])
def test_a_burst_that_is_followed_up_after_all_costs_no_more_than_the_default(document, provider):
    calls = documents([100], document=document)
    assert services.bill(calls, provider, 1) <= services.bill(calls, provider)


def test_a_batch_that_is_followed_up_once_and_late_is_not_written_for_an_hour():
    calls = documents([600], system=20, document=3000)
    assert services.bill(calls, "anthropic", 1) <= 1.05 * services.bill(calls, "anthropic")


def test_slow_follow_ups_get_the_long_lifetime_once_a_third_turn_has_been_seen(keel, clock):
    def is_long(n, turn):
        body = request(prose(3000, n), *["Read.", "And?"] * turn, system="Be brief.")
        return '"ttl": "1h"' in json.dumps(keel.prepare(body, api="anthropic").body)

    assert not any(is_long(n, 0) for n in range(30))
    clock.advance(600)
    assert not [is_long(n, 1) for n in range(20)][-1]
    clock.advance(100)
    is_long(0, 2)
    assert is_long(20, 1)


def test_people_who_were_slow_to_follow_up_are_waited_for(keel, clock):
    """Openings are too short to cache, so only the second turns could be given up on."""
    for n in range(40):
        keel.prepare(sdks.chat_request(f"Q{n}", system="Be brief."), api="openai-chat")
    for n in range(40):
        clock.advance(15)
        body = sdks.chat_request(f"Q{n}", prose(1500, n), "And?", system="Be brief.")
        assert "prompt_cache_options" not in keel.prepare(body, api="openai-chat").body


def test_samples_that_go_to_different_workers_share_their_passages():
    calls = samples(conversations=6, turns=8)
    assert services.bill(calls, "anthropic", 8) <= 1.05 * services.bill(calls, "anthropic")


def test_a_tail_that_takes_no_marker_keeps_implicit_caching(keel, clock):
    body = sdks.responses_request("Fix the build.")
    for n in range(30):
        clock.advance(60)
        step = [{"type": kind, "call_id": str(n)} for kind in ("shell_call", "shell_call_output")]
        body = {**body, "input": [*body["input"], *step]}
        assert "prompt_cache_options" not in keel.prepare(body, api="openai-responses").body


def test_a_shared_block_and_a_tenants_each_keep_a_marker(keel):
    for n in range(40):
        blocks = [prose(2000), prose(500, n % 10), prose(50, f"call {n}")]
        system = [{"type": "text", "text": each} for each in blocks]
        report = keel.prepare(request(f"Q{n}", system=system), api="anthropic").report
    assert {"system[0]", "system[1]"} <= set(report.breakpoints)


@pytest.mark.parametrize(("system", "is_marked"), [(1200, False), (20_000, True)])
def test_a_server_tools_results_count_against_a_marker(system, is_marked, keel):
    """Each search finds 30,000 tokens, which a marker anywhere makes the provider write."""
    search = [{"type": "web_search_20250305", "name": "web_search"}]
    for n in range(12):
        body = request(f"Q{n}", system=prose(system), tools=search)
        read = system * (n > 0)
        usage = Usage(fresh=0, read=read, written=30_000 + system - read)
        report = sdks.replied(keel, body, "anthropic", usage=usage)
    assert bool(report.breakpoints) == is_marked


def test_a_bare_message_beside_an_agent_is_written_only_once_one_has_been_followed_up(keel):
    def marked(*texts, **fields):
        return bool(keel.prepare(request(*texts, **fields), api="anthropic").report.breakpoints)

    assert marked(prose(3000, 0), system=None)
    assert all(marked(f"Q{n}") for n in range(2))
    assert not marked(prose(3000, 1), system=None)
    assert marked(prose(3000, 1), "Read.", "And then?", system=None)
    assert marked(prose(3000, 2), system=None)


FIXED = [{**tool(f"fixed_{n:02}"), "description": prose(150, n)} for n in range(12)]


def first_tool(keel, tools, model="gpt-5"):
    body = keel.prepare(sdks.chat_request(tools=tools, model=model), api="openai-chat").body
    return body["tools"][0]["function"]["name"]


def test_a_tenants_tool_stays_behind_the_fixed_ones_once_that_is_seen_to_share_more(keel):
    firsts = [first_tool(keel, [*FIXED, tool(f"create_{n}")]) for n in range(4)]
    assert firsts == ["create_0", "fixed_00", "fixed_00", "fixed_00"]


def test_a_set_of_tools_that_comes_shuffled_goes_back_to_sorted(keel):
    tools = [*FIXED, tool("create_1")]
    orders = ([*FIXED, tool("create_0")], tools, tools[::-1], tools)
    assert [first_tool(keel, each) for each in orders][1:] == ["fixed_00", "create_1", "create_1"]


def test_a_low_estimate_of_the_head_is_not_taken_for_other_workers(emulator, clock):
    """The emulator counts this system prompt at twice our estimate, and the documents at less."""
    client = Stabilizer(provider="openai", clock=clock).wrap(sdks.gpt(emulator))
    system, rng = "internationalization " * 500, random.Random(0)
    for _ in range(60):
        document = " ".join(rng.choices(["a", "an", "the", "of", "rule"], k=3000))
        client.chat.completions.create(**sdks.chat_request(document, system=system))
        clock.advance(40)
    last = emulator.requests[-1].usage
    assert (last.read > 2500, last.written) == (True, 0)


def test_tenants_that_come_back_do_not_hide_that_other_workers_get_the_follow_ups(emulator, clock):
    here, there = (Stabilizer(clock=clock).wrap(sdks.claude(emulator)) for _ in range(2))
    documents = []
    for n in range(40):
        system, document = prose(1500, f"tenant {n // 2}"), prose(3000, n)
        # Each worker opens conversations that the other continues, and this one opens most.
        first, second = (there, here) if n % 4 == 0 else (here, there)
        first.messages.create(**request(document, system=system))
        documents.append(emulator.requests[-1].usage)
        second.messages.create(**request(document, "Read.", "And?", system=system))
        clock.advance(60)
    assert [usage.fresh for usage in documents] == [0] * 40


def test_a_busy_fork_gets_a_marker_whatever_the_odds_of_the_blocks_behind_it():
    prompt = SimpleNamespace(ends=[1000, 9000, 9100, 9200, 9300], head=1)
    prompt.tokens_to = lambda index: prompt.ends[index] if index >= 0 else 0
    visits, forks = (60, 60, 3, 60, 3), (0, 10, 0, 0, 0)
    along = [planner.Stretch(end, 0, 0, visits[end], forks[end]) for end in range(5)]
    assert 1 in planner.forks(prompt, along, {4}, slots=2)
