"""History shared through a real Redis."""

import asyncio
import dataclasses
import random
import socket
import threading
import time
import traceback

import anthropic
import pytest
import redis

from cachekeel import Stabilizer, labels
from cachekeel.planning.records import Prefix
from cachekeel.planning.reuse_stats import ReuseStats
from cachekeel.planning.store import format_2
from cachekeel.testing import Clock
from tests import redis_servers, sdks
from tests.benchmarks import fleet, traffic
from tests.redis_servers import RedisServer, eventually, redis_cluster
from tests.samples import names, prose, warnings
from tests.sdks import messages_request as request

pytestmark = pytest.mark.skipif(
    not redis_servers.IS_INSTALLED, reason="redis-server is not installed"
)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, a healthy store can take longer than a call would wait."""
    monkeypatch.setattr("cachekeel.planning.store.shared_store._LONGEST_WAIT", 1.5)


@pytest.fixture
def server():
    with RedisServer() as running:
        yield running


def worker(server, emulator, clock, **client_options):
    keel = Stabilizer(store=server.url, clock=clock)
    return keel, keel.wrap(sdks.claude(emulator, **client_options)).messages.create


def test_one_worker_knows_what_another_sent(server, emulator, clock):
    first, create = worker(server, emulator, clock)
    create(**request())
    first.close()
    clock.advance(360)
    second, create = worker(server, emulator, clock)
    create(**request("Later"))
    assert names(second.reports[0]) == ["expired"]


async def test_async_workers_share_too(server, emulator, clock):
    for wait in (0, 360):
        clock.advance(wait)
        with Stabilizer(store=server.url, clock=clock) as keel:
            await keel.wrap(sdks.claude(emulator, anthropic.AsyncAnthropic)).messages.create(
                **request()
            )
    assert names(keel.reports[0]) == ["expired"]


def test_accounts_are_kept_apart(server, emulator, clock):
    for key in ("one", "two"):
        keel, create = worker(server, emulator, clock, api_key=key)
        create(**request())
        keel.close()
        clock.advance(360)
    assert names(keel.reports[0]) == []


def stored(server, version=2):
    client = server.client
    keys = client.keys(f"cachekeel:{version}:*")
    assert all(0 < client.ttl(key) <= 86_400 for key in keys)
    return {key: client.get(key) if ":p:" in key else client.hgetall(key) for key in keys}


def store(server, values):
    for key, value in values.items():
        if isinstance(value, dict):
            server.client.hset(key, mapping=value)
        else:
            server.client.set(key, value)
        server.client.expire(key, 86_400)


def prepared(server, at, body):
    with Stabilizer(store=server.url, clock=Clock(1e9 + at)) as keel:
        return keel.prepare(body, api="anthropic")


def logged(caplog):
    """What any library has warned of, besides findings."""
    return [record.getMessage() for record in caplog.records if "CK" not in record.getMessage()]


# What a release has stored must be read by every later one: digests, keys and values alike.
VERSION_1 = {
    "cachekeel:1:f84d0bfcf70ba520:c:6ece872cad889b65": {
        "system-first": "[1,1000000000.0,1.0,0.0,0.0,0.0]",
        "new-head-question:0": "[1,1000000000.0,1.0,0.0,0.0,0.0]",
    },
    "cachekeel:1:f84d0bfcf70ba520:c:f84d0bfcf70ba520": {
        "system-first": "[1,1000000000.0,1.0,0.0,0.0,0.0]",
        "new-head-question:0": "[1,1000000000.0,1.0,0.0,0.0,0.0]",
    },
    "cachekeel:1:f84d0bfcf70ba520:p:1796b72d77ca3fdd": (
        '[1000000000.0,true,[7984467815334189925,"system-first",true],0,1000000300.0,300,0]'
    ),
    "cachekeel:1:f84d0bfcf70ba520:p:54cd83cf986dae54": (
        '[1000000000.0,true,[7984467815334189925,"new-head-question:0",true],1,0.0,0,0]'
    ),
}

SYSTEM = "cachekeel:2:f84d0bfcf70ba520:p:1796b72d77ca3fdd"
QUESTION = "cachekeel:2:f84d0bfcf70ba520:p:54cd83cf986dae54"
SCOPE = "cachekeel:2:f84d0bfcf70ba520:s:f84d0bfcf70ba520"
JUST_SENT = "[1000000000.0,1000000000.0,[0,0,0,0,1],0.0,0.0,0.0,0.0]"
NEW = 17891970075717248289  # the group of requests that begin like no earlier one
VERSION_2 = {
    SYSTEM: (
        f'[1000000000.0,"system-last",1,0,0,0,0,[{NEW},"system-last"],false,1000000300.0,300,0]'
    ),
    QUESTION: f'[1000000000.0,"last",1,0,0,0,1,[{NEW},"last opening"],false,1000000300.0,300,0]',
    SCOPE: {"system-last": JUST_SENT, "last opening": JUST_SENT},
    "cachekeel:2:f84d0bfcf70ba520:s:f84d0bfcf70ba521": {
        "system-last": JUST_SENT,
        "last opening": JUST_SENT,
    },
}


def test_the_store_holds_versioned_digests_and_counts_that_expire(server):
    prepared(server, 0, request())
    assert stored(server) == VERSION_2
    assert server.client.dbsize() == len(VERSION_2)


def test_labels_never_reach_the_store(server):
    with labels(agent="billing", tenant="acme"):
        prepared(server, 0, request())
    assert stored(server) == VERSION_2
    assert server.client.dbsize() == len(VERSION_2)


def test_the_format_has_every_field_of_history():
    assert [*format_2.PREFIX_FIELDS] == [field.name for field in dataclasses.fields(Prefix)]
    assert [*format_2.STATS_FIELDS] == [field.name for field in dataclasses.fields(ReuseStats)]


@pytest.mark.parametrize("values", [VERSION_1, VERSION_2], ids=["1", "2"])
def test_every_version_is_read(server, values):
    store(server, values)
    assert names(prepared(server, 360, request("Later"))) == ["expired"]


def test_sightings_in_version_1_carry_over_and_it_is_left_as_it_was(server):
    store(server, VERSION_1)
    prepared(server, 60, request("Hello", "Hi", "More"))
    system = format_2.decode_prefix(stored(server)[SYSTEM])
    assert (system.place, system.visits, system.soon) == ("system-last", 2, 1)
    assert format_2.decode_prefix(stored(server)[QUESTION]).turns == 1
    assert stored(server, version=1) == VERSION_1


def test_an_entry_that_an_older_worker_renewed_is_live_and_keeps_its_counts(server):
    renewed = {SYSTEM.replace(":2:", ":1:"): "[1000000290.0,false,null,0,1000000590.0,300,0]"}
    store(server, {SYSTEM: VERSION_2[SYSTEM].replace('",1,0,', '",9,8,'), **renewed})
    assert names(prepared(server, 360, request("Later"))) == []
    assert format_2.decode_prefix(stored(server)[SYSTEM]).visits == 10


@pytest.mark.parametrize(
    ("returns", "breakpoints"), [(0, ["system[0]"]), (20, ["system[0]", "messages[0].content[0]"])]
)
def test_tallies_in_version_1_carry_over(server, returns, breakpoints):
    tallies = {
        "head-again": "[50,1000000000.0,1.0,20.0,20.0,0.0]",
        "opening-question:0": f"[50,1000000000.0,1.0,20.0,{returns},0.0]",
        "gaps": "[0,1000000000.0,0.0,0.0,3.0,0.0]",
    }
    store(server, {**VERSION_1, "cachekeel:1:f84d0bfcf70ba520:c:1796b72d77ca3fdd": tallies})
    assert [*prepared(server, 60, request(prose(1500)[::-1])).report.breakpoints] == breakpoints


def test_the_token_count_of_a_streamed_reply_is_kept_and_goes_out_with_the_next_write(
    server, emulator, clock
):
    _, create = worker(server, emulator, clock)
    for _ in range(2):
        events = create(**request(), stream=True)
        eventually(lambda: stored(server))
        time.sleep(0.1)  # for the write to end before the reply does
        list(events)
    prefixes = [value for key, value in stored(server).items() if ":p:" in key]
    tokens = max(format_2.decode_prefix(value).tokens for value in prefixes)
    assert tokens == emulator.requests[-1].usage.read > 0


def test_one_round_trip_comes_before_a_call(server, emulator, clock, monkeypatch):
    keel, create = worker(server, emulator, clock)
    create(**request())
    sends, plain = [], redis.connection.Connection.send_packed_command

    def counted(connection, command, *rest, **named):
        is_ours = b"cachekeel:" in b"".join(command)  # and not a new connection's greeting
        if is_ours and b"MGET" in b"".join(command):
            sends.append(len(emulator.requests))
        elif is_ours:
            sends.append(f"after {len(emulator.requests)}")
        return plain(connection, command, *rest, **named)

    time.sleep(0.2)  # for the first call's write
    monkeypatch.setattr(redis.connection.Connection, "send_packed_command", counted)
    create(**request("A", "b", "C"))
    keel.close()
    assert sends == [1, "after 2"]


def test_a_killed_store_fails_no_call_and_is_used_again_when_it_returns(server, emulator, clock):
    keel, create = worker(server, emulator, clock)
    create(**request())
    server.kill()
    for n in range(5):
        assert create(**request(f"Q{n}")).usage.cache_read_input_tokens > 0
    server.start()
    for _ in range(200):
        create(**request())
        if stored(server):
            break
        time.sleep(0.05)
    assert stored(server)
    assert [name for report in keel.reports for name in warnings(report)] == []


def test_a_store_that_hangs_is_waited_for_once(emulator, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        keel = Stabilizer(
            store=f"redis://:hunter2@127.0.0.1:{silent.getsockname()[1]}?socket_timeout=1"
        )
        create = keel.wrap(sdks.claude(emulator)).messages.create
        for n in range(20):
            create(**request(f"Q{n}"))
        assert sum(t.name.startswith("cachekeel-store") for t in threading.enumerate()) < 20
        eventually(lambda: "slow or down" in caplog.text)
    assert emulator.requests[-1].usage.read > 0
    assert caplog.text.count("slow or down") == 1
    assert "hunter2" not in caplog.text + repr(keel.options)


async def test_a_store_that_hangs_blocks_no_event_loop(emulator):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        keel = Stabilizer(store=f"redis://127.0.0.1:{silent.getsockname()[1]}")
        client = keel.wrap(sdks.claude(emulator, anthropic.AsyncAnthropic))
        call = asyncio.create_task(client.messages.create(**request()))
        connection, _ = await asyncio.get_running_loop().sock_accept(silent)
        await asyncio.sleep(0.1)
        assert not emulator.requests  # so this ran while the call was waiting
        connection.close()
    assert (await call).content


def acl(*rules):
    return lambda server: server.client.execute_command("ACL SETUSER app on >hunter2", *rules)


def setting(name, value):
    return lambda server: server.client.config_set(name, value)


def replica(server):
    server.client.replicaof("127.0.0.1", server.port)  # of itself, so that it reaches nothing else


def foreign(key, value):
    return lambda server: store(server, {key: value})


PLAIN, AS_APP = "redis://127.0.0.1:{}", "redis://app:hunter2@127.0.0.1:{}"
FAULTS = {
    "decode_responses": (PLAIN + "?decode_responses=True", None, "decode_responses"),
    "unknown option": (PLAIN + "?colour=hunter2", None, "option"),
    "unknown database": (PLAIN + "/99", None, "no database"),
    "no cluster": ("redis+cluster://127.0.0.1:{}", None, "no cluster"),
    "wrong password": (AS_APP, None, "password"),
    "no password": (PLAIN, setting("requirepass", "hunter2"), "password"),
    "denied keys": (AS_APP, acl("+@all", "~other:*"), "ACL"),
    "denied format": (AS_APP, acl("+@all", "~cachekeel:1:*"), "ACL"),
    "denied writes": (AS_APP, acl("+@all", "%R~*"), "ACL"),
    "replica": (PLAIN, replica, "read-only"),
    "full": (PLAIN, setting("maxmemory", 1), "out of memory"),
    "too few replicas": (PLAIN, setting("min-replicas-to-write", 1), "replicas"),
    "foreign text": (PLAIN, foreign(SYSTEM, b"\xff hunter2"), "did not write"),
    "foreign count": (
        PLAIN,
        foreign(SYSTEM, VERSION_2[SYSTEM].replace(",1,", ",-2,")),
        "not write",
    ),
    "foreign type": (PLAIN, foreign(SCOPE, "hunter2"), "did not write"),
    "foreign field": (PLAIN, foreign(SCOPE, {b"\xff": "[]"}), "did not write"),
    "foreign in format 1": (PLAIN, foreign(SYSTEM.replace(":2:", ":1:"), "{}"), "did not write"),
}


@pytest.mark.parametrize(("url", "arrange", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_one_warning_that_names_it_and_costs_no_call_or_record(
    server, caplog, monkeypatch, tmp_path, url, arrange, cause
):
    monkeypatch.setattr("cachekeel.planning.store.shared_store._PROBE_INTERVAL", 0)
    if arrange:
        arrange(server)
    path = tmp_path / "calls.jsonl"
    with Stabilizer(store=url.format(server.port), strict=True, record=path) as keel:
        for n in range(6):
            report = keel.prepare(request(f"Q{n}"), api="anthropic").report
            assert report.breakpoints[0] == "system[0]"
    [warning] = logged(caplog)
    assert cause in warning
    assert "hunter2" not in caplog.text
    assert all(f'"Q{n}"' in path.read_text() for n in range(6))


@pytest.mark.parametrize(
    ("url", "arrange"),
    [
        FAULTS["decode_responses"][:2],
        FAULTS["replica"][:2],
        FAULTS["foreign field"][:2],
        (AS_APP, acl("+@all", "~cachekeel:2:*")),
        (AS_APP, acl("+get", "+mget", "+set", "+hgetall", "+hset", "+expire", "~cachekeel:*")),
    ],
)
def test_what_can_still_be_read_is_used(server, url, arrange):
    store(server, VERSION_2)
    if arrange:
        arrange(server)
    server.url = url.format(server.port)
    assert names(prepared(server, 360, request("Later"))) == ["expired"]


def test_a_broken_url_is_an_error_that_hides_the_password():
    url = "redis://:hunter2/x@127.0.0.1:1"
    with pytest.raises(ValueError, match="percent-encode") as raised:
        Stabilizer(store=url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_cluster_shares_history_over_its_nodes_and_survives_losing_one(emulator, clock, caplog):
    with redis_cluster() as nodes:
        prepared(nodes[0], 0, request())
        [warning] = logged(caplog)
        assert "redis+cluster://" in warning
        caplog.clear()

        nodes[0].url = nodes[0].url.replace("redis:", "redis+cluster:")
        first, create = worker(nodes[0], emulator, clock)
        create(**request(*map(str, range(99))))
        first.close()
        assert all(node.client.dbsize() > 10 for node in nodes)
        clock.advance(360)
        second, create = worker(nodes[0], emulator, clock)
        create(**request("Later"))
        assert names(second.reports[0]) == ["expired"]
        assert logged(caplog) == []

        nodes[1].kill()
        for n in range(5):
            assert create(**request(*map(str, range(n, n + 21)))).usage.cache_read_input_tokens > 0
        eventually(lambda: logged(caplog))
        second.close()
        [warning] = logged(caplog)
        assert "slow or down" in warning


def test_processes_that_share_a_store_pay_about_what_one_would(server):
    calls = traffic.in_order(traffic.agent(random.Random(1), runs=10, think=480, tool_count=0))
    alone, together = (
        fleet.bill(calls, count, store) for count, store in ((1, None), (8, server.url))
    )
    assert together <= 1.03 * alone
