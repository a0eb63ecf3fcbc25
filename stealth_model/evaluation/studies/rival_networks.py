"""A.15's other networks, to stand in for the encoder's transformer. They start untrained."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder import Encoder
from stealth_model.encoder.network.packing import Layout

EXPERTS, ACTIVE_EXPERTS = 4, 2


class _Decoder(nn.Module):
    """A causal `transformers` model on packed rows. It has no use for the key."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, hidden: Tensor, layout: Layout, keys: Tensor | None = None) -> Tensor:
        """`[rows, width]` -> the same. Padding comes last, so causal attention never sees it."""
        sizes = [size for windows, size in layout.groups for _ in range(windows)]
        longest = max(sizes)
        groups = [F.pad(g, (0, 0, 0, longest - g.shape[1])) for g in layout.split_rows(hidden)]
        states = self.model(inputs_embeds=torch.cat(groups), use_cache=False).last_hidden_state
        used = torch.arange(longest) < torch.tensor(sizes)[:, None]
        return states[used.to(states.device)]


def use_gpt2(encoder: Encoder) -> None:
    from transformers import GPT2Config, GPT2Model

    dropouts = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0)  # ours has none
    config = GPT2Config(**_shape(encoder), n_inner=encoder.config.feedforward, **dropouts)
    encoder.backbone.transformer = _Decoder(GPT2Model(config))


def use_mixture_of_experts(encoder: Encoder) -> None:
    """Mixtral's layers. Between them, the active experts are as wide as our feed-forward layer."""
    from transformers import MixtralConfig, MixtralModel

    config = MixtralConfig(
        **_shape(encoder),
        num_key_value_heads=encoder.config.heads,
        intermediate_size=encoder.config.feedforward // ACTIVE_EXPERTS,
        num_local_experts=EXPERTS,
        num_experts_per_tok=ACTIVE_EXPERTS,
        experts_implementation="eager",
    )
    encoder.backbone.transformer = _Decoder(MixtralModel(config))


def _shape(encoder: Encoder) -> dict[str, Any]:
    config = encoder.config
    return {
        "hidden_size": config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.window + 1,
        "vocab_size": 1,  # the reader has already embedded the bytes
        "bos_token_id": None,
        "eos_token_id": None,
    }
