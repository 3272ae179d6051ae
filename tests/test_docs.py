"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from pytest_examples import find_examples

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("example", list(find_examples(*PAGES)), ids=str)
def test_examples_run(example, eval_example, request):
    defined = eval_example.run(example)
    for name, test in defined.items():
        if name.startswith("test_"):
            test(request.getfixturevalue("prompt_cache"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
