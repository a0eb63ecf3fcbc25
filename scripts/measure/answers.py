"""Measure reranking, and record the figures in assets/results/answers.json.

python -m scripts.measure.answers tune                 # weights, from ICD-10-CM's own terms
python -m scripts.measure.answers accuracy NAMES.jsonl # `text`, and `label`: codes joined by |
python -m scripts.measure.answers detailed NAMES.jsonl # the same, against icd10-detailed
python -m scripts.measure.answers pitfalls             # negation, family history and the like
python -m scripts.measure.answers notes                # what goes wrong in whole notes
"""

import argparse
import random
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scripts.measure.recording import record
from stealth_model.coding.code_set import CodeSet
from stealth_model.crypto import Key, encrypt
from stealth_model.data import read_records
from stealth_model.encoder import load_encoder, resolve_runtime
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.evaluation.metrics.labels import agreement, icd_categories
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.retrieval import builtin_index
from stealth_model.retrieval.reranking import SHORTLIST, WEIGHTS, Reranker, split

TUNING_QUERIES = 500  # of each of two sorts
PITFALLS = {
    "negation": ["no evidence of pneumonia", "denies chest pain"],
    "family history": ["mother had breast cancer", "father has type 2 diabetes"],
    "several findings": ["cough and fever, also has gout"],
    "abbreviations": ["MS", "RA", "PE"],
    "vague": ["not feeling right", "something is wrong with my leg"],
    "off topic": ["Please move Thursday's budget meeting to noon"],
}
NOTES = [
    "history of breast cancer",
    "the chest pain does not feel like her earlier heart attack",
    "pain in the chest or abdomen",
    "tennis elbow pink eye cold sores",
    "her sugars have been running high",
    "the specimen consists of three tan fragments",
    "Family history:\ndiabetes\nAssessment\ngout",
    "htn, dm, copd, chf, ckd, gerd",
]


def tune() -> dict[str, Any]:
    """Queries are inclusion terms of the disease chapters (A to Q) that the index does not hold."""
    index, rng = builtin_index("icd10-short").copy(), random.Random(0)
    aliases = rng.sample([r for r in index if "#" in r.id and r.id < "R"], TUNING_QUERIES)
    index.remove(row.id for row in aliases)
    longer = [one for one in CodeSet.load().stems.values() if len(one.code) > 5 and one.code < "R"]
    terms = [(term, stem.code[:5]) for stem in longer for term in stem.terms]
    queries = [(row.text, row.fields["code"]) for row in aliases] + rng.sample(
        terms, TUNING_QUERIES
    )
    texts, labels = [text for text, _ in queries], [[code] for _, code in queries]

    found = index.search(index.space.embed(texts), SHORTLIST)
    pieces = Lexicon.from_tokenizer(index.space.reference.tokenizer_file).read_public(texts)
    reranker = Reranker(index, "cross-encoder", resolve_runtime("cpu", "bfloat16"))
    evidence = torch.stack(reranker.evidence(split(pieces), found))
    rows = []
    for keywords, logit in product([0, 0.1, 0.25, 0.5], [0, 0.01, 0.02, 0.04, 0.08]):
        ranks = (evidence @ torch.tensor([1.0, keywords, logit])).argmax(1).tolist()
        codes = [hits[rank].record.fields["code"] for hits, rank in zip(found, ranks, strict=True)]
        rows.append({"keywords": keywords, "logit": logit, **shares(marks(codes, labels))})

    def best(candidates: list[dict[str, float]]) -> dict[str, float]:
        return max(candidates, key=lambda row: row["category"] + row["code"])

    chosen = {
        "none": rows[0],
        "keywords": best([row for row in rows if row["keywords"] and not row["logit"]]),
        "cross-encoder": best([row for row in rows if row["logit"]]),
    }
    return {"queries": len(queries), "chosen": chosen, "rows": rows}


