"""Write the text that `fast` learns from: python scripts/mix_training_text.py $DATA/train OUT.jsonl

Breadth of vocabulary and style matters more than volume, so each source gives a fixed share.
It needs WordNet (Debian: wordnet-base), and takes code from the running Python's own library.
"""

import ast
import json
import random
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from stealth_model.data import load_records
from stealth_model.training.splits import passages

WORDNET = Path("/usr/share/wordnet")
KILOBYTES = {
    "wikitext2": 2000,
    "mmlu": 2200,
    "banking77": 300,
    "cuad": 600,
    "unfair_tos": 300,
    "pubmedqa_contexts": 600,
    "medquad_answers": 300,
    "medquad_questions": 80,
    "icd10": 350,
    "wordnet definitions": 1900,
    "wordnet examples": 1700,
    "python": 900,
}
PASSAGE_BYTES = (120, 200, 300, 600)


def wordnet(examples: bool) -> Iterator[str]:
    for path in sorted(WORDNET.glob("data.*")):
        for line in path.read_text().splitlines():
            head, found, gloss = line.partition(" | ")
            if found and examples:
                yield from re.findall(r'"([^"]{12,})"', gloss)
            elif found:
                word = re.sub(r"\(.*", "", head.split()[4]).replace("_", " ")
                definition = gloss.partition('"')[0].strip("; ")
                yield f"{word}: {definition}"


def sentences(examples: Iterable[str], rng: random.Random) -> Iterator[str]:
    """WordNet's examples have no full stops, and stand alone. Messages often do neither."""
    pool = list(examples)
    rng.shuffle(pool)
    while pool:
        some = [pool.pop() for _ in range(min(len(pool), rng.choice((1, 1, 1, 1, 2, 3, 5))))]
        yield " ".join(text if text[-1] in ".?!" else f"{text}." for text in some)


def python_functions() -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("[!t]*/*.py")]):
        if "site-packages" in path.parts:
            continue
        lines = path.read_text(errors="replace").split("\n")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                function = " ".join(" ".join(lines[node.lineno - 1 : node.end_lineno]).split())
                if node.col_offset == 0 or ">>>" in function:
                    yield function[:700]


def prose(source: str, rng: random.Random) -> Iterator[str]:
    for record in load_records(source):
        text = record.text.replace("<unk>", "")
        yield from passages(text, rng.choice(PASSAGE_BYTES))


def main(train: Path, out: Path) -> None:
    rng = random.Random(0)
    special = {
        "icd10": prose("icd10", rng),
        "wordnet definitions": wordnet(examples=False),
        "wordnet examples": sentences(wordnet(examples=True), rng),
        "python": python_functions(),
    }
    with out.open("w") as file:
        for name, kilobytes in KILOBYTES.items():
            texts = list(special.get(name) or prose(str(train / f"{name}.jsonl"), rng))
            rng.shuffle(texts)
            size = 0
            while texts and size < 1000 * kilobytes:
                size += len(text := texts.pop())
                file.write(json.dumps({"text": text, "source": name}) + "\n")
            print(f"{name}: {size // 1000} kB", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
