"""A run's report, and the model card that is written from it."""

from dataclasses import dataclass
from typing import Any, Literal

from stealth_model.encoder import Encoder

Stop = Literal["finished", "early stopping", "time budget"]

_READS = {
    "lexicon": "the reference's word pieces, found in the ciphertext with its keystream",
    "bytes": "bytes with the keystream cancelled, and the key's bits",
    "wire": "nonce, ciphertext and tag bytes, and the key's bits, but no keystream",
}


@dataclass(frozen=True)
class TrainingReport:
    preset: str
    parameters: int
    stopped: Stop
    steps: int
    best_step: int
    seconds: float
    data_wait_share: float
    """The share of the steps' time spent waiting for encrypted batches."""
    runtime: str
    texts: dict[str, int]
    test: dict[str, float]
    match_threshold: float
    related_threshold: float
    settings: dict[str, Any]


def model_card(encoder: Encoder, report: TrainingReport) -> str:
    config, settings, tested = encoder.config, report.settings, report.texts["test"]
    keys = "one fixed key" if settings["fixed_key"] else "a fresh key for every variant and step"
    data = ", ".join(f"`{name}`" for name in settings["data"]) or "texts passed to `train`"
    start = f", from the weights of `{name}`" if (name := settings.get("start_from")) else ""
    return f"""---
library_name: stealth
tags: [sentence-similarity, encrypted-text]
---

# A STEALTH `{config.preset}` model

It maps encrypted text and its key to a {encoder.space.dim}-dimensional embedding. It reads \
{_READS[config.reader]}.

```sh
stealth reconstruct ENVELOPES --key KEY --index INDEX --model FOLDER_OR_HUB_ID
```

| | |
|---|---|
| Network | {config.layers} layers of {config.width}, {report.parameters:,} trained parameters |
| Reference | `{settings["reference"]}`, space `{encoder.space.fingerprint[:12]}` |
| Data | {data}: {report.texts["train"]:,} training texts |
| Encryption | {", ".join(settings["schemes"])}; {keys} |
| Run | {report.steps:,} steps ({report.stopped}){start}; {report.runtime} |
| Test cosine to the reference | {report.test["cosine"]:.3f} |
| Test R@1 among {tested:,} texts | {report.test["recall_at_1"]:.3f} (chance {1 / tested:.3f}) |
| Thresholds | match {config.match_threshold}, related {config.related_threshold} |

`report.json` has every setting, and `curves.jsonl` the learning curves.

## Limits

- The scores and thresholds hold for text like the training data. A threshold of 1.0 means that no \
score was trustworthy at that level.
- Whoever can run this model with the key can also decrypt. It belongs in a trusted process.
- Its embeddings reveal much of their text, and its weights may reveal its training data.
"""


def tuned_model_card(encoder: Encoder, report: TrainingReport) -> str:
    settings, scores, tuning = report.settings, report.test, encoder.space.tuning
    data = ", ".join(f"`{name}`" for name in settings["data"])
    corpus = f"`{settings['corpus']}`" if settings["corpus"] else "the training texts"
    credit = f"\n## Credit\n\n{settings['credit'].strip()}\n" if settings["credit"] else ""
    confidence = "calibrated on the held-out texts" if tuning and tuning.calibration else "none"
    return f"""---
library_name: stealth
tags: [sentence-similarity, encrypted-text]
---

# The STEALTH model `{encoder.name}`

It is `{settings["reference"]}`, tuned so that texts with one label lie together. It has an \
embedding space of its own, so it needs an index of its own.

```sh
stealth index CORPUS --label-column LABEL_COLUMN --model MODEL --out INDEX
stealth reconstruct ENVELOPES --key KEY --index INDEX --model MODEL
```

| | |
|---|---|
| Space | `{encoder.space.fingerprint[:12]}` |
| Data | {data}: {report.texts["train"]:,} training texts, {report.texts["test"]:,} held out |
| Run | {report.steps:,} steps in {report.seconds / 60:.1f} minutes; {report.runtime} |
| Held-out accuracy, searching {corpus} | {scores["accuracy_before"]:.3f} before, \
{scores["accuracy"]:.3f} after |
| Thresholds | match {report.match_threshold}, related {report.related_threshold} |
| Confidence | {confidence} |

`report.json` has every setting, and `curves.jsonl` the learning curves.
{credit}
## Limits

- The accuracy and the confidence hold for text like the training data.
- Whoever can run this model with the key can also decrypt. It belongs in a trusted process.
- Its embeddings reveal much of their text. Its weights, which its indexes also hold, may reveal \
its training data.
"""
