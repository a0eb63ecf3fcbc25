"""What is fetched from the hub, and when. A folder stands in for the hub."""

import shutil
from fnmatch import fnmatch

import huggingface_hub
import pytest

from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE, REVISIONS, is_cached
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.errors import StealthError
from tests.encoder.test_folders import edit

MAIN = "a" * 40
AUTO_MODEL = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.txt"]


class Hub:
    def __init__(self, model, cache):
        self.model, self.cache, self.main, self.online = model, cache, MAIN, True
        self.client, self.requests = huggingface_hub.snapshot_download, []

    def snapshot_download(self, name, *, revision, allow_patterns, local_files_only=False):
        if self.online and not local_files_only:
            self.requests.append(revision)
            self.fill(name, revision, allow_patterns)
        return self.client(
            name, revision=revision, allow_patterns=allow_patterns, local_files_only=True
        )

    def fill(self, name, revision, patterns):
        repository = self.cache / f"models--{name.replace('/', '--')}"
        for file in self.model.rglob("*.*"):
            relative = file.relative_to(self.model)
            if any(fnmatch(relative.as_posix(), pattern) for pattern in patterns):
                copy = repository / "snapshots" / (revision or self.main) / relative
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        if revision is None:
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / "main").write_text(self.main)


@pytest.fixture
def hub(tiny_reference, tmp_path, monkeypatch):
    hub = Hub(shutil.copytree(tiny_reference, tmp_path / "model"), tmp_path / "cache")
    edit(hub.model / "sentence_bert_config.json", max_seq_length=32)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"model_type": "t5"}, "architecture is t5"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "its pooling"),
        ("tokenizer.json", {"model": {"type": "BPE"}}, "tokenizer is BPE"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_come(hub, file, changes, cause):
    edit(hub.model / file, **changes)
    with pytest.raises(StealthError, match=cause):
        Reference("owner/model")
    assert list(hub.cache.rglob("config.json")) and not list(hub.cache.rglob("*.safetensors"))


def test_the_default_comes_at_its_pinned_revision_and_only_once(hub):
    assert not is_cached(DEFAULT_REFERENCE)
    assert Reference().folder.name == REVISIONS[DEFAULT_REFERENCE]
    assert set(hub.requests) == {REVISIONS[DEFAULT_REFERENCE]} and is_cached(DEFAULT_REFERENCE)
    hub.requests.clear()
    assert (Reference().window, hub.requests) == (30, [])


def test_a_cache_of_another_revision_serves_offline(hub):
    hub.fill(DEFAULT_REFERENCE, None, ["*"])
    hub.online = False
    assert Reference().folder.name == MAIN


def test_what_auto_model_left_out_is_fetched_from_the_same_revision(hub):
    hub.fill("owner/model", None, AUTO_MODEL)
    hub.main = "b" * 40
    reference = Reference("owner/model")
    assert (reference.window, reference.folder.name) == (30, MAIN)


def test_part_of_the_default_is_not_taken_for_it_offline(hub):
    hub.main, hub.online = REVISIONS[DEFAULT_REFERENCE], False
    hub.fill(DEFAULT_REFERENCE, None, AUTO_MODEL)
    assert not is_cached(DEFAULT_REFERENCE)
    with pytest.raises(StealthError, match="could not be downloaded"):
        Reference()
    hub.online = True
    assert Reference().window == 30
