"""Decrypt-then-embed at its quickest: a fast tokenizer, an inference runtime and a plain search."""

import functools
import importlib.util
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from stealth_model.crypto import Envelope, Key, open_id
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import EncoderConfig, Space
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE
from stealth_model.evaluation.baseline import plain_status
from stealth_model.pipeline import Candidate, Result
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reconstructor import DEFAULT_TOP_K
from stealth_model.retrieval import Index

Network = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Ids and mask `[windows, size]` -> `[windows, width]` unit rows."""

QUANTISED = "Xenova/all-MiniLM-L6-v2"
_QUANTISED_FILE = "onnx/model_quantized.onnx"
_QUANTISED_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"


@dataclass
class Peer:
    """It stands where `DecryptThenEmbed` does, for one index of readable texts."""

    network: Network
    space: Space
    index: Index
    batch_size: int = 32
    seconds: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(str(self.space.reference.tokenizer_file))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        [self._prompt] = self._pieces([self.space.prompts.query.rstrip()])
        self._rows, self._vectors = list(self.index), np.ascontiguousarray(self.index.vectors().T)

    def reconstruct(
        self, envelopes: Sequence[Envelope], key: Key, levels: EncoderConfig
    ) -> list[Result]:
        stopwatch = Stopwatch()
        with stopwatch.stage("unlock"):
            texts = [decrypt(envelope, key) for envelope in envelopes]
        with stopwatch.stage("encode"):
            vectors = self._embed(texts, stopwatch)
        with stopwatch.stage("search"):
            scores, depth = vectors @ self._vectors, min(DEFAULT_TOP_K, len(self._rows))
            nearest = np.argpartition(scores, -depth)[:, -depth:]
            found = zip(
                np.take_along_axis(scores, nearest, 1).tolist(), nearest.tolist(), strict=True
            )
        results = []
        for envelope, (own, rows) in zip(envelopes, found, strict=True):
            ranked = ((s, self._rows[n]) for s, n in sorted(zip(own, rows, strict=True))[::-1])
            best = tuple(Candidate(row.id, row.text, score, {}) for score, row in ranked)
            status = plain_status(best[0].score, levels)
            results.append(Result(open_id(envelope, key), status, best))
        self.seconds = stopwatch.seconds
        return results

    def _pieces(self, texts: list[str]) -> list[list[int]]:
        if torch.get_num_threads() == 1:  # a batch would be spread over every core
            return [self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        return [e.ids for e in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _embed(self, texts: list[str], stopwatch: Stopwatch) -> np.ndarray:
        """All windows are sorted by length at once, so that a batch holds little padding."""
        reference = self.space.reference
        (opening, closing), room = reference.marker_ids, reference.window - len(self._prompt)
        windows = [
            (owner, ids[start : start + room])
            for owner, ids in enumerate(self._pieces(texts))
            for start in range(0, len(ids), room)
        ]
        windows.sort(key=lambda window: len(window[1]))
        totals = np.zeros((len(texts), len(self.space.projection)), np.float32)
        for start in range(0, len(windows), self.batch_size):
            batch = windows[start : start + self.batch_size]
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


def networks(embedder: PlaintextEmbedder) -> Iterator[tuple[str, str, Network]]:
    """(name, precision, network) for each CPU runtime that is installed, on torch's threads."""
    installed = {name for name in ("onnx", "onnxruntime", "openvino") if _is_installed(name)}
    graph = _exported(embedder) if "onnx" in installed and len(installed) > 1 else None
    if "onnxruntime" in installed:
        if graph:
            session = _onnx_session(graph)
            yield "onnx", "float32", lambda ids, mask: session.run(None, _inputs(ids, mask))[0]
        space = embedder.space
        if space.reference_name == DEFAULT_REFERENCE and not space.tuning:
            with suppress(OSError):  # neither cached nor within reach
                yield "onnx int8", "int8", _quantised()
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


def _quantised() -> Network:
    from huggingface_hub import hf_hub_download

    session = _onnx_session(
        hf_hub_download(QUANTISED, _QUANTISED_FILE, revision=_QUANTISED_REVISION)
    )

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
