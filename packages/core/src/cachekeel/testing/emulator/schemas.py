"""The smallest value that satisfies a JSON Schema, or Gemini's dialect of one."""

import math
from typing import Any
from urllib.parse import unquote

from pydantic.alias_generators import to_camel

from cachekeel.testing.emulator.fields import Json, RefusalError

_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "duration": "PT0S",
    "email": "ok@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "00:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


class _EndlessError(ValueError):
    """This branch of the schema contains itself."""


def minimal_instance(schema: Any) -> Any:
    try:
        return _instance(schema, schema, frozenset())
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise RefusalError(f"schema: no instance can be built from it ({error!r})") from error


def _instance(schema: Any, root: Json, open_refs: frozenset[str]) -> Any:
    if not isinstance(schema, dict):
        return None
    # Gemini's SDK sends `any_of` and `min_items`.
    schema = {to_camel(name) if "_" in name else name: value for name, value in schema.items()}
    if ref := schema.get("$ref"):
        if ref in open_refs:
            raise _EndlessError(ref)
        merged = _merge(_without(schema, "$ref"), _resolve(ref, root))
        return _instance(merged, root, open_refs | {ref})
    if schema.get("allOf"):
        first, *rest = schema["allOf"]
        first = _resolve(first["$ref"], root) if "$ref" in first else first
        return _instance(_merge({**schema, "allOf": rest}, first), root, open_refs)
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][0]
    for keyword in ("anyOf", "oneOf"):
        if branches := schema.get(keyword):
            merged_branches = [_merge(_without(schema, keyword), branch) for branch in branches]
            return _first_finite(merged_branches, root, open_refs)
    if isinstance(kinds := schema.get("type"), list):
        return _first_finite([{**schema, "type": kind} for kind in kinds], root, open_refs)
    try:
        return _of_type(schema, root, open_refs)
    except _EndlessError:
        if schema.get("nullable"):
            return None
        raise


def _of_type(schema: Json, root: Json, open_refs: frozenset[str]) -> Any:
    match schema.get("type", "object").lower():
        case "object":
            properties, required = schema.get("properties", {}), schema.get("required") or []
            names = [name for name in {**properties, **dict.fromkeys(required)} if name in required]
            return {name: _instance(properties.get(name), root, open_refs) for name in names}
        case "array":
            items = list(schema.get("prefixItems", []))
            items += [schema.get("items")] * (int(schema.get("minItems", 0)) - len(items))
            return [_instance(item, root, open_refs) for item in items]
        case "string":
            text = "ok".ljust(int(schema.get("minLength", 0)), "k")
            return _FORMATS.get(
                schema.get("format", ""), text[: int(schema.get("maxLength", len(text)))]
            )
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return False
    return None


def _number(schema: Json) -> float:
    low = schema.get("minimum", math.nextafter(schema.get("exclusiveMinimum", -math.inf), math.inf))
    high = schema.get(
        "maximum", math.nextafter(schema.get("exclusiveMaximum", math.inf), -math.inf)
    )
    step = schema.get("multipleOf", 1)
    nearest = min(max(0, low), high)
    value: float = step * (math.ceil(nearest / step) if nearest > 0 else math.floor(nearest / step))
    return value if low <= value <= high else (low + high) / 2


def _first_finite(branches: list[Json], root: Json, open_refs: frozenset[str]) -> Any:
    for branch in branches[:-1]:
        try:
            return _instance(branch, root, open_refs)
        except _EndlessError:
            continue
    return _instance(branches[-1], root, open_refs)


def _resolve(ref: str, root: Json) -> Json:
    target: Any = root
    for step in unquote(ref).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        target = target[int(name) if isinstance(target, list) else name]
    return dict(target)


def _merge(first: Json, second: Json) -> Json:
    return {
        **first,
        **second,
        "allOf": [*first.get("allOf", []), *second.get("allOf", [])],
        "properties": {**first.get("properties", {}), **second.get("properties", {})},
        "required": [*first.get("required", []), *second.get("required", [])],
    }


def _without(schema: Json, keyword: str) -> Json:
    return {name: value for name, value in schema.items() if name != keyword}