def accuracy(names: Path, corpus: str = "icd10-short") -> dict[str, Any]:
    texts, labels = read_labelled(names)
    index, encoder = builtin_index(corpus), load_encoder(device="cpu")
    rows, plain = [], None
    for mode in WEIGHTS:
        reconstructor = Reconstructor(index, encoder, rerank=mode)
        started = time.process_time()
        results = ask(reconstructor, texts)
        milliseconds = 1000 * (time.process_time() - started) / len(texts)
        right = marks([result.candidates[0].fields["code"] for result in results], labels)
        plain = right if plain is None else plain
        gain = right[:, 0] - plain[:, 0]
        listed = [
            any(marks([c.fields["code"]], [label])[0, 0] for c in result.candidates)
            for result, label in zip(results, labels, strict=True)
        ]
        rows.append(
            {
                "rerank": mode,
                **shares(right),
                "category_gain": round(gain.mean(), 4),
                "gain_margin_95": round(1.96 * gain.std() / len(gain) ** 0.5, 4),
                "category_in_shortlist": round(np.mean(listed), 4),
                "cpu_ms_per_message": round(milliseconds, 1),
                "by_status": by_status(results, right),
            }
        )
    codes = {row.fields["code"] for row in index}
    return {
        "data": names.name,
        "queries": len(texts),
        "corpus": index.settings.source,
        "code_in_corpus": round(np.mean([not codes.isdisjoint(label) for label in labels]), 4),
        "rows": rows,
    }


def detailed(names: Path) -> dict[str, Any]:
    return accuracy(names, "icd10-detailed")


def pitfalls() -> dict[str, Any]:
    cases = [(kind, text) for kind, texts in PITFALLS.items() for text in texts]
    results = ask(Reconstructor("icd10"), [text for _, text in cases])
    rows = []
    for (kind, text), result in zip(cases, results, strict=True):
        code = result.entry and result.entry.fields["code"]
        answer = {"status": result.status, "code": code, "confidence": result.confidence}
        rows.append({"kind": kind, "message": text} | answer | {"codes": codes_of(result)})
    return {"rows": rows}


def notes() -> dict[str, Any]:
    key = Key.generate()
    envelopes = (encrypt(text, key, pad=False) for text in NOTES)
    results = Reconstructor("icd10").reconstruct(envelopes, key, findings=True)
    rows = [
        {"note": note, "findings": result.codes_only("code")["findings"], "codes": codes_of(result)}
        for note, result in zip(NOTES, results, strict=True)
    ]
    return {"rows": rows}


def codes_of(result: Result) -> list[str]:
    return [one.code for one in result.codes or ()]


def ask(reconstructor: Reconstructor, texts: Sequence[str]) -> list[Result]:
    key = Key.generate()
    envelopes = (encrypt(text, key, pad=False) for text in texts)
    return list(reconstructor.reconstruct(envelopes, key, top_k=SHORTLIST))


def read_labelled(path: Path) -> tuple[list[str], list[list[str]]]:
    records = list(read_records(path))
    return [row.text for row in records], [row.fields["label"].split("|") for row in records]


def marks(codes: Sequence[str], labels: Sequence[Sequence[str]]) -> np.ndarray:
    """[queries, 2]: 1 where the three-character category is right, and where the code is."""
    truths = ["|".join(label) for label in labels]
    categories = agreement(icd_categories(truths), icd_categories(codes))
    return np.column_stack([categories, agreement(truths, codes)])


def shares(right: np.ndarray) -> dict[str, float]:
    category, code = right.mean(0).round(4).tolist()
    return {"category": category, "code": code}


def by_status(results: list[Result], right: np.ndarray) -> dict[str, Any]:
    statuses = np.array([result.status for result in results])
    return {
        status: {
            "share": round((statuses == status).mean(), 4),
            **shares(right[statuses == status]),
        }
        for status in sorted(set(statuses.tolist()))
    }


if __name__ == "__main__":
    steps: dict[str, Any] = {
        step.__name__: step for step in (tune, accuracy, detailed, pitfalls, notes)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("paths", type=Path, nargs="*")
    arguments = parser.parse_args()
    record("answers", arguments.step, steps[arguments.step](*arguments.paths))
