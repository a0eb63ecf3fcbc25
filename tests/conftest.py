"""Fixtures for the whole suite. Imports are local: tests/kernels runs without most of them."""

import json
import os
import string
from pathlib import Path

import pytest

SHARED_DATA = Path(os.environ.get("STEALTH_DATA") or Path(__file__).parents[2] / "shared" / "data")

WORDS = """the a of and with without due to in acute chronic left right heart lung kidney liver
fever pain failure disease disorder infection injury fracture diabetes asthma type other
##s ##ed ##ing ##itis"""


def pytest_configure(config):
    # Parallel workers already fill the cores.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are absent: set STEALTH_DATA (see docs/data.md)")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_reference(tmp_path_factory):
    """The folder of a random two-layer BERT sentence encoder whose window is 62 pieces."""
    import torch
    from safetensors.torch import save_file
    from tokenizers import BertWordPieceTokenizer

    folder = tmp_path_factory.mktemp("tiny-reference")
    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    pieces = list(dict.fromkeys([*pieces, *(f"##{c}" for c in characters), *WORDS.split()]))
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))

    width, feedforward, positions = 32, 64, 64
    generator = torch.Generator().manual_seed(0)

    def random(*shape, scale=1.0):
        return scale * torch.randn(shape, generator=generator)

    weights = {
        "embeddings.word_embeddings.weight": random(len(pieces), width),
        "embeddings.position_embeddings.weight": random(positions, width, scale=0.3),
        "embeddings.token_type_embeddings.weight": random(2, width, scale=0.05),
    }
    linears, norms = {"pooler.dense": (width, width)}, ["embeddings.LayerNorm"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{part}"] = (width, width)
        linears[f"{layer}.intermediate.dense"] = (feedforward, width)
        linears[f"{layer}.output.dense"] = (width, feedforward)
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    for name, shape in linears.items():
        weights[f"{name}.weight"] = random(*shape, scale=0.1)
        weights[f"{name}.bias"] = random(shape[0], scale=0.02)
    for name in norms:
        weights[f"{name}.weight"] = 1 + random(width, scale=0.05)
        weights[f"{name}.bias"] = random(width, scale=0.02)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    files = {
        "config.json": {
            "model_type": "bert",
            "hidden_act": "gelu",
            "hidden_size": width,
            "intermediate_size": feedforward,
            "num_attention_heads": 2,
            "num_hidden_layers": 2,
            "max_position_embeddings": positions,
            "vocab_size": len(pieces),
        },
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True},
        "sentence_bert_config.json": {"max_seq_length": positions},
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate([("Transformer", ""), ("Pooling", "1_Pooling")])
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": width,
            "pooling_mode_mean_tokens": True,
        },
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def tiny_space(tiny_reference):
    from stealth_model.encoder import Space
    from stealth_model.encoder.levels import Levels

    space = Space.fit(str(tiny_reference), WORDS.split())
    space.levels = Levels()  # the familiar ones; those of random weights mean nothing
    return space


@pytest.fixture(scope="session")
def tiny_encoder(tiny_space):
    from stealth_model.encoder import load_encoder

    return load_encoder(space=tiny_space, device="cpu")


@pytest.fixture(scope="session")
def full_encoder():
    from stealth_model.encoder import load_encoder

    return load_encoder(device="cpu")
