"""int8 stays close to float32, and the compiled layers compute what the plain ones do."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from stealth_kernels import layer
from stealth_model.encoder import EncoderConfig, load_encoder, resolve_runtime
from stealth_model.encoder.network import runtime
from stealth_model.encoder.network.packing import Layout
from stealth_model.encoder.network.transformer import Transformer
from stealth_model.errors import UsageError
from stealth_model.retrieval.confidence import model_digest

TEXTS = ["Type 2 diabetes", "high blood pressure", "naïve café 肺炎", "a long cough. " * 12, "x"]
TITLES = [
    *("Cholera", "Essential (primary) hypertension", "Other specified anemias", "Low back pain"),
    *("Fracture of unspecified carpal bone", "Other and unspecified asthma", "Burn of foot"),
]
FLOAT32, INT8 = resolve_runtime("cpu", "float32"), resolve_runtime("cpu", "int8")


@pytest.fixture(scope="module")
def clinical():
    return load_encoder("clinical", device="cpu")


@pytest.mark.parametrize("model", ["full", "fast", "byte", "paper"])
def test_each_model_stays_close(model, sealed):
    encoder, messages = load_encoder(model, device="cpu"), sealed(TEXTS)
    exact = encoder.embed(messages, "table").vectors
    cosines = (exact * encoder.use(INT8).embed(messages, "table").vectors).sum(1)
    assert 0.998 < cosines.min() < 1 - 1e-6


def test_exact_texts_stay_well_above_the_match_level_of_clinical(clinical, sealed):
    messages = sealed(TITLES)
    exact = clinical.use(FLOAT32).embed(messages, "table").vectors
    digest, calibrated = clinical.weights_digest(), model_digest(clinical)
    cosines = (exact * clinical.use(INT8).embed(messages, "table").vectors).sum(1)
    assert 1 - cosines.min() < (1 - clinical.config.match_threshold) / 4
    assert clinical.weights_digest() != digest
    assert model_digest(clinical) == calibrated  # so a calibration holds in both


def test_neither_batch_mates_nor_padding_change_a_bit_of_the_states(clinical, sealed):
    def states(texts, **options):
        [chunk] = clinical.use(INT8).encode(sealed(texts, **options), "scan", keep_states=True)
        return chunk.encoded.states[: chunk.tokens.pieces.counts[0]]

    alone = states(TEXTS[:1])
    assert torch.equal(states(TEXTS), alone)
    assert torch.equal(states(TEXTS, pad=True), alone)


@pytest.mark.parametrize("mask", ["none", "lengths", "parts"])
@torch.no_grad()
def test_the_compiled_layers_are_the_plain_ones(monkeypatch, mask):
    torch.manual_seed(0)
    shape = {"layers": 2, "width": 64, "heads": 2, "feedforward": 128}
    transformer = Transformer(EncoderConfig(**shape, pre_norm=False, key_bits=0)).eval()
    lengths = torch.tensor([5, 2, 9]) if mask == "lengths" else None
    parts = torch.randint(3, (21,)) if mask == "parts" else None
    layout, rows = Layout([(2, 5), (1, 11)], lengths, parts=parts), torch.randn(21, 64)
    used = slice(None) if lengths is None else ~layout.row_parts()

    def outputs():
        for int8 in False, True:
            transformer.use_int8(int8)
            yield transformer(rows, layout)[used]

    floats, integers = outputs()
    monkeypatch.setattr(layer, "obstacle", lambda *_, **__: "llvmlite is not installed")
    exact, rounded = outputs()
    assert 0 < (floats - exact).norm() < 1e-6 * exact.norm()
    # The last bit of a float can tip a rounding, so int8 agrees only to within its own error.
    error = (rounded - exact).norm()
    assert 0 < (integers - rounded).norm() < error
    assert (integers - exact).norm() < 1.1 * error


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the loops have one thread")
@pytest.mark.parametrize("int8", [False, True])
@torch.no_grad()
def test_threads_change_no_bit(monkeypatch, int8):
    config = EncoderConfig(layers=2, width=64, heads=2, feedforward=64, pre_norm=False, key_bits=0)
    transformer = Transformer(config).eval()
    transformer.use_int8(int8)
    inputs = torch.randn(317, 64), Layout([(31, 5), (2, 31), (1, 100)], None)
    outputs, shared = [], Mock(wraps=layer.threads.call)
    monkeypatch.setattr(layer.threads, "call", shared)
    for count in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        outputs.append(transformer(*inputs))
        assert shared.called == (count > 1)
    assert torch.equal(*outputs)


@torch.no_grad()
def test_weights_that_are_loaded_later_are_used():
    config = EncoderConfig(layers=1, width=64, heads=2, feedforward=64, pre_norm=False, key_bits=0)
    one, other = Transformer(config).eval(), Transformer(config).eval()
    one.use_int8(True), other.use_int8(True)
    inputs = torch.randn(5, 64), Layout([(1, 5)], None)
    assert not torch.equal(one(*inputs), other(*inputs))
    one.load_state_dict(other.state_dict())
    assert torch.equal(one(*inputs), other(*inputs))


def test_going_back_to_float32_loses_nothing(tiny_space, tiny_encoder, sealed):
    encoder, messages = load_encoder(space=tiny_space, device="cpu", dtype="int8"), sealed(TEXTS)
    exact = tiny_encoder.embed(messages).vectors
    assert 1e-5 < np.abs(encoder.embed(messages).vectors - exact).max() < 0.02
    np.testing.assert_array_equal(encoder.use(FLOAT32).embed(messages).vectors, exact)


def test_a_gpu_refuses_int8(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UsageError, match="only on a CPU"):
        resolve_runtime("cuda", "int8")
    assert runtime.fastest_dtype("cuda") == "float16"


@pytest.mark.parametrize(
    ("int8", "bfloat16", "fastest"),
    [(True, True, "int8"), (False, True, "bfloat16"), (False, False, "float32")],
)
def test_the_fastest_precision_follows_the_cpu(monkeypatch, int8, bfloat16, fastest):
    from stealth_model.doctor import _precision

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(runtime, "has_int8_products", lambda: int8)
    monkeypatch.setattr(runtime, "has_quick_bfloat16", lambda _: bfloat16)
    assert runtime.fastest_dtype("cpu") == fastest
    assert _precision()[1].startswith(f"{fastest} is the fastest")
    assert resolve_runtime().dtype == torch.float32
