"""The compiled steps of a layer, each against plain torch."""

import subprocess
import sys
from os import environ

import pytest
import torch
import torch.nn.functional as F

from stealth_kernels import compiled, layer
from stealth_kernels.layer import definition, native

pytestmark = pytest.mark.skipif(
    bool(layer.obstacle(64, 2, 64, int8=True)), reason="needs the compiled loops"
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def attention(qkv, heads, groups, parts):
    windows = [size for count, size in groups for _ in range(count)]
    mixed = []
    for rows, own in zip(qkv[: len(parts)].split(windows), parts.split(windows), strict=True):
        q, k, v = rows.double().unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
        heads_of = F.scaled_dot_product_attention(q, k, v, attn_mask=own[:, None] == own)
        mixed.append(heads_of.transpose(0, 1).flatten(1))
    return torch.cat(mixed).float()


@pytest.mark.parametrize(("width", "heads"), [(32, 2), (96, 3), (128, 2)])
@pytest.mark.parametrize("kinds", [1, 3])
@pytest.mark.parametrize("sharpness", [1, 6])
def test_attention_on_every_remainder_of_its_tiles(width, heads, kinds, sharpness):
    groups = [(2, size) for size in range(1, 18)] + [(1, 70)]
    rows = sum(count * size for count, size in groups)
    qkv, parts = sharpness * torch.randn(rows + 3, 3 * width), torch.randint(kinds, (rows,))
    windows = layer.Windows(qkv[:, :width], heads, groups, parts if kinds > 1 else None)
    found = layer.attend(qkv, windows)[:rows]
    expected = attention(qkv, heads, groups, parts)
    torch.testing.assert_close(found, expected, atol=2e-6 * sharpness**3, rtol=0)


def test_a_window_of_nan_spoils_no_other():
    qkv = torch.randn(15, 96)
    qkv[5:10] = torch.nan
    mixed = layer.attend(qkv, layer.Windows(qkv[:, :32], 2, [(3, 5)], None))
    assert mixed.isnan().any(1).tolist() == [False] * 5 + [True] * 5 + [False] * 5


def test_the_residual_and_its_norm():
    hidden, product, norm = 5 + torch.randn(7, 96), torch.randn(7, 96), torch.nn.LayerNorm(96, 0.1)
    norm.weight.normal_(), norm.bias.normal_()
    expected = norm(hidden + product)
    layer.add_norm(hidden, product, norm, layer.Windows(hidden, 3, [(1, 7)], None))
    torch.testing.assert_close(hidden, expected)


def test_quantising_is_the_definition():
    rows = torch.randn(9, 192) * torch.logspace(-6, 6, 9)[:, None]
    rows[3] = 0
    integers, scales = torch.empty(9, 192, dtype=torch.int8), torch.empty(9)
    compiled.call(native.INTEGERS, "quantise", rows, 4 * 192, rows.clone(), integers, scales, 0, 9)
    expected, expected_scales = definition.quantise(rows)
    assert torch.equal(scales, expected_scales)
    assert (integers != expected).sum() <= 1  # a product and a quotient may round apart


def test_gelu_is_within_its_stated_error():
    """Each row has one value that is not 0, which mixing and rounding then leave as it is."""
    values = torch.linspace(-9, 9, 3601)
    sums = F.pad(torch.ones(len(values), 1, dtype=torch.int32), (0, 63))
    integers, scales = torch.empty_like(sums, dtype=torch.int8), torch.empty_like(values)
    product = (sums, values, torch.ones(64), torch.zeros(64))
    compiled.call(native.INTEGERS, "gelu", *product, 4 * 64, integers, scales, 0, len(values))
    torch.testing.assert_close(integers[:, 0] * scales, F.gelu(values), atol=2e-4, rtol=0)


@pytest.mark.parametrize("width", [40, 128])
def test_a_linear_layer_in_int8_is_near_the_exact_one(width):
    rows, linear = torch.randn(33, width), torch.nn.Linear(width, 24)
    found = layer.linear(rows, layer.Int8Weights.of(linear.weight), linear.bias)
    assert 0 < (found - linear(rows)).norm() < 0.012 * linear(rows).norm()


def test_a_cpu_without_int8_products_gets_the_same_sums(monkeypatch):
    rows, weight = torch.randn(33, 1536), torch.randn(24, 1536)
    expected = layer.linear(rows, layer.Int8Weights.of(weight), None)
    monkeypatch.setattr(definition, "has_int8_products", lambda: False)
    assert torch.equal(layer.linear(rows, layer.Int8Weights.of(weight), None), expected)


def test_the_largest_sums_do_not_saturate_on_avx2():
    program = """
import torch
from stealth_kernels import layer
rows = torch.zeros(64, 256)
rows[:, torch.arange(256) % 64 < 8] = 1  # which mixing turns into 127 in every channel
print(layer.linear(rows, layer.Int8Weights.of(rows), None).round().unique().tolist())
"""
    limited = environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", program], env=limited, capture_output=True)
    assert done.stdout.strip() == b"[32.0]", done.stderr


def test_sizes_that_the_loops_would_overrun_are_refused():
    with pytest.raises(ValueError, match="take 10 rows"):
        layer.Windows(torch.empty(9, 32), 2, [(2, 5)], None)
    with pytest.raises(ValueError, match="contiguous float32"):
        layer.attend(torch.empty(10, 64), layer.Windows(torch.empty(10, 32), 2, [(2, 5)], None))
    assert layer.obstacle(48, 2, 64, int8=False) and layer.obstacle(32, 2, 64, int8=True)
