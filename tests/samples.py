"""Generated text and tools for the tests and benchmarks."""

import json
import random

_VOCABULARY = """
account agree balance before billing cancel change check confirm customer delivery detail exchange
explain gently invoice item limit manager never offer order parcel policy polite price question
receipt refund reply return review rule shipping status store summary the ticket unless update
verify voucher warranty when with within your
"""
_WORDS = _VOCABULARY.split()
MARKERS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")


def prose(tokens, seed=0):
    """About so many tokens of paragraphs, the same for the same seed and with nothing volatile."""
    rng, paragraphs, size = random.Random(seed), [], 0
    while size < tokens * 4:
        words = rng.choices(_WORDS, k=min(rng.randint(30, 70), tokens))
        paragraphs.append(" ".join(words).capitalize() + ".")
        size += len(paragraphs[-1]) + 2
    return "\n\n".join(paragraphs)


def tool(name, **properties):
    """In Anthropic's format."""
    properties = properties or {"query": {"type": "string", "description": "What to look for."}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": prose(25, name), "input_schema": schema}


def marker_count(body):
    text = json.dumps(body)
    return sum(text.count(f'"{field}"') for field in MARKERS)


def names(report):
    return [found.name for found in report.findings]


def warnings(report):
    return [found.name for found in report.findings if found.severity == "warning"]
