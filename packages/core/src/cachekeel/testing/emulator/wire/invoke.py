"""Bedrock InvokeModel: Anthropic Messages in an AWS envelope."""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace

from cachekeel.testing.emulator.exchange import Call, Response, json_response
from cachekeel.testing.emulator.fields import Json, RefusalError
from cachekeel.testing.emulator.wire import anthropic, bedrock

_METRICS = {
    "input_tokens": ("inputTokenCount", "Input-Token-Count"),
    "output_tokens": ("outputTokenCount", "Output-Token-Count"),
    "cache_read_input_tokens": ("cacheReadInputTokenCount", "Cache-Read-Input-Token-Count"),
    "cache_creation_input_tokens": ("cacheWriteInputTokenCount", "Cache-Write-Input-Token-Count"),
}


def serve(call: Call) -> Response:
    model = bedrock.read_model(call, "anthropic")
    if not model.is_claude:
        raise RefusalError(f"modelId: the emulator's InvokeModel serves Claude, not {model.name}")
    call.body.allow_cache_fields()
    message, usage = anthropic.answer(call, model)
    if call.route["stream"]:
        return bedrock.event_stream(_chunks(message), usage)
    counts = message["usage"]
    headers = {f"X-Amzn-Bedrock-{header}": str(counts[n]) for n, (_, header) in _METRICS.items()}
    return replace(json_response(message, usage), headers=headers)


def _chunks(message: Json) -> Iterator[tuple[str, Json]]:
    metrics = {metric: message["usage"][name] for name, (metric, _) in _METRICS.items()}
    for event in anthropic.events(message):
        if event["type"] == "message_stop":
            event["amazon-bedrock-invocationMetrics"] = metrics
        yield "chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
