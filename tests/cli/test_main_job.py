import base64
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stealth_model.encoder import Space, load_encoder, save_encoder
from stealth_model.retrieval import Index

RECONSTRUCT = "reconstruct messages.enc --key key --index index"


def test_the_main_job(stealth, project):
    done = stealth(RECONSTRUCT, "--top-k", 99)
    assert done.status == 0
    assert [(row["id"], row["status"], row["text"]) for row in done.rows] == [
        ("m1", "match", "chronic lung disease"),
        ("m2", "match", "acute kidney failure"),
    ]
    assert all(row["score"] > 0.999 for row in done.rows)
    assert [row["score"] for row in stealth(RECONSTRUCT, "--dtype", "float32").rows] == [1, 1]
    codes = [candidate["code"] for candidate in done.rows[1]["candidates"]]
    assert (codes[0], sorted(codes)) == ("N17", ["J44", "N17", "S42"])
    assert "device " in done.err and "dtype " in done.err
    assert stealth(RECONSTRUCT, "--top-k", 99, "--lookup", "table").out == done.out
    assert stealth(RECONSTRUCT, "--top-k", 99, "--out", "r.jsonl").out == ""
    assert (project / "r.jsonl").read_text() == done.out


def test_codes_only(stealth, project):
    assert stealth(RECONSTRUCT, "--codes-only", "code").rows == [
        {"id": "m1", "status": "match", "code": "J44"},
        {"id": "m2", "status": "match", "code": "N17"},
    ]


def test_joined_envelopes_come_down_a_pipe(stealth, project, monkeypatch):
    twice = (project / "messages.enc").read_bytes() * 2
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(twice))))
    rows = stealth("reconstruct - --key key --index index").rows
    assert [row["id"] for row in rows] == ["m1", "m2", "m1", "m2"]


def test_embed_lists_its_rows(stealth, project):
    with (project / "messages.enc").open("a") as file:
        file.write("not an envelope\n")
    done = stealth("embed messages.enc --key key --index index --out e.npy")
    assert [(row["id"], row["row"], row["status"]) for row in done.rows] == [
        ("m1", 0, "ok"),
        ("m2", 1, "ok"),
        (None, 2, "error"),
    ]
    assert done.status == 1 and "1 of 3" in done.error
    vectors = np.load(project / "e.npy")
    np.testing.assert_allclose(vectors[:2], Index.load("index").vectors([2, 0]), atol=1e-3)
    assert np.isnan(vectors[2]).all()


def test_an_index_is_updated_in_place(stealth, project):
    (project / "more.csv").write_text("id,text,code\nh1,heart pain,I20\n")
    assert stealth("index more.csv --out index --add").status == 0
    assert stealth("index more.csv --out index --add").status == 0
    assert stealth("index --out index --remove N17 --remove-by code").status == 0
    assert stealth("index --out index --remove f1").status == 0
    index = Index.load("index")
    assert ([record.id for record in index], index.settings.group_by) == (["l1", "h1"], "code")


def altered(line, change):
    envelope = json.loads(line)
    if change == "relabelled":
        return json.dumps(envelope | {"scheme": "aes-eax"})
    if change == "changed byte":
        first, *rest = base64.b64decode(envelope["variants"][0]["ciphertext"])
        envelope["variants"][0]["ciphertext"] = base64.b64encode(bytes([first ^ 1, *rest])).decode()
        return json.dumps(envelope)
    return line[:-20] if change == "cut" else "[1, 2]"


