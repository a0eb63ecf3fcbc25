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
class Report:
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


def model_card(encoder: Encoder, report: Report) -> str:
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
