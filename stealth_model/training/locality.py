"""Starting weights under which a byte model's heads already look at neighbouring bytes.

With random position embeddings, a small model spends most of a short run finding out which
positions are adjacent. This changes no layer, and everything that it sets is still trained.
"""

import math

import torch

from stealth_model.encoder import Encoder
from stealth_model.encoder.network.backbone import Transformer
from stealth_model.encoder.network.readers import ByteReader

_FREQUENCIES = 8
# The score that a head starts with at its own offset. Each later layer looks further, less sharply.
_PEAKS = (16.0, 8.0)


@torch.no_grad()
def start_local(encoder: Encoder) -> None:
    config, reader = encoder.config, encoder.backbone.reader
    transformer = encoder.backbone.transformer
    assert isinstance(reader, ByteReader) and isinstance(transformer, Transformer)
    head_size = config.width // config.heads
    pairs = min(_FREQUENCIES, head_size // 2, config.width // 8)
    frequencies = torch.logspace(math.log10(2.4), math.log10(0.05), pairs)

    # The first dimensions hold only the position, as waves, and the rest only the byte.
    angles = torch.arange(len(reader.positions))[:, None] * frequencies
    amplitude = math.sqrt(reader.bytes.square().sum(1).mean() / (2 * pairs))
    reader.positions.zero_()
    reader.positions[:, : 2 * pairs] = amplitude * torch.cat([angles.cos(), angles.sin()], 1)
    reader.bytes[:, : 2 * pairs] = 0

    layers = zip(transformer.layers, _PEAKS, strict=False)
    for depth, (layer, peak) in enumerate(layers):
        # After normalisation the waves hold about a third of a row's squared length.
        gain = math.sqrt(peak * math.sqrt(head_size) / (config.width / 3))
        queries, keys, _ = layer.get_parameter("qkv.weight").view(3, config.heads, head_size, -1)
        for head in range(config.heads):
            offset = (head // 2 + 1) * (1 if head % 2 else -1) * (depth + 1)
            cos, sin = (offset * frequencies).cos().diag(), (offset * frequencies).sin().diag()
            shift = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
            for weight, block in (queries[head], shift), (keys[head], torch.eye(2 * pairs)):
                weight.mul_(0.1)
                weight[: 2 * pairs, : 2 * pairs] = gain * block
