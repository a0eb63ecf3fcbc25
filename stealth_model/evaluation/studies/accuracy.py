"""How often the answer has the right label, and whether its confidence can be believed."""

import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from stealth_model._io import StrPath
from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record, load_records
from stealth_model.data.labels import label_of
from stealth_model.data.records import text_identity
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.errors import StealthError
from stealth_model.evaluation.harness import BASELINE
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes
from stealth_model.evaluation.metrics.matching import check_share
from stealth_model.evaluation.metrics.uncertainty import least_proportion
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import counted
from stealth_model.pipeline import Reconstructor
from stealth_model.progress import Progress
from stealth_model.retrieval import Index, open_index
from stealth_model.retrieval.resolve import default_model, is_builtin

TRIGRAMS = "3-gram TF-IDF"
SHARES = np.linspace(0.05, 1, 20)
"""The shares answered at which `curve` gives the precision."""
_TRIGRAM_QUERIES = 64  # at once, each with a score for every term

Answers = list[tuple[str, float, float | None]]
"""For each text: the label given, its score, and any confidence."""


def measure_accuracy(
    samples: Sequence[Sample],
    *,
    index: StrPath = "icd10",
    index_label: str | None = None,
    models: Sequence[str] = (),
    train: StrPath | None = None,
    known: StrPath | None = None,
    min_confidence: float = 0.9,
    precision: float = 0.95,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set and model, over all its texts and over those not in `known`.

    The models answer real envelopes, as `reconstruct` does. Beside them stand decrypt-then-embed
    with the untuned reference, and character 3-grams over the corpus and `train`. A rival that
    needs texts which the index does not keep is left out.
    """
    check_share("`precision`", precision)
    check_share("`min_confidence`", min_confidence)
    if unlabelled := [sample.name for sample in samples if not sample.labels]:
        raise StealthError(f"{unlabelled[0]} has no labels. Name their column with `label_column`.")
    asked = pd.concat(
        pd.DataFrame({"data": sample.name, "text": sample.texts, "label": sample.labels})
        for sample in samples
    ).query("label != ''")
    length = CATEGORY_LENGTH if are_icd_codes(asked.label.tolist()) else None
    seen = {text_identity(row.text) for row in load_records(known)} if known else set()
    asked["new"] = [text_identity(text) not in seen for text in asked.text]

    texts = asked.text.tolist()
    answers: dict[str, Answers] = {}
    for model in models or [default_model(index)]:
        reconstructor = Reconstructor(index, model, device=device, dtype=dtype, progress=progress)
        corpus, column = reconstructor.index, index_label or reconstructor.index.settings.group_by
        if not any(label_of(row, column, "The index") for row in corpus):
            raise StealthError("The index has no labels. Name their column with `index_label`.")
        name = reconstructor.encoder.name if model == "full" else Path(model).name
        answers[name] = _reconstructed(reconstructor, counted(texts, progress), column)
    if is_builtin(index):
        corpus = open_index(index, device=device, progress=progress)
    has_texts = not corpus.settings.labelled
    if corpus.space.tuning and has_texts:
        untuned = corpus.space.untuned
        corpus = Index.build(
            corpus, show_texts=True, space=untuned, device=device, progress=progress
        )
    if not corpus.space.tuning:
        vectors = PlaintextEmbedder(corpus.space, device=device, dtype=dtype).embed(texts)
        found = (hit for [hit] in corpus.search(vectors, 1))
        answers[BASELINE] = [
            (label_of(h.record, column, "The index"), h.score, None) for h in found
        ]
    terms = [(row.text, label_of(row, column, "The index")) for row in corpus if has_texts]
    if train:
        terms += [(row.text, label_of(row, None, str(train))) for row in load_records(train)]
    if terms:
        answers[TRIGRAMS] = _nearest_by_trigrams(texts, terms)

    rows = []
    for name, own in answers.items():
        given, asked["score"], asked["confidence"] = zip(*own, strict=True)
        asked["right"] = agreement(asked.label.tolist(), given, length)
        pooled = [("all", asked)] if len(samples) > 1 else []
        for data, part in [*asked.groupby("data"), *pooled]:
            subsets = {"all": part, "new": part[part.new]} if known else {"all": part}
            for subset, some in subsets.items():
                names = {"data": data, "texts": subset, "model": name}
                rows.append(names | _figures(some, min_confidence, precision))
    return pd.DataFrame(rows).sort_values(["data", "texts"], kind="stable", ignore_index=True)


def plot_accuracy(rows: pd.DataFrame) -> bytes:
    """An SVG of precision against the share answered, with a panel for each data set."""
    from matplotlib.figure import Figure

    panels = rows[rows.texts == "all"].groupby("data")
    figure = Figure(figsize=(4.2 * len(panels), 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (data, panel) in zip(row, panels, strict=True):
        for model, curve in zip(panel.model, panel.curve, strict=True):
            axes.plot(SHARES, curve, label=model.replace("$", r"\$"))
        axes.set_title(data, parse_math=False)
        axes.set(xlabel="Share answered, surest first", xlim=(0, 1))
        axes.grid(alpha=0.3)
    row[0].set_ylabel("Precision")
    row[0].legend(loc="lower left")
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return picture.getvalue()


def _reconstructed(
    reconstructor: Reconstructor, texts: Iterable[str], column: str | None
) -> Answers:
    key, answers = Key.generate(), Answers()
    for result in reconstructor.reconstruct(
        (encrypt(text, key, pad=False) for text in texts), key, top_k=1
    ):
        rows = (Record(first.id, first.text, first.fields) for first in result.candidates)
        label = next((label_of(row, column, "The index") for row in rows), "")
        answers.append((label, result.score or -1.0, result.confidence))
    return answers


def _nearest_by_trigrams(texts: list[str], terms: list[tuple[str, str]]) -> Answers:
    """scispaCy's linker, with an exact search."""
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    known, answers = grams.fit_transform(text for text, _ in terms), Answers()
    for start in range(0, len(texts), _TRIGRAM_QUERIES):
        scores = known @ grams.transform(texts[start : start + _TRIGRAM_QUERIES]).T.toarray()
        best = zip(scores.argmax(0), scores.max(0), strict=True)
        answers += [(terms[term][1], float(score), None) for term, score in best]
    return answers


def _figures(answers: pd.DataFrame, min_confidence: float, precision: float) -> dict[str, object]:
    """Without a confidence, the score says which answers are surest. Equal ones go together."""
    count, confidence = len(answers), answers.confidence.astype(float)
    calibrated = confidence.notna().any()
    levels = answers.right.groupby(
        (confidence.fillna(0) if calibrated else answers.score).to_numpy()
    )
    right, given = (levels.agg(how)[::-1].cumsum().to_numpy() for how in ("sum", "size"))
    confident = answers.right[(confidence >= min_confidence).to_numpy()]
    return {
        "count": count,
        "accuracy": answers.right.mean(),
        "accuracy_low": least_proportion(int(answers.right.sum()), count),
        "mean_confidence": confidence.mean(),
        "confident_share": len(confident) / count if calibrated else math.nan,
        "confident_precision": confident.mean(),
        "share_at_precision": given[right >= precision * given].max(initial=0) / max(count, 1),
        "curve": np.interp(SHARES * count, given, right / given).tolist() if count else [],
    }
