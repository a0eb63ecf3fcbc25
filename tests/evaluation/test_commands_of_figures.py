import json
import shlex
import sys

import pandas as pd
import pytest
import typer

from stealth_model.cli.main import app
from stealth_model.evaluation import Figures
from stealth_model.evaluation.figures import shipped_folder
from stealth_model.evaluation.paper.security import judge_security_and_scale
from stealth_model.locations import bundle_dir

SHIPPED = {
    path.stem: content
    for path in sorted(shipped_folder().glob("*.json"))
    if (content := json.loads(path.read_text())).get("format") == "stealth-figures"
}


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_figure_has_a_command_that_parses(name):
    program, *arguments = shlex.split(SHIPPED[name]["command"])
    assert not any(argument.startswith("/") for argument in arguments)
    if program != "stealth":
        script = f"{arguments[1].replace('.', '/')}.py" if program == "python" else program
        assert (bundle_dir() / script).is_file()
        return
    command = typer.main.get_command(app).commands[arguments[0]]
    given = command.make_context(arguments[0], arguments[1:]).params
    settings = SHIPPED[name]["settings"]
    assert given["limit"] in (None, settings.get("limit", settings.get("texts")))
    assert given.get("study", "attacks") == SHIPPED[name]["name"]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("/bin/stealth evaluate keys --data 'a b.csv'", "stealth evaluate keys --data 'a b.csv'"),
        ("stealth attack --data=/sets/eval/a.txt", "stealth attack --data=$DATA/eval/a.txt"),
        (
            "/x/stealth_model/__main__.py attack --data /home/me/a.txt",
            "stealth attack --data a.txt",
        ),
        (
            shlex.join([str(bundle_dir() / "scripts/measure/app.py"), "cold"]),
            "python -m scripts.measure.app cold",
        ),
        ("mine.py --password hunter2", None),
    ],
)
def test_figures_keep_the_command_without_this_machines_folders(
    monkeypatch, tmp_path, typed, stored
):
    monkeypatch.setattr(sys, "argv", shlex.split(typed))
    monkeypatch.setenv("DATA", "/sets")
    Figures.of("keys", pd.DataFrame({"cosine": [1]}), {}, 0).save(tmp_path / "keys.json")
    assert Figures.load(tmp_path / "keys.json").command == stored


def test_the_manual_gives_the_verdicts_on_security_and_scale():
    lines = (bundle_dir() / "docs" / "paper" / "replication.md").read_text().splitlines()
    verdicts = {line.split(" | ")[0]: line.strip("| ").split("| ")[-1] for line in lines}
    for claim in judge_security_and_scale().itertuples():
        assert verdicts[f"| {claim.claim}"] == claim.verdict
