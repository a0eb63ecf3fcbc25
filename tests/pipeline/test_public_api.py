import importlib
import re
from pathlib import Path

import pytest

import stealth_model
from stealth_model.retrieval import resolve

API_PAGE = Path(__file__).parents[2] / "docs" / "using" / "api.md"


def test_every_public_name_loads_and_is_documented():
    page = API_PAGE.read_text(encoding="utf-8")
    for name in stealth_model.__all__:
        assert getattr(stealth_model, name).__name__ == name
        assert f"`{name}" in page
    with pytest.raises(AttributeError):
        _ = stealth_model.decrypt


def test_each_command_s_function_is_where_the_page_says():
    rows = re.findall(r"`(stealth_model\.\w+)` \| `(.*)` \|", API_PAGE.read_text(encoding="utf-8"))
    assert rows
    for package, call in rows:
        names = re.findall(r"(?<![\w.])(\w+)[.(]", call)
        assert set(names) <= set(importlib.import_module(package).__all__)


def test_the_examples_in_the_docs_run(tiny_space, tmp_path, monkeypatch, capsys):
    corpus = [stealth_model.Record("I10", "High blood pressure", {"code": "I10"})]
    small = stealth_model.Index.build(corpus, space=tiny_space)
    monkeypatch.setattr(resolve, "builtin_index", lambda *_, **__: small)
    monkeypatch.setattr(type(tiny_space), "default", lambda: tiny_space)
    monkeypatch.setattr("stealth_model.pipeline.reconstructor.default_model", lambda _: "full")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", API_PAGE.read_text(encoding="utf-8"), re.S):
        exec(example, names)
    assert capsys.readouterr().out.startswith("match High blood pressure\n")
    assert "007,match,Where is my card?" in (tmp_path / "results.csv").read_text(encoding="utf-8")
