import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.py"


@pytest.fixture
def quickstart(tmp_path):
    def run(*arguments):
        command = [sys.executable, shutil.copy(QUICKSTART, tmp_path), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_the_quickstart_shows_the_saving_and_one_warning_outside_the_checkout(quickstart):
    result = quickstart()

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("The provider is emulated.")
    rows = re.findall(r"^(\S+) +(\d+)% +\$([\d.]+) +(\d+)% +\$([\d.]+)$", result.stdout, re.M)
    assert [row[0] for row in rows] == ["claude-sonnet-4-6", "gpt-5.6"]
    for _, rate_without, cost_without, rate, cost in rows:
        assert (int(rate_without), int(rate) > 85) == (0, True)
        assert float(cost) < float(cost_without) / 4
    assert re.findall(r"CK\d+ \S+", result.stdout) == ["CK101 volatile-value"]
    assert "help: move `now`" in result.stdout


def test_the_live_flag_uses_the_providers_own_settings(quickstart, emulator, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", emulator.url)
    monkeypatch.setenv("ANTHROPIC_API_URL", emulator.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")

    result = quickstart("--live", "anthropic")

    assert (result.returncode, result.stderr) == (0, "")
    assert "emulated" not in result.stdout
    assert ["dummy" in str(request.headers) for request in emulator.requests] == [True] * 25
