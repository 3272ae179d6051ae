"""The `cachekeel` command. It replays files through the same pipeline as live traffic."""

from cachekeel.cli.commands import main

__all__ = ["main"]
