import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from cachekeel.cli import main
from tests.cli.logs import lines


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in an empty directory. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return lambda *args, **options: CliRunner().invoke(
        main, [*map(str, args)], catch_exceptions=False, **options
    )


@pytest.fixture
def audit(cli):
    def audited(values, *options):
        Path("log.jsonl").write_text(lines(*values))
        result = cli("audit", "log.jsonl", "--format", "json", *options)
        assert result.stderr == ""
        return json.loads(result.stdout)

    return audited
