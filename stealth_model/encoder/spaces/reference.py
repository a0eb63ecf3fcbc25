"""A BERT-family sentence encoder's files, translated to this package's terms."""

import copy
import hashlib
import json
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, cast

import torch
from torch import Tensor, nn

from stealth_model._io import digest, read_json, write_text
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.spaces.head import ACTIVATIONS, Normalize, Truncate, activation_of, dense
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE, WEIGHTS, model_folder, read_tensors
from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.errors import StealthError
from stealth_model.locations import cache_dir

Pooling = Literal["mean", "cls", "max"]

FAMILIES = ("bert", "distilbert", "electra", "mpnet", "xlm-roberta")

_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
# transformers takes tokenizer.json as it is for these classes, and rebuilds it for the others.
_GENERIC_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")
_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_RENAMES = [
    (rf"^({'|'.join(FAMILIES)}|roberta)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^embeddings\.word_embeddings\.weight", "pieces"),
    (r"^embeddings\.position_embeddings\.weight", "positions"),
    (r"^embeddings\.token_type_embeddings\.weight", "token_types"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^encoder\.relative_attention_bias\.weight", "distance_bias.table"),
    (r"^(encoder|transformer)\.layer", "layers"),
    (r"attention\.(self\.|attn\.)?(q|k|v)(uery|ey|alue|_lin)?\.", r"\2."),
    (r"attention\.(output\.dense|out_lin|attn\.o)", "attention_out"),
    (r"attention\.(output\.)?LayerNorm|sa_layer_norm", "attention_norm"),
    (r"intermediate\.dense|ffn\.lin1", "up"),
    (r"output\.dense|ffn\.lin2", "down"),
    (r"output\.LayerNorm|output_layer_norm", "feedforward_norm"),
]


def own_name(name: str) -> str:
    """What `Transformer` calls a weight of the transformers library."""
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


class Reference:
    """The plaintext encoder that defines `g`, named by folder or hub id."""

    def __init__(self, name: str = DEFAULT_REFERENCE) -> None:
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self._literal = False
        self._read_settings(model_folder(name, self._vet))
        if not (self.folder / WEIGHTS).is_file():
            raise self._unsupported(f"it has no {WEIGHTS}, and pickles are never loaded")

    def _vet(self, folder: Path) -> None:
        """Raise whatever can be told without the weights."""
        self._read_settings(folder)
        _ = self.marker_ids
        Lexicon.from_tokenizer(self.tokenizer_file)

    def _read_settings(self, folder: Path) -> None:
        self.folder = folder
        config = read_json(self.folder / "config.json")
        self.family: str = config.get("model_type", "unknown")
        if self.family not in FAMILIES:
            raise self._unsupported(f"its architecture is {self.family}")
        if config.get("hidden_act", config.get("activation")) != "gelu":
            raise self._unsupported("its activation is not GELU")
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise self._unsupported("its positions are not absolute")

        self.layers: int = config.get("num_hidden_layers") or config["n_layers"]
        self.width: int = config.get("hidden_size") or config["dim"]
        self.heads: int = config.get("num_attention_heads") or config["n_heads"]
        self.feedforward: int = config.get("intermediate_size") or config["hidden_dim"]
        self.norm_eps: float = config.get("layer_norm_eps", 1e-12)
        if config.get("embedding_size", self.width) != self.width:
            raise self._unsupported("its embeddings are narrower than its layers")

        # MPNet and XLM-R number positions from 2.
        self._first_position = 2 if self.family in ("mpnet", "xlm-roberta") else 0
        self._tokenizer_config = self._optional_json("tokenizer_config.json", {})
        self._sentence_config = self._optional_json("sentence_bert_config.json", {})
        longest = self._sentence_config.get("max_seq_length")
        longest = longest or self._tokenizer_config.get("model_max_length", float("inf"))
        longest = min(longest, config["max_position_embeddings"] - self._first_position)
        self.window: int = int(longest) - 2  # less [CLS] and [SEP]

        self._modules: list[tuple[str, Path]] = []
        for module in self._optional_json("modules.json", []):
            kind = module["type"].rpartition(".")[2]
            if kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
                raise self._unsupported(f"it has a {kind} module")
            path = self.folder / module["path"]
            if kind == "Dense" and activation_of(path) not in ACTIVATIONS:
                raise self._unsupported(f"its dense layer uses {activation_of(path)}")
            self._modules.append((kind, path))
        self.pooling = self._read_pooling()
        model_config = self._optional_json("config_sentence_transformers.json", {})
        self.prompts = Prompts.of_model(model_config)
        self._truncate_dim: int | None = model_config.get("truncate_dim")

    def literal(self) -> Self:
        """The model as version 1 spaces read it, whose stored vectors hold for no other reading.

        Its tokenizer.json stands as it is, and only plain dense layers follow the pooling.
        """
        literal = copy.copy(self)
        literal._literal, literal._truncate_dim = True, None
        return literal

    @property
    def tokenizer_file(self) -> Path:
        """A tokenizer.json with the normalizer that sentence-transformers would use."""
        normalizer = self._normalizer()
        if (self.folder / "tokenizer.json").is_file() and _explicit(normalizer) == _explicit(
            self._tokenizer.get("normalizer")
        ):
            return self.folder / "tokenizer.json"
        content = json.dumps(self._tokenizer | {"normalizer": normalizer})
        path = cache_dir() / "tokenizers" / f"{hashlib.sha256(content.encode()).hexdigest()}.json"
        write_text(path, content)
        return path

    @cached_property
    def _tokenizer(self) -> dict[str, Any]:
        """Its tokenizer.json. Older models have only a vocabulary, from which one is made."""
        if (self.folder / "tokenizer.json").is_file():
            return read_json(self.folder / "tokenizer.json")
        if not (self.folder / "vocab.txt").is_file():
            raise self._unsupported("it has neither tokenizer.json nor vocab.txt")

        from tokenizers import BertWordPieceTokenizer

        made = BertWordPieceTokenizer(str(self.folder / "vocab.txt"), **self._normalizer_options())
        return json.loads(made.to_str())

    def _normalizer_options(self) -> dict[str, Any]:
        config = self._tokenizer_config
        return {own: config[name] for name, own in _NORMALIZER_OPTIONS.items() if name in config}

    def _normalizer(self) -> dict[str, Any] | None:
        normalizer = self._tokenizer.get("normalizer")
        if self._literal:
            return normalizer
        lowered = self._sentence_config.get("do_lower_case")
        if not normalizer or normalizer["type"] != "BertNormalizer":
            steps = [{"type": "Lowercase"}, *filter(None, [normalizer])]
            return {"type": "Sequence", "normalizers": steps} if lowered else normalizer
        if self._tokenizer_config.get("tokenizer_class") not in _GENERIC_TOKENIZERS:
            defaults = {"lowercase": True, "strip_accents": None, "handle_chinese_chars": True}
            normalizer = normalizer | defaults | self._normalizer_options() | {"clean_text": True}
        return _explicit(normalizer) | ({"lowercase": True} if lowered else {})

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        model = self._tokenizer["model"]
        if isinstance(model.get("vocab"), list):  # Unigram, whose older files name no type
            return {piece: number for number, (piece, _) in enumerate(model["vocab"])}
        if model.get("type", "WordPiece") != "WordPiece":
            raise self._unsupported(f"its tokenizer is {model['type']}")
        return model["vocab"]

    @property
    def marker_ids(self) -> tuple[int, int]:
        """The pieces that open and close a window."""
        like_bert = self.family != "mpnet" and "[CLS]" in self.vocabulary
        opening, closing = ("[CLS]", "[SEP]") if like_bert else ("<s>", "</s>")
        if opening not in self.vocabulary or closing not in self.vocabulary:
            raise self._unsupported(f"its vocabulary lacks {opening} or {closing}")
        return self.vocabulary[opening], self.vocabulary[closing]

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        """Its tensors in fp32, under `Transformer`'s names, with Q, K and V fused."""
        weights = {}
        for name, tensor in read_tensors(self.folder / WEIGHTS).items():
            if tensor.is_floating_point():
                weights[own_name(name)] = tensor.float()
        try:
            for layer in range(self.layers):
                for kind in ("weight", "bias"):
                    parts = [weights.pop(f"layers.{layer}.{part}.{kind}") for part in "qkv"]
                    weights[f"layers.{layer}.qkv.{kind}"] = torch.cat(parts)
            weights["positions"] = weights["positions"][self._first_position :]
        except KeyError as missing:
            raise self._unsupported(f"its weights lack {missing}") from None
        return weights

    def tuned(self, change: Callable[[str], Tensor | None]) -> Self:
        """A copy in which each weight has had `change` of its name added."""
        tuned = copy.copy(self)
        tuned.weights = {
            name: weight if (difference := change(name)) is None else weight + difference
            for name, weight in self.weights.items()
        }
        return tuned

    def transformer_state(self, layers: tuple[int, ...]) -> dict[str, Tensor]:
        """A state dict for a `Transformer` made of the chosen layers."""
        if not set(layers) <= set(range(self.layers)):
            raise StealthError(f"{self.name} has layers 0 to {self.layers - 1}. Choose from those.")
        shared = ("norm.", "distance_bias.")
        state = {name: tensor for name, tensor in self.weights.items() if name.startswith(shared)}
        for new, old in enumerate(layers):
            prefix = f"layers.{old}."
            for name, tensor in self.weights.items():
                if name.startswith(prefix):
                    state[f"layers.{new}.{name.removeprefix(prefix)}"] = tensor
        return state

    def head(self) -> nn.Sequential:
        """What some sentence encoders apply after pooling. Most have nothing."""
        head = nn.Sequential()
        for kind, folder in self._modules:
            if kind == "Dense":
                head.extend(dense(folder, plain=self._literal))
            elif kind == "Normalize" and not self._literal:
                head.append(Normalize())
        while len(head) and isinstance(head[-1], Normalize):  # the backbone does this itself
            del head[-1]
        return head.append(Truncate(self._truncate_dim)) if self._truncate_dim else head

    @property
    def output_width(self) -> int:
        folders = self._folders("Dense")
        width = read_json(folders[-1] / "config.json")["out_features"] if folders else self.width
        return min(width, self._truncate_dim or width)

    @property
    def settings(self) -> str:
        """A hash of all that decides its embeddings and is not in `digest`."""
        model, head = self._tokenizer["model"], self.head()
        options = ("unk_token", "unk_id", "continuing_subword_prefix", "max_input_chars_per_word")
        scores = [score for _, score in model["vocab"]] if isinstance(model["vocab"], list) else []
        tokenizer = [_explicit(self._normalizer()), self._tokenizer.get("pre_tokenizer")]
        return digest(
            [
                json.dumps([*tokenizer, *map(model.get, options), scores], sort_keys=True),
                [self.norm_eps, self.output_width],
                [type(module).__name__ for module in head.modules()],
                [tensor.numpy() for tensor in head.state_dict().values()],
            ]
        )

    @cached_property
    def digest(self) -> str:
        """A hash of its weights, pieces and shape. Saving the model again leaves it the same."""
        head = self.literal().head()
        digest = hashlib.sha256(f"{self.pooling} {self.heads} {self.window}".encode())
        digest.update("\n".join(sorted(self.vocabulary, key=self.vocabulary.__getitem__)).encode())
        for name, tensor in sorted({**self.weights, **head.state_dict()}.items()):
            if not name.startswith("pooler."):  # unused, and dropped by some tools
                digest.update(name.encode())
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def _folders(self, wanted: str) -> list[Path]:
        return [folder for kind, folder in self._modules if kind == wanted]

    def _read_pooling(self) -> Pooling:
        if not self._folders("Pooling"):
            return "mean"  # what sentence-transformers gives a bare model
        config = read_json(self._folders("Pooling")[0] / "config.json")
        modes = config.get("pooling_mode") or [
            _POOLING_FLAGS.get(name, name)
            for flag, chosen in config.items()
            if chosen and (name := flag.partition("pooling_mode_")[2])
        ]
        mode = modes if isinstance(modes, str) else "+".join(modes)
        if mode not in _POOLING_FLAGS.values():
            raise self._unsupported(f"its pooling is {mode}")
        return cast(Pooling, mode)

    def _optional_json(self, name: str, default: Any) -> Any:
        return read_json(self.folder / name) if (self.folder / name).is_file() else default

    def _unsupported(self, cause: str) -> StealthError:
        return StealthError(
            f"{self.name} cannot be the reference: {cause}. "
            f"Use a BERT-family WordPiece or Unigram encoder, such as {DEFAULT_REFERENCE}."
        )


def _explicit(normalizer: Any) -> Any:
    """Unless it is told otherwise, BERT's normalizer strips accents just when it lowers case."""
    if normalizer and normalizer["type"] == "BertNormalizer":
        strips = normalizer.get("strip_accents")
        return normalizer | {"strip_accents": normalizer["lowercase"] if strips is None else strips}
    return normalizer
