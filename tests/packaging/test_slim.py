"""The slim distribution, in environments that hold only what one extra would install."""

import json
import re
import zipfile
from importlib import metadata
from pathlib import Path

import pyarrow.parquet
import pytest
from packaging.requirements import Requirement

from stealth_model import __version__
from tests.packaging.installing import ROOT, Environment, check_sending, contents, pip_alone

WORDS = ["acute", "chronic", "left", "right", "heart", "lung", "kidney", "liver", "fever", "pain"]
TEXTS = [f"{a} {b} {c}" for a in WORDS[:2] for b in WORDS[2:6] for c in WORDS]

# Libraries that are imported only inside a function are imported here too, so none is forgotten.
IMPORT_EVERYTHING = """
import ast, importlib, pathlib, sys
for package in sys.argv[2:]:
    for file in pathlib.Path(importlib.import_module(package).__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                top = name.partition(".")[0]
                assert top in sys.argv[1].split() or importlib.util.find_spec(top), (file, name)
"""


def requirements(distribution, extras):
    for requirement in map(Requirement, distribution.requires or ()):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement


@pytest.fixture
def installed(wheels, tmp_path):
    """Unpack the slim wheel, and link in this Python's copy of all that the extras require."""

    def install(*extras):
        environment = Environment(tmp_path)
        site = environment.site
        zipfile.ZipFile(wheels["slim"]).extractall(site)
        [slim] = metadata.distributions(path=[str(site)])
        waiting, seen = list(requirements(slim, extras)), set()
        while waiting:
            wanted = waiting.pop()
            if (key := (wanted.name, *sorted(wanted.extras))) in seen:
                continue
            seen.add(key)
            if wanted.name == "stealth-model-assets":
                zipfile.ZipFile(wheels["assets"]).extractall(site)
                continue
            names = ["faiss-cpu", "faiss-gpu"] if wanted.name == "faiss-cpu" else [wanted.name]
            found = next(one for name in names for one in metadata.distributions(name=name))
            waiting += requirements(found, wanted.extras)
            record = found.read_text("RECORD").splitlines()
            for top in {re.split("[/,]", line)[0] for line in record} - {"..", "__pycache__"}:
                if not (site / top).is_symlink():
                    (site / top).symlink_to(found.locate_file(top))
        (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
        return environment

    return install


def advice(extra):
    source = (ROOT / "slim").resolve().as_uri()
    return f'the {extra} extra. Run: pip install "stealth-model-slim[{extra}] @ {source}"\n'


def test_slim_and_its_assets_are_the_files_of_the_full_wheel(wheels, tmp_path):
    for name, wheel in wheels.items():
        zipfile.ZipFile(wheel).extractall(tmp_path / name)
    full, slim, assets = (contents(tmp_path / name) for name in ("full", "slim", "assets"))
    assert slim | assets == full
    assert not slim.keys() & assets.keys()
    assert {Path("stealth_model/py.typed"), Path("stealth_kernels/py.typed")} <= slim.keys()
    assert Path("stealth_model/coding/synonyms.txt") in slim


def test_the_full_distribution_requires_every_extra_but_onnx(wheels):
    [full], [slim] = (metadata.distributions(path=[str(wheels[one])]) for one in ("full", "slim"))
    extras = set(slim.metadata.get_all("Provides-Extra")) - {"onnx"}
    in_full = {(one.name, one.specifier) for one in requirements(full, [])}
    in_slim = {(one.name, one.specifier) for one in requirements(slim, extras) if not one.url}
    assert in_full == in_slim
    assert full.version == slim.version == __version__


def test_a_git_url_installs_the_same_files_and_finds_its_assets(wheels, git_url, tmp_path):
    options = ["--no-compile", "--target"]
    pip_alone("install", f"{git_url}#subdirectory=slim", *options, tmp_path / "slim")
    [slim] = metadata.distributions(path=[str(tmp_path / "slim")])
    [assets] = (one.url for one in requirements(slim, ["reconstruct"]) if one.url)
    assert assets.replace("//localhost/", "///").startswith(f"{git_url}@")
    pip_alone("install", assets, *options, tmp_path / "assets")
    for name in ("slim", "assets"):
        zipfile.ZipFile(wheels[name]).extractall(tmp_path / "wheels" / name)
        assert contents(tmp_path / name) == contents(tmp_path / "wheels" / name)


def test_a_sender_needs_no_extra(installed):
    sender = installed()
    assert sender.stealth("--version").stdout == f"stealth {__version__}\n"
    check_sending(sender)
    assert json.loads(sender.stealth("audit master-txt.enc --json").stdout)


def test_a_sender_needs_no_extra_to_get_codes_from_a_server(installed, coded, tiny_list):
    from tests.service.serving import KEY, serving

    sender = installed()
    KEY.save(sender.folder / "server.key")
    (sender.folder / "notes.txt").write_text("Fever\n!injury of left lung\n")
    with serving(coded) as server:
        line = f"send notes.txt --to {server.url} --server-key server.key.pub --out o.jsonl"
        sender.stealth(line, "--code-set", tiny_list)
        (sender.folder / "visits.csv").write_text("mrn,note\n7,!injury of left lung\n")
        line = line.replace("notes.txt", "visits.csv").replace("o.jsonl", "o.xlsx")
        sender.stealth(line, "--code-set", tiny_list)
    sender.stealth("export o.xlsx --out o.ndjson --code-set", tiny_list)
    condition = json.loads((sender.folder / "o.ndjson").read_text())
    assert condition["code"]["coding"][0]["code"] == "S27.31XA"
    fever, injury = map(json.loads, (sender.folder / "o.jsonl").read_text().splitlines())
    assert (fever["answer_text"], injury["codes"][0]["code"]) == ("Fever", "S27.31XA")
    code = "from stealth_model.coding.code_set import CodeSet; print(CodeSet.load().release)"
    assert sender.python(code).stdout == "April 2026\n"


def test_the_serve_extra_has_all_that_a_server_imports(installed):
    installed("serve").python(IMPORT_EVERYTHING, "", "stealth_model.service")


def test_a_command_or_a_format_names_its_missing_extra(installed, tmp_path):
    sender = installed()
    sender.stealth("keygen --out key")
    sender.stealth("encrypt texts.txt --key key --out in.enc")
    (tmp_path / "in.parquet").write_bytes(b"PAR1")
    for line, extra in {
        "encrypt in.parquet --key key --out out": "parquet",
        "index texts.txt --out index": "reconstruct",
        "reconstruct in.enc --key key --index icd10": "reconstruct",
        "embed in.enc --key key --out out.npy": "reconstruct",
        "serve --index icd10 --key key": "serve",
        "prepare": "reconstruct",
        "doctor": "reconstruct",
        "train --data texts.txt --out model": "train",
        "evaluate coverage --data texts.txt": "studies",
        "attack --data texts.txt": "studies",
        "demo": "app",
    }.items():
        error = sender.stealth(line, status=1).stderr
        assert error.startswith("error: ") and error.count("\n") == 1
        assert error.endswith(advice(extra)), line


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from stealth_model import Reconstructor", "reconstruct"),
        ("import stealth_model; stealth_model.Index", "reconstruct"),
        ("from stealth_model.data import load_records; next(load_records('rte'))", "hub"),
        ("from stealth_model.locations import assets_dir; assets_dir()", "reconstruct"),
        ("from stealth_kernels import key_attention", "kernels"),
    ],
)
def test_python_names_the_missing_extra(installed, code, extra):
    caught = f"try:\n    {code}\nexcept ImportError as error:\n    print(error)"
    assert installed().python(caught).stdout.endswith(advice(extra))


