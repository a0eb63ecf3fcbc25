"""Checks a command that a page shows, as far as that can be done without running it."""

import argparse
import os
import re
import runpy
import shlex
from contextlib import suppress
from unittest import mock

from typer.main import get_command

from stealth_model.cli.main import app
from stealth_model.locations import bundle_dir

ROOT = bundle_dir()
STARTS = ("stealth ", "python ", "scripts/", "make ")
MAKE_THE_NEXT_PATH = ("--out", "build")


def check(line):
    """Each step parses, and each file in it is in the repository or $DATA, or is made earlier."""
    made = set()
    for step in line.split(" && "):
        words = shlex.split(step)
        PARSERS.get(words[0], _script)(*words)
        for before, word in zip(["", *words], words, strict=False):
            assert not word.isupper() or "$DATA" in word, f"{word} is a placeholder"
            if before in MAKE_THE_NEXT_PATH:
                made.add(word)
            elif word.startswith("$DATA/"):
                name = word.removeprefix("$DATA/").removesuffix(".jsonl")
                assert f"`{name}`" in (ROOT / "docs/paper/data.md").read_text(), f"no {word}"
            elif "/" in word:
                assert word in made or (word[:5] != "runs/" and (ROOT / word).exists()), (
                    f"no {word}"
                )


def _stealth(_, name, *arguments):
    get_command(app).commands[name].make_context(name, [*arguments])


class _Parsed(Exception):
    pass


def _python(_, flag, module, *arguments):
    def parse(parser, _=None):
        assert parser.parse_known_args(arguments)[1] == []
        raise _Parsed

    assert flag == "-m"
    with mock.patch.object(argparse.ArgumentParser, "parse_args", parse), suppress(_Parsed):
        runpy.run_module(module, run_name="__main__")


def _make(_, target, *settings):
    makefile = (ROOT / "Makefile").read_text()
    assert f"\n{target}:" in makefile
    assert all(f"$({setting.partition('=')[0]})" in makefile for setting in settings)


def _script(path, data, *parts):
    assert os.access(ROOT / path, os.X_OK) and data == "$DATA"
    assert set(parts) <= set(re.findall(r"[\w-]+", (ROOT / path).read_text()))


PARSERS = {"stealth": _stealth, "python": _python, "make": _make}
