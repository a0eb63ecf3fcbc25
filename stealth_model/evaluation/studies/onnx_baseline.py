"""The speed study's second baseline: sentence-transformers on ONNX Runtime."""

import importlib.util
import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from stealth_model.encoder import Runtime
from stealth_model.encoder.baseline import PlaintextEmbedder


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
