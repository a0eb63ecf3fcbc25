"""The confidence of an answer, and calibrating it on one's own labels."""

import csv
import random
from dataclasses import replace

import numpy as np
import pytest

from stealth_model.crypto import BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder import Encoder, preset_config
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor, write_results
from stealth_model.retrieval import Index
from stealth_model.retrieval.confidence import rivals

KEY = Key.generate()
UNSURE = "chronic kidney pain"
WORDS = "acute chronic left right heart lung kidney liver fever pain failure injury asthma type"
CORPUS = {"acute kidney failure": "N17.9", "chronic lung disease": "J44", "left heart pain": "I20"}


@pytest.fixture
def plain(tiny_encoder):
    rows = [Record(code, text, {"code": code}) for text, code in CORPUS.items()]
    return Reconstructor(Index.build(rows, group_by="code", space=tiny_encoder.space), tiny_encoder)


@pytest.fixture
def labels(tmp_path):
    """Near copies of the corpus's texts, and texts whose label is anyone's guess."""
    rng, rows = random.Random(0), []
    for text, code in [*CORPUS.items()] * 20:
        rows.append((f"{text} {rng.choice(WORDS.split())}", code[:3]))
        rows.append((" ".join(rng.sample(WORDS.split(), 4)), code[:3]))
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return tmp_path / "labels.csv"


@pytest.fixture
def calibrated(plain, labels):
    assert 0.55 < plain.calibrate(labels, category_length=3) < 0.8
    return plain


def ask(reconstructor, *texts, **settings):
    return list(reconstructor.reconstruct([encrypt(text, KEY) for text in texts], KEY, **settings))


def test_a_fit_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    first = rng.uniform(0.5, 1, 20_000)
    scores = np.stack([first, first - rng.exponential(0.1, len(first))], 1)
    truth = Calibration("code", None, (4, 1.5, 1))(scores)
    fitted = Calibration.fit("code", None, scores, rng.random(len(truth)) < truth)
    assert np.abs(fitted(scores) - truth).max() < 0.03
    assert fitted(np.array([[0.9, 0.89]])) < fitted(np.array([[0.8, 0.5]]))


def test_the_rival_is_the_nearest_row_of_another_category(tiny_space):
    angles = np.array([*np.linspace(0, 0.2, 40), 0.5, 0.9])
    vectors = np.zeros((len(angles), tiny_space.dim))
    vectors[:, :2] = np.stack([np.cos(angles), np.sin(angles)], 1)
    codes = [*(f"A00.{n}" for n in range(40)), "B01", "C02"]
    rows = [Record(code, code, {"code": code}) for code in codes]
    index = Index.from_vectors(vectors, rows, tiny_space, group_by="code")
    [[first]] = index.search(vectors[:1], 1)
    by_category, by_code = (rivals(index, vectors[:1], [first], "code", n) for n in (3, None))
    np.testing.assert_allclose([*by_category, *by_code], np.cos([0.5, angles[1]]), atol=1e-6)


def test_nothing_calibrated_gives_no_confidence_and_no_filter(plain):
    assert ask(plain, "acute kidney failure")[0].confidence is None
    with pytest.raises(UsageError, match="give no confidence"):
        ask(plain, "fever", min_confidence=0.5)


def test_unsure_answers_are_held_back(calibrated):
    texts = "acute kidney failure", UNSURE
    sure, unsure = ask(calibrated, *texts, min_confidence=0.8)
    assert sure.codes_only("code") == {
        "id": sure.id,
        "status": "match",
        "code": "N17.9",
        "confidence": sure.confidence,
    }
    assert (unsure.status, unsure.text, len(unsure.candidates)) == ("review", None, 3)
    assert unsure.confidence < 0.8 <= sure.confidence
    assert ask(calibrated, *texts, min_confidence=unsure.confidence)[1].status == "related"
    with pytest.raises(UsageError, match="from 0 to 1"):
        ask(calibrated, "fever", min_confidence=90)


def test_confidence_does_not_depend_on_the_batch_or_top_k(calibrated):
    [alone] = ask(calibrated, "lung pain", top_k=1)
    envelopes = [BadEnvelope("x", "Bad."), encrypt("", KEY), encrypt("lung pain", KEY)]
    found = [result.confidence for result in calibrated.reconstruct(envelopes, KEY)]
    assert found == [None, None, alone.confidence]


def test_a_calibration_is_saved_and_belongs_to_its_model(calibrated, tiny_space, tmp_path):
    calibrated.index.save(tmp_path / "index")
    Index.load(tmp_path / "index").save(tmp_path / "index")
    assert Reconstructor(tmp_path / "index").calibration == calibrated.calibration is not None
    other = Encoder(replace(preset_config("fast", tiny_space.reference)), tiny_space).eval()
    assert Reconstructor(tmp_path / "index", other).calibration is None


def test_a_job_writes_the_confidence_and_counts_reviews(calibrated, tmp_path):
    envelopes = [encrypt(text, KEY) for text in ("acute kidney failure", UNSURE)]
    out = tmp_path / "results.csv"
    tally = write_results(calibrated, envelopes, KEY, out, codes_only="code", min_confidence=0.8)
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [(row["status"], row["code"]) for row in rows] == [("match", "N17.9"), ("review", "")]
    assert float(rows[0]["confidence"]) >= 0.8 and tally.counts["review"] == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,label\nacute kidney failure,N17.9\n", "1 of 1 answers were right.*10 wrong"),
        ("text,label\n\u200b,N17.9\n", "0 of 0 answers"),
        ("text,intent\nfever,a\n", "has no labels"),
    ],
)
def test_too_few_labels_calibrate_nothing(plain, tmp_path, content, words):
    (tmp_path / "few.csv").write_text(content, "utf-8")
    with pytest.raises(StealthError, match=words):
        plain.calibrate(tmp_path / "few.csv")
    assert plain.calibration is None
