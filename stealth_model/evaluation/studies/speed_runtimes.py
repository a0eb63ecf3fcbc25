"""The speed study's race with every plaintext runtime: unpadded, and on a small index."""

import ctypes
import importlib.util
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import torch

from stealth_model._io import StrPath
from stealth_model.crypto import MAX_TEXT_BYTES, Envelope, Key, encrypt
from stealth_model.encoder import Encoder, EncoderConfig, Lookup, load_encoder, resolve_runtime
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.network.runtime import has_quick_bfloat16
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.baseline import DecryptThenEmbed
from stealth_model.evaluation.studies.speed_coding import Coding
from stealth_model.evaluation.studies.speed_peers import Peer, networks, tune_batch_size
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.progress import Progress
from stealth_model.retrieval import Index

Contender = Reconstructor | DecryptThenEmbed | Peer
Baseline = TypeVar("Baseline", DecryptThenEmbed, Peer)

BASELINES = {"torch": "decrypt-then-embed (torch)", "onnx": "decrypt-then-embed (onnx)"}
_LATENCY_QUERIES = 25
_LONG_BYTES = MAX_TEXT_BYTES
_CPU_PIECES = 8192  # in one timed round, which then takes a second or two
_LEAST_BATCH_PIECES = {"cpu": 64, "cuda": 512}


