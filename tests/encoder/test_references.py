"""Each kind of reference, against sentence-transformers itself."""

import json
import shutil

import numpy as np
import pytest
import torch

from stealth_model.encoder import Space, load_encoder
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.errors import StealthError

TEXTS = ["Acute kidney failure", "fever, [SEP] pain", "é", "left lung injury due to asthma. " * 30]


@pytest.fixture
def copy(tiny_reference, tmp_path):
    return shutil.copytree(tiny_reference, tmp_path / "reference")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def build(folder, vocabulary, family, pooling, dense):
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pieces = vocabulary.read_text().split()
    if family == "mpnet":
        pieces = ["<s>", "<pad>", "</s>", "<mask>", *pieces]
    tokenizer = transformers.MPNetTokenizer if family == "mpnet" else transformers.BertTokenizer
    tokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder / "bare")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(pieces), embedding_size=32, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder / "bare")
    parts = [
        modules.Transformer(str(folder / "bare"), max_seq_length=150),
        modules.Pooling(32, pooling),
        *([modules.Dense(32, 24)] if dense else []),
    ]
    SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)


@pytest.mark.parametrize(
    ("family", "pooling", "dense"),
    [
        ("bert", "cls", True),
        ("distilbert", "mean", False),
        ("electra", "max", False),
        ("mpnet", "mean", False),
    ],
)
def test_families_embed_as_sentence_transformers_does(
    tiny_reference, tmp_path, sealed, family, pooling, dense
):
    build(tmp_path, tiny_reference / "vocab.txt", family, pooling, dense)
    space = Space.fit(str(tmp_path), TEXTS)
    assert (space.reference.window, space.dim) == (148, 24 if dense else 32)
    expected = PlaintextEmbedder(space, device="cpu").embed(TEXTS)
    encoder = load_encoder(space=space, device="cpu")
    for pad in (False, True):
        np.testing.assert_allclose(
            encoder.embed(sealed(TEXTS, pad=pad)).vectors, expected, atol=1e-4
        )


def test_a_vocabulary_alone_serves_as_the_tokenizer(copy, tiny_space):
    (copy / "tokenizer.json").unlink()
    space = Space(str(copy), tiny_space.projection, tiny_space.fingerprint)
    np.testing.assert_array_equal(space.embed(TEXTS), tiny_space.embed(TEXTS))


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"model_type": "t5"}, "architecture is t5"),
        ("config.json", {"hidden_act": "relu"}, "not GELU"),
        ("config.json", {"num_hidden_layers": 3}, "weights lack"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pooling is mean.lasttoken"),
        ("tokenizer.json", {"model": {"type": "BPE"}}, "tokenizer is BPE"),
    ],
)
def test_other_kinds_are_refused(copy, file, changes, cause):
    edit(copy / file, **changes)
    with pytest.raises(StealthError, match=f"{cause}.*BERT-family WordPiece"):
        Space.fit(str(copy), TEXTS)


def test_pickled_weights_are_refused(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(StealthError, match="pickles are never loaded"):
        Reference(str(copy))


def test_no_network_on_first_use_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(StealthError, match=r"could not be downloaded.*stealth prepare"):
        Reference()


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(StealthError, match="neither a folder nor a hub id"):
        Reference(str(tmp_path / "absent"))


def test_a_changed_reference_is_noticed(copy, tiny_space):
    edit(copy / "sentence_bert_config.json", max_seq_length=32)
    with pytest.raises(StealthError, match="not the model that this embedding space was made with"):
        Space(str(copy), tiny_space.projection, tiny_space.fingerprint).embed(TEXTS)


def test_the_projection_is_orthonormal_and_in_the_fingerprint(tiny_reference, tiny_space):
    other = Space.fit(str(tiny_reference), TEXTS[:1])
    assert other.fingerprint != tiny_space.fingerprint
    for space in (other, Space.default()):
        gram = space.projection.T @ space.projection
        torch.testing.assert_close(gram, torch.eye(space.dim), atol=1e-5, rtol=0)
