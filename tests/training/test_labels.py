"""Learning from labels, from the file to the confidence of an answer."""

import csv
import random
import shutil

import numpy as np
import pytest
import torch

from stealth_model.crypto import Key, encrypt
from stealth_model.encoder import Space, load_encoder
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.tuning import Tuning, pack
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.training import Comparison, LossConfig, SIELoss, TrainConfig, run_state, train
from stealth_model.training.label_loss import LabelLoss
from stealth_model.training.label_tuning import OFF_TOPIC
from stealth_model.training.noise import roughened
from stealth_model.training.splits import LabelledText, split_examples

KEY = Key.generate()
ORGANS = ["heart", "lung", "kidney", "liver"]
FILLER = "acute chronic left right fever pain failure injury asthma type other disease"


def labelled(count, seed, noise=0.0):
    """The organ is the label, and is drowned by other words. `noise` of the texts have none."""
    rng = random.Random(seed)
    for _ in range(count):
        organ, words = rng.choice(ORGANS), rng.sample(FILLER.split(), 6)
        if rng.random() >= noise:
            words.insert(rng.randrange(7), organ)
        yield " ".join(words), organ


def write(path, rows, header=("text", "Organ")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def tune(data, out, space, notify=None, **changes):
    settings = {"data": [data], "label_column": "organ", "steps": 60, "learning_rate": 3e-3}
    config = TrainConfig.create(**settings | {"device": "cpu", "dtype": "float32"} | changes)
    return train(config, out, space=space, notify=notify)


def ask(reconstructor, texts, **settings):
    return list(reconstructor.reconstruct([encrypt(text, KEY) for text in texts], KEY, **settings))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "organs.csv", labelled(900, 0, noise=0.2))


@pytest.fixture(scope="module")
def tuned(data, tiny_space, tmp_path_factory):
    folder, notes = tmp_path_factory.mktemp("models") / "organs", []
    return folder, tune(data, folder, tiny_space, notes.append), notes


@pytest.fixture(scope="module")
def reconstructor(data, tuned):
    index = Index.build(data, group_by="Organ", show_texts=True, space=Space.load(tuned[0]))
    return Reconstructor(index, tuned[0], device="cpu", dtype="float32")


def test_held_out_accuracy_rises_and_is_reported(tuned):
    folder, report, notes = tuned
    before, after = report.test["accuracy_before"], report.test["accuracy"]
    assert before < 0.65 and after > 0.8
    assert f"{before:.3f} before, {after:.3f} after" in notes[-1]
    assert f"{before:.3f} before, {after:.3f} after" in (folder / "README.md").read_text()


def test_new_texts_get_their_labels_and_known_ones_match(reconstructor):
    texts, organs = zip(*labelled(100, 1), strict=True)
    results = ask(reconstructor, texts)
    assert [result.entry.fields["Organ"] for result in results] == list(organs)
    [known] = ask(reconstructor, [reconstructor.index[5].text])
    assert (known.status, known.score, reconstructor.encoder.name) == ("match", 1.0, "organs")


def test_texts_that_could_have_any_label_get_less_confidence(reconstructor):
    clear = ask(reconstructor, [text for text, _ in labelled(60, 2)])
    vague = ask(reconstructor, [text for text, _ in labelled(60, 3, noise=1)])
    assert np.median([result.confidence for result in clear]) > 0.9
    assert np.median([result.confidence for result in vague]) < 0.6


def test_an_index_carries_its_model_and_only_labelled_ones_get_its_confidence(
    data, tuned, tmp_path
):
    Index.build(data, out=tmp_path, show_texts=True, space=Space.load(tuned[0]))
    alone = Reconstructor(tmp_path, device="cpu")
    [result] = ask(alone, [alone.index[0].text])
    assert (result.status, result.confidence, alone.encoder.name) == ("match", None, "organs")


