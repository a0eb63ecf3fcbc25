"""A BERT cross-encoder that is given word pieces, so that a message never becomes a string."""

from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model.encoder import Runtime, preset_config
from stealth_model.encoder.network.backbone import Transformer
from stealth_model.encoder.network.packing import Layout
from stealth_model.encoder.spaces.hub import DEFAULT_CROSS_ENCODER
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.errors import StealthError

_PARTS = ("pieces", "positions", "token_types")
_HEAD = ("pooler.dense.weight", "pooler.dense.bias", "classifier.weight", "classifier.bias")
_MARKERS = 3  # [CLS] message [SEP] entry [SEP]
_ROWS_AT_ONCE = 2048


class CrossEncoder:
    def __init__(self, name: str, reference: Reference, runtime: Runtime) -> None:
        """`reference` is the model whose pieces it will be given."""
        model = Reference(name)
        if not {*_PARTS, *_HEAD} <= set(model.weights) or len(model.weights[_HEAD[-1]]) != 1:
            raise StealthError(
                f"{name} is not a BERT cross-encoder with one output. Try {DEFAULT_CROSS_ENCODER}."
            )
        if model.vocabulary != reference.vocabulary:
            raise StealthError(
                f"{name} has other word pieces than the index's reference. "
                "Name a `cross_encoder` with the same vocabulary, or use `rerank=keywords`."
            )
        self.longest_pair = model.window + 2 - _MARKERS
        self._weights = {key: model.weights[key].to(runtime.device) for key in (*_PARTS, *_HEAD)}
        self._opening, self._closing = torch.tensor(model.marker_ids).split(1)
        config = preset_config("full", model)
        self._transformer = Transformer(config)
        self._transformer.load_state_dict(model.transformer_state(config.reference_layers))
        self._transformer.to(runtime.device, runtime.floats).eval()

    @torch.no_grad()
    def score(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """A relevance logit [pairs] for each (message, entry) of at most `longest_pair` pieces."""
        sizes = [len(message) + len(entry) + _MARKERS for message, entry in pairs]
        order = sorted(range(len(pairs)), key=sizes.__getitem__)
        logits = torch.empty(len(pairs))
        while order:
            count = max(1, _ROWS_AT_ONCE // sizes[order[-1]])
            order, chosen = order[:-count], order[-count:]
            logits[chosen] = self._score_packed([pairs[pair] for pair in chosen]).cpu()
        return logits

    def _score_packed(self, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        weights = self._weights
        joined = [torch.cat([self._opening, a, self._closing, b, self._closing]) for a, b in pairs]
        sizes = torch.tensor([len(ids) for ids in joined])
        starts = sizes.cumsum(0) - sizes
        positions = torch.arange(int(sizes.sum())) - starts.repeat_interleave(sizes)
        entry_starts = torch.tensor([len(message) + 2 for message, _ in pairs])
        in_entry = (positions >= entry_starts.repeat_interleave(sizes)).long()
        rows = (
            weights["pieces"][torch.cat(joined)]
            + weights["positions"][positions]
            + weights["token_types"][in_entry]
        )
        groups = [(len(list(run)), size) for size, run in groupby(sizes.tolist())]
        openings = self._transformer(rows, Layout(groups, None))[starts].float()
        pool_weight, pool_bias, out_weight, out_bias = (weights[name] for name in _HEAD)
        return F.linear(F.linear(openings, pool_weight, pool_bias).tanh(), out_weight, out_bias)[
            :, 0
        ]
