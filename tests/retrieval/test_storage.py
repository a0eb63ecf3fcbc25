import errno
import json
import random
import shutil
from operator import length_hint

import numpy as np
import pytest

from stealth_model._io import exclusive
from stealth_model.coding.corpora import Icd10
from stealth_model.data import Record
from stealth_model.encoder import Space
from stealth_model.encoder.spaces import off_topic
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index, builtin_index, embedding, manifest, open_index, storage
from stealth_model.retrieval.backend import faiss_obstacle

RECORDS = [
    Record("007", "acute kidney failure", {"code": "E10", "note": 'two\n"lines"'}),
    Record("NA", "chronic lung disease 肺", {"code": "007", "note": ""}),
    Record("3", "fracture of left arm", {"code": "=1+1", "note": "\u2028"}),
]


@pytest.fixture
def folder(tiny_space, tmp_path):
    Index.build(RECORDS, space=tiny_space, out=tmp_path / "index")
    return tmp_path / "index"


@pytest.fixture
def embedded(monkeypatch):
    """Every row that is embedded from now on."""
    texts, embed = [], Space.embed

    def spy(self, more, **settings):
        texts.extend(() if more is off_topic.TEXTS else more)
        return embed(self, more, **settings)

    monkeypatch.setattr(Space, "embed", spy)
    return texts


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def test_rows_and_space_come_back_as_they_were(folder, tiny_space):
    index = Index.load(folder)
    assert list(index) == RECORDS
    assert index.space.fingerprint == tiny_space.fingerprint
    expected = tiny_space.embed([record.text for record in RECORDS])
    np.testing.assert_allclose(index.vectors(), expected, atol=1e-6)
    assert "kidney" not in (folder / "index.json").read_text()


def test_an_update_embeds_only_what_is_new_and_erases_what_is_removed(folder, embedded):
    index = Index.load(folder)
    index.remove("E10", column="code")
    index.save(folder, adding=[Record("new", "liver injury")])
    assert embedded == ["liver injury"]
    assert [record.id for record in Index.load(folder)] == ["NA", "3", "new"]
    assert b"kidney" not in contents(folder)


def test_an_open_index_outlives_an_update_but_cannot_undo_it(folder):
    earlier = Index.load(folder)
    Index.load(folder).save(folder, adding=["liver injury"])
    assert list(earlier) == RECORDS
    with pytest.raises(StealthError, match="changed since it was opened"):
        earlier.save(folder)
    assert len(Index.load(folder)) == 4


def test_a_reader_that_meets_an_update_gets_the_new_index(folder, monkeypatch):
    writer, open_files = Index.load(folder), storage._open

    def update_first(*arguments):
        monkeypatch.setattr(storage, "_open", open_files)
        writer.save(folder, adding=["liver injury"])
        return open_files(*arguments)

    monkeypatch.setattr(storage, "_open", update_first)
    assert len(Index.load(folder)) == 4


