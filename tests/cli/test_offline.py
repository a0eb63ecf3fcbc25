import json
import socket
import subprocess
import sys
from datetime import date
from types import SimpleNamespace

import pytest

from stealth_model import doctor
from stealth_model.coding.corpora import Icd10
from stealth_model.data import Record
from stealth_model.encoder import Space
from stealth_model.retrieval import Index, builtin


@pytest.fixture
def unplug(monkeypatch):
    """Call it to make every look-up and connection fail. It returns the list of attempts."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the test has unplugged the network")

    def start():
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
        monkeypatch.setattr(socket.socket, "connect", refuse)
        monkeypatch.setattr(socket.socket, "connect_ex", refuse)
        return attempts

    return start


def test_no_network_on_first_use_is_one_line(stealth, tmp_path, unplug):
    (tmp_path / "corpus.txt").write_text("fever\n")
    attempts = unplug()
    done = stealth("index corpus.txt --out index --reference example/not-cached")
    assert done.status == 1 and "stealth prepare" in done.error
    assert attempts


def test_after_prepare_nothing_uses_the_network(stealth, tmp_path, monkeypatch, unplug):
    codes = {"I10": "Essential (primary) hypertension", "J45": "Asthma"}
    records = [Record(code, text, {"code": code}) for code, text in codes.items()]
    monkeypatch.setattr(Icd10, "records", lambda _: iter(records))
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path / "cache")
    assert "will be built" in stealth("doctor").out
    done = stealth("prepare")
    assert done.status == 0 and "cross-encoder" not in done.err
    assert "cross-encoder" in stealth("prepare --rerank cross-encoder").err

    Space.default.cache_clear()  # so that the model is looked up again
    attempts = unplug()
    (tmp_path / "m.txt").write_text("high blood pressure\n")
    for line in [
        "keygen --out key",
        "encrypt m.txt --key key --out m.enc",
        "index icd10 --out index",
        "embed m.enc --key key --out m.npy",
    ]:
        assert stealth(line).status == 0
    assert Index.load("index").space.tuning.name == "clinical"
    [row] = stealth("reconstruct m.enc --key key --index icd10 --rerank cross-encoder").rows
    assert row["candidates"][0]["code"] == "I10"
    assert "run `stealth prepare`" not in stealth("doctor").out.lower()
    assert attempts == []


def test_doctor_reports_a_gpu_that_torch_cannot_use(stealth, monkeypatch):
    monkeypatch.setattr(doctor.shutil, "which", lambda program: f"/usr/bin/{program}")
    monkeypatch.setattr(doctor.torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(doctor.torch.version, "cuda", None)
    monkeypatch.setattr(doctor, "faiss_obstacle", lambda: "Run: pip install faiss-cpu")
    done = stealth("doctor --json")
    rows = {row["name"]: row for row in json.loads(done.out)["rows"]}
    assert (done.status, rows["CUDA"]["state"], rows["FAISS"]["state"]) == (1, "problem", "note")
    assert "CUDA build" in rows["CUDA"]["fix"] and "faiss-cpu" in rows["FAISS"]["fix"]
    assert "Triton" in rows


def test_doctor_says_when_the_code_set_has_ended(monkeypatch):
    said = []
    for day in date(2026, 9, 30), date(2026, 10, 1):
        monkeypatch.setattr(doctor, "date", SimpleNamespace(today=lambda day=day: day))
        said += [one for one in doctor.diagnose() if one.name == "code set"]
    assert [one.state for one in said] == ["ok", "note"]
    assert "April 2026 ended on 2026-09-30" in str(said[1]) and "`code_set`" in said[1].fix


def test_the_package_and_the_commands_import_nothing_heavy():
    script = (
        "import sys, stealth_model as s, stealth_model.cli.main;"
        "s.encrypt('fever', s.Key.generate());"
        "print({'torch', 'numpy', 'faiss', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
