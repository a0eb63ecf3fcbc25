"""Every link in the manual, and every mention of one of its pages, leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("assets/**/*.md")]
SOURCES = "stealth_model stealth_kernels pages scripts slim tests configs deploy assets/models"
SUFFIXES = (".py", ".sh", ".toml", ".conf", ".html", ".md")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A `note`'s codes\n[1](#a-notes-codes) [2](a.md#x) [3](b.md) [4](https://x)")
    assert list(broken_links(page)) == ["a.md#x", "b.md"]


def test_the_pages_that_the_source_names_exist():
    files = [ROOT / "app.py", ROOT / "Makefile", ROOT / "pyproject.toml"]
    for folder in SOURCES.split():
        files += [file for file in (ROOT / folder).rglob("*") if file.suffix in SUFFIXES]
    named = {
        (name, str(file.relative_to(ROOT)))
        for file in files
        for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(encoding="utf-8"))
    }
    assert named
    assert {(name, file) for name, file in named if not (ROOT / name).exists()} == set()
