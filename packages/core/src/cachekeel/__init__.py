"""Keeps LLM prompt caches hitting, and explains every miss."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cachekeel.diagnose.first_sight import scan
    from cachekeel.markers import frozen_count
    from cachekeel.report import CacheError, Finding, Report, Usage
    from cachekeel.stabilizer import Stabilizer, default
    from cachekeel.stable import stable_json
    from cachekeel.summary import Summary

__all__ = [
    "CacheError",
    "Finding",
    "Report",
    "Stabilizer",
    "Summary",
    "Usage",
    "default",
    "frozen_count",
    "scan",
    "stable_json",
]

# Loaded on first use, because pytest imports our plugin, and so this file, in every test run.
_HOMES = {
    "CacheError": "report",
    "Finding": "report",
    "Report": "report",
    "Stabilizer": "stabilizer",
    "Summary": "summary",
    "Usage": "report",
    "default": "stabilizer",
    "frozen_count": "markers",
    "scan": "diagnose.first_sight",
    "stable_json": "stable",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'cachekeel' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"cachekeel.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
