import csv
import gc
import hashlib
import json
import re
import tracemalloc

import numpy as np
import pytest

from stealth_model.crypto import BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.errors import StealthError
from stealth_model.pipeline import (
    Embedded,
    Reconstructor,
    embed_envelopes,
    embedding,
    write_embeddings,
    write_results,
)
from stealth_model.retrieval import Index

KEY = Key.generate()
CORPUS = [
    Record("a", "acute kidney failure", {"code": "007"}),
    Record("b", '=HYPERLINK("lung")', {"code": "@SUM(A1)"}),
    Record("c", "fracture, of\nleft arm é", {"code": "S42"}),
]
ENVELOPES = [encrypt(CORPUS[n % 3].text, KEY, id=f"m{n}") for n in range(9)]
ENVELOPES.insert(1, BadEnvelope("-cut", "Cut short."))


@pytest.fixture
def reconstructor(tiny_encoder, monkeypatch):
    monkeypatch.setattr(embedding, "BATCH_ENVELOPES", 3)
    return Reconstructor(Index.build(CORPUS, space=tiny_encoder.space), tiny_encoder)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def stop_after_six(reconstructor, out, key=KEY, **options):
    def stop(done, total):
        if done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_results(reconstructor, ENVELOPES, key, out, progress=stop, **options)
    assert not out.exists()


def test_csv_keeps_text_and_defuses_formulas(reconstructor, tmp_path):
    write_results(reconstructor, ENVELOPES[:4], KEY, tmp_path / "r.csv")
    rows = read_csv(tmp_path / "r.csv")
    assert [(r["id"], r["status"], r["text"], r["entry_code"], r["error"]) for r in rows] == [
        ("m0", "match", "acute kidney failure", "007", ""),
        ("'-cut", "error", "", "", "Cut short."),
        ("m1", "match", '\'=HYPERLINK("lung")', "'@SUM(A1)", ""),
        ("m2", "match", "fracture, of\nleft arm é", "S42", ""),
    ]
    assert json.loads(rows[2]["candidates"])[0]["text"] == CORPUS[1].text


def test_codes_only_csv_has_no_text_or_score(reconstructor, tmp_path):
    write_results(reconstructor, ENVELOPES[:1], KEY, tmp_path / "r.csv", codes_only="code")
    assert read_csv(tmp_path / "r.csv") == [
        {"id": "m0", "status": "match", "code": "007", "error": "", "tied": ""}
    ]
    with pytest.raises(StealthError, match="Choose from: id, code"):
        write_results(reconstructor, ENVELOPES, KEY, tmp_path / "r.csv", codes_only="text")


def test_the_manifest_counts_and_hashes_but_holds_no_text(reconstructor, tmp_path):
    write_results(reconstructor, ENVELOPES, KEY, tmp_path / "r.jsonl")
    content = (tmp_path / "r.jsonl.manifest.json").read_text()
    manifest = json.loads(content)
    assert manifest["counts"] == {"match": 9, "related": 0, "no_match": 0, "error": 1}
    results = (tmp_path / "r.jsonl").read_bytes()
    assert manifest["sha256"]["results"] == hashlib.sha256(results).hexdigest()
    assert not any(
        secret in content
        for secret in [
            "kidney",
            "S42",
            '"m0"',
            json.loads(KEY.to_json())["secret"],
        ]
    )
    assert [path.stat().st_mode & 0o077 for path in tmp_path.iterdir()] == [0, 0]


@pytest.mark.parametrize("name", ["r.csv", "r.jsonl"])
def test_a_stopped_job_under_codes_only_holds_only_codes(reconstructor, tmp_path, name):
    def left(**options):
        stop_after_six(reconstructor, tmp_path / name, **options)
        return b"".join(path.read_bytes() for path in tmp_path.glob("*.unfinished/*"))

    assert b"kidney" in left()
    codes = left(codes_only="code")  # it also deletes what that earlier run left
    assert b"S42" in codes and b"kidney" not in codes and b"score" not in codes


