"""Gives padded windows a few fixed shapes, so that CUDA graphs can replay the transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels.graphs import Replay
from stealth_model.encoder.network.packing import Layout

_COUNTS = (1, 8, 32, 128)
_LEAST_SLOTS = 16


class FixedShapes:
    """Stands in for `transformer`. With windows of 256 rows, it meets at most 20 shapes."""

    def __init__(self, transformer: nn.Module, window: int, markers: int) -> None:
        self.transformer = transformer
        buckets = (_LEAST_SLOTS << doublings for doublings in range(window.bit_length()))
        self._sizes = sorted({min(slots, window) + markers for slots in buckets})
        device = next(transformer.parameters()).device
        self.replay = Replay(self._rectangle, device, limit=len(self._sizes) * len(_COUNTS))

    def __call__(self, hidden: Tensor, layout: Layout, keys: Tensor | None) -> Tensor:
        """As `Transformer.forward`, for a layout with lengths."""
        assert layout.lengths is not None
        outputs, done = [], 0
        for group in layout.split_rows(hidden):
            for rows in group.split(_COUNTS[-1]):
                own = slice(done, done := done + len(rows))
                some_keys = None if keys is None else keys[own]
                outputs.append(self._padded(rows, layout.lengths[own], some_keys).flatten(0, 1))
        return torch.cat(outputs)

    def _padded(self, rows: Tensor, lengths: Tensor, keys: Tensor | None) -> Tensor:
        """`[windows, size, width]` -> the same."""
        windows, size, _ = rows.shape
        spare_windows = next(count for count in _COUNTS if count >= windows) - windows
        spare_rows = next(fixed for fixed in self._sizes if fixed >= size) - size
        return self.replay(
            F.pad(rows, (0, 0, 0, spare_rows, 0, spare_windows)),
            F.pad(lengths, (0, spare_windows), value=1),
            None if keys is None else F.pad(keys, (0, 0, 0, spare_windows)),
        )[:windows, :size]

    def _rectangle(self, rows: Tensor, lengths: Tensor, keys: Tensor | None) -> Tensor:
        layout = Layout([(rows.shape[0], rows.shape[1])], lengths, secret=True)
        return self.transformer(rows.flatten(0, 1), layout, keys).view_as(rows)
