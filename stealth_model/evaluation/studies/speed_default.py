"""The speed study's first rows: the default job, beside ONNX Runtime in int8 on the plaintext."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, cycle, islice
from typing import Any

from stealth_model._io import StrPath
from stealth_model.crypto import Envelope, Key, encrypt
from stealth_model.errors import StealthError
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.studies.speed_peers import Peer, quantised, tune_batch_size
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.progress import Progress

PEER = "decrypt-then-embed (onnx int8)"
MENTIONS = 30  # about as many as a visit note has
# The text in one round on a CPU, which then takes some seconds.
_ROUND_BYTES = {"notes": 24_000, "batch": 5000, "one": 600}
_LEAST_BATCH_PIECES = 128


@dataclass(frozen=True)
class _Job:
    name: str
    """`notes` and `batch` give all their envelopes in one call, and `one` makes a call for each."""
    key: Key
    envelopes: list[Envelope]

    def answer(self, contender: Reconstructor | Peer, envelopes: list[Envelope]) -> list[Result]:
        if isinstance(contender, Peer):
            return contender.reconstruct(envelopes, self.key)
        return list(contender.reconstruct(envelopes, self.key, findings=self.name == "notes"))

    def seconds(self, contender: Reconstructor | Peer) -> dict[str, float]:
        """For one text: each stage's, and under `all`, from the envelope to the `Result`."""
        calls = [[one] for one in self.envelopes] if self.name == "one" else [self.envelopes]
        taken = []
        for envelopes in calls:
            started = time.perf_counter()
            self.answer(contender, envelopes)
            spent = {"all": time.perf_counter() - started} | contender.seconds
            taken.append({stage: seconds / len(envelopes) for stage, seconds in spent.items()})
        return _medians(taken)


def default_rows(
    samples: Sequence[Sample],
    notes: Sample | None,
    index: StrPath,
    repeats: int,
    device: str,
    dtype: str,
    progress: Progress,
    *,
    needs_peer: bool,
) -> Iterator[dict[str, Any]]:
    """For each job, the peer's row and then STEALTH's. A peer that is not needed may be missing."""
    ours, peer = Reconstructor(index, device=device, dtype=dtype), None
    with suppress(*[] if needs_peer else [StealthError]):
        # Tuned weights would take it no longer, and it is spared the pull towards the labels.
        space = ours.index.space.untuned
        peer = Peer(quantised(space), space, ours.index, ours.encoder.config)
    jobs = [("notes", notes)] if notes else []
    jobs += [(name, sample) for sample in samples for name in ("batch", "one")]
    done, total = count(1), len(jobs) * (repeats + 1)
    for name, sample in jobs:
        for row in _race(name, sample, ours, peer, repeats, lambda: progress(next(done), total)):
            yield {"part": "default job", "job": name, "data": sample.name} | row


def _race(
    name: str,
    sample: Sample,
    ours: Reconstructor,
    peer: Peer | None,
    repeats: int,
    step: Callable[[], None],
) -> Iterator[dict[str, Any]]:
    runtime, key = ours.encoder.runtime, Key.generate()
    texts = sample.texts
    if runtime.device.type == "cpu":
        sizes = accumulate(len(text.encode()) for text in texts)
        texts = texts[: 1 + sum(size < _ROUND_BYTES[name] for size in sizes)]
    answered = _rehearse(ours, texts, key, name == "notes")
    if not answered:
        raise StealthError(
            f"{sample.name} has no text that the model reads. Give a file with words in it."
        )
    job = _Job(name, key, [encrypt(text, key) for text in answered])
    if peer:
        peer.mentions = {text: _mentions(text, result) for text, result in answered.items()}
        job.seconds(peer)  # a runtime prepares itself for each new shape
        if name != "one":
            seconds = partial(job.seconds, peer)
            tune_batch_size(peer, lambda: seconds()["all"], _LEAST_BATCH_PIECES, _ROUND_BYTES[name])
    step()

    field: list[Reconstructor | Peer] = [peer, ours] if peer else [ours]
    rounds = []
    for _ in range(repeats):
        rounds.append([job.seconds(contender) for contender in field])
        step()
    timed = [*zip(*rounds, strict=True)]
    for contender, own in zip(field, timed, strict=True):
        stages, totals = _medians(own), [each["all"] for each in own]
        whole = stages.pop("all")
        row: dict[str, Any]
        if contender is ours:
            row = {"model": ours.encoder.name, "lookup": ours.lookup, "dtype": runtime.dtype_name}
        else:
            row = {"model": PEER, "lookup": None, "dtype": "int8"}
        yield row | {
            "device": runtime.device.type if contender is ours else "cpu",
            "ms": round(1e3 * whole, 3),
            "texts_per_second": round(1 / whole, 2),
            "vs_peer": round(_medians(timed[0])["all"] / whole, 3) if peer else None,
            "spread": round((max(totals) - min(totals)) / whole, 2),
            **{f"{stage}_ms": round(1e3 * seconds, 3) for stage, seconds in stages.items()},
            "batch_size": getattr(contender, "batch_size", None),
            "texts": len(answered),
            "bytes": round(statistics.fmean(len(text.encode()) for text in answered)),
            "index_rows": len(ours.index),
        }


def _rehearse(
    ours: Reconstructor, texts: Sequence[str], key: Key, findings: bool
) -> dict[str, Result]:
    """An untimed call that warms it up. A text that gets an error is left out: that is no work."""
    worded = [text for text in texts if text.strip()]
    envelopes = [encrypt(text, key) for text in worded]
    results = ours.reconstruct(envelopes, key, findings=findings, evidence=findings)
    return {text: one for text, one in zip(worded, results, strict=True) if not one.error}


def _mentions(note: str, result: Result) -> list[str]:
    """The words of STEALTH's own findings, cut or repeated to `MENTIONS`."""
    places = (finding.evidence for finding in result.findings or ())
    words = [place.quoting(note.encode()).words or "" for place in places if place]
    return list(islice(cycle(words), MENTIONS))


def _medians(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {stage: statistics.median(one.get(stage, 0) for one in rounds) for stage in rounds[0]}
