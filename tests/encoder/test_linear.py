"""The oneDNN path gives what `nn.Linear` gives, and never with stale weights."""

import copy

import pytest
import torch
import torch.nn.functional as F

from stealth_model.encoder.linear import Linear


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
