"""Small studies of an index's own texts, quick enough to run while someone watches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, permutations

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from stealth_model.answers.results import SCORE_DIGITS
from stealth_model.crypto import DEFAULT_SCHEME, Key, encrypt, unlock
from stealth_model.data import Record
from stealth_model.encoder import Encoder
from stealth_model.errors import StealthError
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes, icd_categories
from stealth_model.evaluation.metrics.matching import retrievals
from stealth_model.evaluation.metrics.text import words
from stealth_model.evaluation.samples import Sample
from stealth_model.retrieval import Index
from stealth_model.training.splits import part_of

OUTCOMES = ("exact", "related", "wrong", "no match")
MIN_TEXTS = 10

_MOST_ROWS = 100_000
_MOST_BYTES = 32 * 1024
_SEEDS = 5


@dataclass(frozen=True)
class EmbeddedRows:
    """`vectors` [messages, dim] is `f` of the first records, and `targets` is `g` of them all."""

    records: list[Record] = field(repr=False)
    vectors: np.ndarray = field(repr=False)
    targets: np.ndarray = field(repr=False)


def draw(index: Index, *, held_out: bool = False) -> list[int]:
    """The positions of the distinct texts, in a fixed random order. No row may have been removed.

    `held_out` keeps only those that no training run sees.
    """
    positions = {index[place].text: place for place in range(min(len(index), _MOST_ROWS))}
    texts = list(positions)
    if held_out:
        texts = [text for text in texts if part_of(text) == "test"]
    drawn = Sample.of(texts, name="The corpus", limit=_MOST_ROWS).texts
    if len(drawn) < MIN_TEXTS:
        raise StealthError(
            f"The corpus has {len(drawn)} distinct {'held-out ' * held_out}texts, and this needs "
            f"{MIN_TEXTS}. Give it more."
        )
    return [positions[text] for text in drawn]


def embed_rows(
    index: Index,
    positions: Sequence[int],
    encoder: Encoder,
    *,
    messages: int,
    scheme: str = DEFAULT_SCHEME,
) -> EmbeddedRows:
    """Encrypt and embed the first `messages` of those rows, or as many as fit in 32 KiB."""
    records = [index[place] for place in positions]
    totals = accumulate(len(record.text.encode(errors="replace")) for record in records[:messages])
    count = max(1, sum(total <= _MOST_BYTES for total in totals))
    key, variants = Key.generate(), encoder.config.variants
    envelopes = (
        encrypt(r.text, key, scheme=scheme, variants=variants, pad=False) for r in records[:count]
    )
    embedded = encoder.embed([unlock(envelope, key) for envelope in envelopes], "table")
    if embedded.errors:
        raise StealthError(next(iter(embedded.errors.values())))
    return EmbeddedRows(records, embedded.vectors, index.vectors(positions))


def answers_by_coverage(
    embedded: EmbeddedRows, coverages: Sequence[float], label_column: str | None
) -> pd.DataFrame:
    """A row for each `coverage` and `message`: its nearest `answer`, `score` and `outcome`.

    Another entry is related if it shares the label (an ICD code's category), or else, with no
    label column, half of the words. There must be more records than messages.
    """
    count = len(embedded.vectors)
    # Of the rows that are never taken out, only a message's nearest can be its answer.
    nearest = count + (embedded.vectors @ embedded.targets[count:].T).argmax(1)
    kept = [*range(count), *np.unique(nearest)]
    records = [embedded.records[place] for place in kept]
    found = pd.concat(retrievals(embedded.vectors, embedded.targets[kept], coverages, [0], None))
    pairs = list(zip(found.index, found.answer, strict=True))
    if label_column is None:
        alike = {(a, b): _share_words(records[a].text, records[b].text) for a, b in set(pairs)}
        related = np.array([alike[pair] for pair in pairs])
    else:
        labels = [record.fields.get(label_column, "") for record in records]
        labels = icd_categories(labels) if are_icd_codes(labels) else labels
        related = agreement([labels[a] for a, _ in pairs], [labels[b] for _, b in pairs]) == 1
    return pd.DataFrame(
        {
            "coverage": found.coverage.to_numpy(),
            "message": [records[a].text for a, _ in pairs],
            "answer": [records[b].text for _, b in pairs],
            "score": found.score.round(SCORE_DIGITS).to_numpy(),
            "outcome": np.select([found.exact_match == 1, related], OUTCOMES[:2], "wrong"),
        }
    )


def at_threshold(answers: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """The same rows, with those that score below `threshold` left unanswered."""
    return answers.assign(outcome=answers.outcome.where(answers.score >= threshold, "no match"))


def outcome_shares(answers: pd.DataFrame) -> pd.DataFrame:
    """A row for each coverage, and a column for each of `OUTCOMES`."""
    flags = pd.DataFrame({outcome: answers.outcome == outcome for outcome in OUTCOMES})
    return flags.groupby(answers.coverage).mean()


def whole_percents(shares: Sequence[float]) -> list[int]:
    """Rounded so that they sum to 100: those with the largest remainders go up."""
    exact = (100 * np.array(shares)).round(6)
    percents = np.floor(exact).astype(int)
    percents[np.argsort(percents - exact, kind="stable")[: 100 - percents.sum()]] += 1
    return percents.tolist()


def cluster_map(
    vectors: np.ndarray, targets: np.ndarray, k: int
) -> tuple[pd.DataFrame, float, float]:
    """Each side on its own first two components, with the `cluster` of the text's plaintext.

    Then the mean adjusted Rand index between runs of k-means with different seeds: of one side
    with the other, and of the plaintext with itself.
    """
    sides = {"plaintext": targets, "encrypted": vectors}
    plain, encrypted = (
        [KMeans(k, n_init=3, random_state=seed).fit_predict(rows) for seed in range(_SEEDS)]
        for rows in sides.values()
    )
    frames = [
        pd.DataFrame(PCA(2, random_state=0).fit_transform(rows), columns=["x", "y"]).assign(
            space=name, cluster=plain[0] + 1, position=np.arange(len(rows))
        )
        for name, rows in sides.items()
    ]

    def with_plaintext(runs: list[np.ndarray]) -> float:
        pairs = permutations(range(_SEEDS), 2)
        return float(np.mean([adjusted_rand_score(plain[a], runs[b]) for a, b in pairs]))

    return pd.concat(frames), with_plaintext(encrypted), with_plaintext(plain)


def _share_words(one: str, other: str) -> bool:
    a, b = Counter(words(one)), Counter(words(other))
    return 4 * (a & b).total() >= max(a.total() + b.total(), 1)
