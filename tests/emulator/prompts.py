"""Prompts of exact sizes."""

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def words(tokens, letter="a"):
    return letter * 4 * tokens


def user(content):
    return {"role": "user", "content": content}


def buckets(emulator):
    """The last request's fresh, read and written tokens."""
    usage = emulator.requests[-1].usage
    return usage.fresh, usage.read, usage.written