def test_a_wheel_far_from_its_source_sends_the_user_to_a_clone(installed):
    sender = installed()
    [file] = sender.site.glob("stealth_model_slim-*/METADATA")
    file.write_text(file.read_text().replace("@ file://", "@ file:///absent"))
    error = sender.stealth("doctor", status=1).stderr
    assert error.endswith('In a clone of the project, run: pip install "./slim[reconstruct]"\n')


def test_the_hub_extra_reads_data_sets(installed, tmp_path):
    folder = tmp_path / "owner" / "name"  # `datasets` takes this in place of the hub
    folder.mkdir(parents=True)
    pyarrow.parquet.write_table(pyarrow.table({"text": ["fever"]}), folder / "train.parquet")
    code = """import os; os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_CACHE="cache")
from stealth_model.data import load_records
print(*(record.text for record in list(load_records("hub:owner/name"))))"""
    assert installed("hub").python(code).stdout == "fever\n"


def test_the_kernels_extra_runs_the_kernels(installed):
    environment = installed("kernels")
    code = """import torch, stealth_kernels
print(stealth_kernels.cosine_distances(torch.eye(2), torch.eye(2)).sum().item())"""
    assert float(environment.python(code).stdout) == pytest.approx(2)
    environment.python(IMPORT_EVERYTHING, "", "stealth_kernels")


def test_the_reconstruct_extra_does_the_main_job_with_a_shipped_model(installed, tmp_path):
    environment = installed("reconstruct")
    assert not {"sklearn", "pandas", "transformers", "streamlit"} & {
        path.name for path in environment.site.iterdir()
    }
    (tmp_path / "corpus.txt").write_text("Asthma\nEssential hypertension\nMigraine\n")
    (tmp_path / "notes.txt").write_text("high blood pressure\n")
    environment.stealth("keygen --out key")
    environment.stealth("encrypt notes.txt --key key --out in.enc")
    environment.stealth("index corpus.txt --out index")
    done = environment.stealth("reconstruct in.enc --key key --index index --model fast")
    assert json.loads(done.stdout)["candidates"][0]["text"] == "Essential hypertension"
    packages = [f"stealth_model.{name}" for name in ("retrieval", "pipeline", "vault")]
    environment.python(IMPORT_EVERYTHING, "sklearn", *packages)  # which only calibrating needs


def test_the_train_extra_trains(installed, tiny_reference, tmp_path):
    environment = installed("train")
    sizes = {"layers": 1, "width": 32, "heads": 2, "feedforward": 64, "window": 64}
    settings = " ".join(f"--set model.{name}={size}" for name, size in sizes.items())
    line = f"train --preset byte --data texts.txt --steps 2 --batch-size 8 {settings} --out model"
    environment.stealth(line, "--reference", tiny_reference)
    assert (tmp_path / "model" / "model.safetensors").is_file()
    environment.python(IMPORT_EVERYTHING, "", "stealth_model.training")


def test_the_studies_extra_runs_a_study(installed, tiny_encoder, tmp_path):
    from stealth_model.encoder import save_encoder

    environment = installed("studies")
    save_encoder(tiny_encoder, tmp_path / "tiny")
    done = environment.stealth("evaluate alignment --model tiny --json --data texts.txt")
    assert {row["texts"] for row in json.loads(done.stdout)["rows"]} == {len(TEXTS)}
    packages = [f"stealth_model.{name}" for name in ("evaluation", "attacks", "encoder")]
    environment.python(IMPORT_EVERYTHING, "onnx onnxruntime openvino", *packages)


def test_the_app_extra_draws_the_app(installed):
    environment = installed("app")
    code = """import sys; from streamlit.testing.v1 import AppTest
page = AppTest.from_file(sys.argv[1], default_timeout=120).run()
assert page.title and not page.exception, page.exception"""
    environment.python(code, environment.site / "stealth_model" / "app.py")
