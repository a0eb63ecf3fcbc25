"""Openly licensed English in many styles, as plain documents. docs/paper/data.md credits it."""

import ast
import html
import re
import sysconfig
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import nltk

WORDNET = Path("/usr/share/wordnet")
_STATES = "26"  # WordNet's topic noun.state
_ILLNESS_ROOTS = ("pathological_state", "symptom", "disorder", "disability", "abnormality")


def wordnet_definitions() -> Iterator[str]:
    for word, gloss in _wordnet_glosses():
        definition = gloss.partition('"')[0].strip("; ")
        yield f"{word}: {definition}"


def wordnet_examples() -> Iterator[str]:
    for _, gloss in _wordnet_glosses():
        for example in re.findall(r'"([^"]{12,})"', gloss):
            yield example if example[-1] in ".?!" else f"{example}."


def wordnet_illnesses() -> Iterator[list[str]]:
    """The names of each sense that is a kind of ill health or of symptom."""
    senses = {head[0]: head for head, _ in _wordnet_senses("data.noun")}
    pending = [offset for offset, head in senses.items() if head[4] in _ILLNESS_ROOTS]
    pending = [offset for offset in pending if senses[offset][1] == _STATES]
    while pending:
        if head := senses.pop(pending.pop(), None):
            yield [name.replace("_", " ") for name in head[4 : 4 + 2 * int(head[3], 16) : 2]]
            pending += [offset for mark, offset in pairwise(head) if mark == "~"]


def python_functions() -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("[!t]*/*.py")]):
        if "site-packages" in path.parts:
            continue
        lines = path.read_text(errors="replace").split("\n")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                yield _tidy(" ".join(lines[node.lineno - 1 : node.end_lineno]))[:1000]


def framenet_sentences() -> Iterator[str]:
    for content in _nltk_files("framenet_v17", "lu/*.xml"):
        yield from (_tidy(html.unescape(text)) for text in re.findall("<text>(.+)</text>", content))


def product_reviews() -> Iterator[str]:
    for corpus in ("product_reviews_1", "product_reviews_2"):
        for content in _nltk_files(corpus, "*.txt"):
            yield _tidy(" ".join(re.findall("##(.+)", content.partition("[t]")[2] or content)))
    for content in _nltk_files("comparative_sentences", "labeledSentences.txt"):
        yield _tidy(re.sub(r"(?m)^([*<(]|\d_).*", "", content))


def pros_and_cons() -> Iterator[str]:
    for content in _nltk_files("pros_cons", "Integrated*.txt"):
        yield from (_tidy(html.unescape(text)) for text in re.findall(">(.{20,})</", content))


def film_reviews() -> Iterator[str]:
    yield from map(_tidy, _nltk_files("movie_reviews", "*/*.txt"))
    for content in _nltk_files("subjectivity", "*.5000"):
        yield from map(_tidy, content.splitlines())


def masc_documents() -> Iterator[str]:
    """Mail, letters, blogs, news and talk. Not its Enron mail: `corporate` is from that archive."""
    folder = _nltk_folder("masc_tagged")
    for line in (folder / "categories.txt").read_text().splitlines():
        name, genre = line.split()
        if genre != "email" or "/lists-" in name:
            yield _tidy(re.sub(r"_[^_\s]+(?=\s)", "", _read(folder / name)))


def speeches() -> Iterator[str]:
    return map(_tidy, _nltk_files("state_union", "*.txt"))


def novels() -> Iterator[str]:
    for author in ("austen", "bryant", "burgess", "carroll", "chesterton", "edgeworth", "melville"):
        yield from map(_tidy, _nltk_files("gutenberg", f"{author}-*.txt"))


def _wordnet_glosses() -> Iterator[tuple[str, str]]:
    for head, gloss in _wordnet_senses("data.*"):
        yield re.sub(r"\(.*", "", head[4]).replace("_", " "), gloss


def _wordnet_senses(pattern: str) -> Iterator[tuple[list[str], str]]:
    """Each sense's fields (offset, topic, part of speech, names, pointers) and its gloss."""
    if not WORDNET.is_dir():
        raise SystemExit(f"{WORDNET} is missing. Install Debian's wordnet-base.")
    for path in sorted(WORDNET.glob(pattern)):
        for line in path.read_text().splitlines():
            head, found, gloss = line.partition(" | ")
            if found:
                yield head.split(), gloss


def _nltk_folder(corpus: str) -> Path:
    for root in nltk.data.path:
        if (folder := Path(root, "corpora", corpus)).is_dir():
            return folder
    raise SystemExit(f"NLTK's {corpus} is missing. Download and unzip it, or set NLTK_DATA.")


def _nltk_files(corpus: str, pattern: str) -> Iterator[str]:
    paths = sorted(_nltk_folder(corpus).glob(pattern))
    return (_read(path) for path in paths if path.stem != "README")


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except UnicodeDecodeError:
        return path.read_text("latin-1")


def _tidy(text: str) -> str:
    """Undo the parts of treebank tokenising that would change the word pieces."""
    return " ".join(re.sub("``|''", '"', text).replace(" n't", "n't").split())
