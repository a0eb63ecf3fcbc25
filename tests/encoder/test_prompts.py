"""Query and document prompts, and the levels of a space."""

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from stealth_model.crypto import Key, encrypt
from stealth_model.encoder import Space, load_encoder
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index, open_index
from tests.privacy.test_same_operations import PAIRS, leaks, trace_encoder

KEY = Key.generate()
ROWS = ["acute kidney failure", "chronic lung disease", "fever and pain of the left lung. " * 20]
PROMPTS = {"query_prompt": "query: ", "document_prompt": "the passage: "}
E5_REVISION = "ffb93f3bd4047442299a41ebb6fa998a38507c52"  # its owners may move `main`


def answers(index, texts):
    return list(
        Reconstructor(index, dtype="float32").reconstruct(
            [encrypt(text, KEY) for text in texts], KEY
        )
    )


@pytest.fixture(scope="module")
def index(tiny_reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompted")
    Index.build(ROWS, out=folder, reference=str(tiny_reference), **PROMPTS)
    return open_index(folder)


@pytest.mark.parametrize("pad", [False, True])
def test_each_side_gets_its_prompt_in_every_window(index, sealed, pad):
    encoder = load_encoder(space=index.space, device="cpu")
    asked, held = (
        PlaintextEmbedder(index.space, as_messages=side, device="cpu").embed(ROWS)
        for side in (True, False)
    )
    np.testing.assert_allclose(encoder.embed(sealed(ROWS, pad=pad)).vectors, asked, atol=1e-4)
    np.testing.assert_allclose(index.vectors(), held, atol=1e-4)
    assert np.abs(asked - held).max() > 0.01


def test_prompts_are_in_the_fingerprint(index, tiny_reference):
    other = Space.fit(str(tiny_reference), ROWS, **PROMPTS | {"query_prompt": "ask: "})
    assert (other.projection == index.space.projection).all()
    assert other.fingerprint != index.space.fingerprint


def test_a_text_in_the_corpus_is_a_match_and_no_other_is(index):
    *own, other = answers(index, [*ROWS, "acute liver failure"])
    assert [(r.status, r.text, r.score) for r in own] == [("match", row, 1) for row in ROWS]
    assert len({candidate.id for candidate in own[0].candidates}) == len(own[0].candidates) == 3
    assert other.status != "match"


@pytest.mark.parametrize("pair", ["several windows", "padded, unequal within a bucket"])
def test_prompts_show_nothing_more_under_scan(index, pair):
    encoder = load_encoder(space=index.space, device="cpu")
    assert leaks(*trace_encoder(encoder, "scan", KEY, *PAIRS[pair])) == set()


@pytest.mark.parametrize(
    ("config", "prompts"),
    [
        ({}, Prompts()),
        ({"prompts": {"query": "q ", "document": "", "passage": "p "}}, Prompts("q ", "p ")),
        (
            {"prompts": {"query": "q ", "all": "a "}, "default_prompt_name": "all"},
            Prompts("q ", "a "),
        ),
    ],
)
def test_a_model_s_own_prompts(config, prompts):
    assert Prompts.of_model(config) == prompts


def test_prompts_that_cannot_work_are_refused(tiny_reference, tiny_space):
    with pytest.raises(UsageError, match="has its own prompts"):
        Index.build(ROWS, space=tiny_space, query_prompt="query: ")
    with pytest.raises(UsageError, match="`document_prompt` takes 40 of the model's 62 pieces"):
        Index.build(ROWS, reference=str(tiny_reference), document_prompt="a " * 40)
    with pytest.raises(StealthError, match="End each prompt with a space"):
        Index.build(ROWS, reference=str(tiny_reference), query_prompt="query")


def test_e5_answers_paraphrases_and_not_strays():
    rows = ["How do I reset my password?", "Where is my order?", "I was charged twice."]
    files = ["*.json", "vocab.txt", "model.safetensors"]
    e5 = snapshot_download("intfloat/e5-small-v2", revision=E5_REVISION, allow_patterns=files)
    index = Index.build(rows, reference=e5, query_prompt="query: ", document_prompt="passage: ")
    paraphrases = ["I forgot my password", "where has my order got to", "you billed me two times"]
    strays = ["asdf qwer zxcv", "A man is slicing a tomato.", "How tall is Everest?", "I love jazz"]
    assert [(r.status, r.text) for r in answers(index, rows + paraphrases + strays)] == [
        *(("match", row) for row in rows),
        *(("related", row) for row in rows),
        *[("no_match", None)] * len(strays),
    ]