class _Label(NamedTuple):
    model: str
    lookup: str | None
    """None for a peer."""
    dtype: str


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
        envelopes = self.envelopes[part]
        if isinstance(contender, Reconstructor | Peer):
            return list(contender.reconstruct(envelopes, self.key))
        return contender.reconstruct(envelopes, self.key, self.index, self.levels)

    def seconds(self, contender: Contender, part: slice = slice(None)) -> float:
        started = time.perf_counter()
        self.answer(contender, part)  # answers are read back, so a GPU is done
        return time.perf_counter() - started

    def latency(self, contender: Contender) -> float:
        """The median seconds of one message on its own."""
        places = range(0, len(self.texts), -(-len(self.texts) // _LATENCY_QUERIES))
        return statistics.median(self.seconds(contender, slice(at, at + 1)) for at in places)


def runtime_rows(
    data: Mapping[str, Sequence[str]],
    models: Sequence[str | Encoder],
    lookups: Sequence[Lookup],
    repeats: int,
    coding: StrPath | None,
    index: StrPath,
    device: str,
    dtype: str,
    progress: Progress,
) -> list[dict[str, Any]]:
    """A row for each set of texts and peer, model, lookup and precision.

    A set is its own corpus, and its first texts are the messages. Rows for one long message
    follow, and with `coding`, rows for `index`. On a CPU, `dtype="auto"` times every precision
    that is of use there.
    """
    if importlib.util.find_spec("sentence_transformers") is None:
        raise StealthError("The baseline is missing. Run `pip install sentence-transformers`.")
    encoders = _encoders(models, device, dtype)
    first = next(iter(encoders.values()))
    space, device = first.space, str(first.runtime.device)
    coder = None if coding is None else Coding(coding, index, device)
    lexicon = Lexicon.from_tokenizer(space.reference.tokenizer_file)
    workloads = {name: _workload(name, some, lexicon, first) for name, some in data.items()}
    floats = "float32" if device == "cpu" else first.runtime.dtype_name
    embedder = PlaintextEmbedder(space, device=device, dtype=floats)
    runtimes = [*networks(embedder)] if device == "cpu" else []

    each = 1 + len(runtimes) + len(encoders) * len(lookups)
    done, total = count(1), len(data) * each * (repeats + 1) + 1 + bool(coder)

    def step() -> None:
        progress(next(done), total)

    rows, fields = [], []
    for name, workload in workloads.items():
        sized = zip(workload.texts, workload.pieces, strict=True)
        long_texts = frozenset(text for text, pieces in sized if pieces > space.reference.window)
        baseline = _at_best_batch_size(DecryptThenEmbed(embedder, long_texts), workload)
        field: dict[_Label, Contender] = {_Label(BASELINES["torch"], None, floats): baseline}
        for runtime, precision, network in runtimes:
            peer = _at_best_batch_size(
                Peer(network, space, workload.index, workload.levels), workload
            )
            field[_Label(f"decrypt-then-embed ({runtime})", None, precision)] = peer
        for (model, precision), encoder in encoders.items():
            for lookup in lookups:
                ours = Reconstructor(workload.index, encoder, lookup=lookup)
                field[_Label(model, lookup, precision)] = ours
        fields.append(field)
        rows += [{"part": "texts", "data": name} | r for r in _race(field, workload, repeats, step)]

    name, workload = next(iter(workloads.items()))
    fastest = min(row["latency_ms"] for row in rows if row["data"] == name and not row["lookup"])
    timed = _long_message(fields[0], workload, repeats)
    rows += [{"part": "long message", "data": name} | row for row in timed]
    step()
    if coder:
        for row in coder.rows([precision for _, precision in encoders]):
            ratio = round(row["search_ms"] / fastest, 2)
            rows.append({"part": "coding", **row, "search_vs_fastest": ratio})
        step()
    return rows


def _encoders(
    models: Sequence[str | Encoder], device: str, dtype: str
) -> dict[tuple[str, str], Encoder]:
    """By name and precision. A model that is already loaded keeps its own."""
    runtime, dtypes = resolve_runtime(device, dtype), [dtype]
    if dtype == "auto" and runtime.device.type == "cpu":
        dtypes = ["float32", *["bfloat16"] * has_quick_bfloat16(runtime.device), "int8"]
    encoders: dict[tuple[str, str], Encoder] = {}
    for model in models:
        if isinstance(model, Encoder):
            encoders[model.config.preset, model.runtime.dtype_name] = model
            continue
        for precision in dtypes:
            encoder = load_encoder(model, device=device, dtype=precision)
            encoders[Path(model).name, encoder.runtime.dtype_name] = encoder
    if len({encoder.runtime.device for encoder in encoders.values()}) > 1:
        raise UsageError("The models are on different devices. Load them all on one.")
    return encoders


def _workload(name: str, texts: Sequence[str], lexicon: Lexicon, encoder: Encoder) -> _Workload:
    counts = lexicon.read_public(texts).slots
    kept = [text for text, pieces in zip(texts, counts, strict=True) if pieces]
    if not kept:
        raise StealthError(
            f"{name} has no text that the model reads. Give a file with words in it."
        )
    key, device, pieces = Key.generate(), encoder.runtime.device, [*filter(None, counts)]
    index = Index.build(kept, space=encoder.space, device=str(device), dtype="float32")
    if device.type == "cpu":
        size = 1 + sum(total < _CPU_PIECES for total in accumulate(pieces))
        kept, pieces = kept[:size], pieces[:size]
    envelopes = [encrypt(text, key, pad=False) for text in kept]
    return _Workload(kept, pieces, envelopes, key, device, index, encoder.config)


def _at_best_batch_size(baseline: Baseline, workload: _Workload) -> Baseline:
    workload.seconds(baseline, slice(8))
    least: float = _LEAST_BATCH_PIECES[workload.device.type]
    most = sum(workload.pieces)
    if not isinstance(baseline, Peer):  # it counts texts
        least, most = least / statistics.mean(workload.pieces), len(workload.texts)
    tune_batch_size(baseline, partial(workload.seconds, baseline), least, most)
    return baseline


def _race(
    field: Mapping[_Label, Contender], workload: _Workload, repeats: int, step: Callable[[], None]
) -> Iterator[dict[str, Any]]:
    profiles = {}
    for label, contender in field.items():
        workload.latency(contender)  # a runtime prepares itself for each new shape
        profiles[label] = _profile(contender, workload)
        step()
    rounds: dict[_Label, list[float]] = {label: [] for label in field}
    alone: dict[_Label, list[float]] = {label: [] for label in field}
    for _ in range(repeats):
        for label, contender in field.items():
            rounds[label].append(len(workload.texts) / workload.seconds(contender))
            alone[label].append(workload.latency(contender))
            step()

    rates = {label: statistics.median(found) for label, found in rounds.items()}
    waits = {label: statistics.median(found) for label, found in alone.items()}
    peers = [label for label in field if label.lookup is None]
    rivals = {kind: [p for p in peers if p.model == name] for kind, name in BASELINES.items()}
    rivals |= {"fastest": peers, "float32": [p for p in peers if p.dtype == "float32"]}
    for label, rate in rates.items():
        yield {
            **label._asdict(),
            "texts_per_second": round(rate, 1),
            **{
                f"vs_{kind}": round(rate / max(rates[p] for p in some), 2) if some else None
                for kind, some in rivals.items()
            },
            "spread": round((max(rounds[label]) - min(rounds[label])) / rate, 2),
            "latency_ms": round(1e3 * waits[label], 2),
            "latency_vs_fastest": round(waits[label] / min(waits[p] for p in peers), 2),
            **profiles[label],
            "batch_size": getattr(field[label], "batch_size", None),
            "texts": len(workload.texts),
            "pieces": round(statistics.mean(workload.pieces), 1),
            "index_rows": len(workload.index),
        }


def _long_message(
    field: Mapping[_Label, Contender], workload: _Workload, repeats: int
) -> Iterator[dict[str, Any]]:
    """The largest message that an envelope may hold, for torch and the first model and lookup."""
    octets = " ".join(workload.texts).encode() + b" "
    text = (octets * (1 + _LONG_BYTES // len(octets)))[:_LONG_BYTES].decode(errors="ignore")
    long = replace(workload, texts=[text], envelopes=[encrypt(text, workload.key, pad=False)])
    (baseline, embedding), *_ = field.items()
    assert isinstance(embedding, DecryptThenEmbed)
    first = next(label for label in field if label.lookup)
    timed: dict[_Label, Contender] = {baseline: replace(embedding, long_texts=None)}
    timed |= {label: field[label] for label in field if label[:2] == first[:2]}
    rounds = [[long.seconds(each) for each in timed.values()] for _ in range(min(repeats, 2))]
    least = [min(seconds) for seconds in zip(*rounds, strict=True)]
    for label, seconds in zip(timed, least, strict=True):
        figures = {"latency_ms": 1e3 * seconds, "latency_vs_torch": seconds / least[0]}
        yield label._asdict() | {name: round(figure, 2) for name, figure in figures.items()}


def _profile(contender: Contender, workload: _Workload) -> dict[str, Any]:
    """Stages, memory and answers. Throughput is timed apart from these instruments."""
    peak_megabytes = _watch_memory(workload.device)
    if isinstance(contender, Peer):
        results = workload.answer(contender)
        network = contender.seconds["network"]
    else:
        with _timing(_transformer(contender), workload.device) as passes:
            results = workload.answer(contender)
        network = sum(passes)
    answers, seconds = [result.candidates[0] for result in results], contender.seconds
    stages = {
        "unlock": seconds["unlock"],
        "read": seconds["encode"] - network,
        "network": network,
        "search": seconds["search"],
    }
    exact = [found.text == text for found, text in zip(answers, workload.texts, strict=True)]
    return {f"{stage}_ms": round(1e3 * s / len(answers), 3) for stage, s in stages.items()} | {
        "peak_mb": peak_megabytes(),
        "exact_match": round(statistics.fmean(exact), 4),
        "mean_cosine": round(statistics.fmean(found.score for found in answers), 4),
        "least_score": round(min(found.score for found in answers), 4),
    }


def _transformer(contender: Reconstructor | DecryptThenEmbed) -> torch.nn.Module:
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
