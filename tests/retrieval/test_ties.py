"""An answer depends on its message and the corpus, and on nothing else."""

import numpy as np
import pytest

from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.retrieval.search import TIE
from tests.retrieval.test_search import APPROXIMATE, clustered, indexed, needs_faiss

KEY = Key.generate()


def answers(index, encoder, texts, **settings):
    envelopes = [encrypt(text, KEY, id="m") for text in texts]
    return list(Reconstructor(index, encoder).reconstruct(envelopes, KEY, **settings))


@pytest.mark.parametrize("top_k", [1, 5, 30])
@pytest.mark.parametrize("batch", [1, 4, 5, 300])
def test_the_first_of_equal_rows_wins(tiny_space, batch, top_k):
    vectors = clustered(3000)
    # Copies differ by rounding, as one text's embeddings from several batches do.
    noise = np.random.default_rng(0).normal(0, 3e-8, (100, 32))
    vectors[7::30] = vectors[7] + noise
    found = indexed(vectors, tiny_space, "flat").search(vectors[[7] * batch] + 0.01, top_k)
    assert {tuple(hit.position for hit in hits) for hits in found} == {(*range(7, 30 * top_k, 30),)}


@needs_faiss
@pytest.mark.parametrize("kind", APPROXIMATE)
def test_copies_hide_no_other_row(tiny_space, kind):
    vectors = clustered(3500)
    vectors[:3000] = vectors[0]
    index = indexed(vectors, tiny_space, kind)
    assert [hit.position for [hit] in index.search(vectors[3000:], 1)] == list(range(3000, 3500))
    assert [hit.position for hit in index.search(vectors[:1], 4)[0]] == [0, 1, 2, 3]


@needs_faiss
def test_top_k_only_cuts_an_approximate_list_short(tiny_space, monkeypatch):
    vectors, asked = clustered(3000), clustered(50, seed=1)
    monkeypatch.setattr(  # a structure so poor that each deeper search finds better rows
        "stealth_model.retrieval.search.shortlist",
        lambda _, queries, k: np.tile(np.arange(k), (len(queries), 1)),
    )
    index = indexed(vectors, tiny_space, "hnsw")
    long = index.search(asked, 100)
    assert all(index.search(asked, k) == [hits[:k] for hits in long] for k in (1, 5, 40))
    assert all(np.diff([hit.score for hit in hits]).max() <= TIE for hits in long)


@pytest.mark.parametrize("top_k", [1, 5, 50])
def test_a_tie_between_entries_is_shown(tiny_encoder, top_k):
    rows = [Record(str(n), "fever", {"code": "A" if n < 20 else "B"}) for n in range(21)]
    index = Index.build([*rows, Record("x", "asthma", {"code": "C"})], space=tiny_encoder.space)
    tie, single = answers(index, tiny_encoder, ["fever", "asthma"], top_k=top_k)
    assert tie.codes_only("code") == {"id": "m", "status": "match", "code": "A", "tied": ["B"]}
    assert tie.to_dict()["tied"] == [str(n) for n in range(1, 21)]
    assert len(tie.candidates) == min(top_k, 22)
    assert "tied" not in single.codes_only("code") | single.to_dict()


def test_aliases_of_one_entry_are_no_tie(tiny_encoder):
    rows = [Record(str(n), "fever", {"code": "A"}) for n in range(3)]
    index = Index.build(rows, group_by="code", space=tiny_encoder.space)
    assert answers(index, tiny_encoder, ["fever"])[0].tied == ()