def test_a_tuned_model_in_the_hub_cache_needs_no_download(tuned, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--organs", "0" * 40
    Space.load(tuned[0]).save(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("stealth_model.encoder.spaces.hub._download", None)
    assert load_encoder("someone/organs").name == "organs"


def test_a_tuned_model_is_refused_by_an_untuned_index(tuned, tiny_space):
    with pytest.raises(StealthError, match="another embedding space"):
        Reconstructor(Index.build(["fever"], space=tiny_space), tuned[0])


def test_sentence_transformers_agrees_once_it_has_the_same_weights(tuned):
    space, texts = Space.load(tuned[0]), ["acute lung pain", "fever"]
    ours = space.embed(texts, device="cpu")
    np.testing.assert_allclose(PlaintextEmbedder(space, device="cpu").embed(texts), ours, atol=1e-4)
    assert not np.allclose(space.untuned.embed(texts, device="cpu"), ours, atol=0.05)


def test_sie_keeps_the_geometry(data, tiny_space, tmp_path):
    texts = [text for text, _ in labelled(100, 4)]

    def distortion(weight):
        loss = {"topology": weight, "alignment": weight}
        tune(data, tmp_path / str(weight), tiny_space, loss=loss, pull=0, steps=30)
        ours, theirs = Space.load(tmp_path / str(weight)).embed(texts), tiny_space.embed(texts)
        return np.square(ours @ ours.T - theirs @ theirs.T).mean()

    assert distortion(10) < distortion(0) / 2


def test_a_tuned_model_can_be_tuned_further(data, tuned, tmp_path):
    report = tune(data, tmp_path, None, start_from=str(tuned[0]), steps=2, learning_rate=1e-5)
    assert report.test["accuracy_before"] == tuned[1].test["accuracy"]
    assert report.test["accuracy"] > 0.75
    before, after = (Space.load(folder).tuning for folder in (tuned[0], tmp_path))
    assert before.labels == after.labels == (OFF_TOPIC, *sorted(ORGANS))
    assert (before.label_pull().vectors * after.label_pull().vectors).sum(1).min() > 0.99


def test_a_label_that_the_corpus_lacks_means_no_answer(data, tiny_space, tmp_path):
    corpus = write(tmp_path / "corpus.csv", [(f"{o} pain", o) for o in ORGANS if o != "liver"])
    tune(data, tmp_path / "model", tiny_space, corpus=corpus)
    space = Space.load(tmp_path / "model")
    assert space.tuning.off_topic == ("liver",)
    texts = "acute liver pain", "acute heart pain"
    off, on = ask(Reconstructor(Index.build(corpus, group_by="Organ", space=space)), texts)
    assert (off.status, on.text) == ("no_match", "heart") and off.confidence < 0.1


def test_keep_scales_what_was_learnt(data, tiny_space, tmp_path):
    changes = []
    for keep in 1, 0.5:  # the second run only finishes the first again
        tune(data, tmp_path, tiny_space, steps=2, keep=keep)
        changes.append(Space.load(tmp_path).tuning.tensor("layers.0.up.weight"))
    torch.testing.assert_close(changes[1], changes[0] / 2)


def test_minutes_are_the_length_of_the_schedule(data, tiny_space, tmp_path, monkeypatch):
    clock = iter(range(10**6))  # three readings a step lie a second apart
    monkeypatch.setattr("stealth_model.training.loop.monotonic", lambda: next(clock))
    report = tune(data, tmp_path, tiny_space, steps=10_000, minutes=0.5)
    last = (tmp_path / "curves.jsonl").read_text().splitlines()
    rate = float([line for line in last if "learning_rate" in line][-1].split(": ")[-1][:-1])
    assert (report.stopped, report.steps) == ("finished", 15) and rate < 3e-3 / 20


def test_labels_are_never_ignored_in_silence(run, texts, tmp_path):
    notes = []
    file = write(tmp_path / "a.csv", [(text, "x") for text in texts], ("text", "Label"))
    run(options={"texts": None, "notify": notes.append}, data=[file], steps=1)
    assert "labels are not used" in notes[0] and "label_column" in notes[0]


def test_rows_without_a_label_are_counted(tiny_space, tmp_path):
    notes, file = [], write(tmp_path / "a.csv", [*labelled(99, 0), ("fever", ""), ("pain", " ")])
    tune(file, tmp_path / "out", tiny_space, notes.append, steps=1)
    assert notes[0] == "Left out 2 rows that have no label."


def test_fifty_texts_give_a_model_with_a_confidence(tiny_space, tmp_path):
    file = write(tmp_path / "a.csv", labelled(50, 0))
    report = tune(file, tmp_path / "out", tiny_space, steps=2, off_topic=False)
    assert report.texts == {"train": 43, "test": 7}
    index = Index.build(file, space=Space.load(tmp_path / "out"))
    [result] = ask(Reconstructor(index), [text for text, _ in labelled(1, 0)])
    assert result.text in ORGANS and 0.5 <= result.confidence < 1


def test_off_topic_text_is_learnt_without_being_given(reconstructor):
    for result in ask(reconstructor, ["thanks, bye", "what a lovely morning"]):
        assert (result.status, result.confidence) == ("no_match", 0.01)


def test_an_ended_run_keeps_no_optimiser_and_can_be_repeated_or_made_longer(
    data, tiny_space, tuned, tmp_path
):
    out = shutil.copytree(tuned[0], tmp_path / "organs")
    state, model = out / "state.safetensors", (out / "tuning.safetensors.gz").read_bytes()
    assert state.stat().st_size < len(model) + 4096
    assert tune(data, out, tiny_space).test == tuned[1].test
    assert (out / "tuning.safetensors.gz").read_bytes() == model
    longer = tune(data, out, tiny_space, steps=61)
    assert longer.steps == 61 and longer.test["accuracy"] > 0.8
    assert state.stat().st_size < 1.1 * len(model) + 4096


def test_a_run_that_began_without_off_topic_text_goes_on_without(data, tiny_space, tmp_path):
    tune(data, tmp_path, tiny_space, steps=1, off_topic=False)
    state, tensors = run_state._read(tmp_path, with_tensors=True)
    del state.settings["off_topic"]
    run_state.save_state(tmp_path, state, tensors)
    assert tune(data, tmp_path, tiny_space, steps=2).steps == 2
    assert Space.load(tmp_path).tuning.off_topic == ()


@pytest.mark.parametrize(
    ("rows", "changes", "words"),
    [
        (labelled(99, 0), {"label_column": "intent"}, "no label column 'intent'.*Organ"),
        (labelled(20, 0), {}, "Too little data: 20 distinct texts"),
        ([], {}, "Too little data: 0 distinct texts"),
        (((text, "same") for text, _ in labelled(99, 0)), {}, "1 labels"),
        (((text, text) for text, _ in labelled(99, 0)), {}, "several texts to a label"),
        (labelled(99, 0), {"preset": "fast"}, "Leave out `preset`"),
    ],
)
def test_data_that_teaches_nothing_is_refused(tiny_space, tmp_path, rows, changes, words):
    with pytest.raises(StealthError, match=words):
        tune(write(tmp_path / "a.csv", rows), tmp_path / "out", tiny_space, **changes)


def test_settings_about_labels_need_labels():
    with pytest.raises(UsageError, match="Give `label_column`, or a `preset`"):
        TrainConfig.create(data=["a.csv"])
    with pytest.raises(UsageError, match="corpus is about labels"):
        TrainConfig.create(preset="fast", corpus="icd10")


def test_a_held_out_text_has_no_twin_in_training_or_the_corpus(tiny_space):
    texts = [text for text, _ in labelled(300, 0)]
    examples = [LabelledText(text, str(n % 3), str(n // 2)) for n, text in enumerate(texts)]
    examples.append(LabelledText("lone fever", "rare", "alone"))
    training, held = split_examples(
        examples, tiny_space, max_bytes=99, held_out=1000, seen=[t.upper() for t in texts[:100]]
    )
    assert (len(training), len(held)) == (257, 44)
    assert not {e.group for e in held} & {e.group for e in training}
    assert not {e.text for e in held} & {*texts[:100], "lone fever"}


def test_the_label_terms_by_hand():
    config = LossConfig(label=2, category=3, temperature=1, topology=0, alignment=0).eq13()
    loss = LabelLoss(SIELoss(config), config, ["a1", "a2", "b1"], np.eye(3, dtype="f"), 1)
    rows = torch.eye(3)[:1]
    values = loss(Comparison(rows, rows[:, None], rows, torch.tensor([0])))
    assert values["label"].item() == pytest.approx(-2 * np.log(np.e / (np.e + 2)))
    assert values["category"].item() == pytest.approx(-3 * np.log((np.e + 1) / (np.e + 2)))


def test_noise_keeps_short_words_and_changes_one_thing():
    rng = random.Random(0)
    assert {roughened("COPD", rng) for _ in range(20)} == {"COPD"}
    for text in {roughened("type 2 diabetes", rng) for _ in range(200)}:
        words = [word for word in text.split() if word not in ",-"]
        assert words[:2] == ["type", "2"] or sorted(words) == ["2", "diabetes", "type"]


def test_packed_changes_are_small_and_close():
    change = torch.randn(200, 500, generator=torch.Generator().manual_seed(0))
    change[100:] = 0
    packed = pack({"weight": change})
    restored = Tuning("name", "base", packed, 0.05, 0.5).tensor("weight")
    assert (restored - change).abs().max() < 0.13 and not restored[100:].any()
    assert len(packed) < 5 * 50_000 / 8


@pytest.mark.parametrize("name", ["tuning.safetensors.gz", "space.json"])
def test_a_damaged_tuned_model_is_refused(tuned, tmp_path, name):
    Space.load(tuned[0]).save(tmp_path)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content.replace(b'"pull": 0.5', b'"pull": 0.6') + b" ")
    with pytest.raises(StealthError, match="damaged"):
        load_encoder(tmp_path)
