"""Ciphertext to answer, beside decrypt-then-embed with the same index, device and precision."""

import ctypes
import importlib.util
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch

from stealth_model.crypto import Envelope, Key, encrypt
from stealth_model.encoder import Encoder, EncoderConfig, Lookup, load_encoder
from stealth_model.encoder.baseline import PlaintextEmbedder
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.baseline import DecryptThenEmbed
from stealth_model.evaluation.studies.onnx_baseline import onnx_is_comparable, run_on_onnx
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.progress import Progress
from stealth_model.retrieval import Index

__all__ = ["measure_speed"]

Contender = Reconstructor | DecryptThenEmbed

BASELINES = {"torch": "decrypt-then-embed (torch)", "onnx": "decrypt-then-embed (onnx)"}
_BATCH_SIZES = {"cpu": (8, 16, 32, 64, 128, 256), "cuda": (32, 64, 128, 256, 512, 1024, 2048)}
_LATENCY_QUERIES = 25


@dataclass(frozen=True)
class _Workload:
    texts: list[str]
    pieces: list[int]
    envelopes: list[Envelope]
    key: Key
    device: torch.device
    index: Index
    levels: EncoderConfig

    def answer(self, contender: Contender, part: slice = slice(None)) -> list[Result]:
        if isinstance(contender, Reconstructor):
            return list(contender.reconstruct(self.envelopes[part], self.key))
        return contender.reconstruct(self.envelopes[part], self.key, self.index, self.levels)

    def seconds(self, contender: Contender, part: slice = slice(None)) -> float:
        started = time.perf_counter()
        self.answer(contender, part)  # answers are read back, so a GPU is done
        return time.perf_counter() - started


