import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "test_prompt_cache.py"
BYSTANDER = """
import os, sys

def test_before():
    ours = {name for name in sys.modules if name.startswith("cachekeel")}
    assert ours == {"cachekeel", "cachekeel.pytest_plugin"}

def test_with_the_fixture(prompt_cache):
    assert os.environ["ANTHROPIC_BASE_URL"] == prompt_cache.url

def test_after():
    assert "ANTHROPIC_BASE_URL" not in os.environ
"""


def run_pytest(directory, source):
    (directory / "test_theirs.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


def test_other_tests_load_nothing_of_ours_and_keep_their_environment(tmp_path):
    assert "3 passed" in run_pytest(tmp_path, BYSTANDER)


def test_the_plugin_imports_nothing_that_pytest_has_not():
    code = "import sys, pytest; had = {*sys.modules}; import cachekeel.pytest_plugin;"
    command = [sys.executable, "-c", code + "print(*sorted({*sys.modules} - had))"]
    assert subprocess.check_output(command, text=True) == "cachekeel cachekeel.pytest_plugin\n"


def test_the_example_passes(tmp_path):
    assert "2 passed" in run_pytest(tmp_path, EXAMPLE.read_text())