@pytest.mark.parametrize("change", ["changed byte", "relabelled", "cut", "malformed"])
def test_one_bad_envelope_does_not_stop_the_others(stealth, project, change):
    first, second = (project / "messages.enc").read_text().splitlines()
    (project / "messages.enc").write_text(f"{altered(first, change)}\n{second}\n")
    done = stealth(RECONSTRUCT)
    assert (done.status, [row["status"] for row in done.rows]) == (1, ["error", "match"])
    assert done.rows[0]["error"] in done.error


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("reconstruct messages.enc --key other --index index", 1, "Wrong key"),
        ("reconstruct missing.enc --key key --index index", 1, "missing.enc"),
        ("reconstruct messages.enc --key m.csv --index index", 1, "key"),
        ("reconstruct messages.enc --key key --index missing", 1, "stealth index"),
        ("reconstruct messages.enc --key key --index m.csv", 1, "stealth index"),
        (f"{RECONSTRUCT} --codes-only name", 1, "id, code"),
        (f"{RECONSTRUCT} --device cuda:99", 1, "--device cpu"),
        (f"{RECONSTRUCT} --out m.csv/r.csv", 1, "Cannot write"),
        (f"{RECONSTRUCT} --top-k 0", 2, "at least 1"),
        (f"{RECONSTRUCT} --threshold 98", 2, "from -1 to 1"),
        (f"{RECONSTRUCT} --out r.xlsx", 2, ".csv or .jsonl"),
        (f"{RECONSTRUCT} --out messages.enc", 2, "also an input"),
        ("embed messages.enc --key key --out key", 2, "also an input"),
        ("embed messages.enc --key key --out e.npy --reference a/b", 2, "--index"),
        ("index empty.txt --out new", 1, "no "),
        ("index corpus.csv --out new --column name", 1, "name"),
        ("index corpus.csv --out new --group-by name", 1, "code"),
        ("index corpus.csv --out m.csv", 1, "Cannot write"),
        ("index corpus.csv --out missing --add", 1, "no finished index"),
        ("index --out index --remove nobody", 1, "No row"),
        ("index --out index", 2, "Name a corpus"),
        ("prepare --corpus icd9", 2, "icd10"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(stealth, project, line, status, cause):
    def files():
        return {path: path.read_bytes() for path in project.rglob("[!.]*") if path.is_file()}

    (project / "empty.txt").touch()
    stealth("keygen --out other")
    before = files()
    done = stealth(line)
    assert done.status == status and cause in done.error
    assert files() == before


def test_a_model_needs_an_index_of_its_own_space(stealth, project, tiny_reference):
    save_encoder(load_encoder(space=Space.fit(str(tiny_reference), ["fever"])), "model")
    done = stealth(RECONSTRUCT, "--model", "model")
    assert done.status == 1 and "another embedding space" in done.error
    assert stealth("index corpus.csv --out index --replace --model model").status == 0
    assert stealth(RECONSTRUCT, "--model", "model").rows[0]["text"] == "chronic lung disease"


@pytest.mark.parametrize(("flag", "limit"), [("--no-pad", 99), ("", 64)])
def test_a_message_over_the_limit_is_refused_by_the_size_that_shows(stealth, project, flag, limit):
    (project / "long.txt").write_text("fever" * 20)
    stealth(f"encrypt long.txt --key key --out messages.enc {flag}")
    done = stealth(f"{RECONSTRUCT} --max-bytes {limit}")
    assert done.status == 1 and "--max-bytes" in done.error


def reconstruct_imported(stealth, project, scheme, secret, table):
    (project / "secret.hex").write_text(secret.hex())
    (project / "theirs.csv").write_text(table)
    assert stealth(f"keygen --from secret.hex --scheme {scheme} --out raw").status == 0
    assert stealth(f"import theirs.csv --scheme {scheme} --key raw --out theirs.enc").status == 0
    [row] = stealth("reconstruct theirs.enc --key raw --index index").rows
    return row["id"], row["status"], row["text"]


def test_ciphertext_from_cryptography_reconstructs(stealth, project):
    secret, nonce = os.urandom(32), os.urandom(12)
    sealed = nonce + AESGCM(secret).encrypt(nonce, b"fracture of left arm", None)
    table = f"id,ciphertext\n007,{sealed.hex()}\n"
    answer = reconstruct_imported(stealth, project, "aes-gcm", secret, table)
    assert answer == ("007", "match", "fracture of left arm")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
@pytest.mark.parametrize("mode", ["cbc", "ctr", "cfb"])
def test_ciphertext_from_openssl_reconstructs(stealth, project, mode):
    secret, iv = os.urandom(32), os.urandom(16)
    command = ["openssl", "enc", f"-aes-256-{mode}", "-K", secret.hex(), "-iv", iv.hex()]
    sealed = subprocess.check_output(command, input=b"fracture of left arm")
    table = f"id,iv,ciphertext\n007,{iv.hex()},{sealed.hex()}\n"
    answer = reconstruct_imported(stealth, project, f"aes-{mode}", secret, table)
    assert answer == ("007", "match", "fracture of left arm")


def test_row_numbers_replace_nothing(stealth, project):
    (project / "new.csv").write_text("text,code\nfever,R50\n")
    assert "--id-column" in stealth("index new.csv --out index --add --replace").error


def test_each_senders_key_opens_its_envelopes(stealth, project):
    stealth("keygen --out other")
    stealth("encrypt m.csv --key other --out other.enc")
    with (project / "messages.enc").open("a") as file:
        file.write((project / "other.enc").read_text())
    assert [row["status"] for row in stealth(RECONSTRUCT).rows] == ["match"] * 2 + ["error"] * 2
    assert [row["status"] for row in stealth(RECONSTRUCT, "--key", "other").rows] == ["match"] * 4
    assert "once" in stealth("encrypt m.csv --key key --key other --out e").error
