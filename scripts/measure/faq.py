"""Measure what a small index answers, and record the figures in assets/results/faq.json.

python -m scripts.measure.faq $DATA
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

from scripts.measure.recording import record
from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record, load_records
from stealth_model.encoder import Encoder, load_encoder
from stealth_model.encoder.network.runtime import fastest_dtype
from stealth_model.encoder.spaces.levels import Levels
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.retrieval import Index

SEEDS, ENTRIES, EXAMPLES = range(5), 12, 2
DOMAINS = "general ecommerce medical technical content reading corporate legal"
FROM_EACH_DOMAIN, UNCOVERED = 30, 100

Texts = dict[str, list[str]]
"""By the text that their answer should have."""


def measure(
    rows: dict[str, list[Record]], messages: Texts, off_topic: Texts, encoder: Encoder, seed: int
) -> dict[str, dict[str, float]]:
    """How many of each kind get an answer, at the index's own level and at the fixed one."""
    rng, key = random.Random(seed), Key.generate()
    chosen = rng.sample(sorted(rows), ENTRIES)
    corpus = [
        row for name in chosen for row in rng.sample(rows[name], min(EXAMPLES, len(rows[name])))
    ]
    reconstructor = Reconstructor(Index.build(corpus), encoder, lookup="table")

    def ask(texts: Iterable[str]) -> list[Result]:
        envelopes = [encrypt(text, key, pad=False) for text in texts]
        return [one for one in reconstructor.reconstruct(envelopes, key, top_k=1) if not one.error]

    found: dict[str, list[Result]] = defaultdict(list)
    for name in chosen:
        for result in ask(messages[name]):
            found["right" if result.candidates[0].text == name else "wrong"].append(result)
    others = [text for name in sorted(messages.keys() - chosen) for text in messages[name]]
    found["uncovered"] = ask(rng.sample(others, min(UNCOVERED, len(others))))
    domains = (rng.sample(off_topic[name], FROM_EACH_DOMAIN) for name in DOMAINS.split())
    found["other_domains"] = ask(text for texts in domains for text in texts)
    found["small_talk"] = ask(off_topic["small_talk"])
    counts: dict[str, dict[str, float]] = {
        kind: {
            "count": len(some),
            "own_level": sum(one.entry is not None for one in some),
            "fixed_level": sum((one.score or 0) >= Levels.related for one in some),
            "held_for_review": sum(one.status == "review" for one in some),
        }
        for kind, some in found.items()
    }
    return counts | {"index": {"level": reconstructor.related_threshold}}


def summary(runs: list[dict[str, dict[str, float]]]) -> dict[str, object]:
    """Each share's mean over the seeds, and its value for each."""
    figures: dict[str, object] = {"levels": [run.pop("index")["level"] for run in runs]}
    for kind in ("right", "wrong", "uncovered", "other_domains", "small_talk"):
        counts = [run[kind] for run in runs if kind in run]
        shares: dict[str, object] = {"count": sum(one["count"] for one in counts)}
        for name in ("own_level", "fixed_level", "held_for_review"):
            each = [round(one[name] / one["count"], 4) for one in counts]
            shares[name] = {"mean": round(mean(each), 4), "seeds": each}
        figures[kind] = shares
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, encoder = parser.parse_args().data, load_encoder(device="cpu", dtype=fastest_dtype("cpu"))
    text = Path(__file__).with_name("library_faq.txt").read_text()
    lines = [line.split(" | ") for line in text.splitlines() if line and line[0] != "#"]
    off_topic = {"small_talk": [first for first, *rest in lines if not rest]}
    for name in DOMAINS.split():
        off_topic[name] = [row.text for row in load_records(data / "eval" / f"{name}.jsonl")]

    examples, messages = defaultdict(list), defaultdict(list)
    for row in load_records(data / "train" / "banking77.jsonl"):
        examples[row.fields["label"]].append(row)
    for row in load_records(data / "eval" / "finance.jsonl"):
        messages[row.fields["label"]].append(row.text)
    paraphrases = {first: rest for first, *rest in lines if rest}
    questions = {question: [Record(question, question)] for question in paraphrases}
    for name, job in {"banking77": (examples, messages), "faq": (questions, paraphrases)}.items():
        record("faq", name, summary([measure(*job, off_topic, encoder, seed) for seed in SEEDS]))


if __name__ == "__main__":
    main()