def test_a_failed_update_leaves_the_index_as_it_was(folder, monkeypatch):
    def full_disk(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr(Space, "save", full_disk)
    with pytest.raises(StealthError, match="No space left"):
        Index.load(folder).save(folder)
    assert contents(folder) == before


def test_a_second_writer_is_refused(folder):
    with exclusive(folder), pytest.raises(StealthError, match="Another process"):
        Index.load(folder).save(folder)


def test_other_peoples_files_are_safe(tiny_space, tmp_path):
    (tmp_path / "index.json").write_text("{}")
    (tmp_path / "data-20240101").mkdir()
    with pytest.raises(StealthError, match="Choose another folder"):
        Index.build(RECORDS, space=tiny_space, out=tmp_path)
    (tmp_path / "index.json").unlink()
    Index.build(RECORDS, space=tiny_space, out=tmp_path)
    assert (tmp_path / "data-20240101").is_dir()


def test_a_stopped_build_resumes_even_if_the_corpus_changed(
    tiny_space, tmp_path, monkeypatch, embedded
):
    def stop(done, total):
        if done == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(embedding, "CHUNK_ROWS", 2)
    texts = [f"fever {number}" for number in range(9)]
    with pytest.raises(KeyboardInterrupt):
        Index.build(texts, space=tiny_space, out=tmp_path, progress=stop)
    with pytest.raises(StealthError, match="no finished index"):
        Index.load(tmp_path)

    embedded.clear()
    texts[3] = "changed"
    index = Index.build(texts, space=tiny_space, out=tmp_path)
    assert embedded == texts[2:4] + texts[6:]
    assert [record.text for record in index] == texts
    np.testing.assert_allclose(index.vectors(), tiny_space.embed(texts), atol=1e-5)
    assert not (tmp_path / ".unfinished").exists()


def test_a_large_corpus_streams(tiny_space, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "CHUNK_ROWS", 2)
    monkeypatch.setattr(embedding, "_AHEAD_ROWS", 3)
    texts, unread = iter(["fever"] * 8), []
    index = Index.build(
        texts, space=tiny_space, out=tmp_path, progress=lambda *_: unread.append(length_hint(texts))
    )
    assert (unread, len(index)) == ([5, 4, 2, 0], 8)


def test_another_space_is_refused(folder, tiny_reference):
    with pytest.raises(StealthError, match="another embedding space"):
        Index.load(folder, space=Space.fit(str(tiny_reference), ["other texts"]))


def test_a_reference_that_moved_can_be_named(tiny_reference, tmp_path):
    shutil.copytree(tiny_reference, tmp_path / "old")
    Index.build(RECORDS, reference=str(tmp_path / "old"), out=tmp_path / "index")
    (tmp_path / "old").rename(tmp_path / "new")
    index = open_index(tmp_path / "index", reference=str(tmp_path / "new"))
    [[hit]] = index.search(index.space.embed([RECORDS[2].text]), 1)
    assert hit.record == RECORDS[2]


def test_a_builtin_index_is_built_once_and_again_if_damaged(
    tiny_space, tmp_path, monkeypatch, embedded
):
    tiny_space.embed(["loads the lexicon from the usual cache"])
    monkeypatch.setenv("STEALTH_CACHE", str(tmp_path))
    monkeypatch.setattr(Icd10, "records", lambda _: iter(RECORDS))
    embedded.clear()
    builtin_index("icd10", space=tiny_space)
    assert builtin_index("icd10", space=tiny_space).settings.group_by == "code"
    assert len(embedded) == 3
    next(tmp_path.rglob("index.json")).write_text("damaged")
    assert list(builtin_index("icd10", space=tiny_space)) == RECORDS


def mutated(content, rng):
    place = rng.randrange(len(content))
    flipped = bytes([content[place] ^ 1 << rng.randrange(8)])
    return rng.choice(
        [
            content[:place],
            content[:place] + flipped + content[place + 1 :],
            content[:place] + rng.randbytes(8) + content[place:],
            b"",
        ]
    )


def test_a_damaged_file_never_gives_a_traceback_or_another_answer(tiny_space, tmp_path):
    rng = random.Random(0)
    vectors = np.random.default_rng(0).normal(size=(300, tiny_space.dim))
    kind = "flat" if faiss_obstacle() else "ivf-pq"
    index = Index.from_vectors(vectors, map(str, range(300)), tiny_space, kind=kind)
    index.save(tmp_path)
    expected = Index.load(tmp_path).search(vectors[:20], 2)
    del index  # it maps the files that are about to be cut
    files = sorted(path for path in tmp_path.rglob("[!.]*") if path.is_file())
    refused = 0
    for _ in range(300):
        path = rng.choice(files)
        original = path.read_bytes()
        path.write_bytes(mutated(original, rng))
        if rng.random() < 0.05:
            path.unlink()
        try:
            assert Index.load(tmp_path).search(vectors[:20], 2) == expected
        except StealthError as error:
            assert "\n" not in str(error)
            refused += 1
        path.write_bytes(original)
    assert refused >= 295


ODD_VALUES = [None, True, -1, 0, 2, 10**30, 1.5, "", "../..", "hnsw", [], [[]], {}, {"kind": []}]


def test_a_manifest_of_odd_values_with_a_right_checksum_never_gives_a_traceback(folder):
    path = folder / "index.json"
    original = json.loads(path.read_text())
    del original["checksum"]
    query = Index.load(folder).vectors([1])
    changes = [{field: value} for field in original for value in ODD_VALUES]
    changes += [
        {"settings": original["settings"] | {field: value}}
        for field in original["settings"]
        for value in ODD_VALUES
    ]
    for change in changes:
        content = original | change
        path.write_text(json.dumps(content | {"checksum": manifest._checksum(content)}))
        try:
            [[hit]] = Index.load(folder).search(query, 1)
        except StealthError:
            continue
        assert hit.record == RECORDS[1], change
