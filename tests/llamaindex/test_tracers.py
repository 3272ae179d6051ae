"""LangSmith's real client against a loopback ingest, and OpenInference's real instrumentor."""

import json
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cachekeel import Stabilizer
from cachekeel.runs import trace_metadata
from cachekeel_llamaindex import stabilize
from tests.llamaindex import calls, llms
from tests.llamaindex.calls import RULES, answered, logged_warnings, messages

langsmith = pytest.importorskip("langsmith")
openinference = pytest.importorskip("openinference.instrumentation.llama_index")
otel = pytest.importorskip("opentelemetry.sdk.trace")
export = pytest.importorskip("opentelemetry.sdk.trace.export")
in_memory = pytest.importorskip("opentelemetry.sdk.trace.export.in_memory_span_exporter")

ENTRIES = [*calls.CHATS, "structured_predict", *calls.QUERIES, "FunctionAgent"]
BATCHES = {
    "size_limit": 100,
    "size_limit_bytes": 20_000_000,
    "scale_up_nthreads_limit": 1,
    "scale_up_qsize_trigger": 1000,
    "scale_down_nempty_trigger": 4,
}


class Ingest(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        form = message_from_bytes(
            f"Content-Type: {self.headers['content-type']}\n\n".encode() + body
        )
        for part in form.get_payload():
            _, run_id, *field = part.get_param("name", header="content-disposition").split(".")
            value = json.loads(part.get_payload(decode=True))
            self.server.runs.setdefault(run_id, {}).update({field[0]: value} if field else value)
        self.send_response(202)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def ingest():
    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.client = langsmith.Client(
            api_url=f"http://127.0.0.1:{server.server_port}",
            api_key="test",
            info={"batch_ingest_config": {**BATCHES, "use_multipart_endpoint": True}},
        )
        yield server
        server.client.flush()
        server.shutdown()


@pytest.fixture
def traced(ingest):
    """Runs a coroutine function as a `@traceable`, and gives the run that LangSmith received."""
    ingest.runs = {}

    async def run(work):
        with langsmith.tracing_context(enabled=True, client=ingest.client):
            await langsmith.traceable(work, name="work", tags=["mine"])()
        ingest.client.flush()
        [received] = ingest.runs.values()
        return received

    return run


def ours(fields):
    return {key: value for key, value in fields.items() if key.startswith("cachekeel_")}


@pytest.mark.parametrize("entry", ENTRIES)
async def test_the_report_lands_on_the_enclosing_langsmith_run(entry, traced, llm, keel):
    async def work():
        await answered(calls.ALL[entry], llm, "Hello?")

    run = await traced(work)
    [report] = keel.reports
    assert ours(run["extra"]["metadata"]) == trace_metadata(report)
    assert run["extra"]["metadata"]["cachekeel_status"] == "write"


async def test_a_run_with_many_requests_shows_their_total_and_no_secret(traced, emulator, keel):
    llm = stabilize(llms.claude(emulator.url, api_key="sk-SECRET"), keel)

    async def work():
        for session in (1, 2, 2):
            await llm.achat(messages(rules=f"session_id=8f3a1c9e{session}\nSECRET\n\n{RULES}"))

    run = await traced(work)
    metadata, summary = run["extra"]["metadata"], keel.summary()
    assert metadata["cachekeel_hit_rate"] == pytest.approx(emulator.hit_rate)
    assert metadata["cachekeel_saved_usd"] == pytest.approx(summary.saved_usd)
    assert metadata["cachekeel_wasted_usd"] == pytest.approx(summary.wasted_usd)
    assert run["tags"] == ["mine", "cachekeel:volatile-value", "cachekeel:content-changed"]
    assert "SECRET" not in json.dumps(run)
    assert "8f3a1c9e" not in json.dumps(run)


@pytest.mark.parametrize("entry", calls.CHATS)
async def test_a_tracer_that_raises_leaves_the_result_intact(entry, traced, llm, keel, monkeypatch):
    async def work():
        with monkeypatch.context() as patch:
            patch.setattr(langsmith.RunTree, "add_metadata", lambda *_: 1 / 0)
            response = await answered(calls.CHATS[entry], llm, "Hello?")
        assert response.message.content == "ok"
        assert response.additional_kwargs["cachekeel"] is keel.reports[0]

    await traced(work)
    assert [found.name for found in logged_warnings(keel)] == ["internal-error"]


@pytest.fixture
def spans():
    exporter, provider = in_memory.InMemorySpanExporter(), otel.TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    instrumentor = openinference.LlamaIndexInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    yield exporter.get_finished_spans
    instrumentor.uninstrument()


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("build", [llms.openai, llms.responses])
async def test_the_report_lands_on_the_openinference_llm_span(build, entry, spans, emulator):
    keel = Stabilizer(provider="openai")
    await answered(calls.ALL[entry], stabilize(build(emulator.url), keel), "Hello?")
    [span] = [span for span in spans() if ours(span.attributes)]
    assert span.attributes["openinference.span.kind"] == "LLM"
    assert ours(span.attributes) == {**trace_metadata(keel.reports[0]), "cachekeel_tags": ()}


def test_closing_a_streamed_query_ends_its_openinference_span(spans, llm):
    response = calls.query_engine(llm, streaming=True).query("How long?")
    next(response.response_gen)
    response.response_gen.close()
    assert "RetrieverQueryEngine.query" in [span.name for span in spans()]


def test_openinference_still_ends_every_span_of_a_streamed_query(spans, plain, llm):
    counts = []
    for each in (plain, llm):
        assert str(calls.query_engine(each, streaming=True).query("How long?")) == "ok"
        counts.append(len(spans()))
    assert counts[1] == 2 * counts[0]
    assert "RetrieverQueryEngine.query" in [span.name for span in spans()[counts[0] :]]
