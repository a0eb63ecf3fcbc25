"""The compiled layers, in float32 and in int8, show no more of a text than the plain ones do."""

import pytest
import torch

from stealth_kernels import layer
from stealth_kernels.layer import floats, integers, products, tiles
from stealth_model.encoder import EncoderConfig, load_encoder
from stealth_model.encoder.network.packing import Layout
from stealth_model.encoder.network.transformer import Transformer
from tests.privacy.memcheck import memcheck, needs_valgrind, recorded_calls
from tests.privacy.test_same_operations import PAIRS, leaks, trace_encoder

PADDED = PAIRS["padded, unequal within a bucket"]


@needs_valgrind
@torch.no_grad()
def test_no_branch_or_address_depends_on_a_row_or_its_part(tmp_path, monkeypatch):
    """The controls that this check must catch are in test_machine_code.py."""
    monkeypatch.setattr(products, "has_vnni", lambda: False)
    config = EncoderConfig(layers=1, width=64, heads=2, feedforward=128, pre_norm=False, key_bits=0)
    transformer = Transformer(config).eval()
    layout = Layout([(2, 3), (1, 8), (1, 18)], None, secret=True, parts=torch.randint(2, (32,)))
    with recorded_calls() as calls:
        for int8 in False, True:
            transformer.use_int8(int8)
            transformer(torch.randn(32, 64), layout)
        layer.linear(
            layer.Int8Rows.of(torch.randn(7, 64)), layer.Int8Weights.of(torch.randn(9, 64))
        )
    loops = floats.LOOPS + integers.LOOPS + tiles.LOOPS * products.has_int8_products()
    assert {call[1] for call in calls} == {loop.__name__ for loop in loops}
    assert memcheck(calls, tmp_path) == ""


def test_int8_shows_only_sizes(key):
    encoder = load_encoder(device="cpu", dtype="int8")
    one, other = trace_encoder(encoder, "scan", key, *PADDED)
    assert leaks(one, other) == set()
    assert {loop.__name__ for loop in integers.LOOPS[:-1]} <= {name for name, _ in one.operations}
    assert not torch.allclose(one.exits[-1][0], other.exits[-1][0], atol=1e-3)


@pytest.mark.parametrize("quick", [True, False], ids=["int8 products", "float32 products"])
def test_so_does_int8_in_plain_torch(tiny_space, key, monkeypatch, quick):
    monkeypatch.setattr(products, "has_vnni", lambda: quick)
    monkeypatch.setattr(products, "has_int8_products", lambda: quick)
    encoder = load_encoder(space=tiny_space, device="cpu", dtype="int8")
    one, other = trace_encoder(encoder, "scan", key, *PADDED)
    assert leaks(one, other) == set()
    assert ("_int_mm" if quick else "mm") in {name for name, _ in one.operations}
