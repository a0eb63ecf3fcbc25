"""A bare key-attentive encoder whose attention and loss can be swapped, for training steps."""

import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self, heads, head_size):
        super().__init__()
        width = heads * head_size
        self.split = (heads, head_size)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.key_terms = nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, states, key, lengths, attention):
        q, k, v = self.qkv(states).unflatten(2, (3, *self.split)).permute(2, 0, 3, 1, 4)
        key_k, key_v = self.key_terms(key).unflatten(1, (2, *self.split)).unbind(1)
        attended = attention(q, k, v, key_k, key_v, lengths)
        states = states + self.merge(attended.transpose(1, 2).flatten(2))
        return states + self.feed_forward(states)


class Student(nn.Module):
    """Holds one seeded batch too, so that two students of one shape start alike."""

    def __init__(self, layers, heads, head_size, lengths, dim=256):
        super().__init__()
        torch.manual_seed(0)
        batch, width = len(lengths), heads * head_size
        self.embed = nn.Embedding(256, width)
        self.layers = nn.ModuleList(Layer(heads, head_size) for _ in range(layers))
        self.project = nn.Linear(width, dim)
        self.register_buffer("lengths", lengths)
        self.register_buffer("tokens", torch.randint(256, (batch, int(lengths.max()))))
        self.register_buffer("key", torch.randn(batch, width))
        self.register_buffer("reference", torch.randn(batch, dim) + torch.randn(dim))

    def forward(self, attention, sie, autocast=None):
        """The loss. SIE is in float32 whatever `autocast` is."""
        with torch.autocast(self.key.device.type, autocast, enabled=autocast is not None):
            states = self.embed(self.tokens)
            for layer in self.layers:
                states = layer(states, self.key, self.lengths, attention)
            z = self.project(states[:, 0])
        return sum(sie(z.float(), self.reference))

    def loss_and_gradient(self, *args):
        loss = self(*args)
        gradients = torch.autograd.grad(loss, list(self.parameters()))
        return loss, torch.cat([gradient.flatten() for gradient in gradients])
