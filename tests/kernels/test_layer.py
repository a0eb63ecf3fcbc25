"""The compiled steps of a layer, each against plain torch."""

import pytest
import torch
import torch.nn.functional as F

from stealth_kernels import compiled, layer
from stealth_kernels.layer import definition, native, products

pytestmark = pytest.mark.skipif(
    bool(layer.obstacle(64, 2, 64, int8=True)), reason="needs the compiled loops"
)

HALF_NORM = definition.ROW_NORM / 2  # a half of a chunk has four copies of a lone value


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


@pytest.mark.parametrize("longest", [1, 3, 8, 26])
def test_a_band_as_wide_as_the_longest_part_changes_nothing(longest):
    parts = torch.arange(140).repeat_interleave(torch.randint(1, longest + 1, (140,)))[:140]
    qkv, groups = torch.randn(140, 192), [(2, 70)]
    found = layer.attend(qkv, layer.Windows(qkv[:, :64], 2, groups, parts, longest - 1))
    torch.testing.assert_close(found, attention(qkv, 2, groups, parts), atol=2e-6, rtol=0)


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
    rows[3], rows[4, 40:] = 0, 0
    factors = 0.5 + torch.rand(192)
    integers, scales = vars(layer.Int8Rows.of(rows, factors)).values()
    expected, expected_scales = definition.quantise(rows * factors)
    torch.testing.assert_close(scales, expected_scales, atol=0, rtol=1e-6)
    assert (integers != expected).sum() <= 1  # a product and a quotient may round apart


def test_gelu_is_within_its_stated_error():
    """Each row has one value that is not 0, which its scale then shows."""
    values = torch.linspace(-9, 9, 3601)
    sums = F.pad(torch.ones(len(values), 1, dtype=torch.int32), (0, 63))
    integers, scales = torch.empty_like(sums, dtype=torch.int8), torch.empty_like(values)
    product = (sums, values, torch.ones(64), torch.zeros(64))
    compiled.call(
        native.INTEGERS, "gelu", *product, 4 * 64, product[2], integers, scales, 0, len(values)
    )
    torch.testing.assert_close(
        scales * integers[:, 0].sign() * HALF_NORM, F.gelu(values), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("width", [40, 128])
def test_a_linear_layer_in_int8_is_near_the_exact_one(width):
    rows, linear = torch.randn(33, width), torch.nn.Linear(width, 24)
    found = layer.linear(layer.Int8Rows.of(rows), layer.Int8Weights.of(linear.weight), linear.bias)
    assert 0 < (found - linear(rows)).norm() < 0.012 * linear(rows).norm()


def hostile(count, width):
    """Rows that reach the bounds, and that point the same way as each other or the opposite."""
    signs = torch.randint(2, (count, 1)) * 2 - 1
    shapes = [torch.ones(width), torch.arange(width) % 4 < 2, torch.arange(width) % 32 < 2]
    shapes += [torch.arange(width) == 0, torch.randn(width), torch.randn(width) ** 3]
    mixed = torch.stack([shapes[row % len(shapes)].float() for row in range(count)])
    return definition.mix(mixed * signs)  # mixing again undoes this


@pytest.mark.parametrize("way", ["vnni", "avx2", "float32"])
@pytest.mark.parametrize(
    ("count", "width", "columns"), [(1, 64, 1), (13, 192, 40), (199, 1536, 17)]
)
def test_every_cpu_gets_the_exact_sums(monkeypatch, way, count, width, columns):
    if way == "avx2" and compiled.obstacle(products.TILES, torch.device("cpu")):
        pytest.skip("needs AVX2")
    monkeypatch.setattr(products, "has_vnni", lambda: way == "vnni")
    monkeypatch.setattr(products, "has_int8_products", lambda: way != "float32")
    for make in hostile, torch.randn:
        torch.manual_seed(0)
        rows = layer.Int8Rows.of(make(count, width)).integers
        torch.manual_seed(0)
        weight = make(columns, width)
        exact = rows.double() @ definition.quantise_weights(weight)[0].double().T
        sums = products.multiply(rows, layer.Int8Weights.of(weight))
        assert torch.equal(sums[:, :columns].double(), exact)


def test_without_its_bounds_avx2_would_overflow(monkeypatch):
    if compiled.obstacle(products.TILES, torch.device("cpu")):
        pytest.skip("needs AVX2")
    monkeypatch.setattr(products, "has_vnni", lambda: False)
    monkeypatch.setattr(definition, "WEIGHT_NORM", definition.WEIGHT_NORM + 10)
    rows, weight = layer.Int8Rows.of(hostile(1, 64)).integers, hostile(1, 64)
    exact = rows.long() @ definition.quantise_weights(weight)[0].long().T
    assert products.multiply(rows, layer.Int8Weights.of(weight))[0, 0] != exact


def test_sizes_that_the_loops_would_overrun_are_refused():
    with pytest.raises(ValueError, match="take 10 rows"):
        layer.Windows(torch.empty(9, 32), 2, [(2, 5)], None)
    with pytest.raises(ValueError, match="contiguous float32"):
        layer.attend(torch.empty(10, 64), layer.Windows(torch.empty(10, 32), 2, [(2, 5)], None))
    assert layer.obstacle(48, 2, 64, int8=False) and layer.obstacle(32, 2, 64, int8=True)
