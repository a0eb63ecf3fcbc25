import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from stealth_model.crypto import DAMAGED, SCHEMES, Unlocked
from stealth_model.crypto.chosen import seal_chosen
from stealth_model.encoder import Encoder, load_encoder, preset_config, resolve_runtime
from stealth_model.encoder.network.model import NOTHING_TO_READ, VariantAggregation
from stealth_model.encoder.network.packing import Framing, batches
from stealth_model.errors import StealthError, UsageError

TEXTS = ["acute kidney failure", "fever", "chronic pain of the left lung, 5 µg " * 9, "asthma"]


def untrained(preset, space, **changes):
    torch.manual_seed(0)
    small = {"layers": 2, "width": 32, "heads": 2, "feedforward": 32, "window": 48}
    return Encoder(replace(preset_config(preset, space.reference), **small | changes), space).eval()


def chosen(data, seed=0, **options):
    return seal_chosen(data, "aes-ctr", seed=seed, step=0, sample=0, **{"variants": 1} | options)


@pytest.fixture(params=["full", "byte", "paper"])
def encoder(request, tiny_encoder, tiny_space):
    return tiny_encoder if request.param == "full" else untrained(request.param, tiny_space)


def test_an_embedding_does_not_depend_on_the_scheme(tiny_encoder, sealed):
    expected = tiny_encoder.space.embed(TEXTS, device="cpu")
    for scheme in SCHEMES:
        vectors = tiny_encoder.embed(sealed(TEXTS, scheme=scheme, variants=2)).vectors
        np.testing.assert_allclose(vectors, expected, atol=1e-6, err_msg=scheme)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "allowed"), [("float32", 1e-5), ("float16", 5e-3)])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_a_gpu_agrees_with_the_cpu(encoder, sealed, lookup, pad, dtype, allowed):
    messages = sealed(TEXTS, variants=2, pad=pad)
    on_gpu = Encoder(encoder.config, encoder.space)
    on_gpu.load_state_dict(encoder.state_dict())
    vectors = on_gpu.use(resolve_runtime("cuda", dtype)).embed(messages, lookup).vectors
    np.testing.assert_allclose(vectors, encoder.embed(messages, lookup).vectors, atol=allowed)


