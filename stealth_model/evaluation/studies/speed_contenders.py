"""The ways from ciphertext to answer that the speed study compares."""

import importlib.util
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from stealth_model.crypto import Envelope, Key
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import Runtime
from stealth_model.encoder.baseline import PlaintextEmbedder
from stealth_model.pipeline import Reconstructor
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reconstructor import DEFAULT_TOP_K
from stealth_model.retrieval import Index

Answer = tuple[str, float]  # the nearest entry and its score


class Contender(Protocol):
    @property
    def network(self) -> nn.Module:
        """The transformer, so that its share of the `encode` stage can be timed."""

    def answer(
        self, envelopes: Sequence[Envelope], key: Key
    ) -> tuple[list[Answer], dict[str, float]]:
        """The answers, and the seconds that `unlock`, `encode` and `search` took."""


@dataclass(frozen=True)
class Stealth:
    reconstructor: Reconstructor

    @property
    def network(self) -> nn.Module:
        return self.reconstructor.encoder.backbone.transformer

    def answer(
        self, envelopes: Sequence[Envelope], key: Key
    ) -> tuple[list[Answer], dict[str, float]]:
        nearest = [
            result.candidates[0] for result in self.reconstructor.reconstruct(envelopes, key)
        ]
        return [(entry.text, entry.score) for entry in nearest], self.reconstructor.seconds


@dataclass(frozen=True)
class DecryptThenEmbed:
    """Has every advantage: it sorts all the texts at once, and is told which need windows."""

    embedder: PlaintextEmbedder
    index: Index
    long_texts: frozenset[str]
    batch_size: int

    @property
    def network(self) -> nn.Module:
        return self.embedder.model[0].auto_model

    def answer(
        self, envelopes: Sequence[Envelope], key: Key
    ) -> tuple[list[Answer], dict[str, float]]:
        stopwatch = Stopwatch()
        with stopwatch.stage("unlock"):
            texts = [decrypt(envelope, key) for envelope in envelopes]
        with stopwatch.stage("encode"):
            vectors = self._embed(texts)
        with stopwatch.stage("search"):
            found = self.index.search(vectors, DEFAULT_TOP_K)
        return [(hits[0].record.text, hits[0].score) for hits in found], stopwatch.seconds

    def _embed(self, texts: list[str]) -> np.ndarray:
        vectors = np.empty((len(texts), self.index.space.dim), np.float32)
        is_long = np.array([text in self.long_texts for text in texts])
        if is_long.any():
            vectors[is_long] = self.embedder.embed([t for t in texts if t in self.long_texts])
        if not is_long.all():
            encoded = self.embedder.model.encode(
                [text for text in texts if text not in self.long_texts],
                batch_size=self.batch_size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
            vectors[~is_long] = self.index.space.project(encoded.float()).numpy()
        return vectors


def onnx_is_comparable(runtime: Runtime) -> bool:
    """ONNX Runtime is only run where it has the same device and precision as the others."""
    installed = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return installed and runtime == Runtime(torch.device("cpu"), torch.float32)


def run_on_onnx(embedder: PlaintextEmbedder) -> PlaintextEmbedder:
    """Export the transformer, and have ONNX Runtime run it inside sentence-transformers.

    That is what its own ONNX backend does, but that backend needs `optimum-onnx`, which cannot be
    installed beside sentence-transformers 6.3.
    """
    import onnxruntime
    from transformers.modeling_outputs import BaseModelOutput

    network = embedder.model[0].auto_model
    ids, mask = torch.zeros(2, 3, dtype=torch.int64), torch.tensor([[1, 1, 1], [1, 1, 0]])
    exported: Any = io.BytesIO()
    axes = {name: {0: "texts", 1: "pieces"} for name in ("ids", "mask")}
    with warnings.catch_warnings(action="ignore"):  # the tracer's; `exact_match` checks the result
        torch.onnx.export(
            _Positional(network).eval(),
            (ids, mask),
            exported,
            input_names=list(axes),
            dynamic_axes=axes,
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])

    def forward(input_ids: Tensor, attention_mask: Tensor, **_: Any) -> Any:
        (states,) = session.run(None, {"ids": input_ids.numpy(), "mask": attention_mask.numpy()})
        return BaseModelOutput(last_hidden_state=torch.from_numpy(states))

    network.forward = forward
    return embedder


class _Positional(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.network(input_ids=ids, attention_mask=mask).last_hidden_state
