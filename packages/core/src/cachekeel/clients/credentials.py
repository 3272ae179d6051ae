"""Whose account a request is on, and whether it is billed by the token."""

import re
from collections.abc import Mapping
from typing import Any

_SUBSCRIPTION_HOST = re.compile(r"(.+\.)?(chatgpt\.com|githubcopilot\.com)")
# The vendors' own hosts take API keys of one spelling, so another bearer is an OAuth token.
_KEY_PREFIXES = {"api.anthropic.com": "sk-ant-api"}


def identify(client: Any, host: str, extra_headers: Mapping[str, Any] | None) -> tuple[str, bool]:
    """The account, and whether the credentials are OAuth or a subscription's."""
    given = {**getattr(client, "_custom_headers", {}), **(extra_headers or {})}
    headers = {name.lower(): value for name, value in given.items() if isinstance(value, str)}
    # A key from a provider function rotates, and so names no account.
    key = None if getattr(client, "_api_key_provider", None) else getattr(client, "api_key", None)
    key = headers.get("x-api-key") or (key if isinstance(key, str) else "")
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    bearer = bearer or getattr(client, "auth_token", None) or ""
    subscription = (
        "sk-ant-oat" in key + bearer
        or "oauth-" in headers.get("anthropic-beta", "")
        or "chatgpt-account-id" in headers
        or _SUBSCRIPTION_HOST.fullmatch(host) is not None
        or (bool(bearer) and not bearer.startswith(_KEY_PREFIXES.get(host, "")))
        or (host == "api.openai.com" and (bearer or key).startswith("eyJ"))
        or (not key and not bearer and getattr(client, "_token_cache", None) is not None)
    )
    owners = (getattr(client, name, None) for name in ("project", "project_id", "aws_access_key"))
    return "\n".join(
        [key, bearer, *(owner for owner in owners if isinstance(owner, str))]
    ), subscription
