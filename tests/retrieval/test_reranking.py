import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from stealth_model.crypto import Key, encrypt
from stealth_model.encoder import Encoder, preset_config, resolve_runtime
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index, reranking
from stealth_model.retrieval.cross_encoder import CrossEncoder
from stealth_model.retrieval.keywords import Keywords

KEY = Key.generate()
CPU = resolve_runtime("cpu")
MESSAGE = "acute kidney failure"


@pytest.fixture(scope="module")
def cross_encoder(tiny_reference, tmp_path_factory):
    """The tiny reference with a classifier, under the names that such models use."""
    folder = tmp_path_factory.mktemp("cross-encoder")
    shutil.copytree(tiny_reference, folder, dirs_exist_ok=True)
    weights = {f"bert.{name}": t for name, t in load_file(folder / "model.safetensors").items()}
    head = torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    weights |= {"classifier.weight": head, "classifier.bias": torch.ones(1)}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def index_at(cosines, texts, space):
    """An index whose rows lie at these cosines from MESSAGE, whatever their texts say."""
    [toward] = space.embed([MESSAGE], device="cpu")
    aside = np.roll(toward, 1) - toward * (np.roll(toward, 1) @ toward)
    aside /= np.linalg.norm(aside)
    vectors = np.array([cos * toward + (1 - cos**2) ** 0.5 * aside for cos in cosines])
    return Index.from_vectors(vectors, texts, space)


def ask(index, encoder, text=MESSAGE, *, pad=False, top_k=5, **settings):
    envelopes = [encrypt("", KEY), encrypt(text, KEY, pad=pad)]
    results = Reconstructor(index, encoder, **settings).reconstruct(envelopes, KEY, top_k=top_k)
    empty, result = results
    assert empty.status == "error"
    return result


def test_logits_equal_those_of_transformers(cross_encoder, tiny_space):
    from transformers import BertForSequenceClassification, BertTokenizer

    messages, entries = ["fever", MESSAGE, "left lung", "asthma"], ["heart pain", "x", "a b", "the"]
    inputs = BertTokenizer.from_pretrained(cross_encoder)(
        messages, entries, padding=True, return_tensors="pt", return_token_type_ids=True
    )
    model = BertForSequenceClassification.from_pretrained(cross_encoder, num_labels=1)
    lexicon = Lexicon.from_tokenizer(tiny_space.reference.tokenizer_file)
    pieces = [reranking.split(lexicon.read_public(texts)) for texts in (messages, entries)]
    ours = CrossEncoder(cross_encoder, tiny_space.reference, CPU)
    logits = ours.score(list(zip(*pieces, strict=True)))
    torch.testing.assert_close(logits, model(**inputs).logits[:, 0], atol=1e-4, rtol=0)


def test_rare_pieces_count_for_more():
    documents = [torch.tensor(ids) for ids in ([1, 2], [1, 3], [1, 1, 4])]
    entries = [torch.tensor(ids) for ids in ([1], [2], [2, 1, 5], [5])]
    common, rare, both, neither = Keywords(documents, 6).coverage(torch.tensor([1, 2]), entries)
    assert neither == 0 < common < rare < both == 1


@pytest.mark.parametrize("pad", [False, True])
def test_keywords_reorder_and_scores_stay_cosines(tiny_encoder, pad):
    index = index_at([0.91, 0.9], ["left lung", "kidney failure"], tiny_encoder.space)
    assert ask(index, tiny_encoder).text == "left lung"
    result = ask(index, tiny_encoder, pad=pad, top_k=1, rerank="keywords")
    assert (result.status, result.text, result.score) == ("related", "kidney failure", 0.9)
    assert len(result.candidates) == 1


def test_a_match_is_never_reranked_away(tiny_encoder):
    index = index_at([0.99, 0.97], ["left lung", "kidney failure"], tiny_encoder.space)
    assert ask(index, tiny_encoder, rerank="keywords").text == "left lung"


def test_the_logit_decides_between_equal_cosines(tiny_encoder, cross_encoder, monkeypatch):
    monkeypatch.setitem(reranking.WEIGHTS, "cross-encoder", (1.0, 0.0, 1.0))
    texts = ["left lung", "fever", "heart pain", "liver"]
    index = index_at([0.9] * 4, texts, tiny_encoder.space)
    reranker = reranking.Reranker(index, "cross-encoder", CPU, cross_encoder)
    message, *entries = reranking.split(reranker._lexicon.read_public([MESSAGE, *texts]))
    logits = reranker.cross_encoder.score([(message, entry) for entry in entries])
    expected = [texts[row] for row in logits.argsort(descending=True)]
    settings = {"rerank": "cross-encoder", "cross_encoder": cross_encoder}
    assert [c.text for c in ask(index, tiny_encoder, **settings).candidates] == expected != texts

    too_long = ask(index, tiny_encoder, "fever " * 100, **settings)
    assert [candidate.text for candidate in too_long.candidates] == texts


def test_models_that_cannot_rerank_are_refused(
    tiny_encoder, tiny_reference, cross_encoder, tmp_path
):
    space = tiny_encoder.space
    index = Index.build(["fever"], space=space)
    with pytest.raises(StealthError, match="not a BERT cross-encoder"):
        Reconstructor(
            index, tiny_encoder, rerank="cross-encoder", cross_encoder=str(tiny_reference)
        )

    shutil.copytree(cross_encoder, tmp_path, dirs_exist_ok=True)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["ague"] = tokenizer["model"]["vocab"].pop("fever")
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(StealthError, match="other word pieces"):
        Reconstructor(index, tiny_encoder, rerank="cross-encoder", cross_encoder=str(tmp_path))

    with pytest.raises(UsageError, match="needs word pieces"):
        Reconstructor(
            index, Encoder(preset_config("byte", space.reference), space), rerank="keywords"
        )
    with pytest.raises(UsageError, match="none, keywords"):
        Reconstructor(index, tiny_encoder, rerank="bm25")
