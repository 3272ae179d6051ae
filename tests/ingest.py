"""A LangSmith server on loopback, for the real client to post its runs to."""

import io
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import langsmith
import zstandard


class Ingest(BaseHTTPRequestHandler):
    """LangSmith's multipart endpoint: a run's fields come in parts, and a patch replaces them."""

    def do_GET(self):
        flags = {"zstd_compression_enabled": True}
        limits = {"use_multipart_endpoint": True, "size_limit": 100, "size_limit_bytes": 2**24}
        scaling = {
            "scale_up_nthreads_limit": 1,
            "scale_up_qsize_trigger": 1000,
            "scale_down_nempty_trigger": 4,
        }
        self.answer({"instance_flags": flags, "batch_ingest_config": limits | scaling})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "zstd":
            body = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body)).read()
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        for part in BytesParser().parsebytes(head + body).get_payload():
            verb, run_id, *field = part.get_param("name", header="content-disposition").split(".")
            value = json.loads(part.get_payload(decode=True))
            fields = {field[0]: value} if field else value
            self.server.parts[run_id][verb] |= {k: v for k, v in fields.items() if v is not None}
        self.answer({})

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Received:
    """A new client, and the runs that arrive from now on."""

    def __init__(self, server):
        self._parts = server.parts
        self._parts.clear()
        self.client = langsmith.Client(f"http://127.0.0.1:{server.server_port}", api_key="test")

    def runs(self, run_type=None):
        """As the server received them, oldest first."""
        self.client.flush()
        runs = [parts["post"] | parts["patch"] for parts in self._parts.values()]
        runs = [run for run in runs if run_type in (None, run["run_type"])]
        return sorted(runs, key=lambda run: run["start_time"])


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        server.parts = defaultdict(lambda: defaultdict(dict))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
