"""Random weights, texts and a code list of the real sizes, which need no network or data package.

On the hidden path, time depends on sizes alone. Imports are local, as in `product.py`.
"""

import os
import random
import string
import sys
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from xml.etree import ElementTree

import torch

MINILM = {"layers": 6, "width": 384, "heads": 12, "feedforward": 1536, "positions": 256}
# These give ICD-10-CM's 60,000 rows and 98,000 codes. Its largest category has 307 stems.
CATEGORIES, EXTENDED, LARGEST_CATEGORY, CODE_WORDS = 1900, 0.42, (7, 44), 13_000
SEVENTH = "".join(f'<extension char="{char}">encounter {char}</extension>' for char in "ADS")


@cache
def random_space(setup, **tiny_shape):
    """That of a reference with all-MiniLM-L6-v2's shape, which does as well as it for timing."""
    from stealth_model.encoder import Space
    from tests.random_reference import write_reference

    folder = Path(setup.scratch, f"reference-{os.getpid()}-{len(tiny_shape)}")
    folder.mkdir(exist_ok=True)
    write_reference(folder, _words(setup), **tiny_shape if setup.tiny else MINILM)
    return Space.fit(str(folder), random_texts(setup, 8 if setup.tiny else 512, 16))


def random_texts(setup, count, pieces, seed=0):
    rng = random.Random(f"{pieces}/{seed}")
    return [" ".join(rng.choices(_words(setup), k=pieces)) for _ in range(count)]


@cache
def random_icd10(setup):
    """An index that stands for `icd10`, and the file of its code list."""
    from stealth_model.data.builtin import builtin
    from stealth_model.retrieval import Index

    space, file = _random_clinical(setup), _random_code_list(setup)
    corpus = builtin("icd10", file)
    rows = list(corpus.records())
    # A few are embedded, and the rest lie around those, so that mentions find entries near them.
    sample = [row.text for row in rows[:: 1 + len(rows) // 256]]
    near = torch.from_numpy(space.embed(sample, device="cpu", dtype="float32"))
    generator = torch.Generator().manual_seed(0)
    vectors = near[torch.randint(len(near), (len(rows),), generator=generator)]
    vectors += 0.02 * torch.randn(vectors.shape, generator=generator)
    index = Index.from_vectors(vectors.numpy(), rows, space, group_by=corpus.column, kind="flat")
    index.settings = replace(index.settings, source=f"{corpus.name} ({corpus.release})")
    return index, file


def _random_clinical(setup):
    """It bears the shipped model's fingerprint, so that the shipped head and coder read it."""
    from stealth_model.encoder import Space
    from stealth_model.encoder.spaces.tuning import LABELS, pack

    narrow = {"layers": 1, "width": MINILM["width"], "heads": MINILM["heads"]} if setup.tiny else {}
    base, shipped = random_space(setup, **narrow), Space.of_model("clinical")
    shape = len(shipped.tuning.labels), base.dim
    labels = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    tuning = replace(shipped.tuning, base=base.fingerprint, packed=pack({LABELS: labels}))
    kept = {"prompts": base.prompts, "levels": shipped.levels}
    return Space(base.reference_name, base.projection, shipped.fingerprint, tuning, **kept)


def _random_code_list(setup):
    from stealth_model.coding.code_set import CodeSet

    rng, words = random.Random(0), _words(setup)[:CODE_WORDS]

    def phrase():
        return " ".join(rng.choices(words, k=rng.randint(2, 8)))

    def diag(code, branches, inside=""):
        if branches:
            inside += f"<inclusionTerm><note>{phrase()}</note></inclusionTerm>"
            stem = f"{code}." if len(code) == 3 else code
            endings = islice(_endings(branches[0]), branches[0])
            inside += "".join(diag(stem + ending, branches[1:]) for ending in endings)
        return f"<diag><name>{code}</name><desc>{phrase()}</desc>{inside}</diag>"

    names = map("".join, product(string.ascii_uppercase, string.digits, string.digits))
    categories = [
        diag(
            name,
            LARGEST_CATEGORY if name == "A00" and not setup.tiny else (5, 4),
            f"<sevenChrDef>{SEVENTH}</sevenChrDef>" * (rng.random() < EXTENDED),
        )
        for name in islice(names, 4 if setup.tiny else CATEGORIES)
    ]
    file = Path(setup.scratch, f"random-tabular-{os.getpid()}.xml")
    file.write_text(
        "<ICD10CM.tabular><version>2031</version><chapter><section>"
        f"{''.join(categories)}</section></chapter></ICD10CM.tabular>"
    )
    # This list was written just above, so the standard parser is safe, and one package fewer.
    parser = SimpleNamespace(ElementTree=ElementTree, DefusedXmlException=ElementTree.ParseError)
    with patch.dict(sys.modules, defusedxml=parser):
        assert CodeSet.load(file).stems
    return file


def _endings(count):
    return map("".join, product(string.digits, repeat=1 + (count > 10)))


@cache
def _words(setup):
    """Each is one piece."""
    rng, count = random.Random(0), 100 if setup.tiny else 30_400
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 7))) for _ in range(count)]