def test_an_embedding_does_not_depend_on_its_batch(encoder, sealed):
    messages = sealed(TEXTS[:2], variants=3) + sealed(TEXTS[2:], pad=True)
    alone = np.concatenate([encoder.embed([message]).vectors for message in messages])
    np.testing.assert_allclose(encoder.embed(messages).vectors, alone, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("spare_rows", [3, 8192])
def test_padding_to_save_attention_calls_changes_nothing(encoder, sealed, monkeypatch, spare_rows):
    messages = sealed(TEXTS)
    exact = encoder.embed(messages).vectors
    monkeypatch.setattr("stealth_model.encoder.network.backbone._CPU_SPARE_ROWS", spare_rows)
    np.testing.assert_allclose(encoder.embed(messages).vectors, exact, atol=1e-5)


@pytest.mark.parametrize(
    ("spare_rows", "groups"),
    [(0, [(2, 2), (1, 3), (1, 8), (1, 9)]), (2, [(3, 3), (2, 9)]), (7, [(2, 2), (3, 9)])],
)
def test_each_size_pads_no_more_than_its_spare_rows(spare_rows, groups):
    slots = [8, 1, 2, 7, 1]
    shape = {"padded": False, "max_rows": 99}
    [batch] = batches(slots, torch.tensor(slots), Framing(8, 1), spare_rows=spare_rows, **shape)
    assert batch.layout.groups == groups


def test_chunks_keep_vectors_and_errors_in_order(tiny_encoder, monkeypatch):
    messages = [chosen(data) for data in (b"fever", b"pain", b"\xff", b"asthma", b" ")]
    whole = tiny_encoder.embed(messages)
    monkeypatch.setattr("stealth_model.encoder.network.backbone._CHUNK_BYTES", 50)
    parts = tiny_encoder.embed(messages)
    assert parts.errors == whole.errors == {2: DAMAGED, 4: NOTHING_TO_READ}
    assert parts.pieces.slots == [1, 1, 0, 1, 0]
    np.testing.assert_allclose(parts.vectors, whole.vectors, atol=1e-6)


def test_both_lookups_agree(encoder, sealed):
    messages = sealed(TEXTS)
    scan, table = (encoder.embed(messages, lookup).vectors for lookup in ("scan", "table"))
    np.testing.assert_allclose(scan, table, atol=1e-6)


def test_padding_leaves_an_embedding_unchanged(tiny_encoder, tiny_space, sealed):
    for encoder in (tiny_encoder, untrained("byte", tiny_space, key_bits=0)):
        plain, padded = (encoder.embed(sealed(TEXTS, pad=pad)).vectors for pad in (False, True))
        np.testing.assert_allclose(padded, plain, atol=1e-5)


def test_long_texts_that_differ_at_the_end_differ(encoder):
    start = b"chronic pain of the left lung " * 20
    one, other = encoder.embed([chosen(start + b"fever"), chosen(start + b"liver")]).vectors
    assert np.abs(one - other).max() > 1e-5


def test_an_empty_text_is_an_error_and_not_a_vector(encoder):
    for messages in ([chosen(b""), chosen(b"fever")], [chosen(b"")]):
        embeddings = encoder.embed(messages)
        assert embeddings.errors == {0: NOTHING_TO_READ}
        assert np.isnan(embeddings.vectors[0]).all()
        assert np.isfinite(embeddings.vectors[1:]).all()
    assert encoder.embed([]).vectors.shape == (0, encoder.space.dim)


@pytest.mark.parametrize("data", [b"fever \xc3", b"\xa9 fever", b"fe\xffver", b"\xed\xa0\x80"])
@pytest.mark.parametrize("pad", [False, True])
def test_bad_utf8_reads_as_damage(tiny_encoder, tiny_space, data, pad):
    messages = [chosen(b"pain\xc3", pad=pad), chosen(data, pad=pad), chosen("é".encode(), pad=pad)]
    for encoder in (tiny_encoder, untrained("byte", tiny_space)):
        assert encoder.embed(messages).errors == {0: DAMAGED, 1: DAMAGED}


def test_one_bad_variant_fails_its_message(encoder):
    variants = chosen(b"fever", variants=2).variants + chosen(b"liver").variants
    assert encoder.embed([Unlocked("0", False, variants)]).errors == {0: DAMAGED}


def test_the_paper_preset_uses_the_key_and_never_the_keystream(tiny_space):
    [variant] = chosen(b"fever").variants
    changes = [{}, {"keystream": bytearray(5)}, {"key": bytes(32)}]
    messages = [Unlocked("0", False, (replace(variant, **change),)) for change in changes]
    same, no_keystream, other_key = untrained("paper", tiny_space).embed(messages).vectors
    np.testing.assert_allclose(no_keystream, same, atol=1e-6)
    assert np.abs(other_key - same).max() > 1e-3


def test_a_key_wider_than_the_model_reads_is_refused(tiny_space):
    with pytest.raises(StealthError, match="keys of up to 64 bits"):
        untrained("byte", tiny_space, key_bits=64).embed([chosen(b"fever")])


def test_aggregation_is_eq_5():
    aggregation = VariantAggregation(2)
    with torch.no_grad():
        for parameter in aggregation.parameters():
            parameter.zero_()
        aggregation.score[0].weight[0, 0] = math.atanh(0.5)
        aggregation.score[2].weight[0, 0] = 2 * math.log(3)
    # The first message's scores are ln 3 and 0, so its weights are 3/4 and 1/4.
    pooled = aggregation(
        torch.tensor([[1.0, 0.0], [0.0, 8.0], [5.0, 6.0]]), torch.tensor([2, 1]), 2
    )
    torch.testing.assert_close(pooled, torch.tensor([[0.75, 2.0], [5.0, 6.0]]))


def test_fast_starts_from_layers_0_2_and_5(full_encoder):
    assert preset_config("fast", full_encoder.space.reference).reference_layers == (0, 2, 5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_close(tiny_space, sealed, dtype):
    vectors = load_encoder(space=tiny_space, dtype=dtype).embed(sealed(TEXTS)).vectors
    assert (vectors * tiny_space.embed(TEXTS, dtype="float32")).sum(1).min() > 0.999


def test_runtime_choices_are_named_and_checked():
    assert str(resolve_runtime("cpu", "auto")) == "device cpu, dtype float32"
    with pytest.raises(UsageError, match="Unknown device"):
        resolve_runtime("gpu")
    with pytest.raises(UsageError, match="Unknown dtype"):
        resolve_runtime(dtype="int4")
    with pytest.raises(StealthError, match="not available"):
        resolve_runtime("cuda:99")


def test_linear_layers_meet_few_shapes(tiny_encoder, sealed):
    """Each new shape stays in oneDNN's cache, so a long job's memory would grow."""
    sizes = set()
    layer = tiny_encoder.backbone.transformer.layers[0].up
    with layer.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0]))):
        for words in range(27, 63):
            tiny_encoder.embed(sealed(["fever " * words]), "table")
    assert sizes == {30, 32, 48, 64}
