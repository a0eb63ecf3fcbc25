"""The oneDNN path gives what `nn.Linear` gives, and never with stale weights."""

import copy

import pytest
import torch
import torch.nn.functional as F

from stealth_model.encoder.network.linear import Linear


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return Linear(40, 24).eval()


@torch.no_grad()
def assert_agrees(layer, tolerance=1e-5):
    rows = 3 * torch.randn(37, 40).to(layer.weight.dtype)
    expected = F.linear(rows.double(), layer.weight.double(), layer.bias.double())
    for found, wanted in (layer(rows), expected), (layer(rows, gelu=True), F.gelu(expected)):
        assert found.dtype == rows.dtype
        torch.testing.assert_close(found.double(), wanted, atol=tolerance, rtol=tolerance)


def test_each_precision_in_turn(layer):
    for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 2e-2), (torch.float16, 2e-3):
        assert_agrees(layer.to(dtype), tolerance)


def test_changed_weights_are_noticed(layer):
    assert_agrees(layer)
    layer.load_state_dict(Linear(40, 24).state_dict())
    assert_agrees(layer)
    layer.train().weight.data.mul_(2)
    assert_agrees(layer.eval())
    assert_agrees(copy.deepcopy(layer))


def test_a_layer_made_in_inference_mode():
    with torch.inference_mode():
        assert_agrees(Linear(40, 24).eval())


def test_gradients_still_flow_in_evaluation_mode(layer):
    layer(torch.ones(2, 40)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full((24, 40), 2.0))


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    or not torch.backends.mkldnn.is_available(),
    reason="oneDNN is used only on x86",
)
def test_the_private_mkldnn_operators_exist_and_are_used(layer):
    """If torch dropped one, the layer would only get slower, and no other test would fail."""
    assert isinstance(torch.ops.mkldnn._is_mkldnn_bf16_supported(), bool)
    with torch.no_grad(), torch.autograd.profiler.profile() as profile:
        layer(torch.ones(2, 40))
        layer(torch.ones(2, 40), gelu=True)
    called = [event.name for event in profile.function_events if event.name.startswith("mkldnn::")]
    assert called == ["mkldnn::_reorder_linear_weight", *["mkldnn::_linear_pointwise"] * 2]


def test_the_private_version_counter_sees_a_write_in_place(layer):
    before = layer.weight._version
    with torch.no_grad():
        layer.weight.mul_(2)
    assert layer.weight._version > before
