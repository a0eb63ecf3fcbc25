"""Decrypt-then-embed at its quickest: a fast tokenizer, an inference runtime and a plain search."""

import functools
import importlib.util
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from stealth_model.answers.results import NoteFinding
from stealth_model.crypto import Envelope, Key, open_id
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import EncoderConfig, Space
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE
from stealth_model.errors import StealthError
from stealth_model.evaluation.baseline import plain_status
from stealth_model.pipeline import Candidate, Result
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reconstructor import DEFAULT_TOP_K
from stealth_model.retrieval import Index

Network = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Ids and mask `[windows, size]` -> `[windows, width]` unit rows."""
_Window = tuple[int, list[int]]  # its text's number, and its pieces

QUANTISED = "Xenova/all-MiniLM-L6-v2"
_QUANTISED_FILE = "onnx/model_quantized.onnx"
_QUANTISED_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"


@dataclass
class Peer:
    """It stands where `DecryptThenEmbed` does, for one index of readable texts."""

    network: Network
    space: Space
    index: Index
    levels: EncoderConfig
    batch_size: int = 512
    """In pieces, padding included, so that one size suits a note's windows and its mentions."""
    mentions: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """Those of each text. They are encoded and searched for too, but finding them is free."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Each stage's, in the latest call. `network` is a part of `encode`."""

    def __post_init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(str(self.space.reference.tokenizer_file))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        [self._prompt] = self._pieces([self.space.prompts.query.rstrip()])
        self._rows, self._vectors = list(self.index), np.ascontiguousarray(self.index.vectors().T)

    def reconstruct(self, envelopes: Sequence[Envelope], key: Key) -> list[Result]:
        stopwatch, levels = Stopwatch(), self.levels
        with stopwatch.stage("unlock"):
            texts = [decrypt(envelope, key) for envelope in envelopes]
        mentions = [self.mentions.get(text, ()) for text in texts]
        with stopwatch.stage("encode"):
            vectors = self._embed([*texts, *(one for own in mentions for one in own)], stopwatch)
        with stopwatch.stage("search"):
            scores = vectors @ self._vectors
            nearest = [self._nearest(row, DEFAULT_TOP_K) for row in scores[: len(texts)]]
            entries = iter([self._nearest(row, 1)[0] for row in scores[len(texts) :]])
        results = []
        for envelope, best, own in zip(envelopes, nearest, mentions, strict=True):
            findings = tuple(
                NoteFinding("present", plain_status(entry.score, levels), entry)
                for entry in islice(entries, len(own))
            )
            status = plain_status(best[0].score, levels)
            results.append(Result(open_id(envelope, key), status, best, findings=findings or None))
        self.seconds = stopwatch.seconds
        return results

    def _nearest(self, scores: np.ndarray, depth: int) -> tuple[Candidate, ...]:
        """For so few of so many, repeated maxima take a quarter of a partition's time."""
        best = []
        for _ in range(min(depth, len(scores))):
            row = self._rows[place := scores.argmax()]
            best.append(Candidate(row.id, row.text, float(scores[place]), row.fields))
            scores[place] = -np.inf
        return tuple(best)

    def _pieces(self, texts: list[str]) -> list[list[int]]:
        if torch.get_num_threads() == 1:  # a batch would be spread over every core
            return [self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        return [e.ids for e in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _embed(self, texts: list[str], stopwatch: Stopwatch) -> np.ndarray:
        """Each text whole, in as many windows as it needs."""
        reference = self.space.reference
        (opening, closing), room = reference.marker_ids, reference.window - len(self._prompt)
        windows = [
            (owner, ids[start : start + room])
            for owner, ids in enumerate(self._pieces(texts))
            for start in range(0, len(ids), room)
        ]
        totals = np.zeros((len(texts), len(self.space.projection)), np.float32)
        for batch in self._batches(windows):
            ids, mask = np.zeros(
                (2, len(batch), len(self._prompt) + len(batch[-1][1]) + 2), np.int64
            )
            for row, (_, pieces) in enumerate(batch):
                framed = [opening, *self._prompt, *pieces, closing]
                ids[row, : len(framed)], mask[row, : len(framed)] = framed, 1
            with stopwatch.stage("network"):
                pooled = self.network(ids, mask)
            for (owner, pieces), vector in zip(batch, pooled, strict=True):
                totals[owner] += len(pieces) * vector
        return self.space.project(torch.from_numpy(totals)).numpy()

    def _batches(self, windows: list[_Window]) -> Iterator[list[_Window]]:
        """Shortest first, and never one twice the length of another, so that little is padding."""
        batch: list[_Window] = []
        frame = len(self._prompt) + 2
        for window in sorted(windows, key=lambda window: len(window[1])):
            size = frame + len(window[1])
            is_full = size * (len(batch) + 1) > self.batch_size
            if batch and (is_full or size >= 2 * (frame + len(batch[0][1]))):
                yield batch
                batch = []
            batch.append(window)
        if batch:
            yield batch


def tune_batch_size(baseline: Any, seconds: Callable[[], float], least: float, most: int) -> None:
    """Double it until it is `most`, or two sizes in a row have been no faster."""
    taken: dict[int, float] = {}
    for size in (1 << doublings for doublings in count(int(least).bit_length())):
        baseline.batch_size = size
        taken[size] = seconds()
        baseline.batch_size = min(taken, key=taken.__getitem__)
        if size >= min(most, 4 * baseline.batch_size):
            break


def networks(embedder: PlaintextEmbedder) -> Iterator[tuple[str, str, Network]]:
    """(name, precision, network) for each CPU runtime that is installed, on torch's threads."""
    installed = {name for name in ("onnx", "onnxruntime", "openvino") if _is_installed(name)}
    graph = _exported(embedder) if "onnx" in installed and len(installed) > 1 else None
    if "onnxruntime" in installed:
        if graph:
            session = _onnx_session(graph)
            yield "onnx", "float32", lambda ids, mask: session.run(None, _inputs(ids, mask))[0]
        if not embedder.space.tuning:  # these peers must give the same answers
            with suppress(StealthError):
                yield "onnx int8", "int8", quantised(embedder.space)
    if graph and "openvino" in installed:
        yield "openvino", *_openvino(graph, {"INFERENCE_PRECISION_HINT": "f32"})
        precision, network = _openvino(graph, {})  # its own choice
        if precision != "float32":
            yield f"openvino {precision}", precision, network


def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _inputs(ids: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    return {"input_ids": ids, "attention_mask": mask}


def _exported(embedder: PlaintextEmbedder) -> bytes:
    """The whole model. sentence-transformers would need `optimum-onnx`, which clashes with it."""
    ids, mask = torch.zeros(2, 3, dtype=torch.int64), torch.tensor([[1, 1, 1], [1, 1, 0]])
    exported: Any = io.BytesIO()
    axes = {name: {0: "texts", 1: "pieces"} for name in ("input_ids", "attention_mask")}
    with warnings.catch_warnings(action="ignore"):  # the tracer's; `exact_match` checks the result
        torch.onnx.export(
            _Positional(embedder.model).eval(),
            (ids, mask),
            exported,
            input_names=list(axes),
            dynamic_axes=axes,
            dynamo=False,
        )
    return exported.getvalue()


class _Positional(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        pooled = self.model({"input_ids": ids, "attention_mask": mask})["sentence_embedding"]
        return F.normalize(pooled[:, : self.model.truncate_dim])


def _onnx_session(model: bytes | str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its official builds report to Microsoft otherwise
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def quantised(space: Space) -> Network:
    """ONNX Runtime in int8, with the weights of `space.untuned`."""
    from huggingface_hub import hf_hub_download

    if space.reference_name != DEFAULT_REFERENCE:
        raise StealthError(f"The peer is {DEFAULT_REFERENCE}. Give an `index` of that reference.")
    if not _is_installed("onnxruntime"):
        raise StealthError("The peer is missing. Run `pip install onnxruntime`.")
    try:
        file = hf_hub_download(QUANTISED, _QUANTISED_FILE, revision=_QUANTISED_REVISION)
    except OSError:
        raise StealthError(f"{QUANTISED} could not be downloaded. Check the network.") from None
    session = _onnx_session(file)

    def network(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        [states] = session.run(None, _inputs(ids, mask) | {"token_type_ids": np.zeros_like(ids)})
        sums = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return network


@functools.cache
def _openvino_core() -> Any:
    """Kept for good. One that is freed takes the signal stack along, and the next signal kills."""
    # Importing its converter, which is not needed, reports to Intel where telemetry is installed.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def _openvino(graph: bytes, settings: dict[str, str]) -> tuple[str, Network]:
    """The precision that it really runs in, and the network."""
    core, threads = _openvino_core(), {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    latency = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    model = core.compile_model(core.read_model(graph), "CPU", threads | latency | settings)
    request = model.create_infer_request()

    def network(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return request.infer(_inputs(ids, mask), share_inputs=True, share_outputs=True)[0]

    kind = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return kind.replace("f", "float"), network
