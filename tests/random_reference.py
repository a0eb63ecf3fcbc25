"""A BERT sentence encoder of any size, with seeded random weights."""

import json
import string

import torch
from safetensors.torch import save_file
from tokenizers import BertWordPieceTokenizer


def write_reference(folder, words, *, layers=2, width=32, heads=2, feedforward=64, positions=64):
    """Its vocabulary has the letters, digits and punctuation, and then `words`."""
    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    pieces = list(dict.fromkeys([*pieces, *(f"##{c}" for c in characters), *words]))
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))

    generator = torch.Generator().manual_seed(0)

    def random(*shape, scale=1.0):
        return scale * torch.randn(shape, generator=generator)

    weights = {
        "embeddings.word_embeddings.weight": random(len(pieces), width),
        "embeddings.position_embeddings.weight": random(positions, width, scale=0.3),
        "embeddings.token_type_embeddings.weight": random(2, width, scale=0.05),
    }
    linears, norms = {"pooler.dense": (width, width)}, ["embeddings.LayerNorm"]
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{part}"] = (width, width)
        linears[f"{layer}.intermediate.dense"] = (feedforward, width)
        linears[f"{layer}.output.dense"] = (width, feedforward)
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    for name, shape in linears.items():
        weights[f"{name}.weight"] = random(*shape, scale=0.1 * (32 / width) ** 0.5)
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
            "num_attention_heads": heads,
            "num_hidden_layers": layers,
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
