"""Time and peak memory of `cachekeel audit --html` as the log grows. Linux only.

python -m tests.benchmarks.audit [CALLS...] [--keep DIRECTORY]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path

from tests.samples import prose, tool

START = datetime(2026, 12, 1, tzinfo=UTC).timestamp()
MARKER = {"cache_control": {"type": "ephemeral"}}
TOOLS = [tool(name) for name in ("find", "refund", "track")]
RULES = [prose(1200, seed) for seed in range(3)]


def records():
    """Six-turn conversations of three agents: one healthy, one with a clock, one shuffling."""
    rng, clock = random.Random(0), count(START, 2)
    for conversation in count():
        agent, history = rng.choices(range(3), (4, 1, 1))[0], []
        for turn in range(6):
            at = next(clock)
            stamp = f"Current time: {datetime.fromtimestamp(at, UTC):%F %T}\n" if agent == 1 else ""
            question = {"type": "text", "text": prose(20, f"{conversation} {turn}")}
            body = {
                "model": "claude-sonnet-4-6",
                "tools": rng.sample(TOOLS, 3) if agent == 2 else TOOLS,
                "system": [{"type": "text", "text": stamp + RULES[agent], **MARKER}],
                "messages": [*history, {"role": "user", "content": [question | MARKER]}],
            }
            yield {"cachekeel": 1, "at": at, "api": "anthropic", "edited": False, "body": body}
            reply = {"role": "assistant", "content": prose(60, f"{turn} {conversation}")}
            history += [{"role": "user", "content": [question]}, reply]


def measure(calls, directory):
    log, page = directory / f"{calls}.jsonl", directory / f"{calls}.html"
    with log.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in islice(records(), calls))
    command = [sys.executable, "-m", "cachekeel", "audit", log, "--html", page]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - began
    assert os.waitstatus_to_exitcode(status) == 1, "the log has warnings and no errors"
    cells = (
        f"{calls:,}",
        f"{log.stat().st_size / 1e6:,.0f} MB",
        f"{used.ru_utime + used.ru_stime:.1f} s",
        f"{elapsed:.1f} s",
        f"{used.ru_maxrss / 1024:.0f} MiB",
        f"{page.stat().st_size / 1e3:.0f} kB",
    )
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--keep", type=Path, help="leave the logs and pages in this directory")
    arguments = parser.parse_args()
    print("| Calls | Log | CPU time | Elapsed | Peak memory | Page |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.calls:
            measure(size, arguments.keep or Path(scratch))
