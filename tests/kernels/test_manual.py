"""The code in docs/design/kernels.md runs, and does what the page says."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "design" / "kernels.md").read_text()
LOOP, ATTENTION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_training_loop_ends_at_a_high_recall_only_with_the_anchor(capsys):
    exec(LOOP, {})
    printed = capsys.readouterr().out
    recalls = dict(re.findall(r"anchor weight (\d): .* recall ([\d.]+)", printed))
    assert float(recalls["1"]) >= 0.99
    assert float(recalls["0"]) <= 0.01
    assert f"```text\n{printed}```" in PAGE


def test_the_attention_example():
    exec(ATTENTION, names := {})
    assert names["out"].shape == names["q"].shape
    assert not names["out"][1, :, 7:].any()
