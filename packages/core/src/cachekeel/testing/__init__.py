"""Test prompt caching without a provider, a key or a network."""

from cachekeel.testing.emulator.clock import Clock
from cachekeel.testing.emulator.provider import Emulator
from cachekeel.testing.emulator.script import Failure, ToolCall

__all__ = ["Clock", "Emulator", "Failure", "ToolCall"]