@pytest.mark.parametrize("name", ["r.csv", "r.jsonl"])
def test_a_stopped_job_resumes_to_the_same_bytes(reconstructor, tmp_path, name):
    whole, resumed = tmp_path / "whole" / name, tmp_path / "resumed" / name
    expected = write_results(reconstructor, ENVELOPES, KEY, whole)
    stop_after_six(reconstructor, resumed)
    tally = write_results(reconstructor, ENVELOPES, KEY, resumed)
    assert (tally.resumed, tally.counts, tally.first_error) == (6, expected.counts, "Cut short.")
    assert resumed.read_bytes() == whole.read_bytes()
    assert {path.name for path in resumed.parent.iterdir()} == {name, f"{name}.manifest.json"}


@pytest.mark.parametrize("change", ["key", "top_k", "index", "damage"])
def test_work_is_not_reused_after_a_change(reconstructor, tmp_path, change):
    out = tmp_path / "r.csv"
    stop_after_six(reconstructor, out, Key.generate() if change == "key" else KEY)
    if change == "index":
        reconstructor.index.add(["fever"])
    if change == "damage":
        for chunk in tmp_path.glob("*/*.chunk"):
            chunk.write_bytes(chunk.read_bytes()[:-9])
    tally = write_results(reconstructor, ENVELOPES, KEY, out, top_k=1 if change == "top_k" else 5)
    assert (tally.resumed, tally.counts["match"], len(read_csv(out))) == (0, 9, 10)


def test_a_key_file_is_never_replaced_by_results(reconstructor, tmp_path):
    KEY.save(tmp_path / "key.jsonl")
    with pytest.raises(StealthError, match="never overwritten"):
        write_results(reconstructor, ENVELOPES, KEY, tmp_path / "key.jsonl")
    assert (tmp_path / "key.jsonl").read_text().strip() == KEY.to_json()


def test_memory_does_not_grow_with_the_number_of_envelopes(reconstructor, tmp_path, monkeypatch):
    held = []

    def weigh(done, total):
        if done in (100, 600):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    monkeypatch.setattr(embedding, "BATCH_ENVELOPES", 50)
    envelopes = (encrypt("fever", KEY, scheme="xor") for _ in range(600))
    tracemalloc.start()
    write_results(reconstructor, envelopes, KEY, tmp_path / "r.csv", progress=weigh)
    tracemalloc.stop()
    assert held[1] - held[0] < 500 * 40  # keeping only an id for each would take more


@pytest.mark.parametrize("count", [0, 10])
def test_embeddings_keep_their_rows_and_a_failure_is_nan(tiny_encoder, tmp_path, count):
    rows = embed_envelopes(ENVELOPES[:count], KEY, tiny_encoder)
    write_embeddings(rows, tiny_encoder.space.dim, tmp_path / "e.npy")
    texts = [CORPUS[n % 3].text for n in range(9)]
    vectors = tiny_encoder.space.embed(texts, device="cpu")
    expected = np.insert(vectors, 1, np.nan, axis=0)[:count]
    np.testing.assert_allclose(np.load(tmp_path / "e.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_separator_turns_a_result_into_a_formula(tiny_encoder, tmp_path, separator):
    text = 'a;=1+1\t@b;"-c\n+d'
    index = Index.build([Record("x; =2", text, {"code": "e;=3"})], space=tiny_encoder.space)
    envelope = encrypt(text, KEY, id="m;=4")
    write_results(Reconstructor(index, tiny_encoder), [envelope], KEY, tmp_path / "r.csv")
    cells = re.split(f"[{separator}\n]", (tmp_path / "r.csv").read_text("utf-8-sig"))
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]
    assert json.loads(read_csv(tmp_path / "r.csv")[0]["candidates"])[0]["text"] == text


def test_embeddings_have_no_name_on_disk_until_they_are_whole(tmp_path):
    def rows():
        yield from [Embedded("m", np.ones(4096, "f"))] * 20
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 0

    write_embeddings(rows(), 4096, tmp_path / "e.npy")
    assert np.load(tmp_path / "e.npy").shape == (20, 4096)
