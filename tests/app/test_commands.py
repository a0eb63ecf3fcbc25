"""The commands that a page shows only after a choice. test_studies.py checks what each opens on."""

import pytest

from pages.alignment_parts.training import TRAINED_BY
from pages.benchmarks_parts.kernels import COMMANDS
from pages.common import recorded
from tests.app.commands import STARTS, check


def test_every_command_behind_a_choice_runs_as_shown():
    shown = [part for text in TRAINED_BY.values() for part in text.split("`")[1::2]]
    shown += [run.content["command"] for run in recorded.load_all("attacks")]
    shown = [line for line in [*shown, *COMMANDS.values()] if line != "stealth train"]
    assert len(shown) >= 7 and all(line.startswith(STARTS) for line in shown)
    for line in shown:
        check(line)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("python -m scripts.measure.scale million WORK", "placeholder"),
        ("python -m scripts.measure.scale million runs/scale", "no runs/scale"),
        ("stealth evaluate speed --data icd10 --coding runs/conditions.jsonl", "no runs/"),
        ("stealth evaluate speed --data $DATA/eval/nothing.jsonl", "nothing.jsonl"),
        ("stealth evaluate speed --data icd10 --quickly", "quickly"),
    ],
)
def test_a_command_that_would_fail_is_caught(line, fault):
    with pytest.raises(Exception, match=fault):
        check(line)
