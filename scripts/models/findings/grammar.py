"""The notation of `phrases/`, and of the marked notes that the head learns from.

name = a | 3* b     A rule. `b` is chosen three times as often. Indented lines continue it.
<a|b|>              One of these, with its spaces as they stand.
{name}              A rule's expansion.
[+cough]            A mention: + present, - absent, ^ family, @ historical, % possible, ~ aside,
                    & any of those, and ? not labelled at all.
[+!cough] [+.cough] The visit addresses it, or may do.
⟦x⟧                 Square brackets of the text itself.
[#Aimpression]      A heading, with the letter of its kind in `HEADINGS`.
{-name}  [cough]    The first sets the mark that any of the second kind inside it takes.
{name:other}  {.}   The first sets the rule that the second stands for inside it.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

PHRASES = Path(__file__).with_name("phrases")
MARKS = "+-^@%~&?"
"""The first six are in the order of `Kind`."""
HEADINGS = "NHFMAPSDXW"
"""In the order of `Heading`."""

_MARK = f"[{re.escape(MARKS)}]"
_TOKEN = re.compile(rf"\{{[^}}]*\}}|\[(?:#|{_MARK})?|[<|>]|[^{{\[<|>]+")
_CALL = re.compile(rf"\{{({_MARK}?)([\w.]+)(?::(\w+))?\}}")
MARKED = re.compile(rf"\[(#[{HEADINGS}]|{_MARK}[!.]?)([^\]]*)\]")


class Choice(NamedTuple):
    options: list[list["str | Choice"]]
    weights: list[int]


class Span(NamedTuple):
    start: int
    end: int
    mark: str


class Grammar:
    def __init__(self, folder: Path, given: Mapping[str, Callable[[], str]], rng: random.Random):
        """`given` are further rules, which draw from data."""
        self.given, self.rng = given, rng
        bodies: dict[str, list[str]] = {}
        for file in sorted(folder.glob("*.txt")):
            for line in re.sub(r"\n +", "", file.read_text()).splitlines():
                if line and not line.startswith("#"):
                    name, body = line.split(" = ", 1)
                    bodies.setdefault(name, []).append(body)
        self.rules = {name: _rule("|".join(parts)) for name, parts in bodies.items()}

    def expand(self, name: str, mark: str = "+", kind: str = "") -> str:
        if name in self.given:
            return self.given[name]()
        return self._choose(self.rules[name], mark, kind)

    def _choose(self, choice: Choice, mark: str, kind: str) -> str:
        text = ""
        for part in self.rng.choices(choice.options, choice.weights)[0]:
            if isinstance(part, Choice):
                text += self._choose(part, mark, kind)
            elif call := _CALL.fullmatch(part):
                name = kind if call[2] == "." else call[2]
                text += self.expand(name, call[1] or mark, call[3] or kind)
            else:
                text += f"[{mark}" if part == "[" else part
        return text


def unmarked(marked: str) -> tuple[str, list[Span]]:
    """A note's text, and where its mentions and headings are."""
    text, *rest = MARKED.split(marked)
    spans = []
    for mark, mention, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        spans.append(Span(len(text), len(text) + len(mention), mark))
        text += mention + after
    return text.translate(str.maketrans("⟦⟧", "[]")), spans


def with_marks(text: str, spans: list[Span]) -> str:
    """The reverse of `unmarked`."""
    text, parts, done = text.translate(str.maketrans("[]", "⟦⟧")), [], 0
    for start, end, mark in sorted(spans):
        if start >= done:
            parts += [text[done:start], f"[{mark}{text[start:end]}]"]
            done = end
    return "".join(parts) + text[done:]


def _rule(body: str) -> Choice:
    options, weights = _choice(iter(_TOKEN.findall(body))).options, []
    for parts in options:
        weight = None
        if parts and isinstance(parts[0], str):
            weight = re.match(r" *(\d+)\*", parts[0])
            parts[0] = parts[0][weight.end() if weight else 0 :].lstrip()
        if parts and isinstance(parts[-1], str):
            parts[-1] = parts[-1].rstrip()
        weights.append(int(weight[1]) if weight else 1)
    return Choice(options, weights)


def _choice(tokens: Iterator[str]) -> Choice:
    """Reads up to the bracket that closes it."""
    options: list[list[str | Choice]] = [[]]
    for token in tokens:
        if token == ">":
            break
        if token == "|":
            options.append([])
        else:
            options[-1].append(_choice(tokens) if token == "<" else token)
    return Choice(options, [1] * len(options))
