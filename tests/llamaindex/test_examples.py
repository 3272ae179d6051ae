import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("llama_index.llms.openai_like")

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["llamaindex_rag.py", "llamaindex_agent.py"])
def test_the_example_shows_a_lower_bill_with_cachekeel(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    without, (reused, cost) = re.findall(r"(\d+)% reused, (\d+)% of", printed)
    assert without == ("0", "100")
    assert int(reused) >= 65
    assert int(cost) <= 45
    assert f"hit rate {reused}%" in printed
