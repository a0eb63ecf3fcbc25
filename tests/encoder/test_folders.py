"""Each setting of a model's folder means here what it means to sentence-transformers."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from stealth_model import extras
from stealth_model.encoder import Space, load_encoder
from stealth_model.encoder.spaces.levels import Levels
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.encoder.spaces.space import _released_fingerprint
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index

TEXTS = ["Acute KIDNEY failure", "févér, pain", "left lung 中 injury"]


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def append_module(folder, kind, **config):
    modules = json.loads((folder / "modules.json").read_text())
    n = len(modules)
    path = folder / f"{n}_{kind}"
    path.mkdir()
    kind_name = f"sentence_transformers.models.{kind}"
    modules.append({"idx": n, "name": str(n), "path": path.name, "type": kind_name})
    (folder / "modules.json").write_text(json.dumps(modules))
    if config:
        edit(path / "config.json", **config)
    return path


def append_dense(folder, width=32, **config):
    sizes = {"in_features": 32, "out_features": width, "bias": True}
    tanh = "torch.nn.modules.activation.Tanh"
    path = append_module(folder, "Dense", activation_function=tanh, **sizes, **config)
    shapes = {"linear.weight": (width, 32), "linear.bias": (width,)}
    shapes |= {"residual.weight": (width, 32)} if width != 32 else {}
    generator = torch.Generator().manual_seed(0)
    state = {name: torch.randn(shape, generator=generator) / 4 for name, shape in shapes.items()}
    save_file(state, path / "model.safetensors")


def tokenizer(**changes):
    return lambda folder: edit(folder / "tokenizer_config.json", **changes)


def model(**changes):
    return lambda folder: edit(folder / "config_sentence_transformers.json", **changes)


def cased_file(folder):
    normalizer = json.loads((folder / "tokenizer.json").read_text())["normalizer"]
    edit(folder / "tokenizer.json", normalizer=normalizer | {"lowercase": False})


def lowered_before_a_cased_tokenizer(folder):
    cased_file(folder)
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    edit(folder / "sentence_bert_config.json", do_lower_case=True)


def generic_cased_tokenizer(folder):
    cased_file(folder)
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    edit(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", **names)
    spec = json.loads((folder / "tokenizer.json").read_text())
    assert spec["post_processor"]  # a generic class adds no markers of its own


def normalize_then_dense(folder):
    append_module(folder, "Normalize")
    append_dense(folder)


SETTINGS = {
    "sentence do_lower_case": lowered_before_a_cased_tokenizer,
    "tokenizer do_lower_case": tokenizer(do_lower_case=False),
    "strip_accents": tokenizer(strip_accents=False),
    "tokenize_chinese_chars": tokenizer(tokenize_chinese_chars=False),
    "generic tokenizer": generic_cased_tokenizer,
    "use_residual": lambda folder: append_dense(folder, use_residual=True),
    "use_residual, narrower": lambda folder: append_dense(folder, 24, use_residual=True),
    "Normalize before Dense": normalize_then_dense,
    "default_prompt_name": model(prompts={"own": "the type: "}, default_prompt_name="own"),
    "truncate_dim": model(truncate_dim=16),
    "layer_norm_eps": lambda folder: edit(folder / "config.json", layer_norm_eps=0.1),
}


@pytest.fixture
def folder(tiny_reference, tmp_path):
    return shutil.copytree(tiny_reference, tmp_path / "reference")


@pytest.mark.parametrize("change", SETTINGS.values(), ids=SETTINGS)
def test_a_setting_is_followed_and_fingerprinted(folder, tiny_space, sealed, change):
    from sentence_transformers import SentenceTransformer

    change(folder)
    space = Index.build(TEXTS, reference=str(folder)).space
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    expected = space.project(theirs).numpy()
    np.testing.assert_allclose(space.embed(TEXTS, device="cpu"), expected, atol=1e-4)
    vectors = load_encoder(space=space, device="cpu").embed(sealed(TEXTS, pad=True)).vectors
    np.testing.assert_allclose(vectors, expected, atol=1e-4)
    if not space.prompts.query:  # a space keeps its own prompts
        with pytest.raises(StealthError, match="not the model"):
            _ = tiny_space.moved(str(folder)).reference


@pytest.mark.parametrize("own_space", [False, True])
def test_a_setting_that_is_not_followed_refuses_the_model(folder, own_space):
    edit(folder / "config.json", is_decoder=True)
    chosen = {"space": Space.fit(str(folder), TEXTS)} if own_space else {"reference": str(folder)}
    with pytest.raises(StealthError, match=r"differ from those of sentence-transformers \(cosine"):
        Index.build(TEXTS, **chosen)


def test_so_does_pooling_that_leaves_the_prompt_out(folder):
    edit(folder / "1_Pooling" / "config.json", include_prompt=False)
    with pytest.raises(StealthError, match="differ from those of sentence-transformers"):
        Index.build(TEXTS, reference=str(folder), query_prompt="query: ")


def test_the_comparison_names_its_extra_and_the_default_needs_none(folder, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setattr("stealth_model.encoder.spaces.parity.cache_dir", lambda: tmp_path / "cache")
    monkeypatch.setattr(
        extras, "_libraries_by_extra", lambda: {"studies": {"sentence-transformers"}}
    )
    monkeypatch.setattr(extras, "_how_to_add", lambda extra: "")
    with pytest.raises(StealthError, match=r"needs sentence-transformers.*the studies extra"):
        Index.build(TEXTS, reference=str(folder))
    assert len(Index.build(TEXTS)) == 3


def test_a_space_from_version_1_keeps_its_reading_and_levels(folder, tiny_space, tmp_path):
    append_dense(folder)
    projection = tiny_space.projection
    Space(str(folder), projection, _released_fingerprint(Reference(str(folder)), projection)).save(
        tmp_path / "space"
    )
    settings = tmp_path / "space" / "space.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"version": 1}))
    stored = Space.load(tmp_path / "space").embed(TEXTS)
    # Version 1 ignored these, so that is how its stored vectors were made.
    edit(folder / "2_Dense" / "config.json", use_residual=True)
    for name in "tokenizer do_lower_case", "default_prompt_name", "truncate_dim":
        SETTINGS[name](folder)
    space = Space.load(tmp_path / "space")
    np.testing.assert_array_equal(space.embed(TEXTS), stored)
    assert space.levels == Levels(0.98, 0.6)


def test_the_default_space_notices_another_normalizer(tmp_path):
    default = Space.default()
    copy = shutil.copytree(default.reference.folder, tmp_path / "copy", symlinks=False)
    assert default.moved(str(copy)).reference.window == 254
    cased_file(copy)
    with pytest.raises(StealthError, match="not the model"):
        _ = default.moved(str(copy)).reference
