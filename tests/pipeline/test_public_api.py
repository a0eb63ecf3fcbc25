import importlib
import re
from pathlib import Path

import pytest

import stealth_model
from stealth_model.retrieval import resolve

API_PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def test_every_public_name_loads_and_is_documented():
    page = API_PAGE.read_text(encoding="utf-8")
    for name in stealth_model.__all__:
        assert getattr(stealth_model, name).__name__ == name
        assert f"`{name}" in page
    with pytest.raises(AttributeError):
        _ = stealth_model.decrypt


@pytest.mark.parametrize(
    "package", [*sorted(API_PAGE.parents[1].glob("stealth_model/[a-z]*/__init__.py")), None]
)
def test_every_packages_public_names_are_documented(package):
    name = f"stealth_model.{package.parent.name}" if package else "stealth_kernels"
    written = set(re.findall(r"`(\w+)", API_PAGE.read_text(encoding="utf-8")))
    assert set(getattr(importlib.import_module(name), "__all__", [])) <= written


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