def measure_speed(
    data: Mapping[str, Sequence[str]],
    *,
    models: Sequence[str | Encoder] = ("full", "fast"),
    lookups: Sequence[Lookup] = ("scan", "table"),
    limit: int | None = None,
    repeats: int = 3,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """One row for each set of texts and each baseline, model and lookup; see docs/speed.md.

    The first `limit` texts of a set are its messages and its corpus. The contenders take turns for
    `repeats` rounds, so that a slow spell of the machine falls on all of them.
    """
    if not (data and models and lookups) or repeats < 1 or (limit is not None and limit < 1):
        raise UsageError("There is nothing to time. Give texts, a model, and counts of 1 or more.")
    if importlib.util.find_spec("sentence_transformers") is None:
        raise StealthError("The baseline is missing. Run `pip install sentence-transformers`.")
    encoders = {
        model.config.preset if isinstance(model, Encoder) else Path(model).name: (
            model if isinstance(model, Encoder) else load_encoder(model, device=device, dtype=dtype)
        )
        for model in models
    }
    first = next(iter(encoders.values()))
    space, runtime = first.space, first.runtime
    if any(encoder.runtime != runtime for encoder in encoders.values()):
        raise UsageError("The models differ in device or precision. Load them all alike.")
    device, dtype = str(runtime.device), str(runtime.dtype).removeprefix("torch.")
    lexicon = Lexicon.from_tokenizer(space.reference.tokenizer_file)
    workloads = {name: _workload(name, some[:limit], lexicon, first) for name, some in data.items()}
    embedders = {"torch": PlaintextEmbedder(space, device=device, dtype=dtype)}
    if onnx_is_comparable(runtime):
        embedders["onnx"] = run_on_onnx(PlaintextEmbedder(space, device=device, dtype=dtype))

    total = len(data) * (len(embedders) + len(encoders) * len(lookups)) * (repeats + 1)
    done = count(1)
    tables = []
    for name, workload in workloads.items():
        sized = zip(workload.texts, workload.pieces, strict=True)
        long_texts = frozenset(text for text, pieces in sized if pieces > space.reference.window)
        contenders: dict[tuple[str, str | None], Contender] = {}
        for backend, embedder in embedders.items():
            baseline = DecryptThenEmbed(embedder, long_texts, batch_size=1)
            contenders[BASELINES[backend], None] = _at_best_batch_size(baseline, workload)
        for model, encoder in encoders.items():
            for lookup in lookups:
                contenders[model, lookup] = Reconstructor(workload.index, encoder, lookup=lookup)
        table = _race(
            contenders, workload, repeats, lambda: progress and progress(next(done), total)
        )
        table.insert(0, "data", name)
        tables.append(table.assign(dtype=dtype, threads=torch.get_num_threads()))
    return pd.concat(tables, ignore_index=True)


def _workload(name: str, texts: Sequence[str], lexicon: Lexicon, encoder: Encoder) -> _Workload:
    counts = lexicon.read_public(texts).slots
    kept = [text for text, pieces in zip(texts, counts, strict=True) if pieces]
    if not kept:
        raise StealthError(
            f"{name} has no text that the model reads. Give a file with words in it."
        )
    key, device = Key.generate(), encoder.runtime.device
    index = Index.build(kept, space=encoder.space, device=str(device), dtype="float32")
    envelopes = [encrypt(text, key) for text in kept]
    return _Workload(kept, [*filter(None, counts)], envelopes, key, device, index, encoder.config)


def _at_best_batch_size(baseline: DecryptThenEmbed, workload: _Workload) -> DecryptThenEmbed:
    """Double the batch until it holds everything, or two sizes in a row have been no faster."""
    workload.seconds(baseline, slice(8))
    seconds: dict[int, float] = {}
    for size in _BATCH_SIZES[workload.device.type]:
        seconds[size] = workload.seconds(replace(baseline, batch_size=size))
        best = min(seconds, key=seconds.__getitem__)
        if size >= min(len(workload.texts), 4 * best):
            break
    return replace(baseline, batch_size=best)


def _race(
    contenders: Mapping[tuple[str, str | None], Contender],
    workload: _Workload,
    repeats: int,
    step: Callable[[], object],
) -> pd.DataFrame:
    profiles = {}
    for label, contender in contenders.items():
        profiles[label] = _profile(contender, workload)
        step()
    rounds: dict[tuple[str, str | None], list[float]] = {label: [] for label in contenders}
    for _ in range(repeats):
        for label, contender in contenders.items():
            rounds[label].append(len(workload.texts) / workload.seconds(contender))
            step()

    rates = {label: statistics.median(found) for label, found in rounds.items()}
    rows = []
    for (model, lookup), rate in rates.items():
        ratios = {
            f"vs_{backend}": round(rate / rates[name, None], 2) if (name, None) in rates else None
            for backend, name in BASELINES.items()
        }
        spread = (max(rounds[model, lookup]) - min(rounds[model, lookup])) / rate
        rows.append(
            {"model": model, "lookup": lookup, "texts_per_second": round(rate, 1), **ratios}
            | {"spread": round(spread, 2), **profiles[model, lookup]}
            | {"batch_size": getattr(contenders[model, lookup], "batch_size", None)}
            | {"texts": len(workload.texts), "pieces": round(statistics.mean(workload.pieces), 1)}
        )
    return pd.DataFrame(rows).astype({"batch_size": "Int64"})


def _profile(contender: Contender, workload: _Workload) -> dict[str, Any]:
    """Everything but throughput, which is timed apart from these instruments."""
    size = len(workload.texts)
    places = range(0, size, -(-size // _LATENCY_QUERIES))
    latencies = [workload.seconds(contender, slice(place, place + 1)) for place in places]
    peak_megabytes = _watch_memory(workload.device)
    with _timing(_transformer(contender), workload.device) as passes:
        results = workload.answer(contender)
    answers, seconds = [result.candidates[0] for result in results], contender.seconds
    stages = {
        "unlock": seconds["unlock"],
        "read": seconds["encode"] - sum(passes),
        "network": sum(passes),
        "search": sum(spent for name, spent in seconds.items() if name not in ("unlock", "encode")),
    }
    exact = [found.text == text for found, text in zip(answers, workload.texts, strict=True)]
    return {f"{stage}_ms": round(1e3 * spent / size, 3) for stage, spent in stages.items()} | {
        "latency_ms": round(1e3 * statistics.median(latencies), 1),
        "peak_mb": peak_megabytes(),
        "exact_match": round(statistics.fmean(exact), 4),
        "least_score": round(min(found.score for found in answers), 4),
    }


def _transformer(contender: Contender) -> torch.nn.Module:
    if isinstance(contender, Reconstructor):
        return contender.encoder.backbone.transformer
    return contender.embedder.model[0].auto_model


@contextmanager
def _timing(module: torch.nn.Module, device: torch.device) -> Iterator[list[float]]:
    """The seconds of each call of `module`."""
    seconds: list[float] = []

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def timed(*args: Any, forward: Callable[..., Any] = module.forward, **kwargs: Any) -> Any:
        started = now()
        output = forward(*args, **kwargs)
        seconds.append(now() - started)
        return output

    with mock.patch.object(module, "forward", timed):  # sentence-transformers bypasses hooks
        yield seconds


def _watch_memory(device: torch.device) -> Callable[[], int | None]:
    """Returns a way to read how far memory has risen since now, or None off Linux and glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        return lambda: round((torch.cuda.max_memory_allocated(device) - held) / 1e6)

    def high_water() -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])

    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or one contender would reuse another's pages
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
        held = high_water()
    except OSError:
        return lambda: None
    return lambda: round((high_water() - held) / 1e6)
